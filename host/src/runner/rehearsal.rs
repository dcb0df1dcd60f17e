//! Runs each of a plugin's keys once, with no host and no side effect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use tokio::task::JoinSet;

use super::{Layout, sources, worker};
use crate::cache::Status;
use crate::clusters::{Cluster, Health, display_name};
use crate::config::Policy;
use crate::fault::Fault;
use crate::gateway::{Planned, Run, Services, Session, Tape};
use crate::grant::Place;
use crate::plugins::{Loader, Plugin, check_ceiling};
use crate::registry::member_clusters;
use crate::replicas::Shards;
use crate::sandbox::{Sandbox, Verdict};
use crate::state::StateDir;
use crate::tracking::{Key, Source};

/// Within the share of one member, so that no call is turned away as busy.
const KEYS_AT_ONCE: usize = 2;
/// For the registry, the members and each first list.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Rehearsed {
    pub key: Key,
    pub planned: Vec<Planned>,
    pub verdict: Verdict,
    pub has_touched_secret: bool,
}

pub struct Rehearsal {
    services: Arc<Services>,
    sandbox: Arc<Sandbox>,
    pub plugin: Arc<Plugin>,
    /// The clusters and kinds that could not be looked at.
    pub problems: Vec<String>,
    _tasks: JoinSet<()>,
}

impl Rehearsal {
    /// `tenant` is empty for one of the operator's plugins.
    pub async fn prepare(
        hub: Arc<Cluster>,
        policy: Policy,
        layout: &Layout,
        tenant: &str,
        bytes: &[u8],
    ) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir()?;
        let state = StateDir::open(Some(folder.path()))?;
        let has_members = !hub.served(&member_clusters()).await.is_err_and(|fault| fault.reason == Fault::KIND_MISSING);
        // With no shard held, the registry writes no member's status.
        let services =
            Arc::new(super::services(hub, policy, layout, has_members, Shards::shared(1), &state, Arc::default())?);
        let mut tasks = JoinSet::new();
        super::follow_hub(&mut tasks, &services, layout)?;

        let sandbox = Arc::new(Sandbox::new(KEYS_AT_ONCE)?);
        let loader = Loader::new(sandbox.clone(), services.policy.clone(), state, services.metrics.clone());
        let plugin =
            Arc::new(loader.load(&tenant.into(), bytes, folder.path()).await.context("the plugin cannot be loaded")?);
        check_ceiling(&services.policy.current(), tenant, &plugin.manifest).context("the plugin would be refused")?;
        let mut rehearsal = Self { services, sandbox, plugin, problems: Vec::new(), _tasks: tasks };
        rehearsal.until_connected().await?;
        Ok(rehearsal)
    }

    async fn until_connected(&mut self) -> anyhow::Result<()> {
        let Services { clusters, policy, .. } = &*self.services;
        let is_settled = || match clusters.check_complete() {
            Err(fault) => fault.reason != Fault::NOT_SYNCED,
            Ok(()) => {
                clusters.members().iter().all(|member| member.health != Health::default())
                    && policy.current().settings.as_ref().is_none_or(Result::is_ok)
            }
        };
        let waiting = async {
            while !is_settled() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        tokio::time::timeout(PATIENCE, waiting).await.context("the members or the settings cannot be read")?;
        clusters.check_complete().context("cannot read the members (--system-namespace names where they are)")
    }

    pub async fn run(&mut self, mut each: impl FnMut(Rehearsed) -> anyhow::Result<()>) -> anyhow::Result<()> {
        for source in self.open_sources() {
            let (watch, mut changes) = (&source.watch, source.watch.changes());
            let _ =
                tokio::time::timeout(PATIENCE, changes.wait_for(|status| !matches!(status, Status::Syncing(_)))).await;
            let keys = {
                let contents = watch.read();
                let objects = contents.objects().filter(|object| source.keep.matches(object));
                contents.check_synced().map(|_| objects.map(|object| source.key(&object.name)).collect::<Vec<_>>())
            };
            let keys = keys.unwrap_or_else(|fault| {
                self.problems.push(format!("{} on {:?}: {fault}", watch.resource, watch.cluster));
                Vec::new()
            });
            let mut runs = futures::stream::iter(keys).map(|key| self.rehearse(&source, key)).buffered(KEYS_AT_ONCE);
            while let Some(rehearsed) = runs.next().await {
                each(rehearsed)?;
            }
        }
        Ok(())
    }

    fn open_sources(&mut self) -> Vec<Arc<Source>> {
        let (members, mut terms) = (self.services.clusters.members(), self.plugin.terms().as_ref().clone());
        // A paused plugin is just the kind that one wants to try.
        terms.paused = false;
        let mut clusters = vec![(Place::Hub, &self.services.clusters.hub)];
        for member in &members {
            let place = Place::Member(&member.labels);
            let is_reconciled = self.plugin.manifest.reconciles.iter().any(|kind| kind.clusters.includes(place))
                && terms.grant.is_in_bounds(place);
            match member.health.check(&member.name) {
                Ok(()) => clusters.extend(member.cluster.as_ref().map(|cluster| (place, cluster))),
                Err(fault) => self.problems.extend(is_reconciled.then_some(fault.message)),
            }
        }
        let mut opened = Vec::new();
        for (id, cluster, reconciled) in sources::wanted(&self.plugin, &terms, &clusters) {
            match sources::open(&self.services, &self.plugin, reconciled, cluster, &id.3) {
                Ok(source) => opened.push(source),
                Err(fault) => {
                    self.problems.push(format!("{} on {}: {fault}", reconciled.resource, display_name(&cluster.name)))
                }
            }
        }
        opened
    }

    async fn rehearse(&self, source: &Source, key: Key) -> Rehearsed {
        let term = Shards::alone().term(Shards::FIRST);
        let mut run = Run::new(self.services.clone(), self.plugin.clone(), key.clone(), term).rehearsing();
        let request = match run.own_object(source).await {
            Ok(object) => worker::request(&key, source, object.as_deref()),
            Err(fault) => {
                return Rehearsed {
                    key,
                    planned: Vec::new(),
                    verdict: Verdict::Retry(fault.message),
                    has_touched_secret: false,
                };
            }
        };
        let mut session = Session::reconciling(run);
        session.tape = Tape::of_reconcile(&request.at, 0);
        let (verdict, session) = self.sandbox.reconcile(&self.plugin.program, session, request).await;
        self.services.tracker.end(&key, true);
        let planned = session.run.and_then(|run| run.rehearsal).map(|rehearsal| rehearsal.planned).unwrap_or_default();
        Rehearsed { key, planned, verdict, has_touched_secret: session.tape.has_touched_secret() }
    }
}
