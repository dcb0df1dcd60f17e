//! `oarlock rollout`, which follows and steers a Plugin's rollout. It needs only the hub, and no running host's address.

mod status;
mod steer;

use std::sync::Arc;

use anyhow::Context;
use oarlock_engine::plugin_objects::PluginObject;
use oarlock_kube::clusters::{Cluster, ClusterOptions, hub};

pub use self::status::summarize;
use self::steer::Order;
use crate::arguments::{HubArguments, dns_label, object_name};

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Show the steps, the shadow differences and the reason for a rollback. It exits with 1 after a rollback
    #[command(after_help = "Example:\n  kubectl apply -f copier.yaml && oarlock rollout status copier --watch")]
    Status {
        #[command(flatten)]
        plugin: PluginArguments,
        /// Print each change, until the version that `spec` names runs every key, is rolled back or is refused
        #[arg(short, long)]
        watch: bool,
    },
    /// Let the current step pass, if it waits for approval, for a cluster that is down or for a key to select
    #[command(after_help = "Example:\n  oarlock rollout approve copier")]
    Approve(PluginArguments),
    /// Stay at the current step. The new version keeps its keys, and is still judged
    #[command(after_help = "Example:\n  oarlock rollout pause copier")]
    Pause(PluginArguments),
    /// Go on after a pause
    #[command(after_help = "Example:\n  oarlock rollout resume copier")]
    Resume(PluginArguments),
    /// Return every key to the old version, until `spec` changes
    #[command(after_help = "Example:\n  oarlock rollout abort copier")]
    Abort(PluginArguments),
    /// Set `spec.image` to the version from before the latest rollout, which then runs every key at once
    #[command(after_help = "Example:\n  oarlock rollout undo copier")]
    Undo(PluginArguments),
}

#[derive(clap::Args)]
pub struct PluginArguments {
    /// The Plugin's name
    #[arg(value_parser = object_name)]
    name: String,
    /// The Plugin's namespace [default: the system namespace]
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    #[command(flatten)]
    hub: HubArguments,
}

/// One Plugin object on the hub.
struct Plugin {
    hub: Arc<Cluster>,
    namespace: String,
    name: String,
}

impl Plugin {
    async fn open(PluginArguments { name, namespace, hub }: PluginArguments) -> anyhow::Result<Self> {
        let namespace = namespace.unwrap_or_else(|| hub.system_namespace());
        Ok(Self { hub: hub::connect(hub.find()?, ClusterOptions::default()).await?, namespace, name })
    }

    async fn get(&self) -> anyhow::Result<PluginObject> {
        let Self { hub, namespace, name } = self;
        let object = PluginObject::get(hub, namespace, name).await;
        object.with_context(|| format!("cannot read the Plugin {namespace}/{name} (-n names another namespace)"))
    }
}

pub async fn main(arguments: Arguments) -> anyhow::Result<()> {
    let (plugin, order) = match arguments {
        Arguments::Status { plugin, watch } => return status::main(&Plugin::open(plugin).await?, watch).await,
        Arguments::Approve(plugin) => (plugin, Order::Approve),
        Arguments::Pause(plugin) => (plugin, Order::Pause),
        Arguments::Resume(plugin) => (plugin, Order::Resume),
        Arguments::Abort(plugin) => (plugin, Order::Abort),
        Arguments::Undo(plugin) => (plugin, Order::Undo),
    };
    steer::main(&Plugin::open(plugin).await?, order).await
}
