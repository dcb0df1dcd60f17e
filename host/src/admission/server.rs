//! The webhooks' HTTPS port.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::certificate::Identity;
use super::review::Reviewer;

/// How long the API server waits for a webhook.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A review holds the old and the new object.
const MAX_REVIEW_BYTES: usize = 7 << 20;

pub async fn serve(listener: TcpListener, identity: watch::Receiver<Option<Identity>>, reviewer: Arc<Reviewer>) {
    loop {
        let accepted = listener.accept().await;
        let (Ok((socket, _)), Some(tls)) = (accepted, identity.borrow().as_ref().map(|identity| identity.tls.clone()))
        else {
            // Out of file descriptors, which passes.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let reviewer = reviewer.clone();
        tokio::spawn(async move {
            let _ = socket.set_nodelay(true);
            let Ok(Ok(stream)) = timeout(TIMEOUT, TlsAcceptor::from(tls).accept(socket)).await else { return };
            let service = hyper::service::service_fn(|request| respond(reviewer.clone(), request));
            let _ = Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

async fn respond(reviewer: Arc<Reviewer>, request: Request<Incoming>) -> http::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let reviewing = async {
        let route = head.uri.path().strip_prefix("/admit/").and_then(|route| route.split_once('/'));
        let (plugin, webhook) = route.ok_or((StatusCode::NOT_FOUND, "no such route".into()))?;
        let body = Limited::new(body, MAX_REVIEW_BYTES)
            .collect()
            .await
            .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        reviewer.review(plugin, webhook, &body.to_bytes()).await
    };
    let late = |_| Err((StatusCode::GATEWAY_TIMEOUT, "the review took too long".into()));
    let (status, content_type, body) = match timeout(TIMEOUT, reviewing).await.unwrap_or_else(late) {
        Ok(review) => (StatusCode::OK, "application/json", review.to_string()),
        Err((status, message)) => (status, "text/plain; charset=utf-8", message),
    };
    Response::builder().status(status).header(CONTENT_TYPE, content_type).body(body.into())
}
