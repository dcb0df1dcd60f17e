//! Keeps the latest reconciles in memory, within the configured number of bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use oarlock_common::{Owner, Size};
use oarlock_sandbox::{Outcome, ReconcileRequest};
use parking_lot::Mutex;

use super::call_log::{CallLog, Redaction};
use super::retention::{Item, Retention};
use crate::plugins::EffectiveConfig;
use crate::scheduler::QueueStatus;
use crate::tracking::{Cause, Key};

/// One reconcile may take this fraction of the history. A larger one keeps only its names.
const LARGEST_SHARE: usize = 8;
/// What a record takes beside its call log: its names and its places in the retention's tables.
const RECORD_BYTES: usize = size_of::<Record>() + 768;
/// Ends the name of an owner's second bucket, in which its other failures do not push a rollout's evidence out.
const EVIDENCE: &str = " evidence";

/// One reconcile that has ended.
pub struct Record {
    pub id: u64,
    pub key: Key,
    pub version: semver::Version,
    pub digest: String,
    pub config: Arc<EffectiveConfig>,
    pub at: jiff::Timestamp,
    pub duration: Duration,
    pub causes: Vec<Cause>,
    /// The key's place in the queue when the reconcile began.
    pub queue_status: QueueStatus,
    pub call_log: CallLog,
    pub outcome: Outcome,
    /// A Helm job was still running.
    pub awaits_job: bool,
    /// It ran in a rollout's shadow step, and sent no write.
    pub is_dry_run: bool,
    /// It shows what a rollout holds against a new version, and so is kept apart from the key's later reconciles.
    pub is_evidence: bool,
    /// Set if this is an admission review, and no reconcile.
    pub review: Option<Review>,
}

pub struct Review {
    /// The kind of the reviewed object, as `PLURAL.GROUP`.
    pub kind: String,
    /// `allowed`, `denied` or `failed`.
    pub result: &'static str,
}

impl Record {
    pub fn why_not_replayable(&self) -> Option<&'static str> {
        if self.review.is_some() {
            return Some("it is an admission review");
        }
        self.call_log.redaction().map(|redaction| match redaction {
            Redaction::Secret => "it read or wrote a Secret, so only names, timings and the outcome were kept",
            Redaction::TooLarge => "it was larger than an eighth of the history: raise `history` in the configuration",
        })
    }
}

#[derive(Default)]
pub struct History {
    records: Mutex<Retention<(Key, bool), Arc<Record>>>,
    last_id: AtomicU64,
}

impl History {
    /// An empty call log for a reconcile, with as much room as one reconcile gets of `budget`.
    pub fn new_call_log(request: &ReconcileRequest, budget: Size) -> CallLog {
        CallLog::of_reconcile(request, Self::room_for_one(budget))
    }

    pub fn room_for_one(budget: Size) -> usize {
        budget.0 / LARGEST_SHARE
    }

    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Adds a record, and forgets others until the history is within `budget` again.
    pub fn add(&self, mut record: Record, budget: Size) {
        record.call_log.shrink_to_fit();
        let flow = &record.key.controller.flow;
        // A tenant's plugins share one bucket, so that more files get it no more room.
        let owner = match &flow.owner {
            Owner::Operator => flow.plugin.clone(),
            Owner::Tenant(tenant) => bucket_of_tenant(tenant).into(),
        };
        let owner = if record.is_evidence { format!("{owner}{EVIDENCE}").into() } else { owner };
        let error = record.outcome.error();
        // A tenant can give each reconcile other settings, which the record's configuration then keeps.
        let settings = record.config.settings.as_ref().ok().filter(|_| flow.owner.is_tenant());
        let bytes = RECORD_BYTES
            + settings.map_or(0, Vec::len)
            + record.call_log.bytes()
            + error.map_or(0, str::len)
            + record.causes.capacity() * size_of::<Cause>();
        let item = Item {
            id: record.id,
            key: (record.key.clone(), record.is_evidence),
            owner,
            is_failure: error.is_some() || record.is_evidence,
            bytes,
            value: Arc::new(record),
        };
        let mut records = self.records.lock();
        records.add(item);
        records.shrink_to(budget.0);
    }

    pub fn shrink_to(&self, budget: Size) {
        self.records.lock().shrink_to(budget.0);
    }

    pub fn bytes(&self) -> usize {
        self.records.lock().bytes()
    }

    pub fn bytes_of_tenant(&self, tenant: &str) -> usize {
        let (records, bucket) = (self.records.lock(), bucket_of_tenant(tenant));
        records.bytes_of(&bucket) + records.bytes_of(&(bucket + EVIDENCE))
    }

    /// Every record, newest first.
    pub fn all(&self) -> Vec<Arc<Record>> {
        let mut all: Vec<_> = self.records.lock().values().cloned().collect();
        all.sort_by_key(|record| std::cmp::Reverse(record.id));
        all
    }
}

fn bucket_of_tenant(tenant: &str) -> String {
    format!("{tenant}/")
}
