//! Writing the roll-up's fields of a Cluster's status, and no others.

use oarlock_sdk::jiff::Timestamp;
use oarlock_sdk::prelude::*;
use serde::Deserialize;

use crate::{ResourceCounts, Rollup};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CountSource {
    #[default]
    BundleDeployments,
    GitRepos,
}

/// The GitRepos or HelmOps that have a deployment on the cluster, and exist.
#[derive(Default)]
pub struct Existing {
    count: usize,
    ready: usize,
    resources: ResourceCounts,
}

impl Existing {
    pub fn add(&mut self, is_ready: bool, resources: &ResourceCounts) {
        self.count += 1;
        self.ready += usize::from(is_ready);
        self.resources.add(resources);
    }
}

pub struct Totals {
    pub rollup: Rollup,
    pub git_repos: Existing,
    pub helm_ops: Existing,
    pub source: CountSource,
}

impl Totals {
    pub fn write_to(&self, status: &mut Value, now: impl FnOnce() -> Timestamp) {
        let Self { rollup, git_repos, helm_ops, source } = self;
        let summary = rollup.summary();
        status["display"]["readyBundles"] = format!("{}/{}", summary["ready"], summary["desiredReady"]).into();
        let has_checked_in = !status["agent"]["lastSeen"].is_null();
        match if has_checked_in { rollup.worst_state() } else { Some("WaitCheckIn") } {
            Some(state) => status["display"]["state"] = state.into(),
            None => drop(status["display"].as_object_mut().map(|display| display.remove("state"))),
        }
        status["summary"] = summary;
        status["resourceCounts"] = json!(self.resources());
        (status["desiredReadyGitRepos"], status["readyGitRepos"]) = (git_repos.count.into(), git_repos.ready.into());
        // The CRD of a Fleet that needs the old counts prunes these, and they would be sent again for ever.
        if *source != CountSource::GitRepos || helm_ops.count > 0 || !status["desiredReadyHelmOps"].is_null() {
            (status["desiredReadyHelmOps"], status["readyHelmOps"]) = (helm_ops.count.into(), helm_ops.ready.into());
        }
        set_condition(status, "Ready", &rollup.ready_message(), None, now);
    }

    /// Whether all GitRepos and HelmOps are ready while resources are not.
    pub fn is_lagging(&self) -> bool {
        let resources = self.resources();
        [&self.git_repos, &self.helm_ops].iter().all(|owners| owners.ready == owners.count)
            && resources.ready != resources.desired_ready
    }

    fn resources(&self) -> &ResourceCounts {
        match self.source {
            CountSource::BundleDeployments => &self.rollup.resource_counts,
            CountSource::GitRepos => &self.git_repos.resources,
        }
    }
}

/// The condition holds exactly when there is no message. Its time moves only when something else does.
pub fn set_condition(
    status: &mut Value,
    kind: &str,
    message: &str,
    reason: Option<&str>,
    now: impl FnOnce() -> Timestamp,
) {
    let mut conditions = if let Value::Array(held) = status["conditions"].take() { held } else { Vec::new() };
    let position = conditions.iter().position(|condition| condition["type"] == kind).unwrap_or_else(|| {
        conditions.push(json!({"type": kind}));
        conditions.len() - 1
    });
    let condition = &mut conditions[position];
    let old = ["status", "reason", "message"].map(|field| condition[field].as_str().unwrap_or_default());
    let new = if message.is_empty() { ["True", "", ""] } else { ["False", reason.unwrap_or(old[1]), message] };
    if old != new {
        let now = now().strftime("%FT%TZ").to_string();
        let fields = ["type", "lastUpdateTime", "status", "reason", "message"]
            .into_iter()
            .zip([kind, &now].into_iter().chain(new));
        *condition = fields.filter(|(_, value)| !value.is_empty()).collect();
    }
    status["conditions"] = conditions.into();
}
