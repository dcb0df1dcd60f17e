//! All running watches: finding the one that can answer a read, starting one, and stopping those that are idle.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use oarlock_common::{ErrorClass, Owner, Result, task};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

use super::contents::WatchStatus;
use super::quota::WatchQuota;
use super::store::{RetainFilter, Store, StoreObserver, WatchSpec};
use super::watcher;
use crate::api::{Resource, Selection, WatchScope};
use crate::clusters::{Cluster, ClusterId};

/// Once this many namespaces have a watch for a kind, one watch on all namespaces is cheaper.
const MAX_NAMESPACE_WATCHES: usize = 8;

/// A running watch, which dereferences to its store. It goes on while anybody holds it, and for a while after.
pub struct Watch {
    store: Arc<Store>,
    _stop: DropGuard,
}

impl Deref for Watch {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

/// A read that needs a watch to answer it.
pub struct WatchRequest<'a> {
    pub resource: &'a Resource,
    /// Empty for all namespaces or a cluster-scoped kind, as in Kubernetes.
    pub namespace: &'a str,
    /// The name of the object to get, or `None` for a list.
    pub name: Option<&'a str>,
    pub selection: &'a Selection,
    /// The widest watch that may be started for it.
    pub scope: WatchScope,
    /// The quota that a new watch counts against, if the reader has one.
    pub quota: Option<&'a Arc<WatchQuota>>,
}

impl WatchRequest<'_> {
    /// Lists every watch that could answer, best first.
    ///
    /// Those without a quota come before those under the reader's own quota. Within each group, the widest is first.
    fn candidates(&self) -> Vec<WatchSpec> {
        let narrowest = WatchSpec { name: self.name.map(Into::into), ..WatchSpec::namespace(self.namespace) };
        let mut candidates = if self.resource.is_secret() {
            // Secrets are never cached wholesale, so a list gets a watch of just what it selects.
            let selected = || RetainFilter { selection: self.selection.clone(), finalizers: Vec::new() };
            vec![WatchSpec { retain: self.name.is_none().then(selected), ..narrowest }]
        } else {
            vec![WatchSpec::default(), WatchSpec::namespace(self.namespace), narrowest]
        };
        candidates.dedup();
        if let Some(quota) = self.quota {
            let own = candidates.clone().into_iter().map(|spec| WatchSpec { quota: Some(quota.clone()), ..spec });
            candidates.extend(own);
        }
        candidates
    }

    /// Whether this read may start the candidate. `has_many_watches` says that the kind is due for a cluster-wide one.
    fn may_start(&self, candidate: &WatchSpec, has_many_watches: bool) -> bool {
        if candidate.quota.as_ref() != self.quota {
            return false;
        }
        let is_same_namespace = candidate.namespace == self.namespace;
        match self.scope {
            WatchScope::Name => is_same_namespace && candidate.name.as_deref() == self.name,
            WatchScope::Namespace => is_same_namespace,
            WatchScope::Cluster => is_same_namespace || has_many_watches,
        }
    }
}

/// The cache's own reference to a watch, which keeps it running between reads.
struct WatchEntry {
    watch: Arc<Watch>,
    last_used: Instant,
}

/// The watches of one kind, in one API version, on one cluster.
type Watches = HashMap<WatchSpec, WatchEntry>;

/// The running watches of all clusters, shared between readers as in client-go's informer factory.
pub struct Cache {
    by_kind: Mutex<HashMap<ClusterId, HashMap<Resource, Watches>>>,
    observer: Arc<dyn StoreObserver>,
}

impl Cache {
    pub fn new(observer: Arc<dyn StoreObserver>) -> Self {
        Self { by_kind: Mutex::default(), observer }
    }

    /// Returns the watch with exactly this spec, and starts it if it is not running.
    pub fn watch(&self, cluster: &Arc<Cluster>, resource: &Resource, spec: WatchSpec) -> Result<Arc<Watch>> {
        self.with_kind(cluster, resource, |watches| self.join_or_start(watches, cluster, resource, spec))
    }

    /// Picks the watch that answers a read, and starts it if it is not running.
    ///
    /// The choice is among the request's candidates, leaving out those that RBAC has refused. In order, it takes:
    ///
    /// 1. one that has synced, because it answers at once;
    /// 2. one that is running, because a second one would sync no sooner;
    /// 3. the widest that the request may start. That is one namespace until the kind has many watches.
    ///
    /// If RBAC has refused them all, it returns the narrowest, so that the reader gets that watch's error and is
    /// woken when the watch recovers.
    pub fn watch_for(&self, cluster: &Arc<Cluster>, request: &WatchRequest) -> Result<Arc<Watch>> {
        self.with_kind(cluster, request.resource, |watches| {
            let candidates = request.candidates();
            let status = |spec: &WatchSpec| watches.get(spec).map(|entry| entry.watch.status());
            let is_forbidden = |spec: &WatchSpec| {
                matches!(status(spec), Some(WatchStatus::Failed(error)) if error.class == ErrorClass::Denied)
            };
            let allowed = || candidates.iter().filter(|spec| !is_forbidden(spec));
            // Only the reader's own count, so that no tenant decides how wide the operator's watches are.
            let is_own = |spec: &&WatchSpec| spec.quota.as_ref() == request.quota;
            let has_many_watches = || watches.keys().filter(is_own).count() >= MAX_NAMESPACE_WATCHES;
            let chosen = allowed()
                .find(|spec| status(spec) == Some(WatchStatus::Synced))
                .or_else(|| allowed().find(|spec| status(spec).is_some()))
                .or_else(|| allowed().find(|spec| request.may_start(spec, has_many_watches())))
                .unwrap_or(&candidates[candidates.len() - 1]);
            self.join_or_start(watches, cluster, request.resource, chosen.clone())
        })
    }

    /// The running watches of a kind on a cluster, in any API version, that may answer this owner's reads.
    pub fn stores_of(&self, cluster: ClusterId, resource: &Resource, owner: &Owner) -> Vec<Arc<Store>> {
        let by_kind = self.by_kind.lock();
        let kinds = by_kind.get(&cluster).into_iter().flatten().filter(|(other, _)| other.is_same_kind(resource));
        let stores = kinds.flat_map(|(_, watches)| watches.values()).map(|entry| &entry.watch.store);
        stores.filter(|store| store.spec.serves(owner)).cloned().collect()
    }

    /// The stores of all running watches.
    pub fn stores(&self) -> Vec<Arc<Store>> {
        let by_kind = self.by_kind.lock();
        let watches = by_kind.values().flat_map(HashMap::values).flat_map(HashMap::values);
        watches.map(|entry| entry.watch.store.clone()).collect()
    }

    /// Stops the watches that nobody has used for `linger`, and those of clusters that are gone.
    pub fn stop_idle(&self, linger: Duration) {
        let now = Instant::now();
        let is_needed = |entry: &mut WatchEntry| {
            if Arc::strong_count(&entry.watch) > 1 {
                entry.last_used = now;
            }
            now - entry.last_used <= linger && !entry.watch.cluster.closed.is_cancelled()
        };
        // Their objects are freed after the lock is released.
        let mut stopped = Vec::new();
        self.by_kind.lock().retain(|_, kinds| {
            kinds.retain(|_, watches| {
                stopped.extend(watches.extract_if(|_, entry| !is_needed(entry)));
                !watches.is_empty()
            });
            !kinds.is_empty()
        });
    }

    /// Runs `work` on the watches of one kind, while the whole cache is locked.
    fn with_kind<T>(&self, cluster: &Cluster, resource: &Resource, work: impl FnOnce(&mut Watches) -> T) -> T {
        work(self.by_kind.lock().entry(cluster.id).or_default().entry(resource.clone()).or_default())
    }

    /// Returns the watch with this spec, and starts it if it is not running. Only a new one counts against the quota.
    fn join_or_start(
        &self,
        watches: &mut Watches,
        cluster: &Arc<Cluster>,
        resource: &Resource,
        spec: WatchSpec,
    ) -> Result<Arc<Watch>> {
        if let Some(quota) = &spec.quota
            && !watches.contains_key(&spec)
        {
            quota.claim_watch()?;
        }
        let entry = watches.entry(spec).or_insert_with_key(|spec| {
            let store = Arc::new(Store::new(cluster.clone(), resource.clone(), spec.clone(), self.observer.clone()));
            let stop = cluster.closed.child_token();
            task::spawn_until_cancelled(stop.clone(), watcher::run(store.clone()));
            WatchEntry { watch: Arc::new(Watch { store, _stop: stop.drop_guard() }), last_used: Instant::now() }
        });
        entry.last_used = Instant::now();
        Ok(entry.watch.clone())
    }
}
