//! Where keys come from.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_common::{ClusterName, Error, Quota};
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
    /// The manifest's `memberField`. It is set only where it matters: on the hub, with more than one shard.
    pub member_field: Option<FieldPath>,
    pub wake_on: WakeOn,
    /// Whether its keys are also given their objects as those were before they changed.
    pub gives_previous: bool,
    /// What its keys count against.
    pub key_quota: Quota,
    /// Set while some of its objects are no keys, because that quota had no room for them.
    pub overflow: Mutex<Option<Error>>,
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
}

impl Source {
    /// The shard of a key. A member's keys stay together, with the hub keys that name it. Other hub keys spread by
    /// name, unless they may enqueue each other.
    pub fn shard(&self, name: &ObjectName, object: Option<&Object>) -> Shard {
        if self.shards.count == 1 {
            return Shards::FIRST;
        }
        if let ClusterName::Member(member) = &self.controller.flow.cluster {
            return self.shards.of(member);
        }
        if self.revision.manifest.has_controllers() {
            return self.shards.of(&self.revision.plugin);
        }
        let named_member = self.member_field.as_ref().and_then(|field| first_value(object?, field));
        match named_member {
            Some(member) if !member.is_empty() => self.shards.of(&member),
            _ => self.shards.of(&name.to_string()),
        }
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
        let event = match (old, new) {
            (None, None) => return None,
            (_, Some(_)) if !self.wake_on.object => return None,
            (None, Some(_)) => return Some(Judgement { event: KeyEvent::Entered, left_shard: None, previous: None }),
            (Some(_), None) => KeyEvent::Left,
            (Some(old), Some(new)) => {
                let selection = &self.retain.selection;
                let is_changed = self.fields.sees_change(old, new)
                    || selection.matches_unpacked(old) != selection.matches_unpacked(new)
                    || self
                        .member_field
                        .as_ref()
                        .is_some_and(|field| first_value(old.object, field) != first_value(new.object, field));
                if !is_changed {
                    return None;
                }
                KeyEvent::Changed
            }
        };
        let old_shard = self.member_field.as_ref().map(|_| self.shard(name, old_object));
        let left_shard = old_shard.filter(|&shard| event == KeyEvent::Left || self.shard(name, new_object) != shard);
        let previous = versions.old.as_mut().filter(|_| self.gives_previous).map(|old| self.fields.of_unpacked(old));
        Some(Judgement { event, left_shard, previous: previous.map(String::into_bytes) })
    }
}
