//! Decides when to write each Plugin's status and Events: only on a change, and at a bounded rate.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use oarlock_common::{ErrorClass, LogOnce, Owner, TokenBucket};
use oarlock_kube::api::{Object, ObjectName};
use oarlock_kube::clusters::Clusters;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::events::Event;
use super::left_finalizers;
use super::missing_rbac::RbacCheck;
use super::report::{self, Work};
use super::rollout;
use super::summary::{self, State};
use crate::admin::view::Warning;
use crate::plugin_objects::{LoadStates, Metadata, NamespaceState, PluginObject, ShardReport, Status, patch_status};
use crate::plugins::{Candidate, EntryState, LoadStage, LoadedPlugins, Problem, Revision};
use crate::replicas::{Shard, Shards};
use crate::tracking::{Source, Tracker};

/// The pause between two rounds, in each of which an object is written once at most.
const INTERVAL: Duration = Duration::from_millis(500);
/// The least time between two writes, if only counts or the failing keys have changed or the first was refused.
const SLOW_INTERVAL: Duration = Duration::from_secs(5);
/// How often the failing keys are looked for, which takes a pass over all keys.
const WORK_INTERVAL: Duration = Duration::from_secs(2);
const WRITES_PER_SECOND_AND_NAMESPACE: usize = 20;
const EVENTS_PER_MINUTE_AND_OBJECT: usize = 12;
/// How many objects beyond the limit `files` are told so.
const MAX_EXCESS: usize = 100;

pub struct StatusWriter {
    pub load_states: Arc<LoadStates>,
    pub plugins: Arc<LoadedPlugins>,
    pub tracker: Arc<Tracker>,
    pub clusters: Arc<Clusters>,
    pub shards: Arc<Shards>,
    pub warnings: watch::Receiver<Vec<Warning>>,
}

/// What is remembered of one owner's objects between rounds.
#[derive(Default)]
struct Followed {
    /// By their UIDs.
    objects: HashMap<String, FollowedObject>,
    writes: TokenBucket,
    problem: LogOnce<String>,
}

#[derive(Default)]
struct FollowedObject {
    metadata: Metadata,
    written_at: Option<Instant>,
    /// When a write last failed for a cause that may last.
    refused_at: Option<Instant>,
    rbac: RbacCheck,
    /// For normal Events and for warnings, so that the steps of a rollout cannot crowd out its rollback.
    events: [TokenBucket; 2],
    /// The Events about the stages of its latest image.
    announced: Vec<Event>,
    failures_announced: TokenBucket,
    /// What it ran with in the last round, which has gone by the time that its deletion is seen.
    work: Option<(Arc<Revision>, Vec<Arc<Source>>)>,
}

/// How things stand in one round.
#[derive(Default)]
struct Round {
    held: Vec<Shard>,
    work: HashMap<Arc<str>, Work>,
}

impl StatusWriter {
    pub async fn follow(self) {
        let mut followed = BTreeMap::<Owner, Followed>::new();
        let mut round = Round::default();
        let mut surveyed_at = Instant::now();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let states = self.load_states.all();
            let held = Vec::from_iter(self.shards.changes().borrow().keys().copied());
            followed.retain(|owner, _| states.contains_key(owner) && !held.is_empty());
            if held.is_empty() {
                round = Round::default();
                continue;
            }
            if states.values().all(|state| state.objects.is_empty()) {
                round.work.clear();
            } else if held != round.held || surveyed_at.elapsed() >= WORK_INTERVAL {
                (round.work, surveyed_at) = (Work::of_all(&self.tracker), Instant::now());
            }
            round.held = held;
            states.keys().for_each(|owner| _ = followed.entry(owner.clone()).or_default());
            let each =
                followed.iter_mut().map(|(owner, followed)| self.update_all(owner, &states[owner], followed, &round));
            join_all(Vec::from_iter(each)).await;
        }
    }

    async fn update_all(&self, owner: &Owner, namespace: &NamespaceState, followed: &mut Followed, round: &Round) {
        let cached: Vec<Arc<Object>> = {
            let contents = namespace.watch.read();
            if contents.check_synced().is_err() {
                return;
            }
            let listed = namespace.objects.keys().map(|name| ObjectName::new(&namespace.watch.spec.namespace, name));
            let excess = contents.objects().filter(|object| !namespace.objects.contains_key(object.name.name()));
            let excess = excess.take(if namespace.excess.is_some() { MAX_EXCESS } else { 0 });
            listed.filter_map(|name| contents.get(&name)).chain(excess).cloned().collect()
        };
        let too_many = namespace.excess.clone().map(|error| Problem { error, is_pull_failure: false });
        let too_many = EntryState { problem: too_many, ..EntryState::default() };
        let mut gone = std::mem::take(&mut followed.objects);
        let mut pacer = namespace.watch.spec.pacer();
        for cached in cached.iter().filter(|object| !object.is_deleting()) {
            pacer.spend(cached.size()).await;
            let Ok(object) = cached.decode::<PluginObject>() else { continue };
            let Metadata { name, uid, generation, .. } = &object.metadata;
            let mut own = gone.remove(uid).unwrap_or_default();
            own.metadata = object.metadata.clone();
            let entry = match namespace.objects.get(name) {
                Some(state) => Some(&state.entry).filter(|_| (&state.uid, &state.generation) == (uid, generation)),
                None => Some(&too_many),
            };
            if let Some(entry) = entry {
                self.update(owner, &object, entry, &mut own, followed, round).await;
            }
            followed.objects.insert(uid.clone(), own);
        }
        for deleted in gone.into_values() {
            self.warn_of_finalizers(deleted).await;
        }
    }

    async fn update(
        &self,
        owner: &Owner,
        object: &PluginObject,
        entry: &EntryState,
        own: &mut FollowedObject,
        all: &mut Followed,
        round: &Round,
    ) {
        let Some(report) = self.report(object, entry, own, round) else { return };
        let differences = self.candidate_of(object, entry).map(|it| it.attempt.differences()).unwrap_or_default();
        let of_rollout = rollout::Own { candidate: report::candidate(object, entry), differences };
        let (old, new) = (&object.status, summary::merge(object, report, &of_rollout, jiff::Timestamp::now()));
        let is_urgent = without_counts(&new) != without_counts(old);
        let is_long_ago = |at: Option<Instant>| at.is_none_or(|at| at.elapsed() >= SLOW_INTERVAL);
        let is_due = (is_urgent || is_long_ago(own.written_at)) && is_long_ago(own.refused_at);
        if new == *old
            || !is_due
            || all.writes.take(1, WRITES_PER_SECOND_AND_NAMESPACE, Duration::from_secs(1)).is_err()
        {
            return;
        }
        // A replica that has lost a shard since the round began must not report on it.
        if round.held.iter().any(|shard| self.shards.guard(*shard).is_none()) {
            return;
        }
        match patch_status(&self.clusters.hub, object, json!(new)).await {
            Ok(()) => _ = all.problem.clear(),
            Err(error) if matches!(error.class, ErrorClass::Conflict | ErrorClass::NotFound) => return,
            Err(error) => {
                if all.problem.is_new(error.reason.to_string()) {
                    tracing::warn!(
                        object = object.label(),
                        tenant = owner.tenant(),
                        error = error.message,
                        "cannot write a status"
                    );
                }
                own.refused_at = Some(Instant::now());
                return;
            }
        }
        own.written_at = Some(Instant::now());
        for event in own.events_for(object, entry, &new, round.held.contains(&Shards::FIRST)) {
            if own.events[usize::from(event.is_warning)]
                .take(1, EVENTS_PER_MINUTE_AND_OBJECT, Duration::from_secs(60))
                .is_ok()
            {
                event.send(&self.clusters.hub, &object.metadata).await;
            }
        }
    }

    /// The candidate of the rollout that the object's status is about.
    fn candidate_of(&self, object: &PluginObject, entry: &EntryState) -> Option<Arc<Candidate>> {
        let (rollout, candidate) = (object.active_rollout()?, self.plugins.candidate(&entry.running.as_ref()?.plugin)?);
        (candidate.plan.attempt.number == rollout.attempt && !candidate.attempt.is_withdrawn()).then_some(candidate)
    }

    /// None until the RBAC of a revision that has just started is checked.
    fn report(
        &self,
        object: &PluginObject,
        entry: &EntryState,
        own: &mut FollowedObject,
        round: &Round,
    ) -> Option<ShardReport> {
        let idle = Work::default();
        let id = entry.running.as_ref().map(|revision| &revision.plugin);
        let work = id.and_then(|id| round.work.get(id)).unwrap_or(&idle);
        own.work = entry.running.clone().map(|revision| (revision, work.sources.clone()));
        let survey = self.candidate_of(object, entry).and_then(|candidate| candidate.attempt.survey.lock().clone());
        let survey =
            survey.filter(|survey| survey.held == round.held && survey.generation == object.metadata.generation);
        let lacking = match entry.candidate.as_ref().map(|(revision, _)| revision).or(entry.running.as_ref()) {
            Some(revision) => own.rbac.update(&self.clusters, revision, work.forbidding_clusters())?,
            None => Vec::new(),
        };
        let warnings = self.warnings.borrow();
        let own_warnings = warnings.iter().filter(|warning| id.is_some_and(|id| warning.plugin.as_deref() == Some(id)));
        let own_warnings = Vec::from_iter(own_warnings.map(|warning| warning.message.as_str()));
        let (state, message) = report::state(object, entry, &lacking, &own_warnings);
        Some(ShardReport {
            held: round.held.clone(),
            of: self.shards.count,
            observed_generation: object.metadata.generation,
            reason: state.to_string(),
            message,
            running: report::running(entry),
            rollout: survey.map(|survey| survey.progress),
            failing: work.failing(),
            missing_rbac: lacking.into_iter().map(|finding| finding.missing).collect(),
        })
    }

    async fn warn_of_finalizers(&self, FollowedObject { metadata, work, .. }: FollowedObject) {
        let Some((revision, sources)) = work else { return };
        let is_taken_over = self.plugins.current(&revision.plugin).is_some_and(|current| !current.is_from_object);
        let Some(message) = left_finalizers::describe(&revision, &sources).await.filter(|_| !is_taken_over) else {
            return;
        };
        let (plugin, tenant) = (&*revision.plugin, revision.owner.tenant());
        tracing::warn!(plugin, tenant, warning = message, "a deleted plugin leaves finalizers");
        Event { is_warning: true, reason: "FinalizersLeft".into(), message }.send(&self.clusters.hub, &metadata).await;
    }
}

impl FollowedObject {
    /// The Events for a change of status that this replica has written. `is_first` says that it holds the first shard.
    fn events_for(&mut self, object: &PluginObject, entry: &EntryState, new: &Status, is_first: bool) -> Vec<Event> {
        let mut events = Vec::new();
        let [before, after] =
            [&object.status, new].map(|status| status.ready().map(|ready| (&ready.reason, &ready.message)));
        let Some((reason, message)) = after else { return events };
        // A stage may be over before a round sees it, so these come from the load and not from the status.
        let stages = [LoadStage::Pulling, LoadStage::Compiling].into_iter();
        let is_news = is_first && before != after;
        let reached =
            stages.filter(|stage| is_news && entry.attempt.as_ref().is_some_and(|attempt| attempt.has_reached(*stage)));
        for (state, message) in reached.filter_map(|stage| report::describe_stage(stage, &object.spec.image)) {
            let event = || Event { is_warning: false, reason: state.to_string(), message: message.clone() };
            if !self.announced.contains(&event()) {
                self.announced.retain(|earlier| earlier.reason != state.to_string());
                self.announced.push(event());
                events.push(event());
            }
        }
        let state = State::of(reason);
        if before != after && (state.is_ready() || state.is_fault()) {
            events.push(Event { is_warning: state.is_fault(), reason: reason.clone(), message: message.clone() });
        }
        events.extend(rollout::event(object, new));
        let failed_before = object.status.failing.keys.as_deref().unwrap_or_default();
        if let Some(key) = new.failing.keys.iter().flatten().find(|key| !failed_before.contains(key))
            && self.failures_announced.take(1, 1, Duration::from_secs(60)).is_ok()
        {
            let reason = key.reason.as_ref().map(|reason| format!(", after {reason}")).unwrap_or_default();
            let message = format!(
                "failing keys: {}, such as {} on {} ({}{reason}): {}",
                new.failing.count, key.key, key.cluster, key.outcome, key.error
            );
            events.push(Event { is_warning: true, reason: "KeysFailing".into(), message });
        }
        events
    }
}

/// A status without what may change with every reconcile.
fn without_counts(status: &Status) -> Status {
    let mut status = Status { failing: Default::default(), ..status.clone() };
    rollout::remove_counts(&mut status);
    status.shards.iter_mut().flatten().for_each(|report| report.failing = Default::default());
    status
}
