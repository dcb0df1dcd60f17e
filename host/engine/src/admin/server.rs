//! The read-only HTTP server behind `oarlock status`, `oarlock explain` and the dashboard.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::{self, CONTENT_TYPE, HeaderName, HeaderValue};
use http::uri::Authority;
use serde::Serialize;
use tokio::net::TcpListener;

use super::inspector::Inspector;
use super::view::KeyQuery;

/// One file of the dashboard. The command line embeds them, so that editing one does not rebuild the engine.
pub struct Asset {
    pub path: &'static str,
    pub content_type: &'static str,
    pub text: &'static str,
}

/// The security headers of every response.
const PROTECTIONS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// The admin address, open and not yet served.
pub struct Listener {
    socket: TcpListener,
    dashboard: &'static [Asset],
}

impl Listener {
    pub async fn bind(address: SocketAddr, dashboard: &'static [Asset]) -> std::io::Result<Self> {
        Ok(Self { socket: TcpListener::bind(address).await?, dashboard })
    }

    pub(crate) async fn serve(self, host: Arc<Inspector>) {
        let Ok(address) = self.socket.local_addr() else { return };
        let mut routes = Router::new()
            .route("/api/v1/status", get(async |State(host)| respond_with(host, Inspector::status).await))
            .route(
                "/api/v1/keys",
                get(async |State(host), Query(query)| respond_with(host, move |host| host.keys(&query)).await),
            )
            .route(
                "/api/v1/explain",
                get(async |State(host), Query(query)| respond_with(host, move |host| host.explain(&query, None)).await),
            )
            .route("/api/v1/recordings/{id}", get(recording));
        for &Asset { path, content_type, text } in self.dashboard {
            routes = routes.route(path, get(([(CONTENT_TYPE, content_type)], text)));
        }
        tracing::info!(url = format!("http://{address}"), "serving the dashboard");
        let routes = routes.layer(middleware::from_fn_with_state(address.ip(), protect)).with_state(host);
        let _ = axum::serve(self.socket, routes).await;
    }
}

/// Builds a view on a blocking thread, and responds with its JSON.
///
/// A view of a large fleet takes milliseconds, which must not be taken from a thread that reconciles.
async fn respond_with<T: Serialize>(
    host: Arc<Inspector>,
    view: impl FnOnce(&Inspector) -> T + Send + 'static,
) -> Response {
    let building = tokio::task::spawn_blocking(move || Json(view(&host)).into_response());
    building.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

async fn recording(State(host): State<Arc<Inspector>>, Path(id): Path<u64>) -> Response {
    oarlock_common::task::blocking(move || host.recording(id, &KeyQuery::default())).await
}

/// Refuses requests whose `Host` is not this server's, and adds the security headers to every response.
async fn protect(State(bound): State<IpAddr>, request: Request, next: Next) -> Response {
    let named = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let mut response = if named.is_some_and(|host| is_own_name(host, bound)) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "this Host is refused: use localhost or the address that the host listens on\n")
            .into_response()
    };
    response.headers_mut().extend(PROTECTIONS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Whether a `Host` header is `localhost` or an IP address of this server, which guards against DNS rebinding.
///
/// A web page can point a name of its own at this address, but cannot pose as an address. Any port will do, because
/// `kubectl port-forward` changes it.
fn is_own_name(host: &str, bound: IpAddr) -> bool {
    if host.contains('@') {
        return false;
    }
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
    authority.host().eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.is_loopback() || address == bound || bound.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_and_the_hosts_own_addresses_are_answered() {
        let accepts = |bound: &str, host| is_own_name(host, bound.parse().unwrap());
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:9091", "[::1]:9091"] {
            assert!(accepts("127.0.0.1", host), "{host}");
        }
        for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com", "a@localhost", "192.0.2.1"] {
            assert!(!accepts("127.0.0.1", host), "{host}");
        }
        assert!(
            accepts("192.0.2.1", "192.0.2.1:9091")
                && accepts("0.0.0.0", "192.0.2.1")
                && !accepts("0.0.0.0", "example.com")
        );
    }
}
