//! The flags that several commands share, and the parsers of their values.

use std::path::PathBuf;

use anyhow::ensure;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use oarlock_common::Owner;
use oarlock_engine::config::{Config, ConfigFile};
use oarlock_engine::host::HubLayout;
use oarlock_engine::rbac::ClusterType;
use oarlock_kube::api::{ObjectName, to_object_name};
use oarlock_kube::clusters::hub;

pub const DEFAULT_NAMESPACE: &str = "oarlock-system";

/// How to reach the hub.
#[derive(clap::Args)]
pub struct HubArguments {
    /// The hub's kubeconfig [default: KUBECONFIG, the pod's service account, ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The hub's context in the kubeconfig [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of the host's own objects [default: the pod's, else oarlock-system]
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    system_namespace: Option<String>,
}

impl HubArguments {
    /// Finds the hub's address and credentials, without connecting to it.
    pub fn find(&self) -> anyhow::Result<hub::HubConfig> {
        hub::find(self.kubeconfig.as_deref(), self.context.as_deref())
    }

    /// The namespace of the host's own objects: the flag's, else the pod's, else the default.
    pub fn system_namespace(&self) -> String {
        self.chosen_namespace().unwrap_or(DEFAULT_NAMESPACE.into())
    }

    /// The system namespace that the flag or the pod gives, before any default applies.
    pub fn chosen_namespace(&self) -> Option<String> {
        self.system_namespace.clone().or_else(hub::pod_namespace)
    }
}

/// Where on the hub the host looks, which also decides the RBAC that it needs.
#[derive(clap::Args)]
pub struct ScopeArguments {
    /// Work in this namespace of the hub alone, with namespaced RBAC. Outside a pod it is also the system namespace
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    pub namespace: Option<String>,
    /// Also adopt the cluster Secrets in these namespaces. Whoever can write a Secret there can add a cluster
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = dns_label)]
    cluster_secret_namespaces: Vec<String>,
    /// A ConfigMap with a key for each plugin, whose YAML replaces that plugin's settings; applied live
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    settings_name: Option<String>,
    /// That ConfigMap's namespace [default: the system namespace]
    #[arg(long, value_name = "NAME", requires = "settings_name", value_parser = dns_label)]
    settings_namespace: Option<String>,
}

impl ScopeArguments {
    /// Works out where on the hub the host keeps its own objects, and finds cluster Secrets and settings.
    pub fn layout(&self, system_namespace: Option<String>) -> HubLayout {
        let system_namespace = system_namespace.or(self.namespace.clone()).unwrap_or(DEFAULT_NAMESPACE.into());
        let named = self.cluster_secret_namespaces.iter().chain(&self.namespace).chain([&system_namespace]);
        let settings_namespace = self.settings_namespace.as_ref().unwrap_or(&system_namespace);
        HubLayout {
            secret_namespaces: named.cloned().collect(),
            settings: self.settings_name.as_ref().map(|name| ObjectName::new(settings_namespace, name)),
            system_namespace,
        }
    }
}

/// Parses a flag whose value must be a DNS label, such as a namespace.
pub fn dns_label(text: &str) -> Result<String, String> {
    oarlock_kube::api::check_dns_label("name", text).map(|()| text.into()).map_err(|error| error.message)
}

/// Parses a URL that must be HTTPS and have no path.
pub fn https_url(text: &str) -> Result<http::Uri, &'static str> {
    let is_bare =
        |url: &http::Uri| url.scheme_str() == Some("https") && url.path_and_query().is_none_or(|path| path == "/");
    text.parse().ok().filter(is_bare).ok_or("write it as https://HOST:PORT")
}

/// Parses `--for`.
pub fn cluster_type() -> impl TypedValueParser<Value = ClusterType> {
    PossibleValuesParser::new(["hub", "member"])
        .map(|side| if side == "hub" { ClusterType::Hub } else { ClusterType::Member })
}

/// Parses a flag whose value must be an object's name. The error suggests the nearest valid one.
pub fn object_name(text: &str) -> Result<String, String> {
    let nearest = to_object_name(text);
    if nearest == text && !text.is_empty() {
        Ok(nearest)
    } else {
        Err(format!("use lowercase letters, digits, hyphens and dots, as in {nearest:?}"))
    }
}

/// Reads `--config` for a command that does not know the host's namespaces or its plugin directory.
pub fn load_config(path: Option<PathBuf>) -> anyhow::Result<Config> {
    ConfigFile { path, ..ConfigFile::default() }.load()
}

/// The owner that `--tenant` names, which must be in the configuration. Without the flag it is the operator.
pub fn owner_in(config: &Config, tenant: Option<&str>) -> anyhow::Result<Owner> {
    let Some(tenant) = tenant else { return Ok(Owner::Operator) };
    ensure!(config.tenants.contains_key(tenant), "the configuration has no tenant {tenant}: correct --tenant");
    Ok(Owner::Tenant(tenant.into()))
}
