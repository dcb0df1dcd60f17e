//! Works out which sources a revision needs, and opens them.

use std::sync::{Arc, Weak};

use oarlock_common::{Owner, Result, task};
use oarlock_kube::api::Resource;
use oarlock_kube::api::field_values::{ends_at_map, has_one_type};
use oarlock_kube::cache::{Cache, RetainFilter, WatchSpec, WatchStatus};
use oarlock_kube::clusters::{Cluster, ClusterId, Clusters};

use crate::gateway::Gateway;
use crate::grant::{Access, ClusterRef, Grant};
use crate::manifest::Reconciled;
use crate::plugins::Revision;
use crate::replicas::Shards;
use crate::scheduler::Flow;
use crate::tracking::{ControllerId, Sharding, Source};

/// What tells one source from another. It stays the same across a plugin's revisions.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceKey {
    plugin: Arc<str>,
    /// The position of its entry in the manifest's `reconciles`.
    entry: usize,
    cluster: ClusterId,
    /// Empty for all namespaces.
    namespace: String,
    pub is_candidate: bool,
}

/// One entry of a manifest's `reconciles`, on one cluster and in one namespace.
pub struct WantedSource<'a> {
    pub key: SourceKey,
    pub cluster: &'a Arc<Cluster>,
    pub reconciled: &'a Reconciled,
}

/// What a revision's manifest reconciles on these clusters, as far as the grant lets it read that.
pub fn wanted_sources<'a>(
    revision: &'a Revision,
    grant: &Grant,
    clusters: &[(ClusterRef, &'a Arc<Cluster>)],
) -> Vec<WantedSource<'a>> {
    let mut wanted = Vec::new();
    for (entry, reconciled) in revision.manifest.reconciles.iter().enumerate() {
        let group = reconciled.resource.group();
        let plural = reconciled.resource.plural();
        for &(cluster_ref, cluster) in
            clusters.iter().filter(|(cluster_ref, _)| reconciled.clusters.includes(*cluster_ref))
        {
            for namespace in grant.narrow(cluster.name.is_hub(), &reconciled.namespaces) {
                let access = |verb| Access { verb, group, plural, subresource: "", namespace: &namespace, name: "" };
                if ["get", "list"].into_iter().all(|verb| grant.watch_scope(cluster_ref, &access(verb)).is_some()) {
                    let key = SourceKey {
                        plugin: revision.plugin.clone(),
                        entry,
                        cluster: cluster.id,
                        namespace,
                        is_candidate: false,
                    };
                    wanted.push(WantedSource { key, cluster, reconciled });
                }
            }
        }
    }
    wanted
}

#[derive(Clone)]
pub struct SourceFactory {
    pub clusters: Arc<Clusters>,
    pub cache: Arc<Cache>,
    pub gateway: Arc<Gateway>,
    pub shards: Arc<Shards>,
}

impl SourceFactory {
    /// Whether a revision's sources on a cluster are only to clean up.
    pub fn is_draining(&self, revision: &Revision, cluster: &Cluster) -> bool {
        !revision.manifest.finalizers.is_empty()
            && self.clusters.member(cluster.name.as_wit()).is_some_and(|member| member.is_draining)
    }

    /// Opens a source, and joins or starts its watch. It fails if a tenant has no watch left.
    ///
    /// `stable` is the plugin's current revision. A candidate's keys are in the shards in which that one has them.
    pub fn open(
        &self,
        revision: &Arc<Revision>,
        stable: &Revision,
        WantedSource { key, cluster, reconciled }: &WantedSource,
    ) -> Result<Arc<Source>> {
        let Reconciled { resource, selection, fields, member_field, controller, wake_on, previous, .. } = reconciled;
        let retain = RetainFilter { selection: selection.clone(), finalizers: revision.manifest.finalizers.clone() };
        let account = self.gateway.accounts.of(revision);
        let spec = WatchSpec {
            retain: resource.is_secret().then(|| retain.clone()),
            quota: account.memory.watches.clone(),
            ..WatchSpec::namespace(&key.namespace)
        };
        let flow =
            Flow { owner: revision.owner.clone(), plugin: revision.plugin.clone(), cluster: cluster.name.clone() };
        let is_same_keys = |entry: &&Reconciled| {
            entry.clusters.hub && entry.resource.to_string() == resource.to_string() && entry.controller == *controller
        };
        let in_stable = stable.manifest.reconciles.iter().find(is_same_keys).filter(|_| key.is_candidate);
        let (manifest, entry) = in_stable.map_or((&revision.manifest, *reconciled), |entry| (&stable.manifest, entry));
        let sharding = match &entry.member_field {
            _ if manifest.has_controllers() => Sharding::Plugin,
            Some(field) => Sharding::Member(field.clone()),
            None => Sharding::Name,
        };
        let source = Arc::new(Source {
            controller: Arc::new(ControllerId {
                flow,
                cluster: cluster.id,
                kind: resource.to_string(),
                name: controller.clone(),
            }),
            revision: revision.clone(),
            watch: self.cache.watch(cluster, resource, spec)?,
            retain,
            fields: fields.clone(),
            is_draining: self.is_draining(revision, cluster),
            shards: self.shards.clone(),
            sharding,
            member_field: member_field.clone().or(entry.member_field.clone()),
            is_candidate: key.is_candidate,
            wake_on: *wake_on,
            gives_previous: *previous,
            key_quota: account.memory.keys.clone(),
            overflow: Default::default(),
        });
        if !key.namespace.is_empty() {
            task::spawn_expendable(report_if_cluster_scoped(
                Arc::downgrade(&source),
                Arc::clone(cluster),
                resource.clone(),
            ));
        }
        if selection.scalar_paths().next().is_some() {
            task::spawn_expendable(report_if_path_ends_at_map(Arc::downgrade(&source)));
        }
        Ok(source)
    }
}

/// Logs the cause if the first objects of a source's watch show that its field selector is, or may be, a mistake.
async fn report_if_path_ends_at_map(weak_source: Weak<Source>) {
    let Some(mut changes) = weak_source.upgrade().map(|source| source.watch.changes()) else { return };
    while weak_source.upgrade().is_some_and(|source| {
        source.watch.read().bytes() == 0 || matches!(source.watch.status(), WatchStatus::Syncing(_))
    }) {
        if changes.changed().await.is_err() {
            return;
        }
    }
    let Some(source) = weak_source.upgrade() else { return };
    let mut pacer = source.watch.spec.pacer();
    let Some(path) = source.watch.path_to_maps("", &source.retain.selection, &mut pacer).await else { return };
    let (resource, cluster) = (&source.watch.resource, source.watch.cluster.name.label());
    let plugin = &*source.revision.plugin;
    if has_one_type(resource, path) {
        let error = format!("the field selector for {resource}: {}", ends_at_map(path));
        tracing::error!(plugin, tenant = Owner::tenant_in(plugin), cluster, error, "plugin cannot reconcile a kind");
    } else {
        let field = format!("{} of {resource}", path.0.join("."));
        tracing::warn!(
            plugin,
            tenant = Owner::tenant_in(plugin),
            cluster,
            field,
            "a field selector matches nothing, because the field holds only maps"
        );
    }
}

/// Logs the cause if a source is limited to a namespace although its kind has none, so that it will never have keys.
async fn report_if_cluster_scoped(source: Weak<Source>, cluster: Arc<Cluster>, resource: Resource) {
    if cluster.discover(&resource).await.is_ok()
        && let Some(source) = source.upgrade()
        && let Some(error) = source.scope_problem()
    {
        let plugin = &*source.revision.plugin;
        tracing::error!(
            plugin,
            tenant = Owner::tenant_in(plugin),
            cluster = cluster.name.label(),
            error = error.message,
            "plugin cannot reconcile a kind"
        );
    }
}
