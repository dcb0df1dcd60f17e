//! What one tenant's watches may hold.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::Size;
use crate::fault::{Answer, Fault};

/// Two quotas are equal only if they are the same one.
#[derive(Debug, Default)]
pub struct Quota {
    watches: AtomicUsize,
    bytes: AtomicUsize,
    read_bytes: AtomicUsize,
    max_watches: AtomicUsize,
    max_bytes: AtomicUsize,
}

impl Quota {
    pub fn set_limits(&self, watches: usize, bytes: Size) {
        self.max_watches.store(watches, Relaxed);
        self.max_bytes.store(bytes.0, Relaxed);
    }

    pub(super) fn claim_watch(&self) -> Answer<()> {
        let max = self.max_watches.load(Relaxed);
        let claimed = self.watches.fetch_update(Relaxed, Relaxed, |count| (count < max).then_some(count + 1));
        claimed.map(drop).map_err(|_| Fault::exhausted("watches", max))
    }

    pub(super) fn release_watch(&self, bytes: usize) {
        self.watches.fetch_sub(1, Relaxed);
        self.bytes.fetch_sub(bytes, Relaxed);
    }

    pub(super) fn exchange_bytes(&self, removed: usize, added: usize) {
        self.bytes.fetch_add(added.wrapping_sub(removed), Relaxed);
    }

    pub(super) fn check_bytes(&self, removed: usize, added: usize) -> Answer<()> {
        let max = self.max_bytes.load(Relaxed);
        if self.bytes.load(Relaxed).saturating_sub(removed) + added > max {
            return Err(Fault::exhausted("cachedBytes", Size(max)));
        }
        Ok(())
    }
}

/// The memory in which the host remembers one key's reads. It has an allowance as large as the objects'.
pub struct Charge {
    quota: Arc<Quota>,
    bytes: usize,
}

impl Charge {
    pub fn new(quota: Arc<Quota>) -> Self {
        Self { quota, bytes: 0 }
    }

    pub fn add(&mut self, bytes: usize) -> Answer<()> {
        let max = self.quota.max_bytes.load(Relaxed);
        let added =
            self.quota.read_bytes.fetch_update(Relaxed, Relaxed, |used| Some(used + bytes).filter(|&sum| sum <= max));
        added.map(|_| self.bytes += bytes).map_err(|_| Fault::exhausted("cachedBytes", Size(max)))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.read_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

impl PartialEq for Quota {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Quota {}

impl Hash for Quota {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
