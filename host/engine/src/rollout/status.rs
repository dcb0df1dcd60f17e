//! A Plugin's `status.rollout`. The CRD describes each field.

use std::fmt;

use jiff::Timestamp;
use oarlock_common::files;
use serde::{Deserialize, Serialize};

use super::share::{Histogram, Share};
use super::spec::{RolloutSpec, Tolerate};

/// How many pieces of evidence, and how many keys' differences, are shown.
pub const MAX_SHOWN: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    /// It counts from 1.
    pub step: usize,
    /// The object's generation when the rollout began, which tells two rollouts of one digest apart.
    pub attempt: i64,
    #[serde(flatten)]
    pub to: Release,
    pub from: Release,
    pub started_at: Option<Timestamp>,
    /// When the step's keys had all run.
    pub hold_started_at: Option<Timestamp>,
    /// The object's generation when the rollout ended.
    pub ended_at_generation: Option<i64>,
    pub keys: StepKeys,
    pub new_failures: u64,
    pub writes: u64,
    pub deletes: u64,
    pub evidence: Vec<Evidence>,
    pub differing: u64,
    pub differences: Vec<Difference>,
    pub(crate) internal: Internal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
pub enum Phase {
    #[default]
    Progressing,
    Paused,
    Complete,
    RolledBack,
}

/// Why a rollout is in its phase.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum RolloutReason {
    Running,
    Holding,
    NoKeys,
    Unreachable,
    AwaitingApproval,
    Paused,
    Complete,
    NewFailures,
    TooManyWrites,
    TooManyDeletes,
    Aborted,
    Undone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    pub version: String,
    pub image: String,
    pub digest: String,
}

/// The keys that the current step selects, and how many of them have run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepKeys {
    pub selected: u64,
    pub done: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyName {
    pub cluster: String,
    pub key: String,
    pub controller: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    #[serde(flatten)]
    pub key: KeyName,
    pub message: String,
}

/// How the two versions differed on one key in a shadow step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Difference {
    #[serde(flatten)]
    pub key: KeyName,
    pub details: Vec<String>,
}

/// What only the host reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Internal {
    pub share: Share,
    /// A digest of each step so far, without its hold, by which an edit is noticed.
    pub steps: Vec<String>,
    /// Since when the hold has stood still, because something that the step needs cannot be reached.
    pub hold_stopped_at: Option<Timestamp>,
    /// A digest of each key that is counted in `new_failures`.
    pub failed_keys: Vec<String>,
}

/// How far one replica's keys are with a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    pub attempt: i64,
    pub step: usize,
    /// The share that selected the keys.
    pub percent: u32,
    pub keys: StepKeys,
    /// What has yet to run, in words.
    pub pending: Option<String>,
    /// What the step needs and cannot reach, in words.
    pub unreachable: Option<String>,
    /// The end of the hold, if that had come when the keys were looked at. So a silent replica holds the step up.
    pub held_until: Option<Timestamp>,
    pub histogram: Option<Histogram>,
    pub differing: u64,
}

/// Something that the new version has done or is about to do, and the old one would not.
#[derive(Clone, Copy, PartialEq)]
pub enum Finding {
    NewFailure,
    Write,
    /// It counts as a write too.
    Delete,
}

impl Phase {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Progressing | Self::Paused)
    }
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.key, self.cluster)?;
        self.controller.as_ref().map_or(Ok(()), |controller| write!(f, ", by controller {controller}"))
    }
}

impl RolloutStatus {
    pub(crate) fn begin(from: Release, to: Release, generation: i64, now: Timestamp) -> Self {
        Self { step: 1, attempt: generation, from, to, started_at: Some(now), ..Self::default() }
    }

    /// Whether it was rolled back, and `spec` still names its version.
    pub fn is_fault(&self) -> bool {
        self.phase == Phase::RolledBack && self.reason != RolloutReason::Undone.to_string()
    }

    /// The step's number, or that of an earlier one which `spec` has changed since it passed. So no edit skips a step.
    pub(crate) fn step_under(&self, spec: &RolloutSpec) -> usize {
        let steps = spec.up_to(self.step);
        let edited = steps.iter().zip(&self.internal.steps).position(|(step, digest)| step.digest() != *digest);
        edited.map_or(steps.len(), |position| position + 1)
    }

    /// When the hold of the current step ends. None until it has begun.
    pub fn holds_until(&self, spec: &RolloutSpec) -> Option<Timestamp> {
        self.hold_started_at?.checked_add(spec.step(self.step).hold).ok()
    }

    pub(crate) fn set(&mut self, phase: Phase, reason: RolloutReason, message: String) {
        (self.phase, self.reason, self.message) = (phase, reason.to_string(), message);
    }

    pub(crate) fn roll_back(&mut self, reason: RolloutReason, message: String, generation: i64) {
        self.set(Phase::RolledBack, reason, message);
        (self.ended_at_generation, self.hold_started_at) = (Some(generation), None);
    }

    /// Counts a finding, and rolls back if that exceeds a tolerance. A change that does so is not counted, since it is
    /// not sent.
    pub(crate) fn count(&mut self, finding: Finding, mut evidence: Evidence, tolerate: &Tolerate, generation: i64) {
        let reached = |count: u64, limit: Option<u64>| limit.filter(|limit| count >= *limit);
        let deletes = reached(self.deletes, tolerate.deletes).filter(|_| finding == Finding::Delete);
        let exceeded = if finding == Finding::NewFailure {
            let digest = files::digest(evidence.key.to_string().as_bytes())[..12].to_owned();
            if self.internal.failed_keys.contains(&digest) {
                return;
            }
            self.internal.failed_keys.push(digest);
            self.new_failures = self.new_failures.saturating_add(1);
            (self.new_failures > tolerate.new_failures).then_some((
                RolloutReason::NewFailures,
                "newFailures",
                tolerate.new_failures,
            ))
        } else if let Some(limit) = deletes {
            Some((RolloutReason::TooManyDeletes, "deletes", limit))
        } else if let Some(limit) = reached(self.writes, tolerate.writes) {
            Some((RolloutReason::TooManyWrites, "writes", limit))
        } else {
            self.writes = self.writes.saturating_add(1);
            self.deletes = self.deletes.saturating_add((finding == Finding::Delete).into());
            None
        };
        match exceeded {
            Some((reason, name, limit)) => {
                if finding != Finding::NewFailure {
                    evidence.message += ". It was not sent";
                }
                let Evidence { key, message } = &evidence;
                self.roll_back(
                    reason,
                    format!("tolerate.{name} ({limit}) was exceeded by {key}: {message}"),
                    generation,
                );
                self.evidence.insert(0, evidence);
            }
            None => self.evidence.push(evidence),
        }
        self.evidence.truncate(MAX_SHOWN);
    }

    /// Adds the differences of keys that are not shown yet, while there is room. So replicas never undo each other's.
    pub(crate) fn add_differences(&mut self, differences: &[Difference]) {
        for difference in differences {
            if self.differences.len() < MAX_SHOWN && self.differences.iter().all(|shown| shown.key != difference.key) {
                self.differences.push(difference.clone());
            }
        }
        self.differences.sort_by(|a, b| a.key.cmp(&b.key));
        self.differing = self.differing.max(self.differences.len() as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(tolerate: Tolerate, findings: &[(Finding, &str)]) -> (String, [u64; 3]) {
        let mut status = RolloutStatus::default();
        for (finding, key) in findings {
            assert!(status.phase.is_active(), "it ended before {key}");
            let key = KeyName { key: (*key).into(), ..KeyName::default() };
            status.count(*finding, Evidence { key, message: String::new() }, &tolerate, 1);
        }
        (status.reason, [status.new_failures, status.writes, status.deletes])
    }

    #[test]
    fn a_tolerance_may_be_reached_and_not_exceeded() {
        use Finding::*;
        let tolerate = Tolerate { new_failures: 1, writes: Some(2), deletes: Some(1) };
        let failures = [(NewFailure, "a"), (NewFailure, "a"), (NewFailure, "b")];
        assert_eq!(after(tolerate, &failures[..2]), (String::new(), [1, 0, 0]));
        assert_eq!(after(tolerate, &failures), ("NewFailures".into(), [2, 0, 0]));
        assert_eq!(after(tolerate, &[(Delete, "a"), (Delete, "a")]), ("TooManyDeletes".into(), [0, 1, 1]));
        assert_eq!(after(tolerate, &[(Write, "a"), (Write, "a"), (Delete, "a")]), ("TooManyWrites".into(), [0, 2, 0]));
        assert_eq!(after(Tolerate::default(), &[(Delete, "a"); 20]), (String::new(), [0, 20, 20]));
    }
}
