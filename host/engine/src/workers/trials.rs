//! Judges how a plugin's new version has done on one key.

use oarlock_common::{ErrorClass, shorten};
use oarlock_kube::clusters::Cluster;
use oarlock_sandbox::Outcome;

use crate::gateway::{DryReconcile, Outage, RunSummary};
use crate::history::CallLog;
use crate::plugin_objects::count_finding;
use crate::plugins::Candidate;
use crate::rollout::{Evidence, Finding};
use crate::tracking::{Key, Tracker, Trial, TrialRun, TrialState, log_key};

const MAX_ERROR_BYTES: usize = 400;

pub struct Judge<'a> {
    pub tracker: &'a Tracker,
    pub hub: &'a Cluster,
    pub candidate: &'a Candidate,
    pub key: &'a Key,
    pub is_shadow: bool,
    /// Whether the key was failing before this run.
    pub was_failing: bool,
}

/// How a run has ended, as in "it would fail (crash): …". For one that used a Secret, it has none of the plugin's text.
pub fn describe_outcome(outcome: &Outcome, call_log: &CallLog, summary: &RunSummary) -> String {
    let (name, reason) = (outcome.name(), summary.last_error.as_ref().map(|error| format!(", after {}", error.reason)));
    match outcome.error() {
        None => format!("succeed ({name})"),
        Some(_) if call_log.has_touched_secret() => format!("fail ({name}{})", reason.unwrap_or_default()),
        Some(error) => format!("fail ({name}): {}", shorten(error.into(), MAX_ERROR_BYTES)),
    }
}

impl Judge<'_> {
    /// What a run that has ended says about its version.
    pub fn classify(&self, outcome: &Outcome, summary: &RunSummary) -> TrialRun {
        let is_conflict = summary.last_error.as_ref().is_some_and(|error| error.class == ErrorClass::Conflict);
        if outcome.error().is_none() || self.key.is_plain_requeue(outcome) {
            if summary.awaits_job { TrialRun::AwaitsJob } else { TrialRun::Succeeded }
        } else if summary.has_lost_race(outcome) {
            if is_conflict && !self.is_woken() { TrialRun::Conflicted } else { TrialRun::Unfinished }
        } else if summary.outage == Outage::Other {
            TrialRun::Unfinished
        // A fan-out meets a member that is down in every run, and that must hide neither a crash nor what others refuse.
        } else if summary.outage == Outage::OfUnreadyMember
            && matches!(outcome, Outcome::Retry(_))
            && !summary.was_refused
        {
            TrialRun::MetOutage
        } else {
            TrialRun::Failed { is_terminal: matches!(outcome, Outcome::Terminal(_)) }
        }
    }

    pub fn is_woken(&self) -> bool {
        self.tracker.has_news(self.key)
    }

    pub fn trial(&self) -> Trial {
        let earlier = self.tracker.trial_of(self.key).filter(|trial| trial.is_shadow == self.is_shadow);
        earlier.unwrap_or_else(|| Trial::new(self.is_shadow, self.was_failing))
    }

    /// Adds a run to the key's trial. It returns that if the key now fails, for [`judge_failure`](Self::judge_failure).
    pub fn add(&self, run: TrialRun, differs: bool) -> Option<Trial> {
        let mut trial = self.trial();
        trial.differs |= differs;
        let must_judge = trial.add(run);
        self.tracker.set_trial(self.key, &self.candidate.attempt, Some(trial));
        must_judge.then_some(trial)
    }

    /// Counts a failing key as a new failure if the old version's dry run has succeeded.
    ///
    /// `ending` is from [`describe_outcome`]. A key that cannot be judged now stays undecided, and so runs again.
    pub async fn judge_failure(&self, mut trial: Trial, ending: &str, old: &DryReconcile) {
        let old_succeeds = match self.classify(&old.outcome, &old.summary) {
            TrialRun::Succeeded | TrialRun::AwaitsJob => true,
            // It has only missed what the new version has missed too, or would have.
            TrialRun::MetOutage => true,
            // It may only have missed a real response, so its last real run has to tell.
            TrialRun::Failed { .. } => old.has_guessed() && !trial.was_failing,
            TrialRun::Conflicted if trial.is_out_of_patience() => false,
            TrialRun::Conflicted | TrialRun::Unfinished | TrialRun::Withheld => return,
        };
        if old_succeeds {
            // The old version may have been given another input than the one on which the new one failed.
            if self.is_woken() {
                return;
            }
            let message = format!("only the new version would {ending}");
            let evidence = Evidence { key: self.key.shown(), message };
            if let Err(error) = count_finding(self.hub, self.candidate, Finding::NewFailure, evidence).await {
                return log_key!(warn, self.key, error = error.message, "cannot count a new failure; retrying");
            }
            trial.is_counted = true;
        }
        trial.state = TrialState::Done;
        self.tracker.set_trial(self.key, &self.candidate.attempt, Some(trial));
    }
}
