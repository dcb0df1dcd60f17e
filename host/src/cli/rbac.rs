//! `oarlock rbac`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{DEFAULT_NAMESPACE, dns_label, print};
use crate::config::{ConfigFile, Policy};
use crate::grant::rbac::{Needs, Side};
use crate::grant::{Bounds, Grant, Permission};
use crate::plugins::{Terms, describe_directory};

#[derive(clap::Args)]
pub struct Arguments {
    /// The directory of .wasm files
    #[arg(long, value_name = "DIR")]
    plugins: PathBuf,
    /// The kind of cluster to print it for
    #[arg(long = "for", value_enum, default_value_t = Side::Hub)]
    side: Side,
    /// The host's configuration, for its tenants and narrowed namespaces
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The namespace of the host's own objects and of the service account
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = dns_label)]
    system_namespace: String,
    /// The name of the service account, and of its roles and bindings
    #[arg(long, value_name = "NAME", default_value = "oarlock", value_parser = dns_label)]
    service_account: String,
}

pub async fn main(
    Arguments { plugins, side, config, system_namespace, service_account }: Arguments,
) -> anyhow::Result<()> {
    let file = ConfigFile {
        path: config,
        system_namespace: system_namespace.clone(),
        plugins_directory: Some(plugins.clone()),
    };
    let policy = Policy { config: file.load()?, secret_namespaces: Some(BTreeSet::new()) };
    let (mut needs, mut text) = (Needs::default(), String::new());
    if side == Side::Hub {
        needs.add_registry(&system_namespace);
    }
    for manifest in describe_directory(&plugins, &policy.limits("")).await? {
        needs.add_grant(side, &Terms::new(&policy, "", &manifest).grant, None, &system_namespace);
        if side == Side::Member && manifest.helm.is_some() {
            text += &format!(
                "# {} also uses Helm, which needs whatever its charts create: in practice cluster-admin.\n",
                manifest.name
            );
        }
    }
    // From the ceilings and not from today's files, because tenants add plugins without asking.
    for tenant in policy.config.tenants.values() {
        let permission = |rule| Permission { clusters: tenant.clusters.0.clone(), namespaces: Vec::new(), rule };
        let permissions = tenant.rules.iter().cloned().map(permission).collect();
        let bounds = Bounds {
            clusters: Some(tenant.clusters.0.clone()),
            namespaces: Some(tenant.namespaces.clone()),
            rules: None,
        };
        needs.add_grant(
            side,
            &Grant { permissions, bounds, ..Grant::default() },
            Some(&tenant.impersonate),
            &system_namespace,
        );
    }
    for object in needs.into_objects(&system_namespace, &service_account) {
        text += &format!("---\n{}", serde_saphyr::to_string(&object)?);
    }
    print(&text)
}
