//! Finds the keys that match a query, and describes the status of each.

use std::collections::HashSet;

use oarlock_common::ClusterName;
use oarlock_kube::api::{ApiResource, ObjectName};

use super::inspector::Inspector;
use super::view;
use crate::scheduler::QueueStatus;
use crate::tracking::{ControllerId, Failure, Key};

const MAX_KEYS: usize = 200;

/// Names a key's object for the admin API.
pub fn name_of(key: &Key) -> view::Name {
    view::Name {
        kind: key.controller.kind.clone(),
        namespace: key.name.namespace().into(),
        name: key.name.name().into(),
    }
}

/// Converts a failure to its form in the admin API.
pub fn shown(failure: &Failure) -> view::Failure {
    view::Failure {
        at: format!("{:.3}", failure.at),
        outcome: failure.outcome.into(),
        message: failure.message.clone(),
    }
}

/// Whether a value matches one field of a query. A field that is left out matches all.
fn fits(wanted: &Option<String>, value: &str) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == value)
}

impl view::KeyQuery {
    /// Whether the query matches a kind, given as `PLURAL.GROUP`. Discovery adds the singular and the short names.
    pub(super) fn fits_kind(&self, kind: &str, api_resource: Option<&ApiResource>) -> bool {
        let Some(wanted) = &self.kind else { return true };
        let (name, group) = wanted.split_once('.').unwrap_or((wanted, ""));
        let (plural, own_group) = kind.split_once('.').unwrap_or((kind, ""));
        let others = api_resource
            .into_iter()
            .flat_map(|api_resource| api_resource.short_names.iter().chain([&api_resource.kind]))
            .map(String::as_str);
        (group.is_empty() || group == own_group) && others.chain([plural]).any(|known| known.eq_ignore_ascii_case(name))
    }

    pub(super) fn fits_cluster(&self, name: &ClusterName) -> bool {
        fits(&self.cluster, name.label())
    }

    pub(super) fn fits_name(&self, name: &ObjectName) -> bool {
        fits(&self.name, name.name())
            && fits(&self.namespace, name.namespace())
            && self.search.as_ref().is_none_or(|part| name.to_string().to_lowercase().contains(&part.to_lowercase()))
    }

    /// The query that a search for `KIND/PART` may also mean.
    fn with_kind_from_search(&self) -> Option<Self> {
        let (kind, part) = self.search.as_ref().filter(|_| self.kind.is_none())?.split_once(['/', ' '])?;
        Some(Self { kind: Some(kind.into()), search: Some(part.trim().into()), ..self.clone() })
    }

    fn fits_controller(&self, controller: &ControllerId, api_resource: Option<&ApiResource>) -> bool {
        fits(&self.plugin, &controller.flow.plugin)
            && self.fits_cluster(&controller.flow.cluster)
            && self.fits_kind(&controller.kind, api_resource)
    }
}

impl Inspector {
    pub(super) fn keys(&self, query: &view::KeyQuery) -> view::Keys {
        let mut keys = self.find(query, []);
        if let Some(by_kind) = query.with_kind_from_search() {
            let found = HashSet::<Key>::from_iter(keys.iter().cloned());
            keys.extend(self.find(&by_kind, []).into_iter().filter(|key| !found.contains(key)));
        }
        view::Keys { total: keys.len(), keys: keys.iter().take(MAX_KEYS).map(|key| self.state_of(key)).collect() }
    }

    /// Lists the keys that match a query, with the failing ones first.
    ///
    /// `former` are more keys to consider, whose objects or plugins may be gone.
    pub(super) fn find(&self, query: &view::KeyQuery, former: impl IntoIterator<Item = Key>) -> Vec<Key> {
        let failing: HashSet<Key> = self.tracker.failures().into_iter().map(|(key, _)| key).collect();
        let mut keys = HashSet::new();
        let mut controllers = HashSet::new();
        for source in self.tracker.sources() {
            let objects: Vec<_> = {
                let contents = source.watch.read();
                if !query.fits_controller(
                    &source.controller,
                    contents.listed.as_ref().map(|(_, api_resource)| &**api_resource),
                ) {
                    continue;
                }
                let wanted = contents.objects().take(if query.failing { 0 } else { usize::MAX });
                wanted.filter(|object| query.fits_name(&object.name)).cloned().collect()
            };
            keys.extend(
                objects.iter().filter(|object| source.retain.matches(object)).map(|object| source.key(&object.name)),
            );
            controllers.insert(source.controller.clone());
        }
        let matches_query = |key: &Key| {
            query.fits_name(&key.name)
                && (controllers.contains(&key.controller) || query.fits_controller(&key.controller, None))
        };
        keys.extend(former.into_iter().chain(failing.iter().cloned()).filter(matches_query));
        let mut keys = Vec::from_iter(keys.into_iter().filter(|key| !query.failing || failing.contains(key)));
        keys.sort_by_cached_key(|key| {
            (
                !failing.contains(key),
                key.controller.flow.cluster.clone(),
                key.name.clone(),
                key.controller.flow.plugin.clone(),
                key.controller.name.clone(),
            )
        });
        keys
    }

    /// Says what a key is doing or waiting for, and how its last reconcile failed.
    pub(super) fn state_of(&self, key: &Key) -> view::KeyStatus {
        let tracker = &self.tracker;
        let shards = &self.shards;
        let failure = tracker.failure_of(key);
        let source = tracker.source_of(key);
        let mut is_elsewhere = source.is_none();
        let state = match source {
            None if key.webhook().is_some() => "a webhook, which the API server asks".into(),
            None => "not reconciled here any more".into(),
            Some(source) => {
                let (synced, object) = {
                    let contents = source.watch.read();
                    (
                        contents.check_synced().map(drop),
                        contents.get(&key.name).filter(|object| source.retain.matches(object)).cloned(),
                    )
                };
                let queue_status = tracker.queue.status(key);
                let shard = source.shard(&key.name, object.as_deref());
                is_elsewhere = shards.guard(shard).is_none();
                if object.is_some() && is_elsewhere {
                    format!("in shard {shard}, which this replica does not hold")
                } else if let Err(error) = synced {
                    format!("waiting to read the object: {error}")
                } else if object.is_none() && queue_status == QueueStatus::default() {
                    "deleted, or no longer selected".into()
                } else {
                    describe_queue_status(queue_status, failure.is_some())
                }
            }
        };
        view::KeyStatus {
            plugin: key.plugin().into(),
            controller: key.controller_name().map(Into::into),
            cluster: key.cluster().to_string(),
            object: name_of(key),
            state,
            is_elsewhere,
            failure: failure.as_deref().map(shown),
        }
    }
}

fn describe_queue_status(queue_status: QueueStatus, has_failed: bool) -> String {
    if queue_status.is_running {
        return "running".into();
    }
    match queue_status.due_in.map(|due| due.as_secs_f64()) {
        Some(seconds) if queue_status.is_held => format!("slowed down for {seconds:.1}s, because it loops or fights"),
        _ if queue_status.is_wanted => format!("queued for {:.1}s", queue_status.waited.as_secs_f64()),
        Some(seconds) if queue_status.failures > 0 => {
            format!("retrying in {seconds:.1}s; failures in a row: {}", queue_status.failures)
        }
        Some(seconds) => format!("runs again in {seconds:.1}s"),
        None if has_failed => "failed, and waits for a change".into(),
        None => "at rest".into(),
    }
}
