//! The registry: `MemberCluster` objects on the hub, kept in step with the connected clusters.

pub mod adoption;
mod connector;
pub mod once;
pub mod setup;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::api::{Object, ObjectName, Resource, Route, check_dns_label, check_segment};
use crate::cache::{Cache, Effect, Ledger, Pending, Scope, Watch, overlay};
use crate::clusters::{Cluster, Clusters, Member, Request, SecretRef};
use crate::config::LivePolicy;
use crate::fault::{Answer, Class, Fault};
use crate::replicas::Shards;
use connector::Connector;

pub const GROUP: &str = "oarlock.dev";
const API_VERSION: &str = "oarlock.dev/v1alpha1";
/// A plugin's ID, or a text with a space in it for another source.
pub const REGISTERED_BY: &str = "oarlock.dev/registered-by";

pub fn member_clusters() -> Resource {
    Resource::known(API_VERSION, "memberclusters")
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MemberCluster {
    metadata: ObjectMeta,
    spec: Spec,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    secret_ref: SecretRef,
}

impl MemberCluster {
    fn secret_ref(&self) -> SecretRef {
        let mut secret_ref = self.spec.secret_ref.clone();
        if secret_ref.namespace.is_empty() {
            secret_ref.namespace = self.metadata.namespace.clone().unwrap_or_default();
        }
        secret_ref
    }

    fn registered_by(&self) -> Option<&String> {
        self.metadata.annotations.as_ref()?.get(REGISTERED_BY)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Registration {
    secret_ref: SecretRef,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    replace: bool,
}

pub fn member_object(
    name: &str,
    registered_by: &str,
    secret_ref: &SecretRef,
    labels: &BTreeMap<String, String>,
) -> Value {
    let metadata = json!({"name": name, "labels": labels, "annotations": {REGISTERED_BY: registered_by}});
    json!({"apiVersion": API_VERSION, "kind": "MemberCluster", "metadata": metadata, "spec": {"secretRef": secret_ref}})
}

/// A member with a running connector.
struct Followed {
    object: Arc<Object>,
    secret_ref: watch::Sender<SecretRef>,
    _stop: DropGuard,
}

#[derive(Default)]
struct State {
    followed: HashMap<Arc<str>, Followed>,
    /// The host's own registrations, which count at once and not only when the watch shows them.
    ledger: Ledger,
}

pub struct Registry {
    namespace: String,
    clusters: Arc<Clusters>,
    cache: Arc<Cache>,
    policy: LivePolicy,
    shards: Arc<Shards>,
    watch: Arc<Watch>,
    state: Mutex<State>,
}

impl Registry {
    pub fn new(
        namespace: &str,
        clusters: Arc<Clusters>,
        cache: Arc<Cache>,
        policy: LivePolicy,
        shards: Arc<Shards>,
    ) -> Answer<Arc<Self>> {
        let watch = cache.watch(
            &clusters.hub,
            &member_clusters(),
            Scope { namespace: namespace.into(), ..Scope::default() },
        )?;
        Ok(Arc::new(Self {
            namespace: namespace.into(),
            clusters,
            cache,
            policy,
            shards,
            watch,
            state: Mutex::default(),
        }))
    }

    pub async fn follow(self: Arc<Self>) {
        let mut changes = self.watch.changes();
        loop {
            self.sync();
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// While the hub cannot say who the members are, they stay as they were.
    fn sync(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let (confirmed, _) = state.ledger.clone().into_confirmed(&self.cache);
        state.ledger.forget(&confirmed);
        let pending = state.ledger.list(self.clusters.hub.id, &self.watch.resource, "");
        let objects = {
            let contents = self.watch.read();
            contents
                .check_synced()
                .map(|_| overlay(contents.objects().cloned().collect(), &pending, &contents, |_| true))
        };
        let objects = match objects {
            Ok(objects) => objects,
            Err(fault) => return self.clusters.set_complete(Err(Fault { class: Class::Unavailable, ..fault })),
        };
        let by_name: HashMap<&str, &Arc<Object>> = objects.iter().map(|object| (object.name.name(), object)).collect();
        let is_gone = |name: &Arc<str>, held: &mut Followed| {
            by_name
                .get(&**name)
                .is_none_or(|object| !Arc::ptr_eq(object, &held.object) && object.uid() != held.object.uid())
        };
        for (name, followed) in state.followed.extract_if(is_gone) {
            drop(followed);
            self.clusters.edit(&name, |_| None);
            tracing::info!(cluster = &*name, "member removed");
        }
        for object in &objects {
            self.adopt(&mut state, object);
        }
        self.policy.set_secret_namespaces(
            state.followed.values().map(|held| held.secret_ref.borrow().namespace.clone()).collect(),
        );
        self.clusters.set_complete(Ok(()));
    }

    fn adopt(self: &Arc<Self>, state: &mut State, object: &Arc<Object>) {
        if state.followed.get(object.name.name()).is_some_and(|held| Arc::ptr_eq(&held.object, object)) {
            return;
        }
        let (name, declared): (Arc<str>, MemberCluster) =
            (object.name.name().into(), object.decode().unwrap_or_default());
        let secret_ref = declared.secret_ref();
        self.clusters.edit(&name, |member| {
            Some(Member {
                name: name.clone(),
                labels: declared.metadata.labels.clone().unwrap_or_default(),
                secret_ref: secret_ref.clone(),
                registered_by: declared.registered_by().cloned(),
                ..member.unwrap_or_default()
            })
        });
        let followed = state.followed.entry(name.clone()).or_insert_with(|| {
            let (stop, (sender, receiver)) = (CancellationToken::new(), watch::channel(secret_ref.clone()));
            let connector = Connector::new(self.clone(), name, object.uid().into(), stop.clone());
            tokio::spawn(stop.clone().run_until_cancelled_owned(connector.run(receiver)));
            Followed { object: object.clone(), secret_ref: sender, _stop: stop.drop_guard() }
        });
        followed.object = object.clone();
        followed.secret_ref.send_if_modified(|held| std::mem::replace(held, secret_ref.clone()) != secret_ref);
    }

    /// The request that registers a member. None if it is registered just so.
    pub fn registering(&self, name: &str, registration: Registration, plugin: &str) -> Answer<Option<Request>> {
        let Registration { secret_ref, labels, replace } = registration;
        check_dns_label("namespace", &secret_ref.namespace)
            .and(check_segment(&secret_ref.name))
            .and(check_segment(&secret_ref.key))?;
        let mut body = member_object(name, plugin, &secret_ref, &labels);
        let request = match self.find(name)? {
            None => {
                Request::new(Method::POST, Route::collection(&self.watch.resource, &self.namespace)?, body.to_string())
            }
            // Labels that people added stay.
            Some(held) if replace && held.registered_by().is_some_and(|owner| owner == plugin) => {
                let has_label =
                    |(key, value)| held.metadata.labels.as_ref().and_then(|all| all.get(key)) == Some(value);
                if held.spec.secret_ref == secret_ref && labels.iter().all(has_label) {
                    return Ok(None);
                }
                body["metadata"]["uid"] = json!(held.metadata.uid);
                Request::merge_patch(self.route(name, "")?, &body)
            }
            Some(_) => {
                return Err(Fault::new(
                    Class::AlreadyExists,
                    "AlreadyExists",
                    format!("a member named {name} already exists"),
                ));
            }
        };
        Ok(Some(request))
    }

    pub async fn write(self: &Arc<Self>, name: &str, request: &Request) -> Answer<()> {
        let reply = self.send(request).await?;
        self.record(name, Effect::Written(Arc::new(Object::parse(&reply, API_VERSION, "MemberCluster")?)));
        Ok(())
    }

    fn stored_status(&self, name: &str) -> Option<Value> {
        Some(self.state.lock().followed.get(name)?.object.decode::<MemberCluster>().ok()?.status)
    }

    pub async fn unregister(self: &Arc<Self>, name: &str, plugin: &str) -> Answer<()> {
        self.remove(name, self.own_uid(name, plugin)?).await
    }

    /// Fails unless this plugin registered the member.
    pub fn own_uid(&self, name: &str, plugin: &str) -> Answer<String> {
        let held = self
            .find(name)?
            .ok_or_else(|| Fault::new(Class::NotFound, "NotFound", format!("a member named {name} does not exist")))?;
        if held.registered_by().is_none_or(|owner| owner != plugin) {
            return Err(Fault::not_granted(format!(
                "plugin {plugin} may not unregister {name}, which it did not register"
            )));
        }
        Ok(held.metadata.uid.unwrap_or_default())
    }

    pub async fn remove(self: &Arc<Self>, name: &str, uid: String) -> Answer<()> {
        self.send(&Request::new(
            Method::DELETE,
            self.route(name, "")?,
            json!({"preconditions": {"uid": uid}}).to_string(),
        ))
        .await?;
        self.record(name, Effect::Deleted(uid));
        Ok(())
    }

    fn find(&self, name: &str) -> Answer<Option<MemberCluster>> {
        check_segment(name).and(self.clusters.check_complete())?;
        self.state.lock().followed.get(name).map(|held| held.object.decode()).transpose()
    }

    fn record(self: &Arc<Self>, name: &str, effect: Effect) {
        let (hub, resource, name) =
            (self.clusters.hub.id, &self.watch.resource, ObjectName::new(&self.namespace, name));
        let mut state = self.state.lock();
        let pending = Pending::new(effect, resource, state.ledger.get(hub, resource, &name));
        state.ledger.set(hub, resource, &name, Some(pending));
        drop(state);
        self.sync();
    }

    fn route(&self, name: &str, subresource: &str) -> Answer<Route> {
        Route::object(&self.watch.resource, &self.namespace, name, subresource)
    }

    async fn send(&self, request: &Request) -> Answer<String> {
        Ok(self.clusters.hub.send(request, Some(&self.watch.resource), Cluster::TIMEOUT).await?.body)
    }
}
