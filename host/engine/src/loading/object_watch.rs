//! The watch of one namespace's Plugin objects, which is started only where it is of use.
//!
//! A host that has only directories may lack the CRD or the rights to it, and then must report no error.

use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{ErrorClass, Owner, Reason};
use oarlock_kube::cache::{Watch, WatchSpec, WatchStatus};
use tokio::sync::watch;
use tokio::time::timeout;

use super::load::Destination;
use crate::grant::Access;
use crate::members::setup::{PLUGIN_CRD, ensure_crd};
use crate::plugin_objects::plugins;
use crate::rbac;

/// How long a tenant's first list waits for the watch, before its directory goes on without it.
const TENANTS_SYNC_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two lists, so that no rate of edits keeps a core busy.
const PAUSE: Duration = Duration::from_millis(100);
/// It is longer, because each edit of `settings` has many parts of the host look at the policy again.
const TENANTS_PAUSE: Duration = Duration::from_millis(500);

pub struct ObjectWatch {
    destination: Arc<Destination>,
    owner: Owner,
    namespace: String,
    started: watch::Sender<Option<Arc<Watch>>>,
    /// It lasts between two calls of `changed`, so that no change is missed.
    changes: tokio::sync::Mutex<Option<watch::Receiver<WatchStatus>>>,
}

impl ObjectWatch {
    pub fn new(destination: Arc<Destination>, owner: Owner, namespace: &str) -> Self {
        Self {
            destination,
            owner,
            namespace: namespace.into(),
            started: watch::Sender::default(),
            changes: Default::default(),
        }
    }

    pub fn get(&self) -> Option<Arc<Watch>> {
        self.started.borrow().clone()
    }

    /// Whether the configuration asks for Plugin objects here.
    pub fn is_configured(&self) -> bool {
        self.owner.is_tenant() || !self.destination.loader.policy().current().config.oci_registries.is_empty()
    }

    /// Starts the watch if the configuration asks for Plugin objects, and creates their CRD if need be.
    pub async fn start_if_configured(&self) -> anyhow::Result<()> {
        let Destination { hub, system_namespace, .. } = &*self.destination;
        if self.get().is_some() || !self.is_configured() {
            return Ok(());
        }
        if let Err(error) = ensure_crd(hub, &plugins(), PLUGIN_CRD, system_namespace).await {
            tracing::warn!(tenant = self.owner.tenant(), error = format!("{error:#}"), "no Plugin objects yet");
        }
        self.start().await
    }

    async fn start(&self) -> anyhow::Result<()> {
        let Destination { hub, cache, accounts, .. } = &*self.destination;
        let quota = accounts.for_loading(&self.owner).memory.plugin_objects.clone();
        let watch = cache.watch(hub, &plugins(), WatchSpec { quota, ..WatchSpec::namespace(&self.namespace) })?;
        let is_settled = |status: &WatchStatus| match status {
            WatchStatus::Synced => true,
            WatchStatus::Syncing(_) => false,
            WatchStatus::Failed(error) => error.class == ErrorClass::Denied || error.reason == Reason::KindMissing,
        };
        // Without the operator's plugins, the host would become ready and drop their webhooks.
        let patience = if self.owner.is_tenant() { TENANTS_SYNC_TIMEOUT } else { Duration::MAX };
        let _ = timeout(patience, watch.changes().wait_for(is_settled)).await;
        self.started.send_replace(Some(watch));
        Ok(())
    }

    /// Whether the hub has the CRD, and lets the host watch. Asking for that is never forbidden.
    async fn is_available(&self) -> bool {
        let (hub, resource) = (&self.destination.hub, plugins());
        let (group, plural, namespace) = (resource.group(), resource.plural(), &*self.namespace);
        let access = Access { verb: "watch", group, plural, subresource: "", namespace, name: "" };
        hub.api_resources(&resource).await.is_ok_and(|served| served.contains_key(plural))
            && rbac::is_allowed(hub, None, &access).await.unwrap_or_default()
    }

    /// Returns when the objects may have changed.
    pub async fn changed(&self) {
        let mut changes = self.changes.lock().await;
        if let Some(changes) = &mut *changes {
            tokio::time::sleep(if self.owner.is_tenant() { TENANTS_PAUSE } else { PAUSE }).await;
            let _ = changes.changed().await;
            return;
        }
        let mut started = self.started.subscribe();
        // With no registry to pull from, objects that exist are still told why they do not run.
        if !self.is_configured() && self.get().is_none() && self.is_available().await {
            let _ = self.start().await;
        }
        let _ = started.wait_for(Option::is_some).await;
        *changes = self.get().map(|watch| watch.changes());
    }
}
