//! Asks a cluster what the host, or a user whom it impersonates, may do. Every account may ask that.

use std::sync::Arc;

use http::Method;
use k8s_openapi::api::authorization::v1::{ResourceRule, SubjectRulesReviewStatus};
use oarlock_common::{Pacer, Result};
use oarlock_kube::api::RequestPath;
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::{Value, json};

use super::rules::RbacRules;
use crate::grant::Access;

/// A review of rules must name a namespace. No role can be in this one, so its rules are those of the whole cluster.
const NO_NAMESPACE: &str = "(none)";
/// How many missing rights are reported. Those that follow show once these are granted.
const MAX_LACKING: usize = 256;
/// The same, where each takes a request of its own.
const MAX_ASKED: usize = 32;

/// Creates a review, and returns its status.
async fn review(cluster: &Cluster, user: Option<&Arc<str>>, path: &'static str, body: Value) -> Result<Value> {
    let mut request = ApiRequest::new(Method::POST, RequestPath::fixed(path), body.to_string());
    request.caller.user = user.cloned();
    let reply = cluster.send(&request, None, Cluster::TIMEOUT).await?;
    Ok(serde_json::from_str::<Value>(&reply.body)
        .unwrap_or_default()
        .get_mut("status")
        .map(Value::take)
        .unwrap_or_default())
}

/// The name under which a cluster knows the host.
pub async fn own_user(cluster: &Cluster) -> Result<String> {
    let status = review(cluster, None, "/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await?;
    Ok(status["userInfo"]["username"].as_str().unwrap_or_default().into())
}

pub async fn is_allowed(cluster: &Cluster, user: Option<&Arc<str>>, access: &Access<'_>) -> Result<bool> {
    let body = json!({"spec": {"resourceAttributes": access.to_attributes()}});
    Ok(review(cluster, user, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", body).await?["allowed"] == true)
}

/// Returns the part of `needed` that the cluster does not allow. With RBAC alone, that takes one request for each namespace.
pub async fn lacking(cluster: &Cluster, user: Option<&Arc<str>>, needed: &RbacRules) -> Result<RbacRules> {
    let mut lacking = RbacRules::default();
    let (mut reviewed, mut held) = (None, SubjectRulesReviewStatus::default());
    let mut doubts = 0;
    let mut pacer = Pacer::default();
    for access in Vec::from_iter(needed.accesses()) {
        if reviewed.replace(access.namespace) != Some(access.namespace) {
            let namespace = if access.namespace.is_empty() { NO_NAMESPACE } else { access.namespace };
            let path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
            let status = review(cluster, user, path, json!({"spec": {"namespace": namespace}})).await?;
            held = serde_json::from_value(status)
                .unwrap_or(SubjectRulesReviewStatus { incomplete: true, ..Default::default() });
        }
        pacer.spend(size_of_val(&held.resource_rules[..])).await;
        if held.resource_rules.iter().any(|rule| covers(rule, &access)) {
            continue;
        }
        // An authorizer that cannot list its rules, such as a cloud's webhook, may still allow it.
        if !held.incomplete || !is_allowed(cluster, user, &access).await? {
            lacking.add_access(&access);
        }
        doubts += 1;
        if doubts >= if held.incomplete { MAX_ASKED } else { MAX_LACKING } {
            break;
        }
    }
    Ok(lacking)
}

/// Matches as RBAC does, which differs from a grant: the resource `*` includes subresources.
fn covers(rule: &ResourceRule, access: &Access) -> bool {
    let has = |list: &[String], wanted: &str| list.iter().any(|held| held == "*" || held == wanted);
    let [groups, resources, names] =
        [&rule.api_groups, &rule.resources, &rule.resource_names].map(|list| list.as_deref().unwrap_or_default());
    let has_resource = match access.subresource {
        "" => has(resources, access.plural),
        subresource => [access.plural, "*"].iter().any(|plural| has(resources, &format!("{plural}/{subresource}"))),
    };
    has(&rule.verbs, access.verb)
        && has(groups, access.group)
        && has_resource
        && (names.is_empty() || names.iter().any(|name| name == access.name))
}
