//! Finds keys that keep waking themselves, and writers that fight.
//!
//! Each write has a depth: one more than that of the writes that woke its key, and zero after any
//! outside change. Putting back what somebody outside keeps undoing also goes one deeper.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Cause, Key, Version};
use crate::api::ObjectName;
use crate::clusters::ClusterId;

/// Deeper than any real hand-over between controllers.
const HARMLESS_DEPTH: u32 = 12;
const FIRST_HOLD: Duration = Duration::from_millis(100);
const MAX_HOLD: Duration = Duration::from_secs(10);
/// Longer than a round of a fight at the slowest pace.
const MEMORY: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub depth: u32,
    pub object: Option<ObjectName>,
    /// The key whose write woke this one. None for a writer outside the host.
    pub rival: Option<Key>,
}

impl Chain {
    /// How long the key must rest.
    pub fn hold(&self) -> Duration {
        match self.depth.checked_sub(HARMLESS_DEPTH) {
            Some(excess) => FIRST_HOLD.saturating_mul(2u32.saturating_pow(excess)).min(MAX_HOLD),
            None => Duration::ZERO,
        }
    }
}

struct Written {
    key: Key,
    fingerprint: u64,
    depth: u32,
    at: Instant,
}

#[derive(Default)]
pub struct Loops {
    by_version: HashMap<Version, Written>,
    /// A key's latest write to an object with one verb.
    by_writer: HashMap<(Key, ClusterId, ObjectName, &'static str), Written>,
}

impl Loops {
    /// Notes a write that changed something. `fingerprint` stands for its body.
    pub fn note(&mut self, key: &Key, causes: &[Cause], made: Version, verb: &'static str, fingerprint: u64) -> Chain {
        let writer = (key.clone(), made.cluster, made.name.clone(), verb);
        let repeated = self.by_writer.get(&writer).filter(|last| last.fingerprint == fingerprint);
        let links = causes.iter().map(|cause| {
            let cause = cause.version()?;
            let is_same_object = (cause.cluster, &cause.name) == (made.cluster, &made.name);
            let rival = self.by_version.get(cause);
            let depth = rival.into_iter().chain(repeated.filter(|_| is_same_object)).map(|link| link.depth).max()?;
            Some((depth, rival.map(|link| link.key.clone())))
        });
        let links: Vec<_> = links.collect::<Option<_>>().unwrap_or_default();
        let deepest = links.into_iter().max_by_key(|(depth, _)| *depth);
        let (depth, rival) = deepest.map_or((0, None), |(depth, rival)| (depth.saturating_add(1), rival));

        let written = || Written { key: key.clone(), fingerprint, depth, at: Instant::now() };
        self.by_writer.insert(writer, written());
        let object = Some(made.name.clone());
        if made.number > 0 {
            self.by_version.insert(made, written());
        }
        Chain { depth, object, rival }
    }

    pub fn forget_old(&mut self) {
        self.by_version.retain(|_, written| written.at.elapsed() < MEMORY);
        self.by_writer.retain(|_, written| written.at.elapsed() < MEMORY);
        self.by_version.shrink_to(self.by_version.len() * 2);
        self.by_writer.shrink_to(self.by_writer.len() * 2);
    }
}
