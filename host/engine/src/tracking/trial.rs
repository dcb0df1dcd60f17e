//! How a plugin's new version has fared on one key.

use tokio::time::Instant;

/// A key counts as failing after this many failures in a row.
const FAILURES_IN_A_ROW: u32 = 3;
/// A fault that has outlasted this many runs, which back off for seconds, is not one that passes by itself.
const PATIENCE: u32 = 6;

#[derive(Clone, Copy)]
pub struct Trial {
    /// Whether its runs were those of a shadow step.
    pub is_shadow: bool,
    /// Whether the key was failing before the new version first ran it.
    pub was_failing: bool,
    pub state: TrialState,
    /// The runs since it last succeeded, and when the latest ended.
    pub tries: u32,
    pub tried_at: Instant,
    /// Whether a shadow run has differed from the old version's.
    pub differs: bool,
    /// Whether it has been counted as a new failure.
    pub is_counted: bool,
    failures: u32,
    conflicts: u32,
    /// Runs in a row of which a change was withheld.
    withheld: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialState {
    Undecided,
    AwaitsJob,
    /// Its latest run met an outage.
    Unreachable,
    /// It has succeeded, or its failure has been judged.
    Done,
}

/// What one run says about the new version.
#[derive(Clone, Copy, PartialEq)]
pub enum TrialRun {
    Succeeded,
    Failed {
        is_terminal: bool,
    },
    /// It failed over a conflict, although nothing that it had read has changed.
    Conflicted,
    /// Nothing yet, as when a watch has not synced or a request was throttled.
    Unfinished,
    /// One of its changes was not sent, because it could not be compared.
    Withheld,
    AwaitsJob,
    /// It failed over a member that is not ready.
    MetOutage,
}

impl Trial {
    pub fn new(is_shadow: bool, was_failing: bool) -> Self {
        Self {
            is_shadow,
            was_failing,
            state: TrialState::Undecided,
            tries: 0,
            tried_at: Instant::now(),
            differs: false,
            is_counted: false,
            failures: 0,
            conflicts: 0,
            withheld: 0,
        }
    }

    /// Whether what has kept the key from succeeding has to be taken as lasting.
    pub fn is_out_of_patience(&self) -> bool {
        self.tries >= PATIENCE
    }

    /// Likewise for what has kept its changes from being compared.
    pub fn has_withheld_long(&self) -> bool {
        self.withheld >= PATIENCE
    }

    /// Takes in a run, and returns whether the key now fails in a way that must be judged.
    pub fn add(&mut self, run: TrialRun) -> bool {
        self.tries = self.tries.saturating_add((run != TrialRun::AwaitsJob).into());
        self.conflicts = self.conflicts.saturating_add((run == TrialRun::Conflicted).into());
        self.withheld = if run == TrialRun::Withheld { self.withheld.saturating_add(1) } else { 0 };
        self.tried_at = Instant::now();
        let failures = match run {
            TrialRun::Failed { is_terminal: false } => 1,
            TrialRun::Failed { is_terminal: true } => FAILURES_IN_A_ROW,
            TrialRun::Conflicted if self.conflicts >= PATIENCE => FAILURES_IN_A_ROW,
            _ => 0,
        };
        // One that was judged on its way to this failure stays done, and is judged again.
        let is_judged = self.state == TrialState::Done && (failures == 0 || self.failures >= FAILURES_IN_A_ROW);
        self.failures = self.failures.saturating_add(failures);
        self.state = match run {
            TrialRun::Succeeded => {
                (self.tries, self.failures, self.conflicts) = (0, 0, 0);
                TrialState::Done
            }
            _ if is_judged || self.is_counted => TrialState::Done,
            TrialRun::AwaitsJob => TrialState::AwaitsJob,
            TrialRun::MetOutage => TrialState::Unreachable,
            _ => TrialState::Undecided,
        };
        failures > 0 && self.failures >= FAILURES_IN_A_ROW && !self.is_counted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each run. In the result, `!` stands for a run that must be judged.
    fn states(runs: &str) -> String {
        let mut trial = Trial::new(false, false);
        let step = |letter| {
            let run = match letter {
                's' => TrialRun::Succeeded,
                'f' | 't' => TrialRun::Failed { is_terminal: letter == 't' },
                'c' => TrialRun::Conflicted,
                'o' => TrialRun::MetOutage,
                _ => TrialRun::Unfinished,
            };
            match (trial.add(run), trial.state) {
                (true, _) => '!',
                (_, TrialState::Undecided | TrialState::AwaitsJob) => '?',
                (_, TrialState::Unreachable) => 'o',
                (_, TrialState::Done) => '.',
            }
        };
        runs.chars().map(step).collect()
    }

    #[test]
    fn only_three_failures_in_a_row_or_a_terminal_one_are_judged_and_an_outage_neither_counts_nor_passes() {
        assert_eq!(states("ffsfff"), "??.??!");
        assert_eq!(states("ooofuofof"), "ooo??o?o!");
        assert_eq!(states("sout"), "...!");
    }

    #[test]
    fn a_conflict_is_a_failure_only_if_it_lasts() {
        assert_eq!(states("cccccscccccc"), "?????......!");
    }
}
