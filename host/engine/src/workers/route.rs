//! Which version runs a key this time, and what the other version of a rollout has to do with that.

use std::sync::Arc;

use crate::plugins::Candidate;
use crate::tracking::{Key, KeySources, Source, Tracker};

pub struct Route {
    /// The source whose revision runs it for real. None for a key that only the candidate has, before its step.
    pub real: Option<Arc<Source>>,
    pub judging: Judging,
}

/// In each, `old` is None if the old version does not have the key.
pub enum Judging {
    None,
    /// Both versions are dry-run and compared.
    Shadow {
        candidate: Arc<Candidate>,
        old: Option<Arc<Source>>,
        new: Arc<Source>,
    },
    /// The new version runs it, and is judged against the old one.
    Real {
        candidate: Arc<Candidate>,
        old: Option<Arc<Source>>,
    },
}

impl Route {
    pub fn of(tracker: &Tracker, key: &Key, sources: KeySources) -> Self {
        let Some((new, stage)) = sources.candidate.clone() else {
            return Self { real: sources.stable, judging: Judging::None };
        };
        let (candidate, object) = (stage.candidate.clone(), sources.object(&key.name));
        let has_run_it = tracker.trial_of(key).is_some_and(|trial| !trial.is_shadow);
        let is_real = sources.goes_to_candidate(&key.name, object.as_deref(), has_run_it);
        let lacks_key = |source: &Source| object.as_ref().is_some_and(|object| !source.retain.matches(object));
        let old = sources.stable.clone().filter(|old| !lacks_key(old) || lacks_key(&new));
        if is_real {
            return Self { real: Some(new), judging: Judging::Real { candidate, old } };
        }
        let is_only_old = lacks_key(&new) && old.as_deref().is_some_and(|old| !lacks_key(old));
        if candidate.plan.is_shadowing() && !candidate.attempt.is_withdrawn() && !is_only_old {
            return Self { real: sources.stable, judging: Judging::Shadow { candidate, old, new } };
        }
        // If it comes back to the candidate, it has to run there again.
        tracker.set_trial(key, &candidate.attempt, None);
        Self { real: sources.stable, judging: Judging::None }
    }
}
