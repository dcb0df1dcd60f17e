//! The webhooks' HTTP routes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use tokio::time::timeout;

use super::review::Reviewer;

/// How long the API server waits for a webhook.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A review holds the old and the new object.
const MAX_REVIEW_BYTES: usize = 7 << 20;

pub fn routes(reviewer: Reviewer) -> Router {
    Router::new()
        .route("/admit/{plugin}/{webhook}", post(admit))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
        .layer(axum::middleware::from_fn(within_timeout))
        .with_state(Arc::new(reviewer))
}

async fn admit(
    State(reviewer): State<Arc<Reviewer>>,
    Path((plugin, webhook)): Path<(String, String)>,
    review: Bytes,
) -> Response {
    reviewer.review(&plugin, &webhook, &review).await.map(Json).into_response()
}

/// Bounds the time for reading a review and deciding it.
async fn within_timeout(request: axum::extract::Request, next: axum::middleware::Next) -> Response {
    let too_late = |_| (StatusCode::GATEWAY_TIMEOUT, "the review took too long").into_response();
    timeout(TIMEOUT, next.run(request)).await.unwrap_or_else(too_late)
}
