//! Asks the hub who a caller is, and whether they may read a plugin's `explain`.

use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use oarlock_kube::api::RequestPath;
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::{Value, json};

use crate::grant::Access;
use crate::members::GROUP;

/// A token for this audience opens nothing else, so handing it to the host gives the host nothing.
pub const AUDIENCE: &str = "oarlock";
const MAX_TOKEN_BYTES: usize = 16 << 10;

pub type Denial = (StatusCode, String);

pub fn token_in(headers: &HeaderMap) -> Result<&str, Denial> {
    let parts = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len())).ok_or_else(unauthenticated)
}

/// Fails unless the token's user may get `plugins/explain` of this name in this namespace.
pub async fn check(hub: &Cluster, token: &str, namespace: &str, name: &str) -> Result<(), Denial> {
    let spec = json!({"token": token, "audiences": [AUDIENCE]});
    let found = review(hub, "/apis/authentication.k8s.io/v1/tokenreviews", spec).await?;
    // An authenticator that knows no audiences gives none, or the API server's own.
    let is_for_host = found["audiences"].as_array().is_some_and(|audiences| audiences.contains(&AUDIENCE.into()));
    if found["authenticated"] != true || !is_for_host {
        return Err(unauthenticated());
    }
    let user = &found["user"];
    let access = Access { verb: "get", group: GROUP, plural: "plugins", subresource: "explain", namespace, name };
    let spec = json!({
        "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
        "resourceAttributes": access.to_attributes(),
    });
    if review(hub, "/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await?["allowed"] == true {
        return Ok(());
    }
    let message =
        format!("{} may not get plugins/explain of {name} in {namespace}: give it a Role with that", user["username"]);
    Err((StatusCode::FORBIDDEN, message))
}

/// Creates a review, and returns its status. Only an error's reason is told, because its text may quote the token.
async fn review(hub: &Cluster, path: &'static str, spec: Value) -> Result<Value, Denial> {
    let request = ApiRequest::new(Method::POST, RequestPath::fixed(path), json!({"spec": spec}).to_string());
    let reply = hub.send(&request, None, Cluster::TIMEOUT).await.map_err(|error| {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("the host cannot create {path} ({}): tell its operator", error.reason),
        )
    })?;
    Ok(serde_json::from_str::<Value>(&reply.body)
        .unwrap_or_default()
        .get_mut("status")
        .map(Value::take)
        .unwrap_or_default())
}

fn unauthenticated() -> Denial {
    let remedy = format!("`kubectl create token SERVICE_ACCOUNT --audience {AUDIENCE}` makes one");
    (StatusCode::UNAUTHORIZED, format!("this port needs a valid bearer token for the audience {AUDIENCE}: {remedy}"))
}
