//! One AdmissionReview, decided by one plugin.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Stage, active};
use crate::api::{ObjectName, json};
use crate::clusters::HUB;
use crate::config::Span;
use crate::fault::shorten;
use crate::gateway::{Run, Services, Session};
use crate::plugins::Roster;
use crate::sandbox::Sandbox;
use crate::scheduler::Lane;
use crate::tracking::{Key, Origin, log_key};

/// These are beside the workers, because a reconcile's own write may be what waits for the review.
pub const MAX_REVIEWS_AT_ONCE: usize = 16;
/// Less than the API server waits, so that the failure has its cause.
const MAX_WALL_TIME: Duration = Duration::from_secs(8);
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Decision {
    allowed: bool,
    message: String,
    warnings: Vec<String>,
    patch: Value,
    error: Option<String>,
}

pub struct Reviewer {
    services: Arc<Services>,
    sandbox: Arc<Sandbox>,
    roster: Roster,
    places: Semaphore,
}

/// A review's reads wake nothing, however it ends.
struct Forget<'a>(&'a Services, &'a Key);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.tracker.end(self.1, true);
    }
}

impl Reviewer {
    pub fn new(services: Arc<Services>, sandbox: Arc<Sandbox>, roster: Roster) -> Self {
        Self { services, sandbox, roster, places: Semaphore::new(MAX_REVIEWS_AT_ONCE) }
    }

    /// An error leaves the decision to the webhook's failure policy.
    pub async fn review(&self, plugin: &str, name: &str, review: &[u8]) -> Result<Value, (StatusCode, String)> {
        let missing = || (StatusCode::NOT_FOUND, "no plugin serves this webhook".to_owned());
        let plugin = self.roster.get(plugin).ok_or_else(missing)?;
        let webhook = active(&plugin).iter().find(|webhook| webhook.name == name).ok_or_else(missing)?;
        let review: Value = serde_json::from_slice(review).unwrap_or_default();
        let request = Some(&review["request"]).filter(|request| request["uid"].is_string());
        let request = request.ok_or((StatusCode::BAD_REQUEST, "the body is not an AdmissionReview".into()))?;

        let [namespace, object_name] =
            ["namespace", "name"].map(|field| shorten(request[field].as_str().unwrap_or_default().into(), 253));
        let lane = Lane { tenant: plugin.tenant.clone(), plugin: plugin.id.clone(), cluster: HUB.into() };
        let origin = Arc::new(Origin { lane, cluster: self.services.clusters.hub.id, kind: format!("webhook:{name}") });
        let key = Key { origin, name: ObjectName::new(&namespace, &object_name) };
        let (_place, _forget) = (self.places.acquire().await, Forget(&self.services, &key));
        let mut session = Session::reconciling(Run::new(self.services.clone(), plugin.clone(), key.clone(), None));
        session.limits.wall_time = Span(session.limits.wall_time.0.min(MAX_WALL_TIME));
        let answer = self.sandbox.admit(&plugin.program, session, name, &json::encode(request)).await;

        let decided = answer.map_err(|crash| crash.0).and_then(|answer| response(&answer, request, webhook.r#type));
        let response = decided.map_err(|error| {
            let error = shorten(error, MAX_MESSAGE_BYTES);
            log_key!(warn, key, error, "admission failed");
            (StatusCode::INTERNAL_SERVER_ERROR, error)
        })?;
        Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    }
}

fn response(answer: &[u8], request: &Value, stage: Stage) -> Result<Value, String> {
    let Decision { allowed, message, warnings, patch, error } =
        json::argument(answer, "decision").map_err(|fault| fault.message)?;
    error.map_or(Ok(()), Err)?;
    let mut response = json!({"uid": request["uid"], "allowed": allowed, "warnings": warnings});
    if !allowed {
        response["status"] = json!({"code": 403, "message": shorten(message, MAX_MESSAGE_BYTES)});
    } else if !patch.is_null() {
        if stage != Stage::Mutating || !patch.is_object() {
            return Err("only a mutating webhook may return a patch, which must be an object".into());
        }
        let mut operations = Vec::new();
        to_json_patch("", &request["object"], &patch, &mut operations);
        (response["patchType"], response["patch"]) =
            ("JSONPatch".into(), BASE64_STANDARD.encode(json::encode(&operations)).into());
    }
    Ok(response)
}

/// The API server takes only JSON patches, and merge patches are what plugins can write without a library.
fn to_json_patch(path: &str, target: &Value, merge: &Value, operations: &mut Vec<Value>) {
    for (name, change) in merge.as_object().into_iter().flatten() {
        let path = format!("{path}/{}", name.replace('~', "~0").replace('/', "~1"));
        match (target.get(name), change) {
            (None, Value::Null) => {}
            (Some(_), Value::Null) => operations.push(json!({"op": "remove", "path": path})),
            (held, Value::Object(_)) => {
                if !held.is_some_and(Value::is_object) {
                    operations.push(json!({"op": "add", "path": path, "value": {}}));
                }
                to_json_patch(&path, held.unwrap_or(&Value::Null), change, operations);
            }
            _ => operations.push(json!({"op": "add", "path": path, "value": change})),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_becomes_the_operations_with_its_effect() {
        let mut operations = Vec::new();
        to_json_patch(
            "",
            &json!({"a": {"gone": 1}}),
            &json!({"a": {"gone": null, "never": null}, "b": {"x/y": [1]}}),
            &mut operations,
        );
        let expected = json!([
            {"op": "remove", "path": "/a/gone"},
            {"op": "add", "path": "/b", "value": {}},
            {"op": "add", "path": "/b/x~1y", "value": [1]},
        ]);
        assert_eq!(json!(operations), expected);
    }
}
