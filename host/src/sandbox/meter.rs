//! Limits on CPU and wall time.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::Engine;

use crate::config::Limits;
use crate::fault::Fault;

/// How long a guest may keep a thread before others get a turn.
const TICK: Duration = Duration::from_millis(2);

/// Advances the engine's epoch while any instance runs, and sleeps otherwise.
pub struct Ticker {
    /// Each running instance holds a reference.
    running: Arc<()>,
    thread: Thread,
}

impl Ticker {
    pub fn start(engine: &Engine) -> std::io::Result<Self> {
        let (running, engine) = (Arc::new(()), engine.weak());
        let instances = Arc::downgrade(&running);
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || {
            while let Some(engine) = engine.upgrade() {
                engine.increment_epoch();
                drop(engine);
                if instances.strong_count() == 1 {
                    thread::park();
                }
                thread::sleep(TICK);
            }
        })?;
        Ok(Self { running, thread: thread.thread().clone() })
    }

    /// The CPU time includes the host's work on the guest's calls. The wall time also covers a guest
    /// that waits in a host call, which epochs do not interrupt.
    pub async fn within<T>(
        &self,
        limits: &Limits,
        work: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        let _running = self.running.clone();
        self.thread.unpark();
        let (mut work, mut used) = (pin!(work), Duration::ZERO);
        let metered = poll_fn(|context| {
            let before = thread_cpu_time();
            let poll = work.as_mut().poll(context);
            used += thread_cpu_time().saturating_sub(before);
            if poll.is_pending() && used > limits.cpu.0 {
                Poll::Ready(Err(Fault::exhausted("cpu", limits.cpu).into()))
            } else {
                poll
            }
        });
        let timed = tokio::time::timeout(limits.wall_time.0, metered).await;
        timed.unwrap_or_else(|_| Err(Fault::exhausted("wallTime", limits.wall_time).into()))
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
