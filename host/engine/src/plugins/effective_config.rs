//! Works out what one plugin may do, from its manifest and the policy.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{bail, ensure};
use oarlock_common::{Owner, Result, json};

use crate::config::{EndpointConfig, Limits, ObjectSpec, PluginConfig, Policy, Tenant, TenantPlugin};
use crate::grant::{Bounds, ClusterSelector, Grant, Rule};
use crate::manifest::Manifest;

/// The grant, limits and settings that one plugin runs with under the current policy.
#[derive(Clone, Debug, PartialEq)]
pub struct EffectiveConfig {
    pub grant: Arc<Grant>,
    pub limits: Limits,
    /// The plugin's settings as JSON, or why it has none that can be used.
    pub settings: Result<Vec<u8>>,
    /// The user that a tenant's requests impersonate.
    pub user: Option<Arc<str>>,
    pub paused: bool,
    /// The endpoints that it may call, by name.
    pub endpoints: Vec<(Arc<str>, EndpointConfig)>,
    /// The field manager that the operator has given it in place of its own.
    pub field_manager: Option<String>,
}

impl EffectiveConfig {
    /// Combines a manifest with the policy. Settings in the ConfigMap replace those in the configuration file.
    pub fn new(policy: &Policy, owner: &Owner, manifest: &Manifest) -> Self {
        let mut effective = if *owner == Owner::Operator {
            Self::of_operator(policy, manifest)
        } else if let Some(tenant) = policy.tenant(owner) {
            Self::of_tenant(policy, tenant, manifest)
        } else {
            // The tenant was removed, and this revision is about to be unloaded.
            Self {
                grant: Arc::default(),
                limits: Limits::TENANT,
                settings: Ok(b"{}".into()),
                user: None,
                paused: true,
                endpoints: Vec::new(),
                field_manager: None,
            }
        };
        let id = manifest.id(owner);
        effective.paused |= !policy.flags.enabled.includes(&id);
        Arc::make_mut(&mut effective.grant).bounds.hub_namespace.clone_from(&policy.flags.namespace);
        // A ConfigMap's key cannot hold a slash.
        let stored = policy.settings.as_ref().map(|all| all.as_ref().map(|all| all.get(&id.replace('/', "."))));
        match stored {
            Some(Err(unread)) => effective.settings = Err(unread.clone()),
            Some(Ok(Some(stored))) => effective.settings.clone_from(stored),
            _ => {}
        }
        effective
    }

    /// Applies the `spec` of the plugin's object. None stands for one that was deleted, whose plugin is about to stop.
    pub(super) fn apply_object(&mut self, spec: Option<&ObjectSpec>) {
        self.paused |= spec.is_none_or(|spec| spec.paused);
        if let Some(settings) = spec.and_then(|spec| spec.settings.clone()) {
            self.settings = Ok(settings);
        }
    }

    /// Whether the plugin's calls are checked and sent just as under `other`, so that its keys need not run again.
    pub fn has_same_rights(&self, other: &Self) -> bool {
        let Self { grant, limits, user, endpoints, field_manager, settings: _, paused: _ } = self;
        (grant, limits, user, endpoints, field_manager)
            == (&other.grant, &other.limits, &other.user, &other.endpoints, &other.field_manager)
    }

    fn of_operator(policy: &Policy, manifest: &Manifest) -> Self {
        let config: PluginConfig = policy.config.plugins.get(&manifest.name).cloned().unwrap_or_default();
        let clusters = config.clusters.map(|choice| choice.0);
        let bounds = Bounds { clusters, namespaces: config.namespaces, rules: config.rules, ..Bounds::default() };
        Self {
            grant: Arc::new(manifest.grant_within(bounds)),
            limits: policy.limits(&Owner::Operator).with(&config.limits),
            settings: Ok(json::encode(&config.settings)),
            user: None,
            paused: config.paused,
            endpoints: granted_endpoints(policy, manifest, &config.endpoints),
            field_manager: config.field_manager,
        }
    }

    /// Bounds a tenant's plugin by what the tenant may have. It never gets Helm or the member registry.
    ///
    /// Namespaces that hold members' Secrets are left out, and so is every namespace until those are known.
    fn of_tenant(policy: &Policy, tenant: &Tenant, manifest: &Manifest) -> Self {
        let config: TenantPlugin = tenant.plugins.get(&manifest.name).cloned().unwrap_or_default();
        let is_safe = |namespace: &&String| {
            policy.secret_namespaces.as_ref().is_some_and(|withheld| !withheld.contains(*namespace))
        };
        let bounds = Bounds {
            clusters: Some(tenant.clusters.0.clone()),
            namespaces: Some(tenant.namespaces.iter().filter(is_safe).cloned().collect()),
            rules: Some(tenant.rules.clone()),
            ..Bounds::default()
        };
        Self {
            grant: Arc::new(Grant {
                registry: false,
                helm: ClusterSelector::default(),
                ..manifest.grant_within(bounds)
            }),
            limits: Limits::TENANT.with(&tenant.limits),
            settings: Ok(json::encode(&config.settings)),
            user: Some(tenant.impersonate.as_str().into()),
            paused: config.paused,
            endpoints: granted_endpoints(policy, manifest, &tenant.endpoints),
            field_manager: config.field_manager,
        }
    }
}

fn granted_endpoints(policy: &Policy, manifest: &Manifest, names: &[String]) -> Vec<(Arc<str>, EndpointConfig)> {
    let granted = policy.config.endpoints.iter().filter(|(name, _)| manifest.http && names.contains(name));
    granted.map(|(name, endpoint)| (name.as_str().into(), endpoint.clone())).collect()
}

/// Refuses a tenant's plugin that requests more than the tenant may have.
pub fn check_ceiling(policy: &Policy, owner: &Owner, manifest: &Manifest) -> anyhow::Result<()> {
    let (Some(name), Some(tenant)) = (owner.tenant(), policy.tenant(owner)) else { return Ok(()) };
    ensure!(
        !manifest.registry && manifest.helm.is_none() && manifest.admission.is_empty(),
        "it requests Helm, the registry or admission, which tenants never get: remove that from its manifest"
    );
    let mut missing: Vec<Rule> =
        manifest.requested().iter().flat_map(|permission| permission.rule.beyond(&tenant.rules)).collect();
    missing.sort();
    missing.dedup();
    if let Some(problem) = beyond_any_tenant(&missing) {
        bail!("{problem}");
    }
    let lines: Vec<String> = missing.iter().map(as_yaml_item).collect();
    ensure!(
        lines.is_empty(),
        "it requests more than its tenant may have. To allow that, add to tenants.{name}.rules:\n{}",
        lines.join("\n")
    );
    Ok(())
}

/// Says which kinds in these rules no configuration can give a tenant, if there are any.
pub fn beyond_any_tenant(rules: &[Rule]) -> Option<String> {
    let kinds = Vec::from_iter(rules.iter().flat_map(Rule::cluster_scoped).collect::<BTreeSet<_>>()).join(", ");
    (!kinds.is_empty()).then(|| {
        format!(
            "it requests cluster-scoped kinds, which a tenant can never use: {kinds}. Remove them from its manifest, \
             or run it as the operator's plugin"
        )
    })
}

/// Formats a rule as an item of a YAML list.
///
/// It uses single quotes, so that the line can be pasted from a JSON log as it stands.
fn as_yaml_item(rule: &Rule) -> String {
    let list = |items: &[String]| {
        let quoted: Vec<_> = items.iter().map(|item| format!("'{}'", item.replace('\'', "''"))).collect();
        format!("[{}]", quoted.join(", "))
    };
    let names = match &rule.resource_names[..] {
        [] => String::new(),
        names => format!(", resourceNames: {}", list(names)),
    };
    let [groups, resources, verbs] = [&rule.api_groups, &rule.resources, &rule.verbs].map(|items| list(items));
    format!("- {{apiGroups: {groups}, resources: {resources}, verbs: {verbs}{names}}}")
}
