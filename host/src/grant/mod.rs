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
        if let Some(namespaces) = &self.bounds.namespaces {
            reach = reach.min(namespace_reach(namespaces)?);
        }
        if let Some(rules) = &self.bounds.rules {
            reach = reach.min(rules.iter().filter_map(rule_reach).max()?);
        }
        self.is_in_bounds(place).then_some(reach)
    }

    /// The requested namespaces that are in bounds. In both lists, all namespaces are one empty name.
    pub fn narrow(&self, requested: &[String]) -> Vec<String> {
        match (requested, &self.bounds.namespaces) {
            ([], None) => vec![String::new()],
            ([], Some(allowed)) => allowed.clone(),
            (_, None) => requested.to_vec(),
            (_, Some(allowed)) => requested.iter().filter(|namespace| allowed.contains(namespace)).cloned().collect(),
        }
    }

    pub fn allows_helm(&self, place: Place, namespace: &str) -> bool {
        self.helm.includes(place) && self.is_in_bounds(place) && !self.narrow(&[namespace.into()]).is_empty()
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

    fn is_in_bounds(&self, place: Place) -> bool {
        self.bounds.clusters.as_ref().is_none_or(|clusters| clusters.includes(place))
    }
}

#[cfg(test)]
mod tests;
