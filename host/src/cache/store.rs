//! One watch's objects behind a lock, and the announcement of their changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Contents, Quota, Slot, Status};
use crate::api::{Object, ObjectName, Packer, Resource, Selection};
use crate::clusters::{Cluster, Served};
use crate::fault::Answer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StoreId(u64);

/// The objects that match a selection or hold one of some finalizers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Keep {
    pub selection: Selection,
    pub finalizers: Vec<String>,
}

impl Keep {
    pub fn matches(&self, object: &Object) -> bool {
        self.selection.matches(object)
            || (!self.finalizers.is_empty() && object.finalizers().iter().any(|held| self.finalizers.contains(held)))
    }
}

/// Which objects of a kind a watch holds. Empty strings mean all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub namespace: String,
    pub name: String,
    /// Set for Secrets, which are never cached wholesale.
    pub keep: Option<Keep>,
    /// Set for a watch that a tenant started. It serves only that tenant, because its quota can stop it.
    pub payer: Option<Arc<Quota>>,
}

impl Scope {
    pub fn covers(&self, name: &ObjectName) -> bool {
        (self.namespace.is_empty() || self.namespace == name.namespace())
            && (self.name.is_empty() || self.name == name.name())
    }

    pub fn keeps(&self, object: &Object) -> bool {
        self.keep.as_ref().is_none_or(|keep| keep.matches(object))
    }
}

pub struct Change<'a> {
    pub name: &'a ObjectName,
    pub old: Option<&'a Object>,
    pub new: Option<&'a Object>,
    pub slots: &'a [Slot],
    /// From the watch's first list.
    pub is_initial: bool,
}

/// Called while the store is locked, so that a read which is noted under the same lock misses no
/// change and is not woken by one that it saw. It must not read any store.
pub trait Observer: Send + Sync {
    fn object_changed(&self, store: &Store, change: &Change);
    fn status_changed(&self, store: &Store);
}

pub struct Store {
    pub id: StoreId,
    pub cluster: Arc<Cluster>,
    pub resource: Resource,
    pub scope: Scope,
    contents: RwLock<Contents>,
    /// A copy of the status that can be read while the contents are locked. It also signals changes.
    status: watch::Sender<Status>,
    observer: Arc<dyn Observer>,
}

impl Store {
    pub(super) fn new(cluster: Arc<Cluster>, resource: Resource, scope: Scope, observer: Arc<dyn Observer>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, contents) = (StoreId(NEXT_ID.fetch_add(1, Ordering::Relaxed)), Contents::new());
        let status = watch::Sender::new(contents.status.clone());
        Self { id, cluster, resource, scope, contents: RwLock::new(contents), status, observer }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read()
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Signals each change of an object or of the status.
    pub fn changes(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Builds the indexes that make this selection quick.
    pub fn prepare(&self, selection: &Selection) {
        if self.read().unindexed(selection).is_some() {
            let mut contents = self.contents.write();
            while let Some(path) = contents.unindexed(selection) {
                contents.add_index(path);
            }
        }
    }

    /// Fails if the payer would be over its quota with `removed` bytes fewer and `added` more.
    pub(super) fn check_quota(&self, removed: usize, added: usize) -> Answer<()> {
        self.scope.payer.as_ref().map_or(Ok(()), |quota| quota.check_bytes(removed, added))
    }

    pub(super) fn set_status(&self, status: Status) {
        self.change_status(&mut self.contents.write(), status);
    }

    pub(super) fn advance(&self, version: u64) {
        let mut contents = self.contents.write();
        contents.version = contents.version.max(version);
    }

    pub(super) fn apply(&self, object: Object, is_deleted: bool, packer: &mut Packer) {
        let mut contents = self.contents.write();
        contents.version = contents.version.max(object.version);
        let name = object.name.clone();
        let new = (!is_deleted && self.scope.keeps(&object)).then(|| Arc::new(object.packed(packer)));
        self.put(&mut contents, &name, new);
        self.status.send_modify(|_| {});
    }

    /// Swaps in a complete list at once. Only what differs is announced.
    pub(super) fn replace(
        &self,
        objects: BTreeMap<ObjectName, Arc<Object>>,
        version: u64,
        listed: (Instant, Arc<Served>),
    ) {
        let mut contents = self.contents.write();
        let names = contents.objects().map(|object| &object.name);
        let vanished: Vec<ObjectName> = names.filter(|name| !objects.contains_key(name)).cloned().collect();
        for name in &vanished {
            self.put(&mut contents, name, None);
        }
        for (name, object) in objects {
            if contents.get(&name).is_none_or(|held| !Arc::ptr_eq(held, &object)) {
                self.put(&mut contents, &name, Some(object));
            }
        }
        (contents.version, contents.listed) = (version, Some(listed));
        self.change_status(&mut contents, Status::Synced);
        self.status.send_modify(|_| {});
    }

    fn put(&self, contents: &mut Contents, name: &ObjectName, new: Option<Arc<Object>>) {
        let old = contents.put(name, new.clone());
        let (old, new) = (old.as_deref(), new.as_deref());
        if let Some(quota) = &self.scope.payer {
            let [removed, added] = [old, new].map(|object| object.map_or(0, |object| object.size()));
            quota.exchange_bytes(removed, added);
        }
        if old.or(new).is_some() {
            let slots = &contents.slots(name, old.into_iter().chain(new));
            self.observer
                .object_changed(self, &Change { name, old, new, slots, is_initial: contents.listed.is_none() });
        }
    }

    fn change_status(&self, contents: &mut Contents, new: Status) {
        let is_same = match (&contents.status, &new) {
            (Status::Failed(old), Status::Failed(new)) => old.reason == new.reason,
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
        if let Some(quota) = &self.scope.payer {
            quota.release_watch(self.contents.get_mut().bytes);
        }
    }
}
