//! One API server, across rotations of its credentials.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::connection::{Stream, was_never_sent};
use super::discovery::{Discovery, Served};
use super::share::Share;
use super::traffic::Traffic;
use super::{Connection, Reply, Request, display_name, fault_of_status};
use crate::api::{Resource, Route};
use crate::fault::{Answer, Class, Fault, with_causes};
use crate::rate::Bucket;

/// A longer `Retry-After` is cut to this, so that one odd reply cannot shut a cluster off.
const MAX_RETRY_AFTER_SECONDS: u64 = 60;
/// A cluster that is down is probed after half its downtime so far, within these bounds.
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// How often a cluster is probed and called.
#[derive(Clone, Copy)]
pub struct Pace {
    /// For this long after it is added, a member that has never answered is still connecting.
    pub initial_delay: Duration,
    /// A cluster that stops answering is noticed within this: half is the probes' interval, and half their timeout.
    pub wait_timeout: Duration,
    pub requests_per_second: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            initial_delay: Duration::from_secs(10),
            wait_timeout: Duration::from_secs(20),
            requests_per_second: 1000,
        }
    }
}

/// Changes when a member's name comes to mean another server, so that nothing cached carries over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClusterId(u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub ready: bool,
    pub reason: &'static str,
    pub message: String,
    pub kubernetes_version: String,
}

impl Default for Health {
    fn default() -> Self {
        Self::down("Connecting", "")
    }
}

impl Health {
    pub fn down(reason: &'static str, message: impl Into<String>) -> Self {
        Self { ready: false, reason, message: message.into(), kubernetes_version: String::new() }
    }

    pub fn check(&self, cluster: &str) -> Answer<()> {
        let cluster = display_name(cluster);
        match self.reason {
            _ if self.ready => Ok(()),
            "Connecting" => Err(Fault::unavailable("ClusterConnecting", format!("cluster {cluster} is connecting"))),
            _ => Err(Fault::unavailable(
                Fault::UNREACHABLE,
                format!("cluster {cluster} is unreachable: {}", self.message),
            )),
        }
    }
}

pub struct Cluster {
    pub id: ClusterId,
    pub name: Arc<str>,

    /// Cancelled when the member is removed or replaced.
    pub closed: CancellationToken,
    connection: RwLock<Arc<Connection>>,
    health: watch::Sender<Health>,
    /// When the last probe ended, and when the health last changed.
    probed: Mutex<Option<(Instant, Instant)>>,
    suspected: Notify,
    pub pace: Pace,
    pub traffic: Traffic,
    created: Instant,
    requests: Bucket,
    /// Until when the server has asked the host to send nothing.
    paused_until: Mutex<Instant>,
    discovery: Discovery,
    shares: Mutex<HashMap<Arc<str>, Arc<Share>>>,
}

impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(display_name(&self.name))
    }
}

impl Cluster {
    /// The deadline of the host's own requests.
    pub const TIMEOUT: Duration = Duration::from_secs(10);

    pub fn new(name: Arc<str>, connection: Connection, pace: Pace) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            id: ClusterId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            name,
            shares: Mutex::default(),
            closed: CancellationToken::new(),
            connection: RwLock::new(Arc::new(connection)),
            health: watch::Sender::default(),
            probed: Mutex::new(None),
            suspected: Notify::new(),
            pace,
            traffic: Traffic::default(),
            created: Instant::now(),
            requests: Bucket::default(),
            paused_until: Mutex::new(Instant::now()),
            discovery: Discovery::default(),
        })
    }

    pub fn connection(&self) -> Arc<Connection> {
        self.connection.read().clone()
    }

    /// New requests use the new credentials. Open watches go on until they end, and resume from there.
    pub fn rotate(&self, connection: Connection) {
        *self.connection.write() = Arc::new(connection);
        self.suspected.notify_one();
    }

    /// Each tenant has its own, as the operator does, so that nobody's slow calls use up another's.
    pub fn share_of(&self, tenant: &Arc<str>) -> Arc<Share> {
        self.shares.lock().entry(tenant.clone()).or_default().clone()
    }

    pub fn health(&self) -> Health {
        self.health.borrow().clone()
    }

    pub fn check_ready(&self) -> Answer<()> {
        self.health.borrow().check(&self.name)
    }

    pub async fn until_ready_is(&self, ready: bool) {
        let _ = self.health.subscribe().wait_for(|health| health.ready == ready).await;
    }

    pub async fn served(&self, resource: &Resource) -> Answer<Arc<Served>> {
        self.discovery.resolve(self, resource).await
    }

    pub fn doubt_discovery(&self) {
        self.discovery.doubt();
    }

    /// `written` is the kind that a write is for. An error reply becomes a fault.
    pub async fn send(&self, request: &Request, written: Option<&Resource>, limit: Duration) -> Answer<Reply> {
        let deadline = Instant::now() + limit;
        let stream = self.open(request, written, deadline).await?;
        let reply = timeout_at(deadline, stream.read()).await.unwrap_or_else(|_| Err("timed out".into()));
        reply.map_err(|error| self.no_answer(request, &error, true))
    }

    /// The next part of a response's body, or none at its end.
    pub async fn next_chunk(&self, request: &Request, stream: &mut Stream, deadline: Instant) -> Answer<Option<Bytes>> {
        match timeout_at(deadline, stream.response.body_mut().frame()).await {
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(None) => Ok(None),
            Ok(Some(Err(error))) => Err(self.no_answer(request, &error.into(), true)),
            Err(_) => Err(self.no_answer(request, &"timed out".into(), true)),
        }
    }

    /// Returns a successful response whose body is still to be read.
    pub async fn open(&self, request: &Request, written: Option<&Resource>, deadline: Instant) -> Answer<Stream> {
        loop {
            self.wait_for_turn(deadline).await?;
            let (started, opened) = (Instant::now(), timeout_at(deadline, self.connection().open(request)).await);
            let status = opened.iter().flatten().next().map(|stream| stream.response.status());
            self.traffic.count(&request.method, status, started.elapsed());
            let stream = match opened {
                Ok(Ok(stream)) => stream,
                Ok(Err(error)) => return Err(self.no_answer(request, &error, !was_never_sent(&error))),
                Err(_) => return Err(self.no_answer(request, &"timed out".into(), true)),
            };
            let status = stream.response.status();
            if status.is_success() {
                return Ok(stream);
            }
            if let Some(retry) = retry_after(&stream) {
                // The server throttles each tenant apart, and one's excess must not pause the others.
                if request.user.is_none() {
                    *self.paused_until.lock() = retry;
                }
                // A throttled request was not carried out, so any method may be repeated.
                if retry < deadline {
                    drop(stream);
                    sleep_until(retry).await;
                    continue;
                }
            }
            let body = timeout_at(deadline, stream.read()).await.ok().and_then(Result::ok).map(|reply| reply.body);
            let fault =
                fault_of_status(Some(status.as_u16()), &body.unwrap_or_default(), written.map(Resource::plural));
            match status {
                StatusCode::UNAUTHORIZED => self.suspected.notify_one(),
                StatusCode::NOT_FOUND if fault.reason == Fault::KIND_MISSING => self.discovery.doubt(),
                _ => {}
            }
            return Err(fault);
        }
    }

    async fn wait_for_turn(&self, deadline: Instant) -> Answer<()> {
        loop {
            let paused_until = *self.paused_until.lock();
            let turn = if paused_until > Instant::now() {
                paused_until
            } else if let Err(wait) = self.requests.take(1, self.pace.requests_per_second, Duration::from_secs(1)) {
                Instant::now() + wait
            } else {
                return Ok(());
            };
            if turn >= deadline {
                return Err(Fault::unavailable(
                    "Throttled",
                    format!("requests to cluster {self:?} are held back by Retry-After or --kube-api-qps"),
                ));
            }
            sleep_until(turn).await;
        }
    }

    fn no_answer(&self, request: &Request, error: &BoxError, maybe_sent: bool) -> Fault {
        self.suspected.notify_one();
        let is_in_doubt = maybe_sent && request.method != Method::GET;
        let class = if is_in_doubt { Class::OutcomeUnknown } else { Class::Unavailable };
        let message = format!("no answer from cluster {self:?}: {}", with_causes(error.as_ref()));
        Fault::new(class, Fault::UNREACHABLE, message)
    }

    /// Returns at the regular interval, sooner while the cluster is down, and soon after a failed request.
    pub async fn until_probe_is_due(&self) {
        let Some((last, changed)) = *self.probed.lock() else { return };
        let regular = self.pace.wait_timeout / 2;
        let interval = if self.health.borrow().ready { regular } else { (last - changed) / 2 };
        let interval = interval.clamp(MIN_PROBE_INTERVAL, regular).mul_f64(1.0 - fastrand::f64() / 5.0);
        let _ = timeout_at(last + interval, self.suspected.notified()).await;
        sleep_until(last + MIN_PROBE_INTERVAL).await;
    }

    /// Asks for the server's version. Returns whether the health changed.
    pub async fn probe(&self) -> bool {
        let asking = async { self.connection().open(&Request::get(Route::fixed("/version"))).await?.read().await };
        let reply = timeout(self.pace.wait_timeout / 2, asking).await.unwrap_or_else(|_| Err("timed out".into()));
        let mut new = health_of(reply);
        let old = self.health();
        if !new.ready {
            new.kubernetes_version.clone_from(&old.kubernetes_version);
        }
        let now = Instant::now();
        let unchanged = self.probed.lock().filter(|_| old.ready == new.ready);
        *self.probed.lock() = Some((now, unchanged.map_or(now, |(_, changed)| changed)));
        let is_starting =
            !self.name.is_empty() && old == Health::default() && self.created.elapsed() < self.pace.initial_delay;
        if is_starting && new.reason == "Unreachable" {
            return false;
        }
        // The wording of a network error varies between attempts, and is no news.
        if (old.reason, &old.kubernetes_version) == (new.reason, &new.kubernetes_version) {
            return false;
        }
        let cluster = display_name(&self.name);
        if self.name.is_empty() && old == Health::default() {
            // The start reports on the hub itself, in one message.
        } else if new.ready {
            tracing::info!(cluster, version = new.kubernetes_version, "connected");
        } else {
            tracing::warn!(cluster, reason = new.reason, error = new.message, "cluster is not answering");
        }
        self.health.send_replace(new);
        true
    }
}

fn health_of(reply: Result<Reply, BoxError>) -> Health {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    let reply = match reply {
        Ok(reply) => reply,
        Err(error) => return Health::down("Unreachable", with_causes(error.as_ref())),
    };
    match (reply.status, serde_json::from_str::<Version>(&reply.body)) {
        (StatusCode::OK, Ok(Version { git_version })) => {
            let kubernetes_version = crate::fault::shorten(git_version, 64);
            Health { ready: true, reason: "Connected", message: String::new(), kubernetes_version }
        }
        (StatusCode::OK, Err(_)) => Health::down("Unreachable", "the server is not a Kubernetes API server"),
        (StatusCode::UNAUTHORIZED, _) => Health::down("Unauthorized", "the server rejects the credentials (401)"),
        (StatusCode::FORBIDDEN, _) => Health::down("Forbidden", "the server forbids reading /version (403)"),
        (status, _) => Health::down("Unreachable", format!("the server answered {status}")),
    }
}

/// Only for throttling: a 503 with this header is about one API group, not the cluster.
fn retry_after(stream: &Stream) -> Option<Instant> {
    let header = stream.response.headers().get(http::header::RETRY_AFTER)?;
    let seconds: u64 = header.to_str().ok()?.parse().ok()?;
    let is_throttled = stream.response.status() == StatusCode::TOO_MANY_REQUESTS;
    is_throttled.then(|| Instant::now() + Duration::from_secs(seconds.clamp(1, MAX_RETRY_AFTER_SECONDS)))
}
