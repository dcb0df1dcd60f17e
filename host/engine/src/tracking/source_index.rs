//! The sources of all plugins, by the watch that feeds them and by the controller that they belong to.

use std::sync::Arc;

use foldhash::HashMap;
use oarlock_kube::cache::StoreId;

use super::key::{ControllerId, Key};
use super::source::Source;
use super::stage::{KeySources, Stage};
use crate::rollout::Attempt;

#[derive(Default)]
pub struct Sources {
    pub by_store: HashMap<StoreId, Vec<Arc<Source>>>,
    by_controller: HashMap<Arc<ControllerId>, Vec<Arc<Source>>>,
    /// Those of the plugins that are being rolled out, by their IDs.
    pub stages: HashMap<Arc<str>, Arc<Stage>>,
}

impl Sources {
    pub fn new(sources: &[Arc<Source>], stages: Vec<Stage>) -> Self {
        let stages = stages.into_iter().map(|stage| (stage.candidate.revision.plugin.clone(), Arc::new(stage)));
        let mut indexed = Self { stages: stages.collect(), ..Self::default() };
        for source in sources {
            indexed.by_store.entry(source.watch.id).or_default().push(source.clone());
            indexed.by_controller.entry(source.controller.clone()).or_default().push(source.clone());
        }
        indexed
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.by_controller.values().flatten()
    }

    pub fn contains(&self, source: &Arc<Source>) -> bool {
        self.by_controller.get(&source.controller).into_iter().flatten().any(|held| Arc::ptr_eq(held, source))
    }

    fn covering<'a>(&'a self, key: &Key) -> impl Iterator<Item = &'a Arc<Source>> {
        let of_controller = self.by_controller.get(&key.controller).into_iter().flatten();
        of_controller.filter(|source| source.watch.spec.covers(&key.name))
    }

    /// The key's stable source, or else its candidate's.
    pub fn of_key(&self, key: &Key) -> Option<&Arc<Source>> {
        self.covering(key).min_by_key(|source| source.is_candidate)
    }

    pub fn all_of_key(&self, key: &Key) -> KeySources {
        let find = |is_candidate| self.covering(key).find(|source| source.is_candidate == is_candidate).cloned();
        let candidate = self.stages.get(key.plugin()).and_then(|stage| Some((find(true)?, stage.clone())));
        KeySources { stable: find(false), candidate }
    }

    /// Whether this attempt is the plugin's rollout.
    pub fn is_staged(&self, plugin: &str, attempt: &Arc<Attempt>) -> bool {
        self.stages.get(plugin).is_some_and(|stage| Arc::ptr_eq(&stage.candidate.attempt, attempt))
    }
}
