//! Runs a command's async work.

use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::allocator;

/// How long a thread for blocking work waits for more. Ending frees its pages in the allocator, and the rescans of
/// folders would keep it for ever if it waited as long as they do.
const IDLE_THREAD_LIFETIME: Duration = Duration::from_secs(1);

/// Runs `work` to its end on a new runtime, and then shuts that runtime down.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .on_thread_park(allocator::trim_thread_if_due)
        .thread_keep_alive(IDLE_THREAD_LIFETIME)
        .build()?;
    let result = runtime.block_on(work);
    // Dropping the tasks ends Helm's runs and removes their folders. A stuck name lookup must not delay the exit.
    runtime.shutdown_timeout(Duration::from_secs(2));
    result
}

/// Raises the soft limit on open files to the hard one, as Go programs do. Each member takes at least one socket.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // If this is refused, a connection that fails later names the cause.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
