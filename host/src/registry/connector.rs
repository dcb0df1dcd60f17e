//! One member's life: reading its Secret, connecting, probing and reporting.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Registry;
use crate::api::{ObjectName, Resource};
use crate::cache::{Scope, Status, Watch};
use crate::clusters::{Cluster, CredentialCommand, Credentials, Health, Member, Request, SecretRef};
use crate::state;

const RETRY: Duration = Duration::from_secs(10);
/// A credential command that names no expiry is run again at this interval.
const DEFAULT_RENEWAL: Duration = Duration::from_secs(600);

pub struct Connector {
    registry: Arc<Registry>,
    name: Arc<str>,
    uid: String,
    stop: CancellationToken,
    cluster: Option<Arc<Cluster>>,
    /// The kubeconfig's digest and the allowed commands, as last tried.
    tried: Option<(String, Vec<CredentialCommand>)>,
    /// When to try the same kubeconfig again, because it runs a command.
    renew_at: Option<Instant>,
    /// What is wrong with the Secret. A connection from before may still work.
    problem: Option<Health>,
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl Connector {
    pub fn new(registry: Arc<Registry>, name: Arc<str>, uid: String, stop: CancellationToken) -> Self {
        Self { registry, name, uid, stop, cluster: None, tried: None, renew_at: None, problem: None }
    }

    pub async fn run(mut self, mut secret_refs: watch::Receiver<SecretRef>) {
        let (registry, secrets) = (self.registry.clone(), Resource::known("v1", "secrets"));
        let (mut policy, mut shards) = (registry.policy.changes(), registry.shards.changes());
        loop {
            let secret_ref = secret_refs.borrow_and_update().clone();
            let scope =
                Scope { namespace: secret_ref.namespace.clone(), name: secret_ref.name.clone(), ..Scope::default() };
            let Ok(watch) = registry.cache.watch(&registry.clusters.hub, &secrets, scope) else { return };
            let mut changes = watch.changes();
            loop {
                changes.mark_unchanged();
                self.read_secret(&watch, &secret_ref).await;
                let is_stored = self.publish().await;
                let alarm = self.renew_at.into_iter().chain((!is_stored).then(|| Instant::now() + RETRY)).min();
                tokio::select! {
                    changed = secret_refs.changed() => if changed.is_ok() { break } else { return },
                    _ = changes.changed() => {}
                    _ = policy.changed() => {}
                    _ = shards.changed() => {}
                    Some(()) = async { sleep_until(alarm?).await; Some(()) } => {}
                    Some(_) = async {
                        let cluster = self.cluster.as_ref()?;
                        cluster.until_probe_is_due().await;
                        Some(cluster.probe().await)
                    } => {}
                }
            }
        }
    }

    async fn read_secret(&mut self, watch: &Watch, secret_ref: &SecretRef) {
        let SecretRef { namespace, name, .. } = secret_ref;
        let (status, secret) = {
            let contents = watch.read();
            (contents.status.clone(), contents.get(&ObjectName::new(namespace, name)).cloned())
        };
        let secret: Secret = match (status, secret) {
            (Status::Synced, Some(secret)) => secret.decode().unwrap_or_default(),
            // Deleting the Secret revokes the host's access, as it would after a restart.
            (Status::Synced, None) => {
                self.disconnect();
                self.tried = None;
                return self.complain("SecretMissing", format!("the Secret {namespace}/{name} does not exist"));
            }
            (Status::Failed(fault), secret) if self.cluster.is_none() || secret.is_none() => {
                self.tried = None;
                return self
                    .complain("SecretUnreadable", format!("cannot read the Secret {namespace}/{name}: {fault}"));
            }
            // The last known Secret still serves to renew a command's credentials.
            (_, Some(secret)) if self.cluster.is_some() => secret.decode().unwrap_or_default(),
            _ => return self.renew_at = None,
        };
        let kubeconfig = match secret_ref.kubeconfig_in(secret) {
            Ok(kubeconfig) => kubeconfig,
            Err(error) => {
                self.tried = None;
                return self
                    .complain("InvalidKubeconfig", format!("the Secret {namespace}/{name} cannot be used: {error:#}"));
            }
        };
        let commands = self.registry.policy.current().config.credential_commands.clone();
        let attempt = Some((state::digest(&kubeconfig), commands.clone()));
        if self.tried == attempt && self.renew_at.is_none_or(|at| at > Instant::now()) {
            return;
        }
        (self.tried, self.renew_at) = (attempt, None);
        match self.connect(&kubeconfig, &commands).await {
            Ok(()) => self.problem = None,
            Err(error) => {
                self.complain(
                    "InvalidKubeconfig",
                    format!("the kubeconfig in the Secret {namespace}/{name} cannot be used: {error:#}"),
                );
                self.renew_at = (!commands.is_empty()).then(|| Instant::now() + RETRY);
            }
        }
    }

    async fn connect(&mut self, kubeconfig: &[u8], commands: &[CredentialCommand]) -> anyhow::Result<()> {
        let credentials = Credentials::from_kubeconfig(kubeconfig, commands).await?;
        if credentials.is_from_command {
            let left = credentials
                .expiry
                .map(|expiry| jiff::Timestamp::now().duration_until(expiry).try_into().unwrap_or_default());
            let wait = left
                .map_or(DEFAULT_RENEWAL, |left: Duration| (left / 2).clamp(Duration::from_secs(1), DEFAULT_RENEWAL));
            self.renew_at = Some(Instant::now() + wait);
        }
        let held = self.cluster.as_ref().and_then(|cluster| cluster.connection().credentials.clone());
        if held.as_ref() == Some(&credentials) {
            return Ok(());
        }
        let is_same_server = held.is_some_and(|held| held.reaches_same_server(&credentials));
        let connection = credentials.connect().await?;
        match &self.cluster {
            Some(cluster) if is_same_server => cluster.rotate(connection),
            _ => {
                self.disconnect();
                self.cluster = Some(Cluster::new(self.name.clone(), connection, self.registry.clusters.hub.pace));
            }
        }
        Ok(())
    }

    fn disconnect(&mut self) {
        if let Some(cluster) = self.cluster.take() {
            cluster.closed.cancel();
        }
    }

    fn complain(&mut self, reason: &'static str, message: String) {
        self.renew_at = None;
        let problem = Some(Health::down(reason, message));
        if let Some(new) = problem.as_ref().filter(|_| problem != self.problem) {
            let kept_connection = self.cluster.is_some();
            tracing::warn!(
                cluster = &*self.name,
                reason,
                error = new.message,
                kept_connection,
                "member's credentials refused"
            );
        }
        self.problem = problem;
    }

    fn health(&self) -> Health {
        match (self.cluster.as_ref().map(|cluster| cluster.health()), self.problem.clone()) {
            (Some(health), Some(problem)) => {
                let message = format!("{}; the previous credentials stay in use", problem.message);
                Health { reason: problem.reason, message, ..health }
            }
            (health, problem) => health.or(problem).unwrap_or_default(),
        }
    }

    /// Tells the host and the `MemberCluster`. Returns whether the latter is up to date.
    async fn publish(&mut self) -> bool {
        let (health, cluster) = (self.health(), self.cluster.clone());
        let server =
            cluster.as_ref().and_then(|cluster| Some(cluster.connection().credentials.as_ref()?.server.clone()));
        let status = json!({"ready": health.ready, "reason": health.reason, "message": health.message, "kubernetesVersion": health.kubernetes_version});
        let is_connecting = health == Health::default();
        self.registry.clusters.edit(&self.name, |member| match member {
            // By now the name may belong to a new member.
            Some(member) if !self.stop.is_cancelled() => {
                Some(Member { health, cluster, server: server.unwrap_or_default(), ..member })
            }
            other => other,
        });
        // Every start passes through connecting, which is not worth a write. Only the member's replica writes.
        let term = self.registry.shards.term(self.registry.shards.of(&self.name)).filter(|_| !is_connecting);
        let Some(term) =
            term.filter(|_| self.registry.stored_status(&self.name).is_some_and(|stored| stored != status))
        else {
            return true;
        };
        let patch = json!({"metadata": {"uid": self.uid}, "status": status});
        let writing = async {
            self.registry
                .write(&self.name, &Request::merge_patch(self.registry.route(&self.name, "status")?, &patch))
                .await
        };
        let written = term.run(writing).await.flatten();
        written
            .inspect_err(|fault| {
                tracing::debug!(cluster = &*self.name, error = fault.message, "cannot write the member's status")
            })
            .is_ok()
    }
}
