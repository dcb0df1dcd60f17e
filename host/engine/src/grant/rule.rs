//! Rules as RBAC has them, and the clusters that they apply to.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use oarlock_kube::api::LabelSelector;
use serde::{Deserialize, Serialize};

const VERBS: [&str; 9] = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "*"];

/// A cluster as a grant sees it.
#[derive(Clone, Copy, Debug)]
pub enum ClusterRef<'a> {
    Hub,
    /// A registered member, given by its labels.
    Member(&'a BTreeMap<String, String>),
    /// A name that is not registered. Only a grant for all members may learn that.
    Unregistered,
}

/// A set of clusters.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSelector {
    pub hub: bool,
    pub members: Option<LabelSelector>,
}

impl ClusterSelector {
    pub fn includes(&self, cluster: ClusterRef) -> bool {
        match (cluster, &self.members) {
            (ClusterRef::Hub, _) => self.hub,
            (ClusterRef::Member(labels), Some(selector)) => selector.matches_labels(labels),
            (ClusterRef::Unregistered, Some(selector)) => selector.as_str().is_empty(),
            (_, None) => false,
        }
    }
}

/// One request to the API, as it is authorized.
///
/// An empty `subresource` means none, an empty `namespace` all or none, and an empty `name` all.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub plural: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Access<'_> {
    /// The access as the `resourceAttributes` of a review.
    pub fn to_attributes(&self) -> serde_json::Value {
        let Self { verb, group, plural, subresource, namespace, name } = self;
        serde_json::json!({
            "verb": verb, "group": group, "resource": plural, "subresource": subresource, "namespace": namespace, "name": name,
        })
    }
}

/// Verbs that are allowed on resources, in the form of an RBAC `PolicyRule`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub verbs: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
}

impl Rule {
    pub fn new(group: &str, resources: &[&str], verbs: &[&str]) -> Self {
        let owned = |texts: &[&str]| texts.iter().map(|&text| text.into()).collect();
        Self {
            api_groups: vec![group.into()],
            resources: owned(resources),
            verbs: owned(verbs),
            resource_names: vec![],
        }
    }

    /// Checks that the rule is complete, and that its verbs and names are well formed.
    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(
            [&self.api_groups, &self.resources, &self.verbs].iter().all(|list| !list.is_empty()),
            "a rule needs apiGroups, resources and verbs; the core group is \"\""
        );
        if let Some(verb) = self.verbs.iter().find(|verb| !VERBS.contains(&verb.as_str())) {
            bail!("{verb:?} is not a verb: use one of {}", VERBS.join(", "));
        }
        let is_name =
            |text: &&String| text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-./*".contains(&b));
        if let Some(name) = self.api_groups.iter().chain(&self.resources).find(|text| !is_name(text)) {
            bail!("{name:?} is not an API group or a resource: use lowercase plurals, such as configmaps");
        }
        Ok(self.resource_names.iter().try_for_each(|name| oarlock_kube::api::check_segment(name))?)
    }

    /// Whether the rule covers an access.
    ///
    /// Unlike in RBAC, the resource `*` leaves out subresources: `exec` or `token` must be named.
    pub fn allows(&self, access: &Access) -> bool {
        let matches = |pattern: &str, value: &str| pattern == "*" || pattern == value;
        let is_resource = |pattern: &String| {
            let (plural, subresource) = split_resource(pattern);
            matches(plural, access.plural) && subresource == access.subresource
        };
        self.verbs.iter().any(|verb| matches(verb, access.verb))
            && self.api_groups.iter().any(|group| matches(group, access.group))
            && self.resources.iter().any(is_resource)
            && (self.resource_names.is_empty() || self.resource_names.iter().any(|name| name == access.name))
    }

    /// The built-in cluster-scoped kinds that the rule names, by their plurals.
    pub fn cluster_scoped(&self) -> impl Iterator<Item = &str> {
        let plurals = self.resources.iter().map(|resource| split_resource(resource).0);
        plurals.filter(|plural| {
            self.api_groups.iter().any(|group| oarlock_kube::api::is_known_cluster_scoped(group, plural))
        })
    }

    /// The parts of this rule that no rule of the ceiling allows.
    pub fn beyond(&self, ceiling: &[Rule]) -> Vec<Rule> {
        let all_names = [String::new()];
        let names = if self.resource_names.is_empty() { &all_names[..] } else { &self.resource_names };
        let mut missing = Vec::new();
        for group in &self.api_groups {
            for resource in &self.resources {
                let (plural, subresource) = split_resource(resource);
                let is_allowed = |verb: &str| {
                    let access = |name| Access { verb, group, plural, subresource, namespace: "", name };
                    names.iter().all(|name| ceiling.iter().any(|rule| rule.allows(&access(name))))
                };
                let verbs: Vec<&str> = self.verbs.iter().map(String::as_str).filter(|verb| !is_allowed(verb)).collect();
                if !verbs.is_empty() {
                    missing.push(Rule {
                        resource_names: self.resource_names.clone(),
                        ..Rule::new(group, &[resource], &verbs)
                    });
                }
            }
        }
        missing
    }
}

fn split_resource(resource: &str) -> (&str, &str) {
    resource.split_once('/').unwrap_or((resource, ""))
}

/// A rule as a manifest requests it, with the clusters and namespaces that it is for.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "RawPermission")]
pub struct Permission {
    pub clusters: ClusterSelector,
    /// The namespaces in which the rule applies. Empty means all, and also cluster-scoped kinds.
    pub namespaces: Vec<String>,
    pub rule: Rule,
}

/// A permission as it is written. It repeats the rule's fields, because serde's `flatten` would accept unknown ones.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RawPermission {
    clusters: ClusterSelector,
    namespaces: Vec<String>,
    api_groups: Vec<String>,
    resources: Vec<String>,
    verbs: Vec<String>,
    resource_names: Vec<String>,
}

impl From<RawPermission> for Permission {
    fn from(
        RawPermission { clusters, namespaces, api_groups, resources, verbs, resource_names }: RawPermission,
    ) -> Self {
        Self { clusters, namespaces, rule: Rule { api_groups, resources, verbs, resource_names } }
    }
}
