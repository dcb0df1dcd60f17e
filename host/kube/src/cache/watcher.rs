//! Keeps one store current, as client-go's reflector does: list, watch, resume, and relist when it must.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::Either;
use http_body_util::BodyExt;
use oarlock_common::{Backoff, Error, ErrorClass, LogOnce, Pacer, Reason, Result, task, with_jitter};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::api_reader::{ApiReader, PAGE_TIMEOUT};
use super::contents::WatchStatus;
use super::incoming_list::IncomingList;
use super::list_parser::MAX_OBJECT_BYTES;
use super::store::{MAX_LAG, RetainFilter, Store};
use crate::api::{ApiResource, Compressor, FieldPath, Object, ObjectFields, RequestPath};
use crate::clusters::{ApiRequest, Caller, Cluster, error_from_status};
use crate::read_buffer::ReadBuffer;

/// The pause between two attempts, before a jitter that takes up to two thirds off.
const RETRY: Backoff = Backoff { first: Duration::from_millis(150), max: Duration::from_millis(7500) };
/// The further pause after a tenant's quota has stopped the watch. It is long, because each attempt is a new list.
const QUOTA_RETRY: Backoff = Backoff { first: Duration::from_secs(2), max: Duration::from_secs(120) };
/// The pause before a watcher that panicked starts over.
const PANIC_RETRY: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(120) };
/// An attempt that lasted this long has worked, so the backoff starts over.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
/// After more attempts than this that ended quickly, readers are told that the watch is not current.
const TOLERATED_QUICK_ENDS: u32 = 2;
/// The time over which watches reconnect to a cluster that comes back, so that it does not get them all at once.
const RECONNECT_SPREAD: Duration = Duration::from_secs(1);

/// How long a watch over HTTP/1 may be silent before it reconnects. HTTP/1 has no pings, so only reconnecting tells a
/// quiet watch from a dead one.
const HTTP1_SILENCE: Duration = Duration::from_secs(25);

/// One line of a watch's response.
#[derive(Deserialize)]
struct Event<'a, T> {
    r#type: &'a str,
    object: T,
}

impl<'a, T: Deserialize<'a>> Event<'a, T> {
    fn parse(line: &'a [u8]) -> Result<Self> {
        let event = str::from_utf8(line).ok().and_then(|line| serde_json::from_str(line).ok());
        event.ok_or_else(|| Error::unavailable(Reason::ServerError, "the server sent a malformed watch event"))
    }
}

/// Keeps a store current until the task is cancelled. After a panic the store fails its reads, and is listed anew.
pub async fn run(store: Arc<Store>) {
    let mut panics = 0u32;
    while let Err(error) = task::catch_panic(keep_current(&store)).await {
        let cluster = store.cluster.name.label();
        tracing::error!(cluster, resource = %store.resource, error = error.message, "cannot watch; retrying");
        store.set_status(WatchStatus::Failed(Error { class: ErrorClass::Unavailable, ..error }));
        sleep(PANIC_RETRY.delay(panics)).await;
        panics = panics.saturating_add(1);
    }
}

/// Each turn of the loop waits for the cluster to be ready, makes one attempt to list and watch, and then backs off.
/// An attempt is abandoned as soon as the cluster stops being ready.
async fn keep_current(store: &Store) {
    let mut watcher = Watcher {
        store,
        pacer: store.spec.pacer(),
        quota_stops: 0,
        resume_from: None,
        failure: LogOnce::default(),
        last_synced: Instant::now(),
        must_page: false,
        compressor: Compressor::default(),
    };
    let mut quick_ends = 0u32;
    loop {
        if let Err(error) = store.cluster.check_ready() {
            store.set_status(WatchStatus::Failed(error.clone()));
            // The error changes too when a cluster that was connecting turns out to be unreachable.
            store.cluster.until_error_changes(&error).await;
            if store.cluster.check_ready().is_err() {
                continue;
            }
            store.set_status(WatchStatus::Syncing(Instant::now()));
            if store.read().listed.is_some() {
                sleep(with_jitter(RECONNECT_SPREAD, 1.0)).await;
            }
        }
        let started = Instant::now();
        let ended = tokio::select! {
            ended = watcher.list_and_watch() => ended,
            () = store.cluster.until_ready_is(false) => Ok(()),
        };
        if store.status() == WatchStatus::Synced {
            watcher.last_synced = Instant::now();
        }
        if store.cluster.check_ready().is_err() {
            continue;
        }
        if let Err(error) = ended {
            let is_over_quota = error.class == ErrorClass::Exhausted;
            watcher.handle_error(error);
            if is_over_quota {
                watcher.wait_for_room().await;
            }
        }
        quick_ends = if started.elapsed() > HEALTHY_AFTER { 0 } else { quick_ends.saturating_add(1) };
        if store.status() == WatchStatus::Synced && quick_ends > TOLERATED_QUICK_ENDS {
            // A watch that keeps ending at once delivers nothing during the pauses.
            store.set_status(WatchStatus::Syncing(Instant::now()));
        }
        sleep(with_jitter(RETRY.delay(quick_ends), 2.0 / 3.0)).await;
    }
}

/// The state of one watch that lasts from one attempt to the next.
struct Watcher<'a> {
    store: &'a Store,
    pacer: Pacer,
    /// How often the quota has stopped the watch since it last worked.
    quota_stops: u32,
    /// The `resourceVersion` to resume the watch from, or `None` if the next step is a list.
    resume_from: Option<String>,
    failure: LogOnce<Reason>,
    /// When an attempt last ended with the store synced.
    last_synced: Instant,
    /// Whether the next list must be paginated. It is set after an unpaginated list broke off, as one does that
    /// outlasts the server's time limit.
    must_page: bool,
    compressor: Compressor,
}

impl Watcher<'_> {
    /// Syncs the store and applies events until the watch ends.
    ///
    /// Requests are boxed, so that the future of a running watch does not include the memory that they need.
    async fn list_and_watch(&mut self) -> Result<()> {
        let Store { cluster, resource, spec, .. } = self.store;
        let api_resource = cluster.discover(resource).await?;
        api_resource.check_namespace(&spec.namespace, true)?;
        if !api_resource.watchable {
            return Err(Error::invalid(format!("{resource} cannot be watched: read it live")));
        }
        let reader = ApiReader {
            caller: Caller { memory: spec.quota_for(|quota| &quota.incoming), ..Caller::default() },
            pacer_group: spec.quota.as_ref().map(|quota| quota.tasks.clone()),
            further_passes: spec.retain_passes(),
            ..ApiReader::new(cluster, resource, &api_resource, PAGE_TIMEOUT)
        };
        let path = self.path()?;

        // After this long, pending writes count on a relist, and etcd has probably compacted the version away.
        if self.last_synced.elapsed() > MAX_LAG / 2 {
            self.resume_from = None;
        }
        // After an etcd restore the server's versions are lower, and a watch from ours would skip events silently.
        if let Some(ours) = self.resume_from.as_ref().and_then(|version| version.parse::<u64>().ok())
            && Box::pin(reader.current_version(&path)).await?.parse().is_ok_and(|theirs: u64| theirs < ours)
        {
            self.resume_from = None;
        }
        let version = match self.resume_from.clone() {
            Some(version) => version,
            None => Box::pin(self.list(&reader, &path, &api_resource)).await?,
        };
        self.watch(&reader, path.with("resourceVersion", version)).await
    }

    /// The path to list and watch, with as much of the spec as the server can select by.
    fn path(&self) -> Result<RequestPath> {
        let spec = &self.store.spec;
        let escape = |value: &str| value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let mut path = RequestPath::collection(&self.store.resource, &spec.namespace)?;
        if let Some(name) = &spec.name {
            path = path.with("fieldSelector", format!("metadata.name={}", escape(name)));
        }
        let Some(RetainFilter { selection, finalizers }) = &spec.retain else { return Ok(path) };
        // The server cannot select by finalizer, so then it sends everything and the store drops the rest.
        if !finalizers.is_empty() {
            return Ok(path);
        }
        // Only Secrets are watched by selector, and this is the one field by which the server selects those.
        if let Some((_, secret_type)) = selection.equalities().find(|(field, _)| field.0 == ["type"]) {
            path = path.with("fieldSelector", format!("type={}", escape(secret_type)));
        }
        Ok(path.with("labelSelector", selection.labels.as_str()))
    }

    /// Replaces the store's contents with a fresh list, and returns the `resourceVersion` to watch from.
    ///
    /// If there is more than one page, two requests race: the remaining pages, and an unpaginated list from the
    /// server's watch cache. The latter is much quicker but may never be answered. If its answer begins before the
    /// last page is in, the pages are discarded.
    async fn list(
        &mut self,
        reader: &ApiReader<'_>,
        path: &RequestPath,
        api_resource: &Arc<ApiResource>,
    ) -> Result<String> {
        let store = self.store;
        let started = Instant::now();
        if store.status() == WatchStatus::Synced {
            store.set_status(WatchStatus::Syncing(started));
        }
        store.cluster.metrics.lists.fetch_add(1, Relaxed);
        let mut incoming = IncomingList::new(store, &mut self.compressor);
        // The first page is current, so its version is the least that a list from the server's cache must have.
        let first = reader.page(path, "", &mut |object| incoming.add(object)).await?;
        let min_version = first.resource_version.clone();
        let may_use_cache = !first.r#continue.is_empty() && !self.must_page;
        let mut add = |object| incoming.add(object);
        let quicker = tokio::select! {
            paged = reader.pages_after(first, path, &mut add) => Either::Left(paged?),
            Some(cached) = reader.open_cached(path, &min_version), if may_use_cache => Either::Right(cached),
        };
        let version = match quicker {
            Either::Left(version) => version,
            Either::Right(cached) => {
                incoming.clear();
                // This stays set only if the read below fails or is cancelled.
                self.must_page = true;
                reader.read(cached, &mut |object| incoming.add(object)).await?.resource_version
            }
        };
        self.must_page = false;
        incoming.commit(version.parse().unwrap_or(0), (started, api_resource.clone())).await?;
        Ok(self.resume_from.insert(version).clone())
    }

    /// Opens the watch, and applies its events until the server ends it or it has been silent for too long.
    async fn watch(&mut self, reader: &ApiReader<'_>, path: RequestPath) -> Result<()> {
        let seconds = fastrand::u64(300..600);
        let path = path.with("watch", "true").with("allowWatchBookmarks", "true");
        let request = ApiRequest::get(path.with("timeoutSeconds", seconds.to_string()));
        let stream = Box::pin(reader.cluster.open(&request, None, Instant::now() + Cluster::TIMEOUT)).await?;
        let is_pinged = stream.response.version() == http::Version::HTTP_2;
        let max_silence = if is_pinged { Duration::from_secs(seconds) + Cluster::TIMEOUT } else { HTTP1_SILENCE };
        // Holding this keeps the watch counted among its connection's open streams.
        let _occupancy = stream.occupancy;
        let mut body = stream.response.into_body();
        self.store.set_status(WatchStatus::Synced);
        self.quota_stops = 0;
        if self.failure.clear() {
            tracing::info!(cluster = self.cluster(), resource = %self.store.resource, "watching again");
        }
        let broke =
            |cause: &dyn Display| Error::unavailable(Reason::ClusterUnreachable, format!("the watch broke: {cause}"));
        let mut line = ReadBuffer::new(&reader.caller.memory);
        while let Ok(Some(frame)) = timeout(max_silence, body.frame()).await {
            let chunk = frame.map_err(|error| broke(&error))?.into_data().unwrap_or_default();
            let mut rest = &chunk[..];
            while let Some(end) = memchr::memchr(b'\n', rest) {
                if line.is_empty() {
                    self.apply(reader, &rest[..end]).await?;
                } else {
                    line.extend(&rest[..end])?;
                    self.apply(reader, &line).await?;
                    line.consume(line.len());
                }
                rest = &rest[end + 1..];
            }
            line.extend(rest)?;
            if line.len() > MAX_OBJECT_BYTES {
                return Err(broke(&"an event is too long"));
            }
        }
        Ok(())
    }

    /// Applies one watch event to the store, and notes where to resume. Fails on an `ERROR` event or a full quota.
    async fn apply(&mut self, reader: &ApiReader<'_>, line: &[u8]) -> Result<()> {
        self.pacer.spend(line.len() * (1 + reader.further_passes)).await;
        let event = Event::<ObjectFields>::parse(line)?;
        if event.r#type == "ERROR" {
            return Err(error_from_status(None, Event::<&RawValue>::parse(line)?.object.get(), None));
        }
        let object = Object::from_fields(event.object, reader.resource.api_version(), &reader.api_resource.kind)?;
        self.store.cluster.metrics.events.fetch_add(1, Relaxed);
        let version = object.version;
        let resume_from = if version == 0 {
            // The `resourceVersion` is not a number, so it is passed back as the server wrote it.
            object.field(&FieldPath(vec!["metadata".into(), "resourceVersion".into()])).map(Into::into)
        } else {
            // A bookmark may lag behind the list that came before it.
            Some(version.max(self.store.read().version).to_string())
        };
        match event.r#type {
            "BOOKMARK" => self.store.advance(version),
            // Boxed, so that the future of an idle watch stays small.
            event_type => {
                Box::pin(self.store.apply(object, event_type == "DELETED", &mut self.compressor, &mut self.pacer))
                    .await?
            }
        }
        self.resume_from = resume_from;
        Ok(())
    }

    /// Waits until the quota that stopped the watch has more room, or until its objects may have become fewer.
    async fn wait_for_room(&mut self) {
        let Some(quota) = &self.store.spec.quota else { return };
        let _ = timeout(QUOTA_RETRY.delay(self.quota_stops), quota.room_made.notified()).await;
        self.quota_stops = self.quota_stops.saturating_add(1);
    }

    /// Decides how to go on after an attempt failed, and tells readers and the log.
    fn handle_error(&mut self, error: Error) {
        let is_expired = error.reason == Reason::Expired;
        if is_expired || error.reason == Reason::KindMissing || error.class == ErrorClass::Exhausted {
            self.resume_from = None;
        }
        // The first break is usually repaired at once, so readers wait for it instead of failing.
        if is_expired || (self.store.status() == WatchStatus::Synced && error.reason == Reason::ClusterUnreachable) {
            return self.store.set_status(WatchStatus::Syncing(Instant::now()));
        }
        // The probe reports an unreachable cluster once, for all its watches.
        if error.reason != Reason::ClusterUnreachable && self.failure.is_new(error.reason.clone()) {
            let cluster = self.cluster();
            let resource = &self.store.resource;
            let reason = &error.reason;
            if *reason == Reason::KindMissing {
                tracing::info!(cluster, %resource, %reason, error = error.message, "waiting for the CRD");
            } else {
                tracing::warn!(cluster, %resource, %reason, error = error.message, "cannot watch; retrying");
            }
        }
        self.store.set_status(WatchStatus::Failed(error));
    }

    fn cluster(&self) -> &str {
        self.store.cluster.name.label()
    }
}
