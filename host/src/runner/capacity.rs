//! How many keys of each group may run at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::config::Workers;
use crate::gateway::Accounts;
use crate::plugins::{Plugin, Running};
use crate::scheduler::Group;

/// After this many crashes in a row, a plugin runs one key at a time.
pub const CRASHES_BEFORE_BACKOFF: u32 = 5;

#[derive(Default)]
pub struct Capacities(RwLock<Table>);

#[derive(Default)]
struct Table {
    workers: Workers,
    concurrency: HashMap<Group, usize>,
    plugins: HashMap<Arc<str>, Arc<Plugin>>,
}

impl Capacities {
    pub fn set(&self, workers: Workers, running: &Running) {
        let concurrency =
            running.values().map(|plugin| (Accounts::holder(plugin), plugin.terms().limits.concurrency)).collect();
        *self.0.write() = Table { workers, concurrency, plugins: running.clone().into_iter().collect() };
    }

    pub fn of(&self, group: &Group) -> usize {
        let table = self.0.read();
        let is_crashing = |plugin: &Arc<Plugin>| plugin.crashes.load(Relaxed) >= CRASHES_BEFORE_BACKOFF;
        match group {
            Group::Cluster { name, .. } => table.workers.share(name),
            Group::PluginOnCluster { plugin, cluster } => {
                let concurrency =
                    table.plugins.get(plugin).and_then(|plugin| table.concurrency.get(&Accounts::holder(plugin)));
                table.workers.plugin_share(cluster, concurrency.copied().unwrap_or(usize::MAX))
            }
            Group::Plugin(id) if table.plugins.get(id).is_some_and(is_crashing) => 1,
            _ => table.concurrency.get(group).copied().unwrap_or(usize::MAX),
        }
    }
}
