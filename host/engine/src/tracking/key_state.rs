//! What the host remembers about one key between its reconciles. Only these methods change it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{ClusterName, Quota, Reason, Reservation, Result};
use oarlock_kube::api::{ObjectName, Resource};
use oarlock_kube::cache::{Confirmed, MAX_LAG, PendingWrite, PendingWrites, WriteEffect};
use oarlock_kube::clusters::ClusterId;
use tokio::time::Instant;

use super::applies::Applies;
use super::cause::{Cause, ObjectVersion};
use super::key::Key;
use super::loops::WriteChain;
use super::previous::Previous;
use super::trial::Trial;
use crate::plugin_metrics::KeyGauges;
use crate::replicas::Shard;
use crate::scheduler::Requeue;

/// The most that a key takes apart from its reads and writes: its place in the queue, its state and its last error.
pub(super) const KEY_BYTES: usize = 1536;
/// Enough to tell a loop from outside changes.
const MAX_CAUSES: usize = 8;
/// A key may ask to run again at once this many times in a row, for work in batches, before it counts as a loop.
const FREE_IMMEDIATE_RUNS: u32 = 100;
/// A shorter delay counts as "at once".
const IMMEDIATE: Duration = Duration::from_millis(10);

/// The object that a write is for.
#[derive(Clone, Copy)]
pub struct WriteTarget<'a> {
    pub cluster: ClusterId,
    pub resource: &'a Resource,
    pub name: &'a ObjectName,
}

/// How a write ended.
pub enum WriteEnd {
    /// The server refused it, or it was never sent. The object is as it was.
    Refused,
    /// No verdict came back, so it may have landed or may still land.
    Unknown,
    /// The server carried it out. `quiet` is the version that it made, if that must not wake the key.
    ///
    /// `judged` is that version too, if the key is a candidate's.
    Done { effect: WriteEffect, quiet: Option<ObjectVersion>, judged: Option<ObjectVersion> },
}

/// Why a key's latest reconcile failed.
pub struct Failure {
    pub at: jiff::Timestamp,
    pub outcome: &'static str,
    /// That of its last host call that failed. Unlike the message, it is never the plugin's text.
    pub reason: Option<Reason>,
    /// The first cluster that has forbidden one of its calls.
    pub forbidden_on: Option<ClusterName>,
    /// Shortened, or withheld.
    pub message: String,
    /// A hash of the whole message, so that a lasting failure is logged once.
    pub fingerprint: u64,
}

/// What a reconcile that has ended leaves to its key.
pub struct RunEnd {
    pub requeue: Requeue,
    /// What had woken the key.
    pub causes: Vec<Cause>,
    /// The deepest chain of writes that the reconcile added to.
    pub chain: WriteChain,
    pub charge: Reservation,
}

/// A key that loops, and has to rest.
pub struct Slowdown {
    pub chain: WriteChain,
    /// Whether it was running freely until now, so that this is worth a log line.
    pub is_new: bool,
}

/// A write whose reply has not come yet.
struct WriteInFlight {
    cluster: ClusterId,
    resource: Resource,
    name: ObjectName,
    /// The object's pending write from before, which holds again if this one is refused.
    earlier: Option<PendingWrite>,
    /// A write's event can overtake its reply. Events for the object wait here until the reply says whose they are.
    early_events: Vec<Cause>,
}

#[derive(Default)]
pub struct KeyState {
    /// What woke the key since it last started.
    causes: Vec<Cause>,
    /// Kept from a change of the object until a reconcile takes it, if the manifest asks for `previous`.
    pub previous: Previous,
    pending_writes: PendingWrites,
    /// At most one for each object.
    writes_in_flight: Vec<WriteInFlight>,
    /// The versions that the key made and that must not wake it, and when it made them.
    quiet_versions: HashMap<ObjectVersion, Instant>,
    /// The versions that a candidate has made lately, and when. They may wake the key, but are no news to it.
    judged_versions: HashMap<ObjectVersion, Instant>,
    /// Whether anything else has woken it since it last started.
    pub(super) has_news: bool,
    pub applies: Applies,
    pub gauges: KeyGauges,
    /// Set during a rollout, once the new version has run it.
    pub(super) trial: Option<Trial>,
    /// Set until a reconcile succeeds.
    failure: Option<Arc<Failure>>,
    /// Reconciles in a row that asked to run again at once.
    immediate_runs: u32,
    is_slowed: bool,
    /// The shards that the key left when its object changed or went, and when. The latest is last.
    left_shards: Vec<(Shard, Instant)>,
    /// What a tenant pays for the key's tracked reads.
    charge: Reservation,
    /// What a tenant pays for the key itself, from when it is first queued until its last run.
    own_charge: Reservation,
}

impl KeyState {
    /// Takes in a change to something that the key depends on, and returns whether the key must run.
    pub(super) fn receive(&mut self, cause: Cause) -> bool {
        if let Some(version) = cause.version() {
            let is_of_the_object =
                |write: &&mut WriteInFlight| write.cluster == version.cluster && write.name == version.name;
            if let Some(write) = self.writes_in_flight.iter_mut().find(is_of_the_object) {
                write.early_events.push(cause);
                return false;
            }
            if self.quiet_versions.contains_key(version) {
                return false;
            }
        }
        self.add_cause(cause);
        true
    }

    pub(super) fn add_cause(&mut self, cause: Cause) {
        self.has_news |= cause.version().is_none_or(|version| !self.judged_versions.contains_key(version));
        if self.causes.len() < MAX_CAUSES {
            self.causes.push(cause);
        } else if cause.version().is_none() {
            // A cause that is no write ends any chain of writes, so the loop detector must get to see it.
            self.causes[0] = cause;
        }
    }

    pub(super) fn is_charged(&self) -> bool {
        self.own_charge.bytes() > 0
    }

    /// Charges a tenant for the key, unless that is done already.
    pub(super) fn charge_to(&mut self, quota: &Quota) -> Result<()> {
        if !self.is_charged() {
            self.own_charge = quota.reserve(KEY_BYTES)?;
        }
        Ok(())
    }

    /// Gives back what the previous reconcile's reads were charged, because those are now forgotten, and hands the
    /// new one the versions that it is to handle.
    pub(super) fn begin_run(&mut self) -> Previous {
        self.charge = Reservation::default();
        self.has_news = false;
        std::mem::take(&mut self.previous)
    }

    /// Hands a reconcile what woke the key.
    pub fn take_causes(&mut self) -> Vec<Cause> {
        std::mem::take(&mut self.causes)
    }

    /// Keeps what the next reconcile needs of one that has ended, and says whether the key has to rest.
    pub fn finish_run(&mut self, key: &Key, RunEnd { requeue, causes, mut chain, charge }: RunEnd) -> Option<Slowdown> {
        self.charge = charge;
        let has_failed = requeue == Requeue::WithBackoff;
        self.applies.finish_run(has_failed);
        // A retry has the same causes.
        if has_failed && self.causes.is_empty() {
            self.causes = causes;
        }
        let is_immediate = matches!(requeue, Requeue::After(delay) if delay < IMMEDIATE);
        self.immediate_runs = if is_immediate { self.immediate_runs.saturating_add(1) } else { 0 };
        let excess_runs = self.immediate_runs.saturating_sub(FREE_IMMEDIATE_RUNS);
        if excess_runs > chain.depth {
            chain = WriteChain { depth: excess_runs, object: None, rival: Some(key.clone()) };
        }
        let must_rest = !chain.hold().is_zero();
        let was_slowed = self.is_slowed;
        // A failure in the middle of a fight, such as a conflict, does not end it.
        self.is_slowed = must_rest || (was_slowed && has_failed);
        must_rest.then_some(Slowdown { chain, is_new: !was_slowed })
    }

    /// Forgets a key whose object is gone or is no longer this replica's.
    ///
    /// Its writes stay, for a reconcile that is still running and for a new object of the same name. So do the shards
    /// that it left, and what it is to be told of that new object.
    pub(super) fn reset(&mut self) {
        *self = Self {
            pending_writes: std::mem::take(&mut self.pending_writes),
            writes_in_flight: std::mem::take(&mut self.writes_in_flight),
            quiet_versions: std::mem::take(&mut self.quiet_versions),
            left_shards: std::mem::take(&mut self.left_shards),
            previous: std::mem::take(&mut self.previous),
            ..Self::default()
        };
    }

    pub fn pending_writes(&self) -> &PendingWrites {
        &self.pending_writes
    }

    /// Marks a write as in doubt before it is sent, because the reconcile may be stopped while it awaits the reply.
    pub fn begin_write(&mut self, WriteTarget { cluster, resource, name }: WriteTarget, may_land_until: Instant) {
        let earlier = self.pending_writes.record(
            cluster,
            resource,
            name,
            WriteEffect::Unknown(may_land_until),
            &Quota::default(),
        );
        let (resource, name) = (resource.clone(), name.clone());
        self.writes_in_flight.push(WriteInFlight { cluster, resource, name, earlier, early_events: Vec::new() });
    }

    /// Records how a write in flight ended. Returns whether an event that came meanwhile must wake the key.
    pub(super) fn end_write(
        &mut self,
        WriteTarget { cluster, resource, name }: WriteTarget,
        end: WriteEnd,
        quota: &Quota,
    ) -> bool {
        let is_this =
            |write: &WriteInFlight| write.cluster == cluster && write.name == *name && write.resource == *resource;
        let Some(position) = self.writes_in_flight.iter().position(is_this) else { return false };
        let WriteInFlight { earlier, early_events, .. } = self.writes_in_flight.swap_remove(position);
        match end {
            WriteEnd::Refused => _ = self.pending_writes.set(cluster, resource, name, earlier),
            WriteEnd::Unknown => {}
            WriteEnd::Done { effect, quiet, judged } => {
                self.judged_versions.extend(judged.map(|version| (version, Instant::now())));
                self.pending_writes.record(cluster, resource, name, effect, quota);
                if let Some(version) = quiet.filter(|version| version.number > 0) {
                    self.quiet_versions.insert(version, Instant::now());
                }
            }
        }
        self.receive_all(early_events)
    }

    /// Stops waiting for the replies to writes. Returns whether an event that was held back for one must wake the key.
    pub(super) fn abandon_writes(&mut self) -> bool {
        let writes = std::mem::take(&mut self.writes_in_flight);
        self.receive_all(writes.into_iter().flat_map(|write| write.early_events))
    }

    fn receive_all(&mut self, causes: impl IntoIterator<Item = Cause>) -> bool {
        let mut must_run = false;
        for cause in causes {
            must_run |= self.receive(cause);
        }
        must_run
    }

    /// Replaces a write that was in doubt with what the server has since said about its object.
    pub fn settle_write(&mut self, WriteTarget { cluster, resource, name }: WriteTarget, settled: PendingWrite) {
        self.pending_writes.set(cluster, resource, name, Some(settled));
    }

    pub(super) fn forget_confirmed(&mut self, confirmed: &Confirmed) {
        self.pending_writes.forget(confirmed);
    }

    pub(super) fn failure(&self) -> Option<&Arc<Failure>> {
        self.failure.as_ref()
    }

    /// Records how the latest reconcile ended, and returns whether that differs from the one before.
    pub fn set_failure(&mut self, failure: Option<Failure>) -> bool {
        let before = self.failure.as_ref().map(|failure| failure.fingerprint);
        self.failure = failure.map(Arc::new);
        self.failure.as_ref().map(|failure| failure.fingerprint) != before
    }

    /// The shards that the key has left lately, and when. The latest is last.
    pub fn left_shards(&self) -> &[(Shard, Instant)] {
        &self.left_shards
    }

    pub(super) fn leave_shard(&mut self, shard: Shard) {
        self.left_shards.retain(|(left, _)| *left != shard);
        self.left_shards.push((shard, Instant::now()));
    }

    /// Drops what has served its purpose, and returns whether anything is left to remember.
    pub(super) fn tidy(&mut self) -> bool {
        if self.pending_writes.is_empty() {
            self.quiet_versions = HashMap::new();
            self.judged_versions = HashMap::new();
        }
        self.judged_versions.retain(|_, made| made.elapsed() < MAX_LAG);
        self.quiet_versions.retain(|_, made| made.elapsed() < MAX_LAG);
        self.left_shards.retain(|(_, left)| left.elapsed() <= MAX_LAG * 2);
        !self.causes.is_empty()
            || !self.previous.is_empty()
            || !self.pending_writes.is_empty()
            || !self.writes_in_flight.is_empty()
            || !self.gauges.is_empty()
            || !self.applies.is_empty()
            || self.failure.is_some()
            || self.trial.is_some()
            || self.immediate_runs > 0
            || self.is_slowed
            || !self.left_shards.is_empty()
            || self.is_charged()
    }
}
