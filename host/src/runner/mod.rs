//! Puts the parts together, and runs them until the host is told to stop.

mod capacity;
mod oversight;
pub mod rehearsal;
mod report;
mod sources;
mod worker;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::FutureExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::api::{ObjectName, Resource};
use crate::cache::{Cache, Scope};
use crate::clusters::{Cluster, Clusters};
use crate::config::{ConfigFile, LivePolicy, Policy, settings};
use crate::fault::Fault;
use crate::gateway::{Accounts, RecentEvents, Services};
use crate::helm::Helm;
use crate::history::History;
use crate::metrics::{self, Metrics};
use crate::plugins::{self, Directory, Loader};
use crate::probes::Probes;
use crate::registry::{Registry, adoption};
use crate::replicas::{Elector, Shards};
use crate::sandbox::Sandbox;
use crate::state::StateDir;
use crate::tracking::Tracker;
use crate::{admin, admission};
use capacity::Capacities;
use worker::Workers;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(1);
/// Within the 30 s that Kubernetes waits between SIGTERM and SIGKILL by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(27);
/// The API server goes on calling a pod until its Service's endpoints have caught up.
const ENDPOINT_LAG: Duration = Duration::from_secs(5);

/// Where the host's own objects are on the hub.
pub struct Layout {
    pub system_namespace: String,
    /// Where other tools' cluster Secrets are adopted from. It includes the system namespace.
    pub secret_namespaces: BTreeSet<String>,
    pub settings: Option<ObjectName>,
}

impl Layout {
    pub fn own_namespaces(&self) -> BTreeSet<String> {
        self.secret_namespaces.iter().cloned().chain(self.settings.iter().map(|name| name.namespace().into())).collect()
    }
}

pub struct Election {
    pub shards: u32,
    pub lease_duration: Duration,
    /// A second connection, for the Leases.
    pub hub: Arc<Cluster>,
}

pub struct Setup {
    pub hub: Arc<Cluster>,
    pub plugins: PathBuf,
    pub config_file: ConfigFile,
    pub policy: Policy,
    pub layout: Layout,
    pub has_members: bool,
    pub election: Option<Election>,
    pub webhooks: Option<admission::Setup>,
    pub state: StateDir,
    pub probes: Arc<Probes>,
    pub admin: Option<admin::Listener>,
}

/// `stop` resolves at each signal to stop. After the first, running reconciles may finish.
pub async fn run(setup: Setup, mut stop: impl AsyncFnMut()) -> anyhow::Result<()> {
    let (total_workers, capacities) = (setup.policy.config.workers.total, Arc::new(Capacities::default()));
    let sandbox = Arc::new(Sandbox::new(total_workers + admission::MAX_REVIEWS_AT_ONCE)?);
    let Setup { hub, plugins, config_file, policy, layout, has_members, election, webhooks, state, probes, admin } =
        setup;
    let shards = election.as_ref().map_or_else(Shards::alone, |election| Shards::shared(election.shards));
    let services = Arc::new(services(hub, policy, &layout, has_members, shards, &state, capacities.clone())?);
    let loader = Arc::new(Loader::new(sandbox.clone(), services.policy.clone(), state, services.metrics.clone()));
    let roster = loader.roster.clone();
    probes.serve_metrics(metrics::registry(services.clone(), roster.clone()));
    let workers = Arc::new(Workers::new(services.clone(), sandbox, total_workers));
    let (loaded, stopping, handed_over) =
        (CancellationToken::new(), CancellationToken::new(), CancellationToken::new());

    let mut tasks = JoinSet::new();
    follow_hub(&mut tasks, &services, &layout)?;
    if let Some(registry) = &services.registry {
        tasks.spawn(adoption::follow(registry.clone(), adoption::watches(registry, &layout.secret_namespaces)?));
    }
    if let Some(admin) = admin {
        tasks.spawn(admin.serve(admin::Host {
            services: services.clone(),
            loader: loader.clone(),
            is_replica: election.is_some(),
        }));
    }
    tasks.spawn(services.policy.clone().follow(config_file));
    tasks.spawn(plugins::follow_tenants(loader.clone()));
    let (mut directory, has_loaded) = (Directory::new(loader.clone(), "", &plugins), loaded.clone());
    tasks.spawn(async move {
        directory.scan().await;
        has_loaded.cancel();
        directory.follow().await;
    });
    tasks.spawn(sources::follow(services.clone(), roster, capacities));
    tasks.spawn(keep_house(services.clone(), probes.clone()));
    tasks.spawn(workers.clone().dispatch());

    let is_behind_service = webhooks.as_ref().is_some_and(admission::Setup::is_behind_service);
    // A replica takes work and serves webhooks only once its plugins are loaded.
    let after_loading = || loaded.clone().cancelled_owned();
    let oversight = oversight::follow(loader.clone(), webhooks.is_some());
    tasks.spawn(after_loading().then(|()| oversight));
    let serving = become_ready(services.clone(), loader, webhooks, layout.system_namespace.clone(), probes.clone());
    tasks.spawn(after_loading().then(|()| serving));
    let handing_over = handed_over.clone().drop_guard();
    if let Some(Election { hub, lease_duration, .. }) = election {
        let Services { clusters, cache, shards, .. } = &*services;
        let elector =
            Elector::new(hub, &clusters.hub, cache, &layout.system_namespace, shards.clone(), lease_duration)?;
        let (waiting, electing) =
            (stopping.clone().run_until_cancelled_owned(after_loading()), elector.run(stopping.clone()));
        tasks.spawn(waiting.then(|_| electing).map(|()| drop(handing_over)));
    } else {
        drop(handing_over);
    }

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
    probes.stop();
    stopping.cancel();
    tracing::info!("stopping; running reconciles may finish");
    let last_reviews = tokio::time::sleep(if is_behind_service { ENDPOINT_LAG } else { Duration::ZERO });
    tokio::select! {
        _ = async { tokio::join!(workers.drain(), handed_over.cancelled(), last_reviews) } => tracing::info!("stopped"),
        () = tokio::time::sleep(DRAIN_TIMEOUT) => tracing::warn!("stopped with reconciles still running"),
        () = stop() => tracing::warn!("stopped at once by a second signal"),
    }
    Ok(())
}

fn services(
    hub: Arc<Cluster>,
    policy: Policy,
    layout: &Layout,
    has_members: bool,
    shards: Shards,
    state: &StateDir,
    capacities: Arc<Capacities>,
) -> anyhow::Result<Services> {
    let unread = layout
        .settings
        .as_ref()
        .map(|name| Err(Fault::unavailable(Fault::NOT_SYNCED, format!("the ConfigMap {name} has not been read yet"))));
    let policy = LivePolicy::new(Policy { settings: unread, ..policy });
    let tracker = Arc::new(Tracker::new(move |group| capacities.of(group)));
    let (clusters, cache) = (Arc::new(Clusters::new(hub, tracker.clone())), Arc::new(Cache::new(tracker.clone())));
    let shards = Arc::new(shards);
    let open_registry =
        || Registry::new(&layout.system_namespace, clusters.clone(), cache.clone(), policy.clone(), shards.clone());
    let waker = tracker.clone();
    Ok(Services {
        registry: has_members.then(open_registry).transpose()?,
        helm: Arc::new(Helm::new(policy.clone(), state.join("charts"), move |key| waker.wake(key, "a Helm job ended"))),
        metrics: Arc::new(Metrics::default()),
        accounts: Accounts::default(),
        events: RecentEvents::default(),
        history: History::default(),
        policy,
        shards,
        clusters,
        cache,
        tracker,
    })
}

/// Starts what follows the host's own objects on the hub.
fn follow_hub(tasks: &mut JoinSet<()>, services: &Services, layout: &Layout) -> anyhow::Result<()> {
    let Services { clusters, cache, policy, registry, .. } = services;
    tasks.spawn(clusters.clone().watch_hub());
    if let Some(registry) = registry {
        tasks.spawn(registry.clone().follow());
    } else {
        clusters.set_complete(Ok(()));
        policy.set_secret_namespaces(BTreeSet::new());
    }
    if let Some(name) = &layout.settings {
        let scope = Scope { namespace: name.namespace().into(), name: name.name().into(), ..Scope::default() };
        let watch = cache.watch(&clusters.hub, &Resource::known("v1", "configmaps"), scope)?;
        tasks.spawn(settings::follow(watch, name.clone(), policy.clone()));
    }
    Ok(())
}

/// The host is ready once it has read the registry and can serve its webhooks. Members and Leases do not count.
async fn become_ready(
    services: Arc<Services>,
    loader: Arc<Loader>,
    webhooks: Option<admission::Setup>,
    namespace: String,
    probes: Arc<Probes>,
) {
    let _ = services.policy.changes().wait_for(|policy| policy.secret_namespaces.is_some()).await;
    let ready = || {
        probes.start();
        tracing::info!("ready");
    };
    match webhooks {
        Some(setup) => {
            admission::run(setup, namespace, services, loader.sandbox.clone(), loader.roster.clone(), ready).await
        }
        None => ready(),
    }
}

/// It takes the main locks, so its heartbeat also shows that the host is not stuck.
async fn keep_house(services: Arc<Services>, probes: Arc<Probes>) {
    loop {
        tokio::time::sleep(HOUSEKEEPING_INTERVAL).await;
        services.cache.stop_idle(services.policy.current().config.watch_linger.0);
        services.tracker.tidy(&services.cache);
        services.tracker.queue.survey(|_, _| {});
        services.history.shrink_to(services.policy.current().config.history);
        services.events.forget_old();
        probes.beat();
    }
}
