//! The new version of a plugin during a rollout.

use std::sync::Arc;

use super::revision::Revision;
use crate::rollout::{Attempt, Plan};

/// A revision that runs some of its plugin's keys, beside the current one. It is made anew for each change of the plan.
pub struct Candidate {
    pub revision: Arc<Revision>,
    pub plan: Plan,
    /// It lasts across the changes of the plan.
    pub attempt: Arc<Attempt>,
}
