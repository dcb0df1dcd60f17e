//! Keeps the connected members in step with the `MemberCluster` objects, and writes those objects.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use http::Method;
use oarlock_common::{Error, ErrorClass, Owner, Quota, Reason, Result, task};
use oarlock_kube::api::{Object, ObjectName, RequestPath, Resource, check_dns_label, check_segment};
use oarlock_kube::cache::{Cache, PendingWrites, Watch, WatchSpec, WriteEffect, overlay};
use oarlock_kube::clusters::{ApiRequest, Cluster, Clusters, Member, SecretRef};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connector::{Connector, ConnectorContext, StatusStore};
use super::member_cluster::{
    ADDED_BY_COMMAND, API_VERSION, DrainProgress, MemberCluster, member_clusters, member_object, own_secret_name,
};
use crate::config::LivePolicy;
use crate::replicas::Shards;

/// What a plugin passes to `register`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Registration {
    secret_ref: SecretRef,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    replace: bool,
}

/// A write to one `MemberCluster` that has been checked, and is ready to be sent.
pub enum MemberChange {
    /// A create or a patch.
    Write {
        name: String,
        request: ApiRequest,
    },
    Remove {
        name: String,
        uid: String,
    },
}

/// A member with a running connector.
struct Followed {
    object: Arc<Object>,
    /// Tells the connector which Secret to read.
    secret_ref: watch::Sender<SecretRef>,
    /// Tells the connector what to report of a drain.
    drain: watch::Sender<Option<DrainProgress>>,
    _stop: DropGuard,
}

#[derive(Default)]
struct RegistryState {
    followed: HashMap<Arc<str>, Followed>,
    /// The host's own registrations, which count at once and not only when the watch shows them.
    pending_writes: PendingWrites,
}

/// The member registry, which runs a connector for each `MemberCluster`, and registers and removes members.
pub struct MemberRegistry {
    pub(super) namespace: String,
    pub(super) context: ConnectorContext,
    pub(super) watch: Arc<Watch>,
    state: Mutex<RegistryState>,
    synced: watch::Sender<()>,
}

impl MemberRegistry {
    pub fn new(
        namespace: &str,
        clusters: Arc<Clusters>,
        cache: Arc<Cache>,
        policy: LivePolicy,
        shards: Arc<Shards>,
    ) -> Result<Arc<Self>> {
        let watch = cache.watch(&clusters.hub, &member_clusters(), WatchSpec::namespace(namespace))?;
        let context = ConnectorContext { clusters, cache, policy, shards };
        Ok(Arc::new(Self {
            namespace: namespace.into(),
            context,
            watch,
            state: Mutex::default(),
            synced: watch::Sender::default(),
        }))
    }

    /// Syncs the members after each change to the `MemberCluster` objects, for as long as the watch runs.
    pub async fn follow(self: Arc<Self>) {
        let mut changes = self.watch.changes();
        loop {
            self.sync();
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Starts, updates and stops connectors to match the watch, with the host's own pending writes laid over it.
    ///
    /// While the watch is not synced, the members stay as they were and their list is marked as incomplete.
    fn sync(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let confirmed = state.pending_writes.clone().into_confirmed(&self.context.cache, &Owner::Operator);
        state.pending_writes.forget(&confirmed);
        let pending = state.pending_writes.list(self.context.clusters.hub.id, &self.watch.resource, "");
        let objects = {
            let contents = self.watch.read();
            contents.check_synced().map(|_| overlay(contents.objects().cloned().collect(), &pending, &contents))
        };
        let objects = match objects {
            Ok(objects) => objects,
            Err(error) => {
                return self.context.clusters.set_complete(Err(Error { class: ErrorClass::Unavailable, ..error }));
            }
        };
        let by_name: HashMap<&str, &Arc<Object>> = objects.iter().map(|object| (object.name.name(), object)).collect();
        // An object with the same name and another UID is another member.
        let is_gone = |name: &Arc<str>, existing: &mut Followed| {
            by_name
                .get(&**name)
                .is_none_or(|object| !Arc::ptr_eq(object, &existing.object) && object.uid() != existing.object.uid())
        };
        for (name, followed) in state.followed.extract_if(is_gone) {
            drop(followed);
            self.context.clusters.edit(&name, |_| None);
            tracing::info!(cluster = &*name, "member removed");
        }
        for object in &objects {
            self.follow_member(&mut state, object);
        }
        self.context.policy.set_secret_namespaces(
            state.followed.values().map(|existing| existing.secret_ref.borrow().namespace.clone()).collect(),
        );
        self.context.clusters.set_complete(Ok(()));
        self.synced.send_replace(());
    }

    /// Signals each time that the members have been brought in line with their objects.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.synced.subscribe()
    }

    /// Publishes a new or changed `MemberCluster`, and starts its connector if it has none.
    fn follow_member(self: &Arc<Self>, state: &mut RegistryState, object: &Arc<Object>) {
        if state.followed.get(object.name.name()).is_some_and(|existing| Arc::ptr_eq(&existing.object, object)) {
            return;
        }
        let name: Arc<str> = object.name.name().into();
        let declared: MemberCluster = object.decode().unwrap_or_default();
        let secret_ref = declared.secret_ref();
        self.context.clusters.edit(&name, |member| {
            Some(Member {
                name: name.clone(),
                labels: declared.metadata.labels.clone().unwrap_or_default(),
                secret_ref: secret_ref.clone(),
                registered_by: declared.registered_by().cloned(),
                is_draining: declared.is_draining(),
                ..member.unwrap_or_default()
            })
        });
        let followed = state.followed.entry(name.clone()).or_insert_with(|| {
            let stop = CancellationToken::new();
            let (sender, receiver) = watch::channel(secret_ref.clone());
            let (drain, drains) = watch::channel(None);
            let connector = Connector::new(self.context.clone(), self.clone(), name, object.uid().into(), stop.clone());
            task::spawn_until_cancelled(stop.clone(), connector.run(receiver, drains));
            Followed { object: object.clone(), secret_ref: sender, drain, _stop: stop.drop_guard() }
        });
        followed.object = object.clone();
        followed.drain.send_if_modified(|progress| progress.take_if(|_| !declared.is_draining()).is_some());
        followed.secret_ref.send_if_modified(|existing| std::mem::replace(existing, secret_ref.clone()) != secret_ref);
    }

    /// Works out the change that registers a member for a plugin. Returns None if it is already registered as
    /// requested.
    pub fn plan_registration(
        &self,
        name: &str,
        registration: Registration,
        plugin: &str,
    ) -> Result<Option<MemberChange>> {
        let Registration { secret_ref, labels, replace } = registration;
        check_dns_label("namespace", &secret_ref.namespace)
            .and(check_segment(&secret_ref.name))
            .and(check_segment(&secret_ref.key))?;
        let mut body = member_object(name, plugin, &secret_ref, &labels);
        let request = match self.find(name)? {
            None => ApiRequest::new(
                Method::POST,
                RequestPath::collection(&self.watch.resource, &self.namespace)?,
                body.to_string(),
            ),
            // Labels that people added stay.
            Some(existing) if replace && existing.registered_by().is_some_and(|owner| owner == plugin) => {
                let has_label =
                    |(key, value)| existing.metadata.labels.as_ref().and_then(|all| all.get(key)) == Some(value);
                if existing.spec.secret_ref == secret_ref && labels.iter().all(has_label) {
                    return Ok(None);
                }
                body["metadata"]["uid"] = json!(existing.metadata.uid);
                ApiRequest::merge_patch(self.route(name, "")?, &body)
            }
            Some(_) => {
                return Err(Error::new(
                    ErrorClass::AlreadyExists,
                    Reason::AlreadyExists,
                    format!("a member named {name} already exists"),
                ));
            }
        };
        Ok(Some(MemberChange::Write { name: name.into(), request }))
    }

    /// Works out the change that removes a member. It fails unless this plugin registered the member.
    pub fn plan_removal(&self, name: &str, plugin: &str) -> Result<MemberChange> {
        let existing = self.find(name)?.ok_or_else(|| {
            Error::new(ErrorClass::NotFound, Reason::NotFound, format!("a member named {name} does not exist"))
        })?;
        if existing.registered_by().is_none_or(|owner| owner != plugin) {
            return Err(Error::not_granted(format!(
                "plugin {plugin} may not unregister {name}, which it did not register"
            )));
        }
        Ok(MemberChange::Remove { name: name.into(), uid: existing.metadata.uid.unwrap_or_default() })
    }

    /// Sends a change. It shows in the members at once, before the watch delivers it.
    pub async fn carry_out(self: &Arc<Self>, change: MemberChange) -> Result<()> {
        match change {
            MemberChange::Write { name, request } => {
                let object = Object::parse(&self.send(&request).await?, API_VERSION, "MemberCluster")?;
                self.record(&name, WriteEffect::Written(Arc::new(object)));
            }
            MemberChange::Remove { name, uid } => {
                let body = json!({"preconditions": {"uid": uid}}).to_string();
                self.send(&ApiRequest::new(Method::DELETE, self.route(&name, "")?, body)).await?;
                self.record(&name, WriteEffect::Deleted(uid));
            }
        }
        Ok(())
    }

    /// Shows the progress of a member's drain in its status, unless that has been called off.
    pub fn report_drain(&self, name: &str, progress: Option<DrainProgress>) {
        let state = self.state.lock();
        let is_draining = self.context.clusters.member(name).is_some_and(|member| member.is_draining);
        if let Some(followed) = state.followed.get(name).filter(|_| is_draining) {
            followed.drain.send_if_modified(|shown| std::mem::replace(shown, progress.clone()) != progress);
        }
    }

    /// Removes a member whose drain has ended, as `oarlock cluster remove` would. Gives what to report if it stays.
    pub async fn remove_drained(self: &Arc<Self>, name: &str) -> Result<Option<DrainProgress>> {
        let Some(member) = self.find(name)?.filter(MemberCluster::is_draining) else { return Ok(None) };
        let source = member.registered_by().cloned();
        if let Some(source) = source.as_ref().filter(|source| *source != ADDED_BY_COMMAND) {
            return Ok(Some(DrainProgress::Drained(format!(
                "it was registered by {source}, which would register it again: remove it there"
            ))));
        }
        // The version too, so that a drain which has just been called off removes nothing.
        let uid = member.metadata.uid.unwrap_or_default();
        let body = json!({"preconditions": {"uid": uid, "resourceVersion": member.metadata.resource_version}});
        let request = ApiRequest::new(Method::DELETE, self.route(name, "")?, body.to_string());
        // In a task of its own, because the removal ends the caller's.
        let (registry, name) = (self.clone(), name.to_owned());
        let (report, removed) = oneshot::channel();
        task::spawn_expendable(async move {
            let deleted = registry.send(&request).await;
            if deleted.is_ok() {
                if source.is_some() {
                    registry.delete_own_secret(&name).await;
                }
                registry.record(&name, WriteEffect::Deleted(uid));
            }
            let _ = report.send(deleted.map(|_| None));
        });
        removed.await.unwrap_or(Ok(None))
    }

    /// Deletes the Secret that `oarlock cluster add` made, if the host's RBAC allows that.
    async fn delete_own_secret(&self, member: &str) {
        let (secrets, secret) = (Resource::known("v1", "secrets"), own_secret_name(member));
        let deletion = async {
            let request =
                ApiRequest::new(Method::DELETE, RequestPath::object(&secrets, &self.namespace, &secret, "")?, "");
            self.context.clusters.hub.send(&request, None, Cluster::TIMEOUT).await
        };
        if let Err(error) = deletion.await
            && error.class != ErrorClass::NotFound
        {
            tracing::warn!(
                cluster = member,
                secret,
                error = error.message,
                "a drained member's Secret is left: delete it"
            );
        }
    }

    /// Looks up a member's object. It fails while the member list is incomplete.
    fn find(&self, name: &str) -> Result<Option<MemberCluster>> {
        check_segment(name).and(self.context.clusters.check_complete())?;
        self.state.lock().followed.get(name).map(|existing| existing.object.decode()).transpose()
    }

    /// Records a write that the hub accepted, and applies it to the members.
    fn record(self: &Arc<Self>, name: &str, effect: WriteEffect) {
        let name = ObjectName::new(&self.namespace, name);
        self.state.lock().pending_writes.record(
            self.context.clusters.hub.id,
            &self.watch.resource,
            &name,
            effect,
            &Quota::default(),
        );
        self.sync();
    }

    /// The request path of a `MemberCluster`, or of one of its subresources.
    pub(super) fn route(&self, name: &str, subresource: &str) -> Result<RequestPath> {
        RequestPath::object(&self.watch.resource, &self.namespace, name, subresource)
    }

    async fn send(&self, request: &ApiRequest) -> Result<String> {
        Ok(self.context.clusters.hub.send(request, Some(&self.watch.resource), Cluster::TIMEOUT).await?.body)
    }
}

impl StatusStore for Arc<MemberRegistry> {
    fn stored_status(&self, name: &str) -> Option<Value> {
        Some(self.state.lock().followed.get(name)?.object.decode::<MemberCluster>().ok()?.status)
    }

    async fn patch_status(&self, name: &str, patch: &Value) -> Result<()> {
        let request = ApiRequest::merge_patch(self.route(name, "status")?, patch);
        self.carry_out(MemberChange::Write { name: name.into(), request }).await
    }
}
