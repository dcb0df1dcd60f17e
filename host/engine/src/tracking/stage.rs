//! Decides which version runs a key while its plugin is rolled out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use oarlock_common::ClusterName;
use oarlock_kube::api::field_values::first_value;
use oarlock_kube::api::{Object, ObjectName};
use oarlock_kube::cache::WatchStatus;

use super::source::Source;
use crate::plugins::Candidate;
use crate::replicas::Shard;
use crate::rollout::KeyFacts;

/// A plugin's candidate, with the members that its steps can select.
pub struct Stage {
    pub candidate: Arc<Candidate>,
    /// Their labels, by their names.
    pub members: HashMap<Arc<str>, BTreeMap<String, String>>,
    /// The shards and the members for which its sources were opened.
    pub held: Vec<Shard>,
    pub connected: HashSet<Arc<str>>,
    /// A source that could not be opened, in words.
    pub refused: Option<String>,
}

/// The sources that cover one key. Outside a rollout, there is only the stable one.
#[derive(Clone, Default)]
pub struct KeySources {
    pub stable: Option<Arc<Source>>,
    pub candidate: Option<(Arc<Source>, Arc<Stage>)>,
}

impl Stage {
    /// The member that a key is on, or that its object names in the `memberField`.
    pub fn member_of(&self, source: &Source, object: Option<&Object>) -> Option<&Arc<str>> {
        let found = match &source.controller.flow.cluster {
            ClusterName::Member(member) => self.members.get_key_value(member),
            ClusterName::Hub => self.members.get_key_value(&*first_value(object?, source.member_field.as_ref()?)?),
        };
        found.map(|(name, _)| name)
    }

    pub fn facts<'a>(&'a self, source: &'a Source, name: &'a ObjectName, object: Option<&'a Object>) -> KeyFacts<'a> {
        KeyFacts {
            cluster: source.controller.flow.cluster.label(),
            kind: &source.controller.kind,
            name,
            member_labels: self.member_of(source, object).and_then(|member| self.members.get(member)),
            object,
        }
    }
}

impl KeySources {
    /// The stable source, or else the candidate's. Both put a key into the same shard.
    pub fn any(&self) -> Option<&Arc<Source>> {
        self.stable.as_ref().or(self.candidate.as_ref().map(|(source, _)| source))
    }

    /// The key's object in the cache. A watch of Secrets holds only those that its own version selects.
    pub fn object(&self, name: &ObjectName) -> Option<Arc<Object>> {
        let mut sources = self.stable.iter().chain(self.candidate.as_ref().map(|(source, _)| source));
        sources.find_map(|source| source.watch.read().get(name).cloned())
    }

    /// Whether the candidate runs the key. `has_run_it` says that it did so last time.
    ///
    /// The candidate must never be handed a key that only the stable version has: it would take that for deleted.
    pub fn goes_to_candidate(&self, name: &ObjectName, object: Option<&Object>, has_run_it: bool) -> bool {
        let Some((source, stage)) = &self.candidate else { return false };
        if stage.candidate.attempt.is_withdrawn() || self.has_only_stable_watch() {
            return false;
        }
        let is_included = || stage.candidate.plan.includes(&stage.facts(source, name, object));
        let is_key_of = |source: &Source| object.is_some_and(|object| source.retain.matches(object));
        if is_key_of(source) {
            is_included()
        } else if self.stable.as_deref().is_some_and(is_key_of) {
            false
        } else {
            // A controller's key need not stand for an object.
            has_run_it || (!source.controller.name.is_empty() && is_included())
        }
    }

    /// Whether the candidate needs a watch of its own for this kind, and that fails.
    fn has_only_stable_watch(&self) -> bool {
        self.stable.as_ref().zip(self.candidate.as_ref()).is_some_and(|(stable, (candidate, _))| {
            stable.watch.id != candidate.watch.id && matches!(candidate.watch.status(), WatchStatus::Failed(_))
        })
    }
}
