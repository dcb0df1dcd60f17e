//! The HTTP client for one set of credentials: TCP or a proxy, TLS, HTTP/2, compression and authentication.

mod dial;
mod headers;
mod proxy;
mod server_certificate;
mod stream;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderMap, Request, Response, Uri, Version};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
pub use proxy::ProxyVariables;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};
use tower_http::decompression::{Decompression, DecompressionBody};

use super::credentials::{Credentials, Lifetime};
use super::kubeconfig::Context;

/// The time for DNS, TCP, the proxy and TLS together. It outlasts the 5 s that one dead name server costs, and ends
/// before a request's deadline, so that a write which could not connect is known not to have been sent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(9);
/// With the timeout of the same length, an HTTP/2 connection that went silent is noticed within twice this.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// How long an idle HTTP/1 connection may be used again. HTTP/1 has no pings, so nothing shows that a balancer has
/// dropped it, and a write sent on it would hang with its outcome unknown.
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub type ResponseBody = BoxBody<Bytes, std::io::Error>;
/// Sends one HTTP request, whose URI is only a path, to an API server. It gives the head of the response.
pub type Transport = BoxCloneSyncService<Request<Full<Bytes>>, Response<ResponseBody>, BoxError>;
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<stream::Stream>, BoxError>;

/// Checks the credentials, and returns a maker of clients, each with a connection of its own.
///
/// It blocks when it first needs the system's certificate authorities.
pub fn factory(
    credentials: &Credentials,
    variables: Option<ProxyVariables>,
) -> anyhow::Result<Box<dyn Fn() -> Transport + Send + Sync>> {
    let context = &credentials.context;
    let tls = tls::Settings::new(context)?;
    let proxy::Route { dialer, login } =
        proxy::route(&credentials.server.parse()?, context.cluster.proxy_url.as_deref(), variables, &tls)?;
    let https = tls.builder().enable_all_versions().wrap_connector(dialer);
    let connector = Connector::new(service_fn(move |server| -> BoxFuture<'static, Result<_, BoxError>> {
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, https.clone().oneshot(server));
        Box::pin(connecting.map(|ended| ended.unwrap_or_else(|_| Err("timed out".into()))))
    }));
    let mut headers = headers::of(&context.user)?;
    headers.extend(login.map(|login| (PROXY_AUTHORIZATION, login)));
    let endpoint = Arc::new(Endpoint { server: credentials.server.clone(), headers, connector });
    let is_compressed = context.cluster.disable_compression != Some(true);
    Ok(Box::new(move || {
        let pool = Arc::new(Pool {
            current: Mutex::new((Version::HTTP_2, endpoint.client(Version::HTTP_2))),
            endpoint: endpoint.clone(),
        });
        let sender = service_fn(move |request| -> BoxFuture<'static, _> { Box::pin(pool.clone().send(request)) });
        let box_body = |response: Response<DecompressionBody<Incoming>>| {
            response.map(|body| body.map_err(std::io::Error::other).boxed())
        };
        Transport::new(Decompression::new(sender).gzip(is_compressed).map_response(box_body))
    }))
}

/// Makes a client for a server that is no cluster, with the same rules for TLS and proxies. It sends no credentials.
///
/// `authorities` is PEM. Without it the system's are trusted, and it blocks when it first needs those.
pub fn transport_to(origin: &str, authorities: Option<&[u8]>) -> anyhow::Result<Transport> {
    let mut context = Context::default();
    context.cluster.certificate_authority_data = authorities.map(|pem| BASE64_STANDARD.encode(pem));
    let credentials = Credentials { server: origin.into(), context, lifetime: Lifetime::Fixed };
    Ok(factory(&credentials, Some(ProxyVariables::from_environment()))?())
}

/// Makes a client for another replica of this host, which is reached by its address and through no proxy.
///
/// Its certificate must be for `server_name`, and be one of the `authorities` or come from one.
pub fn transport_to_replica(address: SocketAddr, server_name: &str, authorities: &[u8]) -> anyhow::Result<Transport> {
    let mut context = Context::default();
    context.cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(authorities));
    context.cluster.tls_server_name = Some(server_name.into());
    let credentials = Credentials { server: format!("https://{address}"), context, lifetime: Lifetime::Fixed };
    Ok(factory(&credentials, None)?())
}

/// What all connections with one set of credentials have in common.
struct Endpoint {
    server: String,
    headers: HeaderMap,
    connector: Connector,
}

impl Endpoint {
    /// Makes a client whose idle connections are treated as suits a server of this HTTP version.
    fn client(&self, version: Version) -> Client<Connector, Full<Bytes>> {
        // A watch does not count as use, so an HTTP/2 connection that timed out would get a second one beside it.
        let idle_timeout = if version == Version::HTTP_2 { None } else { Some(HTTP1_IDLE_TIMEOUT) };
        Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(idle_timeout)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(PING_INTERVAL)
            .http2_keep_alive_while_idle(true)
            .build(self.connector.clone())
    }
}

/// One HTTP/2 connection, or the HTTP/1 connections that stand in for it.
struct Pool {
    endpoint: Arc<Endpoint>,
    /// The version that the server last spoke, and a client for it.
    current: Mutex<(Version, Client<Connector, Full<Bytes>>)>,
}

impl Pool {
    async fn send(self: Arc<Self>, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, BoxError> {
        *request.uri_mut() = format!("{}{}", self.endpoint.server, request.uri()).try_into()?;
        for (name, value) in &self.endpoint.headers {
            request.headers_mut().append(name, value.clone());
        }
        let sending = self.current.lock().1.request(request);
        let response = sending.await?;
        let mut current = self.current.lock();
        if current.0 != response.version() {
            *current = (response.version(), self.endpoint.client(response.version()));
        }
        Ok(response)
    }
}
