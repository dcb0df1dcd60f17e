//! Why a key was woken.

use std::fmt;
use std::sync::Arc;

use super::{Topic, Version};
use crate::api::Resource;
use crate::cache::{Change, Store};
use crate::clusters::display_name;

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Object { version: Version, resource: Resource, cluster: Arc<str>, event: &'static str },
    Topic(Topic),
    Other(&'static str),
}

impl Cause {
    /// `is_exact` is false where the key must not take the version for one that it wrote itself.
    pub fn of_change(store: &Store, change: &Change, is_exact: bool) -> Self {
        let number = change.new.filter(|_| is_exact).map_or(0, |object| object.version);
        Self::Object {
            version: Version { cluster: store.cluster.id, name: change.name.clone(), number },
            resource: store.resource.clone(),
            cluster: store.cluster.name.clone(),
            event: match (change.old, change.new) {
                (None, _) => "created",
                (_, None) => "deleted",
                _ => "changed",
            },
        }
    }

    pub fn version(&self) -> Option<&Version> {
        if let Self::Object { version, .. } = self { Some(version) } else { None }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object { version: Version { name, number, .. }, resource, cluster, event } => {
                write!(f, "{resource} {name} on {} was {event}", display_name(cluster))?;
                if *number > 0 { write!(f, " (version {number})") } else { Ok(()) }
            }
            Self::Topic(topic) => write!(f, "a change in {topic}"),
            Self::Other(text) => f.write_str(text),
        }
    }
}
