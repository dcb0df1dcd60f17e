//! Has each plugin that is being rolled out surveyed again and again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{Owner, task};
use oarlock_kube::clusters::Clusters;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::survey::{Earlier, survey};
use crate::replicas::Shards;
use crate::tracking::Tracker;

/// The pause between two rounds is this, and several times the time of a round.
const PAUSE: Duration = Duration::from_millis(200);
const PAUSE_FACTOR: u32 = 5;

pub struct Surveys {
    pub tracker: Arc<Tracker>,
    pub clusters: Arc<Clusters>,
    pub shards: Arc<Shards>,
}

impl Surveys {
    /// Each owner has a task of its own, so that a tenant's many keys delay no other's steps.
    pub async fn follow(self) {
        let (surveys, mut tasks) = (Arc::new(self), HashMap::new());
        loop {
            surveys.tracker.stages_changed.notified().await;
            let owners =
                HashSet::<_>::from_iter(surveys.tracker.stages().iter().map(|it| it.candidate.revision.owner.clone()));
            tasks.retain(|owner, _| owners.contains(owner));
            for owner in owners {
                let start =
                    || AbortOnDropHandle::new(task::spawn_essential(surveys.clone().follow_owner(owner.clone())));
                tasks.entry(owner.clone()).or_insert_with(start);
            }
        }
    }

    async fn follow_owner(self: Arc<Self>, owner: Owner) {
        let mut all_earlier = HashMap::<Arc<str>, Earlier>::new();
        loop {
            let started = Instant::now();
            let mut before = std::mem::take(&mut all_earlier);
            for stage in self.tracker.stages().into_iter().filter(|stage| stage.candidate.revision.owner == owner) {
                let plugin = stage.candidate.revision.plugin.clone();
                let earlier = survey(&self.tracker, &self.clusters, &self.shards, stage, before.remove(&plugin)).await;
                all_earlier.extend(earlier.map(|earlier| (plugin, earlier)));
            }
            tokio::time::sleep(PAUSE + started.elapsed() * PAUSE_FACTOR).await;
        }
    }
}
