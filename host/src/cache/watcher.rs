//! Keeps one store current: list, watch, resume, and list again when it must.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::Either;
use futures::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::list::{PAGE_TIMEOUT, Reader};
use super::list_parser::MAX_OBJECT_BYTES;
use super::listed::Listed;
use super::{Keep, MAX_LAG, Status, Store};
use crate::api::{FieldPath, Packer, Route};
use crate::clusters::{Cluster, Request, Served, display_name, fault_of_status};
use crate::fault::{Answer, Class, Fault};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const MAX_RETRY: Duration = Duration::from_secs(10);
/// A cluster that comes back does not get all its watches at once.
const RECONNECT_SPREAD: Duration = Duration::from_secs(1);

/// HTTP/1 has no pings, so only reconnecting tells a quiet watch from a dead one.
const HTTP1_SILENCE: Duration = Duration::from_secs(25);

#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

pub async fn run(store: Arc<Store>) {
    let mut watcher = Watcher {
        store: &store,
        resume_from: None,
        failure: None,
        last_in_step: Instant::now(),
        must_page: false,
        packer: Packer::default(),
    };
    let mut retry = FIRST_RETRY;
    loop {
        if let Err(fault) = store.cluster.check_ready() {
            store.set_status(Status::Failed(fault));
            store.cluster.until_ready_is(true).await;
            store.set_status(Status::Syncing(Instant::now()));
            if store.read().listed.is_some() {
                sleep(RECONNECT_SPREAD.mul_f64(fastrand::f64())).await;
            }
        }
        let started = Instant::now();
        let ended = tokio::select! {
            ended = watcher.follow() => ended,
            () = store.cluster.until_ready_is(false) => Ok(()),
        };
        if store.status() == Status::Synced {
            watcher.last_in_step = Instant::now();
        }
        if store.cluster.check_ready().is_err() {
            continue;
        }
        if let Err(fault) = ended {
            watcher.note(fault);
        }
        retry = if started.elapsed() > MAX_RETRY { FIRST_RETRY } else { (retry * 2).min(MAX_RETRY) };
        if store.status() == Status::Synced && retry > FIRST_RETRY * 4 {
            // A watch that keeps ending at once delivers nothing during the pauses.
            store.set_status(Status::Syncing(Instant::now()));
        }
        sleep(retry.mul_f64(0.25 + fastrand::f64() / 2.0)).await;
    }
}

struct Watcher<'a> {
    store: &'a Store,
    /// None when the next step is a list.
    resume_from: Option<String>,
    /// The reason last logged, so that a lasting failure is logged once.
    failure: Option<String>,
    last_in_step: Instant,
    /// Set after a list in one piece broke off, as one does that outlasts the server's time limit.
    must_page: bool,
    packer: Packer,
}

impl Watcher<'_> {
    /// Syncs the store and applies events until the watch ends.
    async fn follow(&mut self) -> Answer<()> {
        let Store { cluster, resource, scope, .. } = self.store;
        let served = cluster.served(resource).await?;
        served.check_namespace(&scope.namespace, true)?;
        if !served.watchable {
            return Err(Fault::invalid(format!("{resource} cannot be watched: read it live")));
        }
        let reader = Reader::new(cluster, resource, &served, PAGE_TIMEOUT);
        let route = self.route()?;

        // By now the ledgers count on a list, and etcd has probably compacted the version away.
        if self.last_in_step.elapsed() > MAX_LAG / 2 {
            self.resume_from = None;
        }
        // After a restore the server's versions are lower, and a watch from ours would skip events silently.
        if let Some(ours) = self.resume_from.as_ref().and_then(|version| version.parse::<u64>().ok())
            && reader.current_version(&route).await?.parse().is_ok_and(|theirs: u64| theirs < ours)
        {
            self.resume_from = None;
        }
        let version = match self.resume_from.clone() {
            Some(version) => version,
            // Boxed, so that a watch does not keep the room for a list.
            None => Box::pin(self.list(&reader, &route, &served)).await?,
        };
        self.watch(&reader, route.with("resourceVersion", version)).await
    }

    fn route(&self) -> Answer<Route> {
        let scope = &self.store.scope;
        let escape = |value: &str| value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let mut route = Route::collection(&self.store.resource, &scope.namespace)?;
        if !scope.name.is_empty() {
            route = route.with("fieldSelector", format!("metadata.name={}", escape(&scope.name)));
        }
        // The server cannot select by finalizer, so then it sends everything and the store drops the rest.
        let Some(Keep { selection, .. }) = scope.keep.as_ref().filter(|keep| keep.finalizers.is_empty()) else {
            return Ok(route);
        };
        // Only Secrets are watched by selector, and this is the one field by which the server selects those.
        if let Some((_, kind)) = selection.equalities().find(|(path, _)| path.0 == ["type"]) {
            route = route.with("fieldSelector", format!("type={}", escape(kind)));
        }
        Ok(route.with("labelSelector", selection.labels.as_str()))
    }

    async fn list(&mut self, reader: &Reader<'_>, route: &Route, served: &Arc<Served>) -> Answer<String> {
        let (store, started) = (self.store, Instant::now());
        if store.status() == Status::Synced {
            store.set_status(Status::Syncing(started));
        }
        store.cluster.traffic.lists.fetch_add(1, Relaxed);
        let mut listed = Listed::new(store, &mut self.packer);
        // The first page is current, so its version is the least that a list from the server's cache must have.
        let first = reader.page(route, "", &mut |object| listed.add(object)).await?;
        let (least, may_use_cache) = (first.resource_version.clone(), !first.r#continue.is_empty() && !self.must_page);
        let mut add = |object| listed.add(object);
        let quicker = tokio::select! {
            paged = reader.pages_after(first, route, &mut add) => Either::Left(paged?),
            Some(cached) = reader.open_cached(route, &least), if may_use_cache => Either::Right(cached),
        };
        let version = match quicker {
            Either::Left(version) => version,
            Either::Right(cached) => {
                listed.clear();
                self.must_page = true;
                reader.read(cached, &mut |object| listed.add(object)).await?.resource_version
            }
        };
        self.must_page = false;
        listed.commit(version.parse().unwrap_or(0), (started, served.clone()));
        Ok(self.resume_from.insert(version).clone())
    }

    async fn watch(&mut self, reader: &Reader<'_>, route: Route) -> Answer<()> {
        let seconds = fastrand::u64(300..600);
        let route = route.with("watch", "true").with("allowWatchBookmarks", "true");
        let request = Request::get(route.with("timeoutSeconds", seconds.to_string()));
        let stream = reader.cluster.open(&request, None, Instant::now() + Cluster::TIMEOUT).await?;
        let is_pinged = stream.response.version() == http::Version::HTTP_2;
        let silence = if is_pinged { Duration::from_secs(seconds) + Cluster::TIMEOUT } else { HTTP1_SILENCE };
        let _occupancy = stream.occupancy;
        let bytes = stream.response.into_body().into_data_stream().map_err(std::io::Error::other);
        let mut lines = FramedRead::new(StreamReader::new(bytes), LinesCodec::new_with_max_length(MAX_OBJECT_BYTES));

        self.store.set_status(Status::Synced);
        if self.failure.take().is_some() {
            tracing::info!(cluster = self.cluster(), resource = %self.store.resource, "watching again");
        }
        while let Ok(Some(line)) = timeout(silence, lines.next()).await {
            let line =
                line.map_err(|error| Fault::unavailable(Fault::UNREACHABLE, format!("the watch broke: {error}")))?;
            self.apply(reader, &line)?;
        }
        Ok(())
    }

    fn apply(&mut self, reader: &Reader<'_>, line: &str) -> Answer<()> {
        let event: Event = serde_json::from_str(line)
            .map_err(|_| Fault::unavailable("ServerError", "the server sent a malformed watch event"))?;
        if event.r#type == "ERROR" {
            return Err(fault_of_status(None, event.object.get(), None));
        }
        let object = reader.parse(event.object.get())?;
        self.store.cluster.traffic.events.fetch_add(1, Relaxed);
        let version = object.version;
        let resume_from = if version == 0 {
            object.field(&FieldPath(vec!["metadata".into(), "resourceVersion".into()])).map(Into::into)
        } else {
            // A bookmark may lag behind the list that came before it.
            Some(version.max(self.store.read().version).to_string())
        };
        match event.r#type {
            "BOOKMARK" => self.store.advance(version),
            kind => self.store.apply(object, kind == "DELETED", &mut self.packer),
        }
        self.resume_from = resume_from;
        self.store.check_quota(0, 0)
    }

    fn note(&mut self, fault: Fault) {
        let is_expired = fault.reason == "Expired";
        if is_expired || fault.reason == Fault::KIND_MISSING || fault.class == Class::Exhausted {
            self.resume_from = None;
        }
        // The first break is usually mended at once, so readers wait for it instead of failing.
        if is_expired || (self.store.status() == Status::Synced && fault.reason == Fault::UNREACHABLE) {
            return self.store.set_status(Status::Syncing(Instant::now()));
        }
        // The probe reports an unreachable cluster once, for all its watches.
        if fault.reason != Fault::UNREACHABLE && self.failure.as_deref() != Some(&fault.reason) {
            let (cluster, resource, reason) = (self.cluster(), &self.store.resource, &*fault.reason);
            if reason == Fault::KIND_MISSING {
                tracing::info!(cluster, %resource, reason, "waiting for the CRD");
            } else {
                tracing::warn!(cluster, %resource, reason, error = fault.message, "cannot watch; retrying");
            }
            self.failure = Some(reason.into());
        }
        self.store.set_status(Status::Failed(fault));
    }

    fn cluster(&self) -> &str {
        display_name(&self.store.cluster.name)
    }
}
