//! A `Plugin`, as far as the host reads it.

use anyhow::Context;
use oarlock_common::{Error, Result};
use oarlock_kube::api::{RequestPath, Resource};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::status::Status;
use crate::oci::{Digest, Reference};
use crate::rollout::Annotations;

pub const API_VERSION: &str = "oarlock.dev/v1alpha1";
pub const KIND: &str = "Plugin";

pub fn plugins() -> Resource {
    Resource::known(API_VERSION, "plugins")
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PluginObject {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub annotations: Annotations,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub image: String,
    pub image_pull_secrets: Vec<SecretName>,
    /// Left as text, because a tree of it could take many times the memory.
    pub settings: Option<Box<RawValue>>,
    pub paused: bool,
    /// Left as text, so that a mistake in it is this object's alone.
    pub rollout: Option<Box<RawValue>>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct SecretName {
    pub name: String,
}

impl PluginObject {
    /// Reads it from the server.
    pub async fn get(hub: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        let request = ApiRequest::get(RequestPath::object(&plugins(), namespace, name, "")?);
        let reply = hub.send(&request, Some(&plugins()), Cluster::TIMEOUT).await?;
        serde_json::from_str(&reply.body).map_err(|error| Error::invalid(format!("{KIND} {namespace}/{name}: {error}")))
    }

    /// The digest that the tag of today's `spec.image` has been resolved to.
    pub fn resolved_digest(&self) -> Option<Digest> {
        let resolved = self.status.resolved.as_ref().filter(|resolved| resolved.image == self.spec.image)?;
        resolved.digest.clone().try_into().ok()
    }

    /// What `spec.image` stands for, with its digest once that is known.
    pub fn wanted_image(&self) -> anyhow::Result<Reference> {
        let reference: Reference = self.spec.image.parse().context("its `image` is no valid reference")?;
        Ok(Reference { digest: reference.digest.clone().or(self.resolved_digest()), ..reference })
    }

    /// What the status says has run last, and the generation at which it was loaded.
    pub fn last_good(&self) -> Option<(Reference, i64)> {
        let reference: Reference = self.status.image.as_ref()?.parse().ok()?;
        let digest = self.status.digest.clone()?.try_into().ok()?;
        Some((reference.with_digest(digest), self.order_of(self.status.image_generation.unwrap_or_default())))
    }

    /// A generation as it compares with this object's. One from the future was that of an earlier object of this name.
    pub fn order_of(&self, generation: i64) -> i64 {
        if generation > self.metadata.generation { 0 } else { generation }
    }

    pub fn label(&self) -> String {
        format!("{KIND} {}/{}", self.metadata.namespace, self.metadata.name)
    }
}

/// Merges fields into an object's status, and fails with a conflict if the object has changed since it was read.
pub async fn patch_status(hub: &Cluster, object: &PluginObject, status: Value) -> Result<()> {
    let Metadata { namespace, name, resource_version, .. } = &object.metadata;
    let path = RequestPath::object(&plugins(), namespace, name, "status")?.with("fieldManager", "oarlock");
    let body = json!({"metadata": {"resourceVersion": resource_version}, "status": status});
    hub.send(&ApiRequest::merge_patch(path, &body), Some(&plugins()), Cluster::TIMEOUT).await.map(drop)
}
