//! The annotations by which a person steers a rollout. Each names what it is for, so that a stale one does nothing.

use serde::Deserialize;

use super::status::RolloutStatus;

pub const APPROVE: &str = "oarlock.dev/rollout-approve";
pub const PAUSE: &str = "oarlock.dev/rollout-pause";
pub const ABORT: &str = "oarlock.dev/rollout-abort";

#[derive(Clone, Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "oarlock.dev/rollout-approve")]
    pub(super) approve: Option<String>,
    #[serde(rename = "oarlock.dev/rollout-pause")]
    pub(super) pause: Option<String>,
    #[serde(rename = "oarlock.dev/rollout-abort")]
    pub(super) abort: Option<String>,
}

impl RolloutStatus {
    /// The value of [`APPROVE`] for the current step.
    pub fn approval(&self) -> String {
        format!("{}/{}", self.to.digest, self.step)
    }

    /// The value of [`ABORT`], which does not apply when the digest is tried again.
    pub fn abort_order(&self) -> String {
        format!("{}/{}", self.to.digest, self.attempt)
    }
}

impl Annotations {
    pub fn approves(&self, status: &RolloutStatus) -> bool {
        says(&self.approve, &status.approval())
    }

    pub fn pauses(&self, status: &RolloutStatus) -> bool {
        says(&self.pause, &status.to.digest)
    }

    pub fn aborts(&self, status: &RolloutStatus) -> bool {
        says(&self.abort, &status.abort_order())
    }
}

fn says(annotation: &Option<String>, value: &str) -> bool {
    annotation.as_ref().is_some_and(|annotation| annotation.trim() == value)
}
