//! Taking, renewing and giving up Leases.
//!
//! No replica trusts another's clock: a Lease has expired when this replica has seen no change to it
//! for its whole duration. Its holder stops after two thirds of that, counted from before its renewal.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::balance::fair_share;
use super::{Shard, Shards, Term};
use crate::api::{Object, Resource, Route};
use crate::cache::{Cache, Scope, Watch};
use crate::clusters::{Cluster, Request};
use crate::fault::{Answer, Class};

/// Then `SHARD-of-COUNT`, or `REPLICA-of-COUNT` for the Lease that shows a replica to be alive.
const SHARD_PREFIX: &str = "oarlock-shard-";
const REPLICA_PREFIX: &str = "oarlock-replica-";
const RENEWALS_PER_LEASE: u32 = 8;
const TICK: Duration = Duration::from_millis(100);
/// Within the 30 s that Kubernetes waits between SIGTERM and SIGKILL by default.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(25);

struct Sighting {
    object: Arc<Object>,
    holder: String,
    expires: Instant,
    is_deleted: bool,
}

impl Sighting {
    fn is_live(&self) -> bool {
        !self.holder.is_empty() && Instant::now() < self.expires
    }
}

struct Holding {
    term: Arc<Term>,
    /// Set once the shard is on its way out.
    draining_since: Option<Instant>,
}

pub struct Elector {
    /// A connection of its own, so that plugins' traffic and its rate limit cannot delay a renewal.
    hub: Arc<Cluster>,
    watch: Arc<Watch>,
    shards: Arc<Shards>,
    identity: String,
    duration: Duration,
    seen: HashMap<String, Sighting>,
    held: BTreeMap<Shard, Holding>,
    /// The version of each Lease that this replica last tried to take, and when.
    tried: HashMap<Shard, (u64, Instant)>,
    complaint: Option<String>,
}

impl Elector {
    pub fn new(
        own_connection: Arc<Cluster>,
        hub: &Arc<Cluster>,
        cache: &Cache,
        namespace: &str,
        shards: Arc<Shards>,
        duration: Duration,
    ) -> Answer<Self> {
        let scope = Scope { namespace: namespace.into(), ..Scope::default() };
        let watch = cache.watch(hub, &Resource::known("coordination.k8s.io/v1", "leases"), scope)?;
        let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = crate::api::to_object_name(&format!("{}-{:08x}", hostname.trim(), fastrand::u32(..)));
        let (seen, held, tried) = Default::default();
        Ok(Self { hub: own_connection, watch, shards, identity, duration, seen, held, tried, complaint: None })
    }

    /// After `stopping`, it hands every shard over and returns.
    pub async fn run(mut self, stopping: CancellationToken) {
        tracing::info!(replica = self.identity, shards = self.shards.count, "standing by for leases");
        let (mut changes, mut next_renewal) = (self.watch.changes(), Instant::now());
        let mut is_shown = false;
        loop {
            // Others leave a share for every replica that is shown, so only one that can take it is.
            let takes_work = self.look() && !stopping.is_cancelled();
            if is_shown && !takes_work {
                let _ = self.send(Method::DELETE, &self.presence(), json!({})).await;
            }
            if Instant::now() >= next_renewal || (takes_work && !is_shown) {
                next_renewal = Instant::now() + self.interval();
                self.renew(takes_work).await;
            }
            is_shown = takes_work;
            self.let_go().await;
            if stopping.is_cancelled() {
                self.drain_down_to(0);
                if self.held.is_empty() && !is_shown {
                    return;
                }
            } else if self.look() {
                self.balance().await;
            }
            let _ = timeout(TICK, changes.changed()).await;
        }
    }

    /// Returns whether the Leases are known.
    fn look(&mut self) -> bool {
        let contents = self.watch.read();
        let mut old = std::mem::take(&mut self.seen);
        for object in contents
            .objects()
            .filter(|object| [SHARD_PREFIX, REPLICA_PREFIX].iter().any(|prefix| object.name.name().starts_with(prefix)))
        {
            let name = object.name.name();
            let sighting = old.remove(name).filter(|seen| seen.object.version == object.version).unwrap_or_else(|| {
                let spec = object.decode::<Lease>().unwrap_or_default().spec.unwrap_or_default();
                let duration =
                    Duration::from_secs(spec.lease_duration_seconds.unwrap_or_default().unsigned_abs().into());
                Sighting {
                    object: object.clone(),
                    holder: spec.holder_identity.unwrap_or_default(),
                    expires: Instant::now() + duration,
                    is_deleted: false,
                }
            });
            self.seen.insert(name.into(), sighting);
        }
        // The holder of a deleted Lease works on until it next tries to renew.
        let deleted = old.into_iter().filter(|(name, seen)| name.starts_with(SHARD_PREFIX) && seen.is_live());
        self.seen.extend(deleted.map(|(name, seen)| (name, Sighting { is_deleted: true, ..seen })));
        contents.check_synced().is_ok()
    }

    async fn renew(&mut self, is_shown: bool) {
        let renew_one = async |(&shard, holding): (&Shard, &Holding)| {
            let sent = Instant::now();
            match self.change_if_holder(shard, "renewTime", now()).await {
                Ok(()) => holding.term.extend(self.deadline(sent)),
                // The test of the holder failed, or the Lease is gone.
                Err(fault) if matches!(fault.class, Class::Invalid | Class::NotFound) => holding.term.end(),
                Err(fault) => tracing::warn!(shard, error = fault.message, "cannot renew the lease"),
            }
        };
        let show_presence = async { if is_shown { self.claim(&self.presence(), None).await } else { Ok(()) } };
        let dead = self
            .seen
            .iter()
            .filter(|(name, seen)| name.starts_with(REPLICA_PREFIX) && !seen.is_live() && seen.holder != self.identity);
        let clear = dead.map(|(name, seen)| {
            self.send(
                Method::DELETE,
                name,
                json!({"preconditions": {"resourceVersion": seen.object.version.to_string()}}),
            )
        });
        let _ = tokio::join!(join_all(self.held.iter().map(renew_one)), show_presence, join_all(clear));
    }

    /// Drops the shards whose term is over, and releases those that have drained.
    async fn let_go(&mut self) {
        let mut released = Vec::new();
        self.held.retain(|&shard, Holding { term, draining_since }| {
            if draining_since.is_some_and(|since| term.reconciles.is_empty() || since.elapsed() > HANDOVER_TIMEOUT) {
                term.end();
            }
            if term.check().is_ok() || !term.work.is_empty() {
                return true;
            }
            if draining_since.is_some() {
                released.push(shard);
            } else {
                tracing::warn!(shard, "lease lost; its work has stopped");
                self.shards.held.send_modify(|held| drop(held.remove(&shard)));
            }
            false
        });
        let release = async |&shard: &Shard| match self.change_if_holder(shard, "holderIdentity", "".into()).await {
            Ok(()) => tracing::info!(shard, "lease released"),
            Err(fault) => tracing::warn!(shard, error = fault.message, "cannot release the lease; it will expire"),
        };
        join_all(released.iter().map(release)).await;
    }

    fn drain_down_to(&mut self, count: usize) {
        for (shard, holding) in self.held.iter_mut().filter(|(_, holding)| holding.draining_since.is_none()).skip(count)
        {
            holding.draining_since = Some(Instant::now());
            self.shards.held.send_modify(|held| drop(held.remove(shard)));
        }
    }

    async fn balance(&mut self) {
        let live = |prefix| self.seen.iter().filter(move |(name, seen)| name.starts_with(prefix) && seen.is_live());
        let suffix = format!("-of-{}", self.shards.count);
        // Under another count, the same key is in another shard. When both could start, the smaller goes first.
        let is_smaller = |name: &str| count_in(name).is_some_and(|count| count < self.shards.count);
        let is_at_work = live(SHARD_PREFIX).any(|(name, _)| name.ends_with(&suffix));
        let other_count = live(SHARD_PREFIX)
            .find(|(name, _)| !name.ends_with(&suffix))
            .or_else(|| live(REPLICA_PREFIX).find(|(name, _)| !is_at_work && is_smaller(name)))
            .map(|(name, _)| name.clone());
        let must_yield = live(SHARD_PREFIX).any(|(name, _)| is_smaller(name));
        let others =
            live(REPLICA_PREFIX).filter(|(name, seen)| name.ends_with(&suffix) && seen.holder != self.identity);
        let others: Vec<usize> = others
            .map(|(_, other)| live(SHARD_PREFIX).filter(|(_, seen)| seen.holder == other.holder).count())
            .collect();
        if must_yield {
            self.drain_down_to(0);
        }
        if let Some(name) = other_count {
            return self.complain(format!(
                "the lease {name} is held under another --shards; waiting for those replicas to stop"
            ));
        }
        let mine = self.held.values().filter(|holding| holding.draining_since.is_none()).count();
        let share = fair_share(self.shards.count as usize, mine, &others);
        self.drain_down_to(share);

        let version_if_free = |shard: Shard| match self.seen.get(&self.name(shard)) {
            _ if self.held.contains_key(&shard) => None,
            Some(seen) if seen.is_live() && seen.holder != self.identity => None,
            seen => Some((shard, seen.filter(|seen| !seen.is_deleted).map_or(0, |seen| seen.object.version))),
        };
        let is_worth_trying = |(shard, version): &(Shard, u64)| {
            self.tried.get(shard).is_none_or(|(tried, at)| tried != version || at.elapsed() > self.interval())
        };
        let mut free: Vec<_> = (0..self.shards.count).filter_map(version_if_free).filter(is_worth_trying).collect();
        // So that replicas which start together do not all reach for the same ones.
        fastrand::shuffle(&mut free);
        free.truncate(share.saturating_sub(mine));
        self.acquire(&free).await;
    }

    async fn acquire(&mut self, free: &[(Shard, u64)]) {
        let sent = Instant::now();
        let claims =
            join_all(free.iter().map(async |&(shard, version)| self.claim(&self.name(shard), Some(version)).await))
                .await;
        for (&(shard, version), claim) in free.iter().zip(claims) {
            self.tried.insert(shard, (version, sent));
            match claim {
                Ok(()) => {
                    let term = Term::until(self.deadline(sent));
                    tracing::info!(shard, "lease acquired");
                    self.held.insert(shard, Holding { term: term.clone(), draining_since: None });
                    self.shards.held.send_modify(|held| drop(held.insert(shard, term)));
                    self.complaint = None;
                }
                Err(fault) if matches!(fault.class, Class::Conflict | Class::AlreadyExists) => {}
                Err(fault) => self.complain(fault.message),
            }
        }
    }

    /// With a version, only if the Lease is still at that one. Version 0 means that there is none.
    async fn claim(&self, name: &str, version: Option<u64>) -> Answer<()> {
        let spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now()});
        let mut lease = json!({"metadata": {"name": name}, "spec": spec});
        match version {
            Some(0) => return self.send(Method::POST, name, lease).await,
            Some(version) => lease["metadata"]["resourceVersion"] = version.to_string().into(),
            None => {}
        }
        match self.send(Method::PATCH, name, lease.clone()).await {
            Err(fault) if fault.class == Class::NotFound && version.is_none() => {
                self.send(Method::POST, name, lease).await
            }
            other => other,
        }
    }

    async fn change_if_holder(&self, shard: Shard, field: &str, value: Value) -> Answer<()> {
        let test = json!({"op": "test", "path": "/spec/holderIdentity", "value": self.identity});
        self.send(
            Method::PATCH,
            &self.name(shard),
            json!([test, {"op": "add", "path": format!("/spec/{field}"), "value": value}]),
        )
        .await
    }

    async fn send(&self, method: Method, name: &str, body: Value) -> Answer<()> {
        let (leases, namespace) = (&self.watch.resource, &self.watch.scope.namespace);
        let request = match method {
            Method::POST => Request::new(method, Route::collection(leases, namespace)?, body.to_string()),
            Method::PATCH if body.is_array() => Request::json_patch(Route::object(leases, namespace, name, "")?, &body),
            Method::PATCH => Request::merge_patch(Route::object(leases, namespace, name, "")?, &body),
            _ => Request::new(method, Route::object(leases, namespace, name, "")?, body.to_string()),
        };
        self.hub.send(&request, Some(leases), self.interval() * 2).await.map(drop)
    }

    fn complain(&mut self, error: String) {
        if self.complaint.as_ref() != Some(&error) {
            tracing::warn!(error, "cannot take a lease");
            self.complaint = Some(error);
        }
    }

    fn name(&self, shard: Shard) -> String {
        format!("{SHARD_PREFIX}{shard}-of-{}", self.shards.count)
    }

    fn presence(&self) -> String {
        format!("{REPLICA_PREFIX}{}-of-{}", self.identity, self.shards.count)
    }

    fn interval(&self) -> Duration {
        self.duration / RENEWALS_PER_LEASE
    }

    fn deadline(&self, sent: Instant) -> Instant {
        sent + self.duration * 2 / 3
    }
}

fn count_in(name: &str) -> Option<u32> {
    name.rsplit_once("-of-")?.1.parse().ok()
}

fn now() -> Value {
    format!("{:.6}", jiff::Timestamp::now()).into()
}
