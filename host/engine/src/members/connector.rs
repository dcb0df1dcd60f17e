//! Keeps one member connected: reads its Secret, connects, probes its health and reports its status.
//!
//! A bad edit of the Secret leaves a working connection in use, and shows in the status. Deleting the Secret
//! disconnects. Every replica connects to the member, but only the one that holds its shard writes the status.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use oarlock_common::{ClusterName, LogOnce, Result, files};
use oarlock_kube::api::{ObjectName, Resource};
use oarlock_kube::cache::{Cache, Watch, WatchSpec, WatchStatus};
use oarlock_kube::clusters::{
    Cluster, Clusters, Connection, CredentialCommand, Credentials, Health, HealthReason, Member, Renewal, SecretRef,
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::member_cluster::DrainProgress;
use crate::config::LivePolicy;
use crate::replicas::Shards;

const RETRY: Duration = Duration::from_secs(10);

/// The parts of the host that every connector uses.
#[derive(Clone)]
pub struct ConnectorContext {
    pub clusters: Arc<Clusters>,
    pub cache: Arc<Cache>,
    pub policy: LivePolicy,
    pub shards: Arc<Shards>,
}

/// Where a connector reports its member's health: the status of the `MemberCluster`.
pub trait StatusStore: Send + Sync {
    /// Returns the status that the member's object has now, or None if there is no such member any more.
    fn stored_status(&self, name: &str) -> Option<Value>;

    fn patch_status(&self, name: &str, patch: &Value) -> impl Future<Output = Result<()>> + Send;
}

/// The task that looks after one member's connection. Dropping it disconnects the member.
pub struct Connector<S: StatusStore> {
    context: ConnectorContext,
    statuses: S,
    name: Arc<str>,
    /// The `MemberCluster`'s UID, so that no status is written to a later object of the same name.
    uid: String,
    /// Cancelled when the member is removed.
    stop: CancellationToken,
    cluster: Option<Arc<Cluster>>,
    /// The kubeconfig's digest and the allowed commands, as last tried.
    tried: Option<(String, Vec<CredentialCommand>)>,
    /// When to try the same kubeconfig again, because it runs a command.
    renewal: Renewal,
    /// What is wrong with the Secret. A connection from before may still work.
    problem: LogOnce<Health>,
}

impl<S: StatusStore> Drop for Connector<S> {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl<S: StatusStore> Connector<S> {
    pub fn new(context: ConnectorContext, statuses: S, name: Arc<str>, uid: String, stop: CancellationToken) -> Self {
        Self {
            context,
            statuses,
            name,
            uid,
            stop,
            cluster: None,
            tried: None,
            renewal: Renewal::default(),
            problem: LogOnce::default(),
        }
    }

    /// Keeps the connection and the status up to date until the member is removed.
    ///
    /// The outer loop starts a watch each time that the member refers to another Secret. The inner loop runs when the
    /// Secret, the policy, the held shards or a drain's progress change, after a health probe, and when a renewal or a
    /// retry is due. Its steps are boxed, so that a member at rest does not hold the memory that they need.
    pub async fn run(
        mut self,
        mut secret_refs: watch::Receiver<SecretRef>,
        mut drains: watch::Receiver<Option<DrainProgress>>,
    ) {
        let secrets = Resource::known("v1", "secrets");
        let mut policy = self.context.policy.changes();
        let mut shards = self.context.shards.changes();
        loop {
            let secret_ref = secret_refs.borrow_and_update().clone();
            let spec = WatchSpec::object(&secret_ref.namespace, &secret_ref.name);
            let Ok(watch) = self.context.cache.watch(&self.context.clusters.hub, &secrets, spec) else { return };
            let mut changes = watch.changes();
            loop {
                changes.mark_unchanged();
                Box::pin(self.read_secret(&watch, &secret_ref)).await;
                let drain = drains.borrow_and_update().clone();
                let is_stored = Box::pin(self.publish(drain)).await;
                let retry_at = if is_stored { None } else { Some(Instant::now() + RETRY) };
                tokio::select! {
                    changed = secret_refs.changed() => if changed.is_ok() { break } else { return },
                    _ = changes.changed() => {}
                    Ok(()) = drains.changed() => {}
                    _ = policy.changed() => {}
                    _ = shards.changed() => {}
                    Some(()) = async { sleep_until(retry_at?).await; Some(()) } => {}
                    () = self.renewal.until_due(self.cluster.as_deref()) => self.tried = None,
                    Some(_) = async {
                        let cluster = self.cluster.as_ref()?;
                        cluster.until_probe_is_due().await;
                        Some(Box::pin(cluster.probe()).await)
                    } => {}
                }
            }
        }
    }

    /// Brings the connection in line with the Secret, and records what is wrong with the Secret.
    ///
    /// A kubeconfig is tried once. It is tried again only if it or the allowed commands change, or a renewal is due.
    async fn read_secret(&mut self, watch: &Watch, secret_ref: &SecretRef) {
        let SecretRef { namespace, name, .. } = secret_ref;
        let (status, secret) = {
            let contents = watch.read();
            (contents.status.clone(), contents.get(&ObjectName::new(namespace, name)).cloned())
        };
        let secret: Secret = match (status, secret) {
            (WatchStatus::Synced, Some(secret)) => secret.decode().unwrap_or_default(),
            // Deleting the Secret revokes the host's access, as it would after a restart.
            (WatchStatus::Synced, None) => {
                self.disconnect();
                self.tried = None;
                return self.report_problem(
                    HealthReason::SecretMissing,
                    format!("the Secret {namespace}/{name} does not exist"),
                );
            }
            (WatchStatus::Failed(error), secret) if self.cluster.is_none() || secret.is_none() => {
                self.tried = None;
                return self.report_problem(
                    HealthReason::SecretUnreadable,
                    format!("cannot read the Secret {namespace}/{name}: {error}"),
                );
            }
            // The last known Secret still serves to renew a command's credentials.
            (_, Some(secret)) if self.cluster.is_some() => secret.decode().unwrap_or_default(),
            _ => return,
        };
        let kubeconfig = match secret_ref.kubeconfig_in(secret) {
            Ok(kubeconfig) => kubeconfig,
            Err(error) => {
                self.tried = None;
                return self.report_problem(
                    HealthReason::InvalidKubeconfig,
                    format!("the Secret {namespace}/{name} cannot be used: {error:#}"),
                );
            }
        };
        let commands = self.context.policy.current().config.credential_commands.clone();
        let attempt = Some((files::digest(&kubeconfig), commands.clone()));
        if self.tried == attempt {
            return;
        }
        self.tried = attempt;
        match self.connect(&kubeconfig, &commands).await {
            Ok(()) => _ = self.problem.clear(),
            Err(error) => {
                self.report_problem(
                    HealthReason::InvalidKubeconfig,
                    format!("the kubeconfig in the Secret {namespace}/{name} cannot be used: {error:#}"),
                );
                if !commands.is_empty() {
                    self.renewal.plan_retry();
                }
            }
        }
    }

    /// Gets credentials from a kubeconfig, and uses them if they differ from the current ones.
    ///
    /// New credentials for the same server are rotated into the existing `Cluster`. Another server gets a new
    /// `Cluster`, and the old one is closed.
    async fn connect(&mut self, kubeconfig: &[u8], commands: &[CredentialCommand]) -> anyhow::Result<()> {
        let credentials = Credentials::from_kubeconfig(kubeconfig, commands).await?;
        self.renewal.plan_for(&credentials);
        let current = self.cluster.as_ref().and_then(|cluster| cluster.connection().credentials.clone());
        if current.as_ref() == Some(&credentials) {
            return Ok(());
        }
        let is_same_server = current.is_some_and(|current| current.reaches_same_server(&credentials));
        let connection = Connection::with_credentials(credentials).await?;
        match &self.cluster {
            Some(cluster) if is_same_server => cluster.rotate(connection),
            _ => {
                self.disconnect();
                self.cluster = Some(Cluster::new(
                    ClusterName::Member(self.name.clone()),
                    connection,
                    self.context.clusters.hub.options,
                ));
            }
        }
        Ok(())
    }

    fn disconnect(&mut self) {
        if let Some(cluster) = self.cluster.take() {
            cluster.closed.cancel();
        }
    }

    /// Records what is wrong with the Secret, logs it once, and cancels any renewal.
    fn report_problem(&mut self, reason: HealthReason, error: String) {
        self.renewal.cancel();
        if self.problem.is_new(Health::down(reason, &error)) {
            let kept_connection = self.cluster.is_some();
            tracing::warn!(cluster = &*self.name, %reason, error, kept_connection, "member's credentials refused");
        }
    }

    /// Combines the connection's health with the Secret's problem. If there are both, the problem gives the reason.
    fn health(&self) -> Health {
        match (self.cluster.as_ref().map(|cluster| cluster.health()), self.problem.current().cloned()) {
            (Some(health), Some(problem)) => {
                let message = format!("{}; the previous credentials stay in use", problem.message);
                Health { reason: problem.reason, message, ..health }
            }
            (health, problem) => health.or(problem).unwrap_or_default(),
        }
    }

    /// Publishes the member's connection and health to the rest of the host, and writes the `MemberCluster`'s status.
    ///
    /// Returns false if that write failed and has to be retried.
    async fn publish(&mut self, drain: Option<DrainProgress>) -> bool {
        let health = self.health();
        let cluster = self.cluster.clone();
        let server =
            cluster.as_ref().and_then(|cluster| Some(cluster.connection().credentials.as_ref()?.server.clone()));
        let mut status = json!({"ready": health.ready, "reason": health.reason, "message": health.message, "kubernetesVersion": health.kubernetes_version});
        if let Some((reason, message)) = drain.as_ref().map(DrainProgress::reason_and_message) {
            (status["reason"], status["message"]) = (reason.into(), message.into());
        }
        let is_connecting = health.is_connecting();
        self.context.clusters.edit(&self.name, |member| match member {
            // By now the name may belong to a new member.
            Some(member) if !self.stop.is_cancelled() => {
                Some(Member { health, cluster, server: server.unwrap_or_default(), ..member })
            }
            other => other,
        });
        // Every start passes through connecting, which is not worth a write.
        if is_connecting {
            return true;
        }
        // Only the replica that holds the member's shard writes.
        let Some(guard) = self.context.shards.guard(self.context.shards.of(&self.name)) else { return true };
        let is_outdated = self.statuses.stored_status(&self.name).is_some_and(|stored| stored != status);
        if !is_outdated {
            return true;
        }
        let patch = json!({"metadata": {"uid": self.uid}, "status": status});
        let written = guard.run(self.statuses.patch_status(&self.name, &patch)).await.flatten();
        written
            .inspect_err(|error| {
                tracing::debug!(cluster = &*self.name, error = error.message, "cannot write the member's status")
            })
            .is_ok()
    }
}
