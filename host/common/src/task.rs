//! Starts the host's tasks. Each way says what a panic does, so that no task can die unnoticed.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::LazyLock;

use futures::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, ErrorClass, Reason, Result};
use crate::freed_memory::trim_thread_if_due;

static FAILED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// Starts a task that the host cannot do without. If it panics, [`until_failed`] returns, and the host ends.
pub fn spawn_essential(work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(work_or_fail(work))
}

/// As [`spawn_essential`], for a task that ends when `stop` is cancelled, as each watch's and each member's does.
pub fn spawn_until_cancelled(stop: CancellationToken, work: impl Future<Output = ()> + Send + 'static) {
    // Boxed, because each `async fn` that it is passed to would make room for it twice.
    spawn_essential(stop.run_until_cancelled_owned(Box::pin(work)).map(drop));
}

/// Starts a task on which nothing else depends, such as one connection. If it panics, that is only logged.
pub fn spawn_expendable(work: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(work);
}

async fn work_or_fail(work: impl Future<Output = ()>) {
    if catch_panic(work).await.is_err() {
        FAILED.cancel();
    }
}

/// Returns once an essential task has panicked.
pub async fn until_failed() {
    FAILED.cancelled().await;
}

/// Turns a panic into an error, for work that can be tried again.
pub fn catch_panic<T>(work: impl Future<Output = T>) -> impl Future<Output = Result<T>> {
    let panicked =
        |_| Error::new(ErrorClass::Failed, Reason::Failed, "the host panicked, which is a bug: its log has the place");
    AssertUnwindSafe(work).catch_unwind().map(move |result| result.map_err(panicked))
}

/// Does work with files or hashes on a thread that may block. A panic passes to the caller.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // The rescans of folders keep several of these threads alive for ever.
    let work_and_trim = || {
        let done = work();
        trim_thread_if_due();
        done
    };
    match tokio::task::spawn_blocking(work_and_trim).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// A thread with a runtime of its own, for the few tasks that must never wait behind plugins.
pub struct ReservedThread(Handle);

impl ReservedThread {
    /// Starts the thread, which runs until the process ends.
    pub fn start(name: &str) -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().on_thread_park(trim_thread_if_due).build()?;
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self(handle))
    }

    /// As [`spawn_essential`], on this thread.
    pub fn spawn_essential(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(work_or_fail(work));
    }

    /// Runs `work` on this thread, where the sockets that it opens and the tasks that it starts stay too.
    pub async fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        self.0.spawn(work).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_reserved_thread_goes_on_while_the_others_are_blocked() {
        let (sender, receiver) = std::sync::mpsc::channel();
        ReservedThread::start("test").unwrap().spawn_essential(async move {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            sender.send(()).unwrap();
        });
        receiver.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
    }

    #[tokio::test]
    async fn only_the_panic_of_an_essential_task_fails_the_host() {
        assert_eq!(catch_panic(blocking(|| panic!("caught"))).await.unwrap_err().reason, Reason::Failed);
        spawn_essential(async {}).await.unwrap();
        assert!(until_failed().now_or_never().is_none());

        spawn_essential(async { panic!("fatal") }).await.unwrap();
        assert!(until_failed().now_or_never().is_some());
    }
}
