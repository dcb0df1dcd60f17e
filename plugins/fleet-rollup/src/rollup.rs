//! What a Cluster's BundleDeployments add up to.

use std::collections::BTreeMap;

use oarlock_sdk::prelude::*;
use serde::{Deserialize, Serialize};

use crate::deployment::{self, Deployment, Labels, State, Text};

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

/// By namespace and name: whether it counts as ready on this cluster.
pub type Owners = BTreeMap<(String, String), bool>;

#[derive(Default)]
pub struct Rollup {
    is_fleet_compatible: bool,
    /// How many deployments are being deleted.
    terminating: usize,
    pub resource_counts: ResourceCounts,
    pub git_repos: Owners,
    pub helm_ops: Owners,
    counts: BTreeMap<State, usize>,
    listed: Vec<Value>,
    /// The entry of the first deployment in each state other than ready. Fleet sees only those that are listed.
    first: BTreeMap<State, Value>,
}

impl Rollup {
    /// A roll-up that gives exactly Fleet's result, defects included, so that the two never undo each other.
    pub fn fleet_compatible() -> Self {
        Self { is_fleet_compatible: true, ..Self::default() }
    }

    /// Deployments must come sorted by name.
    pub fn add(&mut self, deployment: &Deployment<impl Text>) {
        let state = deployment::state(deployment);
        *self.counts.entry(state).or_default() += 1;
        self.resource_counts.add(&deployment.status.resource_counts);
        self.terminating += usize::from(deployment.metadata.deletion_timestamp.is_some());

        let Labels { bundle_namespace: namespace, git_repo, helm_op } = &deployment.metadata.labels;
        let (owners, name) =
            if git_repo.is_empty() { (&mut self.helm_ops, helm_op) } else { (&mut self.git_repos, git_repo) };
        if !namespace.is_empty() && !name.is_empty() {
            let is_ready = state == State::Ready;
            let held = owners.entry((String::from(&**namespace), String::from(&**name))).or_insert(is_ready);
            // For Fleet, one ready deployment is enough.
            *held = if self.is_fleet_compatible { *held || is_ready } else { *held && is_ready };
        }

        if state == State::Ready {
            return;
        }
        let is_fleet_compatible = self.is_fleet_compatible;
        let is_listed = self.listed.len() < LISTED_DEPLOYMENTS;
        if is_listed {
            self.listed.push(entry(deployment, state, is_fleet_compatible));
        }
        if is_listed || !is_fleet_compatible {
            self.first.entry(state).or_insert_with(|| entry(deployment, state, is_fleet_compatible));
        }
    }

    /// Whether a status must be left as it is, because Fleet may have counted it without some terminating deployments.
    ///
    /// Fleet leaves out those that it has deleted for no longer being targeted, and only it knows which they are.
    pub fn yields_to(&self, status: &Value) -> bool {
        let total: usize = self.counts.values().sum();
        let stored = status["summary"]["desiredReady"].as_u64().and_then(|stored| usize::try_from(stored).ok());
        self.is_fleet_compatible && stored.is_some_and(|stored| (total - self.terminating..total).contains(&stored))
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
            parts.extend(
                items("nonReadyStatus").map(|item| deployment::describe_non_ready(item, self.is_fleet_compatible)),
            );
        }
        parts.sort();
        let message = parts.join("; ");
        if self.is_fleet_compatible { message } else { cap(&message, MAX_READY_MESSAGE_BYTES) }
    }
}

fn entry(deployment: &Deployment<impl Text>, state: State, is_fleet_compatible: bool) -> Value {
    let mut entry = json!({"name": &*deployment.metadata.name, "bundleState": state.names().0});
    let (message, status) = (deployment::message(deployment), &deployment.status);
    if !message.is_empty() {
        entry["message"] = if is_fleet_compatible { message.into() } else { cap(message, MAX_TEXT_BYTES).into() };
    }
    for (name, items) in [("modifiedStatus", &status.modified_status), ("nonReadyStatus", &status.non_ready_status)] {
        let items = items.as_deref().unwrap_or_default();
        let items: Vec<Value> = if is_fleet_compatible {
            items.iter().map(|item| as_fleet_stores(name, item)).collect()
        } else {
            cap_list(items, MAX_LIST_BYTES)
        };
        if !items.is_empty() {
            entry[name] = items.into();
        }
    }
    entry
}

/// An item of one of a deployment's lists as it comes out of Fleet's Go types, which omit every empty member but a struct.
fn as_fleet_stores(list: &str, item: &Value) -> Value {
    let mut stored = without_empty_members(item);
    if list == "nonReadyStatus" {
        stored["summary"] = without_empty_members(&item["summary"]);
    }
    stored
}

fn without_empty_members(object: &Value) -> Value {
    let mut members = object.as_object().cloned().unwrap_or_default();
    members.retain(|_, value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        _ => true,
    });
    Value::Object(members)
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
            rollup
                .add(&from_value::<Deployment<String>>(json!({"metadata": {"name": name}, "status": status})).unwrap());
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
    fn the_fleet_compatible_status_is_not_capped() {
        let huge = "x".repeat(40_000);
        let status =
            json!({"conditions": [{"type": "Deployed", "message": huge}], "modifiedStatus": [{"patch": huge}]});
        let mut rollup = Rollup::fleet_compatible();
        rollup.add(&from_value::<Deployment<String>>(json!({"metadata": {"name": "a"}, "status": status})).unwrap());
        let summary = rollup.summary();
        let entry = &summary["nonReadyResources"][0];
        assert!(entry["message"] == huge && entry["modifiedStatus"][0]["patch"] == huge);
        assert_eq!(rollup.ready_message().matches(huge.as_str()).count(), 2);
    }

    #[test]
    fn only_a_fleet_compatible_rollup_yields_to_a_count_without_terminating_deployments() {
        for (mut rollup, expected) in
            [(Rollup::fleet_compatible(), [false, true, false, false]), (Rollup::default(), [false; 4])]
        {
            for metadata in [json!({"name": "a"}), json!({"name": "b", "deletionTimestamp": "2030-01-01T00:00:00Z"})] {
                rollup.add(&from_value::<Deployment<String>>(json!({"metadata": metadata})).unwrap());
            }
            let yields = [0, 1, 2, 3].map(|count| rollup.yields_to(&json!({"summary": {"desiredReady": count}})));
            assert_eq!(yields, expected);
        }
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
