//! The configuration as it stands now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use oarlock_common::{LogOnce, Owner, Result, task};
use oarlock_kube::api::adopt_field_manager;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::file::ConfigFile;
use super::flags::Flags;
use super::limits::Limits;
use super::schema::{Config, Tenant};
use crate::folder_watch::{FolderWatch, SETTLE};

/// The ConfigMap of `--settings-name`: each key's settings as JSON, or why that key has never had valid ones.
pub type StoredSettings = BTreeMap<String, Result<Vec<u8>>>;

/// The part of a Plugin object's `spec` that takes effect without a load.
#[derive(PartialEq)]
pub struct ObjectSpec {
    /// As JSON.
    pub settings: Option<Vec<u8>>,
    pub paused: bool,
}

/// Everything outside a plugin that decides what it may do.
#[derive(Clone, Default)]
pub struct Policy {
    pub config: Config,
    /// It grows with each change of `config`, and is cheaper to compare.
    pub config_version: u64,
    pub flags: Flags,
    /// The plugins' settings from the ConfigMap, or why it has not been read. None without `--settings-name`.
    pub settings: Option<Result<StoredSettings>>,
    /// The namespaces that hold members' Secrets, which no tenant gets. None until the member registry is read.
    pub secret_namespaces: Option<BTreeSet<String>>,
    /// Each owner's Plugin objects, by name.
    pub objects: BTreeMap<Owner, Arc<BTreeMap<String, ObjectSpec>>>,
}

impl Policy {
    /// The owner's entry under `tenants`. None for the operator, and for a tenant that has been removed.
    pub fn tenant(&self, owner: &Owner) -> Option<&Tenant> {
        self.config.tenants.get(owner.tenant()?)
    }

    /// Has the cache keep what the configured field managers own, so that their needless applies can be skipped.
    fn adopt_field_managers(&self) {
        self.config.field_managers().for_each(|manager| adopt_field_manager(manager));
    }

    /// A tenant's limits, or those that each of the operator's plugins starts from.
    pub fn limits(&self, owner: &Owner) -> Limits {
        match (owner, self.tenant(owner)) {
            (Owner::Operator, _) => Limits::OPERATOR.with(&self.config.limits),
            (Owner::Tenant(_), Some(tenant)) => Limits::TENANT.with(&tenant.limits),
            (Owner::Tenant(_), None) => Limits::TENANT,
        }
    }
}

/// A shared handle to the current [`Policy`], which tells its subscribers of each change.
#[derive(Clone)]
pub struct LivePolicy {
    current: watch::Sender<Arc<Policy>>,
    /// Why the latest edit is not in force, by the file or the ConfigMap's key that it is in.
    refusals: Arc<Mutex<BTreeMap<String, String>>>,
}

impl LivePolicy {
    pub fn new(policy: Policy) -> Self {
        policy.adopt_field_managers();
        Self { current: watch::Sender::new(Arc::new(policy)), refusals: Arc::default() }
    }

    pub fn set_settings(&self, settings: StoredSettings) {
        let new = Some(Ok(settings));
        if self.current().settings != new {
            self.edit(|policy| policy.settings = new);
        }
    }

    pub fn current(&self) -> Arc<Policy> {
        self.current.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Policy>> {
        self.current.subscribe()
    }

    pub fn set_secret_namespaces(&self, namespaces: BTreeSet<String>) {
        if self.current().secret_namespaces.as_ref() != Some(&namespaces) {
            self.edit(|policy| policy.secret_namespaces = Some(namespaces));
        }
    }

    pub fn set_objects(&self, owner: &Owner, specs: BTreeMap<String, ObjectSpec>) {
        if self.current().objects.get(owner).map_or(!specs.is_empty(), |held| **held != specs) {
            self.edit(|policy| {
                policy.objects.insert(owner.clone(), Arc::new(specs));
                policy.objects.retain(|_, specs| !specs.is_empty());
            });
        }
    }

    /// Notes why the edit in one place is refused or, with None, that it no longer is.
    pub fn set_refusal(&self, place: String, error: Option<String>) {
        match error {
            Some(error) => self.refusals.lock().insert(place, error),
            None => self.refusals.lock().remove(&place),
        };
    }

    pub fn refusals(&self) -> BTreeMap<String, String> {
        self.refusals.lock().clone()
    }

    /// Applies each good edit of the file, and reports each bad one once.
    pub async fn follow(self, file: ConfigFile) {
        // A pipe, as from `--config <(…)`, can be read only once.
        let Some(path) = file.path.as_ref().filter(|path| path.is_file()) else { return };
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let watch = FolderWatch::new(folder.unwrap_or(Path::new(".")));
        // A file that was empty at the start is no bad edit.
        let mut problem = LogOnce::default();
        let load = || {
            let file = file.clone();
            task::blocking(move || file.reload().map_err(|error| format!("{error:#}")))
        };
        if let Err(error) = load().await {
            problem.is_new(error);
        }
        loop {
            watch.changed().await;
            let loaded = load().await;
            if problem.current().is_none() && loaded.as_ref() == Ok(&self.current().config) {
                continue;
            }
            // A file that is saved in place is empty for a moment, and an empty one narrows nothing.
            tokio::time::sleep(SETTLE).await;
            if watch.is_being_written(path.file_name().unwrap_or_default()) || load().await != loaded {
                continue;
            }
            self.set_refusal(path.display().to_string(), loaded.as_ref().err().cloned());
            match loaded {
                Ok(config) => {
                    let old = self.current();
                    if problem.clear() || old.config != config {
                        if old.config.workers.total != config.workers.total {
                            tracing::warn!("workers.total takes effect at the next start");
                        }
                        self.edit(|policy| policy.config = config);
                        tracing::info!(file = %path.display(), "configuration reloaded");
                    }
                }
                Err(error) => {
                    if problem.is_new(error.clone()) {
                        tracing::error!(error, "configuration refused; the previous one stays in force");
                    }
                }
            }
        }
    }

    /// Publishes a changed copy of the policy.
    fn edit(&self, change: impl FnOnce(&mut Policy)) {
        self.current.send_modify(|current| {
            let mut policy = Policy::clone(current);
            change(&mut policy);
            policy.adopt_field_managers();
            policy.config_version += u64::from(policy.config != current.config);
            if (policy.config_version, &policy.secret_namespaces)
                != (current.config_version, &current.secret_namespaces)
            {
                warn_of_withheld_namespaces(&policy);
            }
            *current = Arc::new(policy);
        });
    }
}

/// Logs each namespace that a tenant is configured to have but does not get, because it holds members' Secrets.
fn warn_of_withheld_namespaces(policy: &Policy) {
    for (tenant, config) in &policy.config.tenants {
        for namespace in policy.secret_namespaces.iter().flatten().filter(|name| config.namespaces.contains(name)) {
            tracing::error!(
                tenant,
                namespace,
                "namespace withheld from the tenant: move the cluster Secrets out of it"
            );
        }
    }
}
