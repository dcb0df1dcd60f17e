//! Counts what a rollout holds against a new version. The count is on the Plugin object, so all replicas share it.

use oarlock_common::{Error, ErrorClass, Reason, Result};
use oarlock_kube::clusters::Cluster;
use serde_json::json;

use super::object::{PluginObject, patch_status};
use crate::plugins::Candidate;
use crate::rollout::{AttemptId, Evidence, Finding, Phase};

/// How often the count is tried while the object keeps changing.
const MAX_CONFLICTS: usize = 20;

/// Counts a finding. If that exceeds a tolerance, or the rollout has been stopped, the candidate is withdrawn.
pub async fn count_finding(hub: &Cluster, candidate: &Candidate, finding: Finding, evidence: Evidence) -> Result<()> {
    let _turn = candidate.attempt.counting.lock().await;
    let mut result = Ok(());
    for _ in 0..MAX_CONFLICTS {
        if candidate.attempt.is_withdrawn() {
            return Ok(());
        }
        result = try_to_count(hub, candidate, finding, evidence.clone()).await;
        if !result.as_ref().is_err_and(|error| error.class == ErrorClass::Conflict) {
            break;
        }
    }
    result.map_err(|error| {
        Error::unavailable(Reason::ServerError, format!("the rollout cannot count this on the hub: {error}"))
    })
}

async fn try_to_count(hub: &Cluster, candidate: &Candidate, finding: Finding, evidence: Evidence) -> Result<()> {
    let Candidate { revision, plan, attempt } = candidate;
    let AttemptId { namespace, name, uid, number } = &plan.attempt;
    let object = PluginObject::get(hub, namespace, name).await?;
    let own = object.status.rollout.clone().filter(|status| object.metadata.uid == *uid && status.attempt == *number);
    let mut status = match own {
        Some(status) if status.phase == Phase::Complete => return Ok(()),
        Some(status) if status.phase.is_active() && !object.metadata.annotations.aborts(&status) => status,
        _ => {
            attempt.withdraw();
            return Ok(());
        }
    };
    // The object's own tolerances, because this replica may not have seen an edit yet.
    let tolerate = object.rollout_spec().and_then(Result::ok).map_or(plan.spec.tolerate, |spec| spec.tolerate);
    status.count(finding, evidence, &tolerate, object.metadata.generation);
    patch_status(hub, &object, json!({"rollout": status})).await?;
    if status.phase == Phase::RolledBack {
        attempt.withdraw();
        let (plugin, tenant) = (&*revision.plugin, revision.owner.tenant());
        tracing::error!(plugin, tenant, version = status.to.version, error = status.message, "rolling back");
    }
    Ok(())
}
