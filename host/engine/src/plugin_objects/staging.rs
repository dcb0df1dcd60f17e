//! What a Plugin object says about the versions that run: one for all keys, or two during a rollout.

use super::object::PluginObject;
use crate::oci::{Digest, Reference};
use crate::rollout::{AttemptId, Phase, Plan, RolloutSpec, RolloutStatus};

/// What a version that is loaded is to do.
pub enum Role {
    /// It runs every key.
    Stable,
    /// It runs the keys of this plan, beside the version with the digest `stable`. Without a plan, it waits for one.
    Candidate {
        stable: Digest,
        plan: Option<Box<Plan>>,
    },
    Unwanted,
}

impl PluginObject {
    pub fn rollout_spec(&self) -> Option<anyhow::Result<RolloutSpec>> {
        self.spec.rollout.as_ref().map(|json| RolloutSpec::parse(json.get()))
    }

    /// None until the tag of `spec.image` is resolved.
    pub fn wanted_digest(&self) -> Option<Digest> {
        self.wanted_image().ok()?.digest
    }

    /// The digest of the version that runs outside a rollout's steps. None unless new versions need a rollout.
    pub fn stable_digest(&self) -> Option<Digest> {
        self.spec.rollout.as_ref().and(self.last_good()?.0.digest)
    }

    /// Whether this version would have to go through a rollout.
    pub fn needs_rollout(&self, digest: &Digest) -> bool {
        self.stable_digest().is_some_and(|stable| stable != *digest) && !self.is_undoing_to(digest)
    }

    /// Whether a complete rollout has been aborted, which lets the version before it come back at once.
    pub fn is_undoing_to(&self, digest: &Digest) -> bool {
        self.status.rollout.as_ref().is_some_and(|rollout| {
            rollout.phase == Phase::Complete
                && rollout.from.digest == digest.to_string()
                && self.metadata.annotations.aborts(rollout)
        })
    }

    /// The rollout that is under way, unless `spec` now asks for something else.
    pub fn active_rollout(&self) -> Option<&RolloutStatus> {
        self.status.rollout.as_ref().filter(|rollout| {
            rollout.phase.is_active()
                && self.stable_digest().is_some_and(|stable| stable.to_string() == rollout.from.digest)
                // Another tag may well be the same digest.
                && self.wanted_digest().is_none_or(|wanted| wanted.to_string() == rollout.to.digest)
        })
    }

    /// The rollout that was rolled back under today's `spec`, so that its version is not tried again.
    pub fn rolled_back(&self) -> Option<&RolloutStatus> {
        self.status.rollout.as_ref().filter(|rollout| {
            rollout.phase == Phase::RolledBack
                && rollout.ended_at_generation == Some(self.metadata.generation)
                && self.wanted_digest().is_some_and(|wanted| wanted.to_string() == rollout.to.digest)
        })
    }

    pub fn role_of(&self, image: &Reference) -> Role {
        let Some(digest) = &image.digest else { return Role::Unwanted };
        // The digest that a pull has just recorded may not have reached this copy of the object yet.
        let is_wanted = self.wanted_image().is_ok_and(|wanted| match &wanted.digest {
            Some(wanted) => wanted == digest,
            None => wanted.with_digest(digest.clone()) == *image,
        });
        let active = self.active_rollout().filter(|rollout| rollout.to.digest == digest.to_string());
        match self.stable_digest() {
            Some(stable) if stable == *digest => Role::Stable,
            _ if is_wanted && !self.needs_rollout(digest) => Role::Stable,
            Some(stable) if (is_wanted || active.is_some()) && self.rolled_back().is_none() => {
                Role::Candidate { stable, plan: active.and_then(|rollout| self.plan(rollout)).map(Box::new) }
            }
            _ => Role::Unwanted,
        }
    }

    fn plan(&self, rollout: &RolloutStatus) -> Option<Plan> {
        let (metadata, spec) = (self.metadata.clone(), self.rollout_spec()?.ok()?);
        let (namespace, name, uid) = (metadata.namespace, metadata.name, metadata.uid);
        Some(Plan {
            attempt: AttemptId { namespace, name, uid, number: rollout.attempt },
            generation: metadata.generation,
            step: rollout.step_under(&spec),
            share: rollout.internal.share,
            holds_until: rollout.holds_until(&spec),
            spec,
        })
    }
}
