//! Helm as a host capability: jobs that run the real program while no worker waits.

mod chart;
mod program;
mod release;

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use chart::{Chart, ChartSource, HelmConfig};
pub use program::find_program;
pub use release::{Job, Release};

use crate::clusters::{Cluster, ClusterId};
use crate::config::LivePolicy;
use crate::fault::{Answer, Fault};
use crate::replicas::Term;

type ReleaseId = (ClusterId, String, String);
type Finished = (ReleaseId, Job, Answer<Vec<u8>>);

struct Running<K> {
    job: Job,
    /// Those with `true` asked for this very job, and get its result. The others start theirs afterwards.
    waiters: HashMap<K, bool>,
}

/// A failed upgrade still changes workloads, which wakes its key and would end that key's backoff.
/// So the same job gets the same failure until a pause of its own has passed.
struct Setback {
    job: Job,
    fault: Fault,
    pause: Duration,
    at: Instant,
}

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);

struct State<K> {
    running: HashMap<ReleaseId, Running<K>>,
    results: HashMap<K, Vec<Finished>>,
    setbacks: HashMap<ReleaseId, Setback>,
    /// The running jobs that have got a slot.
    active: usize,
}

impl<K> State<K> {
    fn note_ending(&mut self, id: &ReleaseId, job: &Job, result: &Answer<Vec<u8>>) {
        let last = self.setbacks.remove(id).filter(|last| last.job == *job);
        self.setbacks.retain(|_, setback| setback.at.elapsed() < MAX_PAUSE * 3);
        if let Some(fault) = result.as_ref().err().filter(|fault| fault.reason == "HelmFailed") {
            let pause = last.map_or(FIRST_PAUSE, |last| (last.pause * 2).min(MAX_PAUSE));
            self.setbacks
                .insert(id.clone(), Setback { job: job.clone(), fault: fault.clone(), pause, at: Instant::now() });
        }
    }
}

/// `K` identifies a caller, to keep its results and to wake it.
pub struct Helm<K> {
    state: Mutex<State<K>>,
    slot_freed: Notify,
    policy: LivePolicy,
    downloads: PathBuf,
    wake: Box<dyn Fn(&K) + Send + Sync>,
}

impl<K: Clone + Eq + Hash + Send + 'static> Helm<K> {
    pub fn new(policy: LivePolicy, downloads: PathBuf, wake: impl Fn(&K) + Send + Sync + 'static) -> Self {
        let state =
            Mutex::new(State { running: HashMap::new(), results: HashMap::new(), setbacks: HashMap::new(), active: 0 });
        Self { state, slot_freed: Notify::new(), policy, downloads, wake: Box::new(wake) }
    }

    /// None while a job runs on the release. The caller is woken when it ends.
    pub fn start_or_join(
        self: &Arc<Self>,
        caller: &K,
        term: Arc<Term>,
        cluster: Arc<Cluster>,
        release: Release,
        job: Job,
    ) -> Option<Answer<Vec<u8>>> {
        let (id, mut state) = ((cluster.id, release.namespace.clone(), release.name.clone()), self.state.lock());
        let mut results = state.results.get(caller).into_iter().flatten();
        if let Some((_, _, result)) = results.find(|(about, asked, _)| (about, asked) == (&id, &job)) {
            return Some(result.clone());
        }
        if let Some(setback) =
            state.setbacks.get(&id).filter(|setback| setback.job == job && setback.at.elapsed() < setback.pause)
        {
            return Some(Err(setback.fault.clone()));
        }
        let running = state.running.entry(id.clone()).or_insert_with(|| {
            let (delay, work) = (term.delay_handover(), self.clone().run(id, term, cluster, release, job.clone()));
            tokio::spawn(async move {
                work.await;
                drop(delay);
            });
            Running { job: job.clone(), waiters: HashMap::new() }
        });
        *running.waiters.entry(caller.clone()).or_default() |= running.job == job;
        None
    }

    pub fn forget_results(&self, is_done_with: impl Fn(&K) -> bool) {
        self.state.lock().results.retain(|caller, _| !is_done_with(caller));
    }

    async fn run(self: Arc<Self>, id: ReleaseId, term: Arc<Term>, cluster: Arc<Cluster>, release: Release, job: Job) {
        self.take_slot().await;
        let policy = self.policy.current();
        // A dead cluster must not keep a slot from the others. The next job recovers the release.
        let result = tokio::select! {
            biased;
            () = cluster.closed.cancelled() => Err(Fault::unavailable("ClusterUnknown", format!("cluster {cluster:?} was removed"))),
            () = cluster.until_ready_is(false) => Err(Fault::unavailable(Fault::UNREACHABLE, format!("cluster {cluster:?} stopped answering"))),
            result = term.run(job.carry_out(&cluster, &release, &policy.config.helm, &self.downloads)) => result.flatten(),
        };
        let waiters = {
            let mut state = self.state.lock();
            state.active -= 1;
            if job != Job::Inspect {
                state.results.values_mut().for_each(|results| results.retain(|(about, _, _)| *about != id));
                state.note_ending(&id, &job, &result);
            }
            let waiters = state.running.remove(&id).map(|running| running.waiters).unwrap_or_default();
            for (caller, _) in waiters.iter().filter(|(_, asked_for_it)| **asked_for_it) {
                state.results.entry(caller.clone()).or_default().push((id.clone(), job.clone(), result.clone()));
            }
            waiters
        };
        self.slot_freed.notify_one();
        waiters.keys().for_each(&self.wake);
    }

    async fn take_slot(&self) {
        loop {
            let freed = self.slot_freed.notified();
            tokio::pin!(freed);
            freed.as_mut().enable();
            let max = self.policy.current().config.helm.jobs;
            {
                let mut state = self.state.lock();
                if state.active < max {
                    state.active += 1;
                    return;
                }
            }
            freed.await;
        }
    }
}
