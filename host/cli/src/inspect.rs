//! `oarlock inspect`, which prints a plugin's manifest and permissions, and says which tenants may load it.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use oarlock_common::{Error, Owner, files};
use oarlock_engine::config::{Limits, Policy};
use oarlock_engine::grant::{ClusterSelector, Permission};
use oarlock_engine::loading;
use oarlock_engine::manifest::Manifest;
use oarlock_engine::plugins::{beyond_any_tenant, check_ceiling};
use oarlock_sandbox::{INTERFACE_VERSION, Sandbox};
use serde_json::Value;

use crate::arguments::{dns_label, load_config, owner_in};
use crate::plugin_source::PluginSource;
use crate::registry::RegistryArguments;
use crate::text::{self, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// A built plugin, or a pushed one as REGISTRY/PATH:TAG
    #[arg(value_name = "FILE|REF")]
    file: PluginSource,
    /// The host's configuration, to say which of its tenants may load the plugin
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Ask only about this tenant, and fail if it may not
    #[arg(long, value_name = "NAME", requires = "config", value_parser = dns_label)]
    tenant: Option<String>,
    #[command(flatten)]
    registry: RegistryArguments,
}

pub async fn main(Arguments { file, config, tenant, registry }: Arguments) -> anyhow::Result<()> {
    let has_config = config.is_some();
    let policy = Policy { config: load_config(config)?, ..Policy::default() };
    owner_in(&policy.config, tenant.as_deref())?;
    let sandbox = Sandbox::new(1)?;
    let bytes = file.read(&registry, &policy, &Owner::Operator).await?;
    let loaded = loading::load_alone(&sandbox, &bytes, &policy.limits(&Owner::Operator)).await;
    let (program, manifest) = loaded.with_context(|| format!("cannot load {file}"))?;
    print(&format!(
        "Plugin:     {} {}\nInterface:  oarlock:plugin@{} (this release has {INTERFACE_VERSION})\nFile:       {} bytes, SHA-256 {}\n\n{}",
        manifest.name,
        manifest.version,
        program.interface,
        bytes.len(),
        files::digest(&bytes),
        describe(&manifest)?
    ))?;
    if has_config && policy.config.tenants.is_empty() {
        print("\nThe configuration has no tenants.\n")?;
    }

    let rules: Vec<_> = manifest.requested().into_iter().map(|permission| permission.rule).collect();
    let caveat = beyond_any_tenant(&rules).map(|problem| format!(", but {problem}")).unwrap_or_default();

    // A tenant's limits can refuse a file that the operator's accept, so the file is loaded again under them. Most
    // tenants have the same limits, so each distinct set is tried once.
    let mut tried: Vec<(Limits, Result<(), String>)> = Vec::new();
    for name in policy.config.tenants.keys().filter(|name| tenant.as_ref().is_none_or(|only| only == *name)) {
        let owner = Owner::Tenant(name.as_str().into());
        let limits = policy.limits(&owner);
        if tried.iter().all(|(known, _)| *known != limits) {
            let loading = async {
                let too_large = Error::exhausted("fileSize", limits.file_size);
                ensure!(bytes.len() <= limits.file_size.0, "{too_large}: shrink the file or raise the limit");
                loading::load_alone(&sandbox, &bytes, &limits).await
            };
            tried.push((limits.clone(), loading.await.map(drop).map_err(|error| format!("{error:#}"))));
        }
        let fits = tried.iter().find(|(known, _)| *known == limits).map_or(Ok(()), |(_, fits)| fits.clone());
        let may_pull = match &file {
            PluginSource::Image(reference) => policy.config.registry_for(&owner, &reference.repository).map(drop),
            PluginSource::File(_) => Ok(()),
        };
        match may_pull.and(check_ceiling(&policy, &owner, &manifest)).map_err(|error| error.to_string()).and(fits) {
            Ok(()) => print(&format!("\nTenant {name} may load it{caveat}.\n"))?,
            Err(reason) => {
                print(&format!("\nTenant {name} may not load it: {}\n", text::block(&reason, "  ")))?;
                ensure!(tenant.is_none(), "tenant {name} may not load {file}");
            }
        }
    }
    Ok(())
}

/// Formats the permissions that a manifest requests as a table, followed by the manifest as YAML.
fn describe(manifest: &Manifest) -> anyhow::Result<String> {
    let or = |names: &[String], all: &str| if names.is_empty() { all.into() } else { names.join(",") };
    let row = |Permission { clusters, namespaces, rule }: Permission| {
        let groups: Vec<_> =
            rule.api_groups.iter().map(|group| if group.is_empty() { "core".into() } else { group.clone() }).collect();
        [
            places(&clusters),
            or(&groups, ""),
            or(&rule.resources, ""),
            or(&rule.verbs, ""),
            or(&namespaces, "all"),
            or(&rule.resource_names, "all"),
        ]
    };
    let heading = ["CLUSTERS", "GROUPS", "RESOURCES", "VERBS", "NAMESPACES", "NAMES"];
    let mut out =
        format!("Requested permissions:\n{}", text::table(heading, manifest.requested().into_iter().map(row)));
    if manifest.registry {
        out += "Registering members\n";
    }
    if manifest.http {
        out += "HTTP, to the endpoints that the operator gives it\n";
    }
    out.extend(manifest.helm.iter().map(|helm| format!("Helm on {}\n", text::line(&places(&helm.clusters)))));
    if !manifest.admission.is_empty() {
        out += "Admission webhooks on the hub\n";
    }
    let yaml = serde_saphyr::to_string(&without_defaults(serde_json::from_slice(&manifest.json)?))?;
    Ok(format!("{out}\nManifest:\n  {}\n", text::block(&yaml, "  ")))
}

/// Says in words which clusters a selector matches.
fn places(clusters: &ClusterSelector) -> String {
    let members = clusters.members.as_ref().map(|selector| match selector.as_str() {
        "" => "all members".into(),
        selector => format!("members with {selector}"),
    });
    let mut places: Vec<String> = Vec::new();
    if clusters.hub {
        places.push("hub".into());
    }
    places.extend(members);
    places.join(", ")
}

/// Removes the fields that are null, false or empty from a manifest, because each SDK writes out different ones.
///
/// An empty `members` stays: it is no default, but selects all members. So does all of `wakeOn`.
fn without_defaults(value: Value) -> Value {
    let says_something = |(name, value): &(String, Value)| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty() || name == "members",
        Value::Array(items) => !items.is_empty(),
        _ => true,
    };
    match value {
        Value::Object(members) => members
            .into_iter()
            .filter(says_something)
            .map(|(name, value)| if name == "wakeOn" { (name, value) } else { (name, without_defaults(value)) })
            .collect(),
        Value::Array(items) => items.into_iter().map(without_defaults).collect(),
        other => other,
    }
}
