//! Where keys come from.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_common::{ClusterName, Error, Pacer, Quota};
use oarlock_kube::api::field_values::first_value;
use oarlock_kube::api::{FieldPath, Object, ObjectName, Projection};
use oarlock_kube::cache::{RetainFilter, Watch};
use parking_lot::Mutex;

use super::change_matcher::Versions;
use super::key::{ControllerId, Key};
use super::key_state::KEY_BYTES;
use crate::manifest::WakeOn;
use crate::plugins::Revision;
use crate::replicas::{Shard, Shards};

/// How many objects a scan takes from a store at a time.
const SCAN_BATCH: usize = 64;

/// The objects in one watch that a plugin reconciles, like the source of a controller's `For`.
pub struct Source {
    pub controller: Arc<ControllerId>,
    /// The revision whose manifest this source follows, which is the one that runs its keys.
    pub revision: Arc<Revision>,
    pub watch: Arc<Watch>,
    /// Which of the watch's objects are keys.
    pub retain: RetainFilter,
    /// Which of their fields the plugin is given.
    pub fields: Projection,
    /// Set while the member drains, if the plugin has finalizers. No object is then selected.
    pub is_draining: bool,
    pub shards: Arc<Shards>,
    pub sharding: Sharding,
    /// The manifest's `memberField`.
    pub member_field: Option<FieldPath>,
    /// Whether its revision is being rolled out, and so runs only some of its keys.
    pub is_candidate: bool,
    pub wake_on: WakeOn,
    /// Whether its keys are also given their objects as those were before they changed.
    pub gives_previous: bool,
    /// What its keys count against.
    pub key_quota: Quota,
    /// Set while some of its objects are no keys, because that quota had no room for them.
    pub overflow: Mutex<Option<Error>>,
}

/// What decides the shard of a key on the hub.
#[derive(Clone)]
pub enum Sharding {
    Name,
    /// The keys stay together, because they may enqueue each other.
    Plugin,
    /// The member that this field names.
    Member(FieldPath),
}

/// Goes through a source's objects. It holds the store's lock only to take the next few.
pub struct Scan<'a> {
    source: &'a Source,
    batch: std::vec::IntoIter<Arc<Object>>,
    last: Option<ObjectName>,
    pacer: Pacer,
}

impl Scan<'_> {
    /// The next object that is a key.
    pub async fn next(&mut self) -> Option<Arc<Object>> {
        let Source { watch, retain, .. } = self.source;
        loop {
            if self.batch.len() == 0 {
                let batch = Vec::from_iter(watch.read().objects_after(self.last.as_ref()).take(SCAN_BATCH).cloned());
                self.last = Some(batch.last()?.name.clone());
                self.batch = batch.into_iter();
            }
            let object = self.batch.next()?;
            self.pacer.spend(retain.selection.cost(&object)).await;
            if retain.matches(&object) {
                return Some(object);
            }
        }
    }
}

/// Which of a source's keys to queue.
pub enum WantedKeys {
    All,
    InShards(BTreeSet<Shard>),
    /// Those for which the quota had no room.
    LeftOut,
}

/// What a change of an object means for its key in one source.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyEvent {
    Entered,
    /// The plugin would be handed something else than before.
    Changed,
    Left,
}

/// What a change of an object means for its key.
pub(super) struct Judgement {
    pub event: KeyEvent,
    /// The shard that the key leaves, if it does.
    pub left_shard: Option<Shard>,
    /// The JSON of the object before the change, if it was a key then and the source gives that.
    pub previous: Option<Vec<u8>>,
    /// Whether the key is to be told of that. It is not while another version's source has the key.
    pub gives_previous: bool,
}

impl Source {
    /// The shard of a key. A member's keys stay together, with the hub keys that name it.
    pub fn shard(&self, name: &ObjectName, object: Option<&Object>) -> Shard {
        if self.shards.count == 1 {
            return Shards::FIRST;
        }
        if let ClusterName::Member(member) = &self.controller.flow.cluster {
            return self.shards.of(member);
        }
        let named_member = match &self.sharding {
            Sharding::Plugin => return self.shards.of(&self.revision.plugin),
            Sharding::Member(field) => object.and_then(|object| first_value(object, field)),
            Sharding::Name => None,
        };
        match named_member {
            Some(member) if !member.is_empty() => self.shards.of(&member),
            _ => self.shards.of(&name.to_string()),
        }
    }

    /// The field on which a key's shard depends, if there is one.
    fn sharding_field(&self) -> Option<&FieldPath> {
        let spreads_over_shards = self.shards.count > 1 && self.controller.flow.cluster.is_hub();
        match &self.sharding {
            Sharding::Member(field) if spreads_over_shards => Some(field),
            _ => None,
        }
    }

    pub fn scan(&self) -> Scan<'_> {
        Scan { source: self, batch: Vec::new().into_iter(), last: None, pacer: self.watch.spec.pacer() }
    }

    /// Whether the plugin is to keep an object that is a key in order, and not to clean up after it.
    pub fn selects(&self, object: &Object) -> bool {
        !self.is_draining && self.retain.selection.matches(object)
    }

    /// Why objects do not become keys, although the watch may be in order.
    pub fn problem(&self) -> Option<Error> {
        self.overflow.lock().clone().or_else(|| self.scope_problem())
    }

    /// The error if discovery has shown that the kind has no namespaces, while this source is limited to one.
    pub fn scope_problem(&self) -> Option<Error> {
        let kind = &self.controller.kind;
        let is_cluster_scoped = self.watch.cluster.is_known_cluster_scoped(&self.watch.resource);
        (is_cluster_scoped && !self.watch.spec.namespace.is_empty()).then(|| {
            Error::not_granted(format!(
                "{kind} is cluster-scoped, and the plugin is limited to namespaces by --namespace, its configuration or its manifest"
            ))
        })
    }

    pub fn has_room_for_keys(&self) -> bool {
        self.key_quota.free() >= KEY_BYTES
    }

    pub fn key(&self, name: &ObjectName) -> Key {
        Key { controller: self.controller.clone(), name: name.clone() }
    }

    /// What a change means for the object's key, if anything.
    pub(super) fn judge(&self, name: &ObjectName, versions: &mut Versions) -> Option<Judgement> {
        let [old, new] = versions.passing(|object| self.retain.matches_unpacked(object));
        let [old_object, new_object] = [&old, &new].map(|version| version.as_ref().map(|version| version.object));
        let gives_previous = self.gives_previous;
        let event = match (old, new) {
            (None, None) => return None,
            (_, Some(_)) if !self.wake_on.object => return None,
            (None, Some(_)) => {
                return Some(Judgement { event: KeyEvent::Entered, left_shard: None, previous: None, gives_previous });
            }
            (Some(_), None) => KeyEvent::Left,
            (Some(old), Some(new)) => {
                let selection = &self.retain.selection;
                let is_changed = self.fields.sees_change(old, new)
                    || selection.matches_unpacked(old) != selection.matches_unpacked(new)
                    || self
                        .sharding_field()
                        .is_some_and(|field| first_value(old.object, field) != first_value(new.object, field));
                if !is_changed {
                    return None;
                }
                KeyEvent::Changed
            }
        };
        let old_shard = self.sharding_field().map(|_| self.shard(name, old_object));
        let left_shard = old_shard.filter(|&shard| event == KeyEvent::Left || self.shard(name, new_object) != shard);
        let previous = versions.old.as_mut().filter(|_| self.gives_previous).map(|old| self.fields.of_unpacked(old));
        Some(Judgement { event, left_shard, previous: previous.map(String::into_bytes), gives_previous })
    }
}
