//! Collects the objects of a list as they arrive. The store sees none of them until the list is complete.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_common::{Reservation, Result};
use tokio::time::Instant;

use super::store::Store;
use crate::api::{ApiResource, Compressor, Object, ObjectName};

/// The objects that a list has delivered so far, which will replace the contents of a store.
pub struct IncomingList<'a> {
    store: &'a Store,
    compressor: &'a mut Compressor,
    objects: BTreeMap<ObjectName, Arc<Object>>,
    /// The size of all the objects, and the charge for those that the store does not hold already.
    bytes: usize,
    reservation: Reservation,
}

impl<'a> IncomingList<'a> {
    pub fn new(store: &'a Store, compressor: &'a mut Compressor) -> Self {
        Self {
            store,
            compressor,
            objects: BTreeMap::new(),
            bytes: 0,
            reservation: store.spec.quota_for(|quota| &quota.incoming).empty(),
        }
    }

    /// Adds an object, unless the watch's retain filter drops it. Fails if the list no longer fits the quota.
    pub fn add(&mut self, object: Object) -> Result<()> {
        if !self.store.spec.retains(&object) {
            return Ok(());
        }
        self.bytes += object.size();
        let cached = {
            let contents = self.store.read();
            contents.reservation.quota().check(self.bytes.saturating_sub(contents.reservation.bytes()))?;
            contents.get(&object.name).cloned()
        };
        // Reusing the unchanged objects keeps a relist from doubling the memory.
        let object = if let Some(unchanged) = cached.filter(|cached| cached.is_same_version(&object)) {
            unchanged
        } else {
            self.reservation.grow(object.size())?;
            Arc::new(object.compressed(self.compressor, self.bytes))
        };
        self.objects.insert(object.name.clone(), object);
        Ok(())
    }

    pub fn clear(&mut self) {
        self.objects = BTreeMap::new();
        self.bytes = 0;
        self.reservation.shrink(usize::MAX);
    }

    /// Replaces the store's contents with the complete list. The arguments become its `version` and `listed`.
    pub async fn commit(self, version: u64, listed: (Instant, Arc<ApiResource>)) -> Result<()> {
        self.store.replace(self.objects, self.bytes, version, listed).await
    }
}
