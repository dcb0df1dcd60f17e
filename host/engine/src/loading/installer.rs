//! Keeps the loaded plugins in step with one origin. A bad entry never displaces a good revision, and a slow one holds
//! up no other.

mod candidates;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use oarlock_common::{Error, LogOnce, shorten};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::entry::{Entry, Load};
use super::load::{Destination, Installed, Loaded, Loads, Turn};
use super::origin::{Entries, PluginOrigin, Wanted};
use crate::manifest::Manifest;
use crate::oci::RegistryFailure;
use crate::plugin_objects::Role;
use crate::plugins::{
    LoadProgress, LoadStage, OriginId, OriginStatus, Precedence, Problem, Provider, Refusal, RefusedKind, Revision,
    check_ceiling,
};

const MAX_ERROR_BYTES: usize = 8192;
/// How long a revision whose key or registry was removed may run on, while a signature by another key is looked for.
const TRUST_GRACE: Duration = Duration::from_secs(20);

pub struct Installer<O: PluginOrigin> {
    loads: Arc<Loads<O>>,
    id: OriginId,
    entries: BTreeMap<OsString, Entry<O::Stamp>>,
    tasks: JoinSet<(OsString, anyhow::Result<Loaded>, Turn)>,
    /// The entries that have run, now or before a restart. They go first, so that they keep their names and places.
    established: BTreeSet<OsString>,
    /// The entries that had not started when another went. Its plugin runs on until they are loaded, since one may be
    /// its new file.
    successors: BTreeSet<OsString>,
    /// What is wrong with the origin as a whole.
    problem: LogOnce<String>,
}

impl<O: PluginOrigin> Installer<O> {
    pub fn new(destination: Arc<Destination>, origin: O) -> Self {
        // Until it is listed, it may have entries that have run before.
        let unlisted = OriginStatus { starting: Some(Precedence::Established), ..OriginStatus::default() };
        destination.plugins.set_status(&origin.id(), unlisted);
        Self {
            id: origin.id(),
            loads: Arc::new(Loads::new(destination, origin)),
            entries: BTreeMap::new(),
            tasks: JoinSet::new(),
            established: BTreeSet::new(),
            successors: BTreeSet::new(),
            problem: LogOnce::default(),
        }
    }

    /// Follows the origin and the policy. `on_loaded` is called once each entry of the first list has been tried.
    pub async fn follow(mut self, on_loaded: impl FnOnce()) {
        let loads = self.loads.clone();
        let mut policy = loads.destination.loader.policy().changes();
        let mut config_version = policy.borrow_and_update().config_version;
        let mut names_in_use = loads.destination.plugins.changes();
        let mut starting = loads.destination.plugins.starting_changes();
        let mut origin_changed = Box::pin(loads.origin.changed());
        self.established = loads.origin.store().names().await;
        let mut needs_tidying = self.scan().await;
        let mut first = Some((BTreeSet::from_iter(self.entries.keys().cloned()), on_loaded));
        loop {
            self.stop_untrusted();
            needs_tidying |= self.follow_rollouts();
            self.start_due_loads();
            if !self.is_loading_any(&self.successors) {
                self.successors.clear();
                loads.destination.plugins.stop_released(&self.id);
            }
            if needs_tidying {
                self.tidy_store().await;
            }
            self.publish();
            if let Some((_, on_loaded)) = first.take_if(|(names, _)| !names.iter().any(|name| self.delays_start(name)))
            {
                on_loaded();
            }
            let retries = self.entries.values().filter(|entry| entry.load.is_none()).filter_map(|entry| entry.retry_at);
            let wake_at = retries.chain(self.entries.values().filter_map(|entry| entry.stop_at)).min();
            let is_any_blocked = self.entries.values().any(|entry| entry.blocked.is_some());
            needs_tidying = tokio::select! {
                Some(ended) = self.tasks.join_next_with_id() => {
                    match ended {
                        Ok((task, (name, loaded, _turn))) => self.finish_load(task, &name, loaded).await,
                        Err(error) => assert!(error.is_cancelled(), "a load has panicked"),
                    }
                    true
                }
                () = &mut origin_changed => {
                    origin_changed = Box::pin(loads.origin.changed());
                    self.scan().await
                }
                _ = policy.changed() => {
                    let before = std::mem::replace(&mut config_version, policy.borrow_and_update().config_version);
                    before != config_version && self.scan().await
                }
                // Another origin may have made way.
                _ = names_in_use.changed(), if is_any_blocked => false,
                _ = starting.changed(), if is_any_blocked => false,
                Some(()) = async { sleep_until(wake_at?).await; Some(()) } => false,
            };
        }
    }

    /// Lists the origin, starts to load what is new or changed, and releases what has gone. Returns whether any has.
    async fn scan(&mut self) -> bool {
        let limits = self.loads.destination.loader.policy().current().limits(&self.id.owner);
        let Entries { listed, established, excess } =
            match self.loads.origin.list(limits.files, self.established.clone()).await {
                Ok(entries) => entries,
                Err(error) => {
                    self.report_origin(format!("cannot read it ({error:#}); its plugins keep running"));
                    return false;
                }
            };
        if let Some((count, first)) = excess {
            let limit = Error::exhausted("files", limits.files);
            let first = first.display();
            self.report_origin(format!(
                "{limit}; not loaded: {count}, starting with {first}. Remove {}s or raise the limit",
                <&str>::from(O::KIND)
            ));
        } else {
            self.problem.clear();
        }

        self.established.extend(established);
        // Before any load starts, so that a candidate which is to run all keys is not loaded again for that.
        let has_dropped = self.follow_rollouts();
        let mut gone = std::mem::take(&mut self.entries);
        self.entries.extend(listed.iter().filter_map(|(name, _)| gone.remove_entry(name)));
        for name in gone.keys() {
            let provider = self.provider(name);
            self.loads.destination.plugins.release(|other| *other == provider);
        }
        for (name, stamp) in listed {
            let is_incomplete = self.loads.origin.is_incomplete(&name);
            let entry = self.entries.entry(name.clone()).or_insert_with(Entry::new);
            if let Some((tried, _)) = &mut entry.tried
                && entry.problem.current().is_none()
                && O::follows_from(tried, &stamp)
            {
                *tried = stamp.clone();
            }
            let attempt = Some((stamp.clone(), limits.clone()));
            if entry.tried != attempt && !is_incomplete {
                let (running, candidate) = (entry.running.take(), entry.candidate.take());
                *entry = Entry { tried: attempt, running, candidate, stop_at: entry.stop_at, ..Entry::new() };
                if entry.running.is_none() && self.loads.origin.restores_first(&name) {
                    entry.retry_at = Some(Instant::now());
                    self.start_load(&name, Wanted::LastGood);
                } else {
                    self.start_load(&name, Wanted::Current(stamp));
                }
            }
        }
        if !gone.is_empty() {
            let unstarted = self.entries.iter().filter(|(_, entry)| entry.is_unstarted());
            self.successors.extend(unstarted.map(|(name, _)| name.clone()));
        }
        let established = self.established.len();
        self.established.retain(|name| self.entries.contains_key(name));
        has_dropped || !gone.is_empty() || self.established.len() < established
    }

    /// Loads the entries again whose retry is due, or that nothing blocks any more.
    fn start_due_loads(&mut self) {
        let is_due = |name: &OsStr, entry: &Entry<O::Stamp>| {
            entry.retry_at.is_some_and(|at| at <= Instant::now())
                || entry.blocked.as_ref().is_some_and(|manifest| {
                    // One that has only yielded so far has yet to be told if its name is now taken.
                    !self.must_yield(name) && (entry.problem.current().is_none() || self.vet(name, manifest).is_ok())
                })
        };
        let idle = self.entries.iter().filter(|(name, entry)| entry.load.is_none() && is_due(name, entry));
        let due: Vec<_> = idle.filter_map(|(name, entry)| Some((name.clone(), entry.tried.clone()?.0))).collect();
        for (name, stamp) in due {
            self.start_load(&name, Wanted::Current(stamp));
        }
    }

    fn start_load(&mut self, name: &OsStr, wanted: Wanted<O::Stamp>) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let progress = Arc::new(LoadProgress::new(self.loads.origin.label(name)));
        if matches!(wanted, Wanted::Current(_)) {
            entry.attempt = Some(progress.clone());
            entry.retry_at = None;
            entry.blocked = None;
        }
        let loading = self.loads.clone().start(name.into(), wanted.clone(), entry.running.clone(), progress.clone());
        let name = name.to_owned();
        let task = self.tasks.spawn(async move {
            let (loaded, turn) = loading.await;
            (name, loaded, turn)
        });
        entry.load = Some(Load { wanted, progress, task });
    }

    /// Acts on the result of a load, unless a later one of its entry has replaced it.
    async fn finish_load(&mut self, task: tokio::task::Id, name: &OsStr, loaded: anyhow::Result<Loaded>) {
        let Some(load) = self.entries.get_mut(name).and_then(|entry| entry.load.take_if(|load| load.task.id() == task))
        else {
            return;
        };
        let Some(mut entry) = self.entries.remove(name) else { return };
        let (result, is_current) = match &load.wanted {
            Wanted::Current(stamp) => (self.install(name, stamp, &mut entry, loaded).await, true),
            Wanted::LastGood => (self.restore(name, &mut entry, loaded), false),
        };
        let has_failed = result.is_err();
        if let Err(error) = result {
            // What a registry has sent may change too, as when an image is signed after it was pushed.
            let was_pulling = load.progress.stage() == LoadStage::Pulling;
            if entry.retry_at.is_none() && (was_pulling || error.chain().any(|cause| cause.is::<std::io::Error>())) {
                entry.plan_retry(O::RETRY, if was_pulling { Duration::ZERO } else { load.progress.elapsed() });
            }
            let is_pull_failure = error.is::<RegistryFailure>();
            let error = shorten(format!("{error:#}"), MAX_ERROR_BYTES);
            if is_current {
                entry.stop_at = entry.stop_at.map(|_| Instant::now());
                self.refuse(name, &mut entry, Problem { error, is_pull_failure });
            } else if entry.not_restored.is_new(error.clone()) {
                let (file, tenant) = (self.loads.origin.label(name), self.id.owner.tenant());
                tracing::warn!(file, tenant, error, "cannot restore the last good version");
            }
        }
        // Other replicas may have got further with an object than this one.
        let may_be_behind = entry
            .running
            .as_ref()
            .is_none_or(|running| running.image.is_some() && (has_failed || self.loads.origin.stages_versions(name)));
        let needs_last_good = is_current && may_be_behind && self.established.contains(name);
        self.entries.insert(name.into(), entry);
        self.stop_untrusted();
        if needs_last_good {
            self.start_load(name, Wanted::LastGood);
        }
    }

    /// Starts the revision that an entry has now, unless something blocks it.
    async fn install(
        &mut self,
        name: &OsStr,
        stamp: &O::Stamp,
        entry: &mut Entry<O::Stamp>,
        loaded: anyhow::Result<Loaded>,
    ) -> anyhow::Result<()> {
        let new = match (loaded?, &mut entry.running) {
            (Loaded::New(new), _) => new,
            // This replica has missed a version in between, so what it runs has to earn its keys again.
            (Loaded::Unchanged(Some(image)), Some(running)) if self.is_behind(name, running, &image) => {
                Installed { revision: running.revision.clone(), image: Some(image) }
            }
            (Loaded::Unchanged(image), Some(running)) => {
                running.image = image;
                let revision = running.revision.clone();
                entry.problem.clear();
                self.keep_good(name, stamp, entry, &revision).await;
                return Ok(());
            }
            (Loaded::Unchanged(_) | Loaded::Nothing, _) => return Ok(()),
        };
        check_name(name, &new)?;
        let vetted = self.vet(name, &new.revision.manifest);
        if vetted.is_err() || self.must_yield(name) {
            entry.blocked = Some(new.revision.manifest.clone());
            return vetted;
        }
        if !matches!(self.role_of(name, &new), Role::Stable) {
            self.log_load(name, &new, "new version loaded for a rollout");
            entry.candidate = Some(new);
            entry.problem.clear();
            return Ok(());
        }
        // Before it runs, so that a restart cannot fall back on a revision older than one that has done work.
        self.keep_good(name, stamp, entry, &new.revision).await;
        self.start(name, entry, new, "plugin loaded")?;
        entry.problem.clear();
        self.established.insert(name.into());
        Ok(())
    }

    /// Falls back on the revision that an entry last ran with. That gets no more than today's ceiling.
    fn restore(&self, name: &OsStr, entry: &mut Entry<O::Stamp>, loaded: anyhow::Result<Loaded>) -> anyhow::Result<()> {
        match (loaded?, &mut entry.running) {
            (Loaded::New(new), _) => {
                check_name(name, &new)?;
                self.start(name, entry, new, "last good version restored")?;
                entry.not_restored.clear();
            }
            (Loaded::Unchanged(image), Some(running)) => running.image = image,
            (Loaded::Unchanged(_) | Loaded::Nothing, _) => {}
        }
        Ok(())
    }

    /// Stops each revision whose registry or key the configuration no longer has. No restart would bring those back.
    fn stop_untrusted(&mut self) {
        let Destination { loader, plugins, .. } = &*self.loads.destination;
        let policy = loader.policy().current();
        for (name, entry) in &mut self.entries {
            let Some(Installed { revision, image: Some(image) }) = &entry.running else { continue };
            let Err(error) = policy.config.check_image(&self.id.owner, image) else {
                entry.stop_at = None;
                continue;
            };
            if *entry.stop_at.get_or_insert_with(|| Instant::now() + TRUST_GRACE) > Instant::now() {
                continue;
            }
            let (plugin, tenant) = (&*revision.plugin, self.id.owner.tenant());
            tracing::error!(plugin, tenant, error = error.to_string(), "the running version is no longer trusted");
            let label = self.loads.origin.label(name);
            plugins.release(|provider| provider.origin == self.id && provider.label == label);
            plugins.stop_released(&self.id);
            (entry.running, entry.stop_at) = (None, None);
        }
    }

    /// Whether the host waits for an entry before it calls itself ready. It waits for no registry to deliver a new version.
    fn delays_start(&self, name: &OsStr) -> bool {
        self.entries.get(name).is_some_and(|entry| match O::KIND {
            RefusedKind::Object => entry.is_starting() && self.established.contains(name),
            _ => entry.is_pending(),
        })
    }

    /// Fails if a plugin's name is taken, or it requests more than its tenant may have.
    fn vet(&self, name: &OsStr, manifest: &Manifest) -> anyhow::Result<()> {
        let Destination { loader, plugins, .. } = &*self.loads.destination;
        check_ceiling(&loader.policy().current(), &self.id.owner, manifest)?;
        plugins.check_name_is_free(&manifest.id(&self.id.owner), &self.provider(name))
    }

    fn precedence(&self, name: &OsStr) -> Precedence {
        match O::KIND {
            _ if self.established.contains(name) => Precedence::Established,
            RefusedKind::Object => Precedence::NewObject,
            _ => Precedence::NewFile,
        }
    }

    /// The first in line among the entries that are about to take a name.
    fn starting(&self) -> Option<Precedence> {
        self.entries.iter().filter(|(_, entry)| entry.is_starting()).map(|(name, _)| self.precedence(name)).min()
    }

    /// Whether an entry has to wait for others of its owner that go before it, because it might take one's name.
    fn must_yield(&self, name: &OsStr) -> bool {
        let first =
            [self.starting(), self.loads.destination.plugins.starting_beside(&self.id)].into_iter().flatten().min();
        first.is_some_and(|first| first < self.precedence(name))
    }

    /// Saves a revision as its entry's last good one. If that fails, the revision runs all the same, and it is retried.
    async fn keep_good(&self, name: &OsStr, stamp: &O::Stamp, entry: &mut Entry<O::Stamp>, revision: &Revision) {
        let Err(error) = self.loads.keep_good(name, stamp, &revision.digest).await else { return };
        let error = format!("{error:#}");
        if entry.not_kept.is_new(error.clone()) {
            tracing::warn!(
                plugin = &*revision.plugin,
                tenant = self.id.owner.tenant(),
                error,
                "cannot keep this version in the state directory"
            );
        }
        entry.plan_retry(O::RETRY, Duration::ZERO);
    }

    fn start(&self, name: &OsStr, entry: &mut Entry<O::Stamp>, new: Installed, message: &str) -> anyhow::Result<()> {
        let staged = entry.candidate.as_ref().and_then(|candidate| self.staged(name, candidate, &new));
        self.loads.destination.plugins.install_with_candidate(new.revision.clone(), staged, self.provider(name))?;
        self.log_load(name, &new, message);
        entry.running = Some(new);
        Ok(())
    }

    fn log_load(&self, name: &OsStr, Installed { revision, image }: &Installed, message: &str) {
        let (plugin, tenant) = (&*revision.plugin, self.id.owner.tenant());
        self.loads.destination.metrics.count_load(&self.id.owner, "loaded");
        tracing::info!(
            plugin,
            tenant,
            version = revision.manifest.version.to_string(),
            digest = &revision.digest[..12],
            file = self.loads.origin.label(name),
            image = image.as_ref().map(|image| image.reference.to_string()),
            "{message}"
        );
        for warning in &revision.manifest.warnings {
            tracing::warn!(plugin, tenant, warning, "plugin warns");
        }
    }

    fn refuse(&self, name: &OsStr, entry: &mut Entry<O::Stamp>, mut problem: Problem) {
        if entry.retry_at.is_some() {
            problem.error += "; it will be tried again";
        }
        if entry.problem.is_new(problem.clone()) {
            self.loads.destination.metrics.count_load(&self.id.owner, "refused");
            tracing::error!(
                file = self.loads.origin.label(name),
                tenant = self.id.owner.tenant(),
                error = problem.error,
                still_running = entry.running_version(),
                "plugin {} refused",
                <&str>::from(O::KIND)
            );
        }
    }

    fn report_origin(&mut self, error: String) {
        if self.problem.is_new(error.clone()) {
            let (place, tenant) = (&self.id.location, self.id.owner.tenant());
            match O::KIND {
                RefusedKind::Object => tracing::error!(place, tenant, error, "plugin namespace has a problem"),
                _ => tracing::error!(directory = place, tenant, error, "plugin directory has a problem"),
            }
        }
    }

    fn is_loading_any(&self, names: &BTreeSet<OsString>) -> bool {
        names.iter().filter_map(|name| self.entries.get(name)).any(Entry::is_pending)
    }

    async fn tidy_store(&self) {
        let running = || self.entries.values().flat_map(|entry| entry.running.iter().chain(&entry.candidate));
        let digests = running().map(|running| running.revision.digest.clone()).collect();
        let unstarted = self.entries.values().filter(|entry| entry.is_unstarted());
        self.loads.origin.store().tidy(self.established.clone(), digests, unstarted.count()).await;
        self.loads.origin.tidy(running().filter_map(|running| running.image.clone()).collect()).await;
    }

    /// Tells `status` and the origin what is refused, and what is being loaded.
    fn publish(&self) {
        let origin = &self.loads.origin;
        let refusal =
            |file, error: &String, still_running| Refusal { kind: O::KIND, file, error: error.clone(), still_running };
        let mut refusals =
            Vec::from_iter(self.problem.current().map(|error| refusal(self.id.location.clone(), error, None)));
        let mut loading = Vec::new();
        for (name, entry) in &self.entries {
            if let Some(problem) = entry.problem.current() {
                refusals.push(refusal(origin.label(name), &problem.error, entry.running_version()));
            }
            if entry.is_pending() {
                let waiting = || Arc::new(LoadProgress::new(origin.label(name)));
                loading.push(entry.load.as_ref().map_or_else(waiting, |load| load.progress.clone()));
            }
        }
        let is_absent = |name: &&OsString| self.entries.get(*name).is_some_and(|entry| entry.running.is_none());
        let absent = self.established.iter().filter(|_| O::KIND == RefusedKind::Object).filter(is_absent);
        let absent = absent.map(|name| name.display().to_string()).collect();
        let status = OriginStatus { is_listed: true, refusals, loading, starting: self.starting(), absent };
        self.loads.destination.plugins.set_status(&self.id, status);
        origin.report(self.entries.iter().map(|(name, entry)| (name.clone(), entry.state())).collect());
    }

    fn provider(&self, name: &OsStr) -> Provider {
        Provider { origin: self.id.clone(), label: self.loads.origin.label(name) }
    }
}

/// Fails unless a Plugin object has the name of its plugin. A file may have any name.
fn check_name(name: &OsStr, Installed { revision, image }: &Installed) -> anyhow::Result<()> {
    let own = &revision.manifest.name;
    ensure!(image.is_none() || name == own.as_str(), "its image holds the plugin {own}: give the object that name");
    Ok(())
}
