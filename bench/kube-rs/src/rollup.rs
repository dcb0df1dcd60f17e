//! Rolls BundleDeployments up into each Cluster's status, with the same source as `clusterstatus`, compiled natively.
//!
//! Clusters already have their finalizer and namespace.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, PostParams};
use kube::runtime::controller::{Action, Config};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::watcher::Event;
use kube::runtime::{Controller, WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use oarlock_fleet_rollup::deployment::{self, Deployment, Labels, Metadata, Spec, Status};
use oarlock_fleet_rollup::{CountSource, Existing, Owners, ResourceCounts, Rollup, Totals, set_condition};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A Fleet object of the kind with this number in `KINDS`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct Fleet<T, const KIND: usize>(T);

const KINDS: [(&str, &str); 2] = [("Cluster", "clusters"), (deployment::TYPE.kind, deployment::TYPE.plural)];

type Cluster = Fleet<ClusterFields, 0>;
type BundleDeployment = Fleet<DeploymentFields, 1>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClusterFields {
    api_version: String,
    kind: String,
    metadata: ObjectMeta,
    status: Value,
}

#[derive(Clone, Deserialize)]
struct DeploymentFields {
    metadata: ObjectMeta,
    spec: Spec<String>,
    status: Status<String>,
}

impl From<DeploymentFields> for Deployment<String> {
    fn from(DeploymentFields { metadata, spec, status }: DeploymentFields) -> Self {
        let mut all_labels = metadata.labels.unwrap_or_default();
        let mut label = |key: &str| all_labels.remove(key).unwrap_or_default();
        let labels = Labels {
            bundle_namespace: label("fleet.cattle.io/bundle-namespace"),
            git_repo: label("fleet.cattle.io/repo-name"),
            helm_op: label("fleet.cattle.io/fleet-helm-name"),
        };
        let deletion_timestamp = metadata.deletion_timestamp.map(|time| time.0.to_string());
        Self {
            metadata: Metadata { name: metadata.name.unwrap_or_default(), deletion_timestamp, labels },
            spec,
            status,
        }
    }
}

macro_rules! resource {
    ($type:ty, $kind:literal) => {
        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = kube::core::NamespaceResourceScope;

            fn kind((): &()) -> Cow<'_, str> {
                KINDS[$kind].0.into()
            }
            fn plural((): &()) -> Cow<'_, str> {
                KINDS[$kind].1.into()
            }
            fn group((): &()) -> Cow<'_, str> {
                "fleet.cattle.io".into()
            }
            fn version((): &()) -> Cow<'_, str> {
                "v1alpha1".into()
            }
            fn meta(&self) -> &ObjectMeta {
                &self.0.metadata
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.0.metadata
            }
        }
    };
}
resource!(Cluster, 0);
resource!(BundleDeployment, 1);

impl<T, const KIND: usize> fmt::Debug for Fleet<T, KIND> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS[KIND].0)
    }
}

/// The client and the caches that all reconciles share.
struct Context {
    hub: Client,
    /// The BundleDeployments by namespace and name, because kube's stores have no indexes.
    deployments: RwLock<HashMap<String, BTreeMap<String, Deployment<String>>>>,
    clusters_by_namespace: RwLock<HashMap<String, ObjectRef<Cluster>>>,
    git_repos: Store<DynamicObject>,
    git_repo_kind: ApiResource,
}

/// Fills the caches of GitRepos and BundleDeployments, and then runs the Cluster controller.
pub async fn run(hub: Client) -> anyhow::Result<()> {
    let git_repo_kind =
        ApiResource::from_gvk(&kube::api::GroupVersionKind::gvk("fleet.cattle.io", "v1alpha1", "GitRepo"));
    let writer = reflector::store::Writer::<DynamicObject>::new(git_repo_kind.clone());
    let git_repos = writer.as_reader();
    tokio::spawn(watcher(Api::all_with(hub.clone(), &git_repo_kind), crate::watching()).reflect(writer).count());
    git_repos.wait_until_ready().await?;
    let deployments = RwLock::default();
    let clusters_by_namespace = RwLock::default();
    let context = Arc::new(Context { hub: hub.clone(), deployments, clusters_by_namespace, git_repos, git_repo_kind });

    let (triggers, triggered) = futures::channel::mpsc::unbounded();
    let (listed, has_listed) = futures::channel::oneshot::channel();
    let following = tokio::spawn(follow_deployments(context.clone(), triggers, listed));
    has_listed.await?;

    let (store, writer) = reflector::store();
    // A Cluster's own status write queues it again, because a reconcile in between may have seen the status before.
    let clusters = watcher(Api::<Cluster>::all(hub), crate::watching())
        .modify(|cluster| cluster.0.metadata.managed_fields = None)
        .reflect(writer)
        .applied_objects();
    let controller = Controller::for_stream(clusters, store).with_config(Config::default().concurrency(crate::WORKERS));
    tokio::spawn(controller.reconcile_on(triggered).run(reconcile, crate::retry, context).count());
    following.await?
}

/// Keeps the cache of BundleDeployments current, and queues the Cluster of each one that changes.
///
/// It signals `listed` when the first list is complete.
async fn follow_deployments(
    context: Arc<Context>,
    triggers: futures::channel::mpsc::UnboundedSender<ObjectRef<Cluster>>,
    listed: futures::channel::oneshot::Sender<()>,
) -> anyhow::Result<()> {
    let mut events = pin!(watcher(Api::<BundleDeployment>::all(context.hub.clone()), crate::watching()));
    let mut listed = Some(listed);
    while let Some(event) = events.try_next().await? {
        let (object, is_deleted) = match event {
            Event::InitApply(object) | Event::Apply(object) => (object, false),
            Event::Delete(object) => (object, true),
            Event::Init => continue,
            Event::InitDone => {
                if let Some(listed) = listed.take() {
                    let _ = listed.send(());
                }
                continue;
            }
        };
        let namespace = object.namespace().unwrap_or_default();
        let name = object.name_any();
        let cluster = context.clusters_by_namespace.read().get(&namespace).cloned();
        let mut all = context.deployments.write();
        let inside = all.entry(namespace).or_default();
        if is_deleted {
            inside.remove(&name)
        } else {
            inside.insert(name, object.0.into())
        };
        if let Some(cluster) = cluster {
            triggers.unbounded_send(cluster)?;
        }
    }
    Ok(())
}

/// Computes a Cluster's status from its BundleDeployments, and writes it if it has changed.
async fn reconcile(cluster: Arc<Cluster>, context: Arc<Context>) -> kube::Result<Action> {
    let mut changed = Cluster::clone(&cluster);
    let mut rollup = Rollup::default();
    let namespace = cluster.0.status["namespace"].as_str().unwrap_or_default();
    context.clusters_by_namespace.write().insert(namespace.into(), ObjectRef::from_obj(&cluster));
    for held in context.deployments.read().get(namespace).into_iter().flat_map(BTreeMap::values) {
        rollup.add(held);
    }

    let git_repos = context.existing(&rollup.git_repos);
    let totals = Totals { rollup, git_repos, helm_ops: Existing::default(), source: CountSource::BundleDeployments };
    totals.write_to(&mut changed.0.status, Timestamp::now);
    set_condition(&mut changed.0.status, "Processed", "", None, Timestamp::now);
    if changed.0.status != cluster.0.status {
        let clusters = Api::<Cluster>::namespaced(context.hub.clone(), &cluster.namespace().unwrap_or_default());
        clusters.replace_status(&cluster.name_any(), &PostParams::default(), &changed).await?;
    }
    Ok(Action::await_change())
}

impl Context {
    /// Counts those of the owning GitRepos that exist.
    fn existing(&self, owners: &Owners) -> Existing {
        let mut existing = Existing::default();
        for ((namespace, name), &is_ready) in owners {
            if self.git_repos.get(&ObjectRef::new_with(name, self.git_repo_kind.clone()).within(namespace)).is_some() {
                existing.add(is_ready, &ResourceCounts::default());
            }
        }
        existing
    }
}
