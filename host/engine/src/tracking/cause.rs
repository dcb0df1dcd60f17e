//! Why a key was woken. `explain` shows it, and the loop detector follows it.

use std::fmt;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use oarlock_common::ClusterName;
use oarlock_kube::api::{ObjectName, Resource};
use oarlock_kube::cache::{Change, Store};
use oarlock_kube::clusters::ClusterId;

use super::dependency::Dependency;

/// One version of one object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectVersion {
    pub cluster: ClusterId,
    /// A hash of its group and plural. A child often has the name of its parent.
    pub kind: u64,
    pub name: ObjectName,
    /// The `resourceVersion`. Zero for a deletion, and wherever else it is not known.
    pub number: u64,
}

impl ObjectVersion {
    pub fn new(cluster: ClusterId, resource: &Resource, name: &ObjectName, number: u64) -> Self {
        let kind = FixedState::default().hash_one((resource.group(), resource.plural()));
        Self { cluster, kind, name: name.clone(), number }
    }

    /// Whether both are versions of one object.
    pub fn is_of_same_object(&self, other: &Self) -> bool {
        self.cluster == other.cluster && self.kind == other.kind && self.name == other.name
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// A watch event. `event` is the word for it: created, changed or deleted.
    Object { version: ObjectVersion, resource: Resource, cluster: ClusterName, event: &'static str },
    /// Something else that the key depended on has changed.
    Dependency(Dependency),
    /// The host woke it, for the reason given in words.
    Other(&'static str),
}

impl Cause {
    /// The cause for a watch event. With `always_wakes` it has no version, so that no key takes it for its own write.
    pub fn of_change(store: &Store, change: &Change, always_wakes: bool) -> Self {
        let number = match change.new {
            Some(object) if !always_wakes => object.version,
            _ => 0,
        };
        Self::Object {
            version: ObjectVersion::new(store.cluster.id, &store.resource, change.name, number),
            resource: store.resource.clone(),
            cluster: store.cluster.name.clone(),
            event: match (change.old, change.new) {
                (None, _) => "created",
                (_, None) => "deleted",
                _ => "changed",
            },
        }
    }

    pub fn version(&self) -> Option<&ObjectVersion> {
        if let Self::Object { version, .. } = self { Some(version) } else { None }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object { version: ObjectVersion { name, number, .. }, resource, cluster, event } => {
                write!(f, "{resource} {name} on {cluster} was {event}")?;
                if *number > 0 { write!(f, " (version {number})") } else { Ok(()) }
            }
            Self::Dependency(dependency) => write!(f, "a change in {dependency}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}
