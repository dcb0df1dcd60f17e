//! Keeps the tracker's sources in step with the plugins, the policy, the members and this replica's shards.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{LogOnce, Owner};
use oarlock_kube::clusters::{Cluster, Clusters};

use super::capacity::Capacities;
use super::key_scans::KeyScans;
use super::sources::{SourceFactory, SourceKey, wanted_sources};
use crate::config::LivePolicy;
use crate::grant::ClusterRef;
use crate::helm::{Helm, find_program};
use crate::metrics::Metrics;
use crate::plugins::{Candidate, EffectiveConfig, LoadedPlugins, Revision, check_ceiling};
use crate::replicas::{HeldShards, Shard};
use crate::rollout::Attempt;
use crate::tracking::{Dependency, Key, Source, Stage, Tracker, WantedKeys};

/// How often a watch or a key that a tenant's quota refused is tried again.
const REFUSED_RETRY: Duration = Duration::from_secs(2);

pub struct SourceSync {
    pub factory: SourceFactory,
    pub plugins: Arc<LoadedPlugins>,
    pub clusters: Arc<Clusters>,
    pub tracker: Arc<Tracker>,
    pub capacities: Arc<Capacities>,
    pub helm: Arc<Helm<Key>>,
    pub metrics: Arc<Metrics>,
    pub policy: LivePolicy,
}

/// How things stood after the previous sync.
#[derive(Default)]
struct Synced {
    plugins: HashMap<Arc<str>, SyncedPlugin>,
    sources: HashMap<SourceKey, Arc<Source>>,
    refused: LogOnce<BTreeSet<SourceKey>>,
    /// The sources that have objects for which the tenant has no room for a key.
    overflowing: LogOnce<BTreeSet<SourceKey>>,
    scans: KeyScans,
    held: HeldShards,
}

/// What a plugin ran with.
struct SyncedPlugin {
    digest: String,
    config: Arc<EffectiveConfig>,
    rollout: Option<Arc<Attempt>>,
}

impl SourceSync {
    pub async fn follow(self) {
        let mut plugins = self.plugins.changes();
        let mut policy = self.policy.changes();
        let mut shards = self.factory.shards.changes();
        let mut synced = Synced::default();
        loop {
            plugins.mark_unchanged();
            policy.mark_unchanged();
            let held = shards.borrow_and_update().clone();
            self.sync(&mut synced, held);
            let has_refusals = [&synced.refused, &synced.overflowing]
                .iter()
                .any(|sources| sources.current().is_some_and(|sources| !sources.is_empty()));
            tokio::select! {
                _ = plugins.changed() => {}
                _ = policy.changed() => {}
                _ = shards.changed() => {}
                () = self.tracker.sources_outdated.notified() => {}
                () = tokio::time::sleep(REFUSED_RETRY), if has_refusals => {}
            }
        }
    }

    fn sync(&self, synced: &mut Synced, held: HeldShards) {
        let mut plugins = self.plugins.with_candidates();
        plugins.iter_mut().for_each(|(_, candidate)| _ = candidate.take_if(|it| it.attempt.is_withdrawn()));
        let revisions = Vec::from_iter(plugins.iter().map(|(revision, _)| revision.clone()));
        self.capacities.set(self.policy.current().config.workers, &revisions);
        self.metrics.set_plugins(revisions.iter().map(|revision| &*revision.plugin));
        let declared =
            revisions.iter().map(|revision| (&revision.plugin, &revision.owner, &*revision.manifest.metrics));
        self.metrics.of_plugins.declare(declared);
        self.factory.gateway.accounts.sync(&revisions, &self.policy.current());

        // Every replica watches the hub, so a standby is warm. Only a member's own replica watches that member.
        let members = self.clusters.members();
        let own_members = members.iter().filter(|member| held.contains_key(&self.factory.shards.of(&member.name)));
        let connected =
            own_members.filter_map(|member| Some((ClusterRef::Member(&member.labels), member.cluster.as_ref()?)));
        let clusters: Vec<_> = connected.chain([(ClusterRef::Hub, &self.clusters.hub)]).collect();

        let stage_for = |candidate: &Arc<Candidate>, refused| {
            let (revision, names) = (&candidate.revision, clusters.iter().map(|(_, cluster)| cluster.name.as_wit()));
            let grant = revision.config().grant.clone();
            // A tenant's steps must not show which other members there are.
            let seen =
                members.iter().filter(|it| !revision.owner.is_tenant() || grant.sees(ClusterRef::Member(&it.labels)));
            Stage {
                candidate: candidate.clone(),
                members: seen.map(|member| (member.name.clone(), member.labels.clone())).collect(),
                held: held.keys().copied().collect(),
                connected: names.map(Into::into).collect(),
                refused,
            }
        };
        self.replace_sources(synced, &plugins, &clusters, stage_for);
        self.queue_moved_shards(synced, held);
        self.retry_left_out_keys(synced);
        synced.plugins.retain(|id, _| revisions.iter().any(|revision| revision.plugin == *id));
        self.helm.forget_results(|key| {
            let is_connected = clusters.iter().any(|(_, cluster)| cluster.name == *key.cluster());
            !is_connected || !synced.plugins.contains_key(key.plugin())
        });
        self.tracker.queue.recheck();
    }

    fn replace_sources(
        &self,
        synced: &mut Synced,
        plugins: &[(Arc<Revision>, Option<Arc<Candidate>>)],
        clusters: &[(ClusterRef, &Arc<Cluster>)],
        stage_for: impl Fn(&Arc<Candidate>, Option<String>) -> Stage,
    ) {
        // Held until the end, so that a new revision takes over the old one's watches while they still run.
        let old = std::mem::take(&mut synced.sources);
        let mut fresh = Vec::new();
        let mut refused = HashMap::new();
        for (stable, candidate) in plugins {
            let attempt = candidate.as_ref().map(|candidate| &candidate.attempt);
            let must_run_all = self.note_revision(synced, stable, attempt);
            let of_candidate = candidate.as_ref().map(|candidate| (&candidate.revision, true));
            for (revision, is_candidate) in [(stable, false)].into_iter().chain(of_candidate) {
                let config = revision.config();
                for mut wanted in wanted_sources(revision, &config.grant, if config.paused { &[] } else { clusters }) {
                    wanted.key.is_candidate = is_candidate;
                    let is_draining = self.factory.is_draining(revision, wanted.cluster);
                    let predecessor = old.get(&wanted.key).filter(|source| source.is_draining == is_draining);
                    let opened = match predecessor {
                        Some(source) if Arc::ptr_eq(&source.revision, revision) => Ok(source.clone()),
                        _ => self.factory.open(revision, stable, &wanted),
                    };
                    match opened {
                        Ok(source) => {
                            // Only the source that left keys out knows of that, so its successor queues them all.
                            let is_complete =
                                |old: &Arc<Source>| Arc::ptr_eq(old, &source) || old.overflow.lock().is_none();
                            if must_run_all || !predecessor.is_some_and(is_complete) {
                                fresh.push(wanted.key.clone());
                            }
                            synced.sources.insert(wanted.key, source);
                        }
                        Err(error) => _ = refused.insert(wanted.key.clone(), (revision, wanted, error)),
                    }
                }
            }
        }
        for key in synced.refused.new_among(refused.keys().cloned().collect()) {
            let (revision, wanted, error) = &refused[&key];
            let cluster = wanted.cluster.name.label();
            let resource = &wanted.reconciled.resource;
            tracing::warn!(plugin = &*revision.plugin, tenant = revision.owner.tenant(), cluster, %resource, error = error.message, "cannot watch; retrying");
        }
        let stages = plugins.iter().filter_map(|(_, candidate)| candidate.as_ref()).map(|candidate| {
            let own = refused.values().filter(|(revision, ..)| Arc::ptr_eq(revision, &candidate.revision));
            let own = own.map(|(_, wanted, error)| format!("a watch of {}: {error}", wanted.reconciled.resource));
            stage_for(candidate, own.min())
        });
        self.tracker.set_sources(&synced.sources.values().cloned().collect::<Vec<_>>(), stages.collect());
        synced.scans.retain(|key| synced.sources.contains_key(key));
        for key in &fresh {
            synced.scans.start(&self.tracker, key, &synced.sources[key], WantedKeys::All);
        }
    }

    /// Reports the sources that have left keys out, and queues those keys once their tenant has room for them.
    fn retry_left_out_keys(&self, Synced { sources, overflowing, scans, .. }: &mut Synced) {
        let errors: HashMap<_, _> =
            sources.iter().filter_map(|(key, source)| Some((key, source.overflow.lock().clone()?))).collect();
        for key in overflowing.new_among(errors.keys().map(|&key| key.clone()).collect()) {
            let Source { revision, watch, .. } = &*sources[&key];
            let (cluster, error) = (watch.cluster.name.label(), &errors[&key].message);
            let (plugin, resource) = (&*revision.plugin, &watch.resource);
            tracing::warn!(plugin, tenant = Owner::tenant_in(plugin), cluster, %resource, error, "some objects are not reconciled");
        }
        for &key in errors.keys() {
            if sources[key].has_room_for_keys() && !scans.is_running(key) {
                scans.start(&self.tracker, key, &sources[key], WantedKeys::LeftOut);
            }
        }
    }

    /// Queues the keys of each shard that was taken or lost. Those of a lost one run only to drop what they had read.
    fn queue_moved_shards(&self, synced: &mut Synced, held: HeldShards) {
        let before = std::mem::replace(&mut synced.held, held);
        let has_moved = |shard: Shard| before.get(&shard).map(Arc::as_ptr) != synced.held.get(&shard).map(Arc::as_ptr);
        let moved: BTreeSet<Shard> =
            before.keys().chain(synced.held.keys()).copied().filter(|&shard| has_moved(shard)).collect();
        if !moved.is_empty() {
            for (key, source) in &synced.sources {
                synced.scans.start(&self.tracker, key, source, WantedKeys::InShards(moved.clone()));
            }
        }
    }

    /// Acts on what has changed about a plugin. Returns whether all its keys must run: its code or rights are new, or
    /// a rollout has ended.
    fn note_revision(&self, synced: &mut Synced, revision: &Revision, rollout: Option<&Arc<Attempt>>) -> bool {
        let (plugin, config) = (&*revision.plugin, &revision.config());
        let new = SyncedPlugin { digest: revision.digest.clone(), config: config.clone(), rollout: rollout.cloned() };
        let old = synced.plugins.insert(revision.plugin.clone(), new);
        if old.as_ref().is_some_and(|old| old.config.settings != config.settings) {
            self.tracker.announce(&Dependency::Settings(revision.plugin.clone()));
        }
        let was_paused = old.as_ref().is_some_and(|old| old.config.paused);
        if was_paused != config.paused {
            tracing::info!(
                plugin,
                tenant = Owner::tenant_in(plugin),
                "{}",
                if config.paused { "plugin paused" } else { "plugin resumed" }
            );
        }
        if let Some(old) = old.filter(|old| old.digest == revision.digest && old.config.has_same_rights(config)) {
            return old.rollout.is_some_and(|old| !rollout.is_some_and(|new| Arc::ptr_eq(&old, new)));
        }
        let policy = self.policy.current();
        if let Err(error) = check_ceiling(&policy, &revision.owner, &revision.manifest) {
            tracing::warn!(plugin, tenant = Owner::tenant_in(plugin), %error, "plugin runs with less than it requests");
        }
        if revision.manifest.helm.is_some()
            && let Err(error) = find_program(&policy.config.helm)
        {
            tracing::error!(plugin, tenant = Owner::tenant_in(plugin), error = error.message, "plugin cannot use Helm");
        }
        true
    }
}
