//! The objects of `examples/site-operator`.

use std::time::Duration;

use anyhow::Result;
use oarlock_localfleet::{Server, until_within};
use serde_json::{Value, json};

const CRDS: &str = "examples/site-operator/config/crd/bases";
const PATIENCE: Duration = Duration::from_secs(300);

pub fn install_crds(server: &Server) -> Result<()> {
    server.kubectl(&["create", "-f", CRDS], "")?;
    server.kubectl(&["wait", "--for=condition=Established", "-f", CRDS], "").map(drop)
}

/// The path of a namespace's Sites.
pub fn path(namespace: &str) -> String {
    format!("/apis/sites.example.com/v1/namespaces/{namespace}/sites")
}

/// Adds a ConfigMap and a Site of it. The Site counts as registered, so that the operator calls no registrar.
pub fn add(server: &Server, namespace: &str, name: &str) -> Result<()> {
    let files = json!({"metadata": {"name": name, "labels": {"round": ""}}, "data": {"index.html": "x".repeat(2000)}});
    server.create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &files)?;
    let spec = json!({"content": name, "hostname": name, "replicas": 1});
    let site = json!({"apiVersion": "sites.example.com/v1", "kind": "Site", "metadata": {"name": name}, "spec": spec});
    server.create(&path(namespace), &site)?;
    let status = json!({"status": {"kubernetesVersion": "any"}});
    server.patch(&format!("{}/{name}/status", path(namespace)), &status).map(drop)
}

/// Waits until the operator has made all that the namespace's Sites need.
pub fn until_served(server: &Server, namespace: &str) -> Result<()> {
    let is_served = |site: &Value| site["status"]["backups"] == 1;
    until_within(PATIENCE, "the Sites", || Ok(server.list(&path(namespace))?.iter().all(is_served).then_some(())))
}
