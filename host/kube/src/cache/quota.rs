//! Limits on how many watches a tenant may start, and on how much they may hold.

use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use oarlock_common::{Error, Owner, PacerGroup, Quota, Result, Size};
use tokio::sync::Notify;

/// Room for the bytes that watches have received and not parsed yet, beyond the objects of their lists.
const BUFFER_BYTES: usize = 32 << 20;

/// The part of a tenant's account that its watches spend from. Quotas are compared by identity, not by value.
#[derive(Debug)]
pub struct WatchQuota {
    pub owner: Owner,
    /// The JSON of the cached objects, before compression.
    pub objects: Quota,
    pub indexes: Quota,
    /// Lists and events that are on their way into a store.
    pub incoming: Quota,
    pub(super) tasks: PacerGroup,
    /// Signals that a limit was raised or a watch has stopped.
    pub(super) room_made: Notify,
    watches: AtomicUsize,
    max_watches: AtomicUsize,
}

impl WatchQuota {
    pub fn new(owner: Owner) -> Self {
        Self::named(owner, "cachedBytes")
    }

    /// A quota for watches that the host itself starts on a tenant's objects. Errors call the limit by this name.
    pub fn with_fixed_limit(owner: Owner, name: &'static str, bytes: Size) -> Self {
        let quota = Self::named(owner, name);
        quota.set_limits(usize::MAX, bytes);
        quota
    }

    fn named(owner: Owner, limit: &'static str) -> Self {
        Self {
            owner,
            objects: Quota::new(limit, "cached objects"),
            indexes: Quota::new(limit, "indexes"),
            incoming: Quota::new(limit, "lists and events in flight"),
            tasks: PacerGroup::default(),
            room_made: Notify::new(),
            watches: AtomicUsize::new(0),
            max_watches: AtomicUsize::new(0),
        }
    }

    pub fn set_limits(&self, watches: usize, cached_bytes: Size) {
        let free_before = self.objects.free();
        self.max_watches.store(watches, Relaxed);
        self.objects.set_limit(cached_bytes, cached_bytes.0);
        self.indexes.set_limit(cached_bytes, cached_bytes.0);
        self.incoming.set_limit(cached_bytes, cached_bytes.0.saturating_add(BUFFER_BYTES));
        if self.objects.free() > free_before {
            self.room_made.notify_waiters();
        }
    }

    /// Counts a new watch, or fails if the limit is reached.
    pub(super) fn claim_watch(&self) -> Result<()> {
        let max = self.max_watches.load(Relaxed);
        let claimed = self.watches.fetch_update(Relaxed, Relaxed, |count| (count < max).then_some(count + 1));
        claimed.map(drop).map_err(|_| Error::exhausted("watches", max))
    }

    /// Stops counting a watch.
    pub(super) fn release_watch(&self, held_objects: bool) {
        self.watches.fetch_sub(1, Relaxed);
        if held_objects {
            self.room_made.notify_waiters();
        }
    }
}

impl PartialEq for WatchQuota {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for WatchQuota {}

impl Hash for WatchQuota {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
