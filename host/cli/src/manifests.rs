//! `oarlock manifests`, which prints what a release of a plugin needs in Git.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use oarlock_common::Owner;
use oarlock_engine::config::{Policy, read_yaml_documents};
use oarlock_engine::loading;
use oarlock_engine::manifest::Manifest;
use oarlock_engine::oci::Reference;
use oarlock_engine::plugin_objects::{API_VERSION, KIND};
use oarlock_engine::plugins::{EffectiveConfig, check_ceiling};
use oarlock_engine::rbac::{self, AGGREGATION_LABEL, ClusterType, RbacRules, Subject};
use oarlock_sandbox::Sandbox;
use serde_json::{Value, json};

use crate::arguments::{DEFAULT_NAMESPACE, cluster_type, dns_label, load_config, object_name};
use crate::authoring::imported_operator::{ImportedOperator, yaml_files};
use crate::plugin_source::pull;
use crate::registry::RegistryArguments;
use crate::text::print;

/// Where projects keep their CRDs, unless an imported operator's `import.yaml` says so.
const CRD_FOLDERS: [&str; 2] = ["crds", "config/crd/bases"];

/// They keep Flux and Argo CD from deleting a CRD, and with it all objects of its kind, when a plugin leaves Git.
const NO_PRUNING: [(&str, &str); 2] = [
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The pushed plugin, as REGISTRY/PATH:TAG
    #[arg(value_name = "REF")]
    reference: Reference,
    /// The plugin's project, whose CRDs are in crds/, in config/crd/bases/ or where its import.yaml says
    #[arg(long, value_name = "DIR", default_value = ".")]
    project: PathBuf,
    /// A file or a folder with CRDs, in place of those. It can be repeated
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    /// Print it for the tenant with this pluginNamespace, and so without RBAC
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    plugin_namespace: Option<String>,
    /// A Secret with the registry's login, for imagePullSecrets. It can be repeated
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pull_secret: Vec<String>,
    /// The kind of cluster to print it for. A member gets only CRDs and RBAC
    #[arg(long = "for", value_name = "SIDE", default_value = "hub", value_parser = cluster_type())]
    side: ClusterType,
    /// The host's namespace
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = dns_label)]
    system_namespace: String,
    /// The host's service account, which has the name of the chart's release
    #[arg(long, value_name = "NAME", default_value = "oarlock", value_parser = dns_label)]
    service_account: String,
    /// The host's configuration, to check the signature and to narrow the RBAC as the host would
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    registry: RegistryArguments,
}

pub async fn main(arguments: Arguments) -> anyhow::Result<()> {
    let policy = Policy { config: load_config(arguments.config.clone())?, ..Policy::default() };
    let tenant_namespace =
        arguments.plugin_namespace.as_ref().filter(|namespace| **namespace != arguments.system_namespace);
    let tenant = policy
        .config
        .tenants
        .iter()
        .find(|(_, tenant)| tenant_namespace.is_some() && tenant.plugin_namespace.as_ref() == tenant_namespace);
    ensure!(
        tenant.is_some() || tenant_namespace.is_none() || arguments.config.is_none(),
        "the configuration has no tenant with that pluginNamespace: correct --plugin-namespace"
    );
    let owner = tenant.map_or(Owner::Operator, |(name, _)| Owner::Tenant(name.as_str().into()));
    let mut objects = arguments.read_crds()?;
    let (digest, bytes) = pull(&arguments.reference, &arguments.registry, &policy, &owner).await?;
    let loaded = loading::load_alone(&Sandbox::new(1)?, &bytes, &policy.limits(&owner)).await;
    let admitted = loaded.and_then(|(_, manifest)| check_ceiling(&policy, &owner, &manifest).map(|()| manifest));
    let manifest = admitted.with_context(|| format!("a host would refuse {}", arguments.reference))?;

    arguments.print_notes(&manifest, &objects);
    if tenant_namespace.is_none() {
        objects.extend(arguments.roles(&policy, &manifest));
    }
    if arguments.side == ClusterType::Hub {
        let mut spec = json!({"image": arguments.reference.with_digest(digest).to_string()});
        if !arguments.pull_secret.is_empty() {
            spec["imagePullSecrets"] = arguments.pull_secret.iter().map(|name| json!({"name": name})).collect();
        }
        let metadata =
            json!({"name": manifest.name, "namespace": tenant_namespace.unwrap_or(&arguments.system_namespace)});
        objects.push(json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}));
    }
    print(&rbac::as_yaml(&objects)?)
}

impl Arguments {
    fn read_crds(&self) -> anyhow::Result<Vec<Value>> {
        let paths = if self.crds.is_empty() { paths_in(&self.project)? } else { self.crds.clone() };
        let mut crds = Vec::new();
        for path in paths {
            for file in yaml_files(&path).with_context(|| format!("cannot read {}", path.display()))? {
                let documents =
                    fs::read(&file).map_err(Into::into).and_then(|bytes| read_yaml_documents::<Value>(&bytes));
                crds.extend(documents.with_context(|| format!("cannot read {}", file.display()))?);
            }
        }
        crds.retain(|object| object["kind"] == "CustomResourceDefinition");
        ensure!(self.crds.is_empty() || !crds.is_empty(), "--crds names no file with a CustomResourceDefinition");
        for metadata in crds.iter_mut().filter_map(|crd| crd["metadata"].as_object_mut()) {
            let annotations = metadata.entry("annotations").or_insert(Value::Null);
            let mut all = annotations.as_object().cloned().unwrap_or_default();
            for (name, value) in NO_PRUNING {
                all.entry(name).or_insert(value.into());
            }
            *annotations = all.into();
        }
        Ok(crds)
    }

    /// On the hub, the chart's ClusterRole takes in the plugin's. A Role cannot be aggregated, and keeps its binding.
    fn roles(&self, policy: &Policy, manifest: &Manifest) -> Vec<Value> {
        let mut rules = RbacRules::default();
        rules.add_grant(self.side, &EffectiveConfig::new(policy, &Owner::Operator, manifest).grant, None);
        let namespace = &self.system_namespace;
        let side = if self.side == ClusterType::Hub { "plugin" } else { "member-plugin" };
        let name = format!("{}.{namespace}.{side}.{}", self.service_account, manifest.name);
        let mut objects = rules.to_objects(&name, Subject::ServiceAccount { namespace, name: &self.service_account });
        if self.side == ClusterType::Hub {
            objects.retain(|object| object["kind"] != "ClusterRoleBinding");
            for role in objects.iter_mut().filter(|object| object["kind"] == "ClusterRole") {
                role["metadata"]["labels"] = json!({AGGREGATION_LABEL: namespace});
            }
        }
        objects
    }

    /// Says what else the plugin needs.
    fn print_notes(&self, manifest: &Manifest, crds: &[Value]) {
        let mut kinds = Vec::from_iter(manifest.reconciles.iter().map(|reconciled| &reconciled.resource));
        kinds.retain(|kind| kind.group().contains('.') && !kind.group().ends_with(".k8s.io"));
        kinds.retain(|kind| crds.iter().all(|crd| crd["metadata"]["name"] != kind.to_string()));
        for kind in std::collections::BTreeSet::from_iter(kinds.iter().map(ToString::to_string)) {
            eprintln!("note: the CRD of {kind} is not included. If it is the plugin's own, pass --project or --crds");
        }
        let is_for_hub = self.side == ClusterType::Hub && self.plugin_namespace.is_none();
        if is_for_hub && manifest.requested().iter().any(|permission| permission.clusters.members.is_some()) {
            eprintln!("note: the plugin also works on members. `--for member` prints what those need");
        }
        if is_for_hub && !manifest.admission.is_empty() {
            eprintln!("note: the plugin has webhooks, which need the chart's `webhooks.enabled`");
        }
    }
}

fn paths_in(project: &Path) -> anyhow::Result<Vec<PathBuf>> {
    ensure!(project.is_dir(), "{} is no folder: correct --project", project.display());
    for folder in [project.to_owned(), project.join(crate::authoring::import::FOLDER)] {
        if let Some(operator) = ImportedOperator::read(&folder)? {
            return Ok(operator.manifests.iter().map(|path| folder.join(path)).collect());
        }
    }
    Ok(CRD_FOLDERS.iter().map(|folder| project.join(folder)).filter(|path| path.exists()).collect())
}
