//! Finds keys that keep waking themselves, and writers that fight over an object.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use oarlock_common::Backoff;
use oarlock_kube::api::ObjectName;
use oarlock_kube::clusters::ClusterId;
use oarlock_sandbox::Verb;
use tokio::time::Instant;

use super::cause::{Cause, ObjectVersion};
use super::field_changes::FieldChanges;
use super::key::Key;

/// Deeper than any real hand-over between controllers.
const HARMLESS_DEPTH: u32 = 12;
const HOLD: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(10) };
/// How long a write is remembered: longer than a round of a fight at the slowest pace.
const MEMORY: Duration = Duration::from_secs(45);
/// The longest that a round of a fight over a field takes, apart from the key's rest. Writers that take turns at a
/// field more slowly, as with a phase that each moves on, are left alone.
const FIGHT_ROUND: Duration = Duration::from_secs(2);
/// How many of an object's fields are followed for one key.
const MAX_FIELDS: usize = 128;

/// A run of writes in which each one caused the next.
#[derive(Clone, Debug, Default)]
pub struct WriteChain {
    /// How many writes came before the latest.
    pub depth: u32,
    /// The object of the latest write.
    pub object: Option<ObjectName>,
    /// The key whose write woke this one. None for a writer outside the host.
    pub rival: Option<Key>,
}

impl WriteChain {
    /// How long the key must rest before it runs again.
    pub fn hold(&self) -> Duration {
        hold_at(self.depth)
    }
}

fn hold_at(depth: u32) -> Duration {
    depth.checked_sub(HARMLESS_DEPTH).map_or(Duration::ZERO, |excess| HOLD.delay(excess))
}

/// A field that a key has changed lately.
struct WrittenField {
    /// The hash of the value that the key left there. None if it removed the field.
    value: Option<u64>,
    /// How many times in a row the key has overwritten somebody else's change to it.
    rounds: u32,
    /// When the next round would be too late to belong to the same fight.
    expires: Instant,
}

#[derive(Clone)]
struct RecentWrite {
    key: Key,
    fingerprint: u64,
    depth: u32,
    at: Instant,
}

/// An object's cluster, kind and name.
type ObjectId = (ClusterId, u64, ObjectName);

fn id_of(version: &ObjectVersion) -> ObjectId {
    (version.cluster, version.kind, version.name.clone())
}

#[derive(Default)]
pub struct LoopDetector {
    /// The write that made each version.
    by_version: HashMap<ObjectVersion, RecentWrite>,
    /// A key's latest write to an object with one verb.
    by_writer: HashMap<(Key, ObjectId, Verb), RecentWrite>,
    /// The fields that a key has changed in an object, by the hash of their path.
    by_field: HashMap<(Key, ObjectId), BTreeMap<u64, WrittenField>>,
}

impl LoopDetector {
    /// Records a write that changed something, and returns the chain of writes that it extends.
    ///
    /// `causes` are what woke the key, `made` is the version that the write made, and `fingerprint` stands for its
    /// body. A cause links this write to an earlier one in two cases:
    ///
    /// - The cause is a version that a key of this host wrote. That finds a key which wakes itself, and two plugins
    ///   which undo each other.
    /// - The cause is a change to this very object, and the key now writes the same as last time. It is putting back
    ///   what somebody undid. That finds a fight with a writer outside the host, whose writes are not recorded here.
    ///
    /// If every cause is such a link, the write is one deeper than the deepest of them. A single cause that is not,
    /// such as a person's edit, shows that the key had real work to do, and the chain starts over at zero.
    ///
    /// That misses a fight whose writes differ, as by a timestamp or the rival's own fields, and one that other causes
    /// keep interrupting. So where the changed `fields` are known, the write is also at least as deep as the number of
    /// times in a row that the key has overwritten somebody else's change to one of them.
    pub fn record(
        &mut self,
        key: &Key,
        causes: &[Cause],
        made: ObjectVersion,
        verb: Verb,
        fingerprint: u64,
        fields: Option<FieldChanges>,
    ) -> WriteChain {
        let rounds = self.count_rounds(key, &made, fields);
        let writer = (key.clone(), id_of(&made), verb);
        let same_write_before = self.by_writer.get(&writer).filter(|last| last.fingerprint == fingerprint);
        let extended_by = |cause: &Cause| {
            let version = cause.version()?;
            let waking_write = self.by_version.get(version);
            let undone_write = if version.is_of_same_object(&made) { same_write_before } else { None };
            let depth = waking_write.into_iter().chain(undone_write).map(|earlier| earlier.depth).max()?;
            Some(WriteChain {
                depth: depth.saturating_add(1),
                object: None,
                rival: waking_write.map(|write| write.key.clone()),
            })
        };
        let chains: Option<Vec<WriteChain>> = causes.iter().map(extended_by).collect();
        let mut chain = chains.into_iter().flatten().max_by_key(|chain| chain.depth).unwrap_or_default();
        if rounds > chain.depth {
            let to_this_object =
                causes.iter().filter_map(Cause::version).filter(|version| version.is_of_same_object(&made));
            let mut rivals = to_this_object.filter_map(|version| self.by_version.get(version));
            chain.rival = rivals.find(|write| write.key != *key).map(|write| write.key.clone());
            chain.depth = rounds;
        }
        chain.object = Some(made.name.clone());

        let write = RecentWrite { key: key.clone(), fingerprint, depth: chain.depth, at: Instant::now() };
        if made.number > 0 {
            self.by_version.insert(made, write.clone());
        }
        self.by_writer.insert(writer, write);
        chain
    }

    /// Notes what a write changed, and returns the most rounds that any of those fields has been fought over.
    fn count_rounds(&mut self, key: &Key, made: &ObjectVersion, fields: Option<FieldChanges>) -> u32 {
        let writer = (key.clone(), id_of(made));
        let Some(fields) = fields else {
            // What this write changed could otherwise be taken for somebody else's change.
            self.by_field.remove(&writer);
            return 0;
        };
        let now = Instant::now();
        let written = self.by_field.entry(writer).or_default();
        written.retain(|_, field| field.expires > now);
        let mut most_rounds = 0;
        for change in fields.0 {
            let rounds = match written.get_mut(&change.path) {
                // The key moves on from its own value, which neither ends a fight nor adds to it.
                Some(field) if field.value == change.from => {
                    field.value = change.to;
                    continue;
                }
                Some(field) => field.rounds.saturating_add(1),
                None => 0,
            };
            let expires = now + hold_at(rounds) + FIGHT_ROUND;
            written.insert(change.path, WrittenField { value: change.to, rounds, expires });
            most_rounds = most_rounds.max(rounds);
        }
        // Always the same ones stay, so that they can still be compared from round to round.
        while written.len() > MAX_FIELDS {
            written.pop_last();
        }
        most_rounds
    }

    pub fn forget_old(&mut self) {
        let now = Instant::now();
        self.by_field.retain(|_, written| written.values().any(|field| field.expires > now));
        self.by_field.shrink_to(self.by_field.len() * 2);
        self.by_version.retain(|_, write| write.at.elapsed() < MEMORY);
        self.by_writer.retain(|_, write| write.at.elapsed() < MEMORY);
        self.by_version.shrink_to(self.by_version.len() * 2);
        self.by_writer.shrink_to(self.by_writer.len() * 2);
    }
}
