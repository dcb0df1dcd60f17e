//! Dry-runs both versions of a plugin on one key, and notes where they differ.

use std::collections::BTreeSet;

use oarlock_common::{Reservation, Result};

use super::report::Reporter;
use super::trials::{Judge, describe_outcome};
use crate::gateway::{DryReconcile, Effect, ExpectedChanges, KeyClient};
use crate::rollout::Difference;
use crate::tracking::{Key, Source, TrialRun};

/// How many lines say how the versions differ on one key.
const MAX_DETAILS: usize = 4;

pub struct Shadow<'a> {
    pub judge: Judge<'a>,
    pub reporter: &'a Reporter,
    /// Each dry run gets a client that shares this one's memory.
    pub client: KeyClient,
    /// None if the old version does not have this key.
    pub old: Option<&'a Source>,
    pub new: &'a Source,
    pub previous: &'a [u8],
}

impl Shadow<'_> {
    /// Returns the keys that the new version would wake.
    pub async fn run(self) -> Vec<(Key, Reservation)> {
        let key = self.judge.key;
        let mut old = self.dry_run(self.old, 0).await;
        let started = self.reporter.start(key, &self.new.revision);
        let mut new = self.dry_run(Some(self.new), started.log_bytes()).await;
        let details = self.compare(&mut old, &new).await.ok().flatten();

        let run = match self.judge.classify(&new.outcome, &new.summary) {
            TrialRun::Failed { .. } if new.has_guessed() => TrialRun::Succeeded,
            run => run,
        };
        let run = if details.is_none() && run == TrialRun::Succeeded { TrialRun::Unfinished } else { run };
        let details = details.unwrap_or_default();
        let failing = self.judge.add(run, !details.is_empty());
        let ending = describe_outcome(&new.outcome, &new.call_log, &new.summary);
        let enqueued = std::mem::take(&mut new.enqueued);
        if !details.is_empty() {
            self.judge.candidate.attempt.add_difference(Difference { key: key.shown(), details });
            self.reporter.record_shadow_run(started, new);
        }
        if let Some(trial) = failing {
            self.judge.judge_failure(trial, &ending, &old).await;
        }
        enqueued
    }

    async fn dry_run(&self, source: Option<&Source>, log_bytes: usize) -> DryReconcile {
        let Some(source) = source else { return DryReconcile::of_nothing() };
        let client = self.client.for_comparing(&source.revision);
        client.dry_reconcile(source, self.previous, Default::default(), log_bytes).await
    }

    /// How the versions differ. None if that cannot be told now.
    ///
    /// A difference is confirmed by a second dry run of the old version, which replaces `old`. That shows which values
    /// vary by themselves, and whether things have changed in between.
    async fn compare(&self, old: &mut DryReconcile, new: &DryReconcile) -> Result<Option<Vec<String>>> {
        let may_pass = |run: &DryReconcile| run.is_inconclusive() && run.outcome.error().is_some();
        if (may_pass(old) || may_pass(new)) && (self.judge.is_woken() || !self.judge.trial().is_out_of_patience()) {
            return Ok(None);
        }
        if self.differences(&[old], new).await?.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let first = std::mem::replace(old, self.dry_run(self.old, 0).await);
        let subjects = |run: &DryReconcile| BTreeSet::from_iter(run.planned.iter().map(|it| it.subject.clone()));
        let is_steady =
            subjects(&first) == subjects(old) && first.outcome.name() == old.outcome.name() && !self.judge.is_woken();
        if is_steady { self.differences(&[&first, old], new).await.map(Some) } else { Ok(None) }
    }

    /// `of_old` has the old version's dry runs, the latest last.
    async fn differences(&self, of_old: &[&DryReconcile], new: &DryReconcile) -> Result<Vec<String>> {
        let [mut by_old, mut by_new] = [(); 2].map(|()| ExpectedChanges::new(self.client.memory()));
        for run in of_old {
            by_old.add(&run.planned).await?;
        }
        by_new.add(&new.planned).await?;
        by_new.vary_as(&by_old);

        let old = of_old[of_old.len() - 1];
        // What one version has read from a Secret may be in an object that the other one changes.
        let hides_values = of_old.iter().chain([&new]).any(|run| run.call_log.has_touched_secret());
        let mut details = Vec::new();
        for (version, run, other, by_other) in [("new", new, old, &mut by_old), ("old", old, new, &mut by_new)] {
            if run.outcome.name() != other.outcome.name() {
                let ending = describe_outcome(&run.outcome, &run.call_log, &run.summary);
                details.push(format!("the {version} version would {ending}"));
            }
            for change in run.planned.iter().filter(|change| change.effect != Effect::Nothing) {
                if by_other.take(change) {
                    continue;
                }
                let described = change.describe(|field| {
                    let shown = || if hides_values { field.to_string() } else { field.with_values() };
                    (!by_other.has_field(change, field)).then(shown)
                });
                details.push(format!("only the {version} version would {described}"));
            }
        }
        if details.len() > MAX_DETAILS + 1 {
            let more = details.drain(MAX_DETAILS..).count();
            details.push(format!("and {more} more"));
        }
        Ok(details)
    }
}
