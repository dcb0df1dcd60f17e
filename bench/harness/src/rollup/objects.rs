//! Rancher Fleet objects of the usual shape and size, the same in every run.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::results::digits;

pub const API_VERSION: &str = "fleet.cattle.io/v1alpha1";
pub const WORKSPACE: &str = "fleet-default";
pub const GIT_REPOS: usize = 5;
const BUNDLES: [&str; 20] = [
    "cert-manager",
    "checkout",
    "coredns",
    "external-dns",
    "falco",
    "fleet-agent",
    "fluent-bit",
    "gatekeeper",
    "grafana-agent",
    "ingress-nginx",
    "inventory",
    "keda",
    "longhorn",
    "metrics-server",
    "network-policies",
    "node-exporter",
    "payments",
    "sealed-secrets",
    "storefront",
    "velero",
];

/// How much is random in a deployment that has a random value. In base64 that is a kilobyte, as a certificate is.
const RANDOM_BYTES: usize = 768;

/// The name of the bundle at this position among a Cluster's.
pub fn bundle(position: usize) -> String {
    let name = BUNDLES[position % BUNDLES.len()];
    if position < BUNDLES.len() { name.into() } else { format!("{name}-{}", position / BUNDLES.len()) }
}

fn random(seed: &str) -> fastrand::Rng {
    fastrand::Rng::with_seed(u64::from_str_radix(&digits(seed, 15), 16).unwrap_or_default())
}

/// A timestamp within one month that looks random, and depends only on the seed.
fn time(seed: &str) -> String {
    let mut random = random(seed);
    format!("2026-03-{:02}T{:02}:{:02}:{:02}Z", random.u8(1..29), random.u8(..24), random.u8(..60), random.u8(..60))
}

/// An object with only its type and metadata, including the fields that an API server would set.
fn object(kind: &str, namespace: &str, name: &str, labels: Value) -> Value {
    let seed = format!("{kind}/{namespace}/{name}");
    let id = digits(&seed, 32);
    let uid = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]].join("-");
    let metadata = json!({"namespace": namespace, "name": name, "uid": uid, "generation": 1, "creationTimestamp": time(&seed), "labels": labels});
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata})
}

pub fn cluster_name(cluster: usize) -> String {
    format!("store-{cluster:05}")
}

pub fn cluster_number(name: &str) -> Option<usize> {
    name.strip_prefix("store-")?.parse().ok()
}

pub fn namespace_name(cluster: usize) -> String {
    let name = cluster_name(cluster);
    format!("cluster-{WORKSPACE}-{name}-{}", digits(format_args!("{WORKSPACE}::{name}"), 12))
}

/// The Namespace that holds a Cluster's BundleDeployments.
pub fn namespace(cluster: usize) -> Value {
    let name = namespace_name(cluster);
    let mut namespace =
        object("Namespace", "", &name, json!({"fleet.cattle.io/managed": "true", "kubernetes.io/metadata.name": name}));
    namespace["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
    namespace["metadata"]["annotations"] =
        json!({"fleet.cattle.io/cluster-namespace": WORKSPACE, "fleet.cattle.io/cluster": cluster_name(cluster)});
    namespace["apiVersion"] = "v1".into();
    namespace["spec"] = json!({"finalizers": ["kubernetes"]});
    namespace["status"] = json!({"phase": "Active"});
    namespace
}

pub fn git_repo(number: usize) -> Value {
    let mut repo = object("GitRepo", WORKSPACE, &format!("repo-{number}"), json!({}));
    repo["spec"] = json!({"repo": format!("https://git.example.com/platform/repo-{number}"), "branch": "main"});
    repo
}

/// A Cluster whose agent has checked in, and whose status has no roll-up yet.
pub fn cluster(cluster: usize) -> Value {
    let name = cluster_name(cluster);
    let labels =
        json!({"env": "prod", "region": format!("region-{}", cluster % 12), "management.cattle.io/cluster-name": name});
    let mut object = object("Cluster", WORKSPACE, &name, labels);
    let hash = |what: &str| digits(format_args!("{name}{what}"), 56);
    object["metadata"]["finalizers"] = json!(["fleet.cattle.io/cluster-finalizer"]);
    object["spec"] = json!({"clientID": hash("client"), "kubeConfigSecret": format!("{name}-kubeconfig")});
    object["status"] = json!({
        "agent": {"lastSeen": time(&name), "namespace": "cattle-fleet-system"},
        "agentEnvVarsHash": hash("env"), "agentResourcesHash": hash("resources"), "agentMigrated": true,
        "apiServerCAHash": digits("authority", 56), "apiServerURL": "https://rancher.example.com",
        "namespace": namespace_name(cluster),
    });
    object
}

fn deployment_id(cluster: usize, bundle: &str) -> String {
    format!("s-{}:{}", digits(bundle, 61), digits(format_args!("{bundle}{cluster}"), 64))
}

/// A Cluster's ready BundleDeployment for the bundle at this position.
pub fn deployment(cluster: usize, position: usize, has_random_value: bool) -> Value {
    let bundle = &bundle(position);
    let labels = json!({
        "fleet.cattle.io/bundle-name": bundle, "fleet.cattle.io/bundle-namespace": WORKSPACE,
        "fleet.cattle.io/cluster": cluster_name(cluster), "fleet.cattle.io/cluster-namespace": WORKSPACE,
        "fleet.cattle.io/commit": digits(position % GIT_REPOS, 40), "fleet.cattle.io/managed": "true",
        "fleet.cattle.io/repo-name": format!("repo-{}", position % GIT_REPOS),
    });
    let mut object = object("BundleDeployment", &namespace_name(cluster), bundle, labels);
    let values =
        json!({"clusterName": cluster_name(cluster), "image": format!("images.example.com/{bundle}:1.{position}.3")});
    let helm = json!({"chart": bundle, "releaseName": bundle, "version": format!("1.{position}.3"), "values": values});
    let options = json!({"defaultNamespace": bundle, "helm": helm});
    let id = deployment_id(cluster, bundle);
    object["spec"] =
        json!({"deploymentID": id, "stagedDeploymentID": id, "options": options, "stagedOptions": options});
    if has_random_value {
        let mut bytes = [0; RANDOM_BYTES];
        random(&id).fill(&mut bytes);
        object["spec"]["options"]["helm"]["values"]["certificate"] = BASE64_STANDARD.encode(bytes).into();
    }
    object["status"] = readiness(cluster, position, true);
    let created = time(&id);
    let resources = [("apps/v1", "Deployment"), ("v1", "Service"), ("v1", "ConfigMap")].map(|(api_version, kind)| {
        json!({"apiVersion": api_version, "kind": kind, "namespace": bundle, "name": bundle, "createdAt": created})
    });
    let status = &mut object["status"];
    status.as_object_mut().map(|status| status.remove("nonReadyStatus"));
    status["appliedDeploymentID"] = id.into();
    status["nonModified"] = true.into();
    status["release"] = format!("{bundle}/{bundle}:{}", cluster % 9 + 1).into();
    status["resources"] = json!(resources);
    object
}

/// The status that an agent writes when a workload stops being ready, or is ready again.
pub fn readiness(cluster: usize, position: usize, is_ready: bool) -> Value {
    let bundle = bundle(position);
    let updated = time(&format!("{cluster}{bundle}{is_ready}"));
    let conditions = ["Installed", "Deployed", "Monitored", "Ready"].map(|kind| {
        json!({"type": kind, "status": if is_ready || kind != "Ready" { "True" } else { "False" }, "lastUpdateTime": updated})
    });
    let summary = json!({"state": "updating", "transitioning": true, "message": ["Available: 1/2"]});
    let problem = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "namespace": bundle, "name": bundle, "summary": summary}]);
    let unready = usize::from(!is_ready);
    json!({
        "ready": is_ready, "conditions": conditions, "nonReadyStatus": (!is_ready).then_some(problem),
        "display": {"deployed": "True", "monitored": "True", "state": if is_ready { "Ready" } else { "NotReady" }},
        "resourceCounts": {
            "desiredReady": 3, "ready": 3 - unready, "notReady": unready,
            "missing": 0, "modified": 0, "orphaned": 0, "unknown": 0, "waitApplied": 0,
        },
    })
}
