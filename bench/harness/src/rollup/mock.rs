//! Stands in for the API server in the saturated roll-up, where a real one would take all the CPU.
//!
//! It speaks TLS and HTTP/2, and answers the status writes and the watches of Clusters and BundleDeployments. Discovery,
//! lists and all else go to the real server behind it. Each status that is right releases another change, so the
//! contestant always has work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, TryFutureExt, stream};
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use oarlock_localfleet::{Body, Proxy, Upstream, answer};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::objects::{self, WORKSPACE};
use super::testbed::{Testbed, collection, deployment_path};

/// How many Clusters have a change that is not rolled up yet. It is several times the contestants' workers.
const IN_FLIGHT: usize = 96;
/// Stands for the `resourceVersion` in an event that is made beforehand.
const VERSION: &str = "<version>";

struct Cluster {
    object: Value,
    /// That of its deployments.
    namespace: String,
    /// The watch events that make one of its deployments unready and ready.
    events: [String; 2],
    is_ready: bool,
    /// Whether its status has yet to show `is_ready`.
    is_stale: bool,
    changes_left: usize,
}

/// The watches of one kind.
#[derive(Default)]
struct Watches {
    /// Each with its namespace, if it has one.
    open: Vec<(Option<String>, UnboundedSender<Bytes>)>,
    /// The events from before the first watch. A contestant may write before it watches.
    missed: Vec<Bytes>,
}

impl Watches {
    fn open(&mut self, namespace: Option<&str>) -> Result<Response<Body>> {
        let (sender, later) = unbounded();
        self.open.push((namespace.map(Into::into), sender));
        let events = stream::iter(std::mem::take(&mut self.missed)).chain(later);
        let body = StreamBody::new(events.map(|event| Ok(Frame::data(event)))).boxed_unsync();
        Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(body)?)
    }

    fn send(&mut self, namespace: &str, event: Bytes) {
        if self.open.is_empty() {
            self.missed.push(event.clone());
        }
        for (_, sender) in self.open.iter().filter(|(only, _)| only.as_ref().is_none_or(|only| only == namespace)) {
            let _ = sender.unbounded_send(event.clone());
        }
    }
}

#[derive(Default)]
struct State {
    clusters: Vec<Cluster>,
    deployments_each: usize,
    /// The Clusters whose status is right and that are due for a change, in order.
    due: VecDeque<usize>,
    version: u64,
    cluster_watches: Watches,
    deployment_watches: Watches,
    last_write: Option<Instant>,
}

pub struct Mock {
    pub proxy: Proxy,
    state: Arc<Mutex<State>>,
}

impl Mock {
    /// Starts a mock with the objects that the testbed has now.
    pub fn start(testbed: &Testbed) -> Result<Self> {
        let mut state = State { deployments_each: testbed.shape.deployments, ..State::default() };
        for (number, object) in testbed.hub.list(&collection("clusters", WORKSPACE))?.into_iter().enumerate() {
            let position = number % testbed.shape.deployments;
            let mut deployment = testbed.hub.get(&deployment_path(number, position))?;
            deployment["metadata"]["resourceVersion"] = VERSION.into();
            let events = [false, true].map(|is_ready| {
                let mut changed = deployment.clone();
                json_patch::merge(&mut changed["status"], &objects::readiness(number, position, is_ready));
                modified(&changed.to_string())
            });
            let namespace = objects::namespace_name(number);
            state.clusters.push(Cluster { object, namespace, events, is_ready: true, is_stale: true, changes_left: 0 });
        }
        // It is beyond any version that the real server's lists have.
        state.version = 1_000_000;
        let mock = Self { proxy: testbed.hub.proxy()?, state: Arc::new(Mutex::new(state)) };
        let state = mock.state.clone();
        mock.proxy.take_over(move |request, upstream| {
            handle(state.clone(), request, upstream).inspect_err(|error| eprintln!("the mock failed: {error:#}"))
        });
        Ok(mock)
    }

    /// Starts to send this many changes, of which each Cluster gets an equal share.
    pub fn send(&self, changes: usize) {
        let mut state = self.state.lock();
        let count = state.clusters.len();
        state.clusters.iter_mut().for_each(|cluster| cluster.changes_left = changes / count);
        state.due = (0..count).collect();
        (0..IN_FLIGHT).for_each(|_| state.change_next());
    }

    /// When the last status was written, once every change has been rolled up.
    pub fn finished_at(&self) -> Option<Instant> {
        let state = self.state.lock();
        state.last_write.filter(|_| state.clusters.iter().all(|cluster| !cluster.is_stale))
    }

    pub fn clusters(&self) -> Vec<Value> {
        self.state.lock().clusters.iter().map(|cluster| cluster.object.clone()).collect()
    }
}

fn modified(object: &str) -> String {
    format!("{{\"type\":\"MODIFIED\",\"object\":{object}}}\n")
}

async fn handle(state: Arc<Mutex<State>>, request: Request<Bytes>, upstream: Upstream) -> Result<Response<Body>> {
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    match request.uri().path().rsplit('/').collect::<Vec<_>>()[..] {
        ["clusters", ..] if is_watch => state.lock().cluster_watches.open(None),
        ["bundledeployments", namespace, "namespaces", ..] if is_watch => {
            state.lock().deployment_watches.open(Some(namespace))
        }
        ["bundledeployments", ..] if is_watch => state.lock().deployment_watches.open(None),
        ["status", name, "clusters", ..] if request.method() == Method::PUT => {
            let body = serde_json::from_slice(request.body())?;
            state.lock().write_status(objects::cluster_number(name).context("no such Cluster")?, body)
        }
        _ => Ok(upstream.forward(request).await?.map(BodyExt::boxed_unsync)),
    }
}

impl State {
    /// Flips a deployment of the Cluster that has waited longest, if any change is left to send.
    fn change_next(&mut self) {
        let Some(number) = self.due.pop_front() else { return };
        self.version += 1;
        let cluster = &mut self.clusters[number];
        cluster.changes_left -= 1;
        cluster.is_ready = !cluster.is_ready;
        cluster.is_stale = true;
        let event = cluster.events[usize::from(cluster.is_ready)].replacen(VERSION, &self.version.to_string(), 1);
        self.deployment_watches.send(&cluster.namespace, event.into());
    }

    /// Stores a Cluster's status, unless the write is based on an older version.
    fn write_status(&mut self, number: usize, mut body: Value) -> Result<Response<Body>> {
        let cluster = &mut self.clusters[number];
        if body["metadata"]["resourceVersion"] != cluster.object["metadata"]["resourceVersion"] {
            let status =
                json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Conflict", "code": 409});
            return answer(409, status.to_string());
        }
        self.version += 1;
        cluster.object["metadata"]["resourceVersion"] = self.version.to_string().into();
        cluster.object["status"] = body["status"].take();
        let stored = serde_json::to_string(&cluster.object)?;
        self.cluster_watches.send(WORKSPACE, modified(&stored).into());

        let right = format!("{}/{}", self.deployments_each - usize::from(!cluster.is_ready), self.deployments_each);
        if cluster.is_stale && cluster.object["status"]["display"]["readyBundles"] == right {
            cluster.is_stale = false;
            if cluster.changes_left > 0 {
                self.due.push_back(number);
            }
            self.last_write = Some(Instant::now());
            self.change_next();
        }
        answer(200, stored)
    }
}
