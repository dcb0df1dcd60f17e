//! Waiting for a cluster without letting a slow one hold every worker, and waking the key if the wait fails.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{ClusterName, Error, ErrorClass, Reason, Result};
use oarlock_kube::api::Resource;
use oarlock_kube::cache::WatchSpec;
use oarlock_kube::clusters::{CallLimits, Cluster};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::client::KeyClient;
use crate::tracking::{ChangeFilter, Dependency};

/// Something that a call waits for.
#[derive(Clone, PartialEq)]
pub enum Awaited {
    Cluster(ClusterName),
    Endpoint(Arc<str>),
    /// The name of a rate limit.
    Rate(&'static str),
    /// A rollout's check of a change.
    Comparison,
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(name) => write!(f, "cluster {name}"),
            Self::Endpoint(name) => write!(f, "endpoint {name}"),
            Self::Comparison => f.write_str("the comparison with the old version"),
            Self::Rate(limit) => write!(f, "the limit `{limit}`"),
        }
    }
}

/// How long one run has waited.
#[derive(Default)]
pub struct Waits(Mutex<WaitTimes>);

#[derive(Default)]
struct WaitTimes {
    by_cause: Vec<(Awaited, Duration)>,
    /// How many calls wait now, and since when at least one has.
    open: Option<(usize, Instant)>,
    /// The time in which at least one call waited.
    total: Duration,
}

/// Adds to [`Waits`] when it is dropped, which it also is if the run is stopped during the wait.
pub struct Waiting<'a> {
    waits: &'a Waits,
    awaited: Awaited,
    since: Instant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let WaitTimes { by_cause, open, total } = &mut *self.waits.0.lock();
        match by_cause.iter_mut().find(|(awaited, _)| *awaited == self.awaited) {
            Some((_, waited)) => *waited += self.since.elapsed(),
            None => by_cause.push((self.awaited.clone(), self.since.elapsed())),
        }
        match open.take() {
            Some((1, since)) => *total += since.elapsed(),
            others => *open = others.map(|(calls, since)| (calls - 1, since)),
        }
    }
}

impl Waits {
    pub fn begin(&self, awaited: Awaited) -> Waiting<'_> {
        let since = Instant::now();
        self.0.lock().open.get_or_insert((0, since)).0 += 1;
        Waiting { waits: self, awaited, since }
    }

    /// If a run of this length spent most of it waiting, what it waited for longest.
    pub fn to_blame(&self, duration: Duration) -> Option<Awaited> {
        let times = self.0.lock();
        let (slowest, _) = times.by_cause.iter().max_by_key(|(_, waited)| *waited)?;
        (times.total > duration / 2).then(|| slowest.clone())
    }
}

impl KeyClient {
    /// Does work that waits for a kind on a cluster, unless too many of the owner's calls already do.
    pub(super) async fn within_limit<T>(
        &self,
        cluster: &Cluster,
        resource: &Resource,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _waiting = self.shared.waits.begin(Awaited::Cluster(cluster.name.clone()));
        // The queue already limits how many of a cluster's own keys run, and so their calls that are made alone.
        if *self.key.cluster() == cluster.name && !self.is_fork {
            return work.await;
        }
        let (limits, size) = self.call_limits(cluster);
        let busy = |calls: usize| {
            Error::unavailable(
                Reason::ClusterBusy,
                format!("cluster {cluster:?} is slow, and has {calls} calls waiting"),
            )
        };
        let of_kind = limits.of_kind(resource);
        let _kind_permit = of_kind.enter(size).await.ok_or_else(|| busy(size))?;
        let _total_permit = limits.total.enter(2 * size).await.ok_or_else(|| busy(2 * size))?;
        work.await
    }

    /// Sends requests within the cluster's limit. If they get no answer, the key runs again.
    pub(super) async fn call_cluster<T>(
        &mut self,
        cluster: &Cluster,
        resource: &Resource,
        requests: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        // Boxed, because a request's future is large and would be copied through every caller's.
        let result = self.within_limit(cluster, resource, Box::pin(requests)).await;
        if let Err(error) = &result
            && matches!(error.class, ErrorClass::Unavailable | ErrorClass::OutcomeUnknown)
        {
            self.summary.must_retry = true;
            if matches!(error.reason, Reason::ClusterBusy | Reason::ClusterUnreachable) {
                self.depend(Dependency::Answering(cluster.name.clone()), ChangeFilter::Always);
                self.depend(Dependency::Cluster(cluster.name.clone()), ChangeFilter::Always);
                self.call_limits(cluster).0.of_kind(resource).owe_wake_up();
            }
        }
        result
    }

    /// Like [`call_cluster`](Self::call_cluster), for a kind that may be missing. Its CRD wakes the key when it comes.
    pub(super) async fn call_kind<T>(
        &mut self,
        cluster: &Arc<Cluster>,
        resource: &Resource,
        requests: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = self.call_cluster(cluster, resource, requests).await;
        if result.as_ref().is_err_and(|error| error.reason == Reason::KindMissing) {
            // A watch does the waiting. It is on a name that no object can have, so it never holds anything.
            let spec = WatchSpec { quota: self.account.memory.watches.clone(), ..WatchSpec::object("", ".") };
            if let Ok(watch) = self.gateway.cache.watch(cluster, resource, spec) {
                self.depend(Dependency::WatchStatus(watch.id), ChangeFilter::Objects(watch, None));
            }
        }
        result
    }

    /// Wakes the keys that a slow cluster turned away. Call it after a write: an answered read proves too little.
    pub(super) fn wake_those_turned_away(&self, cluster: &Cluster) {
        let (limits, size) = self.call_limits(cluster);
        if limits.take_wake_up(size) {
            self.gateway.tracker.announce(&Dependency::Answering(cluster.name.clone()));
        }
    }

    /// The limits on the owner's calls to a cluster, and how many they allow for one kind now.
    fn call_limits(&self, cluster: &Cluster) -> (Arc<CallLimits>, usize) {
        (cluster.call_limits(&self.revision.owner), self.share_of(&cluster.name))
    }

    /// How many of the owner's calls to one kind may wait for a cluster.
    pub(super) fn share_of(&self, cluster: &ClusterName) -> usize {
        self.gateway.policy.current().config.workers.plugin_share(cluster, self.config().limits.concurrency)
    }
}
