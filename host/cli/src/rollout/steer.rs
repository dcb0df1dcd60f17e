//! The commands that steer a rollout. Each is one patch of the Plugin, which a person could also make by hand.

use anyhow::{Context, bail, ensure};
use oarlock_common::ErrorClass;
use oarlock_engine::plugin_objects::{PluginObject, plugins};
use oarlock_engine::rollout::{ABORT, APPROVE, PAUSE, Phase};
use oarlock_kube::api::RequestPath;
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::{Value, json};

use super::Plugin;
use crate::text::{self, print};

/// How often the patch is tried while the host keeps writing the status.
const MAX_CONFLICTS: usize = 10;

#[derive(Clone, Copy)]
pub enum Order {
    Approve,
    Pause,
    Resume,
    Abort,
    Undo,
}

pub async fn main(plugin: &Plugin, order: Order) -> anyhow::Result<()> {
    let path =
        RequestPath::object(&plugins(), &plugin.namespace, &plugin.name, "")?.with("fieldManager", "oarlock-rollout");
    for _ in 0..MAX_CONFLICTS {
        let object = plugin.get().await?;
        let (mut patch, message) = plan(&object, order).with_context(|| object.label())?;
        patch["metadata"]["resourceVersion"] = json!(object.metadata.resource_version);
        match plugin.hub.send(&ApiRequest::merge_patch(path.clone(), &patch), Some(&plugins()), Cluster::TIMEOUT).await
        {
            Err(error) if error.class == ErrorClass::Conflict => {}
            sent => return sent.map_err(Into::into).and_then(|_| print(&(text::line(&message) + "\n"))),
        }
    }
    bail!("the Plugin keeps changing: try again")
}

/// The patch for an order, and what to say once it is made.
fn plan(object: &PluginObject, order: Order) -> anyhow::Result<(Value, String)> {
    let rollout = object.status.rollout.as_ref().context("it has no rollout on record")?;
    let annotate = |name: &str, value: Option<String>| json!({"metadata": {"annotations": {name: value}}});
    let (old, new, step) = (&rollout.from.version, &rollout.to.version, rollout.step);
    Ok(match order {
        Order::Undo => {
            let stable = object.status.digest.as_ref();
            let is_undone = stable == Some(&rollout.from.digest) && object.spec.image == rollout.from.image;
            ensure!(!is_undone, "its latest rollout is undone already, and it runs version {old}");
            let mut patch = annotate(ABORT, Some(rollout.abort_order()));
            patch["spec"] = json!({"image": rollout.from.image});
            (
                patch,
                format!(
                    "Set spec.image to version {old}: {}. If Git has this Plugin, revert it there too.",
                    rollout.from.image
                ),
            )
        }
        _ if rollout.phase == Phase::Complete => {
            bail!("its rollout is complete: `oarlock rollout undo` goes back to {old}")
        }
        _ if object.active_rollout().is_none() => {
            bail!("its rollout of {new} has ended: a change of `spec` starts another")
        }
        Order::Approve => {
            let is_waiting = ["AwaitingApproval", "NoKeys", "Unreachable"].contains(&&*rollout.reason);
            ensure!(is_waiting, "step {step} does not wait for a person: {}", rollout.message);
            (annotate(APPROVE, Some(rollout.approval())), format!("Approved step {step} of version {new}."))
        }
        Order::Pause => {
            (annotate(PAUSE, Some(rollout.to.digest.clone())), format!("Paused version {new} at step {step}."))
        }
        Order::Resume => (annotate(PAUSE, None), format!("Resumed version {new} at step {step}.")),
        Order::Abort => (
            annotate(ABORT, Some(rollout.abort_order())),
            format!("Aborted version {new}. Every key returns to {old}."),
        ),
    })
}
