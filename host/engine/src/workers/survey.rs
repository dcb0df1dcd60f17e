//! Goes through the keys of a plugin that is being rolled out: it wakes those that a step has added, and finds out
//! how far the step is.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use oarlock_common::{Backoff, ClusterName, Pacer, Reason};
use oarlock_kube::api::Object;
use oarlock_kube::cache::{StoreId, WatchStatus};
use oarlock_kube::clusters::Clusters;

use crate::grant::ClusterRef;
use crate::replicas::{Shard, Shards};
use crate::rollout::{Histogram, KeyCounts, Plan, Progress, StepKind, Survey};
use crate::scheduler::RunKind;
use crate::tracking::{Key, KeySources, Source, Stage, Tracker, Trial, TrialState};

/// For a key whose run has decided nothing. Its own backoff may be long already, from failures of the old version.
const RETRY: Backoff = Backoff { first: Duration::from_millis(50), max: Duration::from_secs(30) };
/// The work of looking at a key, as a number of bytes that take as long to read.
const KEY_COST: usize = 1024;

/// What a pass leaves to the next one, if it has seen every key that the step selects.
pub struct Earlier {
    stage: Arc<Stage>,
    /// The keys that it waited for. One that has come since is waited for only once it has run and not succeeded.
    unrun: HashSet<Key>,
}

/// One pass over one plugin's keys.
struct Pass<'a> {
    tracker: &'a Tracker,
    stage: &'a Stage,
    plan: &'a Plan,
    held: &'a [Shard],
    earlier: Option<&'a Earlier>,
    progress: Progress,
    counts: BTreeMap<ClusterName, KeyCounts>,
    /// The members that are not ready, and the watches that fail on other clusters, each in words.
    down: BTreeMap<ClusterName, String>,
    failing_watches: HashMap<StoreId, String>,
    /// The clusters on which the step has keys, or may have.
    needed: BTreeSet<ClusterName>,
    /// A watch or a key that the step needs, and that keeps failing, in words.
    outage: Option<String>,
    /// Whether some keys may not be known yet.
    is_partial: bool,
    unrun: HashSet<Key>,
}

/// Makes one pass, and leaves its result with the rollout.
pub async fn survey(
    tracker: &Tracker,
    clusters: &Clusters,
    shards: &Shards,
    stage: Arc<Stage>,
    earlier: Option<Earlier>,
) -> Option<Earlier> {
    let (held, plan) = (stage.held.clone(), &stage.candidate.plan);
    let earlier = earlier.filter(|earlier| Arc::ptr_eq(&earlier.stage, &stage));
    let progress = Progress {
        attempt: plan.attempt.number,
        step: plan.step,
        percent: plan.share.percent,
        held_until: plan.holds_until.filter(|end| *end <= Timestamp::now()),
        histogram: plan.share.search.map(Histogram::new),
        ..Progress::default()
    };
    let mut pass = Pass {
        tracker,
        stage: &stage,
        plan,
        held: &held,
        earlier: earlier.as_ref(),
        progress,
        counts: BTreeMap::new(),
        down: BTreeMap::new(),
        failing_watches: HashMap::new(),
        needed: BTreeSet::new(),
        outage: None,
        is_partial: false,
        unrun: HashSet::new(),
    };
    let mut sources = tracker.sources();
    sources.retain(|source| source.revision.plugin == stage.candidate.revision.plugin);
    pass.check_clusters(clusters, shards, &sources);
    for source in &sources {
        pass.check_watch(source, &sources);
    }
    pass.check_keys(&sources).await;

    let Pass { mut progress, counts, down, needed, outage, is_partial, unrun, .. } = pass;
    let outage = needed.iter().find_map(|cluster| down.get(cluster).cloned()).or(outage);
    // The last step has no canaries, and a fleet always has some member that is down.
    progress.unreachable = progress.unreachable.or(outage.filter(|_| *plan.kind() != StepKind::Rest));
    progress.histogram = progress.histogram.filter(|_| !is_partial);
    // Keys that are pending may have yet to enqueue others.
    let may_enqueue = progress.pending.is_some() && stage.candidate.revision.manifest.has_controllers();
    let is_whole = !may_enqueue && !is_partial && progress.unreachable.is_none() && progress.keys.selected > 0;
    let survey = Survey { held: held.clone(), generation: plan.generation, progress, clusters: counts };
    *stage.candidate.attempt.survey.lock() = Some(survey);
    is_whole.then_some(Earlier { stage, unrun })
}

impl Pass<'_> {
    /// Notes something that has to happen before the keys are known.
    fn wait_for(&mut self, what: String) {
        self.is_partial = true;
        self.progress.pending.get_or_insert(what);
    }

    /// Whether the step may select keys on a cluster that cannot be listed.
    fn may_select_anywhere(&self) -> bool {
        matches!(self.plan.kind(), StepKind::Shadow | StepKind::Objects(_) | StepKind::Percent(_))
    }

    fn check_clusters(&mut self, clusters: &Clusters, shards: &Shards, sources: &[Arc<Source>]) {
        let revision = &self.stage.candidate.revision;
        let config = revision.config();
        if config.paused {
            self.wait_for("the plugin, which is paused".into());
            // So that the hold stands still.
            self.progress.unreachable = self.progress.pending.clone();
        }
        if clusters.check_complete().is_err() {
            self.wait_for("the list of members".into());
        }
        if let Some(refused) = &self.stage.refused {
            self.wait_for(refused.clone());
        }
        for member in clusters.members().iter().filter(|member| self.held.contains(&shards.of(&member.name))) {
            let (name, cluster) = (member.cluster_name(), ClusterRef::Member(&member.labels));
            let has_own_keys = config.grant.is_in_bounds(cluster)
                && revision.manifest.reconciles.iter().any(|kind| kind.clusters.includes(cluster));
            let is_selected = self.stage.members.contains_key(&member.name)
                && matches!(self.plan.kind(), StepKind::Members(selector) if selector.matches_labels(&member.labels));
            let is_watched = sources.iter().any(|source| source.controller.flow.cluster == name);
            if is_selected || (has_own_keys && !is_watched && self.may_select_anywhere()) {
                self.needed.insert(name.clone());
            }
            let is_concerned = is_selected || (has_own_keys && !matches!(self.plan.kind(), StepKind::Members(_)));
            if member.health.is_connecting() && is_concerned {
                self.wait_for(format!("member {name} to connect"));
            } else if !member.health.ready {
                self.down.insert(name.clone(), format!("member {name}, which is not ready ({})", member.health.reason));
            } else if is_concerned && !self.stage.connected.contains(&member.name) {
                self.wait_for(format!("the watches on member {name}"));
            }
        }
    }

    fn check_watch(&mut self, source: &Source, all: &[Arc<Source>]) {
        if !source.is_candidate {
            return;
        }
        let (cluster, kind) = (&source.controller.flow.cluster, &source.controller.kind);
        let is_listed = source.watch.read().listed.is_some();
        match source.problem().map_or_else(|| source.watch.status(), WatchStatus::Failed) {
            WatchStatus::Synced => {}
            _ if self.down.contains_key(cluster) => {
                if !is_listed && self.may_select_anywhere() {
                    self.needed.insert(cluster.clone());
                }
            }
            WatchStatus::Syncing(_) => self.wait_for(format!("the watch of {kind} on {cluster} to sync")),
            WatchStatus::Failed(error) => {
                let is_synced = |other: &Arc<Source>| other.watch.status() == WatchStatus::Synced;
                // A cluster without the kind has no keys, unless it serves the old version's API version.
                if error.reason == Reason::KindMissing
                    && !all.iter().any(|other| other.controller == source.controller && is_synced(other))
                {
                    return;
                }
                let cause = format!("the watch of {kind} on {cluster}, which fails ({})", error.reason);
                // The fault is the new version's own if the old one does without this watch.
                let is_shared = all.iter().any(|other| !other.is_candidate && other.watch.id == source.watch.id);
                if !is_shared && *self.plan.kind() == StepKind::Rest {
                    self.progress.unreachable.get_or_insert_with(|| cause.clone());
                }
                let may_have_keys = match self.plan.kind() {
                    StepKind::Members(_) if cluster.is_hub() => source.member_field.is_some(),
                    StepKind::Members(_) => self.needed.contains(cluster),
                    _ => !is_listed && self.may_select_anywhere(),
                };
                if may_have_keys {
                    self.outage.get_or_insert_with(|| cause.clone());
                }
                self.failing_watches.insert(source.watch.id, cause);
            }
        }
    }

    async fn check_keys(&mut self, sources: &[Arc<Source>]) {
        let mut pacer = Pacer::default();
        // Keys that run without an object, or only when they are enqueued, show themselves by running.
        let plugin = &self.stage.candidate.revision.plugin;
        let mut others = self.tracker.keys_in_trial(plugin).await;
        for wakes_on_object in [true, false] {
            if !wakes_on_object && self.stage.candidate.revision.manifest.has_controllers() {
                // Again, for what the keys that were found to be done have enqueued.
                others.extend(self.tracker.keys_in_trial(plugin).await);
            }
            for source in sources.iter().filter(|source| source.wake_on.object == wakes_on_object) {
                let mut scan = source.scan();
                while let Some(object) = scan.next().await {
                    pacer.spend(KEY_COST + object.size() * self.plan.step).await;
                    let key = source.key(&object.name);
                    if self.held.contains(&source.shard(&key.name, Some(&object))) {
                        let is_active = source.is_candidate && others.remove(&key);
                        self.check_key(source, &key, Some(&object), wakes_on_object || is_active);
                    }
                }
            }
        }
        for key in others {
            pacer.spend(KEY_COST).await;
            let sources = self.tracker.sources_of(&key);
            if let Some((source, _)) = sources.candidate.as_ref().filter(|_| sources.object(&key.name).is_none()) {
                self.check_key(source, &key, None, true);
            }
        }
    }

    /// `must_run` is false for a controller's key that nothing has enqueued.
    fn check_key(&mut self, source: &Source, key: &Key, object: Option<&Object>, must_run: bool) {
        let (sources, trial): (KeySources, _) = (self.tracker.sources_of(key), self.tracker.trial_of(key));
        let is_real = sources.goes_to_candidate(&key.name, object, trial.is_some_and(|trial| !trial.is_shadow));
        // An imported operator's other keys only pass changes on to its controllers.
        let is_counted = !source.revision.manifest.has_controllers() || key.controller_name().is_some();
        if is_counted && is_real == source.is_candidate {
            let counts = self.counts.entry(key.cluster().clone()).or_default();
            *(if is_real { &mut counts.new } else { &mut counts.old }) += 1;
        }
        if !source.is_candidate {
            return;
        }
        let facts = self.stage.facts(source, &key.name, object);
        if let Some(histogram) = self.progress.histogram.as_mut().filter(|_| is_counted) {
            histogram.add(facts.position());
        }
        let is_selected = self.plan.step_selects(&facts) && (object.is_some() || key.controller_name().is_some());
        let member = self.stage.member_of(source, object).map(|member| ClusterName::Member(member.clone()));
        let clusters = [Some(key.cluster().clone()), member];
        let watch_failure = self.failing_watches.get(&source.watch.id);
        let cannot_run = watch_failure.is_some() || self.down.contains_key(key.cluster());
        let is_cut_off = cannot_run || clusters.iter().flatten().any(|cluster| self.down.contains_key(cluster));
        // A step that only holds does so for the keys of the steps before it.
        let is_needed = is_selected || (is_real && *self.plan.kind() == StepKind::Wait);
        if is_needed {
            self.needed.extend(clusters.into_iter().flatten());
            self.outage = self.outage.take().or(watch_failure.cloned());
        }
        let is_shadow = !is_real && self.plan.is_shadowing();
        let trial = trial.filter(|trial| trial.is_shadow == is_shadow);
        let is_done = !must_run || trial.is_some_and(|trial| trial.state == TrialState::Done);
        self.progress.differing += u64::from(trial.is_some_and(|trial| trial.differs));
        self.progress.keys.selected += u64::from(is_selected && is_counted);
        self.progress.keys.done += u64::from(is_selected && is_counted && is_done);
        if is_done || !(is_real || is_shadow) {
            return;
        }

        if !cannot_run {
            self.wake_if_idle(source, key, trial, if is_real { RunKind::Real } else { RunKind::DryRun });
        }
        match trial.map(|trial| (trial.state, trial.is_out_of_patience())) {
            _ if is_cut_off => {}
            Some((TrialState::Unreachable, true)) if is_needed => {
                self.outage.get_or_insert_with(|| format!("{}, which meets an outage", key.shown()));
            }
            Some((TrialState::Unreachable, true)) => {}
            Some((TrialState::Undecided, true)) => {
                self.progress
                    .unreachable
                    .get_or_insert_with(|| format!("{}, which cannot be judged so far", key.shown()));
            }
            // Under constant edits some key is always new, and that must not hold the step up for ever.
            None if self.earlier.is_some_and(|earlier| !earlier.unrun.contains(key)) => {}
            _ => {
                self.unrun.insert(key.clone());
                self.progress.pending.get_or_insert_with(|| format!("keys to run, such as {}", key.shown()));
            }
        }
    }

    fn wake_if_idle(&self, source: &Source, key: &Key, trial: Option<Trial>, run_kind: RunKind) {
        let queue_status = self.tracker.queue.status(key);
        let will_be_woken = |trial: Trial| match trial.state {
            TrialState::AwaitsJob => true,
            TrialState::Unreachable => {
                run_kind == RunKind::Real && trial.is_out_of_patience() && queue_status.due_in.is_some()
            }
            TrialState::Undecided | TrialState::Done => false,
        };
        let is_due =
            trial.is_none_or(|trial| !will_be_woken(trial) && trial.tried_at.elapsed() > RETRY.delay(trial.tries));
        if is_due && !queue_status.is_running && !queue_status.is_wanted {
            self.tracker.queue_key(source, key, run_kind);
        }
    }
}
