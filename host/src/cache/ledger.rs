//! One writer's changes that the watches have not confirmed yet, laid over what they hold.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{Cache, Contents, MAX_LAG, Status, Store};
use crate::api::{Object, ObjectName, Resource};
use crate::clusters::ClusterId;

#[derive(Clone)]
pub enum Effect {
    Written(Arc<Object>),
    /// The UID. It never comes back, so hiding it is right for ever.
    Deleted(String),
    /// Only the server knows. The write may land until this time.
    Unknown(Instant),
}

#[derive(Clone)]
pub struct Pending {
    pub effect: Effect,
    /// The API version that a written object is in.
    pub resource: Resource,
    /// The latest version known under this name. A watch before it may show an object that is gone.
    floor: u64,
    at: Instant,
}

impl Pending {
    /// `earlier` is the entry that this one follows.
    pub fn new(effect: Effect, resource: &Resource, earlier: Option<&Self>) -> Self {
        let floor = match &effect {
            Effect::Written(object) => object.version,
            _ => earlier.map_or(0, |earlier| earlier.floor),
        };
        Self { effect, resource: resource.clone(), floor, at: Instant::now() }
    }

    /// Whether a reader of this API version has to ask the server.
    pub fn needs_server(&self, resource: &Resource, contents: &Contents) -> bool {
        let is_opaque = match &self.effect {
            Effect::Written(object) => self.resource != *resource && contents.version < object.version,
            Effect::Deleted(_) => false,
            Effect::Unknown(_) => true,
        };
        is_opaque && !self.is_older_than_list(contents)
    }

    /// What the writer must see in place of the store's object.
    pub fn view(&self, name: &ObjectName, contents: &Contents) -> Option<Arc<Object>> {
        let held = contents.get(name);
        match &self.effect {
            _ if self.is_older_than_list(contents) => held,
            Effect::Written(object) if contents.version < object.version || object.version == 0 => Some(object),
            Effect::Deleted(_) if contents.version < self.floor => None,
            Effect::Deleted(uid) => held.filter(|held| held.uid() != *uid),
            Effect::Written(_) | Effect::Unknown(_) => held,
        }
        .cloned()
    }

    fn is_older_than_list(&self, contents: &Contents) -> bool {
        let settled = if let Effect::Unknown(until) = self.effect { until } else { self.at };
        contents.listed.as_ref().is_some_and(|(listed, _)| *listed > settled)
    }

    /// Whether the object came and went between a watch's end and the next list, so that no event told of it.
    fn was_missed_by(&self, name: &ObjectName, store: &Store) -> bool {
        let contents = store.read();
        let was_stored = matches!(&self.effect, Effect::Written(object) if store.scope.keeps(object));
        was_stored && self.is_older_than_list(&contents) && contents.get(name).is_none()
    }

    fn is_confirmed_by(&self, name: &ObjectName, store: &Store) -> bool {
        let contents = store.read();
        let (is_old, held) = (self.at.elapsed() > MAX_LAG, contents.get(name));
        // A watch that has failed for this long lists again before it answers.
        (is_old && matches!(contents.status, Status::Failed(_)))
            || self.is_older_than_list(&contents)
            || match &self.effect {
                Effect::Written(object) if held.is_none() && !store.scope.keeps(object) => true,
                Effect::Written(object) => contents.version >= object.version && (object.version > 0 || is_old),
                Effect::Deleted(uid) => is_old && held.is_none_or(|held| held.uid() != *uid),
                Effect::Unknown(_) => is_old,
            }
    }
}

/// Lays pending changes over a sorted list from `contents`.
pub fn overlay(
    objects: Vec<Arc<Object>>,
    pending: &[(ObjectName, Pending)],
    contents: &Contents,
    is_selected: impl Fn(&Object) -> bool,
) -> Vec<Arc<Object>> {
    if pending.is_empty() {
        return objects;
    }
    let mut by_name: BTreeMap<_, _> = objects.into_iter().map(|object| (object.name.clone(), object)).collect();
    for (name, pending) in pending {
        match pending.view(name, contents).filter(|object| is_selected(object)) {
            Some(object) => by_name.insert(name.clone(), object),
            None => by_name.remove(name),
        };
    }
    by_name.into_values().collect()
}

/// Keyed by the kind without its API version.
#[derive(Clone, Default)]
pub struct Ledger(HashMap<(ClusterId, String), BTreeMap<ObjectName, Pending>>);

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, cluster: ClusterId, resource: &Resource, name: &ObjectName) -> Option<&Pending> {
        self.of_kind(cluster, resource)?.get(name)
    }

    /// An empty namespace means all.
    pub fn list(&self, cluster: ClusterId, resource: &Resource, namespace: &str) -> Vec<(ObjectName, Pending)> {
        let first = ObjectName::new(namespace, "");
        let entries = self.of_kind(cluster, resource).into_iter().flat_map(|entries| entries.range(&first..));
        let inside = entries.take_while(|(name, _)| namespace.is_empty() || name.namespace() == namespace);
        inside.map(|(name, pending)| (name.clone(), pending.clone())).collect()
    }

    /// Sets or removes an object's entry, and returns the one that was there.
    pub fn set(
        &mut self,
        cluster: ClusterId,
        resource: &Resource,
        name: &ObjectName,
        new: Option<Pending>,
    ) -> Option<Pending> {
        let kind = (cluster, resource.to_string());
        let entries = self.0.entry(kind.clone()).or_default();
        let old = match new {
            Some(pending) => entries.insert(name.clone(), pending),
            None => entries.remove(name),
        };
        if entries.is_empty() {
            self.0.remove(&kind);
        }
        old
    }

    /// Keeps only the entries that every watch has caught up with. Reads stores, so call it on a copy
    /// with no lock held, and then pass that to [`forget`](Self::forget).
    /// Also returns whether a written object turned out to be deleted.
    pub fn into_confirmed(mut self, cache: &Cache) -> (Self, bool) {
        let mut has_missed_deletion = false;
        for ((cluster, _), entries) in &mut self.0 {
            let Some(any) = entries.values().next() else { continue };
            let stores = cache.stores_of(*cluster, &any.resource);
            entries.retain(|name, pending| {
                // A watch that starts later lists from the server, and that shows a settled write.
                let is_settled = !matches!(pending.effect, Effect::Unknown(until) if until > Instant::now());
                let covering = || stores.iter().filter(|store| store.scope.covers(name));
                let is_confirmed = is_settled && covering().all(|store| pending.is_confirmed_by(name, store));
                has_missed_deletion |= is_confirmed && covering().any(|store| pending.was_missed_by(name, store));
                is_confirmed
            });
        }
        (self, has_missed_deletion)
    }

    pub fn forget(&mut self, confirmed: &Self) {
        self.0.retain(|kind, entries| {
            if let Some(confirmed) = confirmed.0.get(kind) {
                entries.retain(|name, pending| confirmed.get(name).is_none_or(|same| same.at != pending.at));
            }
            !entries.is_empty()
        });
    }

    fn of_kind(&self, cluster: ClusterId, resource: &Resource) -> Option<&BTreeMap<ObjectName, Pending>> {
        if self.0.is_empty() { None } else { self.0.get(&(cluster, resource.to_string())) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(uid: &str, version: u64) -> Arc<Object> {
        Object::from_value(&json!({"metadata": {"name": "a", "uid": uid, "resourceVersion": version.to_string()}}))
    }

    fn seen(effect: &Effect, held: Option<Arc<Object>>, version: u64) -> Option<u64> {
        let (name, mut contents) = (ObjectName::new("", "a"), Contents::new());
        contents.put(&name, held);
        contents.version = version;
        let things = Resource::known("v1", "things");
        let earlier = Pending::new(Effect::Written(object("second", 5)), &things, None);
        Pending::new(effect.clone(), &things, Some(&earlier)).view(&name, &contents).map(|o| o.version)
    }

    #[test]
    fn a_write_shows_until_the_watch_passes_it() {
        let written = Effect::Written(object("u", 5));
        assert_eq!(seen(&written, None, 3), Some(5));
        assert_eq!(seen(&written, Some(object("u", 4)), 4), Some(5));
        assert_eq!(seen(&written, Some(object("u", 6)), 6), Some(6));
        assert_eq!(seen(&written, None, 7), None);
    }

    #[test]
    fn a_deletion_hides_that_object_and_earlier_ones_but_not_a_later_one() {
        let deleted = Effect::Deleted("second".into());
        assert_eq!(seen(&deleted, Some(object("first", 2)), 2), None);
        assert_eq!(seen(&deleted, Some(object("second", 5)), 5), None);
        assert_eq!(seen(&deleted, Some(object("third", 7)), 7), Some(7));
    }
}
