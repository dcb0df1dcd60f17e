//! What is created for a Cluster, and what is deleted after it.

use oarlock_sdk::Deletion;
use oarlock_sdk::k8s::api::core::v1::Namespace;
use oarlock_sdk::prelude::*;

use crate::{BUNDLE, CLUSTER, FleetCluster, REGISTRATION, names};

pub const MANAGED_LABEL: &str = "fleet.cattle.io/managed";
const MANAGEMENT_LABEL: &str = "fleet.cattle.io/cluster-management";
const NAMESPACE_ANNOTATION: &str = "fleet.cattle.io/cluster-namespace";
const NAME_ANNOTATION: &str = "fleet.cattle.io/cluster";

fn stored_namespace(cluster: &FleetCluster) -> Option<String> {
    cluster.status["namespace"].as_str().filter(|name| !name.is_empty()).map(Into::into)
}

/// Returns the Cluster's namespace, after creating it if that is this plugin's job.
pub fn ensure_namespace(cx: &Context, cluster: &FleetCluster) -> Result<Option<String>> {
    if cluster.label(MANAGEMENT_LABEL).is_some_and(|manager| !manager.is_empty()) {
        return Ok(stored_namespace(cluster));
    }
    let name =
        stored_namespace(cluster).unwrap_or_else(|| names::cluster_namespace(cluster.namespace(), cluster.name()));
    if name.contains('.') {
        let message = format!("{name} is not a valid namespace: give the Cluster a name without dots");
        return Err(Error::new(ErrorClass::Invalid, "InvalidName", message).into_terminal());
    }
    let namespaces = cx.hub().api::<Namespace>();
    if namespaces.lazy().fields(&["metadata.name"]).get(&name)?.is_none() {
        let annotations = json!({NAMESPACE_ANNOTATION: cluster.namespace(), NAME_ANNOTATION: cluster.name()});
        let metadata = json!({"name": name, "labels": {MANAGED_LABEL: "true"}, "annotations": annotations});
        match namespaces.create(&json!({"metadata": metadata})) {
            Err(error) if error.class() != ErrorClass::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(Some(name))
}

/// The reads are live: this runs once, and must not miss what was just created.
pub fn clean_up(cx: &Context, cluster: &FleetCluster) -> Result<()> {
    let registrations = cx.hub().api_of::<Object>(REGISTRATION).namespace(cluster.namespace());
    let own = registrations.live().matching(&format!("status.clusterName={}", cluster.name())).list();
    unless_absent(own.and_then(|own| own.iter().try_for_each(|registration| registrations.delete(registration))))?;
    let bundles = cx.hub().api_of::<Object>(BUNDLE).namespace(cluster.namespace());
    unless_absent(bundles.delete_named(&names::agent_bundle(cluster.name()), &Deletion::default()))?;

    let namespaces = cx.hub().api::<Namespace>();
    let namespace = stored_namespace(cluster).map(|name| namespaces.live().get(&name)).transpose()?.flatten();
    match namespace {
        Some(namespace) if owner(&namespace) == Some((cluster.namespace(), cluster.name())) => {
            namespaces.delete(&namespace)
        }
        _ => Ok(()),
    }
}

pub fn remove_if_orphaned(cx: &Context, namespace: &Namespace) -> Result<()> {
    let Some((cluster_namespace, name)) = owner(namespace).filter(|_| !namespace.is_deleting()) else { return Ok(()) };
    let clusters = cx.hub().api_of::<FleetCluster>(CLUSTER).namespace(cluster_namespace).fields(&["metadata.name"]);
    if clusters.get(name)?.is_none() && clusters.live().get(name)?.is_none() {
        cx.info(format_args!("deleting the namespace, because the Cluster {cluster_namespace}/{name} is gone"));
        cx.hub().api::<Namespace>().delete(namespace)?;
    }
    Ok(())
}

/// The namespace and name of the Cluster that a namespace was made for.
fn owner(namespace: &Namespace) -> Option<(&str, &str)> {
    let annotation = |key| namespace.annotation(key).filter(|value| !value.is_empty());
    annotation(NAMESPACE_ANNOTATION)
        .zip(annotation(NAME_ANNOTATION))
        .filter(|_| namespace.label(MANAGED_LABEL) == Some("true"))
}

/// A kind whose CRD is gone, as while Fleet is being uninstalled, has nothing left to delete.
fn unless_absent(deleted: Result<()>) -> Result<()> {
    deleted.or_else(|error| if matches!(error.reason(), "NotFound" | "KindMissing") { Ok(()) } else { Err(error) })
}
