//! What all sessions share.

use std::sync::Arc;

use oarlock_kube::cache::Cache;
use oarlock_kube::clusters::Clusters;
use tokio::sync::Semaphore;

use super::account::Accounts;
use super::recently_seen::RecentlySeen;
use crate::config::LivePolicy;
use crate::endpoints::Endpoints;
use crate::helm::Helm;
use crate::members::MemberRegistry;
use crate::metrics::Metrics;
use crate::tracking::{Key, Tracker};

/// How many old versions may be dry-run while a new version's instance waits for them.
pub const MAX_SECOND_INSTANCES: usize = 8;

/// The parts of the host that plugins' calls can reach. Only this module's code can get at them from here.
pub struct Gateway {
    pub(super) clusters: Arc<Clusters>,
    pub(super) cache: Arc<Cache>,
    pub(super) tracker: Arc<Tracker>,
    /// None with `--local`.
    pub(super) registry: Option<Arc<MemberRegistry>>,
    pub(super) helm: Arc<Helm<Key>>,
    pub(super) endpoints: Endpoints,
    pub(super) policy: LivePolicy,
    pub(super) metrics: Arc<Metrics>,
    pub accounts: Arc<Accounts>,
    pub(super) recent_events: RecentlySeen,
    pub(super) recent_warnings: RecentlySeen,
    pub(super) second_instances: Semaphore,
}

/// What a [`Gateway`] is made from.
pub struct GatewayParts {
    pub clusters: Arc<Clusters>,
    pub cache: Arc<Cache>,
    pub tracker: Arc<Tracker>,
    pub registry: Option<Arc<MemberRegistry>>,
    pub helm: Arc<Helm<Key>>,
    pub endpoints: Endpoints,
    pub policy: LivePolicy,
    pub metrics: Arc<Metrics>,
}

impl Gateway {
    pub fn new(
        GatewayParts { clusters, cache, tracker, registry, helm, endpoints, policy, metrics }: GatewayParts,
    ) -> Self {
        Self {
            accounts: Arc::new(Accounts::new(policy.clone())),
            clusters,
            cache,
            tracker,
            registry,
            helm,
            endpoints,
            policy,
            metrics,
            recent_events: RecentlySeen::default(),
            recent_warnings: RecentlySeen::default(),
            second_instances: Semaphore::new(MAX_SECOND_INSTANCES),
        }
    }

    /// Forgets the Events and warnings that may be repeated by now, and checks the discovered kinds that are due.
    pub fn tidy(&self) {
        self.endpoints.tidy(&self.policy.current().config);
        for account in self.accounts.all() {
            account.kind_polls.start_checks(&self.tracker);
        }
        self.recent_events.forget_old();
        self.recent_warnings.forget_old();
    }
}
