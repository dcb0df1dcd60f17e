//! The host of `oarlock run`: it loads plugins, serves its ports and reconciles until it is told to stop.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::LocalBoxFuture;
use futures::stream::LocalBoxStream;
use futures::{FutureExt, StreamExt};
use oarlock_common::task::{self, ReservedThread};
use oarlock_kube::clusters::Cluster;
use oarlock_sandbox::Sandbox;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::assembly::{Host, HostOptions};
use super::config_warnings;
use super::layout::HubLayout;
use crate::admin::{self, Inspector};
use crate::admission::{self, Admission};
use crate::config::{ConfigFile, Policy};
use crate::explain_port;
use crate::gateway::MAX_SECOND_INSTANCES;
use crate::loading::{Destination, Loader, MAX_DESCRIBING, follow_operator, follow_tenants};
use crate::members::adoption;
use crate::plugin_status::StatusWriter;
use crate::probes::Probes;
use crate::replicas::{Elector, Shards};
use crate::state::StateDir;

/// Within the 30 s that Kubernetes waits between SIGTERM and SIGKILL by default.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(27);
/// The API server goes on calling a pod until its Service's endpoints have caught up.
const ENDPOINT_LAG: Duration = Duration::from_secs(5);

/// How a host that is one of several replicas gets its share of the work.
pub struct Election {
    pub shards: u32,
    pub lease_duration: Duration,
    /// A second connection, for the Leases, and the thread that it was made on. Plugins can hold up neither.
    pub hub: Arc<Cluster>,
    pub thread: ReservedThread,
}

/// What `oarlock run` has checked and opened before the host starts.
pub struct Setup {
    pub hub: Arc<Cluster>,
    pub plugins: Option<PathBuf>,
    pub config_file: ConfigFile,
    pub policy: Policy,
    pub layout: HubLayout,
    pub has_members: bool,
    pub election: Option<Election>,
    pub webhooks: Option<admission::Listener>,
    pub state: StateDir,
    pub probes: Arc<Probes>,
    pub admin: Option<admin::Listener>,
    pub explain: Option<explain_port::Listener>,
}

/// Runs a host. `signals` yields each signal to stop: after the first, running reconciles may still finish.
///
/// The future is boxed because Rust compiles the body of an `async fn` in the crate that awaits it. Unboxed, the
/// engine's tasks would be compiled again after every edit to the commands, an SDK or the dashboard.
pub fn run(setup: Setup, signals: LocalBoxStream<'_, ()>) -> LocalBoxFuture<'_, anyhow::Result<()>> {
    Box::pin(run_until_signalled(setup, signals))
}

async fn run_until_signalled(setup: Setup, mut signals: LocalBoxStream<'_, ()>) -> anyhow::Result<()> {
    let Setup {
        hub,
        plugins,
        config_file,
        policy,
        layout,
        has_members,
        election,
        webhooks,
        state,
        probes,
        admin,
        explain,
    } = setup;
    let sandbox = Sandbox::new(
        policy.config.workers.total + admission::MAX_REVIEWS_AT_ONCE + MAX_DESCRIBING + MAX_SECOND_INSTANCES,
    )?;
    let shards = election.as_ref().map_or_else(Shards::alone, |election| Shards::shared(election.shards));
    let mut tasks = JoinSet::new();
    let options =
        HostOptions { hub, policy, layout: &layout, has_members, shards, state: &state, probes: probes.clone() };
    let host = Host::start(options, &mut tasks)?;
    let workers = host.start_workers(&mut tasks);
    tasks.spawn(host.policy.clone().follow(config_file));
    if let Some(registry) = &host.registry {
        tasks.spawn(adoption::follow(registry.clone(), adoption::watches(registry, &layout.secret_namespaces)?));
    }
    let (show_warnings, shown_warnings) = watch::channel(Vec::new());
    let inspector = Arc::new(inspector(&host, election.is_some(), shown_warnings.clone()));
    probes.serve_metrics(admin::prometheus_registry(inspector.clone()));
    let explain_address = explain.as_ref().map(|explain| explain.advertised);
    if let Some(explain) = explain {
        tasks.spawn(explain.serve(inspector.clone(), &layout.system_namespace)?);
    }
    if let Some(admin) = admin {
        tasks.spawn(admin.serve(inspector));
    }

    // A replica takes work and serves webhooks only once its plugins are loaded.
    let loaded = {
        let destination = Arc::new(destination(&host, sandbox, state, &layout));
        tasks.spawn(follow_tenants(destination.clone()));
        tasks.spawn(status_writer(&host, &destination, shown_warnings).follow());
        follow_operator(&destination, plugins, &mut tasks)
    };
    let after_loading = || loaded.clone().cancelled_owned();
    let warnings =
        config_warnings::follow(host.plugins.clone(), host.policy.clone(), webhooks.is_some(), show_warnings);
    tasks.spawn(after_loading().then(|()| warnings));
    let is_behind_service = webhooks.as_ref().is_some_and(admission::Listener::is_behind_service);
    let becoming_ready = become_ready(&host, webhooks, &layout, probes.clone());
    tasks.spawn(after_loading().then(|()| becoming_ready));

    let stopping = CancellationToken::new();
    let handed_over = CancellationToken::new();
    if let Some(Election { hub, thread, lease_duration, .. }) = election {
        let elector = Elector::new(
            hub,
            &host.clusters.hub,
            &host.cache,
            &layout.system_namespace,
            host.shards.clone(),
            lease_duration,
            explain_address,
        )?;
        let waiting = stopping.clone().run_until_cancelled_owned(after_loading());
        let electing = elector.run(stopping.clone());
        let handing_over = handed_over.clone().drop_guard();
        thread.spawn_essential(waiting.then(|_| electing).map(|()| drop(handing_over)));
    } else {
        handed_over.cancel();
    }

    let failure = async {
        while let Some(ended) = tasks.join_next().await {
            ended?;
        }
        Ok::<_, tokio::task::JoinError>(())
    };
    tokio::select! {
        _ = signals.next() => {}
        failed = failure => return failed.context("a part of the host failed"),
        () = task::until_failed() => anyhow::bail!("a part of the host failed"),
    }
    probes.stop();
    stopping.cancel();
    tracing::info!("stopping; running reconciles may finish");
    let last_reviews = tokio::time::sleep(if is_behind_service { ENDPOINT_LAG } else { Duration::ZERO });
    tokio::select! {
        _ = async { tokio::join!(workers.drain(), handed_over.cancelled(), last_reviews) } => tracing::info!("stopped"),
        () = tokio::time::sleep(DRAIN_TIMEOUT) => tracing::warn!("stopped with reconciles still running"),
        _ = signals.next() => tracing::warn!("stopped at once by a second signal"),
    }
    Ok(())
}

fn inspector(host: &Host, is_replica: bool, warnings: watch::Receiver<Vec<admin::view::Warning>>) -> Inspector {
    Inspector {
        clusters: host.clusters.clone(),
        cache: host.cache.clone(),
        tracker: host.tracker.clone(),
        shards: host.shards.clone(),
        plugins: host.plugins.clone(),
        history: host.history.clone(),
        metrics: host.metrics.clone(),
        policy: host.policy.clone(),
        accounts: host.gateway.accounts.clone(),
        load_states: host.load_states.clone(),
        is_replica,
        warnings,
    }
}

fn destination(host: &Host, sandbox: Sandbox, state: StateDir, layout: &HubLayout) -> Destination {
    Destination {
        loader: Loader::new(sandbox, host.policy.clone()),
        plugins: host.plugins.clone(),
        accounts: host.gateway.accounts.clone(),
        state,
        metrics: host.metrics.clone(),
        hub: host.clusters.hub.clone(),
        cache: host.cache.clone(),
        system_namespace: layout.system_namespace.clone(),
        load_states: host.load_states.clone(),
    }
}

fn status_writer(
    host: &Host,
    destination: &Destination,
    warnings: watch::Receiver<Vec<admin::view::Warning>>,
) -> StatusWriter {
    StatusWriter {
        load_states: destination.load_states.clone(),
        plugins: host.plugins.clone(),
        tracker: host.tracker.clone(),
        clusters: host.clusters.clone(),
        shards: host.shards.clone(),
        warnings,
    }
}

/// Reports the host as ready once it has read the member registry and can serve its webhooks, and then serves them.
///
/// Members and Leases do not count, so that neither a dead member nor being a standby keeps a pod unready.
fn become_ready(
    host: &Host,
    webhooks: Option<admission::Listener>,
    layout: &HubLayout,
    probes: Arc<Probes>,
) -> impl Future<Output = ()> + use<> {
    let mut policy = host.policy.changes();
    let admission = Admission {
        namespace: layout.system_namespace.clone(),
        hub: host.clusters.hub.clone(),
        cache: host.cache.clone(),
        shards: host.shards.clone(),
        policy: host.policy.clone(),
        plugins: host.plugins.clone(),
        gateway: host.gateway.clone(),
        tracker: host.tracker.clone(),
        history: host.history.clone(),
        metrics: host.metrics.clone(),
    };
    async move {
        let _ = policy.wait_for(|policy| policy.secret_namespaces.is_some()).await;
        let ready = || {
            probes.start();
            tracing::info!("ready");
        };
        match webhooks {
            Some(listener) => listener.serve(admission, ready).await,
            None => ready(),
        }
    }
}
