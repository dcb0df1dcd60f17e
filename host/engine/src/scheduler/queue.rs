//! The work queue, in which a key waits at most once and never runs twice at a time.
//!
//! A key is in one of four states:
//!
//! - At rest: it runs only if something wakes it.
//! - On a timer: it has failed, has asked to run again later, or is held because it loops.
//! - Queued: it waits for a worker, in the fair queue of its priority.
//! - Running: wake-ups that come now add up to one more run afterwards.
//!
//! Nothing is removed from the middle of a fair queue. A key whose priority rises is pushed again with a new ticket,
//! and its old item is skipped when it comes up.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use oarlock_common::{Backoff, with_jitter};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::fair::{ConcurrencyGroup, FairQueue, Flow};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), max: Duration::from_secs(300) };
/// Longer delays are cut to this, so that adding one to the clock cannot overflow.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);
/// One start in this many prefers the backlog, so that constant edits cannot starve it.
const BACKLOG_EVERY: u64 = 4;

/// A key that the queue can schedule. Its flow decides which keys it shares workers with.
pub trait Work: Clone + Eq + Hash {
    fn flow(&self) -> &Flow;
}

/// How urgent a run is. Edits go ahead of the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A start, a reload or a retry.
    Backlog,
    /// Something changed.
    Edit,
}

/// What a key is taken from the queue for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunKind {
    Real,
    /// Only a dry run. It leaves the key's failures and the time at which it is due as they are.
    DryRun,
}

/// When a key that has just run is to run again. A wake-up makes it run sooner in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    /// It succeeded, and rests.
    Never,
    /// It succeeded, and asked to run again after this long.
    After(Duration),
    /// It failed.
    WithBackoff,
    /// It waits for something that will wake it. Its count of failures stays as it is.
    WhenWoken,
}

/// What the queue is to do with a key whose run has ended.
#[derive(Clone, Copy, Debug)]
pub struct Next {
    pub requeue: Requeue,
    /// The key does not run for this long, even if it is woken.
    pub hold: Duration,
    /// Whether the run crashed. Unless something wakes the key, its retry then counts as one of `CrashRetries`.
    pub has_crashed: bool,
}

impl From<Requeue> for Next {
    fn from(requeue: Requeue) -> Self {
        Self { requeue, hold: Duration::ZERO, has_crashed: false }
    }
}

/// What the queue knows of one key.
#[derive(Default)]
struct Entry {
    /// Set from a wake-up until the run that answers it starts.
    wanted: Option<Priority>,
    /// Identifies the key's item in a fair queue. Items with another ticket are stale, and are skipped.
    ticket: Option<u64>,
    /// When the key runs if nothing wakes it.
    due: Option<Instant>,
    /// The key's entry in `timers`. It fires when the hold ends or, without one, when the key is due.
    timer: Option<(Instant, u64)>,
    running: bool,
    /// Whether the key must wait for its timer, even if it is woken.
    held: bool,
    /// Whether the key was dropped while it ran, so that its entry goes when the run ends.
    forgotten: bool,
    /// Failures in a row, which set the backoff.
    failures: u32,
    /// When `wanted` was last set anew.
    wanted_since: Option<Instant>,
    /// Whether the key is, or last was, queued only because it was due.
    is_timed: bool,
    /// Whether the key's last run crashed.
    has_crashed: bool,
    /// Whether the run that is queued or under way only retries that crash.
    is_crash_retry: bool,
    /// Whether the run under way is only a dry run.
    is_dry_run: bool,
}

/// A snapshot of one key's state in the queue. The default is a key at rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueStatus {
    pub is_running: bool,
    pub is_wanted: bool,
    pub is_timed: bool,
    pub is_held: bool,
    /// How long ago the key was woken, for the run that is to come or else for the one under way.
    pub waited: Duration,
    pub due_in: Option<Duration>,
    pub failures: u32,
}

impl Entry {
    fn status(&self, now: Instant) -> QueueStatus {
        let is_wanted = self.wanted.is_some();
        let waited = match self.wanted_since {
            Some(since) if is_wanted || self.running => now - since,
            _ => Duration::ZERO,
        };
        QueueStatus {
            is_running: self.running,
            is_wanted,
            is_timed: self.is_timed,
            is_held: self.held,
            waited,
            due_in: self.timer.map(|(fires_at, _)| fires_at - now),
            failures: self.failures,
        }
    }

    /// Marks the key as needing a run. A key that already needed one keeps the time and the reason of the first
    /// request.
    fn want(&mut self, priority: Priority, is_timed: bool) {
        if self.wanted.replace(priority).is_none() {
            self.wanted_since = Some(Instant::now());
            self.is_timed = is_timed;
        }
    }
}

struct QueueState<K> {
    /// Keys at rest have no entry, unless they have failures to remember.
    entries: HashMap<K, Entry>,
    edits: FairQueue<(K, u64)>,
    backlog: FairQueue<(K, u64)>,
    /// Ordered by when they fire. The ticket keeps timers with the same time apart.
    timers: BTreeMap<(Instant, u64), K>,
    /// How many keys of each group are running.
    running: HashMap<ConcurrencyGroup, usize>,
    /// The last ticket that was given out.
    tickets: u64,
    /// How many runs have started, which says when the backlog goes first.
    starts: u64,
}

type Capacity = Box<dyn Fn(&ConcurrencyGroup) -> usize + Send + Sync>;

/// A work queue with priorities, fairness between flows, concurrency limits and backoff for each key.
pub struct Queue<K> {
    state: Mutex<QueueState<K>>,
    changed: Notify,
    capacity: Capacity,
}

impl<K: Work> Queue<K> {
    /// Makes an empty queue. `capacity` says how many keys of a group may run at once.
    pub fn new(capacity: impl Fn(&ConcurrencyGroup) -> usize + Send + Sync + 'static) -> Self {
        let state = QueueState {
            entries: HashMap::default(),
            edits: FairQueue::default(),
            backlog: FairQueue::default(),
            timers: BTreeMap::new(),
            running: HashMap::default(),
            tickets: 0,
            starts: 0,
        };
        Self { state: Mutex::new(state), changed: Notify::new(), capacity: Box::new(capacity) }
    }

    /// Queues a key, ending any backoff. A running key runs once more afterwards, and a held key when its hold ends.
    pub fn wake(&self, key: &K, priority: Priority) {
        let mut state = self.state.lock();
        let entry = state.entries.entry(key.clone()).or_default();
        entry.forgotten = false;
        let is_queued_as_crash_retry = entry.is_crash_retry && entry.ticket.is_some();
        if entry.wanted < Some(priority) || is_queued_as_crash_retry {
            entry.want(priority, false);
            if !entry.running && !entry.held {
                state.enqueue(key, priority);
                self.changed.notify_one();
            }
        }
    }

    /// Queues a dry run of a key, unless the key is queued, running or held.
    pub fn wake_for_dry_run(&self, key: &K) {
        let state = &mut *self.state.lock();
        let entry = state.entries.entry(key.clone()).or_default();
        if entry.ticket.is_none() && !entry.running && !entry.held {
            state.tickets += 1;
            (entry.ticket, entry.is_crash_retry) = (Some(state.tickets), false);
            state.backlog.push(key.flow().groups(false), (key.clone(), state.tickets));
            self.changed.notify_one();
        }
    }

    /// Waits for a key to run. The caller must [`finish`](Self::finish) it. For one consumer only.
    pub async fn next(&self) -> (K, RunKind) {
        loop {
            let next_timer = {
                let mut state = self.state.lock();
                state.fire_timers();
                if let Some(started) = state.start_one(&self.capacity) {
                    return started;
                }
                state.timers.first_key_value().map(|(&(due, _), _)| due)
            };
            match next_timer {
                Some(due) => drop(tokio::time::timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// Ends a key's run, and schedules the next one.
    pub fn finish(&self, key: &K, next: impl Into<Next>) {
        self.state.lock().finish(key, next.into());
        self.changed.notify_one();
    }

    /// Drops keys from the queue. One that is running keeps its entry until it ends, so that it cannot run twice.
    pub fn forget(&self, unwanted: impl Fn(&K) -> bool) {
        let mut state = self.state.lock();
        state.timers.retain(|_, key| !unwanted(key));
        state.entries.retain(|key, entry| {
            if unwanted(key) {
                *entry = Entry {
                    running: entry.running,
                    is_crash_retry: entry.is_crash_retry,
                    forgotten: true,
                    ..Entry::default()
                };
            }
            entry.running || !entry.forgotten
        });
    }

    /// Gives back the memory of keys that have come to rest.
    pub fn shrink(&self) {
        let entries = &mut self.state.lock().entries;
        entries.shrink_to(entries.len() * 2);
    }

    /// Looks for work again, after a capacity has grown.
    pub fn recheck(&self) {
        self.changed.notify_one();
    }

    /// Calls `visit` with each key that is not at rest.
    pub fn inspect(&self, mut visit: impl FnMut(&K, QueueStatus)) {
        let now = Instant::now();
        for (key, entry) in &self.state.lock().entries {
            visit(key, entry.status(now));
        }
    }

    /// Whether the key is not at rest.
    pub fn has(&self, key: &K) -> bool {
        self.state.lock().entries.contains_key(key)
    }

    pub fn status(&self, key: &K) -> QueueStatus {
        self.state.lock().entries.get(key).map(|entry| entry.status(Instant::now())).unwrap_or_default()
    }
}

impl<K: Work> QueueState<K> {
    /// Cancels a key's timer, and pushes the key onto the fair queue of this priority with a new ticket.
    fn enqueue(&mut self, key: &K, priority: Priority) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        if let Some(timer) = entry.timer.take() {
            self.timers.remove(&timer);
        }
        self.tickets += 1;
        // A key that nothing woke is here because it is due.
        entry.is_crash_retry = entry.has_crashed && entry.wanted.is_none();
        entry.want(priority, true);
        entry.ticket = Some(self.tickets);
        entry.due = None;
        let queue = if priority == Priority::Edit { &mut self.edits } else { &mut self.backlog };
        queue.push(key.flow().groups(entry.is_crash_retry), (key.clone(), self.tickets));
    }

    /// Schedules anew each key whose timer has run out.
    fn fire_timers(&mut self) {
        let now = Instant::now();
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let key = timer.remove();
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            entry.timer = None;
            entry.held = false;
            self.schedule(&key, Duration::ZERO);
        }
    }

    /// Takes the next queued key whose groups all have room, and marks it as running.
    fn start_one(&mut self, capacity: &Capacity) -> Option<(K, RunKind)> {
        loop {
            let has_room = |group: &ConcurrencyGroup| self.running.get(group).copied().unwrap_or(0) < capacity(group);
            let mut queues = [&mut self.edits, &mut self.backlog];
            if self.starts % BACKLOG_EVERY == BACKLOG_EVERY - 1 {
                queues.reverse();
            }
            let (key, ticket) = queues.into_iter().find_map(|queue| queue.pop(&has_room))?;
            let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.ticket == Some(ticket)) else { continue };
            entry.is_dry_run = entry.wanted.take().is_none();
            // Only a key that was queued for a dry run still has one. It is set again afterwards.
            if let Some(timer) = entry.timer.take() {
                self.timers.remove(&timer);
            }
            entry.ticket = None;
            entry.running = true;
            self.starts += 1;
            for group in key.flow().groups(entry.is_crash_retry) {
                *self.running.entry(group).or_default() += 1;
            }
            return Some((key, if entry.is_dry_run { RunKind::DryRun } else { RunKind::Real }));
        }
    }

    /// Frees the key's share of each concurrency limit, counts its failures and works out when it is due.
    fn finish(&mut self, key: &K, Next { requeue, hold, has_crashed }: Next) {
        let was_crash_retry = self.entries.get(key).is_some_and(|entry| entry.is_crash_retry);
        for group in key.flow().groups(was_crash_retry) {
            if let Some(count) = self.running.remove(&group).filter(|&count| count > 1) {
                self.running.insert(group, count - 1);
            }
        }
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.running = false;
        if entry.is_dry_run && !entry.forgotten {
            return self.schedule(key, Duration::ZERO);
        }
        entry.has_crashed = has_crashed;
        entry.failures = match requeue {
            Requeue::WithBackoff => entry.failures.saturating_add(1),
            Requeue::WhenWoken => entry.failures,
            Requeue::Never | Requeue::After(_) => 0,
        };
        entry.due = match requeue {
            Requeue::After(delay) => Some(Instant::now() + delay.min(MAX_DELAY)),
            Requeue::WithBackoff => Some(Instant::now() + with_jitter(BACKOFF.delay(entry.failures - 1), 0.2)),
            Requeue::Never | Requeue::WhenWoken => None,
        };
        if entry.forgotten {
            self.entries.remove(key);
        } else {
            self.schedule(key, hold);
        }
    }

    /// Puts a key that is not running where it belongs: on a timer, in a fair queue or at rest.
    ///
    /// A hold comes before a wake-up, and a wake-up before the time at which the key is due.
    fn schedule(&mut self, key: &K, hold: Duration) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let now = Instant::now();
        entry.held = !hold.is_zero();
        let fires_at = if entry.held {
            now + hold
        } else {
            match (entry.wanted, entry.due) {
                (Some(priority), _) => return self.enqueue(key, priority),
                (None, Some(due)) if due <= now => return self.enqueue(key, Priority::Backlog),
                (None, Some(due)) => due,
                (None, None) => {
                    if entry.failures == 0 {
                        self.entries.remove(key);
                    }
                    return;
                }
            }
        };
        self.tickets += 1;
        entry.timer = Some((fires_at, self.tickets));
        self.timers.insert((fires_at, self.tickets), key.clone());
    }
}

#[cfg(test)]
mod tests;
