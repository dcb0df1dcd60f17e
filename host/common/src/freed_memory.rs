//! Gives the memory that the host has freed back to the kernel, because a container's limit counts it.
//!
//! Left alone, mimalloc does that only while it is in use, and so keeps what the last burst needed.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(10);

/// How many intervals have passed since [`start_trimming`].
static INTERVALS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The value of [`INTERVALS`] when this thread last gave back its own pages.
    static TRIMMED_AT: Cell<usize> = const { Cell::new(0) };
}

/// Starts the thread that makes a trim due after each interval. Without it, [`trim_thread_if_due`] does nothing.
pub fn start_trimming() -> std::io::Result<()> {
    let trim = || {
        loop {
            std::thread::sleep(INTERVAL);
            INTERVALS.fetch_add(1, Ordering::Relaxed);
            trim_thread_if_due();
        }
    };
    std::thread::Builder::new().name("trim".into()).spawn(trim).map(drop)
}

/// Gives back the free pages of the calling thread, and those that belong to none, at most once for each interval.
///
/// Each thread that lives long has to call it when it runs out of work, because no other may touch its pages.
pub fn trim_thread_if_due() {
    let intervals = INTERVALS.load(Ordering::Relaxed);
    if TRIMMED_AT.replace(intervals) != intervals {
        // SAFETY: both may be called from any thread, and touch no block that is in use.
        unsafe {
            libmimalloc_sys::mi_thread_init();
            libmimalloc_sys::mi_collect(true);
        }
    }
}
