//! The host's allocator. glibc's took an eighth of a busy host's CPU, and mimalloc takes about half of that.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// How often [`return_freed_memory`] has done so.
static TRIMS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The value of [`TRIMS`] when this thread last gave back its own pages.
    static TRIMS_SEEN: Cell<usize> = const { Cell::new(0) };
}

/// Gives freed memory back to the kernel from time to time, because a container's limit counts it.
///
/// Left alone, the allocator does that only while it is in use, and so keeps what the last burst needed.
pub fn return_freed_memory() -> std::io::Result<()> {
    const INTERVAL: Duration = Duration::from_secs(10);
    let trim = || {
        loop {
            std::thread::sleep(INTERVAL);
            TRIMS.fetch_add(1, Ordering::Relaxed);
            trim_thread_if_due();
        }
    };
    std::thread::Builder::new().name("trim".into()).spawn(trim).map(drop)
}

/// Gives back the free pages of the calling thread, and those that belong to none, at most once for each interval.
///
/// Each thread that allocates much has to call it, because no other may touch its pages.
pub fn trim_thread_if_due() {
    let trims = TRIMS.load(Ordering::Relaxed);
    if TRIMS_SEEN.replace(trims) != trims {
        // SAFETY: both may be called from any thread, and touch no block that is in use.
        unsafe {
            libmimalloc_sys::mi_thread_init();
            libmimalloc_sys::mi_collect(true);
        }
    }
}
