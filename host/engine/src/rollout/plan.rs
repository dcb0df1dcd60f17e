//! Which keys the new version runs at one step of a rollout.

use std::collections::BTreeMap;

use jiff::Timestamp;
use oarlock_kube::api::{Object, ObjectName};
use sha2::{Digest, Sha256};

use super::attempt::AttemptId;
use super::share::Share;
use super::spec::{RolloutSpec, StepKind};

/// An active rollout, as far as it decides what a replica does.
#[derive(Clone, PartialEq)]
pub struct Plan {
    pub attempt: AttemptId,
    /// That of the object's `spec`.
    pub generation: i64,
    pub spec: RolloutSpec,
    pub step: usize,
    pub share: Share,
    pub holds_until: Option<Timestamp>,
}

/// What steps select a key by.
pub struct KeyFacts<'a> {
    pub cluster: &'a str,
    pub kind: &'a str,
    pub name: &'a ObjectName,
    /// Those of the member that it is on or is tied to.
    pub member_labels: Option<&'a BTreeMap<String, String>>,
    pub object: Option<&'a Object>,
}

impl KeyFacts<'_> {
    /// Its place in the order in which `percent` takes keys. Replicas of different releases must agree on it.
    pub fn position(&self) -> u64 {
        let digest = Sha256::digest(format!("{} {} {}", self.cluster, self.kind, self.name));
        u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]).into()
    }
}

impl Plan {
    pub fn kind(&self) -> &StepKind {
        &self.spec.step(self.step).kind
    }

    pub fn is_shadowing(&self) -> bool {
        *self.kind() == StepKind::Shadow
    }

    /// Whether one of the steps so far has given the key to the new version.
    pub fn includes(&self, key: &KeyFacts) -> bool {
        self.spec.up_to(self.step).iter().any(|step| self.adds(&step.kind, key))
    }

    /// Whether the current step selects the key.
    pub fn step_selects(&self, key: &KeyFacts) -> bool {
        self.is_shadowing() || self.adds(self.kind(), key)
    }

    fn adds(&self, step: &StepKind, key: &KeyFacts) -> bool {
        match step {
            StepKind::Members(selector) => key.member_labels.is_some_and(|labels| selector.matches_labels(labels)),
            StepKind::Objects(selection) => key.object.is_some_and(|object| selection.matches(object)),
            StepKind::Percent(_) => key.position() < self.share.cutoff,
            StepKind::Rest => true,
            StepKind::Shadow | StepKind::Approve | StepKind::Wait => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_position_of_a_key_never_changes() {
        let name = ObjectName::new("web", "shop");
        let key = KeyFacts { cluster: "east", kind: "configmaps", name: &name, member_labels: None, object: None };
        // The start of the SHA-256 of "east configmaps web/shop".
        assert_eq!(key.position(), 0x2628_d753);
    }
}
