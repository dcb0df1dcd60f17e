//! Creates the host's namespace and CRDs where they are missing.

use std::time::Duration;

use anyhow::{Context, bail};
use http::Method;
use oarlock_common::{ErrorClass, Reason, Result};
use oarlock_kube::api::{RequestPath, Resource};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::{Value, json};

use super::member_cluster::member_clusters;

const MEMBER_CRD: &str = include_str!("../../../../deploy/chart/crds/memberclusters.yaml");
pub(crate) const PLUGIN_CRD: &str = include_str!("../../../../deploy/chart/crds/plugins.yaml");
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the namespace and the CRDs as YAML, which is what `oarlock crds` prints.
pub fn as_yaml(namespace: &str) -> String {
    format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: \"{namespace}\"\n---\n{MEMBER_CRD}---\n{PLUGIN_CRD}")
}

/// The message for something that the host could not create, with what to do about it.
fn remedy(what: &str, namespace: &str) -> String {
    format!(
        "{what} is missing and cannot be created. Have an administrator run `oarlock crds --system-namespace {namespace} | kubectl apply -f -`"
    )
}

/// Creates the host's namespace if the hub says that it does not exist.
pub async fn ensure_namespace(hub: &Cluster, namespace: &str) -> anyhow::Result<()> {
    let namespaces = Resource::known("v1", "namespaces");
    // A host whose RBAC does not let it get the namespace assumes that it exists.
    let found =
        hub.send(&ApiRequest::get(RequestPath::object(&namespaces, "", namespace, "")?), None, Cluster::TIMEOUT).await;
    if found.is_err_and(|error| error.class == ErrorClass::NotFound) {
        create(hub, &namespaces, &json!({"metadata": {"name": namespace}}))
            .await
            .with_context(|| remedy(&format!("the namespace {namespace}"), namespace))?;
    }
    Ok(())
}

/// Creates the namespace and the `MemberCluster` CRD if they are missing, and waits until the hub serves the kind.
pub async fn ensure(hub: &Cluster, namespace: &str) -> anyhow::Result<()> {
    ensure_namespace(hub, namespace).await?;
    ensure_crd(hub, &member_clusters(), MEMBER_CRD, namespace).await
}

/// Creates one of the host's CRDs if it is missing, and waits until the hub serves the kind.
pub(crate) async fn ensure_crd(hub: &Cluster, resource: &Resource, yaml: &str, namespace: &str) -> anyhow::Result<()> {
    let is_missing = async || hub.discover(resource).await.is_err_and(|error| error.reason == Reason::KindMissing);
    if is_missing().await {
        let crds = Resource::known("apiextensions.k8s.io/v1", "customresourcedefinitions");
        let crd: Value = serde_saphyr::from_str(yaml)?;
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default();
        create(hub, &crds, &crd).await.with_context(|| remedy(&format!("the {kind} CRD"), namespace))?;
        let started = tokio::time::Instant::now();
        while is_missing().await {
            if started.elapsed() > ESTABLISH_TIMEOUT {
                bail!("the hub does not serve {kind}: see `kubectl describe crd {resource}`");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    Ok(())
}

/// Creates a cluster-scoped object. It is no error if it exists already.
async fn create(hub: &Cluster, resource: &Resource, body: &Value) -> Result<()> {
    let request = ApiRequest::new(Method::POST, RequestPath::collection(resource, "")?, body.to_string());
    match hub.send(&request, Some(resource), Cluster::TIMEOUT).await {
        Err(error) if error.class != ErrorClass::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
