//! Turns changes into wake-ups: it joins the cache and the clusters to the scheduler.
//!
//! Locks are taken in this order: a store or the member list, then `state`, then the queue.

mod cause;
mod key;

mod loops;
mod notes;
mod survey;
mod topic;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use cause::Cause;
pub(crate) use key::log_key;
pub use key::{Key, Origin, Source};
pub use loops::{Chain, Loops};
pub use notes::{Applied, Applies, Failure, Notes, Version};
pub use topic::{Filter, Query, Topic};

use crate::cache::{self, Cache, Change, Ledger, Status, Store, StoreId};
use crate::clusters::{self, HUB, Member};
use crate::replicas::Shard;
use crate::scheduler::{Group, Queue, Reads, Urgency};

type ByOrigin = HashMap<Arc<Origin>, Vec<Arc<Source>>>;

#[derive(Default)]
struct State {
    reads: Reads<Key, Topic, Filter>,
    notes: HashMap<Key, Notes>,
    sources_by_store: HashMap<StoreId, Vec<Arc<Source>>>,
    sources_by_origin: ByOrigin,
}

fn source_of<'a>(sources: &'a ByOrigin, key: &Key) -> Option<&'a Arc<Source>> {
    sources.get(&key.origin)?.iter().find(|source| source.watch.scope.covers(&key.name))
}

pub struct Tracker {
    pub queue: Queue<Key>,
    pub loops: Mutex<Loops>,
    /// Signals that members came, went or changed their labels.
    pub fleet_changed: Notify,
    state: Mutex<State>,
}

impl Tracker {
    pub fn new(capacity: impl Fn(&Group) -> usize + Send + Sync + 'static) -> Self {
        Self {
            queue: Queue::new(capacity),
            loops: Mutex::default(),
            fleet_changed: Notify::new(),
            state: Mutex::default(),
        }
    }

    /// Notes that the key depends on a topic, until it next starts.
    pub fn depend(&self, key: &Key, topic: Topic, filter: Filter) {
        self.state.lock().reads.note(key, topic, filter);
    }

    pub fn wake(&self, key: &Key, why: &'static str) {
        self.deliver(&mut self.state.lock(), key, Cause::Other(why), Urgency::Edit);
    }

    pub fn announce(&self, topic: &Topic) {
        self.announce_to(std::slice::from_ref(topic), |_| true);
    }

    pub fn with_notes<T>(&self, key: &Key, work: impl FnOnce(&mut Notes) -> T) -> T {
        work(self.state.lock().notes.entry(key.clone()).or_default())
    }

    /// Ends the key's write: records its effect, and passes on the events that waited for its reply.
    pub fn end_write(&self, key: &Key, quiet: Option<Version>, record: impl FnOnce(&mut Ledger)) {
        let must_run = self.with_notes(key, |notes| {
            record(&mut notes.ledger);
            notes.end_write(quiet)
        });
        if must_run {
            self.queue.wake(key, Urgency::Edit);
        }
    }

    /// Starts a reconcile afresh. None if the key's plugin, cluster or grant has gone.
    pub fn begin(&self, key: &Key) -> Option<Arc<Source>> {
        let mut state = self.state.lock();
        state.reads.clear(key);
        if let Some(notes) = state.notes.get_mut(key) {
            notes.charge = None;
        }
        source_of(&state.sources_by_origin, key).cloned()
    }

    /// Ends a reconcile. With `is_over`, nothing that it read wakes the key again.
    pub fn end(&self, key: &Key, is_over: bool) {
        // It may have been stopped in the middle of a write.
        self.end_write(key, None, |_| {});
        let mut state = self.state.lock();
        if is_over || source_of(&state.sources_by_origin, key).is_none() {
            state.reads.clear(key);
            // Its unconfirmed writes stay, for a new object of the same name.
            if let Some(notes) = state.notes.get_mut(key) {
                notes.causes.clear();
                notes.charge = None;
                (notes.applies, notes.failure, notes.immediate_runs, notes.is_slowed) = Default::default();
            }
        }
    }

    /// Replaces the sources. Each object of a `fresh` one is queued, and keys without a source are dropped.
    pub fn set_sources(&self, sources: &[Arc<Source>], fresh: &[Arc<Source>]) {
        let mut guard = self.state.lock();
        let State { reads, notes, sources_by_store, sources_by_origin } = &mut *guard;
        let old = std::mem::take(sources_by_origin);
        sources_by_store.clear();
        for source in sources {
            sources_by_store.entry(source.watch.id).or_default().push(source.clone());
            sources_by_origin.entry(source.origin.clone()).or_default().push(source.clone());
        }
        let stays = |old: &Arc<Source>| {
            sources_by_origin.get(&old.origin).into_iter().flatten().any(|new| Arc::ptr_eq(new, old))
        };
        if !old.values().flatten().all(stays) {
            let is_orphan = |key: &Key| source_of(sources_by_origin, key).is_none();
            self.queue.forget(is_orphan);
            reads.clear_where(is_orphan);
            notes.retain(|key, _| !is_orphan(key));
        }
        drop(guard);
        fresh.iter().for_each(|source| self.queue_all(source, |_| true));
    }

    /// Queues the objects of a source that are in the wanted shards.
    pub fn queue_all(&self, source: &Source, is_wanted: impl Fn(Shard) -> bool) {
        for object in source.watch.read().objects().filter(|object| source.keep.matches(object)) {
            if is_wanted(source.shard(&object.name, Some(object))) {
                self.queue.wake(&source.key(&object.name), Urgency::Backlog);
            }
        }
    }

    /// Drops the writes that the watches have confirmed, and other notes that are no longer needed.
    pub fn tidy(&self, cache: &Cache) {
        let ledgers: Vec<_> = {
            let state = self.state.lock();
            let pending = state.notes.iter().filter(|(_, notes)| !notes.ledger.is_empty());
            pending.map(|(key, notes)| (key.clone(), notes.ledger.clone())).collect()
        };
        for (key, ledger) in ledgers {
            let (confirmed, has_missed_deletion) = ledger.into_confirmed(cache);
            self.with_notes(&key, |notes| notes.ledger.forget(&confirmed));
            if has_missed_deletion {
                self.wake(&key, "an object that it wrote was deleted");
            }
        }
        self.loops.lock().forget_old();
        let notes = &mut self.state.lock().notes;
        notes.retain(|_, notes| notes.tidy());
        notes.shrink_to(notes.len() * 2);
    }

    fn announce_to(&self, topics: &[Topic], matters: impl Fn(&Filter) -> bool) {
        let mut state = self.state.lock();
        for topic in topics {
            let mut keys = Vec::new();
            state.reads.affected(topic, &matters, &mut keys);
            keys.iter().for_each(|key| self.deliver(&mut state, key, Cause::Topic(topic.clone()), Urgency::Backlog));
        }
    }

    fn deliver(&self, state: &mut State, key: &Key, cause: Cause, urgency: Urgency) {
        if state.notes.entry(key.clone()).or_default().hear(cause) {
            self.queue.wake(key, urgency);
        }
    }
}

impl cache::Observer for Tracker {
    fn object_changed(&self, store: &Store, change: &Change) {
        let (mut state, mut keys, mut leaving) = (self.state.lock(), HashSet::default(), Vec::new());
        let mut sieve = topic::Sieve::new(change);
        for slot in change.slots {
            state.reads.affected(&Topic::Objects(store.id, slot.clone()), |filter| sieve.passes(filter), &mut keys);
        }
        let State { sources_by_store, notes, .. } = &mut *state;
        for source in sources_by_store.get(&store.id).into_iter().flatten() {
            let key = || source.key(change.name);
            let versions = [change.old, change.new].map(|object| object.filter(|object| source.keep.matches(object)));
            if source.member_field.is_some()
                && let [Some(was), is] =
                    versions.map(|object| object.map(|object| source.shard(change.name, Some(object))))
                && is != Some(was)
            {
                let left = &mut notes.entry(key()).or_default().left_shards;
                left.retain(|(shard, _)| *shard != was);
                left.push((was, tokio::time::Instant::now()));
            }
            match versions {
                [None, Some(_)] if change.is_initial => self.queue.wake(&key(), Urgency::Backlog),
                [old, Some(new)] if old.is_none_or(|old| source.sees_change(old, new)) => keys.extend([key()]),
                // Leaving a source is a deletion to its key, even by the key's own write.
                [Some(_), None] => leaving.push(key()),
                _ => {}
            }
        }
        keys.extend(leaving.iter().cloned());
        for key in &keys {
            self.deliver(&mut state, key, Cause::of_change(store, change, !leaving.contains(key)), Urgency::Edit);
        }
    }

    fn status_changed(&self, store: &Store) {
        if !matches!(store.status(), Status::Syncing(_)) {
            self.announce(&Topic::Status(store.id));
        }
    }
}

impl clusters::Observer for Tracker {
    fn member_changed(&self, old: Option<&Member>, new: Option<&Member>) {
        let Some(name) = old.or(new).map(|member| &member.name) else { return };
        let mut topics = vec![Topic::Members, Topic::Cluster(name.clone())];
        if old.map(|old| (&old.labels, &old.cluster)) != new.map(|new| (&new.labels, &new.cluster)) {
            topics.push(Topic::Identity(name.clone()));
            self.fleet_changed.notify_one();
        }
        self.announce_to(&topics, |filter| filter.passes_member([old, new]));
    }

    fn hub_health_changed(&self) {
        self.announce(&Topic::Cluster(HUB.into()));
    }

    fn registry_changed(&self) {
        self.announce(&Topic::Registry);
    }
}
