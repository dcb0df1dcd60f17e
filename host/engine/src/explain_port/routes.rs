//! The two routes of the explain port. Each shows one plugin, and nothing of any other.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use oarlock_common::task;
use oarlock_kube::api::check_dns_label;
use tokio::sync::OwnedSemaphorePermit;

use super::access::{self, Denial};
use super::limits::{Limits, holding};
use super::merge::merge;
use super::peers::{Answer, FORWARDED, Peers};
use crate::admin::Inspector;
use crate::admin::view::{Explanation, KeyQuery};

pub struct Explainer {
    host: Arc<Inspector>,
    system_namespace: String,
    /// None for a host that is no replica.
    peers: Option<Peers>,
    limits: Limits,
}

/// A request whose caller may read the plugin.
struct Admitted {
    /// It matches only that plugin's keys.
    query: KeyQuery,
    /// What the other replicas have answered to it.
    answers: Vec<Answer>,
    place: OwnedSemaphorePermit,
}

pub fn routes(explainer: Explainer) -> Router {
    Router::new()
        .route("/api/v1/namespaces/{namespace}/plugins/{name}/explain", get(explain))
        .route("/api/v1/namespaces/{namespace}/plugins/{name}/recordings/{id}", get(recording))
        .with_state(Arc::new(explainer))
}

impl Explainer {
    pub fn new(host: Arc<Inspector>, system_namespace: &str, peers: Option<Peers>) -> Self {
        Self { host, system_namespace: system_namespace.into(), peers, limits: Limits::default() }
    }

    async fn admit(&self, request: &Parts, namespace: &str, name: &str, query: KeyQuery) -> Result<Admitted, Denial> {
        let token = access::token_in(&request.headers)?;
        let names = check_dns_label("namespace", namespace).and(check_dns_label("plugin name", name));
        names.map_err(|error| (StatusCode::BAD_REQUEST, error.message))?;
        request.extensions.get::<IpAddr>().map_or(Ok(()), |peer| self.limits.count_request(*peer))?;
        access::check(&self.host.clusters.hub, token, namespace, name).await?;

        let policy = self.host.policy.current();
        let tenant =
            policy.config.tenants.iter().find(|(_, tenant)| tenant.plugin_namespace.as_deref() == Some(namespace));
        let plugin = match tenant {
            Some((tenant, _)) => format!("{tenant}/{name}"),
            None if namespace == self.system_namespace => name.into(),
            None => return Err((StatusCode::NOT_FOUND, format!("{namespace} is no tenant's pluginNamespace"))),
        };
        let is_forwarded = request.headers.contains_key(FORWARDED);
        let place = self.limits.place(namespace, is_forwarded).await;
        let answers = match self.peers.as_ref().filter(|_| !is_forwarded).zip(request.uri.path_and_query()) {
            Some((peers, path)) => peers.ask_all(path.as_str(), token).await,
            None => Vec::new(),
        };
        Ok(Admitted { query: KeyQuery { plugin: Some(plugin), ..query }, answers, place })
    }
}

async fn explain(
    State(explainer): State<Arc<Explainer>>,
    Path((namespace, name)): Path<(String, String)>,
    Query(query): Query<KeyQuery>,
    request: Parts,
) -> Result<Response, Denial> {
    let Admitted { query, answers, place } = explainer.admit(&request, &namespace, &name, query).await?;
    let building = move || {
        let mut all = explainer.host.explain(&query, query.plugin.as_deref());
        for answer in answers {
            let body = answer.filter(|(status, _)| status.is_success());
            match body.and_then(|(_, body)| serde_json::from_slice::<Explanation>(&body).ok()) {
                Some(other) => merge(&mut all, other),
                None => all.silent_replicas += 1,
            }
        }
        holding(place, Json(all).into_response())
    };
    Ok(task::blocking(building).await)
}

/// Each replica numbers its own reconciles, so the query says which object's is meant.
async fn recording(
    State(explainer): State<Arc<Explainer>>,
    Path((namespace, name, id)): Path<(String, String, u64)>,
    Query(query): Query<KeyQuery>,
    request: Parts,
) -> Result<Response, Denial> {
    let Admitted { query, answers, place } = explainer.admit(&request, &namespace, &name, query).await?;
    let finding = move || {
        let has_it = |status| matches!(status, StatusCode::OK | StatusCode::CONFLICT);
        let own = explainer.host.recording(id, &query);
        let other = answers.into_iter().flatten().find(|(status, _)| has_it(*status) && !has_it(own.status()));
        let of_other = |(status, body): (StatusCode, _)| {
            (status, [(CONTENT_TYPE, if status.is_success() { "application/json" } else { "text/plain" })], body)
                .into_response()
        };
        holding(place, other.map_or(own, of_other))
    };
    Ok(task::blocking(finding).await)
}
