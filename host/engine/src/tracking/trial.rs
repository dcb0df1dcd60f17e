//! How a plugin's new version has fared on one key.

use tokio::time::Instant;

/// A key counts as failing after this many failures in a row.
const FAILURES_IN_A_ROW: u32 = 3;

#[derive(Clone, Copy)]
pub struct Trial {
    /// Whether its runs were those of a shadow step.
    pub is_shadow: bool,
    pub state: TrialState,
    /// Runs in a row that have decided nothing, and when the latest ended.
    pub tries: u32,
    pub tried_at: Instant,
    /// Whether a shadow run has differed from the old version's.
    pub differs: bool,
    /// Whether it has been counted as a new failure.
    pub is_counted: bool,
    failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrialState {
    Undecided,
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
    /// Nothing yet: it lost a race, or waits for a Helm job.
    Unfinished,
    MetOutage,
}

impl Trial {
    pub fn new(is_shadow: bool) -> Self {
        let (state, tried_at) = (TrialState::Undecided, Instant::now());
        Self { is_shadow, state, tries: 0, tried_at, differs: false, is_counted: false, failures: 0 }
    }

    /// Takes in a run, and returns whether the key now fails in a way that must be judged.
    pub fn add(&mut self, run: TrialRun) -> bool {
        let is_done = self.state == TrialState::Done;
        (self.tries, self.tried_at) = (if is_done { 0 } else { self.tries.saturating_add(1) }, Instant::now());
        match run {
            TrialRun::Succeeded => (self.state, self.failures) = (TrialState::Done, 0),
            TrialRun::Unfinished | TrialRun::MetOutage if is_done => {}
            TrialRun::Unfinished => self.state = TrialState::Undecided,
            TrialRun::MetOutage => self.state = TrialState::Unreachable,
            TrialRun::Failed { .. } if self.is_counted => self.state = TrialState::Done,
            TrialRun::Failed { is_terminal } => {
                if self.failures < FAILURES_IN_A_ROW {
                    self.state = TrialState::Undecided;
                }
                self.failures = if is_terminal { FAILURES_IN_A_ROW } else { self.failures.saturating_add(1) };
                return self.failures >= FAILURES_IN_A_ROW;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each run. In the result, `!` stands for a run that must be judged.
    fn states(runs: &str) -> String {
        let mut trial = Trial::new(false);
        let step = |letter| {
            let run = match letter {
                's' => TrialRun::Succeeded,
                'f' | 't' => TrialRun::Failed { is_terminal: letter == 't' },
                'o' => TrialRun::MetOutage,
                _ => TrialRun::Unfinished,
            };
            match (trial.add(run), trial.state) {
                (true, _) => '!',
                (_, TrialState::Undecided) => '?',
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
}
