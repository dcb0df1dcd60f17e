//! Shared watches and the objects that they hold.

mod contents;
mod ledger;
pub mod list;
mod list_parser;
mod listed;
mod quota;
mod store;
mod watcher;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::DropGuard;

pub use contents::{Contents, Slot, Status};
pub use ledger::{Effect, Ledger, Pending, overlay};
pub use quota::{Charge, Quota};
pub use store::{Change, Keep, Observer, Scope, Store, StoreId};

use crate::api::{Resource, Selection};
use crate::clusters::{Cluster, ClusterId};
use crate::fault::{Answer, Class};

/// Longer than a working watch lags behind a write.
pub const MAX_LAG: Duration = Duration::from_secs(300);
/// Once this many namespaces have a watch for a kind, one watch on all namespaces is cheaper.
const MAX_NAMESPACE_WATCHES: usize = 8;

/// A running watch. It goes on while anybody holds one of these, and for a while after.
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

/// The widest watch that a read may start. The host's RBAC need not allow more than its plugins may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Name,
    Namespace,
    Cluster,
}

/// What a read is after.
pub struct Need<'a> {
    pub resource: &'a Resource,
    pub namespace: &'a str,
    /// Empty for a list.
    pub name: &'a str,
    pub selection: &'a Selection,
    pub reach: Reach,
    pub payer: Option<&'a Arc<Quota>>,
}

impl Need<'_> {
    /// The scopes that could answer: the operator's and then the payer's own, each widest first.
    fn scopes(&self) -> Vec<Scope> {
        let scope =
            |namespace: &str, name: &str| Scope { namespace: namespace.into(), name: name.into(), ..Scope::default() };
        let mut scopes = if self.resource.is_secret() {
            let keep = self.name.is_empty().then(|| Keep { selection: self.selection.clone(), finalizers: Vec::new() });
            vec![Scope { keep, ..scope(self.namespace, self.name) }]
        } else {
            vec![scope("", ""), scope(self.namespace, ""), scope(self.namespace, self.name)]
        };
        scopes.dedup();
        if self.payer.is_some() {
            scopes.extend(scopes.clone().into_iter().map(|scope| Scope { payer: self.payer.cloned(), ..scope }));
        }
        scopes
    }
}

struct Shared {
    watch: Arc<Watch>,
    last_used: Instant,
}

type Watches = HashMap<Scope, Shared>;

pub struct Cache {
    by_kind: Mutex<HashMap<ClusterId, HashMap<Resource, Watches>>>,
    observer: Arc<dyn Observer>,
}

impl Cache {
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self { by_kind: Mutex::default(), observer }
    }

    /// The watch with exactly this scope.
    pub fn watch(&self, cluster: &Arc<Cluster>, resource: &Resource, scope: Scope) -> Answer<Arc<Watch>> {
        self.with_kind(cluster, resource, |watches| self.join_or_start(watches, cluster, resource, scope))
    }

    /// A running watch that can answer, or else a new one that is no wider than it has to be.
    pub fn watch_for(&self, cluster: &Arc<Cluster>, need: &Need) -> Answer<Arc<Watch>> {
        self.with_kind(cluster, need.resource, |watches| {
            let scopes = need.scopes();
            let status = |scope: &Scope| watches.get(scope).map(|shared| shared.watch.status());
            let is_forbidden =
                |scope: &Scope| matches!(status(scope), Some(Status::Failed(fault)) if fault.class == Class::Denied);
            let is_crowded = need.reach == Reach::Cluster && watches.len() >= MAX_NAMESPACE_WATCHES;
            let is_in_reach = |scope: &Scope| match need.reach {
                _ if scope.payer.as_ref() != need.payer => false,
                Reach::Name => scope.name == need.name && scope.namespace == need.namespace,
                _ => is_crowded || scope.namespace == need.namespace,
            };
            let usable = || scopes.iter().filter(|scope| !is_forbidden(scope));
            let scope = (usable().find(|scope| status(scope) == Some(Status::Synced)))
                .or_else(|| usable().find(|scope| status(scope).is_some()))
                .or_else(|| usable().find(|scope| is_in_reach(scope)))
                .unwrap_or(&scopes[scopes.len() - 1]);
            self.join_or_start(watches, cluster, need.resource, scope.clone())
        })
    }

    /// The running watches of a kind on a cluster, in any API version.
    pub fn stores_of(&self, cluster: ClusterId, resource: &Resource) -> Vec<Arc<Store>> {
        let by_kind = self.by_kind.lock();
        let kinds = by_kind.get(&cluster).into_iter().flatten().filter(|(other, _)| other.is_same_kind(resource));
        kinds.flat_map(|(_, watches)| watches.values()).map(|shared| shared.watch.store.clone()).collect()
    }

    pub fn stores(&self) -> Vec<Arc<Store>> {
        let by_kind = self.by_kind.lock();
        let watches = by_kind.values().flat_map(HashMap::values).flat_map(HashMap::values);
        watches.map(|shared| shared.watch.store.clone()).collect()
    }

    /// Stops the watches that nobody has used for `linger`, and those of clusters that are gone.
    pub fn stop_idle(&self, linger: Duration) {
        let now = Instant::now();
        let is_needed = |shared: &mut Shared| {
            if Arc::strong_count(&shared.watch) > 1 {
                shared.last_used = now;
            }
            now - shared.last_used <= linger && !shared.watch.cluster.closed.is_cancelled()
        };
        self.by_kind.lock().retain(|_, kinds| {
            kinds.retain(|_, watches| {
                watches.retain(|_, shared| is_needed(shared));
                !watches.is_empty()
            });
            !kinds.is_empty()
        });
    }

    fn with_kind<T>(&self, cluster: &Cluster, resource: &Resource, work: impl FnOnce(&mut Watches) -> T) -> T {
        work(self.by_kind.lock().entry(cluster.id).or_default().entry(resource.clone()).or_default())
    }

    fn join_or_start(
        &self,
        watches: &mut Watches,
        cluster: &Arc<Cluster>,
        resource: &Resource,
        scope: Scope,
    ) -> Answer<Arc<Watch>> {
        if let Some(quota) = scope.payer.as_ref().filter(|_| !watches.contains_key(&scope)) {
            quota.claim_watch()?;
        }
        let shared = watches.entry(scope).or_insert_with_key(|scope| {
            let store = Arc::new(Store::new(cluster.clone(), resource.clone(), scope.clone(), self.observer.clone()));
            let stop = cluster.closed.child_token();
            tokio::spawn(stop.clone().run_until_cancelled_owned(watcher::run(store.clone())));
            Shared { watch: Arc::new(Watch { store, _stop: stop.drop_guard() }), last_used: Instant::now() }
        });
        shared.last_used = Instant::now();
        Ok(shared.watch.clone())
    }
}
