//! `oarlock rbac`, which prints a service account with the least RBAC that the host needs for a directory of plugins.

use std::path::PathBuf;

use oarlock_common::Owner;
use oarlock_engine::config::{ConfigFile, Flags, Policy};
use oarlock_engine::grant::{Bounds, Grant, Permission, Rule};
use oarlock_engine::host::HubLayout;
use oarlock_engine::loading::describe_directory;
use oarlock_engine::manifest::Manifest;
use oarlock_engine::plugins::EffectiveConfig;
use oarlock_engine::rbac::{self, ClusterType, RbacRules, Subject};
use serde_json::json;

use crate::arguments::{ScopeArguments, cluster_type, dns_label};
use crate::text::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// The directory of .wasm files
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    /// The kind of cluster to print it for
    #[arg(long = "for", value_name = "SIDE", default_value = "hub", value_parser = cluster_type())]
    side: ClusterType,
    /// The host's configuration, for its tenants, Plugin objects and narrowed namespaces
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The namespace of the host's own objects and of the service account [default: oarlock-system]
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    system_namespace: Option<String>,
    /// The name of the service account, and of its roles and bindings
    #[arg(long, value_name = "NAME", default_value = "oarlock", value_parser = dns_label)]
    service_account: String,
    /// Also add what --explain-port needs
    #[arg(long)]
    explain_port: bool,
    #[command(flatten)]
    scope: ScopeArguments,
}

pub async fn main(
    Arguments { plugins, side, config, system_namespace, service_account, explain_port, scope }: Arguments,
) -> anyhow::Result<()> {
    let layout = scope.layout(system_namespace);
    let file = ConfigFile {
        path: config,
        own_namespaces: layout.own_namespaces(),
        own_paths: plugins.iter().map(|path| ("--plugins", path.clone())).collect(),
        state: None,
    };
    let policy = Policy {
        config: file.load()?,
        flags: Flags { namespace: scope.namespace, ..Flags::default() },
        ..Policy::default()
    };
    let manifests = match &plugins {
        Some(plugins) => describe_directory(plugins, &policy.limits(&Owner::Operator)).await?,
        None => Vec::new(),
    };
    print(&as_yaml(&manifests, &policy, &layout, side, &service_account, explain_port)?)
}

/// Returns the service account, roles and bindings for one kind of cluster, as YAML for `kubectl apply`.
///
/// They cover the host itself, the operator's plugins in `manifests`, and all that each tenant may be granted.
pub fn as_yaml(
    manifests: &[Manifest],
    policy: &Policy,
    layout: &HubLayout,
    side: ClusterType,
    service_account: &str,
    has_explain_port: bool,
) -> anyhow::Result<String> {
    let mut rules = RbacRules::default();
    let mut text = String::new();
    if policy.flags.namespace.is_none() {
        rules.keep_cluster_role();
    }
    if side == ClusterType::Hub {
        rules.add_host(&layout.system_namespace, &layout.secret_namespaces);
        if let Some(map) = &layout.settings {
            rules.add_named(map.namespace(), Rule::new("", &["configmaps"], &["get"]), map.name());
        }
        let of_operator = Some(&layout.system_namespace).filter(|_| !policy.config.oci_registries.is_empty());
        let of_tenants = policy.config.tenants.values().filter_map(|tenant| tenant.plugin_namespace.as_ref());
        of_tenants.chain(of_operator).for_each(|namespace| rules.add_plugin_objects(namespace));
        if has_explain_port {
            rules.add_explain_port();
        }
    }
    for manifest in manifests {
        rules.add_grant(side, &EffectiveConfig::new(policy, &Owner::Operator, manifest).grant, None);
        if side == ClusterType::Hub && !manifest.admission.is_empty() {
            rules.add_webhooks(&layout.system_namespace);
        }
        if side == ClusterType::Member && manifest.helm.is_some() {
            text += &format!(
                "# {} also uses Helm, which needs whatever its charts create: in practice cluster-admin.\n",
                manifest.name
            );
        }
    }
    // A tenant's rules come from its ceiling and not from its current plugins, because it adds plugins without asking.
    for tenant in policy.config.tenants.values() {
        let permission = |rule| Permission { clusters: tenant.clusters.0.clone(), namespaces: Vec::new(), rule };
        let permissions = tenant.rules.iter().cloned().map(permission).collect();
        let bounds = Bounds {
            clusters: Some(tenant.clusters.0.clone()),
            namespaces: Some(tenant.namespaces.clone()),
            rules: None,
            hub_namespace: policy.flags.namespace.clone(),
        };
        rules.add_grant(side, &Grant { permissions, bounds, ..Grant::default() }, Some(&tenant.impersonate));
    }
    let namespace = &layout.system_namespace;
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": service_account, "namespace": namespace}}),
    ];
    // A hub may be a member too, so the two roles need different names.
    let role = if side == ClusterType::Hub { service_account.into() } else { format!("{service_account}-member") };
    objects.extend(rules.to_objects(&role, Subject::ServiceAccount { namespace, name: service_account }));
    Ok(text + &rbac::as_yaml(&objects)?)
}
