//! Runs one Helm job at a time on each release, and keeps its result for the keys that asked.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oarlock_common::{Backoff, Error, Reason, Result, task};
use oarlock_kube::clusters::{Cluster, ClusterId};
use oarlock_sandbox::Release;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::release::Job;
use crate::config::LivePolicy;
use crate::replicas::LeaseGuard;

/// A release's cluster, namespace and name.
type ReleaseId = (ClusterId, String, String);
type FinishedJob = (ReleaseId, Job, Result<Vec<u8>>);

struct RunningJob<K> {
    job: Job,
    /// The callers to wake when the job ends. Those with `true` asked for this very job, and get its result. The others
    /// start theirs afterwards.
    waiters: HashMap<K, bool>,
}

/// A release's last failed job, which is kept to rate limit its retries.
///
/// A failed upgrade still changes workloads, which wakes its key and would end that key's backoff. So the same job gets
/// the same failure until a pause of its own has passed.
struct RecentFailure {
    job: Job,
    error: Error,
    /// How often the same job had failed in a row before.
    repeats: u32,
    at: Instant,
}

const PAUSE: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(300) };

/// How long a cluster may be down before a job on it is stopped. Helm may be waiting for a hook, and not notice at all.
const TOLERATED_OUTAGE: Duration = Duration::from_secs(60);

struct Jobs<K> {
    running: HashMap<ReleaseId, RunningJob<K>>,
    results: HashMap<K, Vec<FinishedJob>>,
    recent_failures: HashMap<ReleaseId, RecentFailure>,
    /// How many of the running jobs have got one of the `helm.jobs` slots.
    active: usize,
}

impl<K: Clone + Eq + Hash> Jobs<K> {
    fn look_up(&mut self, caller: &K, id: &ReleaseId, job: &Job, joins: bool) -> JobState {
        let mut results = self.results.get(caller).into_iter().flatten();
        if let Some((_, _, result)) =
            results.find(|(release_id, finished_job, _)| (release_id, finished_job) == (id, job))
        {
            return JobState::Ended(result.clone());
        }
        let is_pausing =
            |recent: &&RecentFailure| recent.job == *job && recent.at.elapsed() < PAUSE.delay(recent.repeats);
        if let Some(recent) = self.recent_failures.get(id).filter(is_pausing) {
            return JobState::Ended(Err(recent.error.clone()));
        }
        let Some(running) = self.running.get_mut(id) else { return JobState::NotStarted };
        if joins {
            *running.waiters.entry(caller.clone()).or_default() |= running.job == *job;
        }
        JobState::Running
    }

    /// Remembers that Helm failed on a release, or forgets its last failure after any other outcome.
    fn record_outcome(&mut self, id: &ReleaseId, job: &Job, result: &Result<Vec<u8>>) {
        let last = self.recent_failures.remove(id).filter(|last| last.job == *job);
        self.recent_failures.retain(|_, recent| recent.at.elapsed() < PAUSE.max * 3);
        if let Some(error) = result.as_ref().err().filter(|error| error.reason == Reason::HelmFailed) {
            let repeats = last.map_or(0, |last| last.repeats.saturating_add(1));
            self.recent_failures.insert(
                id.clone(),
                RecentFailure { job: job.clone(), error: error.clone(), repeats, at: Instant::now() },
            );
        }
    }
}

/// How things stand with a job that a caller wants done.
pub enum JobState {
    NotStarted,
    /// This job or another one runs on the release.
    Running,
    Ended(Result<Vec<u8>>),
}

/// Runs Helm jobs in the background. `K` identifies a caller, to keep its results and to wake it.
pub struct Helm<K> {
    state: Mutex<Jobs<K>>,
    slot_freed: Notify,
    policy: LivePolicy,
    downloads: PathBuf,
    wake: Box<dyn Fn(&K) + Send + Sync>,
}

impl<K: Clone + Eq + Hash + Send + 'static> Helm<K> {
    pub fn new(policy: LivePolicy, downloads: PathBuf, wake: impl Fn(&K) + Send + Sync + 'static) -> Self {
        let state = Mutex::new(Jobs {
            running: HashMap::new(),
            results: HashMap::new(),
            recent_failures: HashMap::new(),
            active: 0,
        });
        Self { state, slot_freed: Notify::new(), policy, downloads, wake: Box::new(wake) }
    }

    /// Starts nothing. With `joins`, the caller is woken when a job that runs on the release ends.
    pub fn look_up(&self, caller: &K, cluster: &Cluster, release: &Release, job: &Job, joins: bool) -> JobState {
        self.state.lock().look_up(caller, &(cluster.id, release.namespace.clone(), release.name.clone()), job, joins)
    }

    /// Returns the result of a job that has ended, or else starts the job unless one already runs on the release.
    ///
    /// Returns None while a job runs on the release. The caller is woken when it ends, and then asks again.
    pub fn start_or_join(
        self: &Arc<Self>,
        caller: &K,
        guard: Arc<LeaseGuard>,
        cluster: Arc<Cluster>,
        release: Release,
        job: Job,
    ) -> Option<Result<Vec<u8>>> {
        let id = (cluster.id, release.namespace.clone(), release.name.clone());
        let mut state = self.state.lock();
        match state.look_up(caller, &id, &job, true) {
            JobState::Ended(result) => return Some(result),
            JobState::Running => return None,
            JobState::NotStarted => {}
        }
        let delay = guard.delay_handover();
        let work = self.clone().run(id.clone(), guard, cluster, release, job.clone());
        task::spawn_essential(async move {
            work.await;
            drop(delay);
        });
        state.running.insert(id, RunningJob { job, waiters: HashMap::from([(caller.clone(), true)]) });
        None
    }

    /// Drops the results that are kept for some callers, so that their next request runs Helm again.
    pub fn forget_results(&self, is_done_with: impl Fn(&K) -> bool) {
        self.state.lock().results.retain(|caller, _| !is_done_with(caller));
    }

    /// Carries out a job once it has a slot, stores its result and wakes its callers.
    async fn run(
        self: Arc<Self>,
        id: ReleaseId,
        guard: Arc<LeaseGuard>,
        cluster: Arc<Cluster>,
        release: Release,
        job: Job,
    ) {
        let slot = self.take_slot().await;
        let policy = self.policy.current();
        let work = async {
            cluster.check_ready()?;
            guard
                .run(task::catch_panic(job.carry_out(&cluster, &release, &policy.config.helm, &self.downloads)))
                .await??
        };
        // The next job recovers a release on which one was stopped.
        let unavailable = |reason, what: &str| Err(Error::unavailable(reason, format!("cluster {cluster:?} {what}")));
        let result = tokio::select! {
            biased;
            () = cluster.closed.cancelled() => unavailable(Reason::ClusterUnknown, "was removed"),
            result = work => result,
            () = until_long_outage(&cluster, slot) => unavailable(Reason::ClusterUnreachable, "stopped answering"),
        };
        // Helm's own message for an outage would be taken for a fault of the chart's, and retried slowly.
        let result = result.map_err(|error| {
            cluster.check_ready().err().filter(|_| error.reason == Reason::HelmFailed).unwrap_or(error)
        });
        let waiters = {
            let mut state = self.state.lock();

            if job != Job::Inspect {
                // The release may have changed, so earlier results for it are stale.
                for results in state.results.values_mut() {
                    results.retain(|(release_id, _, _)| *release_id != id);
                }
                state.record_outcome(&id, &job, &result);
            }
            let waiters = state.running.remove(&id).map(|running| running.waiters).unwrap_or_default();
            for (caller, _) in waiters.iter().filter(|(_, wants_result)| **wants_result) {
                state.results.entry(caller.clone()).or_default().push((id.clone(), job.clone(), result.clone()));
            }
            waiters
        };
        for caller in waiters.keys() {
            (self.wake)(caller);
        }
    }

    /// Waits until fewer than `helm.jobs` jobs are active, and counts one more.
    async fn take_slot(&self) -> Slot<'_, K> {
        loop {
            let freed = self.slot_freed.notified();
            tokio::pin!(freed);
            freed.as_mut().enable();
            let max = self.policy.current().config.helm.jobs;
            {
                let mut state = self.state.lock();
                if state.active < max {
                    state.active += 1;
                    return Slot(self);
                }
            }
            freed.await;
        }
    }
}

/// One of the `helm.jobs` slots, until it is dropped.
struct Slot<'a, K>(&'a Helm<K>);

impl<K> Drop for Slot<'_, K> {
    fn drop(&mut self) {
        self.0.state.lock().active -= 1;
        self.0.slot_freed.notify_one();
    }
}

/// Returns once the cluster has been down for too long.
///
/// The job's slot is free while it is down, because a dead cluster must not keep one from the others.
async fn until_long_outage<K>(cluster: &Cluster, mut slot: Slot<'_, K>) {
    loop {
        cluster.until_ready_is(false).await;
        let helm = slot.0;
        drop(slot);
        if tokio::time::timeout(TOLERATED_OUTAGE, cluster.until_ready_is(true)).await.is_err() {
            return;
        }
        // Even beyond the limit, so that new jobs wait for this one.
        helm.state.lock().active += 1;
        slot = Slot(helm);
    }
}
