//! The host's allocator. glibc's took an eighth of a busy host's CPU, and mimalloc takes about half of that.

use std::time::Duration;

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// Gives freed memory back to the kernel from time to time, because a container's limit counts it.
///
/// Left alone, the allocator does that only while it is in use, and so keeps what the last burst needed.
pub fn return_freed_memory() -> std::io::Result<()> {
    const INTERVAL: Duration = Duration::from_secs(10);
    let trim = || {
        loop {
            std::thread::sleep(INTERVAL);
            // SAFETY: both may be called from any thread, and touch no block that is in use.
            unsafe {
                libmimalloc_sys::mi_thread_init();
                libmimalloc_sys::mi_collect(true);
            }
        }
    };
    std::thread::Builder::new().name("trim".into()).spawn(trim).map(drop)
}
