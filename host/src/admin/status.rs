//! Plugins by clusters.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Host, keys, view};
use crate::cache::Status;
use crate::clusters::{HUB, Health, display_name};
use crate::gateway::Services;
use crate::tracking::Key;

/// By plugin and cluster. The hub's empty name sorts first.
type Cells = BTreeMap<Arc<str>, BTreeMap<Arc<str>, view::Cell>>;

impl Host {
    pub(super) fn status(&self) -> view::Status {
        let Services { clusters, shards, .. } = &*self.services;
        let held: Vec<u32> = shards.changes().borrow().keys().copied().collect();
        let cluster = |name: &str, health: &Health| view::Cluster {
            name: display_name(name).into(),
            ready: health.ready,
            reason: health.reason.into(),
            message: health.message.clone(),
            held: if name == HUB { !held.is_empty() } else { held.contains(&shards.of(name)) },
        };
        let members = clusters.members();
        let all = [cluster(HUB, &clusters.hub.health())]
            .into_iter()
            .chain(members.iter().map(|member| cluster(&member.name, &member.health)));
        let mut cells = self.cells();
        let plugins = self.loader.roster.all().into_values().map(|plugin| view::Plugin {
            name: plugin.id.to_string(),
            version: plugin.manifest.version.to_string(),
            digest: plugin.digest.clone(),
            paused: plugin.terms().paused,
            clusters: cells.remove(&plugin.id).unwrap_or_default().into_values().collect(),
        });
        view::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            clusters: all.collect(),
            shards: self.is_replica.then_some(view::Shards { count: shards.count, held }),
            plugins: plugins.collect(),
            refused: self.loader.refusals.lock().values().flatten().cloned().collect(),
        }
    }

    fn cells(&self) -> Cells {
        fn cell_of<'a>(cells: &'a mut Cells, key: &Key) -> Option<&'a mut view::Cell> {
            cells.get_mut(key.plugin())?.get_mut(&key.origin.lane.cluster)
        }
        let (tracker, mut cells) = (&self.services.tracker, Cells::new());
        for source in tracker.sources() {
            let lane = &source.origin.lane;
            let synced = || view::Cell {
                cluster: display_name(&lane.cluster).into(),
                sync: "Synced".into(),
                ..view::Cell::default()
            };
            let cell = cells.entry(lane.plugin.clone()).or_default().entry(lane.cluster.clone()).or_insert_with(synced);
            match source.watch.status() {
                Status::Failed(fault) => (cell.sync, cell.sync_message) = (fault.reason.into(), fault.message),
                Status::Syncing(_) if cell.sync == "Synced" => cell.sync = "Syncing".into(),
                _ => {}
            }
        }
        tracker.queue.survey(|key, standing| {
            if let Some(cell) = cell_of(&mut cells, key).filter(|_| standing.is_wanted || standing.is_running) {
                cell.queued += 1;
                cell.oldest_queued_seconds = cell.oldest_queued_seconds.max(standing.waited.as_secs_f64());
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
