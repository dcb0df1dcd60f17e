//! The parts of the host that views are made from.

use std::sync::Arc;

use oarlock_kube::cache::Cache;
use oarlock_kube::clusters::Clusters;
use tokio::sync::watch;

use super::view::Warning;
use crate::config::LivePolicy;
use crate::gateway::Accounts;
use crate::history::History;
use crate::metrics::Metrics;
use crate::plugin_objects::LoadStates;
use crate::plugins::LoadedPlugins;
use crate::replicas::Shards;
use crate::tracking::Tracker;

/// Reads a running host, and changes nothing. Its methods, in a file for each view, build the types of `view`.
pub struct Inspector {
    pub clusters: Arc<Clusters>,
    pub cache: Arc<Cache>,
    pub tracker: Arc<Tracker>,
    pub shards: Arc<Shards>,
    pub plugins: Arc<LoadedPlugins>,
    pub(crate) load_states: Arc<LoadStates>,
    pub history: Arc<History>,
    pub metrics: Arc<Metrics>,
    pub policy: LivePolicy,
    pub accounts: Arc<Accounts>,
    /// Whether the host shares its work with others through Leases.
    pub is_replica: bool,
    pub warnings: watch::Receiver<Vec<Warning>>,
}
