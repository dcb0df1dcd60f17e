//! Puts the parts together, and runs them until the host is told to stop.

mod capacity;
mod sources;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::cache::Cache;
use crate::clusters::{Cluster, Clusters};
use crate::config::{Config, ConfigFile, LivePolicy};
use crate::gateway::{Accounts, RecentEvents, Services};
use crate::helm::Helm;
use crate::metrics::{self, Metrics};
use crate::plugins::{self, Directory, Loader, Roster};
use crate::probes::Probes;
use crate::registry::Registry;
use crate::sandbox::Sandbox;
use crate::state::StateDir;
use crate::tracking::Tracker;
use capacity::Capacities;
use worker::Workers;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
/// Within the 30 s that Kubernetes waits between SIGTERM and SIGKILL by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

pub struct Setup {
    pub hub: Arc<Cluster>,
    pub plugins: PathBuf,
    pub config_file: ConfigFile,
    pub config: Config,
    pub state: StateDir,
    pub probes: Arc<Probes>,
}

/// `stop` resolves at each signal to stop. After the first, running reconciles may finish.
pub async fn run(setup: Setup, mut stop: impl AsyncFnMut()) -> anyhow::Result<()> {
    let Setup { hub, plugins: plugins_path, config_file, config, state, probes } = setup;
    let total_workers = config.workers.total;
    let (sandbox, policy) = (Arc::new(Sandbox::new(total_workers)?), LivePolicy::new(config));
    let capacities = Arc::new(Capacities::default());
    let services = Arc::new(services(hub, &config_file.system_namespace, &policy, &state, capacities.clone())?);
    let roster = Roster::default();
    probes.serve_metrics(metrics::registry(services.clone(), roster.clone()));
    let loader = Arc::new(Loader {
        sandbox: sandbox.clone(),
        policy: policy.clone(),
        roster: roster.clone(),
        state,
        metrics: services.metrics.clone(),
        tenants_turn: Semaphore::new(1),
    });
    let workers = Arc::new(Workers::new(services.clone(), sandbox, total_workers));

    let mut tasks = JoinSet::new();
    tasks.spawn(services.clusters.clone().watch_hub());
    tasks.spawn(services.registry.clone().follow());
    tasks.spawn(policy.follow(config_file));
    tasks.spawn(plugins::follow_tenants(loader.clone()));
    tasks.spawn(follow_plugins(Directory::new(loader, "", &plugins_path), services.clone(), probes.clone()));
    tasks.spawn(sources::follow(services.clone(), roster, capacities));
    tasks.spawn(keep_house(services, probes.clone()));
    tasks.spawn(workers.clone().dispatch());

    let failure = async {
        while let Some(ended) = tasks.join_next().await {
            ended?;
        }
        Ok::<_, tokio::task::JoinError>(())
    };
    tokio::select! {
        () = stop() => {}
        failed = failure => return failed.context("a part of the host failed"),
    }
    probes.set_ready(false);
    tracing::info!("stopping; running reconciles may finish");
    tokio::select! {
        () = workers.drain() => tracing::info!("stopped"),
        () = tokio::time::sleep(DRAIN_TIMEOUT) => tracing::warn!("stopped with reconciles still running"),
        () = stop() => tracing::warn!("stopped at once by a second signal"),
    }
    Ok(())
}

fn services(
    hub: Arc<Cluster>,
    namespace: &str,
    policy: &LivePolicy,
    state: &StateDir,
    capacities: Arc<Capacities>,
) -> anyhow::Result<Services> {
    let tracker = Arc::new(Tracker::new(move |group| capacities.of(group)));
    let (clusters, cache) = (Arc::new(Clusters::new(hub, tracker.clone())), Arc::new(Cache::new(tracker.clone())));
    let waker = tracker.clone();
    Ok(Services {
        registry: Registry::new(namespace, clusters.clone(), cache.clone(), policy.clone())?,
        helm: Arc::new(Helm::new(policy.clone(), state.join("charts"), move |key| waker.wake(key))),
        policy: policy.clone(),
        metrics: Arc::new(Metrics::default()),
        accounts: Accounts::default(),
        events: RecentEvents::default(),
        clusters,
        cache,
        tracker,
    })
}

/// The host is ready once it has tried the operator's files and read the registry. Members do not count.
async fn follow_plugins(mut directory: Directory, services: Arc<Services>, probes: Arc<Probes>) {
    directory.scan().await;
    let becoming_ready = async {
        let _ = services.policy.changes().wait_for(|policy| policy.secret_namespaces.is_some()).await;
        probes.set_ready(true);
        tracing::info!("ready");
    };
    tokio::join!(becoming_ready, directory.follow());
}

/// It takes the main locks, so its heartbeat also shows that the host is not stuck.
async fn keep_house(services: Arc<Services>, probes: Arc<Probes>) {
    loop {
        tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
        services.cache.stop_idle(services.policy.current().config.watch_linger.0);
        services.tracker.tidy(&services.cache);
        services.events.forget_old();
        probes.beat();
    }
}
