//! Builds the answer to `oarlock status`: how each plugin is doing on each cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_common::{ClusterName, Owner};
use oarlock_kube::cache::WatchStatus;
use oarlock_kube::clusters::Health;

use super::inspector::Inspector;
use super::{keys, view};
use crate::tracking::Key;

/// The cells of the status table, by plugin and cluster. The hub sorts first.
type Cells = BTreeMap<Arc<str>, BTreeMap<ClusterName, view::Cell>>;

impl Inspector {
    pub(super) fn status(&self) -> view::Status {
        let held: Vec<u32> = self.shards.changes().borrow().keys().copied().collect();
        let describe_cluster = |name: ClusterName, health: &Health| view::Cluster {
            name: name.to_string(),
            ready: health.ready,
            reason: health.reason.to_string(),
            message: health.message.clone(),
            held: match &name {
                ClusterName::Hub => !held.is_empty(),
                ClusterName::Member(member) => held.contains(&self.shards.of(member)),
            },
        };
        let mut clusters = vec![describe_cluster(ClusterName::Hub, &self.clusters.hub.health())];
        clusters.extend(
            self.clusters.members().iter().map(|member| describe_cluster(member.cluster_name(), &member.health)),
        );
        let loading = self.plugins.loading().into_iter().map(|load| view::Loading {
            file: load.file.clone(),
            stage: load.stage(),
            seconds: load.elapsed().as_secs_f64(),
        });
        let (mut cells, mut rollouts) = (self.cells(), self.rollouts());
        let plugins = self.plugins.revisions().into_iter().map(|revision| view::Plugin {
            name: revision.plugin.to_string(),
            version: revision.manifest.version.to_string(),
            digest: revision.digest.clone(),
            paused: revision.config().paused,
            clusters: cells.remove(&revision.plugin).unwrap_or_default().into_values().collect(),
            rollout: rollouts.remove(&revision.plugin),
        });
        view::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            clusters,
            shards: self.is_replica.then_some(view::Shards { count: self.shards.count, held }),
            plugins: plugins.collect(),
            refused: self.refusals().into_iter().map(|(_, refusal)| refusal).collect(),
            warnings: self.warnings.borrow().clone(),
            loading: loading.collect(),
        }
    }

    /// Each edit of the configuration, file and object that is refused, with its owner.
    pub(super) fn refusals(&self) -> Vec<(Owner, view::Refusal)> {
        let of_configuration = self.policy.refusals().into_iter().map(|(file, error)| {
            (
                Owner::Operator,
                view::Refusal { kind: view::RefusedKind::Configuration, file, error, still_running: None },
            )
        });
        of_configuration.chain(self.plugins.refusals()).collect()
    }

    /// Sums up the watches, the queued keys and the failures of each plugin on each cluster.
    fn cells(&self) -> Cells {
        fn cell_of<'a>(cells: &'a mut Cells, key: &Key) -> Option<&'a mut view::Cell> {
            cells.get_mut(key.plugin())?.get_mut(&key.controller.flow.cluster)
        }
        let tracker = &self.tracker;
        let mut cells = Cells::new();
        for source in tracker.sources() {
            let flow = &source.controller.flow;
            let synced =
                || view::Cell { cluster: flow.cluster.to_string(), sync: "Synced".into(), ..view::Cell::default() };
            let cell = cells.entry(flow.plugin.clone()).or_default().entry(flow.cluster.clone()).or_insert_with(synced);
            match source.problem().map_or_else(|| source.watch.status(), WatchStatus::Failed) {
                WatchStatus::Failed(error) => {
                    cell.sync = error.reason.to_string();
                    cell.sync_message = error.message;
                }
                WatchStatus::Syncing(_) if cell.sync == "Synced" => cell.sync = "Syncing".into(),
                _ => {}
            }
        }
        for stage in tracker.stages() {
            let Some(survey) = stage.candidate.attempt.survey.lock().clone() else { continue };
            for (cluster, cell) in cells.get_mut(&stage.candidate.revision.plugin).into_iter().flatten() {
                cell.versions = Some(survey.clusters.get(cluster).copied().unwrap_or_default());
            }
        }
        tracker.queue.inspect(|key, queue_status| {
            if !queue_status.is_wanted && !queue_status.is_running {
                return;
            }
            if let Some(cell) = cell_of(&mut cells, key) {
                cell.queued += 1;
                cell.oldest_queued_seconds = cell.oldest_queued_seconds.max(queue_status.waited.as_secs_f64());
            }
        });
        let mut failures = tracker.failures();
        failures.sort_by_key(|(_, failure)| std::cmp::Reverse(failure.at));
        for (key, failure) in &failures {
            if let Some(cell) = cell_of(&mut cells, key) {
                cell.failing += 1;
                cell.last_error.get_or_insert_with(|| view::LastError {
                    object: keys::name_of(key),
                    failure: keys::shown(failure),
                });
            }
        }
        cells
    }
}
