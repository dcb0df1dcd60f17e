//! The webhooks' certificate that the replicas share through a Secret, if the operator gives none.

use std::time::Duration;

use anyhow::Context;
use http::Method;
use k8s_openapi::api::core::v1::Secret;
use oarlock_common::{ErrorClass, LogOnce};
use oarlock_kube::api::{ObjectName, RequestPath, Resource};
use oarlock_kube::cache::{Watch, WatchSpec};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::json;

use super::context::Admission;
use crate::replicas::Shards;
use crate::tls::{Current, Identity, publish};

pub const SECRET_NAME: &str = "oarlock-webhook";
/// The port as the log and its flag name it.
pub const PORT: &str = "webhook";
const HOST_ANNOTATION: &str = "oarlock.dev/host-name";
const RETRY: Duration = Duration::from_secs(5);

/// Keeps the identity in step with the Secret that the replicas share.
pub async fn follow_secret(admission: &Admission, host_name: &str, current: Current) {
    let namespace = &admission.namespace;
    let spec = WatchSpec::object(namespace, SECRET_NAME);
    let Ok(watch) = admission.cache.watch(&admission.hub, &Resource::known("v1", "secrets"), spec) else {
        return;
    };
    let mut changes = watch.changes();
    let mut problem = LogOnce::default();
    loop {
        if let Some(loaded) = from_secret(&admission.shards, &watch, host_name).await.transpose() {
            publish(
                PORT,
                &current,
                loaded.with_context(|| format!("the Secret {namespace}/{SECRET_NAME}")),
                &mut problem,
            );
        }
        let _ = tokio::time::timeout(RETRY, changes.changed()).await;
    }
}

/// Loads the identity from the Secret, or writes a self-signed one if it is missing or is for another host name.
///
/// Returns None if the watch has not synced or the Secret has just been written. The watch then delivers it.
async fn from_secret(shards: &Shards, watch: &Watch, host_name: &str) -> anyhow::Result<Option<Identity>> {
    let name = ObjectName::new(&watch.spec.namespace, SECRET_NAME);
    let secret: Option<Secret> = {
        let contents = watch.read();
        if contents.check_synced().is_err() {
            return Ok(None);
        }
        contents.get(&name).map(|object| object.decode()).transpose()?
    };
    let is_for_us = |secret: &Secret| {
        secret.metadata.annotations.iter().flatten().any(|(key, value)| key == HOST_ANNOTATION && value == host_name)
    };
    // Any replica creates a missing Secret, but only the first shard's holder replaces one. Otherwise replicas with
    // different flags would keep overwriting each other's.
    let existing = match secret {
        Some(secret) if is_for_us(&secret) || shards.guard(Shards::FIRST).is_none() => {
            let mut data = secret.data.unwrap_or_default();
            let [chain, key] = ["tls.crt", "tls.key"].map(|name| data.remove(name).unwrap_or_default().0);
            return Identity::new(chain, &key, None).map(Some);
        }
        other => other,
    };
    let made = rcgen::generate_simple_self_signed([host_name.to_owned()])?;
    let version = existing.as_ref().map(|secret| &secret.metadata.resource_version);
    let body = json!({
        "metadata": {"name": SECRET_NAME, "resourceVersion": version, "annotations": {HOST_ANNOTATION: host_name}},
        "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()},
    });
    let request = match existing {
        Some(_) => {
            ApiRequest::merge_patch(RequestPath::object(&watch.resource, name.namespace(), SECRET_NAME, "")?, &body)
        }
        None => {
            ApiRequest::new(Method::POST, RequestPath::collection(&watch.resource, name.namespace())?, body.to_string())
        }
    };
    match watch.cluster.send(&request, Some(&watch.resource), Cluster::TIMEOUT).await {
        Err(error) if !matches!(error.class, ErrorClass::AlreadyExists | ErrorClass::Conflict) => Err(error.into()),
        _ => Ok(None),
    }
}
