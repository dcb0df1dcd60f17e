//! The RemoteCluster resource.

use oarlock_sdk::SecretRef;
use oarlock_sdk::k8s::ByteString;
use oarlock_sdk::prelude::*;
use serde::{Deserialize, Serialize};

pub const INSTALLED: &str = "Installed";
pub const READY: &str = "Ready";
const MANAGED_ANNOTATION: &str = "chaos-mesh.org/managed-helm-lifecycle";
/// Holds a [`Placed`]. It is stored on users' objects, so its format must stay readable.
const PLACED_ANNOTATION: &str = "oarlock.dev/release";

/// The status is optional, because writing any of it means writing `currentVersion` too.
pub type RemoteCluster = Object<Spec, Option<Status>>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub namespace: String,
    pub version: String,
    pub kube_config: KubeConfig,
    config_override: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeConfig {
    pub secret_ref: SecretRef,
}

impl Spec {
    /// Before Chaos Mesh 2.6.3 the field was JSON in base64.
    pub fn values(&self) -> Result<Value> {
        let values = match &self.config_override {
            Value::Null => Some(json!({})),
            Value::String(encoded) if encoded.is_empty() => Some(json!({})),
            Value::String(_) => ByteString::deserialize(&self.config_override)
                .ok()
                .and_then(|json| serde_json::from_slice(&json.0).ok()),
            values => Some(values.clone()),
        };
        let invalid =
            || Error::new(ErrorClass::Invalid, "InvalidValues", "spec.configOverride must be an object of Helm values");
        values.filter(Value::is_object).ok_or_else(invalid)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub current_version: String,
    pub observed_generation: Option<i64>,
    conditions: Vec<Condition>,
}

/// The CRD prunes every other field.
#[derive(Clone, Serialize, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    reason: String,
}

impl Status {
    pub fn reason(&self, kind: &str) -> &str {
        self.conditions.iter().find(|condition| condition.r#type == kind).map_or("", |condition| &condition.reason)
    }

    /// Also adds the other condition as false, with the same reason, if it is not there yet.
    pub fn set(&mut self, kind: &str, holds: bool, reason: &str) {
        for kind in [INSTALLED, READY] {
            if self.conditions.iter().all(|condition| condition.r#type != kind) {
                self.conditions.push(Condition { r#type: kind.into(), status: "False".into(), reason: reason.into() });
            }
        }
        for condition in self.conditions.iter_mut().filter(|condition| condition.r#type == kind) {
            (condition.status, condition.reason) = (if holds { "True" } else { "False" }.into(), reason.into());
        }
    }
}

/// Where the release is, which the spec stops telling when it is edited.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    /// Written before the first install.
    pub namespace: String,
    /// Written after an install has succeeded there.
    #[serde(default)]
    pub server: String,
}

impl Placed {
    pub fn of(remote: &RemoteCluster) -> Option<Self> {
        serde_json::from_str(remote.annotation(PLACED_ANNOTATION)?).ok()
    }

    pub fn write_to(&self, remote: &mut RemoteCluster) {
        remote.set_annotation(PLACED_ANNOTATION, &json!(self).to_string());
    }
}

pub fn release_namespace(remote: &RemoteCluster) -> String {
    Placed::of(remote).map_or(remote.spec.namespace.clone(), |placed| placed.namespace)
}

pub fn is_helm_managed(remote: &RemoteCluster) -> bool {
    remote.annotation(MANAGED_ANNOTATION) != Some("false")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_an_object_or_the_older_base64() {
        let values = |config_override| Spec { config_override, ..Spec::default() }.values().ok();
        assert_eq!(values(json!({"a": 1})), Some(json!({"a": 1})));
        assert_eq!(values(json!("eyJhIjogMX0=")), Some(json!({"a": 1})));
        assert_eq!(values(Value::Null), Some(json!({})));
        assert_eq!(values(json!("not base64")), None);
    }
}
