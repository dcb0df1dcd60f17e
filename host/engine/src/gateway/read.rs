//! `get` and `list`. A cached read comes from a watch, shows the key's own writes, and is tracked. A live one is not.

use std::sync::Arc;

use oarlock_common::{Error, ErrorClass, Reason, Result};
use oarlock_kube::api::field_values::{PathCheck, ends_at_map, has_one_type};
use oarlock_kube::api::{FieldPath, Object, ObjectName, RequestPath, Resource, Selection, check_segment};
use oarlock_kube::cache::{
    ApiReader, Contents, PendingWrite, StorePart, Watch, WatchRequest, WatchSpec, WatchStatus, WriteEffect, overlay,
};
use oarlock_kube::clusters::{Caller, Cluster};
use oarlock_sandbox::{Call, Collection, Options, ReadOptions, Reply, Verb};
use tokio::time::{Instant, timeout_at};

use super::authorize::{Action, Target};
use super::client::KeyClient;
use super::dry_run::DryRun;
use super::listing::Listing;
use super::queries::ReadPlan;
use crate::tracking::{ChangeFilter, Dependency, Query, WriteTarget};

/// What to read from a watch, and whether changes to it wake the key.
struct Lookup<'a> {
    namespace: &'a str,
    /// None for a list.
    name: Option<&'a ObjectName>,
    /// None for the whole of every object.
    query: Option<Arc<Query>>,
    is_tracked: bool,
}

impl KeyClient {
    pub(super) async fn get(
        &mut self,
        at: &Collection,
        name: &str,
        options: &Options<ReadOptions>,
        dry_run: Option<&DryRun>,
    ) -> Result<Reply> {
        check_segment(name)?;
        let plan = self.account.queries.plan_get(options);
        if plan.as_ref().is_ok_and(|plan| plan.is_of_subresource) {
            return Box::pin(self.get_subresource(at, name, options.parsed()?)).await;
        }
        let target = self.authorize(at, Action::get(name))?;
        let ReadPlan { live, query, .. } = plan?;
        let name = ObjectName::new(&at.namespace, name);
        let found = if let Some(simulated) = dry_run.and_then(|dry_run| dry_run.get(&target, &name)) {
            simulated
        } else if live {
            let found = self.get_live(&target.cluster, &target.resource, &name, self.config().user.clone()).await?;
            self.shared.seen.lock().add_uncached(&target.cluster, found.as_slice());
            found
        } else {
            self.get_cached(&target, &name, (!query.fields.is_whole()).then(|| query.clone())).await?
        };
        Ok(Reply::found(found.map(|object| query.fields.of(&object).into_bytes())))
    }

    pub(super) async fn list(
        &mut self,
        at: &Collection,
        options: &Options<ReadOptions>,
        dry_run: Option<&DryRun>,
    ) -> Result<Listing> {
        let target = self.authorize(at, Action::LIST)?;
        let ReadPlan { live, query, .. } = self.account.queries.plan_list(options)?;
        let mut objects = if live {
            Box::pin(self.list_live(&target, &at.namespace, &query.selection)).await?
        } else {
            let lookup = Lookup { namespace: &at.namespace, name: None, query: Some(query.clone()), is_tracked: true };
            self.look_up_in_best_watch(&target, &query.selection, &lookup).await?
        };
        if live {
            self.shared.seen.lock().add_uncached(&target.cluster, &objects);
        }
        if let Some(dry_run) = dry_run {
            objects = dry_run.overlay(&target, &at.namespace, &query.selection, objects);
        }
        Listing::new(at.clone(), objects, query, &self.memory, &mut self.pacer).await
    }

    /// Starts the watch that a call will read from, if it will read from one, and does not wait for it.
    pub(super) fn start_watch_for(&self, call: &Call) -> Result<()> {
        let queries = &self.account.queries;
        let (at, name, plan) = match call {
            Call::Get { at, name, options } => (at, Some(name), Some(queries.plan_get(options)?)),
            Call::List { at, options, .. } => (at, None, Some(queries.plan_list(options)?)),
            Call::Write { verb: Verb::Apply, at, name, options, .. } if !options.parsed()?.dry_run => {
                (at, Some(name), None)
            }
            _ => return Ok(()),
        };
        if plan.as_ref().is_some_and(|plan| plan.live || plan.is_of_subresource) {
            return Ok(());
        }
        name.map_or(Ok(()), |name| check_segment(name))?;
        let target = self.authorize(at, name.map_or(Action::LIST, |name| Action::get(name)))?;
        let query = plan.map(|plan| plan.query).unwrap_or_default();
        self.watch_for(&target, &at.namespace, name.map(String::as_str), &query.selection).map(drop)
    }

    /// Reads one object from a watch, and tracks nothing.
    pub(super) async fn get_untracked(&mut self, watch: &Arc<Watch>, name: &ObjectName) -> Result<Option<Arc<Object>>> {
        let lookup = Lookup { namespace: name.namespace(), name: Some(name), query: None, is_tracked: false };
        Ok(self.look_up(watch, &lookup).await?.pop())
    }

    pub(super) async fn get_cached(
        &mut self,
        target: &Target,
        name: &ObjectName,
        query: Option<Arc<Query>>,
    ) -> Result<Option<Arc<Object>>> {
        let lookup = Lookup { namespace: name.namespace(), name: Some(name), query, is_tracked: true };
        Ok(self.look_up_in_best_watch(target, &Selection::default(), &lookup).await?.pop())
    }

    /// Reads from the watch that the cache picks. RBAC may refuse a watch that is wider than the read, and allow a
    /// narrower one. So the read is forbidden only once the cache has no other watch to offer.
    async fn look_up_in_best_watch(
        &mut self,
        target: &Target,
        selection: &Selection,
        lookup: &Lookup<'_>,
    ) -> Result<Vec<Arc<Object>>> {
        let name = lookup.name.map(ObjectName::name);
        let mut watch = self.watch_for(target, lookup.namespace, name, selection)?;
        loop {
            let refusal = match self.look_up(&watch, lookup).await {
                Err(error) if error.class == ErrorClass::Denied => error,
                result => return result,
            };
            let next = self.watch_for(target, lookup.namespace, name, selection)?;
            if next.id == watch.id {
                return Err(refusal);
            }
            watch = next;
        }
    }

    fn watch_for(
        &self,
        target: &Target,
        namespace: &str,
        name: Option<&str>,
        selection: &Selection,
    ) -> Result<Arc<Watch>> {
        if let Some(spec) = self.watch_of_sources(target, namespace) {
            return self.gateway.cache.watch(&target.cluster, &target.resource, spec);
        }
        let request = WatchRequest {
            resource: &target.resource,
            namespace,
            name,
            selection,
            scope: target.scope,
            quota: self.account.memory.watches.as_ref(),
        };
        self.gateway.cache.watch_for(&target.cluster, &request)
    }

    /// The watch that feeds the plugin's own keys of this kind, for a key that its reads do not wake.
    ///
    /// Such a key is told of a change by one of those. Another watch might not have that change yet.
    fn watch_of_sources(&self, Target { cluster, resource, .. }: &Target, namespace: &str) -> Option<WatchSpec> {
        if self.wake_on.reads || resource.is_secret() || cluster.id != self.key.controller.cluster {
            return None;
        }
        let grant = self.config().grant.clone();
        let entries = self.revision.manifest.reconciles.iter().filter(|entry| entry.resource == *resource);
        let mut namespaces = entries.flat_map(|entry| grant.narrow(cluster.name.is_hub(), &entry.namespaces));
        let watched = namespaces.find(|watched| watched.is_empty() || watched == namespace)?;
        let spec = WatchSpec { quota: self.account.memory.watches.clone(), ..WatchSpec::namespace(&watched) };
        let stores = self.gateway.cache.stores_of(cluster.id, resource, &self.revision.owner);
        stores.iter().any(|store| store.resource == *resource && store.spec == spec).then_some(spec)
    }

    /// Reads from a watch, after asking the server about each of the key's own writes that is in doubt.
    async fn look_up(&mut self, watch: &Arc<Watch>, lookup: &Lookup<'_>) -> Result<Vec<Arc<Object>>> {
        self.shared.seen.lock().add_watch(watch);
        self.wait_for_sync(watch).await;
        // A tenant does not get to spend the indexes of the operator's watches.
        if let Some(query) = &lookup.query
            && watch.spec.quota == self.account.memory.watches
        {
            watch.build_indexes(&query.selection, &mut self.pacer).await;
        }
        let mut own_writes = self.own_writes(watch, lookup);
        // The cache moves on while the server is asked, and that can put another write in doubt.
        let candidates = loop {
            let (name, pending, cached) = {
                let contents = watch.read();
                // The read of a failed watch fails anyway.
                let has_failed = matches!(contents.status, WatchStatus::Failed(_));
                let is_in_doubt = |(name, pending): &(ObjectName, PendingWrite)| {
                    !has_failed && pending.needs_server(&watch.resource, name, &contents)
                };
                let Some(position) = own_writes.iter().position(is_in_doubt) else {
                    break self.read_locked(watch, &contents, lookup, &own_writes)?;
                };
                let (name, pending) = &mut own_writes[position];
                (&*name, pending, contents.get(name).cloned())
            };
            Box::pin(self.ask_about_write(watch, name, pending, cached)).await?;
        };
        match &lookup.query {
            Some(query) if query.selection.term_count() > 0 => {
                self.select(watch, lookup.namespace, &query.selection, candidates).await
            }
            _ => Ok(candidates),
        }
    }

    /// Picks the selected objects among the candidates. No lock is held, so this may take as long as the plugin may
    /// run.
    async fn select(
        &mut self,
        watch: &Watch,
        namespace: &str,
        selection: &Selection,
        candidates: Vec<Arc<Object>>,
    ) -> Result<Vec<Arc<Object>>> {
        let mut selected = Vec::new();
        for object in candidates {
            self.pacer.spend(selection.cost(&object)).await;
            if selection.matches(&object) {
                selected.push(object);
            }
        }
        if selected.is_empty() {
            let path = watch.path_to_maps(namespace, selection, &mut self.pacer).await;
            self.check_path_to_maps(&watch.resource, path)?;
        }
        Ok(selected)
    }

    /// Takes the objects that a lookup may select from a locked store, lays the key's own writes over them, and records
    /// the dependency.
    ///
    /// The store announces changes under the same lock. So the key misses no later change, and is not woken by one
    /// that it has seen.
    fn read_locked(
        &self,
        watch: &Arc<Watch>,
        contents: &Contents,
        lookup: &Lookup,
        own_writes: &[(ObjectName, PendingWrite)],
    ) -> Result<Vec<Arc<Object>>> {
        let everything = Selection::default();
        let selection = lookup.query.as_ref().map_or(&everything, |query| &query.selection);
        let api_resource = contents.check_synced().map_err(|mut error| {
            self.depend(Dependency::WatchStatus(watch.id), ChangeFilter::Objects(watch.clone(), None));
            if error.reason == Reason::NotSynced {
                error.message =
                    format!("the watch of {} on cluster {:?} has not synced yet", watch.resource, watch.cluster);
            }
            error
        })?;
        api_resource.check_namespace(lookup.namespace, lookup.name.is_none())?;
        let (part, objects) = match lookup.name {
            Some(name) => (StorePart::Object(name.clone()), contents.get(name).cloned().into_iter().collect()),
            None => contents.candidates(lookup.namespace, selection),
        };
        if lookup.is_tracked && !self.wake_on.reads {
            self.depend(Dependency::WatchInUse(watch.id), ChangeFilter::Objects(watch.clone(), None));
        } else if lookup.is_tracked {
            let filter = ChangeFilter::Objects(watch.clone(), lookup.query.clone());
            self.depend(Dependency::Objects(watch.id, part), filter);
        }
        Ok(overlay(objects, own_writes, contents))
    }

    /// Fails for a selector's path at which the objects have only maps, or warns if others may have a scalar there.
    fn check_path_to_maps(&self, resource: &Resource, path: Option<&FieldPath>) -> Result<()> {
        let Some(path) = path else { return Ok(()) };
        if has_one_type(resource, path) {
            return Err(ends_at_map(path));
        }
        self.warn_of_maps(resource, path);
        Ok(())
    }

    /// Gives a watch that has only just started a moment to sync.
    async fn wait_for_sync(&self, watch: &Watch) {
        let WatchStatus::Syncing(since) = watch.status() else { return };
        let deadline = since + self.sync_timeout;
        if deadline <= Instant::now() {
            return;
        }
        let mut changes = watch.changes();
        let waiting = async {
            let _ = timeout_at(deadline, changes.wait_for(|status| !matches!(status, WatchStatus::Syncing(_)))).await;
            Ok(())
        };
        // If the cluster has no room for the wait, the read fails as not synced, and the watch wakes the key.
        let _ = Box::pin(self.within_limit(&watch.cluster, &watch.resource, waiting)).await;
    }

    /// A copy of the key's pending writes that the lookup covers.
    fn own_writes(&self, watch: &Watch, lookup: &Lookup) -> Vec<(ObjectName, PendingWrite)> {
        self.gateway.tracker.with_key(&self.key, |state| match lookup.name {
            Some(name) => {
                let pending = state.pending_writes().get(watch.cluster.id, &watch.resource, name);
                Vec::from_iter(pending.map(|pending| (name.clone(), pending.clone())))
            }
            None => state.pending_writes().list(watch.cluster.id, &watch.resource, lookup.namespace),
        })
    }

    /// Replaces a write that is in doubt with the object's state on the server. `cached` is what the watch holds.
    async fn ask_about_write(
        &mut self,
        watch: &Arc<Watch>,
        name: &ObjectName,
        pending: &mut PendingWrite,
        cached: Option<Arc<Object>>,
    ) -> Result<()> {
        let is_settled = pending.is_settled();
        if !is_settled {
            // The answer is not kept, so nothing else would notice if the object came and went within a relist.
            let filter = ChangeFilter::Objects(watch.clone(), None);
            self.depend(Dependency::WatchStatus(watch.id), filter);
        }
        // As the host, like the watch that this read stands in for.
        let effect = match self.get_live(&watch.cluster, &watch.resource, name, None).await? {
            Some(object) => WriteEffect::Written(object),
            None => WriteEffect::Deleted(cached.map(|cached| cached.uid().into()).unwrap_or_default()),
        };
        let earlier = pending.clone();
        *pending = PendingWrite::new(effect.clone(), &watch.resource, Some(&earlier), &self.memory);
        if pending.is_in_doubt() {
            return Err(Error::exhausted("hostCallBytes", self.config().limits.host_call_bytes));
        }
        // While the write may still land, this answer holds for this read only.
        if is_settled {
            let target = WriteTarget { cluster: watch.cluster.id, resource: &watch.resource, name };
            let settled = PendingWrite::new(effect, &watch.resource, Some(&earlier), &self.account.memory.writes);
            self.gateway.tracker.with_key(&self.key, |state| state.settle_write(target, settled));
        }
        Ok(())
    }

    /// Asks the server for one object, as `user` if there is one.
    pub(super) async fn get_live(
        &mut self,
        cluster: &Arc<Cluster>,
        resource: &Resource,
        name: &ObjectName,
        user: Option<Arc<str>>,
    ) -> Result<Option<Arc<Object>>> {
        let timeout = self.request_timeout();
        let caller = Caller { user, ..self.caller() };
        let requests = async {
            let api_resource = cluster.discover(resource).await?;
            api_resource.check_namespace(name.namespace(), false)?;
            ApiReader { caller, ..ApiReader::new(cluster, resource, &api_resource, timeout) }.get(name).await
        };
        Ok(Box::pin(self.call_kind(cluster, resource, requests)).await?.map(Arc::new))
    }

    pub(super) async fn list_live(
        &mut self,
        target: &Target,
        namespace: &str,
        selection: &Selection,
    ) -> Result<Vec<Arc<Object>>> {
        let Target { cluster, resource, .. } = target;
        let config = self.config();
        let timeout = self.request_timeout();
        let caller = self.caller();
        let requests = async {
            let api_resource = cluster.discover(resource).await?;
            api_resource.check_namespace(namespace, true)?;
            // Servers reject most field selectors, so those are applied here.
            let path = RequestPath::collection(resource, namespace)?.with("labelSelector", selection.labels.as_str());
            let max_bytes = config.limits.host_call_bytes;
            let mut objects = Vec::new();
            let mut bytes = 0;
            let mut reservation = caller.memory.empty();
            let mut paths = PathCheck::new(selection.scalar_paths());
            let collect = |object: Object| {
                bytes += object.size();
                if bytes > max_bytes.0 {
                    return Err(Error::exhausted("hostCallBytes", max_bytes));
                }
                paths.observe(&object);
                if selection.matches(&object) {
                    reservation.grow(object.footprint())?;
                    objects.push(Arc::new(object));
                }
                Ok(())
            };
            let reader = ApiReader {
                caller,
                further_passes: selection.term_count(),
                ..ApiReader::new(cluster, resource, &api_resource, timeout)
            };
            reader.list(&path, collect).await?;
            objects.sort_by(|a, b| a.name.cmp(&b.name));
            Ok((objects, paths.finish()))
        };
        let (objects, path_to_maps) = self.call_kind(cluster, resource, requests).await?;
        self.check_path_to_maps(resource, path_to_maps)?;
        Ok(objects)
    }
}
