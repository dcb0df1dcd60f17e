//! Runs one key's reconcile as a dry run.

use std::time::Duration;

use oarlock_common::Reservation;
use oarlock_sandbox::Outcome;

use super::client::{KeyClient, Outage, RunSummary};
use super::dry_run::DryRun;
use super::mode::Mode;
use super::planned_change::{DryRunResult, PlannedChange};
use super::responses::Responses;
use super::session::{Finished, Session};
use crate::history::CallLog;
use crate::tracking::{Key, Source};

/// What one key's reconcile would do.
pub struct DryReconcile {
    pub planned: Vec<PlannedChange>,
    pub outcome: Outcome,
    pub call_log: CallLog,
    /// The keys that it would wake.
    pub(crate) enqueued: Vec<(Key, Reservation)>,
    pub(crate) summary: RunSummary,
    pub(crate) duration: Duration,
}

impl DryReconcile {
    /// That of a version to which the object is no key.
    pub(crate) fn of_nothing() -> Self {
        Self {
            planned: Vec::new(),
            outcome: Outcome::Done,
            call_log: CallLog::default(),
            enqueued: Vec::new(),
            summary: RunSummary::default(),
            duration: Duration::ZERO,
        }
    }

    /// Whether it got a made-up response, so that a failure may only mean that it missed the real one.
    pub fn has_guessed(&self) -> bool {
        self.planned.iter().any(|change| matches!(change.result, DryRunResult::NotSent))
    }

    /// Whether it was disturbed by a passing fault or a race, so that another try may go further.
    pub(crate) fn is_inconclusive(&self) -> bool {
        self.summary.outage == Outage::Other || self.summary.has_lost_race(&self.outcome)
    }
}

impl KeyClient {
    /// `previous` is as for [`read_own_object`](Self::read_own_object). `log_bytes` is the room for its call log.
    pub(crate) async fn dry_reconcile(
        mut self,
        source: &Source,
        previous: &[u8],
        responses: Responses,
        log_bytes: usize,
    ) -> DryReconcile {
        let request = match self.read_own_object(source, previous).await {
            Ok((_, request)) => request,
            Err(error) => {
                self.summary.note_error(&error, false);
                let outcome = Outcome::Retry(error.message);
                return DryReconcile { outcome, summary: self.summary, ..DryReconcile::of_nothing() };
            }
        };
        let call_log = CallLog::of_reconcile(&request, log_bytes);
        let limits = self.config().limits.clone();
        let session = Session::new(Mode::DryRun(self, DryRun::new(responses)), limits);
        let Finished { outcome, mode, call_log, duration } =
            session.reconcile(&*source.revision.program, request, call_log).await;
        let Mode::DryRun(client, DryRun { planned, enqueued, .. }) = mode else {
            unreachable!("a session keeps its mode")
        };
        DryReconcile { planned, outcome, call_log, enqueued, summary: client.summary, duration }
    }
}
