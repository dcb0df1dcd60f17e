//! The default-deny check. A cluster can be called only through the [`Target`] that it hands out.

use std::sync::Arc;
use std::time::Duration;

use super::{Collection, Run};
use crate::api::{Resource, check_dns_label, check_segment};
use crate::cache::{Reach, Scope};
use crate::clusters::{Cluster, HUB, Member, Share, display_name};
use crate::fault::{Answer, Class, Fault, shorten};
use crate::grant::{Access, Grant, Place};
use crate::tracking::{Filter, Topic};

/// A kind on a cluster that is ready, for an access that the grant allows.
pub struct Target {
    pub cluster: Arc<Cluster>,
    pub resource: Resource,
    pub reach: Reach,
}

/// One use of a collection.
#[derive(Clone, Copy, Default)]
pub struct Use<'a> {
    pub verbs: &'a [&'a str],
    /// Empty for a list.
    pub name: &'a str,
    pub subresource: &'a str,
}

impl Run {
    pub(super) fn open(&self, at: &Collection, used: Use) -> Answer<Target> {
        let (resource, reach, member) = self.check(at, used)?;
        Ok(Target { cluster: self.ready_cluster(&at.cluster, member)?, resource, reach })
    }

    /// A listing outlives the call that made it, and the grant may have been revoked since.
    pub(super) fn check_may_list(&self, at: &Collection) -> Answer<()> {
        self.check(at, Use { verbs: &["list"], ..Use::default() }).map(drop)
    }

    pub(super) fn may_get(&self, at: &Collection, name: &str) -> bool {
        self.check(at, Use { verbs: &["get"], name, ..Use::default() }).is_ok()
    }

    fn check(&self, at: &Collection, used: Use) -> Answer<(Resource, Reach, Option<Arc<Member>>)> {
        let resource = Resource::new(&at.api_version, &at.resource)?;
        let optional = [("namespace", at.namespace.as_str()), ("subresource", used.subresource)];
        optional
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(what, text)| check_dns_label(what, text))?;
        if !used.name.is_empty() {
            check_segment(used.name)?;
        }
        let (reach, member) = self.on_cluster(&at.cluster, |grant, place| {
            used.verbs.iter().try_fold(Reach::Cluster, |narrowest, verb| {
                let (group, plural) = (resource.group(), resource.plural());
                // Reading an object back is a right on the object, whichever part is written.
                let subresource = if *verb == "get" { "" } else { used.subresource };
                let access = Access { verb, group, plural, subresource, namespace: &at.namespace, name: used.name };
                let reach = grant.reach(place, &access).ok_or_else(|| {
                    let subresource = if subresource.is_empty() { String::new() } else { format!("/{subresource}") };
                    let scope =
                        if at.namespace.is_empty() { "cluster-wide".into() } else { format!("in {}", at.namespace) };
                    format!("{verb} {resource}{subresource} {scope}")
                })?;
                Ok(narrowest.min(reach))
            })
        })?;
        Ok((resource, reach, member))
    }

    /// Asks `decide` about a cluster. Its error says what was attempted. A denial is the same whether or
    /// not the cluster exists, and the key wakes if a member that it may see comes to have this name.
    pub(super) fn on_cluster<T>(
        &self,
        name: &str,
        decide: impl FnOnce(&Grant, Place) -> Result<T, String>,
    ) -> Answer<(T, Option<Arc<Member>>)> {
        let grant = self.terms().grant.clone();
        let member = if name == HUB {
            None
        } else {
            check_segment(name).map_err(|_| Fault::invalid("that is not a valid cluster name"))?;
            self.services.tracker.depend(&self.key, Topic::Identity(name.into()), Filter::Members(grant.clone()));
            self.services.clusters.member(name)
        };
        let place = match &member {
            Some(member) => Place::Member(&member.labels),
            None if name == HUB => Place::Hub,
            None => Place::Unregistered,
        };
        match decide(&grant, place) {
            Ok(decided) => Ok((decided, member)),
            Err(attempt) => Err(self.denial(format_args!("{attempt} on cluster {}", display_name(name)))),
        }
    }

    pub(super) fn denial(&self, attempt: std::fmt::Arguments) -> Fault {
        let remedy = "its manifest must request that, and the host's configuration and --namespace must allow it";
        Fault::not_granted(shorten(format!("plugin {} may not {attempt}: {remedy}", self.plugin.id), 1024))
    }

    /// If the cluster cannot be called now, the key wakes when that changes.
    pub(super) fn ready_cluster(&self, name: &str, member: Option<Arc<Member>>) -> Answer<Arc<Cluster>> {
        let clusters = &self.services.clusters;
        let find = |member: Option<&Member>| {
            let cluster = match member {
                Some(member) => member.health.check(name).map(|()| member.cluster.clone())?,
                None if name == HUB => Some(clusters.hub.clone()),
                None => clusters.check_complete().map(|()| None)?,
            };
            let unknown = || Fault::unavailable("ClusterUnknown", format!("cluster {name} is not registered"));
            // What a key read on its old server must not be written to the new one.
            let is_keys_own = |cluster: &Arc<Cluster>| {
                *self.key.origin.lane.cluster != *name || self.key.origin.cluster == cluster.id
            };
            cluster.filter(is_keys_own).ok_or_else(unknown).and_then(|cluster| cluster.check_ready().map(|()| cluster))
        };
        find(member.as_deref()).inspect_err(|fault| {
            let tracker = &self.services.tracker;
            tracker.depend(&self.key, Topic::Cluster(name.into()), Filter::Members(self.terms().grant.clone()));
            if member.is_none() {
                tracker.depend(&self.key, Topic::Registry, Filter::Always);
            }
            // It may have changed before the note was made.
            if find(clusters.member(name).as_deref()).err().as_ref() != Some(fault) {
                tracker.wake(&self.key, "a cluster changed while it was called");
            }
        })
    }

    pub(super) fn request_timeout(&self) -> Duration {
        self.services.policy.current().config.request_timeout.0
    }

    fn share_of(&self, cluster: &Cluster) -> (Arc<Share>, usize) {
        let workers = self.services.policy.current().config.workers;
        (cluster.share_of(&self.plugin.tenant), workers.plugin_share(&cluster.name, self.terms().limits.concurrency))
    }

    /// Does work that waits for a cluster, within that cluster's share of the workers.
    pub(super) async fn within_share<T>(&self, cluster: &Cluster, work: impl Future<Output = Answer<T>>) -> Answer<T> {
        let (share, size) = self.share_of(cluster);
        // The queue already limits how many of a cluster's own keys run.
        if self.key.origin.lane.cluster == cluster.name {
            work.await
        } else if let Some(_permit) = share.enter(size).await {
            work.await
        } else {
            Err(Fault::unavailable("ClusterBusy", format!("cluster {cluster:?} is slow, and has {size} calls waiting")))
        }
    }

    /// Sends requests within the cluster's share. If they get no answer, the key runs again.
    pub(super) async fn waiting_for<T>(
        &mut self,
        cluster: &Cluster,
        work: impl Future<Output = Answer<T>>,
    ) -> Answer<T> {
        // Boxed, because a request's future is large and would be copied through every caller's.
        let answer = self.within_share(cluster, Box::pin(work)).await;
        if let Err(fault) = &answer
            && matches!(fault.class, Class::Unavailable | Class::OutcomeUnknown)
        {
            self.trace.must_retry = true;
            if matches!(&*fault.reason, "ClusterBusy" | Fault::UNREACHABLE) {
                for topic in [Topic::Answering(cluster.name.clone()), Topic::Cluster(cluster.name.clone())] {
                    self.services.tracker.depend(&self.key, topic, Filter::Always);
                }
                self.share_of(cluster).0.owe_wake_up();
            }
        }
        answer
    }

    /// As [`waiting_for`](Self::waiting_for). If the kind is missing, the key wakes when its CRD comes.
    pub(super) async fn waiting_for_kind<T>(
        &mut self,
        cluster: &Arc<Cluster>,
        resource: &Resource,
        work: impl Future<Output = Answer<T>>,
    ) -> Answer<T> {
        let answer = self.waiting_for(cluster, work).await;
        if answer.as_ref().is_err_and(|fault| fault.reason == Fault::KIND_MISSING) {
            // A watch does the waiting. It is on a name that no object can have.
            let scope = Scope { name: ".".into(), payer: self.account.quota.clone(), ..Scope::default() };
            if let Ok(watch) = self.services.cache.watch(cluster, resource, scope) {
                self.services.tracker.depend(&self.key, Topic::Status(watch.id), Filter::Objects(watch, None));
            }
        }
        answer
    }

    /// Call after a write was answered, which reads alone do not prove possible.
    pub(super) fn wake_those_turned_away(&self, cluster: &Cluster) {
        let (share, size) = self.share_of(cluster);
        if share.take_wake_up(size) {
            self.services.tracker.announce(&Topic::Answering(cluster.name.clone()));
        }
    }
}
