//! Takes keys from the queue, runs one reconcile for each, and decides when the key runs again.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use oarlock_common::{ErrorClass, Pacer, Reservation, task};
use oarlock_kube::clusters::Cluster;
use oarlock_sandbox::Outcome;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::report::Reporter;
use super::route::{Judging, Route};
use super::shadow::Shadow;
use super::trials::{Judge, describe_outcome};
use crate::gateway::{Finished, Gateway, KeyClient, Mode, RunSummary, Session};
use crate::helm::Helm;
use crate::history::CallLog;
use crate::plugins::{Candidate, Revision};
use crate::replicas::{ShardPermit, Shards};
use crate::scheduler::{Next, Requeue, RunKind};
use crate::tracking::{Key, KeyState, Previous, RunEnd, Source, Tracker, TrialRun, WriteChain, log_key};

/// How long another replica's watch may take to show it a change that this one has seen.
const HANDOVER_MARGIN: Duration = Duration::from_secs(5);
/// After this many crashes in a row, the log says that the plugin, and not only a key, is in trouble.
const CRASHES_TO_REPORT: u32 = 5;

pub struct Workers {
    tracker: Arc<Tracker>,
    hub: Arc<Cluster>,
    gateway: Arc<Gateway>,
    shards: Arc<Shards>,
    helm: Arc<Helm<Key>>,
    reporter: Reporter,
    running: TaskTracker,
    stopping: CancellationToken,
}

impl Workers {
    pub fn new(
        hub: Arc<Cluster>,
        gateway: Arc<Gateway>,
        shards: Arc<Shards>,
        helm: Arc<Helm<Key>>,
        reporter: Reporter,
    ) -> Self {
        Self {
            tracker: reporter.tracker.clone(),
            hub,
            gateway,
            shards,
            helm,
            reporter,
            running: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// Runs each key that is due in a task of its own, at most `count` at a time, until [`drain`](Self::drain).
    pub async fn dispatch(self: Arc<Self>, count: usize) {
        let free = Arc::new(Semaphore::new(count));
        let next = async || (free.clone().acquire_owned().await, self.tracker.queue.next().await);
        while let Some((worker, (key, run_kind))) = self.stopping.run_until_cancelled(next()).await {
            let workers = self.clone();
            self.running.spawn(async move {
                let work = async {
                    match run_kind {
                        RunKind::Real => workers.work_on(&key).await,
                        RunKind::DryRun => Box::pin(workers.dry_run(&key)).map(|()| Requeue::Never.into()).await,
                    }
                };
                let next = task::catch_panic(work).await.unwrap_or_else(|error| {
                    workers.reporter.report_panic(&key, error);
                    workers.tracker.end_run(&key);
                    Next { has_crashed: true, ..Requeue::WithBackoff.into() }
                });
                workers.tracker.queue.finish(&key, next);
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

    /// Reconciles a key if it is this replica's, and stops the reconcile if the lease is lost meanwhile.
    async fn work_on(&self, key: &Key) -> Next {
        let Some((sources, previous)) = self.tracker.begin_run(key) else {
            self.tracker.end_last_run(key);
            return Requeue::Never.into();
        };
        let route = Route::of(&self.tracker, key, sources);
        let claimed = route.real.as_deref().ok_or(Requeue::Never).and_then(|it| Ok((it, self.claim(key, it)?)));
        let requeue = match claimed {
            Ok((source, permit)) => {
                match permit.guard.run(self.reconcile(key, source, &route, &permit, &previous)).await {
                    Ok(next) => {
                        let is_unhandled = matches!(next.requeue, Requeue::WithBackoff | Requeue::WhenWoken);
                        if is_unhandled && !previous.is_empty() && self.tracker.source_of(key).is_some() {
                            self.tracker.with_key(key, |state| state.previous.put_back(previous));
                        }
                        return next;
                    }
                    Err(_) => {
                        log_key!(warn, key, "reconcile cut short, because its lease is gone");
                        Requeue::Never
                    }
                }
            }
            Err(requeue) => requeue,
        };
        // What this replica knows of the key would be stale if the key came back to it.
        self.helm.forget_results(|caller| caller == key);
        self.tracker.end_last_run(key);
        requeue.into()
    }

    /// Decides whether this replica may run the key now. The error says when to ask again.
    ///
    /// A key belongs to the replica that holds its shard. With `memberField` the shard depends on the object, which
    /// raises two cases:
    ///
    /// - The object is gone, so its field cannot be read. The key then stays in the last shard that it left, whose
    ///   replica knows the member and can clean up.
    /// - The field has just changed, and the key has come from another replica's shard. That replica may still be
    ///   running it, and no Lease covers a single key. So this one waits out the longest that a reconcile can take.
    fn claim(&self, key: &Key, source: &Source) -> Result<ShardPermit, Requeue> {
        // Both under the store's lock, so that the object and the shards that it left agree.
        let (object, left_shards) = {
            let contents = source.watch.read();
            (contents.get(&key.name).cloned(), self.tracker.with_key(key, |state| state.left_shards().to_vec()))
        };
        let object = object.filter(|object| source.retain.matches(object));
        let shard = match (&object, left_shards.last()) {
            (None, Some(&(last_shard, _))) => last_shard,
            _ => source.shard(&key.name, object.as_deref()),
        };
        let permit = self.shards.enter(shard).ok_or(Requeue::Never)?;

        let left_other_replica = left_shards.iter().rfind(|(left, _)| self.shards.guard(*left).is_none());
        if let Some((_, left_at)) = left_other_replica {
            let longest_run = source.revision.config().limits.wall_time.0 + HANDOVER_MARGIN;
            if let Some(wait) = longest_run.checked_sub(left_at.elapsed()) {
                return Err(Requeue::After(wait));
            }
        }
        Ok(permit)
    }

    /// Runs a key's shadow step alone, if the key is this replica's.
    async fn dry_run(&self, key: &Key) {
        let route = Route::of(&self.tracker, key, self.tracker.sources_of(key));
        let Judging::Shadow { new, .. } = &route.judging else { return };
        let Ok(permit) = self.claim(key, new) else { return };
        let Ok(enqueued) = permit.guard.run(self.shadow(key, &route, Previous::AS_NEW)).await else { return };
        let mut pacer = Pacer::default();
        for (key, reservation) in enqueued {
            pacer.spend(reservation.bytes()).await;
            if let Some(source) = self.tracker.source_of(&key) {
                self.tracker.queue_key(&source, &key, RunKind::DryRun);
            }
        }
    }

    /// Compares the two versions if the key is in a shadow step. Returns the keys that the new one would wake.
    async fn shadow(&self, key: &Key, route: &Route, previous: &[u8]) -> Vec<(Key, Reservation)> {
        let Judging::Shadow { candidate, old, new } = &route.judging else { return Vec::new() };
        let client = KeyClient::comparing(self.gateway.clone(), new.revision.clone(), key.clone());
        let judge = self.judge(key, candidate, true);
        let shadow = Shadow { judge, reporter: &self.reporter, client, old: old.as_deref(), new, previous };
        Box::pin(shadow.run()).await
    }

    fn judge<'a>(&'a self, key: &'a Key, candidate: &'a Candidate, is_shadow: bool) -> Judge<'a> {
        let was_failing = self.tracker.failure_of(key).is_some();
        Judge { tracker: &self.tracker, hub: &self.hub, candidate, key, is_shadow, was_failing }
    }

    async fn reconcile(
        &self,
        key: &Key,
        source: &Source,
        route: &Route,
        permit: &ShardPermit,
        previous: &Previous,
    ) -> Next {
        let (revision, previous) = (&source.revision, &previous.to_json());
        // Before the real run, after which neither version would have anything left to do.
        self.shadow(key, route, previous).await;
        let mut client = KeyClient::new(self.gateway.clone(), revision.clone(), key.clone());
        let trial = match &route.judging {
            Judging::Real { candidate, old } => {
                let guard = Box::pin(client.guard_changes(candidate.clone(), old.clone(), previous)).await;
                Some((self.judge(key, candidate, false), guard))
            }
            Judging::None | Judging::Shadow { .. } => None,
        };
        let request = match client.read_own_object(source, previous).await {
            // It moved to another shard since it was claimed, and that change has queued it again.
            Ok((Some(object), _)) if source.shard(&key.name, Some(&object)) != permit.shard => {
                return Requeue::Never.into();
            }
            Ok((_, request)) => request,
            // The plugin is not run on an unknown object. The read has arranged the wake-up.
            Err(error) => {
                if error.class == ErrorClass::Invalid {
                    log_key!(warn, key, error = error.message, "the object cannot be reconciled");
                } else {
                    log_key!(debug, key, reason = %error.reason, error = error.message, "waiting to read the object");
                }
                if let Some((judge, _)) = trial {
                    // No version can do anything about an invalid object.
                    judge.add(
                        if error.class == ErrorClass::Invalid { TrialRun::Succeeded } else { TrialRun::MetOutage },
                        false,
                    );
                }
                self.tracker.end_run(key);
                return if client.summary().must_retry { Requeue::WithBackoff } else { Requeue::WhenWoken }.into();
            }
        };
        let is_object_gone = request.object.is_none();
        let started = self.reporter.start(key, revision);
        let call_log = CallLog::of_reconcile(&request, started.log_bytes());
        let session = Session::new(Mode::Reconcile(client, permit.guard.clone()), revision.config().limits.clone());
        let Finished { outcome, mode, call_log, duration } =
            session.reconcile(&*revision.program, request, call_log).await;
        let Mode::Reconcile(client, _) = mode else { unreachable!("a session keeps its mode") };

        let mut must_retry = false;
        if let Some((judge, guard)) = trial {
            must_retry = guard.has_withheld();
            let run = if must_retry { TrialRun::Withheld } else { judge.classify(&outcome, client.summary()) };
            let ending = describe_outcome(&outcome, &call_log, client.summary());
            let is_evidence = guard.has_counted() || matches!(run, TrialRun::Failed { .. });
            self.reporter.end(started, &outcome, duration, call_log, &client, is_evidence);
            if let Some(failing) = judge.add(run, false) {
                let old = Box::pin(client.dry_run_old_version(&guard)).await;
                Box::pin(judge.judge_failure(failing, &ending, &old)).await;
            }
            if judge.candidate.attempt.is_withdrawn() {
                self.tracker.sources_outdated.notify_one();
            }
        } else {
            self.reporter.end(started, &outcome, duration, call_log, &client, false);
        }
        let mut summary = client.into_summary();
        summary.must_retry |= must_retry;
        let next = self.decide_next(key, &outcome, is_object_gone, summary);
        if is_object_gone && next.requeue == Requeue::Never {
            self.tracker.end_last_run(key);
        } else {
            self.tracker.end_run(key);
        }
        count_crashes(revision, outcome);
        next
    }

    /// Decides when the key runs again, from the plugin's outcome and from what happened in its calls.
    fn decide_next(&self, key: &Key, outcome: &Outcome, is_object_gone: bool, summary: RunSummary) -> Next {
        let RunSummary { causes, must_retry, awaits_job, last_error, chain, charge, gauges, .. } = summary;
        let requeue = match outcome {
            Outcome::Retry(_) | Outcome::Crash(_) => Requeue::WithBackoff,
            _ if must_retry => Requeue::WithBackoff,
            // A plugin that always asks to run again would keep the key of a deleted object for ever. A controller's key
            // need not stand for an object.
            Outcome::Again(milliseconds) if !is_object_gone || key.controller_name().is_some() => {
                Requeue::After(Duration::from_millis(*milliseconds))
            }
            _ if awaits_job => Requeue::WhenWoken,
            Outcome::Done | Outcome::Again(_) | Outcome::Terminal(_) => Requeue::Never,
        };
        // A key that lost a race goes on where it was, or it would repeat its Helm jobs.
        let has_lost_race = last_error.is_some_and(|error| error.class == ErrorClass::Conflict);
        if !awaits_job && !has_lost_race {
            self.helm.forget_results(|caller| caller == key);
        }
        let next = Next { has_crashed: matches!(outcome, Outcome::Crash(_)), ..requeue.into() };
        let end = RunEnd { requeue, causes, chain, charge };
        let finish = |state: &mut KeyState| {
            state.gauges.replace(gauges, outcome.error().is_none());
            state.finish_run(key, end)
        };
        let Some(slowdown) = self.tracker.with_key(key, finish) else { return next };
        self.reporter.metrics.count_slowed(key.plugin());
        if slowdown.is_new {
            report_loop(key, &slowdown.chain);
        }
        Next { hold: slowdown.chain.hold(), ..next }
    }
}

fn count_crashes(revision: &Revision, outcome: Outcome) {
    let Outcome::Crash(error) = outcome else { return revision.reset_crashes() };
    let crashes = revision.count_crash();
    if crashes == CRASHES_TO_REPORT {
        tracing::error!(
            plugin = &*revision.plugin,
            tenant = revision.owner.tenant(),
            crashes,
            error,
            "plugin keeps crashing; backing off"
        );
    }
}

fn report_loop(key: &Key, chain: &WriteChain) {
    let object = chain.object.as_ref().map(ToString::to_string);
    match &chain.rival {
        Some(rival) if rival == key => log_key!(warn, key, object, "key keeps waking itself; slowing it down"),
        rival => {
            let rival = rival.as_ref().map_or("a writer outside this host", Key::plugin);
            log_key!(warn, key, object, rival, "writers are fighting; slowing this one down");
        }
    }
}
