//! What has become of each Plugin object on this replica.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_common::Owner;
use oarlock_kube::cache::Watch;
use parking_lot::Mutex;

use crate::plugins::EntryState;

/// The objects of one owner, as they were last listed.
pub struct NamespaceState {
    pub watch: Arc<Watch>,
    pub objects: BTreeMap<String, ObjectState>,
    /// Why the namespace's other objects are not loaded, if it has too many.
    pub excess: Option<String>,
}

pub struct ObjectState {
    /// With the generation, it says which `spec` this is the state of.
    pub uid: String,
    pub generation: i64,
    pub entry: EntryState,
}

#[derive(Default)]
pub struct LoadStates(Mutex<BTreeMap<Owner, Arc<NamespaceState>>>);

impl LoadStates {
    pub fn set(&self, owner: &Owner, state: NamespaceState) {
        self.0.lock().insert(owner.clone(), Arc::new(state));
    }

    pub fn remove(&self, owner: &Owner) {
        self.0.lock().remove(owner);
    }

    pub fn all(&self) -> BTreeMap<Owner, Arc<NamespaceState>> {
        self.0.lock().clone()
    }
}
