//! `oarlock run`, which turns its flags into a host's set-up, and runs that host until a signal stops it.

use std::net::Ipv6Addr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::value_parser;
use futures::{Stream, StreamExt, stream};
use oarlock_common::freed_memory;
use oarlock_common::task::ReservedThread;
use oarlock_engine::admission::{self, Address};
use oarlock_engine::config::{ConfigFile, Enabled, Flags, LOCAL_CHARTS_VARIABLE, Policy};
use oarlock_engine::host::{self, Election, Setup};
use oarlock_engine::members::setup;
use oarlock_engine::probes::Probes;
use oarlock_engine::state::StateDir;
use oarlock_engine::{admin, explain_port};
use oarlock_kube::clusters::{ClusterOptions, hub};
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{HubArguments, ScopeArguments, dns_label, https_url, object_name};
use crate::{client, log_queue, logging};

/// What 0 means for the scout's flags, as in KubeCube.
const SCOUT_SECONDS_FOR_ZERO: u16 = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// A directory of .wasm files, which is watched for changes
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    #[command(flatten)]
    hub: HubArguments,
    /// Settings, limits, chart sources, credential commands and tenants; reloaded live
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where compiled code, last good versions and charts are kept [default: ~/.local/state/oarlock]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    scope: ScopeArguments,
    /// The plugins to run: names, * and -name, with commas or semicolons between
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    enable_controllers: Enabled,
    /// The port of /healthz, /readyz and /metrics; 0 turns it off
    #[arg(long, value_name = "N", default_value_t = 8080)]
    metrics_port: u16,
    /// The address of that port, the webhooks' and the explain port [default: every address in a pod, else 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind_address: Option<IpAddr>,
    /// Where the dashboard and the history are served, to anyone who can reach it; port 0 turns it off [default:
    /// 127.0.0.1:9091]
    #[arg(long, value_name = "IP:PORT", value_parser = client::address)]
    admin_address: Option<SocketAddr>,
    /// Also log debug lines, among them one for each reconcile
    #[arg(long)]
    verbose: bool,
    /// Log for people instead of in JSON
    #[arg(long)]
    dev_logger: bool,
    /// Work on the hub alone, with no members and no MemberCluster CRD
    #[arg(long, help_heading = "Members")]
    local: bool,
    /// How long a new member may fail to answer before it is reported as unreachable
    #[arg(long, value_name = "N", default_value_t = 10, help_heading = "Members")]
    scout_initial_delay_seconds: u16,
    /// How soon a cluster that stops answering is noticed
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = "Members")]
    scout_wait_timeout_seconds: u16,
    /// The most requests a second to each cluster
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..), help_heading = "Members")]
    kube_api_qps: u32,
    /// Run as one of several replicas, of which one works
    #[arg(long, help_heading = "Replicas")]
    leader_elect: bool,
    /// Run as one of several replicas that share the work in this many parts
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256), help_heading = "Replicas")]
    shards: Option<u32>,
    /// How long the work of a replica that crashed stays undone
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = value_parser!(u16).range(3..), help_heading = "Replicas")]
    lease_duration_seconds: u16,
    /// Serve plugins' admission webhooks on this port
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..), help_heading = "Admission")]
    webhook_server_port: Option<u16>,
    /// A folder with tls.crt, tls.key and optionally ca.crt; reloaded [default: a certificate that the replicas share]
    #[arg(long, value_name = "DIR", requires = "webhook_server_port", help_heading = "Admission")]
    webhook_cert: Option<PathBuf>,
    /// The Service in the system namespace that leads to that port from its port 443
    #[arg(long, value_name = "NAME", requires = "webhook_server_port", value_parser = dns_label, help_heading = "Admission")]
    webhook_service: Option<String>,
    /// The URL that leads to that port, in place of a Service [default: https://127.0.0.1:PORT]
    #[arg(long, value_name = "URL", requires = "webhook_server_port", conflicts_with = "webhook_service", value_parser = https_url, help_heading = "Admission")]
    webhook_url: Option<http::Uri>,
    /// A ClusterRole that is to own the webhook configurations, so that deleting it deletes them
    #[arg(long, value_name = "NAME", requires = "webhook_server_port", value_parser = object_name, help_heading = "Admission")]
    webhook_owner: Option<String>,
    /// Let tenants read `explain` for their own plugins on this port, with a token for the audience oarlock
    #[arg(long, value_name = "N", requires = "explain_cert", value_parser = value_parser!(u16).range(1..), help_heading = "Explain port")]
    explain_port: Option<u16>,
    /// A folder with tls.crt, tls.key and optionally ca.crt, the same for all replicas; reloaded
    #[arg(long, value_name = "DIR", requires = "explain_port", help_heading = "Explain port")]
    explain_cert: Option<PathBuf>,
    /// The address at which other replicas reach that port, such as the pod's [default: --bind-address]
    #[arg(long, value_name = "IP", requires = "explain_port", help_heading = "Explain port")]
    advertise_address: Option<IpAddr>,
}

pub async fn main(arguments: Arguments) -> anyhow::Result<()> {
    log_queue::start()?;
    logging::start(arguments.verbose, arguments.dev_logger);
    freed_memory::start_trimming()?;
    // Declared first, so that a signal during the start is not lost.
    let mut signals = stream::select(received(SignalKind::terminate())?, received(SignalKind::interrupt())?);
    let setup = tokio::select! {
        setup = arguments.prepare() => setup?,
        _ = signals.next() => return Ok(()),
    };
    host::run(setup, signals.boxed_local()).await
}

/// Yields each time that the process receives this signal.
fn received(kind: SignalKind) -> std::io::Result<impl Stream<Item = ()>> {
    let mut signal = signal(kind)?;
    Ok(stream::poll_fn(move |context| signal.poll_recv(context)))
}

impl Arguments {
    /// Loads the configuration, opens the ports and connects to the hub.
    ///
    /// It checks what is local before it calls the hub, and changes the hub last.
    async fn prepare(&self) -> anyhow::Result<Setup> {
        let plugins = self.plugins.clone();
        if let Some(plugins) = &plugins {
            std::fs::read_dir(plugins).with_context(|| {
                format!("cannot read the plugin directory {} (create it, or correct --plugins)", plugins.display())
            })?;
        }
        let layout = self.scope.layout(self.hub.chosen_namespace());
        let config_file = ConfigFile {
            path: self.config.clone(),
            own_namespaces: layout.own_namespaces(),
            own_paths: self.own_paths(),
            state: Some(StateDir::locate(self.state_dir.as_deref())?),
        };
        let flags = Flags { namespace: self.scope.namespace.clone(), enabled: self.enable_controllers.clone() };
        let policy = Policy { config: config_file.load()?, flags, ..Policy::default() };
        if plugins.is_none() && policy.config.oci_registries.is_empty() && policy.config.tenants.is_empty() {
            tracing::warn!("no plugin can run: pass --plugins, or add `ociRegistries` to the configuration");
        }
        let hub_config = self.hub.find()?;
        let state = StateDir::open(self.state_dir.as_deref())?;
        let probes = Arc::new(Probes::default());
        let thread = ReservedThread::start("leases-probes")?;
        if self.metrics_port != 0 {
            probes.clone().listen(self.socket(self.metrics_port), &thread).await?;
        }
        let admin = self.open_admin().await?;
        let webhooks = self.open_webhooks()?;
        let explain = self.open_explain_port()?;

        let hub = hub::connect(hub_config.clone(), self.cluster_options()).await?;
        let election = match self.shards.or(self.leader_elect.then_some(1)) {
            Some(shards) => Some(Election {
                shards,
                lease_duration: seconds(self.lease_duration_seconds),
                hub: thread.run(hub::connect(hub_config, ClusterOptions::default())).await?,
                thread,
            }),
            None => None,
        };
        if !self.local {
            setup::ensure(&hub, &layout.system_namespace).await?;
        } else if election.is_some() || webhooks.is_some() || !policy.config.oci_registries.is_empty() {
            setup::ensure_namespace(&hub, &layout.system_namespace).await?;
        }
        Ok(Setup {
            hub,
            plugins,
            config_file,
            policy,
            layout,
            has_members: !self.local,
            election,
            webhooks,
            state,
            probes,
            admin,
            explain,
        })
    }

    /// The files and folders, other than the state directory, that no tenant may be able to change.
    fn own_paths(&self) -> Vec<(&'static str, PathBuf)> {
        let paths = [
            ("--plugins", self.plugins.clone()),
            ("--kubeconfig", self.hub.kubeconfig.clone()),
            ("--webhook-cert", self.webhook_cert.clone()),
            ("--explain-cert", self.explain_cert.clone()),
            (
                LOCAL_CHARTS_VARIABLE,
                std::env::var_os(LOCAL_CHARTS_VARIABLE).filter(|path| !path.is_empty()).map(Into::into),
            ),
        ];
        let variable = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let kubeconfigs = std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty());
        let given = paths.into_iter().filter_map(|(flag, path)| Some((flag, path?)));
        given.chain(kubeconfigs.map(|path| ("KUBECONFIG", path))).collect()
    }

    /// Opens the port of the dashboard and the admin API, unless it is turned off.
    ///
    /// If the default address is taken, it only warns, so that a second host on one machine can run.
    async fn open_admin(&self) -> anyhow::Result<Option<admin::Listener>> {
        let address = self.admin_address.unwrap_or(client::DEFAULT_ADDRESS);
        if address.port() == 0 {
            return Ok(None);
        }
        let remedy = || format!("cannot listen on {address} (choose another with --admin-address, or port 0 for none)");
        match admin::Listener::bind(address, crate::dashboard::ASSETS).await.with_context(remedy) {
            Err(error) if self.admin_address.is_none() => {
                tracing::warn!(error = format!("{error:#}"), "running without a dashboard");
                Ok(None)
            }
            bound => bound.map(Some),
        }
    }

    /// Opens the port of the admission webhooks, if `--webhook-server-port` is set.
    fn open_webhooks(&self) -> anyhow::Result<Option<admission::Listener>> {
        let Some(port) = self.webhook_server_port else { return Ok(None) };
        let address = match (&self.webhook_service, &self.webhook_url) {
            (Some(service), _) => Address::Service(service.clone()),
            (_, Some(url)) => Address::Url(url.clone()),
            _ => Address::Url(format!("https://127.0.0.1:{port}").parse()?),
        };
        admission::Listener::bind(self.socket(port), address, self.webhook_cert.clone(), self.webhook_owner.clone())
            .map(Some)
    }

    fn open_explain_port(&self) -> anyhow::Result<Option<explain_port::Listener>> {
        let Some((port, certificate)) = self.explain_port.zip(self.explain_cert.clone()) else { return Ok(None) };
        let local = self.socket(port);
        let advertised = self.advertise_address.unwrap_or(local.ip());
        let is_replica = self.leader_elect || self.shards.is_some();
        ensure!(
            !is_replica || !advertised.is_unspecified(),
            "other replicas cannot reach the explain port: pass --advertise-address"
        );
        explain_port::Listener::bind(local, (advertised, port).into(), certificate).map(Some)
    }

    /// The address to listen on for a port. Without `--bind-address` it is every interface in a pod, and else loopback.
    fn socket(&self, port: u16) -> SocketAddr {
        let default = || if hub::pod_namespace().is_some() { every_interface() } else { Ipv4Addr::LOCALHOST.into() };
        (self.bind_address.unwrap_or_else(default), port).into()
    }

    fn cluster_options(&self) -> ClusterOptions {
        let scout = |count| seconds(if count == 0 { SCOUT_SECONDS_FOR_ZERO } else { count });
        ClusterOptions {
            initial_delay: scout(self.scout_initial_delay_seconds),
            wait_timeout: scout(self.scout_wait_timeout_seconds),
            requests_per_second: self.kube_api_qps as usize,
        }
    }
}

/// The address that stands for all of a pod's. `::` takes IPv4 too, but a kernel without IPv6 refuses it.
fn every_interface() -> IpAddr {
    let has_ipv6 = std::net::UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}

fn seconds(count: u16) -> Duration {
    Duration::from_secs(count.into())
}
