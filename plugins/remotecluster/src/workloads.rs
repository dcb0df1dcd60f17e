//! Whether Chaos Mesh's pods on a member are ready, going by the workloads that own them.

use oarlock_sdk::k8s::api::apps::v1::{DaemonSet, Deployment};
use oarlock_sdk::prelude::*;
use serde::Deserialize;

use crate::CHAOS_MESH;

pub const KINDS: [Type; 2] = [Deployment::TYPE, DaemonSet::TYPE];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    NoWorkloads,
    NotReady,
    Ready,
}

impl Readiness {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoWorkloads => "NoWorkloads",
            Self::NotReady => "PodsNotReady",
            Self::Ready => "PodsReady",
        }
    }
}

#[derive(Default, Deserialize)]
struct Spec {
    replicas: Option<i32>,
}

/// A Deployment's fields and a DaemonSet's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    ready_replicas: i32,
    desired_number_scheduled: i32,
    number_ready: i32,
}

const FIELDS: [&str; 8] = [
    "metadata.labels",
    "metadata.annotations",
    "metadata.generation",
    "spec.replicas",
    "status.observedGeneration",
    "status.readyReplicas",
    "status.desiredNumberScheduled",
    "status.numberReady",
];

pub fn readiness(member: &Cluster, namespace: &str) -> Result<Readiness> {
    let mut verdicts = Vec::new();
    for kind in KINDS {
        let workloads = member.api_of::<Object<Spec, Status>>(kind).namespace(namespace).fields(&FIELDS).list()?;
        verdicts.extend(workloads.iter().filter(|workload| is_chaos_mesh(*workload)).map(is_ready));
    }
    Ok(match verdicts.iter().all(|&ready| ready) {
        _ if verdicts.is_empty() => Readiness::NoWorkloads,
        true => Readiness::Ready,
        false => Readiness::NotReady,
    })
}

/// An install that somebody else manages may have another release name, or no release.
fn is_chaos_mesh(workload: &impl Meta) -> bool {
    let labels = ["app.kubernetes.io/instance", "app.kubernetes.io/name"].map(|key| workload.label(key));
    labels.contains(&Some(CHAOS_MESH)) || workload.annotation("meta.helm.sh/release-name") == Some(CHAOS_MESH)
}

fn is_ready(Object { metadata, spec, status }: &Object<Spec, Status>) -> bool {
    let (ready, wanted) = spec
        .replicas
        .map_or((status.number_ready, status.desired_number_scheduled), |wanted| (status.ready_replicas, wanted));
    // A DaemonSet that its controller has not seen yet wants no pods, and has none.
    let is_current = status.observed_generation.map_or(ready > 0, |observed| Some(observed) >= metadata.generation);
    is_current && ready >= wanted
}
