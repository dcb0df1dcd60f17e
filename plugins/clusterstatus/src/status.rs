//! Reading what a Cluster's status depends on, and writing it.

use oarlock_fleet_rollup::deployment::{self, Deployment};
use oarlock_fleet_rollup::{CountSource, Existing, Owners, ResourceCounts, Rollup, Totals, cap, set_condition};
use oarlock_sdk::Str;
use oarlock_sdk::prelude::*;
use serde::Deserialize;

use crate::{CLUSTER, FleetCluster, GIT_REPO, HELM_OP, Settings, Unused, lifecycle};

const MAX_ERROR_BYTES: usize = 2048;
/// Fleet's `agentmanagement` sets this condition to its own result, so any other value would start a fight.
const SHARED_CONDITION: &str = "Processed";
/// Nobody else writes this condition. It is there only while it is false.
const OWN_CONDITION: &str = "OarlockProcessed";

pub fn update(cx: &Context, cluster: &FleetCluster, settings: &Settings) -> Result<Action> {
    let clusters = cx.hub().api_of::<Unused>(CLUSTER);
    let mut status = cluster.status.clone();
    let counted = recount(cx, cluster, settings, &mut status);
    match &counted {
        Ok(_) => remove_condition(&mut status, OWN_CONDITION),
        Err(error) if error.is_momentary() => return counted,
        Err(error) => {
            let message = cap(&error.to_string(), MAX_ERROR_BYTES);
            set_condition(&mut status, OWN_CONDITION, &message, Some("Error"), || cx.now());
            // An Event that cannot be written must not hide the error that it reports.
            let _ = clusters.emit(cluster, &Event::warning(error.reason(), error));
        }
    }
    if status != cluster.status {
        // Conditional on the version that was read. It costs the server less than a patch.
        let changed = FleetCluster { metadata: cluster.metadata.clone(), spec: Unused {}, status };
        clusters.status().replace(&changed)?;
    }
    counted
}

fn has_condition(status: &Value, kind: &str) -> bool {
    status["conditions"].as_array().into_iter().flatten().any(|condition| condition["type"] == kind)
}

fn remove_condition(status: &mut Value, kind: &str) {
    if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
        conditions.retain(|condition| condition["type"] != kind);
    }
}

/// Reads everything before it changes any count, so a failure keeps the previous ones.
fn recount(cx: &Context, cluster: &FleetCluster, settings: &Settings, status: &mut Value) -> Result<Action> {
    // Whoever manages this Cluster has not given it a namespace yet. Until then nothing is known of its deployments.
    let Some(namespace) = lifecycle::ensure_namespace(cx, cluster)? else { return Ok(Action::Done) };
    let deployments = cx.hub().api_of::<Unused>(deployment::TYPE).namespace(&namespace).fields(&deployment::FIELDS);
    status["namespace"] = namespace.into();
    let mut rollup = if settings.fleet_compatible { Rollup::fleet_compatible() } else { Rollup::default() };
    for page in deployments.pages()? {
        for deployment in page.items::<Deployment<Str>>() {
            rollup.add(&deployment?);
        }
    }
    let counts_git_repos = settings.resource_counts == CountSource::GitRepos;
    let git_repos = existing(cx, GIT_REPO, &rollup.git_repos, counts_git_repos)?;
    let helm_ops = existing(cx, HELM_OP, &rollup.helm_ops, false)?;
    let totals = Totals { rollup, git_repos, helm_ops, source: settings.resource_counts };
    if !totals.rollup.yields_to(status) {
        totals.write_to(status, || cx.now());
    }
    if !has_condition(status, SHARED_CONDITION) {
        set_condition(status, SHARED_CONDITION, "", None, || cx.now());
    }
    Ok(settings.enqueue_delay().filter(|_| totals.is_lagging()).map_or(Action::Done, Action::Again))
}

fn existing(cx: &Context, kind: Type, owners: &Owners, with_resources: bool) -> Result<Existing> {
    #[derive(Deserialize)]
    struct Owner {
        #[serde(default)]
        status: Status,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Status {
        resource_counts: ResourceCounts,
    }
    // A GitRepo's status changes with every cluster, so reading it would wake them all.
    let api = cx.hub().api_of::<Owner>(kind).fields(&[if with_resources {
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
