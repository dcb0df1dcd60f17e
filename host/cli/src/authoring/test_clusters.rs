//! Starts a case's API servers, and gives them the fixtures' objects, the host's RBAC and the members' registrations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use oarlock_engine::host::HubLayout;
use oarlock_engine::members::{member_object, setup};
use oarlock_engine::rbac::ClusterType;
use oarlock_kube::clusters::SecretRef;
use oarlock_localfleet::{Fleet, Server};
use serde_json::{Value, json};

use super::cluster;
use super::fixture::{Entry, HUB, Role};
use super::plugin_setup::PluginSetup;
use crate::arguments::DEFAULT_NAMESPACE;
use crate::rbac;

const SERVICE_ACCOUNT: &str = "oarlock";

/// The API servers of one case, by cluster name. The hub is among them.
pub struct TestClusters {
    pub servers: BTreeMap<String, Server>,
    fleet: Arc<Fleet>,
}

impl TestClusters {
    /// Starts the hub and the members, and installs the host's CRDs on the hub.
    pub fn start(members: &BTreeSet<String>) -> anyhow::Result<Self> {
        let fleet = Fleet::start()?;
        let names = [HUB].into_iter().chain(members.iter().map(String::as_str));
        let servers = fleet.add_all(names)?.into_iter().map(|server| (server.name().into(), server)).collect();
        let clusters = Self { servers, fleet };
        clusters.apply(HUB, &setup::as_yaml(DEFAULT_NAMESPACE))?;
        clusters.servers[HUB].until("/apis/oarlock.dev/v1alpha1", Value::is_object)?;
        Ok(clusters)
    }

    /// Creates or updates those of a step's inputs that `wanted` picks.
    pub fn put(&self, step: &[Entry], wanted: impl Fn(&Value) -> bool) -> anyhow::Result<()> {
        let mut inputs = step.iter().filter(|entry| entry.role == Role::Input && wanted(&entry.object));
        inputs.try_for_each(|entry| self.with(entry, cluster::put))
    }

    /// Runs `work` on an entry's object and its cluster. An error names the file and the object.
    pub fn with<T>(&self, entry: &Entry, work: impl FnOnce(&Server, &Value) -> anyhow::Result<T>) -> anyhow::Result<T> {
        work(&self.servers[&entry.cluster], &entry.object)
            .with_context(|| format!("{}: {}", entry.file.display(), cluster::title(&entry.object)))
    }

    /// Applies what `oarlock rbac` prints to every cluster. For a plugin that uses Helm, members also grant
    /// cluster-admin.
    pub fn authorise(&self, PluginSetup { policy, owner, manifest, .. }: &PluginSetup) -> anyhow::Result<()> {
        let layout = HubLayout {
            system_namespace: DEFAULT_NAMESPACE.into(),
            secret_namespaces: [DEFAULT_NAMESPACE.into()].into(),
            settings: None,
        };
        let manifests = if owner.is_tenant() { &[] } else { std::slice::from_ref(manifest) };
        for name in self.servers.keys() {
            let side = if name == HUB { ClusterType::Hub } else { ClusterType::Member };
            let applied = self.apply(name, &rbac::as_yaml(manifests, policy, &layout, side, SERVICE_ACCOUNT, false)?);
            applied.with_context(|| {
                format!("cannot grant the plugin its rights: add the namespaces that it names to {name}.yaml")
            })?;
            if side == ClusterType::Member && manifest.helm.is_some() {
                let subject =
                    json!({"kind": "ServiceAccount", "namespace": DEFAULT_NAMESPACE, "name": SERVICE_ACCOUNT});
                let binding = json!({
                    "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "oarlock-helm"},
                    "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [subject],
                });
                cluster::put(&self.servers[name], &binding)?;
            }
        }
        Ok(())
    }

    /// Creates a kubeconfig Secret and a MemberCluster on the hub for each member.
    pub fn register_members(&self) -> anyhow::Result<()> {
        for name in self.servers.keys().filter(|name| *name != HUB) {
            self.servers[HUB].store_kubeconfig(DEFAULT_NAMESPACE, name, &self.kubeconfig_of_host(name)?)?;
            let secret =
                SecretRef { namespace: DEFAULT_NAMESPACE.into(), name: name.clone(), key: "kubeconfig".into() };
            cluster::put(&self.servers[HUB], &member_object(name, "a fixture", &secret, &BTreeMap::new()))?;
        }
        Ok(())
    }

    /// A kubeconfig for one cluster, with a token of the host's service account.
    pub fn kubeconfig_of_host(&self, name: &str) -> anyhow::Result<String> {
        let server = &self.servers[name];
        let token = server
            .kubectl(&["create", "token", SERVICE_ACCOUNT, "--duration=8760h", "--namespace", DEFAULT_NAMESPACE], "")?;
        Ok(self.fleet.kubeconfig(server.port(), &json!({"token": token.trim()})))
    }

    fn apply(&self, name: &str, yaml: &str) -> anyhow::Result<()> {
        self.servers[name].kubectl(&["apply", "--validate=false", "--filename=-"], yaml).map(drop)
    }
}
