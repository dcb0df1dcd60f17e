//! Taking turns: between tenants, then their plugins, then those plugins' clusters.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

/// Whose turn a key takes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    pub tenant: Arc<str>,
    pub plugin: Arc<str>,
    pub cluster: Arc<str>,
}

/// A set of keys that may have only so many running at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Tenant(Arc<str>),
    Plugin(Arc<str>),
    /// One tenant's keys on one cluster. No tenant can fill another's places.
    Cluster {
        tenant: Arc<str>,
        name: Arc<str>,
    },
    PluginOnCluster {
        plugin: Arc<str>,
        cluster: Arc<str>,
    },
}

impl Lane {
    pub fn groups(&self) -> [Group; 4] {
        let cluster = Group::Cluster { tenant: self.tenant.clone(), name: self.cluster.clone() };
        let both = Group::PluginOnCluster { plugin: self.plugin.clone(), cluster: self.cluster.clone() };
        [Group::Tenant(self.tenant.clone()), Group::Plugin(self.plugin.clone()), cluster, both]
    }
}

/// A tree of round robins with queues as leaves. Empty branches are dropped.
pub struct Turns<T> {
    order: VecDeque<Group>,
    branches: HashMap<Group, Turns<T>>,
    items: VecDeque<T>,
}

impl<T> Default for Turns<T> {
    fn default() -> Self {
        Self { order: VecDeque::new(), branches: HashMap::default(), items: VecDeque::new() }
    }
}

impl<T> Turns<T> {
    pub fn push(&mut self, path: &[Group], item: T) {
        let Some((group, rest)) = path.split_first() else { return self.items.push_back(item) };
        let branch = self.branches.entry(group.clone()).or_insert_with(|| {
            self.order.push_back(group.clone());
            Self::default()
        });
        branch.push(rest, item);
    }

    /// The next item whose groups all have room.
    pub fn pop(&mut self, has_room: &impl Fn(&Group) -> bool) -> Option<T> {
        if let Some(item) = self.items.pop_front() {
            return Some(item);
        }
        let (position, item) = self
            .order
            .iter()
            .enumerate()
            .filter(|(_, group)| has_room(group))
            .find_map(|(position, group)| Some((position, self.branches.get_mut(group)?.pop(has_room)?)))?;
        let group = self.order.remove(position)?;
        if self.branches[&group].is_empty() {
            self.branches.remove(&group);
        } else {
            self.order.push_back(group);
        }
        Some(item)
    }

    fn is_empty(&self) -> bool {
        self.items.is_empty() && self.order.is_empty()
    }
}
