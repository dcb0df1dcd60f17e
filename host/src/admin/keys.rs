//! Finding keys, and saying where each stands.

use std::collections::HashSet;

use super::{Host, view};
use crate::api::ObjectName;
use crate::clusters::{Served, display_name};
use crate::scheduler::Standing;
use crate::tracking::{Failure, Key, Origin};

const MAX_KEYS: usize = 200;

pub fn name_of(key: &Key) -> view::Name {
    view::Name { kind: key.origin.kind.clone(), namespace: key.name.namespace().into(), name: key.name.name().into() }
}

pub fn shown(failure: &Failure) -> view::Failure {
    view::Failure {
        at: format!("{:.3}", failure.at),
        outcome: failure.outcome.into(),
        message: failure.message.clone(),
    }
}

fn fits(asked: &Option<String>, value: &str) -> bool {
    asked.as_ref().is_none_or(|asked| asked == value)
}

impl view::Question {
    /// `kind` is `PLURAL.GROUP`. Discovery adds the singular and the short names.
    pub(super) fn fits_kind(&self, kind: &str, served: Option<&Served>) -> bool {
        let Some(asked) = &self.kind else { return true };
        let ((name, group), (plural, own_group)) =
            (asked.split_once('.').unwrap_or((asked, "")), kind.split_once('.').unwrap_or((kind, "")));
        let others =
            served.into_iter().flat_map(|served| served.short_names.iter().chain([&served.kind])).map(String::as_str);
        (group.is_empty() || group == own_group) && others.chain([plural]).any(|known| known.eq_ignore_ascii_case(name))
    }

    pub(super) fn fits_cluster(&self, name: &str) -> bool {
        fits(&self.cluster, display_name(name))
    }

    pub(super) fn fits_name(&self, name: &ObjectName) -> bool {
        fits(&self.name, name.name())
            && fits(&self.namespace, name.namespace())
            && self.search.as_ref().is_none_or(|part| part.is_empty() || name.to_string().contains(part))
    }

    fn fits_origin(&self, origin: &Origin, served: Option<&Served>) -> bool {
        fits(&self.plugin, &origin.lane.plugin)
            && self.fits_cluster(&origin.lane.cluster)
            && self.fits_kind(&origin.kind, served)
    }
}

impl Host {
    pub(super) fn keys(&self, asked: &view::Question) -> view::Keys {
        let keys = self.find(asked, []);
        view::Keys { total: keys.len(), keys: keys.iter().take(MAX_KEYS).map(|key| self.state_of(key)).collect() }
    }

    /// Failing keys first. `former` are keys whose objects, or plugins, may be gone.
    pub(super) fn find(&self, asked: &view::Question, former: impl IntoIterator<Item = Key>) -> Vec<Key> {
        let failing: HashSet<Key> = self.services.tracker.failures().into_iter().map(|(key, _)| key).collect();
        let (mut keys, mut origins) = (HashSet::new(), HashSet::new());
        for source in self.services.tracker.sources() {
            let objects: Vec<_> = {
                let contents = source.watch.read();
                if !asked.fits_origin(&source.origin, contents.listed.as_ref().map(|(_, served)| &**served)) {
                    continue;
                }
                contents.objects().filter(|object| asked.fits_name(&object.name)).cloned().collect()
            };
            keys.extend(
                objects.iter().filter(|object| source.keep.matches(object)).map(|object| source.key(&object.name)),
            );
            origins.insert(source.origin.clone());
        }
        let is_asked = |key: &Key| {
            asked.fits_name(&key.name) && (origins.contains(&key.origin) || asked.fits_origin(&key.origin, None))
        };
        keys.extend(former.into_iter().chain(failing.iter().cloned()).filter(is_asked));
        let mut keys = Vec::from_iter(keys);
        keys.sort_by_cached_key(|key| {
            (!failing.contains(key), key.origin.lane.cluster.clone(), key.name.clone(), key.origin.lane.plugin.clone())
        });
        keys
    }

    pub(super) fn state_of(&self, key: &Key) -> view::KeyState {
        let (tracker, shards) = (&self.services.tracker, &self.services.shards);
        let failure = tracker.failure_of(key);
        let state = match tracker.source_of(key) {
            None => "not reconciled here any more".into(),
            Some(source) => {
                let (synced, object) = {
                    let contents = source.watch.read();
                    (
                        contents.check_synced().map(drop),
                        contents.get(&key.name).filter(|object| source.keep.matches(object)).cloned(),
                    )
                };
                let (standing, shard) = (tracker.queue.standing(key), source.shard(&key.name, object.as_deref()));
                match synced {
                    _ if object.is_some() && shards.term(shard).is_none() => {
                        format!("in shard {shard}, which this replica does not hold")
                    }
                    Err(fault) => format!("waiting to read the object: {fault}"),
                    Ok(()) if object.is_none() && standing == Standing::default() => {
                        "deleted, or no longer selected".into()
                    }
                    Ok(()) => in_words(standing, failure.is_some()),
                }
            }
        };
        view::KeyState {
            plugin: key.plugin().into(),
            cluster: key.cluster_label().into(),
            object: name_of(key),
            state,
            failure: failure.as_deref().map(shown),
        }
    }
}

fn in_words(standing: Standing, has_failed: bool) -> String {
    match standing.due_in.map(|due| due.as_secs_f64()) {
        _ if standing.is_running => "running".into(),
        Some(seconds) if standing.is_held => format!("slowed down for {seconds:.1}s, because it loops or fights"),
        _ if standing.is_wanted => format!("queued for {:.1}s", standing.waited.as_secs_f64()),
        Some(seconds) if standing.failures > 0 => {
            format!("retrying in {seconds:.1}s; failures in a row: {}", standing.failures)
        }
        Some(seconds) => format!("runs again in {seconds:.1}s"),
        None if has_failed => "failed, and waits for a change".into(),
        None => "at rest".into(),
    }
}
