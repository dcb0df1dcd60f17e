//! Follows the members that are being drained: says what each waits for, and removes it when nothing is left.
//!
//! The clean-up itself is the plugins'. Their sources on such a member hand them every object as no longer selected.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{Owner, Pacer, Reason, Result, shorten, task};
use oarlock_kube::api::{Object, RequestPath};
use oarlock_kube::cache::{ApiReader, PAGE_TIMEOUT, WatchStatus};
use oarlock_kube::clusters::{Cluster, Clusters, Member};
use tokio_util::task::AbortOnDropHandle;

use super::sources::wanted_sources;
use crate::config::LivePolicy;
use crate::grant::ClusterRef;
use crate::members::{DrainProgress, MemberRegistry};
use crate::plugins::LoadedPlugins;
use crate::replicas::Shards;
use crate::tracking::{Source, Tracker};

const INTERVAL: Duration = Duration::from_millis(500);
/// How many of one source's objects are named.
const OBJECTS_SHOWN: usize = 3;
const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Drains {
    pub registry: Arc<MemberRegistry>,
    pub clusters: Arc<Clusters>,
    pub plugins: Arc<LoadedPlugins>,
    pub tracker: Arc<Tracker>,
    pub shards: Arc<Shards>,
    pub policy: LivePolicy,
}

impl Drains {
    /// Keeps a task running for each draining member of this replica's shards, so that none holds up another.
    pub async fn follow(self) {
        let mut tasks = HashMap::new();
        let mut changes = self.registry.changes();
        let mut shards = self.shards.changes();
        loop {
            let is_own =
                |member: &Arc<Member>| member.is_draining && self.shards.guard(self.shards.of(&member.name)).is_some();
            let draining: Vec<Arc<str>> =
                self.clusters.members().into_iter().filter(is_own).map(|member| member.name.clone()).collect();
            tasks.retain(|name, _| draining.contains(name));
            for name in draining {
                let drain = || AbortOnDropHandle::new(task::spawn_essential(self.clone().drain(name.clone())));
                tasks.entry(name.clone()).or_insert_with(drain);
            }
            tokio::select! {
                _ = changes.changed() => {}
                _ = shards.changed() => {}
            }
        }
    }

    async fn drain(self, name: Arc<str>) {
        tracing::info!(cluster = &*name, "member is draining");
        let mut is_drained = false;
        loop {
            // First, so that the sources have changed over, and what earlier reconciles wrote has reached the watches.
            tokio::time::sleep(INTERVAL).await;
            let Some(member) = self.clusters.member(&name) else { continue };
            let Some(lease) = self.shards.guard(self.shards.of(&name)) else { continue };
            let waits = self.find_waits(&member, is_drained).await;
            is_drained = waits.is_empty();
            let progress = if is_drained {
                match lease.run(self.registry.remove_drained(&name)).await.flatten() {
                    Ok(progress) => progress,
                    Err(error) => Some(DrainProgress::Waiting(format!("cannot remove the member: {error}"))),
                }
            } else {
                Some(DrainProgress::Waiting(shorten(format!("waiting for {}", waits.join("; ")), MAX_MESSAGE_BYTES)))
            };
            self.registry.report_drain(&name, progress);
        }
    }

    /// What a member's drain waits for. `was_drained` spares asking the member again while nothing has changed.
    async fn find_waits(&self, member: &Member, was_drained: bool) -> Vec<String> {
        let cluster_ref = ClusterRef::Member(&member.labels);
        let policy = self.policy.current();
        let tenants = policy.config.tenants.iter().filter(|(_, tenant)| tenant.clusters.0.includes(cluster_ref));
        let owners = tenants.map(|(name, _)| Owner::Tenant(name.as_str().into())).chain([Owner::Operator]);
        // Only a plugin that is loaded can say which finalizers are its own.
        for owner in owners {
            if !self.plugins.is_complete(&owner) {
                let whose = owner.tenant().map_or("the operator".into(), |tenant| format!("tenant {tenant}"));
                return vec![format!("the plugins of {whose} to load")];
            }
            if let Some(file) = self.plugins.missing_of(&owner) {
                return vec![format!("{file}, which is refused, to be mended or removed")];
            }
        }
        let mut revisions = self.plugins.revisions();
        revisions.retain(|revision| {
            let manifest = &revision.manifest;
            !manifest.finalizers.is_empty()
                && revision.config().grant.is_in_bounds(cluster_ref)
                && manifest.reconciles.iter().any(|kind| kind.clusters.includes(cluster_ref))
        });
        if revisions.is_empty() {
            return Vec::new();
        }
        let Some(cluster) = member.cluster.as_ref().filter(|_| member.health.ready) else {
            return vec![format!("the member to answer ({})", member.health.reason)];
        };

        let mut sources = self.tracker.sources();
        sources.retain(|source| source.controller.cluster == cluster.id && source.is_draining);
        sources.sort_by_key(|source| {
            (source.revision.plugin.clone(), source.controller.kind.clone(), source.watch.spec.namespace.clone())
        });
        let mut waits = Vec::new();
        for revision in &revisions {
            let config = revision.config();
            let wanted = wanted_sources(revision, &config.grant, &[(cluster_ref, cluster)]).len();
            if config.paused {
                waits.push(format!("plugin {}, which is paused", revision.plugin));
            } else if sources.iter().filter(|source| Arc::ptr_eq(&source.revision, revision)).count() < wanted {
                waits.push(format!("plugin {} to watch its objects", revision.plugin));
            }
        }
        for source in &sources {
            waits.extend(self.held_in_cache(source).await);
        }
        // During a rollout, both versions have a source.
        waits.dedup();
        if waits.is_empty() && !was_drained {
            waits.extend(self.confirm(cluster, &sources).await);
        }
        waits
    }

    /// Says which of a source's objects still hold its plugin's finalizers, as far as its watch knows.
    async fn held_in_cache(&self, source: &Source) -> Option<String> {
        let (plugin, resource) = (&source.revision.plugin, &source.watch.resource);
        let objects: Vec<Arc<Object>> = match source.watch.status() {
            WatchStatus::Synced => source.watch.read().objects().cloned().collect(),
            WatchStatus::Failed(error) if error.reason == Reason::KindMissing => return None,
            WatchStatus::Failed(error) => return Some(format!("the watch of {resource}, which fails: {error}")),
            WatchStatus::Syncing(_) => return Some(format!("the watch of {resource} to sync")),
        };
        let mut pacer = Pacer::default();
        let mut held = Vec::new();
        for object in objects {
            pacer.spend(object.footprint()).await;
            if source.retain.has_finalizer(&object) {
                held.push(source.key(&object.name));
            }
        }
        let names: Vec<String> = held.iter().take(OBJECTS_SHOWN).map(|key| key.name.to_string()).collect();
        let more = held.len().checked_sub(OBJECTS_SHOWN + 1).map(|more| format!(" and {} more", more + 1));
        let failure = held.iter().take(OBJECTS_SHOWN).find_map(|key| self.tracker.failure_of(key));
        let failure = failure.map(|failure| format!(" (it fails: {})", failure.message));
        (!held.is_empty()).then(|| {
            let (more, failure) = (more.unwrap_or_default(), failure.unwrap_or_default());
            format!("plugin {plugin} to clean up after {resource} {}{more}{failure}", names.join(", "))
        })
    }

    /// Asks the member itself, once no reconcile can add a finalizer any more, because a watch may lag behind.
    async fn confirm(&self, cluster: &Cluster, sources: &[Arc<Source>]) -> Option<String> {
        let mut busy = None;
        self.tracker.queue.inspect(|key, status| {
            if status.is_running && sources.iter().any(|source| source.controller == key.controller) {
                busy = Some(format!("plugin {} to finish with {key}", key.plugin()));
            }
        });
        if busy.is_some() {
            return busy;
        }
        for source in sources {
            let resource = &source.watch.resource;
            match holds_any(cluster, source).await {
                Ok(false) => {}
                Ok(true) => return Some(format!("plugin {} to clean up after {resource}", source.revision.plugin)),
                Err(error) if error.reason == Reason::KindMissing => {}
                Err(error) => return Some(format!("a list of {resource}, which fails: {error}")),
            }
        }
        None
    }
}

/// Whether the server has an object of this source that holds one of its plugin's finalizers.
async fn holds_any(cluster: &Cluster, source: &Source) -> Result<bool> {
    let resource = &source.watch.resource;
    let api_resource = cluster.discover(resource).await?;
    let reader = ApiReader { is_metadata_only: true, ..ApiReader::new(cluster, resource, &api_resource, PAGE_TIMEOUT) };
    let mut is_held = false;
    let look = |object: Object| {
        is_held |= source.retain.has_finalizer(&object);
        Ok(())
    };
    reader.list(&RequestPath::collection(resource, &source.watch.spec.namespace)?, look).await?;
    Ok(is_held)
}
