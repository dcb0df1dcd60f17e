//! Writes a plugin to a registry, in the CNCF's layout for Wasm artifacts.

use anyhow::Context;
use bytes::Bytes;
use http::Method;
use http::header::LOCATION;
use serde::Serialize;
use serde_json::json;

use super::artifact::{Descriptor, LAYER_TYPE, MANIFEST_TYPE};
use super::client::{Client, ClientOptions, Request};
use super::reference::{Digest, Reference};
use crate::url::Url;

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
/// Always the same, so that one file always gets one digest, and keeps its signatures.
const CREATED: &str = "1970-01-01T00:00:00Z";
/// `oras pull` writes a layer only if it has a file name.
const FILE_NAME: (&str, &str) = ("org.opencontainers.image.title", "plugin.wasm");

/// The names of a component's imports and exports.
#[derive(Default, Serialize)]
pub struct Interfaces {
    pub imports: Vec<String>,
    pub exports: Vec<String>,
}

/// Pushes a plugin under the reference's tag, and returns the artifact's digest.
pub async fn push(
    reference: &Reference,
    options: ClientOptions,
    plugin: Bytes,
    interfaces: &Interfaces,
) -> anyhow::Result<Digest> {
    let mut client = Client::new(&reference.repository, "pull,push", options)?;
    let mut layer = upload(&mut client, LAYER_TYPE, plugin).await?;
    layer.annotations = Some([(FILE_NAME.0.into(), FILE_NAME.1.into())].into());
    let config = json!({
        "created": CREATED,
        "architecture": "wasm",
        "os": "wasip2",
        "layerDigests": [layer.digest],
        "component": interfaces,
    });
    let config = upload(&mut client, CONFIG_TYPE, config.to_string().into()).await?;
    let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]});
    let body = Bytes::from(manifest.to_string());
    let digest = Digest::of(&body);
    let request = client.request(Method::PUT, &format!("manifests/{}", reference.tag_or_digest()), MANIFEST_TYPE)?;
    client.send(&Request { body, ..request }).await?.successful("room for the manifest").await?;
    Ok(digest)
}

async fn upload(client: &mut Client, media_type: &str, body: Bytes) -> anyhow::Result<Descriptor> {
    let digest = Digest::of(&body);
    let size = body.len();
    let lookup = client.request(Method::HEAD, &format!("blobs/{digest}"), "*/*")?;
    if !client.send(&lookup).await?.status().is_success() {
        let start = client.request(Method::POST, "blobs/uploads/", "*/*")?;
        let started = client.send(&start).await?.successful("an upload").await?;
        let location = started.header(&LOCATION).context("the registry does not say where to upload")?;
        let place = client.destination(&started.url, location, "has uploads go to")?;
        let separator = if place.query().is_empty() { '?' } else { '&' };
        let url = Url::parse(&format!("{place}{separator}digest={digest}")).map_err(anyhow::Error::msg)?;
        let request = Request { method: Method::PUT, url, media_type: "application/octet-stream", body };
        client.send(&request).await?.successful("the end of an upload").await?;
    }
    Ok(Descriptor { media_type: media_type.into(), digest, size, artifact_type: None, annotations: None })
}
