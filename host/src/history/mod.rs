//! The latest reconciles, within a number of bytes.

mod recording;
mod shelves;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

pub use recording::Recording;

use crate::config::Size;
use crate::gateway::{Gap, Tape};
use crate::plugins::Terms;
use crate::sandbox::{Request, Verdict};
use crate::scheduler::Standing;
use crate::tracking::{Cause, Key};
use shelves::{Item, Shelves};

/// One reconcile may take this fraction of the history. A larger one keeps only its names.
const LARGEST_SHARE: usize = 8;
/// What a record takes beside its tape: its names and its places in the shelves.
const RECORD_BYTES: usize = size_of::<Record>() + 768;

pub struct Record {
    pub id: u64,
    pub key: Key,
    pub version: semver::Version,
    pub digest: String,
    pub terms: Arc<Terms>,
    pub at: jiff::Timestamp,
    pub duration: Duration,
    pub causes: Vec<Cause>,
    /// The key's place in the queue when the reconcile began.
    pub standing: Standing,
    /// None if the tape has a gap.
    pub request: Option<Request>,
    pub tape: Tape,
    pub verdict: Verdict,
    /// A Helm job was still running.
    pub awaits_job: bool,
}

impl Record {
    pub fn why_not_replayable(&self) -> Option<&'static str> {
        self.tape.gap.map(|gap| match gap {
            Gap::Secret => "it read or wrote a Secret, so only names, timings and the outcome were kept",
            Gap::TooLarge => "it was larger than an eighth of the history: raise `history` in the configuration",
        })
    }
}

#[derive(Default)]
pub struct History {
    shelves: Mutex<Shelves<Key, Arc<Record>>>,
    last_id: AtomicU64,
}

impl History {
    pub fn new_tape(request: &Request, budget: Size) -> Tape {
        Tape::of_reconcile(&request.at, budget.0 / LARGEST_SHARE)
    }

    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn add(&self, mut record: Record, budget: Size) {
        record.tape.steps.shrink_to_fit();
        record.request.take_if(|_| record.tape.gap.is_some());
        let (lane, error) = (&record.key.origin.lane, record.verdict.error());
        // A tenant's plugins share one place, so that more files get it no more room.
        let owner = if lane.tenant.is_empty() { lane.plugin.clone() } else { format!("{}/", lane.tenant).into() };
        let bytes = RECORD_BYTES
            + record.tape.bytes
            + error.map_or(0, str::len)
            + record.causes.capacity() * size_of::<Cause>();
        let item = Item {
            id: record.id,
            key: record.key.clone(),
            owner,
            is_failure: error.is_some(),
            bytes,
            value: Arc::new(record),
        };
        let mut shelves = self.shelves.lock();
        shelves.add(item);
        shelves.shrink_to(budget.0);
    }

    pub fn shrink_to(&self, budget: Size) {
        self.shelves.lock().shrink_to(budget.0);
    }

    pub fn bytes(&self) -> usize {
        self.shelves.lock().bytes()
    }

    /// Newest first.
    pub fn all(&self) -> Vec<Arc<Record>> {
        let mut all: Vec<_> = self.shelves.lock().values().cloned().collect();
        all.sort_by_key(|record| std::cmp::Reverse(record.id));
        all
    }
}
