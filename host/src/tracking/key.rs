//! The unit of work, and where keys come from.

use std::fmt;
use std::sync::Arc;

use crate::api::{FieldPath, Object, ObjectName, Projection};
use crate::cache::{Keep, Watch};
use crate::clusters::{ClusterId, HUB, display_name};
use crate::plugins::Plugin;
use crate::replicas::{Shard, Shards};
use crate::scheduler::{Lane, Work};

/// A plugin, a cluster and a kind.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub lane: Lane,
    /// When a member's name comes to mean another server, its keys start over, and none looks deleted.
    pub cluster: ClusterId,
    /// Without the API version, so that a key stays the same when a new plugin version changes that.
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub origin: Arc<Origin>,
    pub name: ObjectName,
}

impl Key {
    pub fn plugin(&self) -> &str {
        &self.origin.lane.plugin
    }

    pub fn cluster_label(&self) -> &str {
        display_name(&self.origin.lane.cluster)
    }
}

impl Work for Key {
    fn lane(&self) -> &Lane {
        &self.origin.lane
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.origin.kind, self.name)
    }
}

/// Logs a line that names the plugin, the cluster and the key.
macro_rules! log_key {
    ($level:ident, $key:expr, $($rest:tt)*) => {
        tracing::$level!(plugin = $key.plugin(), cluster = $key.cluster_label(), key = %$key, $($rest)*)
    };
}
pub(crate) use log_key;

/// The objects in one watch that a plugin reconciles.
pub struct Source {
    pub origin: Arc<Origin>,
    /// The version whose manifest this source follows, which is the one that runs its keys.
    pub plugin: Arc<Plugin>,
    pub watch: Arc<Watch>,
    pub keep: Keep,
    pub fields: Projection,
    pub shards: Arc<Shards>,
    /// Set only where it matters: on the hub, with more than one shard.
    pub member_field: Option<FieldPath>,
}

impl Source {
    /// A member's keys stay together, with the hub keys that name it. Other hub keys spread by name.
    pub fn shard(&self, name: &ObjectName, object: Option<&Object>) -> Shard {
        let named = self.member_field.as_ref().zip(object).and_then(|(field, object)| object.field(field));
        match (&*self.origin.lane.cluster, named.as_deref()) {
            _ if self.shards.count == 1 => Shards::FIRST,
            (HUB, None | Some("")) => self.shards.of(&name.to_string()),
            (HUB, Some(member)) | (member, _) => self.shards.of(member),
        }
    }

    pub fn key(&self, name: &ObjectName) -> Key {
        Key { origin: self.origin.clone(), name: name.clone() }
    }

    /// Whether the plugin would be handed something else for the new version than for the old.
    pub fn sees_change(&self, old: &Object, new: &Object) -> bool {
        self.fields.sees_change(old, new)
            || self.keep.selection.matches(old) != self.keep.selection.matches(new)
            || self.member_field.as_ref().is_some_and(|field| old.field(field) != new.field(field))
    }
}
