//! Reads: from a watch, with the key's own writes laid over it and the dependency noted, or live.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::door::{Target, Use};
use super::listing::Listing;
use super::options::ReadOptions;
use super::{Collection, Run};
use crate::api::{Object, ObjectName, Resource, Route, Selection, check_segment};
use crate::cache::list::Reader;
use crate::cache::{Effect, Need, Pending, Slot, Status, Watch, overlay};
use crate::clusters::{Cluster, Served};
use crate::fault::{Answer, Fault};
use crate::tracking::{Filter, Query, Source, Topic};

/// How long after a watch starts its readers wait for it. Later ones fail at once, and are woken.
const SYNC_PATIENCE: Duration = Duration::from_secs(3);

/// What to read from a watch, and whether changes to it wake the key.
struct Lookup<'a> {
    namespace: &'a str,
    /// None for a list.
    name: Option<&'a ObjectName>,
    query: Option<Arc<Query>>,
    is_tracked: bool,
}

impl Run {
    pub(super) async fn get(&mut self, at: &Collection, name: &str, options: &[u8]) -> Answer<Option<Vec<u8>>> {
        check_segment(name)?;
        let target = self.open(at, Use { verbs: &["get"], name, ..Use::default() })?;
        let ReadOptions { live, query, .. } = self.account.options.of_get(options)?;
        let name = ObjectName::new(&at.namespace, name);
        let found = if let Some(pretended) = self.rehearsal.as_ref().and_then(|rehearsal| rehearsal.get(&target, &name))
        {
            pretended
        } else if live {
            self.fetch(&target.cluster, &target.resource, &name, self.terms().user.clone()).await?
        } else {
            self.get_cached(&target, &name, (!query.fields.is_whole()).then(|| query.clone())).await?
        };
        Ok(found.map(|object| query.fields.of(&object).into_bytes()))
    }

    pub(super) async fn get_cached(
        &mut self,
        target: &Target,
        name: &ObjectName,
        query: Option<Arc<Query>>,
    ) -> Answer<Option<Arc<Object>>> {
        let watch = self.watch_for(target, name.namespace(), name.name(), &Selection::default())?;
        let lookup = Lookup { namespace: name.namespace(), name: Some(name), query, is_tracked: true };
        Ok(self.look_up(&watch, lookup).await?.pop())
    }

    /// The object that the key stands for. Its source wakes the key, so the read needs no note.
    pub async fn own_object(&mut self, source: &Source) -> Answer<Option<Arc<Object>>> {
        let (at, name) = (Collection::of_key(&self.key, &source.watch.resource), self.key.name.clone());
        self.open(&at, Use { verbs: &["get"], name: name.name(), ..Use::default() })?;
        let lookup = Lookup { namespace: name.namespace(), name: Some(&name), query: None, is_tracked: false };
        Ok(self.look_up(&source.watch, lookup).await?.pop().filter(|object| source.keep.matches(object)))
    }

    pub(super) async fn list(&mut self, at: &Collection, options: &[u8]) -> Answer<Listing> {
        let target = self.open(at, Use { verbs: &["list"], ..Use::default() })?;
        let ReadOptions { live, query, .. } = self.account.options.of_list(options)?;
        let objects = if live {
            Box::pin(self.list_live(&target, &at.namespace, &query.selection)).await?
        } else {
            let watch = self.watch_for(&target, &at.namespace, "", &query.selection)?;
            let lookup = Lookup { namespace: &at.namespace, name: None, query: Some(query.clone()), is_tracked: true };
            self.look_up(&watch, lookup).await?
        };
        let objects = match &self.rehearsal {
            Some(rehearsal) => rehearsal.list(&target, &at.namespace, &query.selection, objects),
            None => objects,
        };
        Ok(Listing::new(at.clone(), objects, query))
    }

    fn watch_for(&self, target: &Target, namespace: &str, name: &str, selection: &Selection) -> Answer<Arc<Watch>> {
        let (resource, reach, payer) = (&target.resource, target.reach, self.account.quota.as_ref());
        self.services.cache.watch_for(&target.cluster, &Need { resource, namespace, name, selection, reach, payer })
    }

    async fn look_up(&mut self, watch: &Arc<Watch>, lookup: Lookup<'_>) -> Answer<Vec<Arc<Object>>> {
        self.wait_for_sync(watch).await;
        let pending = self.own_writes(watch, &lookup).await?;
        let everything = Selection::default();
        let selection = lookup.query.as_ref().map_or(&everything, |query| &query.selection);
        // A tenant does not get to spend the indexes of the operator's watches.
        if watch.scope.payer == self.account.quota {
            watch.prepare(selection);
        }

        let (tracker, contents) = (&self.services.tracker, watch.read());
        let served = contents.check_synced().map_err(|mut fault| {
            tracker.depend(&self.key, Topic::Status(watch.id), Filter::Objects(watch.clone(), None));
            if fault.reason == Fault::NOT_SYNCED {
                fault.message =
                    format!("the watch of {} on cluster {:?} has not synced yet", watch.resource, watch.cluster);
            }
            fault
        })?;
        served.check_namespace(lookup.namespace, lookup.name.is_none())?;
        let (slot, objects) = match lookup.name {
            Some(name) => (Slot::Object(name.clone()), contents.get(name).cloned().into_iter().collect()),
            None => contents.select(lookup.namespace, selection),
        };
        if lookup.is_tracked {
            tracker.depend(
                &self.key,
                Topic::Objects(watch.id, slot),
                Filter::Objects(watch.clone(), lookup.query.clone()),
            );
        }
        Ok(overlay(objects, &pending, &contents, |object| selection.matches(object)))
    }

    async fn wait_for_sync(&self, watch: &Watch) {
        let Status::Syncing(since) = watch.status() else { return };
        // A rehearsal gets no second run.
        let patience = if self.rehearsal.is_some() { self.terms().limits.wall_time.0 } else { SYNC_PATIENCE };
        let (deadline, mut changes) = (since + patience, watch.changes());
        let waiting = async {
            let _ = timeout_at(deadline, changes.wait_for(|status| !matches!(status, Status::Syncing(_)))).await;
            Ok(())
        };
        if deadline > Instant::now() {
            // If the cluster has no room for the wait, the read fails as not synced, and the watch wakes the key.
            let _ = Box::pin(self.within_share(&watch.cluster, waiting)).await;
        }
    }

    /// The key's unconfirmed writes in the looked-up range. The server is asked about those in doubt.
    async fn own_writes(&mut self, watch: &Watch, lookup: &Lookup<'_>) -> Answer<Vec<(ObjectName, Pending)>> {
        let (cluster, resource) = (&watch.cluster, &watch.resource);
        let mut writes = self.services.tracker.with_notes(&self.key, |notes| match lookup.name {
            Some(name) => {
                Vec::from_iter(notes.ledger.get(cluster.id, resource, name).map(|held| (name.clone(), held.clone())))
            }
            None => notes.ledger.list(cluster.id, resource, lookup.namespace),
        });
        for (name, pending) in &mut writes {
            let (is_in_doubt, held) = {
                let contents = watch.read();
                let has_failed = matches!(contents.status, Status::Failed(_));
                (!has_failed && pending.needs_server(resource, &contents), contents.get(name).cloned())
            };
            if !is_in_doubt {
                continue;
            }
            let is_settled = !matches!(pending.effect, Effect::Unknown(until) if until > Instant::now());
            // As the host, like the watch that this read stands in for.
            let effect = match self.fetch(cluster, resource, name, None).await? {
                Some(object) => Effect::Written(object),
                None => Effect::Deleted(held.map(|held| held.uid().into()).unwrap_or_default()),
            };
            *pending = Pending::new(effect, resource, Some(pending));
            if is_settled {
                let settled = Some(pending.clone());
                self.services
                    .tracker
                    .with_notes(&self.key, |notes| notes.ledger.set(cluster.id, resource, name, settled));
            }
        }
        Ok(writes)
    }

    pub(super) async fn fetch(
        &mut self,
        cluster: &Arc<Cluster>,
        resource: &Resource,
        name: &ObjectName,
        user: Option<Arc<str>>,
    ) -> Answer<Option<Arc<Object>>> {
        let timeout = self.request_timeout();
        let fetching = async {
            let served: &Served = &*cluster.served(resource).await?;
            served.check_namespace(name.namespace(), false)?;
            Reader { user, ..Reader::new(cluster, resource, served, timeout) }.get(name).await
        };
        Ok(Box::pin(self.waiting_for_kind(cluster, resource, fetching)).await?.map(Arc::new))
    }

    async fn list_live(&mut self, target: &Target, namespace: &str, selection: &Selection) -> Answer<Vec<Arc<Object>>> {
        let (Target { cluster, resource, .. }, terms, timeout) = (target, self.terms(), self.request_timeout());
        let listing = async {
            let served: &Served = &*cluster.served(resource).await?;
            served.check_namespace(namespace, true)?;
            // Servers reject most field selectors, so those are applied here.
            let route = Route::collection(resource, namespace)?.with("labelSelector", selection.labels.as_str());
            let (mut objects, mut bytes, max) = (Vec::new(), 0, terms.limits.host_call_bytes);
            let keep = |object: Object| {
                bytes += object.size();
                if selection.matches(&object) {
                    objects.push(Arc::new(object));
                }
                if bytes > max.0 { Err(Fault::exhausted("hostCallBytes", max)) } else { Ok(()) }
            };
            Reader { user: terms.user.clone(), ..Reader::new(cluster, resource, served, timeout) }
                .list(&route, keep)
                .await?;
            objects.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(objects)
        };
        self.waiting_for_kind(cluster, resource, listing).await
    }
}
