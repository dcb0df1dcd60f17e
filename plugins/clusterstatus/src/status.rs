//! Reading what a Cluster's status depends on, and writing it.

use oarlock_fleet_rollup::deployment::{self, Deployment};
use oarlock_fleet_rollup::{CountSource, Existing, Owners, ResourceCounts, Rollup, Totals, cap, set_condition};
use oarlock_sdk::prelude::*;
use serde::Deserialize;

use crate::{CLUSTER, FleetCluster, GIT_REPO, HELM_OP, Settings, Unused, lifecycle};

const MAX_ERROR_BYTES: usize = 2048;

pub fn update(cx: &Context, cluster: &FleetCluster, settings: &Settings) -> Result<Action> {
    let mut status = cluster.status.clone();
    let counted = recount(cx, cluster, settings, &mut status);
    match &counted {
        Ok(_) => set_condition(&mut status, "Processed", "", None, || cx.now()),
        Err(error) if error.is_momentary() => return counted,
        Err(error) => {
            set_condition(&mut status, "Processed", &cap(&error.to_string(), MAX_ERROR_BYTES), Some("Error"), || {
                cx.now()
            })
        }
    }
    if status != cluster.status {
        // Conditional on the version that was read. It costs the server less than a patch.
        let changed = FleetCluster { metadata: cluster.metadata.clone(), spec: Unused {}, status };
        cx.hub().api_of::<Unused>(CLUSTER).status().replace(&changed)?;
    }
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
    let totals = Totals { rollup, git_repos, helm_ops, source: settings.resource_counts };
    totals.write_to(status, || cx.now());
    Ok(settings.enqueue_delay().filter(|_| totals.is_lagging()).map_or(Action::Done, Action::Again))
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
            existing.add(is_ready, &owner.status.resource_counts);
        }
    }
    Ok(existing)
}
