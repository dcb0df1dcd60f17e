//! Decides which plugin reconciles which kind on which cluster, whenever any of that changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::capacity::Capacities;
use crate::api::Resource;
use crate::cache::{Keep, Scope};
use crate::clusters::{Cluster, ClusterId, display_name};
use crate::fault::Answer;
use crate::gateway::Services;
use crate::grant::{Access, Place};
use crate::helm::find_program;
use crate::plugins::{Plugin, Reconciled, Roster, Running, Terms, check_ceiling};
use crate::replicas::{Held, Shard};
use crate::scheduler::{Group, Lane};
use crate::tracking::{Origin, Source, Topic};

/// How often a watch that a tenant's quota refused is tried again.
const REFUSED_RETRY: Duration = Duration::from_secs(2);

/// A plugin, its entry in `reconciles`, a cluster and a namespace.
type SourceId = (Arc<str>, usize, ClusterId, String);

struct Sources {
    services: Arc<Services>,
    plugins: HashMap<Arc<str>, (Arc<Plugin>, Arc<Terms>)>,
    sources: HashMap<SourceId, Arc<Source>>,
    refused: HashSet<SourceId>,
    held: Held,
}

pub async fn follow(services: Arc<Services>, roster: Roster, capacities: Arc<Capacities>) {
    let (mut plugins, mut policy) = (roster.changes(), services.policy.changes());
    let mut shards = services.shards.changes();
    let mut sources = Sources {
        services: services.clone(),
        plugins: HashMap::new(),
        sources: HashMap::new(),
        refused: HashSet::new(),
        held: Held::new(),
    };
    loop {
        let running = plugins.borrow_and_update().clone();
        policy.mark_unchanged();
        capacities.set(services.policy.current().config.workers, &running);
        services.metrics.set_plugins(running.keys().map(|id| &**id));
        let held = shards.borrow_and_update().clone();
        sources.sync(&running, held);
        services.tracker.queue.recheck();
        drop(running);
        tokio::select! {
            _ = plugins.changed() => {}
            _ = policy.changed() => {}
            _ = shards.changed() => {}
            () = services.tracker.fleet_changed.notified() => {}
            () = tokio::time::sleep(REFUSED_RETRY), if !sources.refused.is_empty() => {}
        }
    }
}

impl Sources {
    fn sync(&mut self, running: &Running, held: Held) {
        let (services, members) = (self.services.clone(), self.services.clusters.members());
        // Every replica watches the hub, so a standby is warm. Only a member's own replica watches that.
        let own = members.iter().filter(|member| held.contains_key(&services.shards.of(&member.name)));
        let connected = own.filter_map(|member| Some((Place::Member(&member.labels), member.cluster.as_ref()?)));
        let clusters: Vec<_> = connected.chain([(Place::Hub, &services.clusters.hub)]).collect();
        let (old, refused_before) = (std::mem::take(&mut self.sources), std::mem::take(&mut self.refused));
        let mut fresh = Vec::new();

        for plugin in running.values() {
            let terms = plugin.terms();
            let must_run_all = self.note_version(plugin, &terms);
            for (id, cluster, reconciled) in wanted(plugin, &terms, &clusters) {
                let source = match old.get(&id).filter(|source| Arc::ptr_eq(&source.plugin, plugin)) {
                    Some(source) => Ok(source.clone()),
                    None => open(&services, plugin, reconciled, cluster, &id.3),
                };
                match source {
                    Ok(source) => {
                        fresh.extend((must_run_all || !old.contains_key(&id)).then(|| source.clone()));
                        self.sources.insert(id, source);
                    }
                    Err(fault) => {
                        if !refused_before.contains(&id) {
                            let (cluster, resource) = (display_name(&cluster.name), &reconciled.resource);
                            tracing::warn!(plugin = &*plugin.id, cluster, %resource, error = fault.message, "cannot watch; retrying");
                        }
                        self.refused.insert(id);
                    }
                }
            }
        }
        services.tracker.set_sources(&self.sources.values().cloned().collect::<Vec<_>>(), &fresh);
        self.follow_shards(held);
        self.forget_departed(running, &clusters);
    }

    /// The keys of a new term must run. Those of a lost one are queued only to drop what they had read.
    fn follow_shards(&mut self, held: Held) {
        let before = std::mem::replace(&mut self.held, held);
        let has_changed = |shard: Shard| before.get(&shard).map(Arc::as_ptr) != self.held.get(&shard).map(Arc::as_ptr);
        if before.keys().chain(self.held.keys()).any(|&shard| has_changed(shard)) {
            self.sources.values().for_each(|source| self.services.tracker.queue_all(source, has_changed));
        }
    }

    /// Returns whether all the plugin's keys must run, because its code or what it may do has changed.
    fn note_version(&mut self, plugin: &Arc<Plugin>, terms: &Arc<Terms>) -> bool {
        let Services { accounts, tracker, policy, .. } = &*self.services;
        if let Some(quota) = &accounts.of(plugin).quota {
            quota.set_limits(terms.limits.watches, terms.limits.cached_bytes);
        }
        let old = self.plugins.insert(plugin.id.clone(), (plugin.clone(), terms.clone()));
        let (id, old_terms) = (&*plugin.id, old.as_ref().map(|(_, terms)| terms));
        if old_terms.is_some_and(|old| old.settings != terms.settings) {
            tracker.announce(&Topic::Settings(plugin.id.clone()));
        }
        if old_terms.is_some_and(|old| old.paused) != terms.paused {
            tracing::info!(plugin = id, "{}", if terms.paused { "plugin paused" } else { "plugin resumed" });
        }
        let is_same = old.as_ref().is_some_and(|(old, old_terms)| {
            old.digest == plugin.digest
                && (&old_terms.grant, &old_terms.limits, &old_terms.user) == (&terms.grant, &terms.limits, &terms.user)
        });
        if is_same {
            return false;
        }
        let policy = policy.current();
        if let Err(error) = check_ceiling(&policy, &plugin.tenant, &plugin.manifest) {
            tracing::warn!(plugin = id, %error, "plugin runs with less than it requests");
        }
        if let Some(Err(fault)) = plugin.manifest.helm.as_ref().map(|_| find_program(&policy.config.helm)) {
            tracing::error!(plugin = id, error = fault.message, "plugin cannot use Helm");
        }
        true
    }

    fn forget_departed(&mut self, running: &Running, clusters: &[(Place, &Arc<Cluster>)]) {
        let Services { accounts, helm, policy, .. } = &*self.services;
        self.plugins.retain(|id, _| running.contains_key(id));
        let is_connected = |name: &Arc<str>| clusters.iter().any(|(_, cluster)| cluster.name == *name);
        helm.forget_results(|key| !running.contains_key(key.plugin()) || !is_connected(&key.origin.lane.cluster));
        // A tenant's account outlives its plugins, or removing a file would reset its budgets.
        let policy = policy.current();
        accounts.retain(|holder| match holder {
            Group::Tenant(name) => policy.config.tenants.contains_key(&**name),
            Group::Plugin(id) => running.contains_key(id),
            _ => false,
        });
    }
}

pub fn open(
    services: &Services,
    plugin: &Arc<Plugin>,
    reconciled: &Reconciled,
    cluster: &Arc<Cluster>,
    namespace: &str,
) -> Answer<Arc<Source>> {
    let Reconciled { resource, selection, fields, member_field, .. } = reconciled;
    let keep = Keep { selection: selection.clone(), finalizers: plugin.manifest.finalizers.clone() };
    let scope = Scope {
        namespace: namespace.into(),
        name: String::new(),
        keep: resource.is_secret().then(|| keep.clone()),
        payer: services.accounts.of(plugin).quota.clone(),
    };
    if !namespace.is_empty() {
        tokio::spawn(report_if_cluster_scoped(plugin.id.clone(), cluster.clone(), resource.clone()));
    }
    let shards = &services.shards;
    let lane = Lane { tenant: plugin.tenant.clone(), plugin: plugin.id.clone(), cluster: cluster.name.clone() };
    Ok(Arc::new(Source {
        origin: Arc::new(Origin { lane, cluster: cluster.id, kind: resource.to_string() }),
        plugin: plugin.clone(),
        watch: services.cache.watch(cluster, resource, scope)?,
        keep,
        fields: fields.clone(),
        shards: shards.clone(),
        member_field: member_field.clone().filter(|_| cluster.name.is_empty() && shards.count > 1),
    }))
}

async fn report_if_cluster_scoped(plugin: Arc<str>, cluster: Arc<Cluster>, resource: Resource) {
    if cluster.served(&resource).await.is_ok_and(|served| !served.namespaced) {
        let error = format!(
            "{resource} is cluster-scoped, and the plugin is limited to namespaces by --namespace, its configuration or its manifest"
        );
        tracing::error!(
            plugin = &*plugin,
            cluster = display_name(&cluster.name),
            error,
            "plugin cannot reconcile a kind"
        );
    }
}

/// What the manifest reconciles, as far as the grant lets it list that.
pub fn wanted<'a>(
    plugin: &'a Plugin,
    terms: &Terms,
    clusters: &[(Place, &'a Arc<Cluster>)],
) -> Vec<(SourceId, &'a Arc<Cluster>, &'a Reconciled)> {
    let mut wanted = Vec::new();
    for (position, reconciled) in plugin.manifest.reconciles.iter().enumerate().filter(|_| !terms.paused) {
        let (group, plural) = (reconciled.resource.group(), reconciled.resource.plural());
        for &(place, cluster) in clusters.iter().filter(|(place, _)| reconciled.clusters.includes(*place)) {
            for namespace in terms.grant.narrow(matches!(place, Place::Hub), &reconciled.namespaces) {
                let access = |verb| Access { verb, group, plural, subresource: "", namespace: &namespace, name: "" };
                if ["get", "list"].into_iter().all(|verb| terms.grant.reach(place, &access(verb)).is_some()) {
                    wanted.push(((plugin.id.clone(), position, cluster.id, namespace), cluster, reconciled));
                }
            }
        }
    }
    wanted
}
