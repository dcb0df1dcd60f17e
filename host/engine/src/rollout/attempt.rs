//! What one replica keeps in memory of an active rollout. Losing it only makes keys run again.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oarlock_common::ClusterName;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::status::{Difference, MAX_SHOWN, Progress};
use crate::replicas::Shard;

/// One rollout of one Plugin object.
#[derive(Clone, PartialEq)]
pub struct AttemptId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub number: i64,
}

#[derive(Default)]
pub struct Attempt {
    is_withdrawn: AtomicBool,
    differences: Mutex<Vec<Difference>>,
    pub survey: Mutex<Option<Survey>>,
    /// Held while a finding is written to the object, so that this replica's do not conflict with each other.
    pub counting: tokio::sync::Mutex<()>,
}

/// The result of one pass over a plugin's keys in the shards that were held.
#[derive(Clone)]
pub struct Survey {
    pub held: Vec<Shard>,
    /// That of the `spec` whose steps it followed.
    pub generation: i64,
    pub progress: Progress,
    pub clusters: BTreeMap<ClusterName, KeyCounts>,
}

/// How many keys each version runs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct KeyCounts {
    pub old: u64,
    pub new: u64,
}

impl Attempt {
    /// Has the new version start no more reconciles, and send no more changes from those that run.
    pub fn withdraw(&self) {
        self.is_withdrawn.store(true, Relaxed);
    }

    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Relaxed)
    }

    /// Keeps the differences of the first few keys.
    pub fn add_difference(&self, difference: Difference) {
        let mut differences = self.differences.lock();
        if differences.len() < MAX_SHOWN && differences.iter().all(|kept| kept.key != difference.key) {
            differences.push(difference);
        }
    }

    pub fn differences(&self) -> Vec<Difference> {
        self.differences.lock().clone()
    }
}
