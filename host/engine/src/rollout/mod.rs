//! What a staged rollout is: its steps, the keys that they select, and its status. Nothing here does I/O.
//!
//! All progress is in the status of the Plugin object. Each replica derives a [`Plan`] from that, and reports its
//! [`Progress`], from which [`advance`] takes the next step.

mod advance;
mod annotations;
mod attempt;
mod plan;
mod share;
mod spec;
mod status;

pub(crate) use advance::advance;
pub use annotations::{ABORT, APPROVE, Annotations, PAUSE};
pub use attempt::KeyCounts;
pub(crate) use attempt::{Attempt, AttemptId, Survey};
pub(crate) use plan::{KeyFacts, Plan};
pub(crate) use share::Histogram;
pub use spec::{RolloutSpec, Step, StepKind, Tolerate};
pub use status::{Difference, Evidence, KeyName, Phase, Release, RolloutStatus, StepKeys};
pub(crate) use status::{Finding, Progress, RolloutReason};
