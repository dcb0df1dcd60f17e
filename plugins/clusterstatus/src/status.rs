//! Writing this plugin's fields of a Cluster's status, and no others.

use oarlock_sdk::prelude::*;
use serde::Deserialize;

use crate::deployment::{self, Deployment};
use crate::rollup::{Owners, ResourceCounts, Rollup, cap};
use crate::{CLUSTER, CountSource, FleetCluster, GIT_REPO, HELM_OP, Settings, Unused, lifecycle};

const MAX_ERROR_BYTES: usize = 2048;

pub fn update(cx: &Context, cluster: &FleetCluster, settings: &Settings) -> Result<Action> {
    let mut status = cluster.status.clone();
    let counted = recount(cx, cluster, settings, &mut status);
    match &counted {
        Ok(_) => set_condition(cx, &mut status, "Processed", "", None),
        Err(error) if error.is_momentary() => return counted,
        Err(error) => {
            set_condition(cx, &mut status, "Processed", &cap(&error.to_string(), MAX_ERROR_BYTES), Some("Error"))
        }
    }
    // Conditional on the version that was read, because the list of conditions is written whole.
    cx.hub().api_of(CLUSTER).status().update(cluster, |cluster| cluster.status = status)?;
    counted
}

/// Reads everything before it changes any count, so a failure keeps the previous ones.
fn recount(cx: &Context, cluster: &FleetCluster, settings: &Settings, status: &mut Value) -> Result<Action> {
    let mut rollup = Rollup::default();
    if let Some(namespace) = lifecycle::ensure_namespace(cx, cluster)? {
        let deployments =
            cx.hub().api_of::<Deployment>(deployment::TYPE).namespace(&namespace).fields(&deployment::FIELDS);
        status["namespace"] = namespace.into();
        for deployment in deployments.items()? {
            rollup.add(&deployment?);
        }
    }
    let counts_git_repos = settings.resource_counts == CountSource::GitRepos;
    let git_repos = existing(cx, GIT_REPO, &rollup.git_repos, counts_git_repos)?;
    let helm_ops = existing(cx, HELM_OP, &rollup.helm_ops, false)?;
    let resources = if counts_git_repos { git_repos.resources } else { rollup.resource_counts };

    let summary = rollup.summary();
    status["display"]["readyBundles"] = format!("{}/{}", summary["ready"], summary["desiredReady"]).into();
    let has_checked_in = !status["agent"]["lastSeen"].is_null();
    status["display"]["state"] = json!(if has_checked_in { rollup.worst_state() } else { Some("WaitCheckIn") });
    status["summary"] = summary;
    status["resourceCounts"] = json!(resources);
    (status["desiredReadyGitRepos"], status["readyGitRepos"]) = (git_repos.count.into(), git_repos.ready.into());
    // The CRD of a Fleet that needs the old counts prunes these, and they would be sent again for ever.
    if !counts_git_repos || helm_ops.count > 0 || !status["desiredReadyHelmOps"].is_null() {
        (status["desiredReadyHelmOps"], status["readyHelmOps"]) = (helm_ops.count.into(), helm_ops.ready.into());
    }
    set_condition(cx, status, "Ready", &rollup.ready_message(), None);

    let is_lagging = git_repos.ready == git_repos.count
        && helm_ops.ready == helm_ops.count
        && resources.ready != resources.desired_ready;
    Ok(settings.enqueue_delay().filter(|_| is_lagging).map_or(Action::Done, Action::Again))
}

#[derive(Default)]
struct Existing {
    count: usize,
    ready: usize,
    resources: ResourceCounts,
}

fn existing(cx: &Context, kind: Type, owners: &Owners, with_resources: bool) -> Result<Existing> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        resource_counts: ResourceCounts,
    }
    // A GitRepo's status changes with every cluster, so reading it would wake them all.
    let api = cx.hub().api_of::<Object<Unused, Status>>(kind).fields(&[if with_resources {
        "status.resourceCounts"
    } else {
        "metadata.name"
    }]);
    let mut existing = Existing::default();
    for ((namespace, name), &is_ready) in owners {
        let found = match api.namespace(namespace).get(name) {
            // A label can hold what no namespace may be called, and then names nothing.
            Err(error) if error.reason() == "Invalid" => None,
            found => found?,
        };
        if let Some(owner) = found {
            existing.count += 1;
            existing.ready += usize::from(is_ready);
            existing.resources.add(&owner.status.resource_counts);
        }
    }
    Ok(existing)
}

/// The condition holds exactly when there is no message. Its time moves only when something else does.
fn set_condition(cx: &Context, status: &mut Value, kind: &str, message: &str, reason: Option<&str>) {
    let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
    let position = conditions.iter().position(|condition| condition["type"] == kind).unwrap_or_else(|| {
        conditions.push(json!({"type": kind}));
        conditions.len() - 1
    });
    let condition = &mut conditions[position];
    let old = ["status", "reason", "message"].map(|field| condition[field].as_str().unwrap_or_default());
    let new = if message.is_empty() { ["True", "", ""] } else { ["False", reason.unwrap_or(old[1]), message] };
    if old != new {
        let now = cx.now().strftime("%FT%TZ").to_string();
        let fields = ["type", "lastUpdateTime", "status", "reason", "message"]
            .into_iter()
            .zip([kind, &now].into_iter().chain(new));
        *condition = fields.filter(|(_, value)| !value.is_empty()).collect();
    }
    status["conditions"] = conditions.into();
}
