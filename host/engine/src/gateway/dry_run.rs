//! A reconcile in which nothing changes: what it would do, and the objects as it would leave them.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_common::{ClusterName, Error, Reason, Reservation};
use oarlock_kube::api::{Object, ObjectName, Selection};
use parking_lot::Mutex;

use super::authorize::Target;
use super::planned_change::PlannedChange;
use super::responses::Responses;
use crate::replicas::LeaseGuard;
use crate::tracking::Key;

const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// Where a call's changes go.
pub enum Effects<'a> {
    /// To the clusters, for as long as the lease is held.
    Real(&'a Arc<LeaseGuard>),
    DryRun(&'a mut DryRun),
}

/// A cluster, and a kind without its API version.
type KindId = (ClusterName, String);

/// The objects that the planned changes would make. None stands for a deleted one.
type Simulated = BTreeMap<KindId, BTreeMap<ObjectName, Option<Arc<Object>>>>;

#[derive(Default)]
pub struct DryRun {
    pub planned: Vec<PlannedChange>,
    /// The keys that it would wake.
    pub enqueued: Vec<(Key, Reservation)>,
    /// These two are shared with its forks.
    simulated: Arc<Mutex<Simulated>>,
    pub(super) responses: Arc<Mutex<Responses>>,
}

fn kind_of(target: &Target) -> KindId {
    (target.cluster.name.clone(), target.resource.to_string())
}

impl DryRun {
    pub(super) fn new(responses: Responses) -> Self {
        Self { responses: Arc::new(responses.into()), ..Self::default() }
    }

    /// Makes the dry run for one call that runs beside others. Only its planned changes are its own.
    pub(super) fn fork(&self) -> Self {
        Self { simulated: self.simulated.clone(), responses: self.responses.clone(), ..Self::default() }
    }

    /// The CRDs that earlier writes would have made on a cluster.
    pub(super) fn crds_on(&self, cluster: &ClusterName) -> Vec<Arc<Object>> {
        let simulated = self.simulated.lock();
        simulated
            .get(&(cluster.clone(), CRDS.into()))
            .into_iter()
            .flat_map(BTreeMap::values)
            .flatten()
            .cloned()
            .collect()
    }

    /// Has the key's later reads see this in place of the real object.
    pub(super) fn simulate(&mut self, target: &Target, name: &ObjectName, object: Option<Arc<Object>>) {
        self.simulated.lock().entry(kind_of(target)).or_default().insert(name.clone(), object);
    }

    /// What an earlier write would have made of an object. The outer option is none if no write would have changed it.
    pub(super) fn get(&self, target: &Target, name: &ObjectName) -> Option<Option<Arc<Object>>> {
        self.simulated.lock().get(&kind_of(target))?.get(name).cloned()
    }

    /// Lays the earlier writes over a real list.
    pub(super) fn overlay(
        &self,
        target: &Target,
        namespace: &str,
        selection: &Selection,
        real: Vec<Arc<Object>>,
    ) -> Vec<Arc<Object>> {
        let mut all: BTreeMap<_, _> = real.into_iter().map(|object| (object.name.clone(), Some(object))).collect();
        all.extend(self.simulated.lock().get(&kind_of(target)).cloned().unwrap_or_default());
        all.into_values().flatten().filter(|object| object.name.is_in(namespace) && selection.matches(object)).collect()
    }

    /// Whether the server refused a write only because it lacks something that an earlier write would have made.
    pub(super) fn would_have_prevented(&self, target: &Target, name: &ObjectName, error: &Error) -> bool {
        let is_what_it_lacks = |kind: &str, made: &str| match error.reason {
            Reason::NamespaceNotFound => kind == "namespaces" && made == name.namespace(),
            Reason::KindMissing => kind == CRDS && made == target.resource.to_string(),
            // Admission, as when a pod names a service account.
            Reason::Forbidden => error.message.contains(&format!("{made:?} not found")),
            _ => false,
        };
        let simulated = self.simulated.lock();
        let mut kinds = simulated.iter().filter(|((cluster, _), _)| *cluster == target.cluster.name);
        kinds.any(|((_, kind), objects)| {
            objects.iter().any(|(made, object)| object.is_some() && is_what_it_lacks(kind, made.name()))
        })
    }
}
