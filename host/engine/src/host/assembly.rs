//! Builds the parts that every host has, and hands each of them the others that it needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{Error, Reason, Result};
use oarlock_kube::api::Resource;
use oarlock_kube::cache::{Cache, WatchSpec};
use oarlock_kube::clusters::{Cluster, Clusters};
use tokio::task::JoinSet;

use super::layout::HubLayout;
use super::settings;
use crate::config::{LivePolicy, Policy};
use crate::endpoints::Endpoints;
use crate::gateway::{Gateway, GatewayParts};
use crate::helm::Helm;
use crate::history::History;
use crate::members::MemberRegistry;
use crate::metrics::Metrics;
use crate::plugin_objects::LoadStates;
use crate::plugins::LoadedPlugins;
use crate::probes::Probes;
use crate::replicas::Shards;
use crate::state::StateDir;
use crate::tracking::{Key, Tracker};
use crate::workers::{Capacities, Drains, Reporter, SourceFactory, SourceSync, Surveys, Workers};

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);

pub struct HostOptions<'a> {
    pub hub: Arc<Cluster>,
    pub policy: Policy,
    pub layout: &'a HubLayout,
    /// False with `--local`.
    pub has_members: bool,
    pub shards: Shards,
    pub state: &'a StateDir,
    pub probes: Arc<Probes>,
}

/// A host that follows the hub and its members, and can answer host calls. It runs no key until it is told to.
///
/// Only this module's code sees it whole. Every other part is given just what it uses.
pub struct Host {
    pub policy: LivePolicy,
    pub clusters: Arc<Clusters>,
    pub cache: Arc<Cache>,
    pub tracker: Arc<Tracker>,
    pub shards: Arc<Shards>,
    /// None with `--local`.
    pub registry: Option<Arc<MemberRegistry>>,
    pub gateway: Arc<Gateway>,
    pub plugins: Arc<LoadedPlugins>,
    pub(super) load_states: Arc<LoadStates>,
    pub history: Arc<History>,
    pub metrics: Arc<Metrics>,
    helm: Arc<Helm<Key>>,
    capacities: Arc<Capacities>,
}

impl Host {
    /// Builds a host, and adds its background work to `tasks`. Dropping those stops it.
    pub fn start(options: HostOptions, tasks: &mut JoinSet<()>) -> Result<Self> {
        let HostOptions { hub, mut policy, layout, has_members, shards, state, probes } = options;
        if let Some(name) = &layout.settings {
            let unread = Error::unavailable(Reason::NotSynced, format!("the ConfigMap {name} has not been read yet"));
            policy.settings = Some(Err(unread));
        }
        let policy = LivePolicy::new(policy);
        let shards = Arc::new(shards);
        let metrics = Arc::new(Metrics::default());
        let capacities = Arc::new(Capacities::default());
        let tracker = Arc::new(Tracker::new({
            let capacities = capacities.clone();
            move |group| capacities.of(group)
        }));
        let clusters = Arc::new(Clusters::new(hub, tracker.clone()));
        let cache = Arc::new(Cache::new(tracker.clone()));
        let helm = Arc::new(Helm::new(policy.clone(), state.join("charts"), {
            let tracker = tracker.clone();
            move |key| tracker.wake(key, "a Helm job ended")
        }));
        let open_registry = || {
            MemberRegistry::new(
                &layout.system_namespace,
                clusters.clone(),
                cache.clone(),
                policy.clone(),
                shards.clone(),
            )
        };
        let registry = has_members.then(open_registry).transpose()?;
        let gateway = Arc::new(Gateway::new(GatewayParts {
            clusters: clusters.clone(),
            cache: cache.clone(),
            tracker: tracker.clone(),
            registry: registry.clone(),
            helm: helm.clone(),
            endpoints: Endpoints::new(clusters.hub.clone(), cache.clone(), &layout.system_namespace),
            policy: policy.clone(),
            metrics: metrics.clone(),
        }));
        let host = Self {
            policy,
            clusters,
            cache,
            tracker,
            shards,
            registry,
            gateway,
            plugins: Arc::default(),
            load_states: Arc::default(),
            history: Arc::default(),
            metrics,
            helm,
            capacities,
        };
        host.follow_hub(layout, tasks)?;
        tasks.spawn(host.housekeeping(probes));
        Ok(host)
    }

    /// Starts to reconcile the keys of whatever is put into `plugins`.
    pub fn start_workers(&self, tasks: &mut JoinSet<()>) -> Arc<Workers> {
        let sync = SourceSync {
            factory: self.source_factory(),
            plugins: self.plugins.clone(),
            clusters: self.clusters.clone(),
            tracker: self.tracker.clone(),
            capacities: self.capacities.clone(),
            helm: self.helm.clone(),
            metrics: self.metrics.clone(),
            policy: self.policy.clone(),
        };
        let reporter = Reporter {
            tracker: self.tracker.clone(),
            history: self.history.clone(),
            metrics: self.metrics.clone(),
            policy: self.policy.clone(),
        };
        let workers = Arc::new(Workers::new(
            self.clusters.hub.clone(),
            self.gateway.clone(),
            self.shards.clone(),
            self.helm.clone(),
            reporter,
        ));
        tasks.spawn(sync.follow());
        let (tracker, clusters, shards) = (self.tracker.clone(), self.clusters.clone(), self.shards.clone());
        tasks.spawn(Surveys { tracker, clusters, shards }.follow());
        if let Some(registry) = self.registry.clone() {
            let (clusters, plugins, tracker) = (self.clusters.clone(), self.plugins.clone(), self.tracker.clone());
            let (shards, policy) = (self.shards.clone(), self.policy.clone());
            tasks.spawn(Drains { registry, clusters, plugins, tracker, shards, policy }.follow());
        }
        tasks.spawn(workers.clone().dispatch(self.policy.current().config.workers.total));
        workers
    }

    pub fn source_factory(&self) -> SourceFactory {
        SourceFactory {
            clusters: self.clusters.clone(),
            cache: self.cache.clone(),
            gateway: self.gateway.clone(),
            shards: self.shards.clone(),
        }
    }

    /// Starts to follow the hub's health, and the host's own objects on it.
    fn follow_hub(&self, layout: &HubLayout, tasks: &mut JoinSet<()>) -> Result<()> {
        tasks.spawn(self.clusters.clone().watch_hub());
        if let Some(registry) = &self.registry {
            tasks.spawn(registry.clone().follow());
        } else {
            self.clusters.set_complete(Ok(()));
            self.policy.set_secret_namespaces(BTreeSet::new());
        }
        if let Some(name) = &layout.settings {
            let spec = WatchSpec::object(name.namespace(), name.name());
            let watch = self.cache.watch(&self.clusters.hub, &Resource::known("v1", "configmaps"), spec)?;
            tasks.spawn(settings::follow(watch, name.clone(), self.policy.clone()));
        }
        Ok(())
    }

    /// Frees what is no longer needed, every second. It takes the main locks, so its heartbeat shows that none is
    /// stuck.
    fn housekeeping(&self, probes: Arc<Probes>) -> impl Future<Output = ()> + use<> {
        let policy = self.policy.clone();
        let cache = self.cache.clone();
        let tracker = self.tracker.clone();
        let history = self.history.clone();
        let gateway = self.gateway.clone();
        async move {
            loop {
                tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
                let policy = policy.current();
                cache.stop_idle(policy.config.watch_linger.0);
                // A long round is no stuck one.
                tracker.tidy(&cache, || probes.beat()).await;
                history.shrink_to(policy.config.history);
                gateway.tidy();
                probes.beat();
            }
        }
    }
}
