//! The host of `oarlock diff`: it runs each of one plugin's keys once, and changes nothing.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use oarlock_common::{ErrorClass, Owner, Reason, files};
use oarlock_kube::cache::WatchStatus;
use oarlock_kube::clusters::Cluster;
use oarlock_sandbox::Sandbox;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::assembly::{Host, HostOptions};
use super::layout::HubLayout;
use crate::config::ObjectSpec;
use crate::config::Policy;
use crate::gateway::{DryReconcile, KeyClient};
use crate::grant::ClusterRef;
use crate::loading::load_alone;
use crate::members::member_clusters;
use crate::plugin_objects::PluginObject;
use crate::plugins::{Revision, check_ceiling};
use crate::replicas::Shards;
use crate::rollout::KeyName;
use crate::state::StateDir;
use crate::tracking::{Key, Source};
use crate::workers::wanted_sources;

/// Few enough for one member's share of the workers, so that no call is turned away as busy.
const KEYS_AT_ONCE: usize = 2;
/// How long to wait for the member registry, for the members and for each first list.
const SYNC_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct DryRunHost {
    host: Host,
    pub revision: Arc<Revision>,
    /// The clusters and kinds that could not be looked at.
    pub problems: Vec<String>,
    _tasks: JoinSet<()>,
}

impl DryRunHost {
    /// Loads the plugin as the owner's, and connects to the members.
    pub async fn start(
        hub: Arc<Cluster>,
        policy: Policy,
        layout: &HubLayout,
        owner: &Owner,
        bytes: &[u8],
    ) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        let state = StateDir::open(Some(folder.path()))?;
        let has_members =
            !hub.discover(&member_clusters()).await.is_err_and(|error| error.reason == Reason::KindMissing);
        // It never takes a shard, so it writes no member's status.
        let shards = Shards::shared(1);
        let mut tasks = JoinSet::new();
        let host = Host::start(
            HostOptions { hub, policy, layout, has_members, shards, state: &state, probes: Arc::default() },
            &mut tasks,
        )?;

        let limits = host.policy.current().limits(owner);
        let loaded = load_alone(&Sandbox::new(KEYS_AT_ONCE)?, bytes, &limits).await;
        let (program, manifest) = loaded.context("the plugin cannot be loaded")?;
        let spec = object_spec(&host, layout, owner, &manifest.name).await?;
        let is_from_object = spec.is_some();
        host.policy.set_objects(owner, spec.map(|spec| (manifest.name.clone(), spec)).into_iter().collect());
        let mut revision =
            Revision::new(owner.clone(), manifest, files::digest(bytes), Box::new(program), host.policy.clone());
        revision.is_from_object = is_from_object;
        check_ceiling(&host.policy.current(), owner, &revision.manifest).context("the plugin would be refused")?;
        until_connected(&host).await?;
        Ok(Self { host, revision: Arc::new(revision), problems: Vec::new(), _tasks: tasks })
    }

    /// Runs every key once, and passes on each result in order.
    pub async fn run(
        &mut self,
        mut each: impl FnMut(KeyName, &DryReconcile) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut sources = self.open_sources();
        // The controllers come last, because the other keys enqueue theirs.
        sources.sort_by_key(|source| !source.controller.name.is_empty());
        let mut enqueued = HashSet::new();
        for source in sources {
            let mut keys = match keys_of(&source).await {
                Ok(keys) => keys,
                Err(error) => {
                    self.problems.push(format!("{} on {:?}: {error}", source.watch.resource, source.watch.cluster));
                    continue;
                }
            };
            keys.extend(
                enqueued
                    .extract_if(|key: &Key| key.controller == source.controller && source.watch.spec.covers(&key.name)),
            );
            keys.sort_by(|a, b| a.name.cmp(&b.name));
            keys.dedup();
            let mut runs = futures::stream::iter(keys).map(|key| self.run_key(&source, key)).buffered(KEYS_AT_ONCE);
            while let Some((key, mut dry_run)) = runs.next().await {
                enqueued.extend(dry_run.enqueued.drain(..).map(|(key, _)| key));
                each(key.shown(), &dry_run)?;
            }
        }
        Ok(())
    }

    /// Opens the sources that a running host would, even for a paused plugin: that is just the kind one wants to try.
    fn open_sources(&mut self) -> Vec<Arc<Source>> {
        let members = self.host.clusters.members();
        let grant = self.revision.config().grant.clone();
        let mut clusters = vec![(ClusterRef::Hub, &self.host.clusters.hub)];
        for member in &members {
            let cluster_ref = ClusterRef::Member(&member.labels);
            let is_reconciled = grant.is_in_bounds(cluster_ref)
                && self.revision.manifest.reconciles.iter().any(|kind| kind.clusters.includes(cluster_ref));
            match (member.health.check(&member.cluster_name()), &member.cluster) {
                (Ok(()), Some(cluster)) => clusters.push((cluster_ref, cluster)),
                (Err(error), _) if is_reconciled => self.problems.push(error.message),
                _ => {}
            }
        }
        let factory = self.host.source_factory();
        let mut opened = Vec::new();
        for wanted in wanted_sources(&self.revision, &grant, &clusters) {
            match factory.open(&self.revision, &self.revision, &wanted) {
                Ok(source) => opened.push(source),
                Err(error) => {
                    self.problems.push(format!("{} on {}: {error}", wanted.reconciled.resource, wanted.cluster.name))
                }
            }
        }
        opened
    }

    async fn run_key(&self, source: &Source, key: Key) -> (Key, DryReconcile) {
        let client = KeyClient::new(self.host.gateway.clone(), self.revision.clone(), key.clone());
        let dry_run = client.waiting_for_watches().dry_reconcile(source, b"[]", Default::default(), 0).await;
        self.host.tracker.end_last_run(&key);
        (key, dry_run)
    }
}

/// Waits until the members and the settings are known, and every member has either connected or failed to.
async fn until_connected(Host { clusters, policy, .. }: &Host) -> anyhow::Result<()> {
    let is_settled = || match clusters.check_complete() {
        Err(error) => error.reason != Reason::NotSynced,
        Ok(()) => {
            !clusters.members().iter().any(|member| member.health.is_connecting())
                && policy.current().settings.as_ref().is_none_or(Result::is_ok)
        }
    };
    let waiting = async {
        while !is_settled() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    timeout(SYNC_TIMEOUT, waiting).await.context("the members or the settings cannot be read")?;
    clusters.check_complete().context("cannot read the members (--system-namespace names where they are)")
}

/// Waits for a source's first list, and returns the keys that run without being enqueued.
async fn keys_of(source: &Source) -> oarlock_common::Result<Vec<Key>> {
    let mut changes = source.watch.changes();
    let _ = timeout(SYNC_TIMEOUT, changes.wait_for(|status| !matches!(status, WatchStatus::Syncing(_)))).await;
    let contents = source.watch.read();
    contents.check_synced()?;
    Ok(contents
        .objects()
        .filter(|object| source.wake_on.object && source.retain.matches(object))
        .map(|object| source.key(&object.name))
        .collect())
}

/// The `spec` of the Plugin object of this name, if the configuration has a place for one and there is one.
async fn object_spec(host: &Host, layout: &HubLayout, owner: &Owner, name: &str) -> anyhow::Result<Option<ObjectSpec>> {
    let policy = host.policy.current();
    let namespace =
        policy.tenant(owner).map_or(Some(&layout.system_namespace), |tenant| tenant.plugin_namespace.as_ref());
    let Some(namespace) = namespace else { return Ok(None) };
    let object = match PluginObject::get(&host.clusters.hub, namespace, name).await {
        Ok(object) => object,
        Err(error) if error.class == ErrorClass::NotFound || error.reason == Reason::KindMissing => return Ok(None),
        Err(error) if error.class == ErrorClass::Denied && policy.config.oci_registries.is_empty() => return Ok(None),
        Err(error) => {
            return Err(error).with_context(|| format!("cannot read the settings in the Plugin {namespace}/{name}"));
        }
    };
    Ok(Some(ObjectSpec { settings: object.spec.settings.map(|json| json.get().into()), paused: false }))
}
