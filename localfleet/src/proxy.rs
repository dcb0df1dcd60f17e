//! A loopback proxy in front of a real API server, which records requests and injects faults.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::runtime;

/// The body of a proxy's response.
pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;
/// What held requests and replies wait for. Cancelling it opens the gate.
pub type Gate = CancellationToken;

/// A request as the proxy saw it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub path: String,
    /// The query string, still percent-encoded.
    pub query: String,
    pub body: String,
    /// The user that it impersonates, or "".
    pub user: String,
    pub at: std::time::Instant,
}

impl Seen {
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    /// Whether it asks for the first page of a full list.
    pub fn is_list(&self) -> bool {
        self.query.contains("limit=500") && !self.query.contains("continue=")
    }

    /// Whether it can change something. A dry run cannot.
    pub fn is_write(&self) -> bool {
        // A review of rights is a POST, but stores nothing.
        self.method != "GET" && !self.query.contains("dryRun") && !self.path.ends_with("reviews")
    }
}

/// What the proxy does with one request.
pub enum Action {
    Pass,
    /// Answers with this code and body, without asking the server.
    Answer(u16, String),
    /// Answers 429, with this many seconds as `Retry-After`.
    Throttle(u32),
    /// Passes the request on when the gate opens.
    Hold(Gate),
    /// Passes the request on at once, and the reply when the gate opens.
    HoldReply(Gate),
    /// Lets the server carry the request out, and answers 504.
    LoseReply,
}

type Interceptor = Box<dyn FnMut(&Seen) -> Action + Send>;
type Rewriter = Box<dyn Fn(&mut Parts) + Send>;
type Handler = Box<dyn Fn(Request<Bytes>, Upstream) -> BoxFuture<'static, Result<Response<Body>>> + Send>;

/// The requests recorded so far, and the faults that are set.
#[derive(Default)]
struct State {
    seen: Vec<Seen>,
    interceptor: Option<Interceptor>,
    rewriter: Option<Rewriter>,
    handler: Option<Handler>,
    watch_delay: Duration,
    watches: CancellationToken,
    frozen: CancellationToken,
}

/// What the proxy's handle shares with its connections.
struct Shared {
    state: Mutex<State>,
    upstream: Upstream,
}

/// The server behind a proxy.
#[derive(Clone)]
pub struct Upstream {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    origin: Arc<str>,
}

impl Upstream {
    /// Sends a request to the server, with the path and the query that it has.
    pub async fn forward(&self, request: Request<Bytes>) -> Result<Response<Incoming>> {
        let (mut head, body) = request.into_parts();
        head.uri = format!("{}{}?{}", self.origin, head.uri.path(), head.uri.query().unwrap_or_default()).parse()?;
        head.version = http::Version::HTTP_11;
        Ok(self.client.request(Request::from_parts(head, Full::new(body))).await?)
    }
}

/// A running proxy in front of one API server. It stops when this is dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    port: u16,
    _stop: DropGuard,
}

impl Proxy {
    pub(crate) fn start(tls: Arc<rustls::ServerConfig>, kubeconfig: &str) -> Result<Self> {
        let config = crate::client::config(kubeconfig)?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new()).build(config.rustls_https_connector_with_connector(tcp)?);
        let origin = config.cluster_url.to_string().trim_end_matches('/').into();
        let shared = Arc::new(Shared { state: Mutex::default(), upstream: Upstream { client, origin } });
        let stop = CancellationToken::new();
        let listener = runtime().block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let proxy =
            Self { shared: shared.clone(), port: listener.local_addr()?.port(), _stop: stop.clone().drop_guard() };
        runtime().spawn(async move {
            while let Some(Ok((socket, _))) = stop.run_until_cancelled(listener.accept()).await {
                tokio::spawn(stop.clone().run_until_cancelled_owned(shared.clone().serve(socket, tls.clone().into())));
            }
        });
        Ok(proxy)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Decides what happens to each request from now on.
    pub fn intercept(&self, decide: impl FnMut(&Seen) -> Action + Send + 'static) {
        self.shared.state.lock().interceptor = Some(Box::new(decide));
    }

    /// Undoes [`intercept`](Self::intercept), so that new requests pass.
    pub fn pass_all(&self) {
        self.shared.state.lock().interceptor = None;
    }

    /// Changes the head of each request from now on, before it is recorded, as a gateway in front of a cluster does.
    pub fn rewrite(&self, change: impl Fn(&mut Parts) + Send + 'static) {
        self.shared.state.lock().rewriter = Some(Box::new(change));
    }

    /// Has `handler` answer every request from now on. None is recorded or intercepted any more.
    pub fn take_over<F>(&self, handler: impl Fn(Request<Bytes>, Upstream) -> F + Send + 'static)
    where
        F: Future<Output = Result<Response<Body>>> + Send + 'static,
    {
        self.shared.state.lock().handler = Some(Box::new(move |request, upstream| handler(request, upstream).boxed()));
    }

    /// The recorded requests that `wanted` picks, oldest first.
    pub fn requests(&self, wanted: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.shared.state.lock().seen.iter().filter(|seen| wanted(seen)).cloned().collect()
    }

    pub fn forget_requests(&self) {
        self.shared.state.lock().seen.clear();
    }

    pub fn delay_watch_events(&self, delay: Duration) {
        self.shared.state.lock().watch_delay = delay;
    }

    /// Ends the open watches.
    pub fn cut_watches(&self) {
        std::mem::take(&mut self.shared.state.lock().watches).cancel();
    }

    /// Makes the open connections hang: they stay open and carry nothing more. New ones work.
    pub fn freeze_connections(&self) {
        std::mem::take(&mut self.shared.state.lock().frozen).cancel();
    }
}

impl Shared {
    /// Serves one connection. Once it is frozen, this holds it open without polling it.
    async fn serve(self: Arc<Self>, socket: TcpStream, tls: TlsAcceptor) {
        let _ = socket.set_nodelay(true);
        let Ok(stream) = tls.accept(socket).await else { return };
        let frozen = self.state.lock().frozen.clone();
        let service = hyper::service::service_fn(|request| self.clone().handle(request));
        let builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if frozen.run_until_cancelled(&mut connection).await.is_none() {
            std::future::pending::<()>().await;
        }
    }

    /// Reads a request, and passes it to the handler if there is one.
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let answering = match &self.state.lock().handler {
            Some(handler) => handler(Request::from_parts(head, body), self.upstream.clone()),
            None => self.clone().intercept(head, body).boxed(),
        };
        answering.await
    }

    /// Records a request, and answers or forwards it as the interceptor decides.
    async fn intercept(self: Arc<Self>, mut head: Parts, body: Bytes) -> Result<Response<Body>> {
        if let Some(rewrite) = &self.state.lock().rewriter {
            rewrite(&mut head);
        }
        let seen = Seen {
            at: std::time::Instant::now(),
            method: head.method.to_string(),
            path: head.uri.path().into(),
            query: head.uri.query().unwrap_or_default().into(),
            body: String::from_utf8_lossy(&body).into(),
            user: head.headers.get("impersonate-user").and_then(|user| user.to_str().ok()).unwrap_or_default().into(),
        };
        let (action, cut) = {
            let mut state = self.state.lock();
            state.seen.push(seen.clone());
            (state.interceptor.as_mut().map_or(Action::Pass, |decide| decide(&seen)), state.watches.clone())
        };
        match &action {
            Action::Answer(code, body) => return answer(*code, body.clone()),
            &Action::Throttle(seconds) => {
                let mut response = answer(429, String::new())?;
                response.headers_mut().insert("retry-after", seconds.into());
                return Ok(response);
            }
            Action::Hold(gate) => gate.cancelled().await,
            _ => {}
        }
        let response = match (self.upstream.forward(Request::from_parts(head, body)).await, action) {
            (Err(_), _) => return answer(502, String::new()),
            (Ok(_), Action::LoseReply) => return answer(504, String::new()),
            (Ok(response), Action::HoldReply(gate)) => gate.cancelled().then(async |()| response).await,
            (Ok(response), _) => response,
        };
        Ok(response.map(|body| if seen.is_watch() { self.delayed(body, cut) } else { body.boxed_unsync() }))
    }

    /// Passes a watch's events on after the current delay, until `cut` is cancelled.
    fn delayed(self: Arc<Self>, body: Incoming, cut: CancellationToken) -> Body {
        // Reading ahead gives each event the same delay, and not the sum of those before it.
        const READ_AHEAD: usize = 10_000;
        let delaying = body.into_data_stream().map(move |chunk| {
            let due = Instant::now() + self.state.lock().watch_delay;
            sleep_until(due).map(|()| chunk.map(Frame::data))
        });
        StreamBody::new(delaying.buffered(READ_AHEAD).take_until(cut.cancelled_owned())).boxed_unsync()
    }
}

/// A reply of the proxy's own, in JSON.
pub fn answer(code: u16, body: String) -> Result<Response<Body>> {
    let body = Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync();
    Ok(Response::builder().status(code).header("content-type", "application/json").body(body)?)
}
