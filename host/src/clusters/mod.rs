//! Credentials, connections, discovery and health, for the hub and the members.

mod argo;
mod cluster;
mod connection;
mod credential_command;
pub mod discovery;
pub mod hub;
mod kubeconfig;
mod refusal;
mod share;
mod traffic;
mod transport;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub use cluster::{Cluster, ClusterId, Health, Pace};
pub use connection::{Connection, Reply, Request, Stream};
pub use credential_command::CredentialCommand;
pub use discovery::Served;
pub use kubeconfig::{Credentials, flatten};
pub use refusal::fault_of_status;
pub use share::Share;

use crate::fault::{Answer, Fault};

pub const ARGO_LABEL: &str = "argocd.argoproj.io/secret-type";

/// The hub's name, which no member can have.
pub const HUB: &str = "";

/// A cluster's name in logs, messages and metrics.
pub fn display_name(name: &str) -> &str {
    if name == HUB { "(hub)" } else { name }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SecretRef {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

/// A member at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub name: Arc<str>,
    pub labels: BTreeMap<String, String>,
    pub secret_ref: SecretRef,
    pub registered_by: Option<String>,
    pub server: String,
    pub health: Health,
    /// None until its credentials have been read.
    pub cluster: Option<Arc<Cluster>>,
}

pub trait Observer: Send + Sync {
    fn member_changed(&self, old: Option<&Member>, new: Option<&Member>);
    fn hub_health_changed(&self);
    /// The member list became known, or stopped being known.
    fn registry_changed(&self);
}

/// The clusters as they stand. The registry keeps this up to date.
pub struct Clusters {
    pub hub: Arc<Cluster>,
    members: RwLock<BTreeMap<Arc<str>, Arc<Member>>>,
    is_complete: RwLock<Answer<()>>,
    observer: Arc<dyn Observer>,
}

impl SecretRef {
    /// The kubeconfig that this Secret holds or, in Argo CD's format, amounts to.
    pub fn kubeconfig_in(&self, secret: Secret) -> anyhow::Result<Vec<u8>> {
        let is_argo =
            self.key == argo::KEY && secret.metadata.labels.is_some_and(|labels| labels.contains_key(ARGO_LABEL));
        let mut data = secret.data.unwrap_or_default();
        let value = data.remove(&self.key).with_context(|| format!("it has no key {:?}", self.key))?;
        if is_argo { argo::kubeconfig(&data.remove("server").unwrap_or_default().0, &value.0) } else { Ok(value.0) }
    }
}

impl Clusters {
    pub fn new(hub: Arc<Cluster>, observer: Arc<dyn Observer>) -> Self {
        let unread = Fault::unavailable(Fault::NOT_SYNCED, "the registry has not been read yet");
        Self { hub, members: RwLock::default(), is_complete: RwLock::new(Err(unread)), observer }
    }

    pub fn member(&self, name: &str) -> Option<Arc<Member>> {
        self.members.read().get(name).cloned()
    }

    /// The members last known, which outlast an outage of the hub.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.members.read().values().cloned().collect()
    }

    /// Fails while members may be missing from the list.
    pub fn check_complete(&self) -> Answer<()> {
        self.is_complete.read().clone()
    }

    pub fn set_complete(&self, complete: Answer<()>) {
        if std::mem::replace(&mut *self.is_complete.write(), complete.clone()) != complete {
            self.observer.registry_changed();
        }
    }

    /// Adds, changes or removes one member.
    pub fn edit(&self, name: &Arc<str>, change: impl FnOnce(Option<Member>) -> Option<Member>) {
        let mut members = self.members.write();
        let old = members.get(name).cloned();
        let new = change(old.as_deref().cloned()).map(Arc::new);
        if old != new {
            match &new {
                Some(member) => members.insert(name.clone(), member.clone()),
                None => members.remove(name),
            };
            self.observer.member_changed(old.as_deref(), new.as_deref());
        }
    }

    /// Probes the hub for as long as the host runs.
    pub async fn watch_hub(self: Arc<Self>) {
        loop {
            self.hub.until_probe_is_due().await;
            if self.hub.probe().await {
                self.observer.hub_health_changed();
            }
        }
    }
}
