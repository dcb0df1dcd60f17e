//! The plugins that run now, and who provides each.
//!
//! Names are given out here and not by each origin of plugins, so that two origins cannot both claim one.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::bail;
use oarlock_common::Owner;
use tokio::sync::watch;

use super::candidate::Candidate;
use super::load_progress::LoadProgress;
use super::origin_status::{OriginStatus, Precedence, Refusal, RefusedKind};
use super::revision::Revision;
use crate::rollout::Plan;

/// A place that plugins come from, such as one tenant's directory.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OriginId {
    pub owner: Owner,
    pub location: String,
}

/// The entry of an origin that provides a plugin, such as one file.
#[derive(Clone, PartialEq)]
pub struct Provider {
    pub origin: OriginId,
    /// The entry as messages name it.
    pub label: String,
}

/// A plugin, which lasts across its revisions for as long as something provides it.
pub struct Plugin {
    /// The revision that new reconciles use. Those under way keep the one that they started with.
    current: Arc<Revision>,
    candidate: Option<Arc<Candidate>>,
    provider: Provider,
    /// Set once its provider has gone. It runs on for a moment, so that a renamed file can take it over.
    is_released: bool,
}

/// A revision that is being rolled out, and the keys that it is to run.
pub(crate) type Staged = (Arc<Revision>, Plan);

impl Plugin {
    /// Returns whether anything has changed. A candidate that goes, and has not become the current one, is withdrawn.
    fn set_candidate(&mut self, staged: Option<Staged>) -> bool {
        let old = self.candidate.take();
        let is_same = |old: &&Arc<Candidate>| {
            staged.as_ref().is_some_and(|(revision, plan)| Arc::ptr_eq(revision, &old.revision) && *plan == old.plan)
        };
        if old.as_ref().filter(is_same).is_some() || (old.is_none() && staged.is_none()) {
            self.candidate = old;
            return false;
        }
        let attempt = match old {
            Some(old) if staged.as_ref().is_some_and(|(_, plan)| plan.attempt == old.plan.attempt) => {
                old.attempt.clone()
            }
            Some(old) if old.revision.digest != self.current.digest => {
                old.attempt.withdraw();
                Arc::default()
            }
            _ => Arc::default(),
        };
        self.candidate = staged.map(|(revision, plan)| Arc::new(Candidate { revision, plan, attempt }));
        true
    }
}

#[derive(Default)]
pub struct LoadedPlugins {
    by_id: watch::Sender<BTreeMap<Arc<str>, Plugin>>,
    origins: watch::Sender<BTreeMap<OriginId, OriginStatus>>,
}

impl LoadedPlugins {
    /// The current revision of the plugin with this ID.
    pub fn current(&self, id: &str) -> Option<Arc<Revision>> {
        self.by_id.borrow().get(id).map(|plugin| plugin.current.clone())
    }

    pub(crate) fn candidate(&self, id: &str) -> Option<Arc<Candidate>> {
        self.by_id.borrow().get(id)?.candidate.clone()
    }

    /// Each plugin's current revision, with its candidate.
    pub(crate) fn with_candidates(&self) -> Vec<(Arc<Revision>, Option<Arc<Candidate>>)> {
        self.by_id.borrow().values().map(|plugin| (plugin.current.clone(), plugin.candidate.clone())).collect()
    }

    /// Starts, changes or stops the rollout of a provider's plugin.
    pub(crate) fn set_candidate(&self, id: &str, provider: &Provider, staged: Option<Staged>) {
        self.by_id.send_if_modified(|by_id| {
            by_id.get_mut(id).filter(|plugin| plugin.provider == *provider).is_some_and(|it| it.set_candidate(staged))
        });
    }

    /// Each plugin's current revision, sorted by plugin.
    pub fn revisions(&self) -> Vec<Arc<Revision>> {
        self.by_id.borrow().values().map(|plugin| plugin.current.clone()).collect()
    }

    /// Signals each plugin that comes or goes, and each new revision.
    pub fn changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.by_id.subscribe()
    }

    /// Fails if something else provides the plugin with this ID.
    pub fn check_name_is_free(&self, id: &str, provider: &Provider) -> anyhow::Result<()> {
        check_takeover(self.by_id.borrow().get(id), provider)
    }

    /// Makes a revision its plugin's current one. A plugin that the provider gave under another name is released.
    pub fn install(&self, revision: Arc<Revision>, provider: Provider) -> anyhow::Result<()> {
        self.install_with_candidate(revision, None, provider)
    }

    /// Both come in one step, so that no key of the candidate runs in the other revision first.
    pub(crate) fn install_with_candidate(
        &self,
        revision: Arc<Revision>,
        staged: Option<Staged>,
        provider: Provider,
    ) -> anyhow::Result<()> {
        let mut result = Ok(());
        self.by_id.send_if_modified(|by_id| {
            result = check_takeover(by_id.get(&revision.plugin), &provider);
            if result.is_err() {
                return false;
            }
            for plugin in by_id.values_mut().filter(|plugin| plugin.provider == provider) {
                plugin.is_released = true;
            }
            let candidate = by_id.remove(&revision.plugin).and_then(|old| old.candidate);
            let mut plugin = Plugin { current: revision, candidate, provider, is_released: false };
            plugin.set_candidate(staged);
            by_id.insert(plugin.current.plugin.clone(), plugin);
            true
        });
        result
    }

    /// Frees the names of the plugins whose provider has gone. They run until [`Self::stop_released`].
    pub fn release(&self, is_gone: impl Fn(&Provider) -> bool) {
        self.by_id.send_if_modified(|by_id| {
            for plugin in by_id.values_mut().filter(|plugin| is_gone(&plugin.provider)) {
                plugin.is_released = true;
            }
            false
        });
    }

    /// Stops an origin's released plugins, which nothing has taken over.
    pub fn stop_released(&self, origin: &OriginId) {
        self.by_id.send_if_modified(|by_id| {
            let is_over = |_: &Arc<str>, plugin: &mut Plugin| plugin.is_released && plugin.provider.origin == *origin;
            let stopped: Vec<_> = by_id.extract_if(.., is_over).collect();
            for (id, _) in &stopped {
                tracing::info!(plugin = &**id, tenant = origin.owner.tenant(), "plugin stopped");
            }
            !stopped.is_empty()
        });
    }

    /// Stops all of an origin's plugins, and forgets its refusals.
    pub fn remove_origin(&self, origin: &OriginId) {
        self.release(|provider| provider.origin == *origin);
        self.stop_released(origin);
        self.origins.send_modify(|origins| drop(origins.remove(origin)));
    }

    pub fn set_status(&self, origin: &OriginId, status: OriginStatus) {
        self.origins.send_if_modified(|origins| {
            let starting = status.starting;
            origins.insert(origin.clone(), status).is_none_or(|old| old.starting != starting)
        });
    }

    /// The first in line among the entries that an owner's other origins are about to start.
    pub fn starting_beside(&self, origin: &OriginId) -> Option<Precedence> {
        let origins = self.origins.borrow();
        let others = origins.iter().filter(|(other, _)| other.owner == origin.owner && *other != origin);
        others.filter_map(|(_, status)| status.starting).min()
    }

    /// Signals when [`starting_beside`](Self::starting_beside) may have changed.
    pub fn starting_changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.origins.subscribe()
    }

    pub fn loading(&self) -> Vec<Arc<LoadProgress>> {
        self.origins.borrow().values().flat_map(|status| &status.loading).cloned().collect()
    }

    /// Whether each of an owner's entries has been found and tried, so that no plugin of theirs is still to come.
    pub fn is_complete(&self, owner: &Owner) -> bool {
        let origins = self.origins.borrow();
        let mut own = origins.iter().filter(|(origin, _)| origin.owner == *owner).peekable();
        own.peek().is_some() && own.all(|(_, status)| status.is_listed && status.loading.is_empty())
    }

    /// One of an owner's files, directories or objects that is refused, and of which no earlier version runs.
    ///
    /// A namespace that cannot be watched does not count, because directories must work without the CRD or the rights.
    pub fn missing_of(&self, owner: &Owner) -> Option<String> {
        let origins = self.origins.borrow();
        origins.iter().filter(|(origin, _)| origin.owner == *owner).find_map(|(origin, status)| {
            let is_namespace =
                |refusal: &Refusal| refusal.kind == RefusedKind::Object && refusal.file == origin.location;
            let missing =
                status.refusals.iter().find(|refusal| refusal.still_running.is_none() && !is_namespace(refusal));
            missing.map(|refusal| refusal.file.clone())
        })
    }

    /// The names of an owner's plugins that should run here and do not.
    pub fn absent(&self, owner: &Owner) -> Vec<String> {
        let origins = self.origins.borrow();
        origins
            .iter()
            .filter(|(origin, _)| origin.owner == *owner)
            .flat_map(|(_, status)| status.absent.clone())
            .collect()
    }

    pub fn refusals(&self) -> Vec<(Owner, Refusal)> {
        let origins = self.origins.borrow();
        let each =
            origins.iter().flat_map(|(origin, status)| status.refusals.iter().map(|refusal| (&origin.owner, refusal)));
        each.map(|(owner, refusal)| (owner.clone(), refusal.clone())).collect()
    }
}

fn check_takeover(existing: Option<&Plugin>, provider: &Provider) -> anyhow::Result<()> {
    match existing {
        Some(Plugin { current, provider: other, is_released: false, .. }) if other != provider => {
            bail!(
                "{} already provides the plugin {}: remove one of the two, or rename one plugin",
                other.label,
                current.plugin
            )
        }
        _ => Ok(()),
    }
}
