//! Joins the cache and the clusters to the queue: each change wakes the keys that depend on it.
//!
//! Locks are taken in this order: a store or the member list, then the tracker's `index`, then the queue.

mod trials;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures::future::BoxFuture;
use oarlock_common::{ClusterName, Error, Pacer, Quota, Result};
use oarlock_kube::cache::{Announcement, Cache, Change, Store, StoreObserver, StorePart, WatchStatus};
use oarlock_kube::clusters::{ClusterObserver, Member};
use oarlock_sandbox::Verb;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::trials::note_in_trial;
use super::cause::{Cause, ObjectVersion};
use super::change_matcher::{ChangeMatcher, Versions};
use super::dependency::{ChangeFilter, Dependency};
use super::field_changes::FieldChanges;
use super::key::Key;
use super::key_state::{Failure, KeyState, WriteEnd, WriteTarget};
use super::loops::{LoopDetector, WriteChain};
use super::previous::Previous;
use super::source::{Judgement, KeyEvent, Source, WantedKeys};
use super::source_index::Sources;
use super::stage::{KeySources, Stage};
use crate::scheduler::{ConcurrencyGroup, Priority, Queue, Reads, RunKind};

/// What each source of a store has made of a change. See [`Source::judge`].
type Judgements = Vec<(Arc<Source>, Option<Judgement>)>;

/// Everything that decides whom a change wakes. It is under one lock.
#[derive(Default)]
struct Index {
    reads: Reads<Key, Dependency, ChangeFilter>,
    keys: HashMap<Key, KeyState>,
    sources: Sources,
    /// For each plugin that is being rolled out, the keys that [`Tracker::keys_in_trial`] may give.
    in_trial: HashMap<Arc<str>, HashSet<Key>>,
}

/// Charges a tenant for one of its keys. Nothing is kept of a new key for which there is no room.
fn charge(keys: &mut HashMap<Key, KeyState>, source: &Source, key: &Key) -> Result<()> {
    if !source.key_quota.is_counted() {
        return Ok(());
    }
    match keys.get_mut(key) {
        Some(state) => state.charge_to(&source.key_quota),
        None => {
            let mut state = KeyState::default();
            state.charge_to(&source.key_quota).map(|()| drop(keys.insert(key.clone(), state)))
        }
    }
}

/// What a change means for a source's key. A candidate's source wakes only the keys that it runs. The stable one wakes
/// all, so that none is missed when it changes hands.
fn judge(source: &Source, of_key: &KeySources, change: &Change, versions: &mut Versions) -> Option<Judgement> {
    let mut judgement = source.judge(change.name, versions)?;
    let object = if judgement.event == KeyEvent::Left { change.old } else { change.new };
    let runs_key = of_key.goes_to_candidate(change.name, object, false) == source.is_candidate;
    judgement.gives_previous &= runs_key;
    (runs_key || !source.is_candidate).then_some(judgement)
}

pub struct Tracker {
    pub queue: Queue<Key>,
    /// Signals that members came, went, changed their labels or began to drain, or that a source has run out of room for
    /// keys.
    pub sources_outdated: Notify,
    /// Signals that a rollout may have begun or ended.
    pub stages_changed: Notify,
    index: Mutex<Index>,
    loops: Mutex<LoopDetector>,
}

impl Tracker {
    /// `capacity` says how many keys of a group may run at once.
    pub fn new(capacity: impl Fn(&ConcurrencyGroup) -> usize + Send + Sync + 'static) -> Self {
        Self {
            queue: Queue::new(capacity),
            sources_outdated: Notify::new(),
            stages_changed: Notify::new(),
            index: Mutex::default(),
            loops: Mutex::default(),
        }
    }

    /// Records that the key depends on something, until its next reconcile starts.
    pub fn depend(&self, key: &Key, dependency: Dependency, filter: ChangeFilter) {
        self.index.lock().reads.note(key, dependency, filter);
    }

    pub fn has_readers(&self, dependency: &Dependency) -> bool {
        self.index.lock().reads.has_readers(dependency)
    }

    /// Wakes one key. `why` is for `explain`.
    pub fn wake(&self, key: &Key, why: &'static str) {
        self.deliver(&mut self.index.lock(), key, Cause::Other(why), Priority::Edit);
    }

    /// Wakes a key at the request of another, which was woken by `causes`.
    pub fn enqueue(&self, key: &Key, causes: &[Cause]) -> Result<()> {
        let Index { keys, sources, in_trial, .. } = &mut *self.index.lock();
        let source = sources.of_key(key).ok_or_else(|| {
            let (controller, cluster) = (&key.controller.name, key.cluster());
            Error::not_granted(format!(
                "{key} on cluster {cluster} is outside what controller {controller} may reconcile"
            ))
        })?;
        charge(keys, source, key)?;
        note_in_trial(in_trial, key);
        let state = keys.entry(key.clone()).or_default();
        causes.iter().for_each(|cause| state.add_cause(cause.clone()));
        self.queue.wake(key, if causes.is_empty() { Priority::Backlog } else { Priority::Edit });
        Ok(())
    }

    /// Wakes every key that depends on this.
    pub fn announce(&self, dependency: &Dependency) {
        self.announce_where(std::slice::from_ref(dependency), |_| true);
    }

    /// Calls `work` with the key's state. It runs under the tracker's lock, so it must not read a store.
    pub fn with_key<T>(&self, key: &Key, work: impl FnOnce(&mut KeyState) -> T) -> T {
        work(self.index.lock().keys.entry(key.clone()).or_default())
    }

    /// Ends one of the key's writes in flight, and passes on the events that waited for its reply.
    pub fn end_write(&self, key: &Key, target: WriteTarget, end: WriteEnd, quota: &Quota) {
        if self.with_key(key, |state| state.end_write(target, end, quota)) {
            self.queue.wake(key, Priority::Edit);
        }
    }

    /// Tells the loop detector of a write that changed something. See [`LoopDetector::record`].
    pub fn record_change(
        &self,
        key: &Key,
        causes: &[Cause],
        made: ObjectVersion,
        verb: Verb,
        fingerprint: u64,
        fields: Option<FieldChanges>,
    ) -> WriteChain {
        self.loops.lock().record(key, causes, made, verb, fingerprint, fields)
    }

    /// Starts a reconcile: what the key read before no longer wakes it. None if its plugin, cluster or grant has gone.
    ///
    /// The previous versions are taken before the object is read, so a change in between is handled twice and not never.
    pub fn begin_run(&self, key: &Key) -> Option<(KeySources, Previous)> {
        let Index { reads, keys, sources, .. } = &mut *self.index.lock();
        reads.clear(key);
        let previous = keys.get_mut(key).map(KeyState::begin_run).unwrap_or_default();
        // The key is charged already, unless it was woken during what was to be its last run.
        let sources = sources.all_of_key(key);
        self.charge_key(keys, sources.any()?, key).then_some((sources, previous))
    }

    /// Like [`charge`], but reports a lack of room as the source's problem. A key must not be queued after false.
    fn charge_key(&self, keys: &mut HashMap<Key, KeyState>, source: &Source, key: &Key) -> bool {
        charge(keys, source, key).map_err(|error| self.report_overflow(source, error)).is_ok()
    }

    fn report_overflow(&self, source: &Source, error: Error) {
        if source.overflow.lock().replace(error).is_none() {
            self.sources_outdated.notify_one();
        }
    }

    /// Ends a reconcile. What it read goes on waking the key, for as long as the key has a source.
    pub fn end_run(&self, key: &Key) {
        self.end(key, false);
    }

    /// Ends a key's last reconcile, after which nothing that it read wakes it.
    pub fn end_last_run(&self, key: &Key) {
        self.end(key, true);
    }

    fn end(&self, key: &Key, is_last: bool) {
        let Index { reads, keys, sources, .. } = &mut *self.index.lock();
        let mut state = keys.get_mut(key);
        // The reconcile may have been stopped in the middle of a write.
        if state.as_mut().is_some_and(|state| state.abandon_writes()) {
            self.queue.wake(key, Priority::Edit);
        }
        if is_last || sources.of_key(key).is_none() {
            reads.clear(key);
            if let Some(state) = state {
                state.reset();
            }
        }
    }

    /// Replaces the sources, and drops the keys that are left without one.
    pub fn set_sources(&self, all: &[Arc<Source>], stages: Vec<Stage>) {
        let Index { reads, keys, sources, in_trial } = &mut *self.index.lock();
        let old = std::mem::replace(sources, Sources::new(all, stages));
        for (plugin, _) in old.stages.iter().filter(|(id, old)| !sources.is_staged(id, &old.candidate.attempt)) {
            keys.iter_mut().filter(|(key, _)| key.plugin() == &**plugin).for_each(|(_, state)| state.trial = None);
        }
        in_trial.retain(|plugin, _| sources.stages.contains_key(plugin));
        sources.stages.keys().for_each(|plugin| _ = in_trial.entry(plugin.clone()).or_default());
        if !(sources.stages.is_empty() && old.stages.is_empty()) {
            self.stages_changed.notify_one();
        }
        if !old.all().all(|source| sources.contains(source)) {
            let is_orphan = |key: &Key| sources.of_key(key).is_none();
            self.queue.forget(is_orphan);
            reads.clear_where(is_orphan);
            // One may still be running, as while its shard drains, and must go on reading its own writes.
            for (_, state) in keys.iter_mut().filter(|(key, _)| is_orphan(key)) {
                state.reset();
                state.previous = Previous::default();
            }
        }
    }

    /// Queues a source's keys. An object that changes meanwhile is queued by its event.
    pub async fn queue_keys(&self, source: &Source, wanted: &WantedKeys) {
        if !source.wake_on.object {
            return;
        }
        let mut scan = source.scan();
        while let Some(object) = scan.next().await {
            let (key, shard) = (source.key(&object.name), source.shard(&object.name, Some(&object)));
            let is_wanted = match wanted {
                WantedKeys::All => true,
                WantedKeys::InShards(shards) => shards.contains(&shard),
                WantedKeys::LeftOut => {
                    source.shards.guard(shard).is_some()
                        && !self.index.lock().keys.get(&key).is_some_and(KeyState::is_charged)
                }
            };
            if is_wanted
                && (!source.is_candidate || self.sources_of(&key).goes_to_candidate(&key.name, Some(&object), false))
            {
                self.queue_key(source, &key, RunKind::Real);
            }
        }
    }

    /// Queues one of a source's keys, as at a start.
    pub fn queue_key(&self, source: &Source, key: &Key, run_kind: RunKind) {
        let Index { keys, in_trial, .. } = &mut *self.index.lock();
        if !self.charge_key(keys, source, key) {
            return;
        }
        if key.controller_name().is_some() {
            note_in_trial(in_trial, key);
        }
        if run_kind == RunKind::DryRun {
            return self.queue.wake_for_dry_run(key);
        }
        if source.gives_previous {
            keys.entry(key.clone()).or_default().previous.start_as_new();
        }
        self.queue.wake(key, Priority::Backlog);
    }

    /// Drops the pending writes that the watches have confirmed, and all else that need not be remembered any more.
    ///
    /// `on_progress` is called after each key.
    pub async fn tidy(&self, cache: &Cache, on_progress: impl Fn()) {
        // Copies, because confirming them reads stores, whose locks come before the index's.
        let pending: Vec<_> = {
            let index = self.index.lock();
            let writers = index.keys.iter().filter(|(_, state)| !state.pending_writes().is_empty());
            writers.map(|(key, state)| (key.clone(), state.pending_writes().clone())).collect()
        };
        let mut pacer = Pacer::default();
        for (key, writes) in pending {
            let confirmed = writes.into_confirmed(cache, &key.controller.flow.owner);
            self.with_key(&key, |state| state.forget_confirmed(&confirmed));
            on_progress();
            pacer.spend(confirmed.bytes_read).await;
            if confirmed.has_missed_deletion {
                self.wake(&key, "an object that it wrote was deleted");
            }
        }
        self.loops.lock().forget_old();
        self.queue.shrink();
        let Index { reads, keys, .. } = &mut *self.index.lock();
        reads.shrink();
        keys.retain(|_, state| state.tidy());
        keys.shrink_to(keys.len() * 2);
    }

    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.index.lock().sources.all().cloned().collect()
    }

    pub fn source_of(&self, key: &Key) -> Option<Arc<Source>> {
        self.index.lock().sources.of_key(key).cloned()
    }

    pub fn sources_of(&self, key: &Key) -> KeySources {
        self.index.lock().sources.all_of_key(key)
    }

    /// The keys whose latest reconcile failed.
    pub fn failures(&self) -> Vec<(Key, Arc<Failure>)> {
        let index = self.index.lock();
        index.keys.iter().filter_map(|(key, state)| Some((key.clone(), state.failure()?.clone()))).collect()
    }

    pub fn failure_of(&self, key: &Key) -> Option<Arc<Failure>> {
        self.index.lock().keys.get(key)?.failure().cloned()
    }

    /// Each read that would wake the key, in words.
    pub fn describe_dependencies(&self, key: &Key) -> Vec<String> {
        let reads: Vec<_> =
            self.index.lock().reads.of(key).map(|(dependency, filter)| (dependency.clone(), filter.clone())).collect();
        let waking = reads.iter().filter(|(dependency, _)| !matches!(dependency, Dependency::WatchInUse(_)));
        waking.map(|(dependency, filter)| dependency.describe(filter)).collect()
    }

    fn announce_where(&self, dependencies: &[Dependency], matters: impl Fn(&ChangeFilter) -> bool) {
        let mut index = self.index.lock();
        for dependency in dependencies {
            let mut keys = Vec::new();
            index.reads.affected(dependency, |_, filter| matters(filter), &mut keys);
            for key in &keys {
                self.deliver(&mut index, key, Cause::Dependency(dependency.clone()), Priority::Backlog);
            }
        }
    }

    fn deliver(&self, index: &mut Index, key: &Key, cause: Cause, priority: Priority) {
        if index.keys.entry(key.clone()).or_default().receive(cause) {
            self.queue.wake(key, priority);
        }
    }

    /// Wakes the keys that have read the object or a list that holds it, and the keys that stand for it.
    fn object_changed(
        &self,
        store: &Store,
        change: &Change,
        parts: &[StorePart],
        mut versions: Versions,
        mut judgements: Judgements,
    ) {
        let mut index = self.index.lock();
        let Index { reads, keys, sources, .. } = &mut *index;
        let mut affected = HashSet::default();
        let mut leaving = Vec::new();
        for source in sources.by_store.get(&store.id).into_iter().flatten() {
            let judgement = match judgements.iter_mut().find(|(judged, _)| Arc::ptr_eq(judged, source)) {
                Some((_, judgement)) => judgement.take(),
                // The source was opened after the change had been prepared.
                None => judge(source, &sources.all_of_key(&source.key(change.name)), change, &mut versions),
            };
            let Some(Judgement { event, left_shard, previous, gives_previous }) = judgement else { continue };
            let key = source.key(change.name);
            if !source.wake_on.object {
                // Its object has gone, and nothing says that it will have a last run.
                reads.clear(&key);
                keys.get_mut(&key).into_iter().for_each(KeyState::reset);
                continue;
            }
            if !self.charge_key(keys, source, &key) {
                continue;
            }
            if gives_previous
                && let Err(error) = keys.entry(key.clone()).or_default().previous.add(previous, &source.key_quota)
            {
                self.report_overflow(source, error);
            }
            if let Some(shard) = left_shard {
                keys.entry(key.clone()).or_default().leave_shard(shard);
            }
            match event {
                KeyEvent::Entered if change.is_initial => self.queue.wake(&key, Priority::Backlog),
                KeyEvent::Entered | KeyEvent::Changed => _ = affected.insert(key),
                KeyEvent::Left => leaving.push(key),
            }
        }
        let mut matcher = ChangeMatcher::new(versions);
        let mut test_readers = |dependency: &Dependency| {
            reads.affected(dependency, |key, filter| matcher.passes(&key.controller.flow.owner, filter), &mut affected);
        };
        for part in parts {
            let &StorePart::AllIndexed(index) = part else {
                test_readers(&Dependency::Objects(store.id, part.clone()));
                continue;
            };
            let is_of_index = |read: &&Dependency| match read {
                Dependency::Objects(id, StorePart::Indexed(number, _)) => (*id, *number) == (store.id, index),
                _ => false,
            };
            reads.all().filter(is_of_index).for_each(&mut test_readers);
        }
        affected.extend(leaving.iter().cloned());
        for key in &affected {
            // To its key, an object that leaves the source is deleted. That wakes it even after its own write.
            let cause = Cause::of_change(store, change, leaving.contains(key));
            self.deliver(&mut index, key, cause, Priority::Edit);
        }
    }
}

impl StoreObserver for Tracker {
    /// Tests the change against the selectors of the store's sources, which is too much work to do under a lock.
    fn prepare<'a>(
        &'a self,
        store: &'a Store,
        change: &'a Change<'a>,
        pacer: &'a mut Pacer,
    ) -> BoxFuture<'a, Announcement<'a>> {
        Box::pin(async move {
            let sources: Vec<_> = {
                let sources = &self.index.lock().sources;
                let with_others = |source: &Arc<Source>| match sources.stages.contains_key(&source.revision.plugin) {
                    true => (source.clone(), sources.all_of_key(&source.key(change.name))),
                    false => (source.clone(), KeySources::default()),
                };
                sources.by_store.get(&store.id).into_iter().flatten().map(with_others).collect()
            };
            let mut versions = Versions::of(change);
            let mut judgements = Judgements::new();
            for (source, of_key) in sources {
                let judgement = judge(&source, &of_key, change, &mut versions);
                judgements.push((source, judgement));
                pacer.spend(versions.take_bytes_read()).await;
            }
            let announce = move |parts: &[StorePart]| self.object_changed(store, change, parts, versions, judgements);
            Box::new(announce) as Announcement
        })
    }

    fn status_changed(&self, store: &Store) {
        if !matches!(store.status(), WatchStatus::Syncing(_)) {
            self.announce(&Dependency::WatchStatus(store.id));
        }
    }
}

impl ClusterObserver for Tracker {
    fn member_changed(&self, old: Option<&Member>, new: Option<&Member>) {
        let Some(name) = old.or(new).map(Member::cluster_name) else { return };
        let mut changed = vec![Dependency::Members, Dependency::Cluster(name.clone())];
        if old.is_some_and(|old| old.is_draining) != new.is_some_and(|new| new.is_draining) {
            self.sources_outdated.notify_one();
        }
        if old.map(|old| (&old.labels, &old.cluster)) != new.map(|new| (&new.labels, &new.cluster)) {
            changed.push(Dependency::Registration(name));
            self.sources_outdated.notify_one();
        }
        self.announce_where(&changed, |filter| filter.passes_member([old, new]));
    }

    fn hub_health_changed(&self) {
        self.announce(&Dependency::Cluster(ClusterName::Hub));
    }

    fn registry_changed(&self) {
        self.announce(&Dependency::MemberList);
    }
}
