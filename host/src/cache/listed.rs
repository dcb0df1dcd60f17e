//! A list on its way in. The store sees none of it until it is complete.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::Store;
use crate::api::{Object, ObjectName, Packer};
use crate::clusters::Served;
use crate::fault::Answer;

pub struct Listed<'a> {
    store: &'a Store,
    packer: &'a mut Packer,
    objects: BTreeMap<ObjectName, Arc<Object>>,
    bytes: usize,
}

impl<'a> Listed<'a> {
    pub fn new(store: &'a Store, packer: &'a mut Packer) -> Self {
        Self { store, packer, objects: BTreeMap::new(), bytes: 0 }
    }

    pub fn add(&mut self, object: Object) -> Answer<()> {
        if !self.store.scope.keeps(&object) {
            return Ok(());
        }
        self.bytes += object.size();
        let contents = self.store.read();
        self.store.check_quota(contents.bytes, self.bytes)?;
        // Sharing what is unchanged keeps a relist from doubling the memory.
        let held = contents.get(&object.name).filter(|held| held.is_same_version(&object)).cloned();
        let object = held.unwrap_or_else(|| Arc::new(object.packed(self.packer)));
        self.objects.insert(object.name.clone(), object);
        Ok(())
    }

    pub fn clear(&mut self) {
        (self.objects, self.bytes) = Default::default();
    }

    pub fn commit(self, version: u64, listed: (Instant, Arc<Served>)) {
        self.store.replace(self.objects, version, listed);
    }
}
