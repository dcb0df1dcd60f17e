//! Running keys: one reconcile each, and what follows from its end.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::capacity::CRASHES_BEFORE_BACKOFF;
use super::report::Report;
use crate::fault::Class;
use crate::gateway::{Collection, Run, Services, Session};
use crate::plugins::Plugin;
use crate::replicas::Pass;
use crate::sandbox::{Request, Sandbox, Verdict};
use crate::scheduler::{Next, Outcome};
use crate::tracking::{Chain, Key, Source, log_key};

/// A key may ask to run again at once this many times in a row, for work in batches, before it is slowed.
const FREE_IMMEDIATE_RUNS: u32 = 100;
const IMMEDIATE: Duration = Duration::from_millis(10);
/// For the other replica's watch to show it the same change.
const HANDOVER_MARGIN: Duration = Duration::from_secs(5);
const FIRST_CRASH_PAUSE: Duration = Duration::from_millis(250);
/// Short, because one bad object's retries also pause the plugin's other keys.
const MAX_CRASH_PAUSE: Duration = Duration::from_secs(4);

pub struct Workers {
    services: Arc<Services>,
    sandbox: Arc<Sandbox>,
    free: Arc<Semaphore>,
    running: TaskTracker,
    stopping: CancellationToken,
}

impl Workers {
    pub fn new(services: Arc<Services>, sandbox: Arc<Sandbox>, count: usize) -> Self {
        let free = Arc::new(Semaphore::new(count));
        Self { services, sandbox, free, running: TaskTracker::new(), stopping: CancellationToken::new() }
    }

    pub async fn dispatch(self: Arc<Self>) {
        let next = async || (self.free.clone().acquire_owned().await, self.services.tracker.queue.next().await);
        while let Some((worker, key)) = self.stopping.run_until_cancelled(next()).await {
            let workers = self.clone();
            self.running.spawn(async move {
                let next = AssertUnwindSafe(workers.work_on(&key)).catch_unwind().await;
                workers.services.tracker.queue.finish(&key, next.unwrap_or_else(|_| Outcome::Failed.into()));
                drop(worker);
            });
        }
        self.running.close();
    }

    /// Starts no more reconciles, and waits for those that run.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.running.wait().await;
    }

    async fn work_on(&self, key: &Key) -> Next {
        let tracker = &self.services.tracker;
        let Some(source) = tracker.begin(key) else {
            tracker.end(key, true);
            return Outcome::Settled.into();
        };
        // What this replica knows of the key would be stale if it came back.
        let let_go = |outcome: Outcome| {
            self.services.helm.forget_results(|caller| caller == key);
            tracker.end(key, true);
            outcome.into()
        };
        let pass = match self.claim(key, &source) {
            Ok(pass) => pass,
            Err(outcome) => return let_go(outcome),
        };
        pass.term.run(self.reconcile(key, &source, &pass)).await.unwrap_or_else(|_| {
            log_key!(warn, key, "reconcile cut short, because its lease is gone");
            let_go(Outcome::Settled)
        })
    }

    /// Fails if the key is not this replica's, or not yet.
    fn claim(&self, key: &Key, source: &Source) -> Result<Pass, Outcome> {
        let (object, left) = {
            let contents = source.watch.read();
            let object = contents.get(&key.name).filter(|object| source.keep.matches(object)).cloned();
            (object, self.services.tracker.with_notes(key, |notes| notes.left_shards.clone()))
        };
        let shard = left
            .last()
            .copied()
            .filter(|_| object.is_none())
            .map_or_else(|| source.shard(&key.name, object.as_deref()), |(shard, _)| shard);
        let pass = self.services.shards.enter(shard).ok_or(Outcome::Settled)?;
        // The replica that had the key before its member field changed may still be running it.
        let elsewhere = left.into_iter().rfind(|(was, _)| self.services.shards.term(*was).is_none());
        let longest_run = || source.plugin.terms().limits.wall_time.0 + HANDOVER_MARGIN;
        elsewhere
            .and_then(|(_, left)| longest_run().checked_sub(left.elapsed()))
            .map_or(Ok(pass), |wait| Err(Outcome::Again(wait)))
    }

    async fn reconcile(&self, key: &Key, source: &Source, pass: &Pass) -> Next {
        let tracker = &self.services.tracker;
        let mut run = Run::new(self.services.clone(), source.plugin.clone(), key.clone(), Some(pass.term.clone()));
        let request = match run.own_object(source).await {
            // It moved to another shard since it was claimed, and that change has queued it again.
            Ok(Some(object)) if source.shard(&key.name, Some(&object)) != pass.shard => return Outcome::Settled.into(),
            Ok(object) => request(key, source, object.as_deref()),
            // The plugin is not run on an unknown object. The read has arranged the wake-up.
            Err(fault) => {
                log_key!(debug, key, reason = &*fault.reason, error = fault.message, "waiting to read the object");
                tracker.end(key, false);
                return if run.trace.must_retry { Outcome::Failed } else { Outcome::Waiting }.into();
            }
        };
        let (is_absent, mut session) = (request.object.is_none(), Session::reconciling(run));
        let report = Report::begin(&self.services, key, &source.plugin, &request, &mut session);
        let (verdict, mut session) = self.sandbox.reconcile(&source.plugin.program, session, request).await;
        let Some(run) = session.run.take() else { return Outcome::Failed.into() };
        report.end(&verdict, &run, session);
        let next = self.conclude(key, &verdict, run);
        tracker.end(key, is_absent && next.outcome == Outcome::Settled);
        self.count_crashes(&source.plugin, verdict).await;
        next
    }

    fn conclude(&self, key: &Key, verdict: &Verdict, Run { causes, mut trace, .. }: Run) -> Next {
        let outcome = match verdict {
            Verdict::Retry(_) | Verdict::Crash(_) => Outcome::Failed,
            _ if trace.must_retry => Outcome::Failed,
            Verdict::Again(milliseconds) => Outcome::Again(Duration::from_millis(*milliseconds)),
            _ if trace.awaits_job => Outcome::Waiting,
            Verdict::Done | Verdict::Terminal(_) => Outcome::Settled,
        };
        // A key that lost a race goes on where it was, or it would repeat its Helm jobs.
        if !trace.awaits_job && trace.last_fault.as_ref().is_none_or(|fault| fault.class != Class::Conflict) {
            self.services.helm.forget_results(|caller| caller == key);
        }
        let (hold, was_slowed) = self.services.tracker.with_notes(key, |notes| {
            notes.charge = trace.charge.take();
            if outcome == Outcome::Failed {
                // A failed run may not have got to everything, and its retry has the same causes.
                notes.applies.extend(trace.applies.drain());
                if notes.causes.is_empty() {
                    notes.causes = causes;
                }
            } else {
                notes.applies = std::mem::take(&mut trace.applies);
            }
            let is_immediate = matches!(outcome, Outcome::Again(delay) if delay < IMMEDIATE);
            notes.immediate_runs = if is_immediate { notes.immediate_runs.saturating_add(1) } else { 0 };
            if let Some(depth) =
                notes.immediate_runs.checked_sub(FREE_IMMEDIATE_RUNS).filter(|&depth| depth > trace.chain.depth)
            {
                trace.chain = Chain { depth, object: None, rival: Some(key.clone()) };
            }
            let hold = trace.chain.hold();
            let is_slowed = !hold.is_zero() || (notes.is_slowed && outcome == Outcome::Failed);
            (hold, std::mem::replace(&mut notes.is_slowed, is_slowed))
        });
        if !hold.is_zero() {
            self.services.metrics.count_slowed(key.plugin());
            if !was_slowed {
                report_loop(key, &trace.chain);
            }
        }
        Next { outcome, hold }
    }

    /// A plugin that keeps crashing has one place in the queue, and the pause here holds that.
    async fn count_crashes(&self, plugin: &Plugin, verdict: Verdict) {
        let Verdict::Crash(error) = verdict else { return plugin.crashes.store(0, Relaxed) };
        let crashes = plugin.crashes.fetch_add(1, Relaxed) + 1;
        if crashes == CRASHES_BEFORE_BACKOFF {
            tracing::error!(plugin = &*plugin.id, crashes, error, "plugin keeps crashing; backing off");
        }
        if let Some(excess) = crashes.checked_sub(CRASHES_BEFORE_BACKOFF) {
            let pause = FIRST_CRASH_PAUSE.saturating_mul(2u32.saturating_pow(excess)).min(MAX_CRASH_PAUSE);
            self.stopping.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }
}

pub fn request(key: &Key, source: &Source, object: Option<&crate::api::Object>) -> Request {
    let is_selected = object.is_some_and(|object| source.keep.selection.matches(object));
    Request {
        at: Collection::of_key(key, &source.watch.resource),
        name: key.name.name().into(),
        object: object.map(|object| source.fields.of(object).into_bytes()),
        context: format!(r#"{{"selected":{is_selected}}}"#).into_bytes(),
    }
}

fn report_loop(key: &Key, chain: &Chain) {
    let object = chain.object.as_ref().map(ToString::to_string);
    match &chain.rival {
        Some(rival) if rival == key => log_key!(warn, key, object, "key keeps waking itself; slowing it down"),
        rival => {
            let rival = rival.as_ref().map_or("a writer outside this host", Key::plugin);
            log_key!(warn, key, object, rival, "writers are fighting; slowing this one down");
        }
    }
}
