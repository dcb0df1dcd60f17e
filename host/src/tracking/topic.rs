//! What a key can depend on.

use std::sync::Arc;

use crate::api::{Projection, Selection};
use crate::cache::{Change, Slot, StoreId, Watch};
use crate::clusters::Member;
use crate::grant::{Grant, Place};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Objects(StoreId, Slot),
    /// A watch that could not answer has synced, or fails for another reason.
    Status(StoreId),
    /// A cluster's name means another server or none, or its labels changed.
    Identity(Arc<str>),
    /// Anything about one cluster, its health included.
    Cluster(Arc<str>),
    /// Anything about any member.
    Members,
    /// The member list became known.
    Registry,
    /// A cluster that was too slow answers again.
    Answering(Arc<str>),
    Settings(Arc<str>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub selection: Selection,
    pub fields: Projection,
}

/// Which changes to a topic matter to one read.
#[derive(Clone)]
pub enum Filter {
    Always,
    /// Holding the watch keeps it running. No query means the whole of every object.
    Objects(Arc<Watch>, Option<Arc<Query>>),
    /// Only members that the grant sees, so that a plugin is never woken by what it cannot read.
    Members(Arc<Grant>),
}

impl Filter {
    pub fn passes_change(&self, change: &Change) -> bool {
        let Self::Objects(_, Some(query)) = self else { return true };
        match [change.old, change.new].map(|object| object.filter(|object| query.selection.matches(object))) {
            [Some(old), Some(new)] => query.fields.sees_change(old, new),
            [old, new] => old.or(new).is_some(),
        }
    }

    pub fn passes_member(&self, versions: [Option<&Member>; 2]) -> bool {
        let Self::Members(grant) = self else { return true };
        versions.into_iter().flatten().any(|member| grant.sees(Place::Member(&member.labels)))
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Always, Self::Always) => true,
            (Self::Objects(a, first), Self::Objects(b, second)) => a.id == b.id && first == second,
            (Self::Members(a), Self::Members(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}
