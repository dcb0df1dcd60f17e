//! What is kept and said of a reconcile that has ended: its record, its metrics and its log line.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use oarlock_common::{Error, Size, shorten};
use oarlock_sandbox::Outcome;

use crate::config::LivePolicy;
use crate::gateway::{DryReconcile, KeyClient};
use crate::history::{CallLog, History, Record};
use crate::metrics::Metrics;
use crate::plugins::Revision;
use crate::scheduler::QueueStatus;
use crate::tracking::{Cause, Failure, Key, Tracker, log_key};

/// Every failing key keeps this much of its error, whatever the history has room for.
const MAX_KEPT_ERROR_BYTES: usize = 400;

pub struct Reporter {
    pub tracker: Arc<Tracker>,
    pub history: Arc<History>,
    pub metrics: Arc<Metrics>,
    pub policy: LivePolicy,
}

/// How things stood when a reconcile began.
pub struct Started<'a> {
    key: &'a Key,
    revision: &'a Revision,
    at: Timestamp,
    queue_status: QueueStatus,
    history_budget: Size,
}

impl Started<'_> {
    /// The room for the reconcile's call log.
    pub(super) fn log_bytes(&self) -> usize {
        History::room_for_one(self.history_budget)
    }
}

impl Reporter {
    pub(super) fn start<'a>(&self, key: &'a Key, revision: &'a Revision) -> Started<'a> {
        let history_budget = self.policy.current().config.history;
        Started { key, revision, at: Timestamp::now(), queue_status: self.tracker.queue.status(key), history_budget }
    }

    /// Keeps a new version's dry run that has differed from the old version's.
    pub(super) fn record_shadow_run(&self, started: Started, run: DryReconcile) {
        if started.history_budget.0 > 0 {
            let record = Record {
                causes: vec![Cause::Other("a rollout's shadow step")],
                queue_status: QueueStatus::default(),
                is_dry_run: true,
                is_evidence: true,
                ..self.record(&started, run.outcome, run.duration, run.call_log)
            };
            self.history.add(record, started.history_budget);
        }
    }

    fn record(&self, started: &Started, mut outcome: Outcome, duration: Duration, call_log: CallLog) -> Record {
        let Started { key, revision, at, queue_status, .. } = *started;
        if call_log.has_touched_secret() {
            outcome.withhold_error();
        }
        Record {
            id: self.history.next_id(),
            key: key.clone(),
            version: revision.manifest.version.clone(),
            digest: revision.digest.clone(),
            config: revision.config(),
            at,
            duration,
            causes: Vec::new(),
            queue_status,
            call_log,
            outcome,
            awaits_job: false,
            is_dry_run: false,
            is_evidence: false,
            review: None,
        }
    }

    /// Reports a reconcile in which the host itself panicked as that key's failure.
    pub(super) fn report_panic(&self, key: &Key, error: Error) {
        let outcome = Outcome::Crash(String::new()).name();
        self.metrics.count_reconcile(key.plugin(), outcome, Duration::ZERO, Duration::ZERO);
        log_key!(error, key, outcome, error = error.message, "reconcile failed");
        let failure = Failure {
            at: Timestamp::now(),
            outcome,
            reason: None,
            forbidden_on: None,
            message: error.message,
            fingerprint: 0,
        };
        self.tracker.with_key(key, |state| state.set_failure(Some(failure)));
    }

    pub(super) fn end(
        &self,
        started: Started,
        outcome: &Outcome,
        duration: Duration,
        call_log: CallLog,
        client: &KeyClient,
        is_evidence: bool,
    ) {
        let Started { key, at, queue_status, history_budget, .. } = started;
        let summary = client.summary();
        self.metrics.count_reconcile(key.plugin(), outcome.name(), queue_status.waited, duration);
        let mut kept_outcome = outcome.clone();
        if call_log.has_touched_secret() {
            kept_outcome.withhold_error();
        }

        let failure = outcome.error().zip(kept_outcome.error()).map(|(error, kept_error)| Failure {
            at,
            outcome: outcome.name(),
            reason: summary.last_error.as_ref().map(|error| error.reason.clone()),
            forbidden_on: summary.forbidden_on.clone(),
            // Copied, so that it does not keep the capacity of the whole message.
            message: shorten(kept_error.into(), MAX_KEPT_ERROR_BYTES).as_str().into(),
            fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one(error),
        });
        // A retry after a conflict, for example, neither counts as failing nor ends an earlier failure.
        let is_routine = key.is_plain_requeue(outcome) || summary.has_lost_race(outcome);
        let is_new = !is_routine && self.tracker.with_key(key, |state| state.set_failure(failure));

        if history_budget.0 > 0 {
            let record = Record {
                causes: summary.causes.clone(),
                awaits_job: summary.awaits_job,
                is_evidence,
                ..self.record(&started, kept_outcome, duration, call_log)
            };
            self.history.add(record, history_budget);
        }
        match outcome.error() {
            Some(error) if is_new && client.may_log(error.len()) => {
                log_key!(warn, key, outcome = outcome.name(), error, "reconcile failed")
            }
            error => log_key!(
                debug,
                key,
                outcome = outcome.name(),
                error,
                micros = duration.as_micros() as u64,
                "reconciled"
            ),
        }
    }
}
