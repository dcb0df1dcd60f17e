//! One build of a plugin.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use oarlock_common::{Owner, files};
use oarlock_kube::api::PLUGIN_MANAGER_PREFIX;
use oarlock_sandbox::Program;
use parking_lot::Mutex;

use super::effective_config::EffectiveConfig;
use crate::config::{LivePolicy, MAX_FIELD_MANAGER_BYTES, Policy};
use crate::manifest::Manifest;

/// How much of the ID's digest ends a field manager that had to be cut.
const DIGEST_BYTES: usize = 12;

/// One build of a plugin, compiled and ready to run.
///
/// Revisions of one plugin share its ID, and so its keys and its field manager. Each has its own manifest and grant.
pub struct Revision {
    /// The plugin's ID: `NAME`, or `TENANT/NAME`.
    pub plugin: Arc<str>,
    pub owner: Owner,
    pub manifest: Manifest,
    /// The SHA-256 of its file.
    pub digest: String,
    pub program: Box<dyn Program>,
    /// Whether a Plugin object provides it, whose `spec` then applies to it.
    pub is_from_object: bool,
    crashes_in_a_row: AtomicU32,
    policy: LivePolicy,
    /// The configuration as last worked out, and the policy that it came from.
    cached_config: Mutex<Option<(Arc<Policy>, Arc<EffectiveConfig>)>>,
}

impl Revision {
    pub fn new(
        owner: Owner,
        manifest: Manifest,
        digest: String,
        program: Box<dyn Program>,
        policy: LivePolicy,
    ) -> Self {
        Self {
            plugin: manifest.id(&owner).into(),
            owner,
            manifest,
            digest,
            program,
            is_from_object: false,
            crashes_in_a_row: AtomicU32::new(0),
            policy,
            cached_config: Mutex::new(None),
        }
    }

    /// The name under which the API server records the plugin's writes.
    pub fn field_manager(&self) -> String {
        self.config().field_manager.clone().unwrap_or_else(|| self.own_field_manager())
    }

    /// `oarlock/ID`, which is its field manager unless the operator names another.
    pub fn own_field_manager(&self) -> String {
        prefixed_manager(&self.plugin)
    }

    /// The field manager for a write that names one. A tenant cannot pose as another writer, nor any plugin as another.
    pub fn chosen_field_manager(&self, chosen: &str) -> String {
        let is_free = !self.owner.is_tenant() && !chosen.starts_with(PLUGIN_MANAGER_PREFIX);
        if is_free || chosen == self.field_manager() {
            return chosen.into();
        }
        // After an operator's plugin, one slash would make the ID of a tenant's.
        let separator = if self.owner.is_tenant() { '/' } else { ':' };
        prefixed_manager(&format!("{}{separator}{chosen}", self.plugin))
    }

    /// Its grant, limits and settings under the current policy, so that a change holds even for a running reconcile.
    pub fn config(&self) -> Arc<EffectiveConfig> {
        let policy = self.policy.current();
        let mut cached = self.cached_config.lock();
        if let Some((basis, config)) = &*cached
            && Arc::ptr_eq(basis, &policy)
        {
            return config.clone();
        }
        let mut config = EffectiveConfig::new(&policy, &self.owner, &self.manifest);
        if self.is_from_object {
            config.apply_object(policy.objects.get(&self.owner).and_then(|specs| specs.get(&self.manifest.name)));
        }
        let config = Arc::new(config);
        *cached = Some((policy, config.clone()));
        config
    }

    /// How many of its reconciles in a row have trapped or been stopped.
    pub fn crashes_in_a_row(&self) -> u32 {
        self.crashes_in_a_row.load(Relaxed)
    }

    /// Counts a crash, and returns how many there have been in a row.
    pub fn count_crash(&self) -> u32 {
        self.crashes_in_a_row.fetch_add(1, Relaxed).saturating_add(1)
    }

    pub fn reset_crashes(&self) {
        self.crashes_in_a_row.store(0, Relaxed);
    }
}

/// `oarlock/NAME`, whose end is replaced with a digest if it is too long for a field manager.
fn prefixed_manager(name: &str) -> String {
    let mut manager = format!("{PLUGIN_MANAGER_PREFIX}{name}");
    if manager.len() > MAX_FIELD_MANAGER_BYTES {
        let kept = manager.floor_char_boundary(MAX_FIELD_MANAGER_BYTES - DIGEST_BYTES);
        manager.replace_range(kept.., &files::digest(name.as_bytes())[..DIGEST_BYTES]);
    }
    manager
}
