//! Waiting for a condition.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

/// Generous, because it only matters when something is broken.
const PATIENCE: Duration = Duration::from_secs(75);
const FIRST_INTERVAL: Duration = Duration::from_millis(5);
const MAX_INTERVAL: Duration = Duration::from_millis(200);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// After Ctrl-C, SIGTERM or a hang-up every wait fails, so that the program unwinds and cleans up.
pub fn stop_waiting_on_signals() -> Result<()> {
    let _runtime = crate::runtime().enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind)?;
        tokio::spawn(async move {
            signals.recv().await;
            INTERRUPTED.store(true, Ordering::Relaxed);
        });
    }
    Ok(())
}

/// Whether such a signal has come.
pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Returns the first value that `check` gives. Its errors end the wait.
pub fn until<T>(what: &str, check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    until_within(PATIENCE, what, check)
}

/// As [`until`], with another time limit.
pub fn until_within<T>(limit: Duration, what: &str, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let (started, mut interval) = (Instant::now(), FIRST_INTERVAL);
    loop {
        if is_interrupted() {
            bail!("interrupted");
        }
        if let Some(value) = check()? {
            return Ok(value);
        }
        if started.elapsed() > limit {
            bail!("gave up after {limit:?} waiting for {what}");
        }
        std::thread::sleep(interval);
        interval = (interval * 3 / 2).min(MAX_INTERVAL);
    }
}
