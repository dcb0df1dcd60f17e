//! Runs a command's async work.

use std::time::Duration;

use oarlock_common::freed_memory::trim_thread_if_due;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::Builder;

/// Runs `work` to its end on a new runtime, and then shuts that runtime down.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    raise_open_file_limit();
    let runtime = Builder::new_multi_thread().enable_all().on_thread_park(trim_thread_if_due).build()?;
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
