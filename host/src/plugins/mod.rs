//! The plugin directories: manifests, versions and reload.

mod directory;
mod files;
mod loader;
mod manifest;
mod shelf;
mod terms;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use directory::Directory;
pub use loader::{Loader, Refusal, describe_directory, load_ahead, load_alone, read_file};
pub use manifest::{Manifest, Reconciled};
pub use terms::{Terms, check_ceiling};

use crate::config::{LivePolicy, Policy};
use crate::sandbox::Program;

/// One version of a plugin, ready to run.
pub struct Plugin {
    /// `NAME`, or `TENANT/NAME`, so that no tenant can take the name or the field manager of another.
    pub id: Arc<str>,
    /// Empty for the operator's plugins.
    pub tenant: Arc<str>,
    pub manifest: Manifest,
    pub digest: String,
    pub program: Program,
    /// Reconciles in a row that trapped or were stopped.
    pub crashes: AtomicU32,
    policy: LivePolicy,
    terms: Mutex<Option<(Arc<Policy>, Arc<Terms>)>>,
}

impl Plugin {
    /// At most the 128 bytes that Kubernetes allows.
    pub fn field_manager(&self) -> String {
        let mut manager = format!("oarlock/{}", self.id);
        if manager.len() > 128 {
            manager.replace_range(116.., &crate::state::digest(self.id.as_bytes())[..12]);
        }
        manager
    }

    /// Always from the current policy, so a revoked grant holds for a reconcile that is under way.
    pub fn terms(&self) -> Arc<Terms> {
        let policy = self.policy.current();
        match &mut *self.terms.lock() {
            Some((basis, terms)) if Arc::ptr_eq(basis, &policy) => terms.clone(),
            cached => {
                let terms = Arc::new(Terms::new(&policy, &self.tenant, &self.manifest));
                cached.insert((policy, terms)).1.clone()
            }
        }
    }
}

pub type Running = BTreeMap<Arc<str>, Arc<Plugin>>;

/// The plugins that run now, by ID.
#[derive(Clone, Default)]
pub struct Roster(watch::Sender<Running>);

impl Roster {
    pub fn get(&self, id: &str) -> Option<Arc<Plugin>> {
        self.0.borrow().get(id).cloned()
    }

    pub fn all(&self) -> Running {
        self.0.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Running> {
        self.0.subscribe()
    }

    fn put(&self, plugin: Arc<Plugin>) {
        self.0.send_modify(|running| drop(running.insert(plugin.id.clone(), plugin)));
    }

    fn remove(&self, is_gone: impl Fn(&Plugin) -> bool) {
        self.0.send_if_modified(|running| {
            let gone: Vec<_> = running.extract_if(.., |_, plugin| is_gone(plugin)).collect();
            for (id, _) in &gone {
                tracing::info!(plugin = &**id, "plugin stopped");
            }
            !gone.is_empty()
        });
    }
}

/// Keeps one task running for each tenant's directory, so that no tenant's files hold up another's.
pub async fn follow_tenants(loader: Arc<Loader>) {
    let mut changes = loader.policy.changes();
    let mut followed: HashMap<String, (PathBuf, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let policy = changes.borrow_and_update().clone();
        let directory_of = |tenant: &str| policy.config.tenants.get(tenant).map(|tenant| &tenant.directory);
        let outdated: Vec<_> = followed.extract_if(|tenant, (path, _)| directory_of(tenant) != Some(path)).collect();
        for (tenant, (_, task)) in outdated {
            task.abort();
            let _ = task.await;
            loader.roster.remove(|plugin| *plugin.tenant == tenant);
            loader.refusals.lock().remove(&*tenant);
        }
        for (name, tenant) in &policy.config.tenants {
            followed.entry(name.clone()).or_insert_with(|| {
                let directory = Directory::new(loader.clone(), name, &tenant.directory);
                (tenant.directory.clone(), AbortOnDropHandle::new(tokio::spawn(directory.follow())))
            });
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}
