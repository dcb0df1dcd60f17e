//! The keys of the `--config` file. `docs/configuration.md` documents each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use oarlock_common::{ClusterName, Size, TimeSpan};
use oarlock_kube::clusters::CredentialCommand;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::endpoint::EndpointConfig;
use super::helm::HelmConfig;
use super::limits::LimitOverrides;
use super::oci_registry::OciRegistry;
use super::selector::ClusterChoice;
use super::values::{count, named_sections, narrowing, section, settings};
use crate::grant::Rule;
use crate::oci::Prefix;

/// The whole `--config` file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    #[serde(deserialize_with = "section")]
    pub workers: WorkerCounts,
    pub request_timeout: TimeSpan,
    pub watch_linger: TimeSpan,
    pub history: Size,
    #[serde(deserialize_with = "section")]
    pub limits: LimitOverrides,
    #[serde(deserialize_with = "named_sections")]
    pub plugins: BTreeMap<String, PluginConfig>,
    #[serde(deserialize_with = "section")]
    pub helm: HelmConfig,
    #[serde(deserialize_with = "section")]
    pub admission: AdmissionConfig,
    #[serde(deserialize_with = "section")]
    pub credential_commands: Vec<CredentialCommand>,
    #[serde(deserialize_with = "section")]
    pub tenants: BTreeMap<String, Tenant>,
    #[serde(deserialize_with = "section")]
    pub endpoints: BTreeMap<String, EndpointConfig>,
    #[serde(deserialize_with = "section")]
    pub oci_registries: Vec<OciRegistry>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            workers: WorkerCounts::default(),
            request_timeout: TimeSpan::seconds(15),
            watch_linger: TimeSpan::seconds(60),
            history: Size::mebibytes(16),
            limits: LimitOverrides::default(),
            plugins: BTreeMap::new(),
            helm: HelmConfig::default(),
            admission: AdmissionConfig::default(),
            credential_commands: Vec::new(),
            tenants: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            oci_registries: Vec::new(),
        }
    }
}

impl Config {
    /// The field managers that plugins are given in place of their own.
    pub fn field_managers(&self) -> impl Iterator<Item = &String> {
        let of_tenants = self.tenants.values().flat_map(|tenant| tenant.plugins.values());
        let of_operator = self.plugins.values().filter_map(|plugin| plugin.field_manager.as_ref());
        of_operator.chain(of_tenants.filter_map(|plugin| plugin.field_manager.as_ref()))
    }

    /// The namespaces that the operator exempts from a plugin's webhooks.
    pub fn exempt_namespaces(&self, plugin: &str) -> Vec<String> {
        let of_plugin = self.plugins.get(plugin).into_iter().flat_map(|own| &own.admission.exempt_namespaces);
        self.admission.exempt_namespaces.iter().chain(of_plugin).cloned().collect()
    }
}

/// How many reconciles may run at once. A worker runs one reconcile at a time, and costs nothing while idle.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct WorkerCounts {
    #[serde(deserialize_with = "count")]
    pub total: usize,
    #[serde(deserialize_with = "count")]
    pub hub: usize,
    #[serde(deserialize_with = "count")]
    pub per_member: usize,
}

impl Default for WorkerCounts {
    fn default() -> Self {
        Self { total: 192, hub: 48, per_member: 8 }
    }
}

impl WorkerCounts {
    /// How many of a cluster's own keys may run at once.
    pub fn share(&self, cluster: &ClusterName) -> usize {
        if cluster.is_hub() { self.hub } else { self.per_member }
    }

    /// How many of a cluster's running keys may be one plugin's, and how many calls from other keys may wait for the
    /// cluster.
    ///
    /// It is half, so that a stuck plugin leaves room for others, and a stuck member for other members.
    pub fn plugin_share(&self, cluster: &ClusterName, concurrency: usize) -> usize {
        let of_concurrency = if cluster.is_hub() { concurrency } else { concurrency.div_ceil(2) };
        self.share(cluster).div_ceil(2).min(of_concurrency)
    }
}

/// The configuration of one of the operator's plugins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PluginConfig {
    #[serde(deserialize_with = "settings")]
    pub settings: Map<String, Value>,
    #[serde(deserialize_with = "section")]
    pub paused: bool,
    #[serde(deserialize_with = "section")]
    pub limits: LimitOverrides,
    #[serde(deserialize_with = "narrowing")]
    pub clusters: Option<ClusterChoice>,
    #[serde(deserialize_with = "narrowing")]
    pub namespaces: Option<Vec<String>>,
    #[serde(deserialize_with = "narrowing")]
    pub rules: Option<Vec<Rule>>,
    #[serde(deserialize_with = "section")]
    pub endpoints: Vec<String>,
    pub field_manager: Option<String>,
    #[serde(deserialize_with = "section")]
    pub admission: AdmissionConfig,
}

/// What the operator changes about the webhooks of all plugins, or of one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AdmissionConfig {
    /// The namespaces in which the webhooks are not asked, besides those that their manifest exempts.
    #[serde(deserialize_with = "section")]
    pub exempt_namespaces: Vec<String>,
}

/// A tenant's configuration: where its plugins are, and the most that they may do.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tenant {
    pub directory: Option<PathBuf>,
    /// The namespace on the hub whose Plugin objects are the tenant's.
    pub plugin_namespace: Option<String>,
    /// What those objects may name.
    #[serde(default, deserialize_with = "section")]
    pub images: Vec<Prefix>,
    #[serde(deserialize_with = "section")]
    pub clusters: ClusterChoice,
    #[serde(deserialize_with = "section")]
    pub namespaces: Vec<String>,
    #[serde(deserialize_with = "section")]
    pub rules: Vec<Rule>,
    #[serde(deserialize_with = "section")]
    pub impersonate: String,
    #[serde(default, deserialize_with = "section")]
    pub endpoints: Vec<String>,
    #[serde(default, deserialize_with = "section")]
    pub limits: LimitOverrides,
    #[serde(default, deserialize_with = "named_sections")]
    pub plugins: BTreeMap<String, TenantPlugin>,
}

/// The configuration of one of a tenant's plugins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct TenantPlugin {
    #[serde(deserialize_with = "settings")]
    pub settings: Map<String, Value>,
    #[serde(deserialize_with = "section")]
    pub paused: bool,
    pub field_manager: Option<String>,
}
