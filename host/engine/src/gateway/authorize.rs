//! The default-deny check. A plugin's call reaches a cluster only through the [`Target`] that this hands out.

use std::sync::Arc;

use oarlock_common::{ClusterName, Error, Reason, Result, shorten};
use oarlock_kube::api::{Resource, WatchScope, check_dns_label, check_segment};
use oarlock_kube::clusters::{Cluster, Member};
use oarlock_sandbox::Collection;

use super::client::KeyClient;
use crate::grant::{Access, ClusterRef, Grant};
use crate::tracking::{ChangeFilter, Dependency};

const MAX_DENIAL_BYTES: usize = 1024;

/// A kind on a cluster that is ready, for an action that the grant allows.
pub struct Target {
    pub cluster: Arc<Cluster>,
    pub resource: Resource,
    /// The widest watch that may be started to answer it.
    pub scope: WatchScope,
}

/// What a call wants to do in a collection.
#[derive(Clone, Copy)]
pub struct Action<'a> {
    /// The RBAC verbs that it needs, all of them.
    pub verbs: &'a [&'a str],
    /// Empty for the whole collection, as in RBAC.
    pub name: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
}

impl<'a> Action<'a> {
    pub const LIST: Self = Self { verbs: &["list"], name: "", subresource: "" };
    pub const CREATE: Self = Self { verbs: &["create"], name: "", subresource: "" };

    pub fn get(name: &'a str) -> Self {
        Self { verbs: &["get"], name, subresource: "" }
    }
}

/// An action that the grant allows, on a cluster that may or may not be ready.
struct Allowed {
    resource: Resource,
    scope: WatchScope,
    member: Option<Arc<Member>>,
}

impl KeyClient {
    /// Checks the action against the grant, and finds the cluster to carry it out on.
    pub(super) fn authorize(&self, at: &Collection, action: Action) -> Result<Target> {
        let Allowed { resource, scope, member } = self.check_grant(at, action)?;
        Ok(Target { cluster: self.ready_cluster(&at.cluster, member)?, resource, scope })
    }

    /// Checks the action against the grant alone, whether or not its cluster is ready.
    pub(super) fn check_may(&self, at: &Collection, action: Action) -> Result<()> {
        self.check_grant(at, action).map(drop)
    }

    fn check_grant(&self, at: &Collection, action: Action) -> Result<Allowed> {
        let resource = Resource::new(&at.api_version, &at.resource)?;
        if !at.namespace.is_empty() {
            check_dns_label("namespace", &at.namespace)?;
        }
        if !action.subresource.is_empty() {
            check_dns_label("subresource", action.subresource)?;
        }
        if !action.name.is_empty() {
            check_segment(action.name)?;
        }
        let (scope, member) = self.decide_for_cluster(&at.cluster, |grant, cluster| {
            let mut narrowest = WatchScope::Cluster;
            let is_write = action.verbs != ["get"];
            for &verb in action.verbs {
                let access = Access {
                    verb,
                    group: resource.group(),
                    plural: resource.plural(),
                    // Reading an object back is a right on the object, whichever part is written.
                    subresource: if verb == "get" && is_write { "" } else { action.subresource },
                    namespace: &at.namespace,
                    name: action.name,
                };
                let scope = grant.watch_scope(cluster, &access).ok_or_else(|| describe(&access, &resource))?;
                narrowest = narrowest.min(scope);
            }
            Ok(narrowest)
        })?;
        Ok(Allowed { resource, scope, member })
    }

    /// Asks `decide` whether the grant allows something on a cluster. Its error says what was attempted.
    ///
    /// A denial is the same whether or not the cluster exists. The key wakes if a member that it may see comes to
    /// have this name. The member, if there is one, is returned with the decision.
    pub(super) fn decide_for_cluster<T>(
        &self,
        name: &ClusterName,
        decide: impl FnOnce(&Grant, ClusterRef) -> Result<T, String>,
    ) -> Result<(T, Option<Arc<Member>>)> {
        let grant = self.config().grant.clone();
        let mut member = None;
        let cluster = match name {
            ClusterName::Hub => ClusterRef::Hub,
            ClusterName::Member(member_name) => {
                check_segment(member_name).map_err(|_| Error::invalid("that is not a valid cluster name"))?;
                let dependency = Dependency::Registration(name.clone());
                self.depend(dependency, ChangeFilter::Members(grant.clone(), None));
                member = self.gateway.clusters.member(member_name);
                member.as_ref().map_or(ClusterRef::Unregistered, |member| ClusterRef::Member(&member.labels))
            }
        };
        match decide(&grant, cluster) {
            Ok(decision) => Ok((decision, member)),
            Err(attempt) => Err(self.denial(&format!("{attempt} on cluster {name}"))),
        }
    }

    /// The error for something that the grant does not allow. `attempt` completes "may not".
    pub(super) fn denial(&self, attempt: &str) -> Error {
        let remedy = "its manifest must request that, and the host's configuration and --namespace must allow it";
        Error::not_granted(shorten(
            format!("plugin {} may not {attempt}: {remedy}", self.revision.plugin),
            MAX_DENIAL_BYTES,
        ))
    }

    /// The connection to a cluster. If it cannot be called now, the key wakes when that changes.
    ///
    /// `member` is the one that the grant was checked against, so that no other can take its place meanwhile.
    pub(super) fn ready_cluster(&self, name: &ClusterName, member: Option<Arc<Member>>) -> Result<Arc<Cluster>> {
        let error = match self.find_ready(name, member.as_deref()) {
            Ok(cluster) => return Ok(cluster),
            Err(error) => error,
        };
        self.depend(Dependency::Cluster(name.clone()), ChangeFilter::Members(self.config().grant.clone(), None));
        if member.is_none() {
            self.depend(Dependency::MemberList, ChangeFilter::Always);
        }
        // A change just before those dependencies were recorded has woken nobody, so look again.
        let member_now = self.gateway.clusters.member(name.as_wit());
        if !self.is_for_comparing && self.find_ready(name, member_now.as_deref()).err().as_ref() != Some(&error) {
            self.gateway.tracker.wake(&self.key, "a cluster changed while it was called");
        }
        Err(error)
    }

    fn find_ready(&self, name: &ClusterName, member: Option<&Member>) -> Result<Arc<Cluster>> {
        let clusters = &self.gateway.clusters;
        let unknown = || Error::unavailable(Reason::ClusterUnknown, format!("cluster {name} is not registered"));
        let cluster = match (name, member) {
            (ClusterName::Hub, _) => clusters.hub.clone(),
            (ClusterName::Member(_), Some(member)) => {
                self.health_of(member).check(name)?;
                member.cluster.clone().ok_or_else(unknown)?
            }
            (ClusterName::Member(_), None) => {
                clusters.check_complete()?;
                return Err(unknown());
            }
        };
        // The name of the key's own cluster now means another server. What it read on the old one must not go there.
        if self.key.cluster() == name && self.key.controller.cluster != cluster.id {
            return Err(unknown());
        }
        cluster.check_ready()?;
        Ok(cluster)
    }
}

/// An access in words, such as "patch pods/status in web".
fn describe(Access { verb, subresource, namespace, .. }: &Access, resource: &Resource) -> String {
    let subresource = if subresource.is_empty() { String::new() } else { format!("/{subresource}") };
    let scope = if namespace.is_empty() { "cluster-wide".into() } else { format!("in {namespace}") };
    format!("{verb} {resource}{subresource} {scope}")
}
