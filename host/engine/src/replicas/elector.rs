//! Takes, renews and releases the Leases that decide which replica works on which shard.
//!
//! Each shard has a Lease. Each replica also has one of its own, which announces it to the others so that they leave it
//! a share.
//!
//! No replica trusts another's clock: a Lease has expired when this replica has seen no change to it for its whole
//! duration. Its holder stops after two thirds of that, counted from before it sent its renewal.
//!
//! A shard is handed over in two steps. First it drains: no new reconcile starts, and the Lease is still renewed. Once
//! its work has ended, the Lease is released, and another replica can take it without waiting for it to expire.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use oarlock_common::{ErrorClass, LogOnce, Result};
use oarlock_kube::api::{Object, RequestPath, Resource};
use oarlock_kube::cache::{Cache, Watch, WatchSpec, WatchStatus};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::balance::fair_share;
use super::lease_guard::LeaseGuard;
use super::shards::{Shard, Shards};

/// A shard's Lease is named with this prefix and `SHARD-of-COUNT`.
const SHARD_PREFIX: &str = "oarlock-shard-";
/// The Lease that shows a replica to be alive is named with this prefix and `REPLICA-of-COUNT`.
pub const REPLICA_PREFIX: &str = "oarlock-replica-";
/// The annotation on a replica's own Lease with the `IP:PORT` of its explain port.
pub const EXPLAIN_ADDRESS: &str = "oarlock.dev/explain-address";
const RENEWALS_PER_LEASE: u32 = 8;
/// The longest that the elector sleeps while no Lease changes.
const TICK: Duration = Duration::from_millis(100);
/// How long a shard may drain before its work is stopped. It is within the 30 s that Kubernetes waits between SIGTERM
/// and SIGKILL by default.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(25);

/// A Lease as the watch last showed it.
struct ObservedLease {
    object: Arc<Object>,
    holder: String,
    /// When this replica first saw this resourceVersion, plus the Lease's duration.
    expires: Instant,
    is_deleted: bool,
}

impl ObservedLease {
    fn is_live(&self) -> bool {
        !self.holder.is_empty() && Instant::now() < self.expires
    }
}

/// The Lease of a shard that this replica holds.
struct HeldLease {
    guard: Arc<LeaseGuard>,
    /// When the shard began to drain, if it is being handed over.
    draining_since: Option<Instant>,
}

/// Runs this replica's side of the election, and publishes the shards that it holds in [`Shards`].
pub struct Elector {
    /// A connection of its own, so that plugins' traffic and its rate limit cannot delay a renewal.
    hub: Arc<Cluster>,
    watch: Arc<Watch>,
    shards: Arc<Shards>,
    identity: String,
    explain_address: Option<SocketAddr>,
    duration: Duration,
    seen: HashMap<String, ObservedLease>,
    held: BTreeMap<Shard, HeldLease>,
    /// The resourceVersion of each Lease that this replica last tried to take, and when.
    tried: HashMap<Shard, (u64, Instant)>,
    problem: LogOnce<String>,
}

impl Elector {
    /// Starts the watch of the Leases on `hub`, and picks this replica's identity. Writes go through `own_connection`.
    pub fn new(
        own_connection: Arc<Cluster>,
        hub: &Arc<Cluster>,
        cache: &Cache,
        namespace: &str,
        shards: Arc<Shards>,
        duration: Duration,
        explain_address: Option<SocketAddr>,
    ) -> Result<Self> {
        let spec = WatchSpec::namespace(namespace);
        let watch = cache.watch(hub, &Resource::known("coordination.k8s.io/v1", "leases"), spec)?;
        let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = oarlock_kube::api::to_object_name(&format!("{}-{:08x}", hostname.trim(), fastrand::u32(..)));
        Ok(Self {
            hub: own_connection,
            watch,
            shards,
            identity,
            explain_address,
            duration,
            seen: HashMap::new(),
            held: BTreeMap::new(),
            tried: HashMap::new(),
            problem: LogOnce::default(),
        })
    }

    /// Keeps this replica's share of the Leases until `stopping`, then hands every shard over and returns.
    pub async fn run(mut self, stopping: CancellationToken) {
        tracing::info!(replica = self.identity, shards = self.shards.count, "standing by for leases");
        let mut changes = self.watch.changes();
        let mut next_renewal = Instant::now();
        let mut is_announced = false;
        loop {
            // Others leave a share for every announced replica, so this one is announced only while it can take one.
            let takes_work = self.observe_leases() && !stopping.is_cancelled();
            if is_announced && !takes_work {
                let _ = self.send(Method::DELETE, &self.replica_lease_name(), json!({})).await;
            }
            if Instant::now() >= next_renewal || (takes_work && !is_announced) {
                next_renewal = Instant::now() + self.renew_interval();
                self.renew(takes_work).await;
            }
            is_announced = takes_work;
            self.release_finished().await;
            if stopping.is_cancelled() {
                self.drain_down_to(0);
                if self.held.is_empty() && !is_announced {
                    return;
                }
            } else if self.observe_leases() {
                self.balance().await;
            }
            let _ = timeout(TICK, changes.changed()).await;
        }
    }

    /// Updates `seen` from the watch, and returns whether the watch is synced.
    ///
    /// A Lease whose resourceVersion is unchanged keeps its expiry. Any change starts its duration anew.
    fn observe_leases(&mut self) -> bool {
        // The watch is kept up by the threads that plugins share, and a renewal must not wait for those.
        let Some(contents) = self.watch.try_read() else { return self.watch.status() == WatchStatus::Synced };
        let mut old = std::mem::take(&mut self.seen);
        for object in contents.objects() {
            let name = object.name.name();
            if !name.starts_with(SHARD_PREFIX) && !name.starts_with(REPLICA_PREFIX) {
                continue;
            }
            let observed = old.remove(name).filter(|seen| seen.object.version == object.version).unwrap_or_else(|| {
                let spec = object.decode::<Lease>().unwrap_or_default().spec.unwrap_or_default();
                let duration =
                    Duration::from_secs(spec.lease_duration_seconds.unwrap_or_default().unsigned_abs().into());
                ObservedLease {
                    object: object.clone(),
                    holder: spec.holder_identity.unwrap_or_default(),
                    expires: Instant::now() + duration,
                    is_deleted: false,
                }
            });
            self.seen.insert(name.into(), observed);
        }
        // The holder of a deleted Lease works on until it next tries to renew, so the Lease counts until it expires.
        let deleted = old.into_iter().filter(|(name, seen)| name.starts_with(SHARD_PREFIX) && seen.is_live());
        self.seen.extend(deleted.map(|(name, seen)| (name, ObservedLease { is_deleted: true, ..seen })));
        contents.check_synced().is_ok()
    }

    /// Renews the Lease of each held shard and, if `is_announced`, this replica's own.
    ///
    /// It also deletes the Leases of dead replicas. The requests run concurrently, so that none delays a renewal.
    async fn renew(&mut self, is_announced: bool) {
        let renew_one = async |(&shard, lease): (&Shard, &HeldLease)| {
            let sent = Instant::now();
            match self.change_if_holder(shard, "renewTime", now()).await {
                Ok(()) => lease.guard.extend(self.deadline(sent)),
                // The test of the holder failed, or the Lease is gone.
                Err(error) if matches!(error.class, ErrorClass::Invalid | ErrorClass::NotFound) => lease.guard.end(),
                Err(error) => tracing::warn!(shard, error = error.message, "cannot renew the lease"),
            }
        };
        let announce = async { if is_announced { self.claim(&self.replica_lease_name(), None).await } else { Ok(()) } };
        let dead = self
            .seen
            .iter()
            .filter(|(name, seen)| name.starts_with(REPLICA_PREFIX) && !seen.is_live() && seen.holder != self.identity);
        let delete_dead = dead.map(|(name, seen)| {
            self.send(
                Method::DELETE,
                name,
                json!({"preconditions": {"resourceVersion": seen.object.version.to_string()}}),
            )
        });
        let _ = tokio::join!(join_all(self.held.iter().map(renew_one)), announce, join_all(delete_dead));
    }

    /// Drops the shards whose lease guard has ended, and releases the Leases of those that have drained.
    ///
    /// A shard stays in `held` until all the work under its guard has stopped, so that no Lease is released too early.
    async fn release_finished(&mut self) {
        let mut released = Vec::new();
        self.held.retain(|&shard, HeldLease { guard, draining_since }| {
            if draining_since.is_some_and(|since| guard.reconciles.is_empty() || since.elapsed() > HANDOVER_TIMEOUT) {
                guard.end();
            }
            if guard.check().is_ok() || !guard.work.is_empty() {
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
            Err(error) => tracing::warn!(shard, error = error.message, "cannot release the lease; it will expire"),
        };
        join_all(released.iter().map(release)).await;
    }

    /// Starts to drain all but `count` of the shards that are not draining yet. No new reconcile starts in them.
    fn drain_down_to(&mut self, count: usize) {
        for (shard, lease) in self.held.iter_mut().filter(|(_, lease)| lease.draining_since.is_none()).skip(count) {
            lease.draining_since = Some(Instant::now());
            self.shards.held.send_modify(|held| drop(held.remove(shard)));
        }
    }

    /// Moves this replica towards its fair share of the shards, by draining some or by taking free ones.
    ///
    /// Replicas with different `--shards` must never work at the same time, because the same key is in a different
    /// shard for each. So nothing is taken while [`blocking_lease`](Self::blocking_lease) finds one of theirs. If both
    /// kinds have taken shards at the same moment, those with the larger count give theirs up.
    ///
    /// Otherwise every replica sees the same Leases and works its share out in the same way, so none has to lead.
    async fn balance(&mut self) {
        let blocking_lease = self.blocking_lease();
        if self.live(SHARD_PREFIX).any(|(name, _)| self.has_smaller_count(name)) {
            self.drain_down_to(0);
        }
        if let Some(name) = blocking_lease {
            return self.warn_once(format!(
                "the lease {name} is held under another --shards; waiting for those replicas to stop"
            ));
        }
        let mine = self.held.values().filter(|lease| lease.draining_since.is_none()).count();
        let share = fair_share(self.shards.count as usize, mine, &self.shards_of_other_replicas());
        self.drain_down_to(share);

        let mut free = self.free_shards();
        // So that replicas which start together do not all try to take the same ones.
        fastrand::shuffle(&mut free);
        free.truncate(share.saturating_sub(mine));
        self.acquire(&free).await;
    }

    /// The name of a Lease under another `--shards` that keeps this replica from taking any shard.
    ///
    /// That is any shard's Lease. While no shard is held under our count, it is also the Lease of a replica with a
    /// smaller count, so that when both kinds start together the smaller goes first.
    fn blocking_lease(&self) -> Option<String> {
        let is_our_count_at_work = self.live(SHARD_PREFIX).any(|(name, _)| self.has_same_count(name));
        let held_shard = self.live(SHARD_PREFIX).find(|(name, _)| !self.has_same_count(name));
        let waiting_replica =
            || self.live(REPLICA_PREFIX).find(|(name, _)| !is_our_count_at_work && self.has_smaller_count(name));
        held_shard.or_else(waiting_replica).map(|(name, _)| name.clone())
    }

    /// How many shards each of the other live replicas holds.
    fn shards_of_other_replicas(&self) -> Vec<usize> {
        let others =
            self.live(REPLICA_PREFIX).filter(|(name, seen)| self.has_same_count(name) && seen.holder != self.identity);
        let count_shards = |holder: &str| self.live(SHARD_PREFIX).filter(|(_, seen)| seen.holder == holder).count();
        others.map(|(_, replica)| count_shards(&replica.holder)).collect()
    }

    /// The shards that are worth trying to take, each with its Lease's version, which is 0 if there is no Lease.
    fn free_shards(&self) -> Vec<(Shard, u64)> {
        let mut free = Vec::new();
        for shard in (0..self.shards.count).filter(|shard| !self.held.contains_key(shard)) {
            let version = match self.seen.get(&self.shard_lease_name(shard)) {
                Some(seen) if seen.is_live() && seen.holder != self.identity => continue,
                Some(seen) if !seen.is_deleted => seen.object.version,
                _ => 0,
            };
            let was_just_tried = self
                .tried
                .get(&shard)
                .is_some_and(|(tried, at)| *tried == version && at.elapsed() <= self.renew_interval());
            if !was_just_tried {
                free.push((shard, version));
            }
        }
        free
    }

    /// The Leases with this prefix that have a holder and have not expired.
    fn live(&self, prefix: &'static str) -> impl Iterator<Item = (&String, &ObservedLease)> {
        self.seen.iter().filter(move |(name, seen)| name.starts_with(prefix) && seen.is_live())
    }

    fn has_same_count(&self, lease_name: &str) -> bool {
        shard_count_in(lease_name) == Some(self.shards.count)
    }

    fn has_smaller_count(&self, lease_name: &str) -> bool {
        shard_count_in(lease_name).is_some_and(|count| count < self.shards.count)
    }

    /// Tries to take these shards' Leases, and opens each shard that it gets for work. Losing a race is no error.
    async fn acquire(&mut self, free: &[(Shard, u64)]) {
        let sent = Instant::now();
        let claims = join_all(
            free.iter().map(async |&(shard, version)| self.claim(&self.shard_lease_name(shard), Some(version)).await),
        )
        .await;
        for (&(shard, version), claim) in free.iter().zip(claims) {
            self.tried.insert(shard, (version, sent));
            match claim {
                Ok(()) => {
                    let guard = LeaseGuard::until(self.deadline(sent));
                    tracing::info!(shard, "lease acquired");
                    self.held.insert(shard, HeldLease { guard: guard.clone(), draining_since: None });
                    self.shards.held.send_modify(|held| drop(held.insert(shard, guard)));
                    self.problem.clear();
                }
                Err(error) if matches!(error.class, ErrorClass::Conflict | ErrorClass::AlreadyExists) => {}
                Err(error) => self.warn_once(error.message),
            }
        }
    }

    /// Writes a Lease with this replica as its holder.
    ///
    /// With a version, the write succeeds only if the Lease is still at that resourceVersion, and version 0 means that
    /// there must be no Lease. Without one, it is the replica's own Lease, which is overwritten or created.
    async fn claim(&self, name: &str, version: Option<u64>) -> Result<()> {
        let spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now()});
        let mut lease = json!({"metadata": {"name": name}, "spec": spec});
        match version {
            Some(0) => return self.send(Method::POST, name, lease).await,
            Some(version) => lease["metadata"]["resourceVersion"] = version.to_string().into(),
            None => {
                lease["metadata"]["annotations"] =
                    self.explain_address.iter().map(|address| (EXPLAIN_ADDRESS, address.to_string())).collect()
            }
        }
        match self.send(Method::PATCH, name, lease.clone()).await {
            Err(error) if error.class == ErrorClass::NotFound && version.is_none() => {
                self.send(Method::POST, name, lease).await
            }
            other => other,
        }
    }

    /// Sets one field of a shard's Lease, with a JSON patch that fails unless this replica is still the holder.
    async fn change_if_holder(&self, shard: Shard, field: &str, value: Value) -> Result<()> {
        let test = json!({"op": "test", "path": "/spec/holderIdentity", "value": self.identity});
        self.send(
            Method::PATCH,
            &self.shard_lease_name(shard),
            json!([test, {"op": "add", "path": format!("/spec/{field}"), "value": value}]),
        )
        .await
    }

    /// Sends one request about a Lease. A `PATCH` is a JSON patch if its body is an array, and else a merge patch.
    async fn send(&self, method: Method, name: &str, body: Value) -> Result<()> {
        let leases = &self.watch.resource;
        let namespace = &self.watch.spec.namespace;
        let request = match method {
            Method::POST => ApiRequest::new(method, RequestPath::collection(leases, namespace)?, body.to_string()),
            Method::PATCH if body.is_array() => {
                ApiRequest::json_patch(RequestPath::object(leases, namespace, name, "")?, &body)
            }
            Method::PATCH => ApiRequest::merge_patch(RequestPath::object(leases, namespace, name, "")?, &body),
            _ => ApiRequest::new(method, RequestPath::object(leases, namespace, name, "")?, body.to_string()),
        };
        self.hub.send(&request, Some(leases), self.renew_interval() * 2).await.map(drop)
    }

    fn warn_once(&mut self, error: String) {
        if self.problem.is_new(error.clone()) {
            tracing::warn!(error, "cannot take a lease");
        }
    }

    fn shard_lease_name(&self, shard: Shard) -> String {
        format!("{SHARD_PREFIX}{shard}-of-{}", self.shards.count)
    }

    fn replica_lease_name(&self) -> String {
        format!("{REPLICA_PREFIX}{}-of-{}", self.identity, self.shards.count)
    }

    fn renew_interval(&self) -> Duration {
        self.duration / RENEWALS_PER_LEASE
    }

    /// When work must stop, if the write that was sent at `sent` is the last to renew the Lease.
    fn deadline(&self, sent: Instant) -> Instant {
        sent + self.duration * 2 / 3
    }
}

/// Reads from a Lease's name the `--shards` of the replica that made it.
fn shard_count_in(name: &str) -> Option<u32> {
    name.rsplit_once("-of-")?.1.parse().ok()
}

/// The current time, in the MicroTime format of a Lease's `renewTime`.
fn now() -> Value {
    format!("{:.6}", jiff::Timestamp::now()).into()
}
