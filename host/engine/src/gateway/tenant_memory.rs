//! The memory that the host holds for one tenant, part by part. `docs/tenants.md` adds the limits up.
//!
//! Each part has a limit of its own, so that a tenant whose cache is full can still run the reconcile that empties it.

use std::sync::Arc;

use oarlock_common::{Owner, Quota, Size};
use oarlock_kube::cache::WatchQuota;

use crate::config::Limits;

/// What a reconcile may hold beyond its `hostCallBytes`, so that a low limit still leaves room to parse a body.
const PARSING_BYTES: usize = 32 << 20;
/// The keys' limit is this many times `cachedBytes` and some more, so that a cache of small objects can all be keys.
const KEYS_FACTOR: usize = 3;
const KEYS_EXTRA_BYTES: usize = 16 << 20;
/// The files that are read at once: one to compile quickly, one to compile slowly, and one to keep as the last good.
const FILES_AT_ONCE: usize = 3;
/// The JSON of the Plugin objects in a tenant's namespace.
const PLUGIN_OBJECTS: Size = Size::mebibytes(8);

/// A tenant's quotas. The default is the operator's, which limits and counts nothing.
#[derive(Default)]
pub struct TenantMemory {
    pub watches: Option<Arc<WatchQuota>>,
    /// The watch of its Plugin objects. It is apart, so that a tenant whose cache is full can still deliver a fix.
    pub plugin_objects: Option<Arc<WatchQuota>>,
    /// Each key's place in the queue, and its state.
    pub keys: Quota,
    /// What the keys have read, by which they are woken.
    pub reads: Quota,
    /// The replies to pending writes, and the records of applies. The host does without those that do not fit.
    pub writes: Quota,
    /// The linear memory of instances. The sandbox limits that of each.
    pub instances: Quota,
    /// Plugin files, while they are loaded.
    pub files: Quota,
    /// The bodies, replies and listings of running reconciles. Each has a limited part of it.
    calls: Quota,
}

impl TenantMemory {
    pub(super) fn new(tenant: Owner) -> Self {
        let plugin_objects =
            WatchQuota::with_fixed_limit(tenant.clone(), "the size of all Plugin objects", PLUGIN_OBJECTS);
        Self {
            plugin_objects: Some(Arc::new(plugin_objects)),
            watches: Some(Arc::new(WatchQuota::new(tenant))),
            keys: Quota::new("cachedBytes", "the number of keys"),
            reads: Quota::new("cachedBytes", "the record of what the keys have read"),
            writes: Quota::new("cachedBytes", "the record of what the keys have written"),
            instances: Quota::new("memory", "instances"),
            files: Quota::new("fileSize", "the files that are being loaded"),
            calls: Quota::new("hostCallBytes", "the bodies, replies and open listings of this reconcile"),
        }
    }

    pub(super) fn set_limits(&self, limits: &Limits) {
        let cached = limits.cached_bytes;
        if let Some(watches) = &self.watches {
            watches.set_limits(limits.watches, cached);
        }
        self.keys.set_limit(cached, cached.0.saturating_mul(KEYS_FACTOR).saturating_add(KEYS_EXTRA_BYTES));
        self.reads.set_limit(cached, cached.0);
        self.writes.set_limit(cached, cached.0);
        self.files.set_limit(limits.file_size, limits.file_size.0.saturating_mul(FILES_AT_ONCE));
    }

    /// The quota for the calls of one reconcile.
    pub(super) fn for_reconcile(&self, limits: &Limits) -> Quota {
        let quota = self.calls.part();
        quota.set_limit(limits.host_call_bytes, limits.host_call_bytes.0.saturating_add(PARSING_BYTES));
        quota
    }

    /// The bytes in each part, under the names that the metric gives them.
    pub fn parts(&self) -> Vec<(&'static str, usize)> {
        let Self { watches, plugin_objects, keys, reads, writes, instances, files, calls } = self;
        let mut parts = vec![
            ("keys", keys),
            ("reads", reads),
            ("writes", writes),
            ("instances", instances),
            ("files", files),
            ("calls", calls),
        ];
        if let Some(watches) = watches {
            parts.extend([
                ("objects", &watches.objects),
                ("indexes", &watches.indexes),
                ("incoming", &watches.incoming),
            ]);
        }
        let of_objects =
            plugin_objects.iter().map(|quota| ("pluginObjects", quota.objects.used() + quota.incoming.used()));
        parts.into_iter().map(|(name, quota)| (name, quota.used())).chain(of_objects).collect()
    }
}
