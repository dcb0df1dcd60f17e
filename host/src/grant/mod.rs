//! What a plugin may do: its request, within the bounds that the operator set.

pub mod rbac;
mod rule;

pub use rule::{Access, Permission, Place, Placement, Rule};

use crate::cache::Reach;

/// What the operator allows at most. None leaves that side of a request as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bounds {
    pub clusters: Option<Placement>,
    pub namespaces: Option<Vec<String>>,
    pub rules: Option<Vec<Rule>>,
    /// `--namespace`, which bounds the hub alone.
    pub hub_namespace: Option<String>,
}

/// The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    pub permissions: Vec<Permission>,
    pub registry: bool,
    pub helm: Placement,
    pub bounds: Bounds,
}

impl Grant {
    /// None if the access is denied; otherwise how much wider a watch for it may be.
    pub fn reach(&self, place: Place, access: &Access) -> Option<Reach> {
        let rule_reach = |rule: &Rule| {
            rule.allows(access).then_some(if rule.resource_names.is_empty() { Reach::Cluster } else { Reach::Name })
        };
        let namespace_reach = |namespaces: &[String]| {
            namespaces.iter().any(|namespace| namespace == access.namespace).then_some(Reach::Namespace)
        };
        let permission_reach = |permission: &Permission| match &permission.namespaces[..] {
            _ if !permission.clusters.includes(place) => None,
            [] => rule_reach(&permission.rule),
            namespaces => Some(rule_reach(&permission.rule)?.min(namespace_reach(namespaces)?)),
        };
        let mut reach = self.permissions.iter().filter_map(permission_reach).max()?;
        for namespaces in self.namespace_bounds(matches!(place, Place::Hub)) {
            reach = reach.min(namespace_reach(namespaces)?);
        }
        if let Some(rules) = &self.bounds.rules {
            reach = reach.min(rules.iter().filter_map(rule_reach).max()?);
        }
        self.is_in_bounds(place).then_some(reach)
    }

    /// The requested namespaces that are in bounds. All namespaces are no name in the request, and one empty name in the result.
    pub fn narrow(&self, is_hub: bool, requested: &[String]) -> Vec<String> {
        let mut lists = self.namespace_bounds(is_hub).chain((!requested.is_empty()).then_some(requested));
        let Some(first) = lists.next() else { return vec![String::new()] };
        lists.fold(first.to_vec(), |kept, allowed| {
            kept.into_iter().filter(|namespace| allowed.contains(namespace)).collect()
        })
    }

    fn namespace_bounds(&self, is_hub: bool) -> impl Iterator<Item = &[String]> {
        let on_hub = self.bounds.hub_namespace.as_ref().filter(|_| is_hub).map(std::slice::from_ref);
        self.bounds.namespaces.as_deref().into_iter().chain(on_hub)
    }

    pub fn allows_helm(&self, place: Place, namespace: &str) -> bool {
        self.helm.includes(place) && self.is_in_bounds(place) && !self.narrow(false, &[namespace.into()]).is_empty()
    }

    /// Whether the plugin may know of a cluster at all.
    pub fn sees(&self, place: Place) -> bool {
        (self.registry || self.placements().any(|clusters| clusters.includes(place))) && self.is_in_bounds(place)
    }

    /// Whether the plugin may know of any member.
    pub fn reaches_members(&self) -> bool {
        (self.registry || self.placements().any(|clusters| clusters.members.is_some()))
            && self.bounds.clusters.as_ref().is_none_or(|clusters| clusters.members.is_some())
    }

    fn placements(&self) -> impl Iterator<Item = &Placement> {
        self.permissions.iter().map(|permission| &permission.clusters).chain([&self.helm])
    }

    pub fn is_in_bounds(&self, place: Place) -> bool {
        self.bounds.clusters.as_ref().is_none_or(|clusters| clusters.includes(place))
    }
}

#[cfg(test)]
mod tests;
