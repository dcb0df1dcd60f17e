//! The RBAC that the host needs in order to honour a set of grants.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::grant::{Access, ClusterSelector, Grant, Rule};
use crate::members::GROUP;

/// The label by which the chart's second ClusterRole takes in others. Its value is the system namespace.
pub const AGGREGATION_LABEL: &str = "oarlock.dev/aggregate-to";
const API_GROUP: &str = "rbac.authorization.k8s.io";

/// Whom a binding gives a role.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    ServiceAccount { namespace: &'a str, name: &'a str },
    User(&'a str),
}

impl<'a> Subject<'a> {
    /// The subject with this user name.
    pub fn named(user: &'a str) -> Self {
        let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
        account.map_or(Self::User(user), |(namespace, name)| Self::ServiceAccount { namespace, name })
    }

    fn to_json(self) -> Value {
        match self {
            Self::ServiceAccount { namespace, name } => {
                json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
            }
            Self::User(name) => json!({"apiGroup": API_GROUP, "kind": "User", "name": name}),
        }
    }
}

/// Objects as YAML documents, for `kubectl apply`.
pub fn as_yaml(objects: &[Value]) -> anyhow::Result<String> {
    objects.iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?))).collect()
}

/// The kind of cluster that the RBAC is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClusterType {
    Hub,
    Member,
}

impl ClusterType {
    /// Whether the selector can match a cluster of this kind.
    fn is_in(self, clusters: &ClusterSelector) -> bool {
        if self == Self::Hub { clusters.hub } else { clusters.members.is_some() }
    }
}

/// What a rule applies to: an API group, a resource, and the `resourceNames` that it is limited to.
type Object = (String, String, Vec<String>);

/// Collects RBAC rules and merges them into roles.
///
/// It holds the verbs on each object, by namespace. The empty namespace is the whole cluster.
#[derive(Default)]
pub struct RbacRules(BTreeMap<String, BTreeMap<Object, BTreeSet<String>>>);

impl RbacRules {
    /// Adds what the host itself needs on the hub.
    pub fn add_host(&mut self, system_namespace: &str, secret_namespaces: &BTreeSet<String>) {
        self.add(system_namespace, &Rule::new(GROUP, &["memberclusters"], &["list", "create", "patch", "delete"]));
        self.add(
            system_namespace,
            &Rule::new("coordination.k8s.io", &["leases"], &["list", "create", "patch", "delete"]),
        );
        self.add(system_namespace, &Rule::new(GROUP, &["memberclusters/status"], &["patch"]));
        for namespace in secret_namespaces {
            self.add(namespace, &Rule::new("", &["secrets"], &["list"]));
        }
    }

    /// Adds what the host needs in order to run the Plugin objects of a namespace.
    pub fn add_plugin_objects(&mut self, namespace: &str) {
        self.add(namespace, &Rule::new(GROUP, &["plugins"], &["list"]));
        self.add(namespace, &Rule::new(GROUP, &["plugins/status"], &["patch"]));
        self.add(namespace, &Rule::new("", &["events"], &["create"]));
        self.add_access(&Access { verb: "get", group: "", plural: "secrets", subresource: "", namespace, name: "" });
    }

    /// Adds what the host needs in order to check who calls its explain port.
    pub fn add_explain_port(&mut self) {
        self.add("", &Rule::new("authentication.k8s.io", &["tokenreviews"], &["create"]));
        self.add("", &Rule::new("authorization.k8s.io", &["subjectaccessreviews"], &["create"]));
    }

    /// Adds what the host needs in order to serve admission webhooks.
    pub fn add_webhooks(&mut self, system_namespace: &str) {
        let name = crate::admission::configuration_name(system_namespace);
        let kinds = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
        self.add_named(
            "",
            Rule::new("admissionregistration.k8s.io", &kinds, &["list", "create", "patch", "delete"]),
            &name,
        );
        self.add_named(
            system_namespace,
            Rule::new("", &["secrets"], &["create", "patch"]),
            crate::admission::SECRET_NAME,
        );
    }

    /// Adds a rule that is limited to the object with this name.
    pub fn add_named(&mut self, namespace: &str, rule: Rule, name: &str) {
        self.add(namespace, &Rule { resource_names: vec![name.into()], ..rule });
    }

    /// Adds what the host needs on one kind of cluster in order to honour a grant.
    ///
    /// `user` is the identity that the host impersonates for a tenant. The tenant's writes use that user's RBAC, so the
    /// host needs only to watch and to impersonate.
    pub fn add_grant(&mut self, side: ClusterType, grant: &Grant, user: Option<&str>) {
        if grant.registry && side == ClusterType::Hub {
            // A registration may name a Secret in any namespace.
            self.add(
                grant.bounds.hub_namespace.as_deref().unwrap_or_default(),
                &Rule::new("", &["secrets"], &["list"]),
            );
        }
        if grant.bounds.clusters.as_ref().is_some_and(|clusters| !side.is_in(clusters)) {
            return;
        }
        for permission in grant.permissions.iter().filter(|permission| side.is_in(&permission.clusters)) {
            let mut rule = permission.rule.clone();
            if user.is_some() {
                let reads = rule.verbs.iter().any(|verb| matches!(verb.as_str(), "get" | "list" | "*"));
                rule.verbs = if reads { vec!["get".into()] } else { Vec::new() };
            }
            let namespaces = grant.narrow(side == ClusterType::Hub, &permission.namespaces);
            for namespace in &namespaces {
                self.add(namespace, &rule);
            }
        }
        if let Some(user) = user {
            let (resource, namespace, name) = match Subject::named(user) {
                Subject::ServiceAccount { namespace, name } => ("serviceaccounts", namespace, name),
                Subject::User(name) => ("users", "", name),
            };
            self.add_named(namespace, Rule::new("", &[resource], &["impersonate"]), name);
        }
    }

    /// Adds a rule in one namespace, and widens it where the host needs more than the rule says.
    pub(crate) fn add(&mut self, namespace: &str, rule: &Rule) {
        for (group, resource) in rule.api_groups.iter().flat_map(|group| rule.resources.iter().map(move |r| (group, r)))
        {
            for verb in &rule.verbs {
                // The host answers reads from a watch, so any read needs all three verbs. RBAC cannot limit a plain
                // create by name; the gateway does.
                let (verbs, names): (&[&str], &[String]) = match verb.as_str() {
                    "get" | "list" | "watch" if !resource.contains('/') => {
                        (&["get", "list", "watch"], &rule.resource_names)
                    }
                    // The host lists the objects, and deletes each.
                    "deletecollection" => (&["list", "delete"], &rule.resource_names),
                    "create" if !resource.contains('/') => (&["create"], &[]),
                    other => (&[other], &rule.resource_names),
                };
                let object = (group.clone(), resource.clone(), names.to_vec());
                let held = self.0.entry(namespace.into()).or_default().entry(object).or_default();
                held.extend(verbs.iter().map(|&verb| verb.to_owned()));
            }
        }
    }

    /// Makes the output include the ClusterRole even if it is empty, so that applying it takes earlier, wider rights
    /// away.
    pub fn keep_cluster_role(&mut self) {
        self.0.entry(String::new()).or_default();
    }

    /// Adds exactly one right.
    pub(super) fn add_access(&mut self, Access { verb, group, plural, subresource, namespace, name }: &Access) {
        let resource = if subresource.is_empty() { (*plural).into() } else { format!("{plural}/{subresource}") };
        let names = if name.is_empty() { Vec::new() } else { vec![(*name).into()] };
        self.0
            .entry((*namespace).into())
            .or_default()
            .entry(((*group).into(), resource, names))
            .or_default()
            .insert((*verb).into());
    }

    /// Each single right, by namespace.
    pub(crate) fn accesses(&self) -> impl Iterator<Item = Access<'_>> {
        let objects =
            self.0.iter().flat_map(|(namespace, objects)| objects.iter().map(move |object| (namespace, object)));
        objects.flat_map(|(namespace, ((group, resource, names), verbs))| {
            let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let names = names.iter().map(String::as_str).chain(names.is_empty().then_some(""));
            names.flat_map(move |name| {
                verbs.iter().map(move |verb| Access { verb, group, plural, subresource, namespace, name })
            })
        })
    }

    /// Returns a role with this name and its binding, for the cluster and for each namespace.
    pub fn to_objects(&self, name: &str, subject: Subject) -> Vec<Value> {
        let mut objects = Vec::new();
        for (scope, verbs_by_object) in &self.0 {
            let mut resources_by_rule = BTreeMap::<_, Vec<String>>::new();
            for ((group, resource, names), verbs) in verbs_by_object {
                resources_by_rule.entry((group, verbs, names)).or_default().push(resource.clone());
            }
            let rules: Vec<Rule> = resources_by_rule
                .into_iter()
                .map(|((group, verbs, names), resources)| Rule {
                    api_groups: vec![group.clone()],
                    resources,
                    verbs: verbs.iter().cloned().collect(),
                    resource_names: names.clone(),
                })
                .collect();
            let (kind, metadata) = match scope.as_str() {
                "" => ("ClusterRole", json!({"name": name})),
                scope => ("Role", json!({"name": name, "namespace": scope})),
            };
            let api_version = format!("{API_GROUP}/v1");
            objects.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}));
            objects.push(json!({
                "apiVersion": api_version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": API_GROUP, "kind": kind, "name": name},
                "subjects": [subject.to_json()],
            }));
        }
        objects
    }
}
