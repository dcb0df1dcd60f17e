//! Threads that the kernel runs only when a core has nothing else to do, for tenants' long computations.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use oarlock_common::freed_memory::trim_thread_if_due;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// The runtime of the background threads. It is `None` if they cannot be started, and work then stays where it is.
static THREADS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .thread_name("background")
        .on_thread_start(become_idle_class)
        .on_thread_park(trim_thread_if_due)
        .enable_time()
        .build()
        .ok()
});

/// Moves the calling thread to Linux's `SCHED_IDLE` scheduling class.
fn become_idle_class() {
    // SAFETY: all zeros is a valid `sched_param`, and the call only reads it. 0 means this thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
}

/// Moves a future between the host's ordinary threads and the background threads.
#[derive(Clone, Default)]
pub struct Switch(Arc<AtomicBool>);

impl Switch {
    /// Chooses where the future is polled after it next yields.
    pub fn set(&self, is_in_background: bool) {
        self.0.store(is_in_background, Relaxed);
    }

    /// Returns to the ordinary threads at once.
    ///
    /// Call it before taking a lock that others wait for, since a background thread may be held up for long.
    pub async fn come_back(&self) {
        if self.0.swap(false, Relaxed) {
            tokio::task::yield_now().await;
        }
    }

    /// Runs `work` to its end, on whichever threads the switch selects each time that it yields.
    ///
    /// `on_leaving` is called each time the work moves to the background. What it returns is held in the foreground
    /// until the work comes back.
    pub async fn run<T: Send + 'static, G>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        on_leaving: impl Fn() -> G,
    ) -> T {
        let mut work = Box::pin(work);
        loop {
            if let Some(done) = self.poll_while(false, work.as_mut()).await {
                return done;
            }
            let Some(threads) = &*THREADS else { return work.await };
            let switch = self.clone();
            let _guard = on_leaving();
            let task = threads.spawn(async move { switch.poll_while(true, work.as_mut()).await.ok_or(work) });
            let joined = AbortOnDropHandle::new(task).await;
            match joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
                Ok(done) => return done,
                Err(unfinished) => work = unfinished,
            }
        }
    }

    /// Polls `work` to its end, or returns `None` once it yields with the switch no longer at `is_in_background`.
    async fn poll_while<T>(&self, is_in_background: bool, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        poll_fn(|context| match work.as_mut().poll(context) {
            Poll::Pending if self.0.load(Relaxed) != is_in_background => Poll::Ready(None),
            poll => poll.map(Some),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_idle_class() -> bool {
        // SAFETY: it takes no pointer.
        unsafe { libc::sched_getscheduler(0) == libc::SCHED_IDLE }
    }

    #[tokio::test]
    async fn work_moves_to_idle_threads_and_back() {
        let switch = Switch::default();
        let inner = |switch: Switch| async move {
            let first = is_idle_class();
            switch.set(true);
            tokio::task::yield_now().await;
            let second = is_idle_class();
            switch.come_back().await;
            [first, second, is_idle_class()]
        };
        assert_eq!(switch.run(inner(switch.clone()), || ()).await, [false, true, false]);
    }
}
