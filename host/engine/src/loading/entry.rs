//! What an installer keeps for one entry of its origin.

use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{Backoff, LogOnce};
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::load::Installed;
use super::origin::Wanted;
use crate::config::Limits;
use crate::manifest::Manifest;
use crate::plugins::{EntryState, LoadProgress, Problem};

/// The pause before a retry also grows by the time of an attempt, up to this many times, so that a file which can
/// never be compiled here leaves most of the time to others.
const MAX_RETRY_FACTOR: u32 = 30;

pub struct Entry<Stamp> {
    /// What was last tried. It is tried again when the entry or the limits change.
    pub tried: Option<(Stamp, Limits)>,
    /// How far that has got.
    pub attempt: Option<Arc<LoadProgress>>,
    pub load: Option<Load<Stamp>>,
    pub running: Option<Installed>,
    /// The version that is loaded for a rollout.
    pub candidate: Option<Installed>,
    /// The manifest of a sound file that may not start yet. The file is loaded again when it may.
    pub blocked: Option<Manifest>,
    /// When to try again after a fault that may pass, and how many of those there have been in a row.
    pub retry_at: Option<Instant>,
    pub retries: u32,
    /// When the running revision stops, unless its image has passed today's checks by then.
    pub stop_at: Option<Instant>,
    pub problem: LogOnce<Problem>,
    /// Why the running revision is not in the state directory.
    pub not_kept: LogOnce<String>,
    /// Why the last good version does not run.
    pub not_restored: LogOnce<String>,
}

/// A load under way. Dropping it stops the load.
pub struct Load<Stamp> {
    pub wanted: Wanted<Stamp>,
    pub progress: Arc<LoadProgress>,
    pub task: AbortHandle,
}

impl<Stamp> Drop for Load<Stamp> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<Stamp> Entry<Stamp> {
    pub fn new() -> Self {
        Self {
            tried: None,
            attempt: None,
            load: None,
            running: None,
            candidate: None,
            blocked: None,
            retry_at: None,
            retries: 0,
            stop_at: None,
            not_kept: LogOnce::default(),
            not_restored: LogOnce::default(),
            problem: LogOnce::default(),
        }
    }

    /// Whether it has a file that may still start.
    pub fn is_unstarted(&self) -> bool {
        self.load.is_some() || self.blocked.is_some()
    }

    /// Whether it is being loaded, or only waits for entries that go before it.
    pub fn is_pending(&self) -> bool {
        self.load.is_some() || (self.blocked.is_some() && self.problem.current().is_none())
    }

    /// Whether it is about to take a plugin's name. One that fails again and again holds up no others.
    pub fn is_starting(&self) -> bool {
        self.running.is_none() && self.is_pending() && self.retries <= 1
    }

    pub fn running_version(&self) -> Option<String> {
        self.running
            .as_ref()
            .map(|Installed { revision, .. }| format!("{} {}", revision.plugin, revision.manifest.version))
    }

    pub fn plan_retry(&mut self, backoff: Backoff, attempt_took: Duration) {
        let pause = backoff.delay(self.retries) + attempt_took * self.retries.min(MAX_RETRY_FACTOR);
        self.retry_at = Some(Instant::now() + pause);
        self.retries = self.retries.saturating_add(1);
    }

    pub fn state(&self) -> EntryState {
        EntryState {
            attempt: self.attempt.clone(),
            is_pending: self.is_pending(),
            problem: self.problem.current().cloned(),
            running: self.running.as_ref().map(|running| running.revision.clone()),
            image: self.running.as_ref().and_then(|running| running.image.clone()),
            candidate: self.candidate.clone().and_then(|candidate| Some((candidate.revision, candidate.image?))),
            not_restored: self.not_restored.current().cloned(),
        }
    }
}
