//! `oarlock run`.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::HubArguments;
use crate::clusters::hub;
use crate::config::ConfigFile;
use crate::probes::Probes;
use crate::runner::{self, Setup};
use crate::state::StateDir;

#[derive(clap::Args)]
pub struct Arguments {
    /// The directory of .wasm files, which is watched for changes
    #[arg(long, value_name = "DIR")]
    plugins: PathBuf,
    #[command(flatten)]
    hub: HubArguments,
    /// Settings, limits, chart sources, credential commands and tenants; reloaded live
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where compiled code, last good versions and charts are kept [default: ~/.local/state/oarlock]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The port of /healthz, /readyz and /metrics; 0 turns it off
    #[arg(long, value_name = "N", default_value_t = 8080)]
    metrics_port: u16,
    /// The address of that port [default: 0.0.0.0 in a pod, else 127.0.0.1]
    #[arg(long, value_name = "IP")]
    metrics_address: Option<IpAddr>,
    /// Also log debug lines, among them one for each reconcile
    #[arg(long)]
    verbose: bool,
}

pub async fn main(arguments: Arguments) -> anyhow::Result<()> {
    start_logging(arguments.verbose);
    // Declared first, so that a signal during the start is not lost.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let setup = tokio::select! {
        setup = prepare(arguments) => setup?,
        () = stop() => return Ok(()),
    };
    runner::run(setup, stop).await
}

/// Checks what is local before it calls the hub, and changes the hub last.
async fn prepare(arguments: Arguments) -> anyhow::Result<Setup> {
    let Arguments { plugins, hub, config, state_dir, .. } = arguments;
    std::fs::read_dir(&plugins).with_context(|| {
        format!("cannot read the plugin directory {} (create it, or correct --plugins)", plugins.display())
    })?;

    let config_file =
        ConfigFile { path: config, system_namespace: hub.system_namespace(), plugins_directory: Some(plugins.clone()) };
    let config = config_file.load()?;
    let hub_config = hub.find().await?;
    let state = StateDir::open(state_dir.as_deref())?;
    let probes = Arc::new(Probes::default());
    if arguments.metrics_port != 0 {
        let default = if hub::pod_namespace().is_some() { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST };
        probes
            .clone()
            .listen((arguments.metrics_address.unwrap_or(default.into()), arguments.metrics_port).into())
            .await?;
    }
    let hub = hub::connect(hub_config).await?;
    crate::registry::setup::ensure(&hub, &config_file.system_namespace).await?;
    Ok(Setup { hub, plugins, config_file, config, state, probes })
}

/// Libraries stay silent: their debug lines can hold request bodies, and so Secrets.
fn start_logging(is_verbose: bool) {
    let filter = EnvFilter::new(if is_verbose { "off,oarlock=debug" } else { "off,oarlock=info" });
    let format = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    format.with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false).init();
}
