//! A `Plugin`'s status. The CRD describes each field. A null, as it is written for None, removes one in a merge patch.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::replicas::Shard;
use crate::rollout::{Progress, RolloutStatus};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub observed_generation: i64,
    pub version: Option<String>,
    pub image: Option<String>,
    pub digest: Option<String>,
    pub image_generation: Option<i64>,
    pub resolved: Option<Resolved>,
    pub conditions: Vec<Condition>,
    pub failing: Failing,
    pub rollout: Option<RolloutStatus>,
    #[serde(rename = "missingRBAC")]
    pub missing_rbac: Option<Vec<MissingRbac>>,
    #[serde(deserialize_with = "readable_reports")]
    pub shards: Option<Vec<ShardReport>>,
}

/// The CRD has no schema for these. A replica whose report cannot be read writes it again.
fn readable_reports<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<ShardReport>>, D::Error> {
    let reports = Option::<Vec<Value>>::deserialize(input)?;
    Ok(reports.map(|reports| reports.into_iter().filter_map(|report| serde_json::from_value(report).ok()).collect()))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    pub image: String,
    pub digest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<String>,
    pub observed_generation: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failing {
    pub count: u32,
    pub keys: Option<Vec<FailingKey>>,
    pub watches: Option<Vec<FailingWatch>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct FailingKey {
    pub cluster: String,
    pub key: String,
    pub controller: Option<String>,
    pub outcome: String,
    pub reason: Option<String>,
    pub error: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct FailingWatch {
    pub cluster: String,
    pub kind: String,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct MissingRbac {
    pub cluster: String,
    pub manifests: String,
}

/// What one replica knows of a plugin in the shards that it holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ShardReport {
    pub held: Vec<Shard>,
    /// The replica's `--shards`.
    pub of: u32,
    pub observed_generation: i64,
    pub reason: String,
    pub message: String,
    pub running: Option<Running>,
    pub rollout: Option<Progress>,
    pub failing: Failing,
    #[serde(rename = "missingRBAC")]
    pub missing_rbac: Vec<MissingRbac>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Running {
    pub version: String,
    pub image: String,
    pub digest: String,
    pub generation: i64,
}
