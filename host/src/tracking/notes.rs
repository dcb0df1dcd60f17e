//! What the host remembers about a key between reconciles.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::Cause;
use crate::api::ObjectName;
use crate::cache::{Charge, Ledger, MAX_LAG};
use crate::clusters::ClusterId;
use crate::replicas::Shard;

/// Enough to tell a loop from outside changes.
const MAX_CAUSES: usize = 8;

/// One version of one object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub cluster: ClusterId,
    pub name: ObjectName,
    /// Zero for a deletion, and wherever else the version is not known.
    pub number: u64,
}

/// What a server-side apply sent, and what came of it.
#[derive(Clone, PartialEq)]
pub struct Applied {
    pub body_hash: u64,
    pub uid: String,
    pub version: u64,
}

/// Keyed by cluster, kind with subresource, and name.
pub type Applies = HashMap<(ClusterId, String, ObjectName), Applied>;

pub struct Failure {
    pub at: jiff::Timestamp,
    pub outcome: &'static str,
    /// Shortened, or withheld.
    pub message: String,
    /// Of the whole message, so that a lasting failure is logged once.
    pub fingerprint: u64,
}

#[derive(Default)]
pub struct Notes {
    pub ledger: Ledger,
    pub applies: Applies,
    /// What woke the key since it last started.
    pub causes: Vec<Cause>,
    /// Set until a reconcile succeeds.
    pub failure: Option<Arc<Failure>>,
    /// Reconciles in a row that asked to run again at once.
    pub immediate_runs: u32,
    pub is_slowed: bool,
    /// The shards that the key left when its object changed or went, and when, the latest last.
    pub left_shards: Vec<(Shard, Instant)>,
    /// What a tenant pays for the key's tracked reads.
    pub charge: Option<Charge>,
    quiet: HashMap<Version, Instant>,
    /// A write's event can overtake its reply, so events for that object wait here for the reply.
    in_flight: Option<(ClusterId, ObjectName, Vec<Cause>)>,
}

impl Notes {
    /// Returns whether the key must run.
    pub fn hear(&mut self, cause: Cause) -> bool {
        if let Some(version) = cause.version() {
            if let Some((cluster, name, early)) = &mut self.in_flight
                && (*cluster, &*name) == (version.cluster, &version.name)
            {
                early.push(cause);
                return false;
            }
            if self.quiet.contains_key(version) {
                return false;
            }
        }
        if self.causes.len() < MAX_CAUSES {
            self.causes.push(cause);
        } else if cause.version().is_none() {
            self.causes[0] = cause;
        }
        true
    }

    pub fn begin_write(&mut self, cluster: ClusterId, name: &ObjectName) {
        self.in_flight = Some((cluster, name.clone(), Vec::new()));
    }

    /// `quiet` is the version that the write made, if that must not wake the key.
    /// Returns whether an event that came meanwhile must.
    pub fn end_write(&mut self, quiet: Option<Version>) -> bool {
        self.quiet.extend(quiet.filter(|version| version.number > 0).map(|version| (version, Instant::now())));
        let early = self.in_flight.take().map(|(_, _, early)| early).unwrap_or_default();
        early.into_iter().filter(|cause| self.hear(cause.clone())).count() > 0
    }

    /// Drops what has served its purpose, and returns whether anything is left.
    pub fn tidy(&mut self) -> bool {
        if self.ledger.is_empty() {
            self.quiet = HashMap::new();
        }
        self.left_shards.retain(|(_, left)| left.elapsed() <= MAX_LAG * 2);
        self.quiet.retain(|_, written| written.elapsed() < MAX_LAG);
        !self.ledger.is_empty()
            || !self.applies.is_empty()
            || !self.causes.is_empty()
            || self.failure.is_some()
            || self.immediate_runs > 0
            || self.is_slowed
            || !self.left_shards.is_empty()
            || self.charge.is_some()
            || self.in_flight.is_some()
    }
}
