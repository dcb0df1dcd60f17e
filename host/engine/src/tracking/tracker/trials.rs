//! What the tracker keeps of rollouts: each plugin's stage, and each key's trial.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use oarlock_common::Pacer;

use super::{Index, Tracker};
use crate::rollout::Attempt;
use crate::tracking::key::Key;
use crate::tracking::key_state::KEY_BYTES;
use crate::tracking::stage::Stage;
use crate::tracking::trial::{Trial, TrialState};

/// Whether a rollout has to look at a key even if no scan of objects finds it.
fn is_followed(key: &Key, trial: &Trial) -> bool {
    trial.state != TrialState::Done || key.controller_name().is_some()
}

pub(super) fn note_in_trial(in_trial: &mut HashMap<Arc<str>, HashSet<Key>>, key: &Key) {
    if let Some(noted) = in_trial.get_mut(key.plugin()) {
        noted.insert(key.clone());
    }
}

impl Tracker {
    pub fn stages(&self) -> Vec<Arc<Stage>> {
        self.index.lock().sources.stages.values().cloned().collect()
    }

    /// Whether something that the key depends on has changed since its run began, other than by its own writes.
    pub fn has_news(&self, key: &Key) -> bool {
        self.index.lock().keys.get(key).is_some_and(|state| state.has_news)
    }

    pub fn trial_of(&self, key: &Key) -> Option<Trial> {
        self.index.lock().keys.get(key)?.trial
    }

    /// It has no effect once the rollout has ended.
    pub fn set_trial(&self, key: &Key, attempt: &Arc<Attempt>, trial: Option<Trial>) {
        let Index { keys, sources, in_trial, .. } = &mut *self.index.lock();
        if sources.is_staged(key.plugin(), attempt) {
            keys.entry(key.clone()).or_default().trial = trial;
            if trial.is_some_and(|trial| is_followed(key, &trial)) {
                note_in_trial(in_trial, key);
            }
        }
    }

    /// A plugin's keys whose trial is open, and those of its controllers that have had one or are queued.
    pub async fn keys_in_trial(&self, plugin: &str) -> HashSet<Key> {
        let noted = self.index.lock().in_trial.get(plugin).cloned().unwrap_or_default();
        let (mut found, mut pacer) = (HashSet::default(), Pacer::default());
        for key in noted {
            pacer.spend(KEY_BYTES).await;
            let Index { keys, in_trial, .. } = &mut *self.index.lock();
            let is_open = match keys.get(&key).and_then(|state| state.trial) {
                Some(trial) => is_followed(&key, &trial),
                None => key.controller_name().is_some() && self.queue.has(&key),
            };
            if is_open {
                found.insert(key);
            } else if let Some(noted) = in_trial.get_mut(plugin) {
                noted.remove(&key);
            }
        }
        found
    }
}
