//! Holds one watch's objects behind a lock, and tells an observer of their changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use oarlock_common::{Owner, Pacer, Quota, Result};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::contents::{Contents, StorePart, WatchStatus};
use super::quota::WatchQuota;
use crate::api::field_values::PathCheck;
use crate::api::{ApiResource, Compressor, FieldPath, Object, ObjectName, Resource, Selection, Unpacked};
use crate::clusters::Cluster;

/// An upper bound on how long a working watch lags behind a write.
pub const MAX_LAG: Duration = Duration::from_secs(300);

/// Identifies a store. No ID is used twice in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StoreId(u64);

/// Which objects a store keeps: those that match the selection, and those that have one of the finalizers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RetainFilter {
    pub selection: Selection,
    pub finalizers: Vec<String>,
}

impl RetainFilter {
    pub fn matches(&self, object: &Object) -> bool {
        self.selection.matches(object) || self.has_finalizer(object)
    }

    /// As [`matches`](Self::matches), for an object that other filters are tested against too.
    pub fn matches_unpacked(&self, object: &mut Unpacked) -> bool {
        self.selection.matches_unpacked(object) || self.has_finalizer(object.object)
    }

    pub fn has_finalizer(&self, object: &Object) -> bool {
        !self.finalizers.is_empty() && object.finalizers().iter().any(|held| self.finalizers.contains(held))
    }
}

/// Which objects of a kind a watch holds. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WatchSpec {
    /// Empty for all namespaces or a cluster-scoped kind, as in Kubernetes.
    pub namespace: String,
    /// The object's name, for a watch of one object.
    pub name: Option<String>,
    /// Limits which objects are kept. It is set for Secrets, which are never cached wholesale.
    pub retain: Option<RetainFilter>,
    /// The quota of the tenant that started the watch, if one did. Such a watch serves only that tenant, because the
    /// quota can stop it.
    pub quota: Option<Arc<WatchQuota>>,
}

impl WatchSpec {
    /// Every object in one namespace.
    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// One object, which need not exist yet.
    pub fn object(namespace: &str, name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::namespace(namespace) }
    }

    /// Whether an object of this name is within the watch, before the retain filter.
    pub fn covers(&self, name: &ObjectName) -> bool {
        name.is_in(&self.namespace) && self.name.as_ref().is_none_or(|only| only == name.name())
    }

    /// Whether the watch may answer this owner's reads.
    pub fn serves(&self, owner: &Owner) -> bool {
        self.quota.as_ref().is_none_or(|quota| quota.owner == *owner)
    }

    /// One part of the watch's quota, which is unlimited unless a tenant started the watch.
    pub(super) fn quota_for(&self, part: impl FnOnce(&WatchQuota) -> &Quota) -> Quota {
        self.quota.as_deref().map(part).cloned().unwrap_or_default()
    }

    /// A pacer for work on this watch. All of a tenant's take turns as one.
    pub fn pacer(&self) -> Pacer {
        self.quota.as_ref().map_or_else(Pacer::default, |quota| quota.tasks.pacer())
    }

    /// How many times the retain filter passes over an object.
    pub(super) fn retain_passes(&self) -> usize {
        self.retain.as_ref().map_or(0, |retain| retain.selection.term_count())
    }

    /// Whether the object passes the retain filter, if there is one.
    pub fn retains(&self, object: &Object) -> bool {
        self.retain.as_ref().is_none_or(|retain| retain.matches(object))
    }
}

/// A change to one object. A creation has no `old`, and a deletion has no `new`.
pub struct Change<'a> {
    pub name: &'a ObjectName,
    pub old: Option<&'a Object>,
    pub new: Option<&'a Object>,
    /// Whether the object comes from the watch's first list.
    pub is_initial: bool,
}

/// Is told of every change to a store, like an informer's event handler.
pub trait StoreObserver: Send + Sync {
    /// Looks at a change that is about to be made. No lock is held, so long work belongs here, cut up by the pacer.
    fn prepare<'a>(
        &'a self,
        store: &'a Store,
        change: &'a Change<'a>,
        pacer: &'a mut Pacer,
    ) -> BoxFuture<'a, Announcement<'a>>;

    /// It is called while the store is locked, and so must not read any store.
    fn status_changed(&self, store: &Store);
}

/// Acts on a prepared change, given the store parts that it touches.
///
/// It is called while the store is locked, so that a read which is noted under the same lock misses no change and is
/// not woken by one that it saw. It must therefore be quick, and not read any store.
pub type Announcement<'a> = Box<dyn FnOnce(&[StorePart]) + Send + 'a>;

/// The cached objects of one watch. Its watcher writes to it, and any number of readers share it.
pub struct Store {
    pub id: StoreId,
    pub cluster: Arc<Cluster>,
    pub resource: Resource,
    pub spec: WatchSpec,
    contents: RwLock<Contents>,
    /// A copy of the status that can be read while the contents are locked. It also signals changes.
    status: watch::Sender<WatchStatus>,
    observer: Arc<dyn StoreObserver>,
}

impl Store {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        resource: Resource,
        spec: WatchSpec,
        observer: Arc<dyn StoreObserver>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = StoreId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        let contents = Contents::new(&spec.quota_for(|quota| &quota.objects));
        let status = watch::Sender::new(contents.status.clone());
        Self { id, cluster, resource, spec, contents: RwLock::new(contents), status, observer }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read()
    }

    /// As [`read`](Self::read), for a reader that must not wait long for a writer.
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, Contents>> {
        self.contents.try_read_for(Duration::from_millis(5))
    }

    pub fn status(&self) -> WatchStatus {
        self.status.borrow().clone()
    }

    /// Signals each change of an object or of the status.
    pub fn changes(&self) -> watch::Receiver<WatchStatus> {
        self.status.subscribe()
    }

    /// Builds the indexes that make this selection quick.
    pub async fn build_indexes(&self, selection: &Selection, pacer: &mut Pacer) {
        while self.read().unindexed(selection).is_some() {
            let bytes_read = {
                let mut contents = self.contents.write();
                let quota = self.spec.quota_for(|quota| &quota.indexes);
                contents.unindexed(selection).map_or(0, |path| contents.build_index(path, &quota))
            };
            pacer.spend(bytes_read).await;
        }
    }

    /// A path that the selection compares with a scalar, and at which the namespace's objects have only maps.
    pub async fn path_to_maps<'a>(
        &self,
        namespace: &str,
        selection: &'a Selection,
        pacer: &mut Pacer,
    ) -> Option<&'a FieldPath> {
        selection.scalar_paths().next()?;
        let (mut check, objects) = {
            let contents = self.read();
            let check = PathCheck::new(selection.scalar_paths().filter(|path| contents.may_have_maps(path)));
            if check.is_settled() {
                return None;
            }
            (check, Vec::from_iter(contents.inside(namespace).cloned()))
        };
        for object in objects {
            check.observe(&object);
            if check.is_settled() {
                break;
            }
            pacer.spend(selection.cost(&object)).await;
        }
        check.finish()
    }

    pub(super) fn set_status(&self, status: WatchStatus) {
        self.change_status(&mut self.contents.write(), status);
    }

    /// Moves the store's `resourceVersion` forward to that of a bookmark.
    pub(super) fn advance(&self, version: u64) {
        let mut contents = self.contents.write();
        contents.version = contents.version.max(version);
    }

    /// Applies one watch event. An object that no longer passes the retain filter is removed like a deleted one.
    ///
    /// Fails, and changes nothing, if the quota has no room for the object.
    pub(super) async fn apply(
        &self,
        object: Object,
        is_deleted: bool,
        compressor: &mut Compressor,
        pacer: &mut Pacer,
    ) -> Result<()> {
        let (name, version) = (object.name.clone(), object.version);
        let is_kept = !is_deleted && self.spec.retains(&object);
        let watch_bytes = self.read().bytes();
        let new = if is_kept { Some(Arc::new(object.compressed(compressor, watch_bytes))) } else { None };
        self.put(&name, new, version, pacer).await?;
        self.status.send_modify(|_| {});
        Ok(())
    }

    /// Replaces the contents with a complete list of this size. The observer is told only of what differs.
    ///
    /// It takes many short steps, during which the store is not synced and so answers no read.
    pub(super) async fn replace(
        &self,
        objects: BTreeMap<ObjectName, Arc<Object>>,
        bytes: usize,
        version: u64,
        listed: (Instant, Arc<ApiResource>),
    ) -> Result<()> {
        let mut pacer = self.spec.pacer();
        let old: Vec<_> = {
            let mut contents = self.contents.write();
            contents.reservation.quota().check(bytes.saturating_sub(contents.reservation.bytes()))?;
            // With a new time, so that readers wait for these last steps instead of failing.
            contents.status = WatchStatus::Syncing(Instant::now());
            self.status.send_replace(contents.status.clone());
            contents.objects().cloned().collect()
        };
        // What goes or shrinks comes first, and makes room for the rest.
        for object in old {
            let new = objects.get(&object.name);
            if new.is_none_or(|new| new.size() < object.size()) {
                self.put(&object.name, new.cloned(), 0, &mut pacer).await?;
            }
            pacer.spend(Object::VISIT_COST).await;
        }
        for (name, object) in objects {
            self.put(&name, Some(object), 0, &mut pacer).await?;
        }
        let mut contents = self.contents.write();
        contents.version = version;
        contents.listed = Some(listed);
        contents.listed_version = version;
        self.change_status(&mut contents, WatchStatus::Synced);
        Ok(())
    }

    /// Stores or removes one object, moves the store on to `version`, and tells the observer.
    ///
    /// Only the store's watcher writes objects, so none changes between the two times that this takes the lock.
    async fn put(&self, name: &ObjectName, new: Option<Arc<Object>>, version: u64, pacer: &mut Pacer) -> Result<()> {
        let (old, is_initial) = {
            let contents = self.read();
            (contents.get(name).cloned(), contents.listed.is_none())
        };
        if old.as_ref().map(Arc::as_ptr) == new.as_ref().map(Arc::as_ptr) {
            self.advance(version);
            pacer.spend(Object::VISIT_COST).await;
            return Ok(());
        }
        let [old_size, new_size] = [&old, &new].map(|object| object.as_ref().map_or(0, |object| object.size()));
        let change = Change { name, old: old.as_deref(), new: new.as_deref(), is_initial };
        let announce = self.observer.prepare(self, &change, pacer).await;
        {
            let mut contents = self.contents.write();
            let bytes = contents.bytes() - old_size + new_size;
            contents.reservation.resize(bytes)?;
            contents.version = contents.version.max(version);
            announce(&contents.put(name, new.clone()));
        }
        pacer.spend(Object::VISIT_COST + old_size + new_size).await;
        Ok(())
    }

    /// Sets the status and announces it, unless only its time or the wording of its error differs.
    fn change_status(&self, contents: &mut Contents, new: WatchStatus) {
        let is_same = match (&contents.status, &new) {
            (WatchStatus::Failed(old), WatchStatus::Failed(new)) => old.reason == new.reason,
            (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
        };
        if !is_same {
            contents.status = new.clone();
            self.status.send_replace(new);
            self.observer.status_changed(self);
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some(quota) = &self.spec.quota {
            let contents = self.contents.get_mut();
            contents.reservation.shrink(usize::MAX);
            quota.release_watch(contents.bytes() > 0);
        }
    }
}
