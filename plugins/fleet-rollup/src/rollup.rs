//! What a Cluster's BundleDeployments add up to.

use std::collections::BTreeMap;

use oarlock_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::deployment::{self, Deployment, State};

const LISTED_DEPLOYMENTS: usize = 10;
const DESCRIBED_ITEMS: usize = 4;
// With these a Cluster's status stays far below the 1.5 MiB that etcd accepts.
const MAX_TEXT_BYTES: usize = 2048;
const MAX_LIST_BYTES: usize = 32 << 10;
const MAX_READY_MESSAGE_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceCounts {
    pub ready: i64,
    pub desired_ready: i64,
    wait_applied: i64,
    modified: i64,
    orphaned: i64,
    missing: i64,
    unknown: i64,
    not_ready: i64,
}

impl ResourceCounts {
    pub fn add(&mut self, other: &Self) {
        for (sum, count) in [
            (&mut self.ready, other.ready),
            (&mut self.desired_ready, other.desired_ready),
            (&mut self.wait_applied, other.wait_applied),
            (&mut self.modified, other.modified),
            (&mut self.orphaned, other.orphaned),
            (&mut self.missing, other.missing),
            (&mut self.unknown, other.unknown),
            (&mut self.not_ready, other.not_ready),
        ] {
            *sum = sum.saturating_add(count);
        }
    }
}

/// By namespace and name: whether all of its deployments on this cluster are ready.
pub type Owners = BTreeMap<(String, String), bool>;

#[derive(Default)]
pub struct Rollup {
    pub resource_counts: ResourceCounts,
    pub git_repos: Owners,
    pub helm_ops: Owners,
    counts: BTreeMap<State, usize>,
    listed: Vec<Value>,
    /// The entry of the first deployment in each state other than ready, listed or not.
    first: BTreeMap<State, Value>,
}

impl Rollup {
    /// Deployments must come sorted by name.
    pub fn add(&mut self, deployment: &Deployment) {
        let state = deployment::state(deployment);
        *self.counts.entry(state).or_default() += 1;
        self.resource_counts.add(&deployment.status.resource_counts);

        let label = |key| deployment.label(key).filter(|value| !value.is_empty());
        let owner = (label("fleet.cattle.io/repo-name").map(|name| (&mut self.git_repos, name)))
            .or(label("fleet.cattle.io/fleet-helm-name").map(|name| (&mut self.helm_ops, name)));
        if let (Some(namespace), Some((owners, name))) = (label("fleet.cattle.io/bundle-namespace"), owner) {
            *owners.entry((namespace.into(), name.into())).or_insert(true) &= state == State::Ready;
        }

        if state != State::Ready {
            self.first.entry(state).or_insert_with(|| entry(deployment, state));
            if self.listed.len() < LISTED_DEPLOYMENTS {
                self.listed.push(entry(deployment, state));
            }
        }
    }

    pub fn summary(&self) -> Value {
        let mut summary = json!({"desiredReady": self.counts.values().sum::<usize>(), "ready": 0});
        for (state, &count) in &self.counts {
            summary[state.names().1] = count.into();
        }
        if !self.listed.is_empty() {
            summary["nonReadyResources"] = json!(self.listed);
        }
        summary
    }

    pub fn worst_state(&self) -> Option<&'static str> {
        self.first.last_key_value().map(|(state, _)| state.names().0)
    }

    /// Empty when everything is ready.
    pub fn ready_message(&self) -> String {
        let mut parts = Vec::new();
        for (state, entry) in &self.first {
            let (name, count) = (entry["name"].as_str().unwrap_or_default(), self.counts[state]);
            let message = entry["message"].as_str().map(|message| format!(": {message}")).unwrap_or_default();
            parts.push(format!("{}({count}) [Bundle {name}{message}]", state.names().0));
            let items = |list: &str| entry[list].as_array().into_iter().flatten().take(DESCRIBED_ITEMS);
            parts.extend(items("modifiedStatus").map(deployment::describe_modified));
            parts.extend(items("nonReadyStatus").map(deployment::describe_non_ready));
        }
        parts.sort();
        cap(&parts.join("; "), MAX_READY_MESSAGE_BYTES)
    }
}

fn entry(deployment: &Deployment, state: State) -> Value {
    let mut entry = json!({"name": deployment.name(), "bundleState": state.names().0});
    let (message, status) = (deployment::message(deployment), &deployment.status);
    if !message.is_empty() {
        entry["message"] = cap(message, MAX_TEXT_BYTES).into();
    }
    for (name, items) in [("modifiedStatus", &status.modified_status), ("nonReadyStatus", &status.non_ready_status)] {
        let items = cap_list(items.as_deref().unwrap_or_default(), MAX_LIST_BYTES);
        if !items.is_empty() {
            entry[name] = items.into();
        }
    }
    entry
}

pub fn cap(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        text.into()
    } else {
        format!("{}...", &text[..text.floor_char_boundary(max_bytes - 3)])
    }
}

fn cap_list(items: &[Value], max_bytes: usize) -> Vec<Value> {
    let mut used = 0;
    let fits = |item: &Value| {
        used += item.to_string().len();
        used <= max_bytes
    };
    items.iter().map(cap_value).take_while(fits).collect()
}

fn cap_value(value: &Value) -> Value {
    match value {
        Value::String(text) => cap(text, MAX_TEXT_BYTES).into(),
        Value::Array(items) => cap_list(items, MAX_LIST_BYTES / DESCRIBED_ITEMS).into(),
        Value::Object(members) => members.iter().map(|(name, value)| (name.clone(), cap_value(value))).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use oarlock_sdk::serde_json::from_value;

    use super::*;

    fn rollup(statuses: impl IntoIterator<Item = Value>) -> Rollup {
        let mut rollup = Rollup::default();
        for (status, name) in statuses.into_iter().zip('a'..) {
            rollup.add(&from_value(json!({"metadata": {"name": name}, "status": status})).unwrap());
        }
        rollup
    }

    #[test]
    fn the_ready_message_sorts_states_and_items_together() {
        let summary = json!({"transitioning": true, "message": ["Available: 0/1"]});
        let web = json!({"kind": "Deployment", "apiVersion": "apps/v1", "namespace": "default", "name": "web", "summary": summary});
        let config =
            json!({"kind": "ConfigMap", "apiVersion": "v1", "namespace": "default", "name": "cfg", "missing": true});
        assert_eq!(
            rollup([json!({"nonReadyStatus": [web]}), json!({"ready": true, "modifiedStatus": [config]})])
                .ready_message(),
            "Modified(1) [Bundle b]; NotReady(1) [Bundle a]; configmap.v1 default/cfg missing; \
             deployment.apps default/web [progressing] Available: 0/1"
        );
    }

    #[test]
    fn huge_inputs_give_a_bounded_status() {
        let huge = "é".repeat(5000);
        let item = json!({"patch": huge, "summary": {"error": true, "message": vec![&huge; 20]}});
        let conditions = json!([{"type": "Deployed", "message": huge}]);
        let status =
            json!({"conditions": conditions, "modifiedStatus": vec![&item; 20], "nonReadyStatus": vec![&item; 20]});
        let rollup = rollup(vec![status; 12]);
        assert!((100_000..700_000).contains(&rollup.summary().to_string().len()));
        assert!((10_000..=MAX_READY_MESSAGE_BYTES).contains(&rollup.ready_message().len()));
    }
}
