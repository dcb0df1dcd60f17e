//! The JSON of `/api/v1`, which `-o json` prints. Fields may be added, but none renamed or removed.

use serde::{Deserialize, Serialize};

pub use crate::plugins::{LoadStage, Refusal, RefusedKind};
use crate::rollout::{KeyCounts, RolloutStatus, Tolerate};

/// The response of `/api/v1/status`: the host's clusters and plugins.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    /// The shards, or None for a host that is no replica.
    pub shards: Option<Shards>,
    pub clusters: Vec<Cluster>,
    pub plugins: Vec<Plugin>,
    pub refused: Vec<Refusal>,
    /// An older host sends none, nor any of the next.
    #[serde(default)]
    pub warnings: Vec<Warning>,
    #[serde(default)]
    pub loading: Vec<Loading>,
}

/// A plugin file that is being loaded, and for how long it has been.
#[derive(Serialize, Deserialize)]
pub struct Loading {
    pub file: String,
    pub stage: LoadStage,
    pub seconds: f64,
}

/// Something in the configuration or in a manifest that is allowed, but probably a mistake.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Warning {
    /// The plugin that it is about, unless the message names a key of the configuration instead.
    pub plugin: Option<String>,
    pub message: String,
}

/// How many shards there are, and which of them this replica holds.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shards {
    pub count: u32,
    pub held: Vec<u32>,
}

/// The health of the hub or of a member.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: String,
    pub ready: bool,
    pub reason: String,
    pub message: String,
    /// Whether this replica works on it.
    pub held: bool,
}

/// A loaded plugin, and how it is doing on each cluster.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plugin {
    pub name: String,
    pub version: String,
    pub digest: String,
    pub paused: bool,
    pub clusters: Vec<Cell>,
    #[serde(default)]
    pub rollout: Option<Rollout>,
}

/// A plugin's latest rollout: its status, with what its `spec` says.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    #[serde(flatten)]
    pub status: RolloutStatus,
    pub steps: Vec<RolloutStep>,
    pub tolerate: Tolerate,
    pub holds_until: Option<jiff::Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub struct RolloutStep {
    pub description: String,
    pub hold: Option<String>,
}

/// One plugin's keys on one cluster.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cell {
    pub cluster: String,
    /// `Synced`, `Syncing`, or the reason why a watch fails.
    pub sync: String,
    pub sync_message: String,
    pub queued: usize,
    pub oldest_queued_seconds: f64,
    pub failing: usize,
    pub last_error: Option<LastError>,
    /// Set during a rollout.
    #[serde(default)]
    pub versions: Option<KeyCounts>,
}

/// The kind and name of a key's object.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Name {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// When and why a key's latest reconcile failed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub at: String,
    pub outcome: String,
    pub message: String,
}

/// The most recent failure among a cell's keys.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastError {
    #[serde(flatten)]
    pub object: Name,
    #[serde(flatten)]
    pub failure: Failure,
}

/// Which keys to show. What is left out matches all.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KeyQuery {
    pub plugin: Option<String>,
    pub cluster: Option<String>,
    /// A kind, written as kubectl takes it.
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// A part of `NAMESPACE/NAME` in either case, perhaps after `KIND/`.
    pub search: Option<String>,
    /// Whether to leave out the keys that do not fail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failing: bool,
}

/// The response of `/api/v1/keys`. `total` also counts the matching keys that are left out of a long list.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keys {
    pub total: usize,
    pub keys: Vec<KeyStatus>,
}

/// One key, and what it is doing or waiting for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyStatus {
    pub plugin: String,
    /// The name that the plugin's manifest gives the key's controller, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<String>,
    pub cluster: String,
    #[serde(flatten)]
    pub object: Name,
    pub state: String,
    /// Whether the replica that has answered does not work on the key.
    #[serde(default)]
    pub is_elsewhere: bool,
    pub failure: Option<Failure>,
}

/// The response of `/api/v1/explain`: the matching keys with their histories.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub total: usize,
    pub keys: Vec<KeyHistory>,
    /// Other keys whose reconciles in the history wrote the object.
    pub written_by: Vec<KeyStatus>,
    /// On the explain port, how many other replicas did not answer. Their keys are missing.
    #[serde(default)]
    pub silent_replicas: usize,
}

/// One key, what would wake it, and its recent reconciles.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyHistory {
    #[serde(flatten)]
    pub key: KeyStatus,
    pub waits_on: Vec<String>,
    /// Newest first.
    pub reconciles: Vec<Reconcile>,
}

/// One reconcile from the history.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconcile {
    pub id: u64,
    pub at: String,
    pub version: String,
    pub digest: String,
    pub woken_by: Vec<String>,
    /// Whether it ran in a rollout's shadow step, and so sent no write.
    #[serde(default)]
    pub dry_run: bool,
    pub milliseconds: f64,
    pub outcome: String,
    pub error: Option<String>,
    pub steps: Vec<Step>,
    pub omitted_steps: usize,
    /// Why the reconcile cannot be replayed, if it cannot.
    pub not_replayable: Option<String>,
}

/// One host call of a reconcile.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub at_milliseconds: f64,
    /// `read`, `write`, `log` or `other`.
    pub r#type: String,
    /// The call in words or, for a log line, its level.
    pub call: String,
    pub result: String,
    pub failed: bool,
    /// Whether it is a write that was not sent, because it would change nothing.
    #[serde(default)]
    pub skipped: bool,
    pub body: Option<String>,
    /// What the server warned of when it accepted the write.
    #[serde(default)]
    pub warnings: Vec<String>,
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, oarlock_kube::api::ObjectName::new(&self.namespace, &self.name))
    }
}
