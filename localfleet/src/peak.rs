//! Finds the peak of a figure of which the kernel keeps no record, by sampling it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;

/// Runs `work`, and also returns the highest value that `sample` gave, at the start or after any `interval`.
pub fn with_peak<T, Figure: PartialOrd + Send>(
    interval: Duration,
    sample: impl Fn() -> Figure + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Figure)> {
    std::thread::scope(|threads| {
        let (working, until_done) = mpsc::channel::<()>();
        let sampler = threads.spawn(move || {
            let mut peak = sample();
            while until_done.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let now = sample();
                if now > peak {
                    peak = now;
                }
            }
            peak
        });
        let done = work()?;
        drop(working);
        Ok((done, sampler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}
