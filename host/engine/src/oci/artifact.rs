//! A plugin as a Wasm artifact: an OCI manifest with one layer of WebAssembly.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use oarlock_common::{Error, Size};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;

use super::client::Client;
use super::reference::{Digest, Reference};

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const LAYER_TYPE: &str = "application/wasm";
/// More than plugins have, or a registry would answer that a container image does not exist.
pub(super) const ACCEPTED_MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
     application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

/// The parts of a manifest, or of an index, that are read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    pub layers: Option<Vec<Descriptor>>,
    pub manifests: Option<Vec<Descriptor>>,
}

/// What a manifest says of a blob or of another manifest.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: usize,
    #[serde(default, skip_serializing)]
    pub artifact_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}

/// A manifest that matches its digest, and names one plugin.
pub struct Artifact {
    pub digest: Digest,
    pub manifest: String,
    layer: Descriptor,
}

impl Artifact {
    /// Asks which digest a tag stands for now.
    pub async fn resolve(client: &mut Client, reference: &Reference) -> anyhow::Result<Digest> {
        Ok(Digest::of(&get_manifest(client, reference).await?))
    }

    pub async fn get(client: &mut Client, reference: &Reference) -> anyhow::Result<Self> {
        let bytes = get_manifest(client, reference).await?;
        Self::parse(&reference.digest.clone().unwrap_or_else(|| Digest::of(&bytes)), bytes)
    }

    pub fn parse(digest: &Digest, bytes: Vec<u8>) -> anyhow::Result<Self> {
        ensure!(Digest::of(&bytes) == *digest, "its manifest does not match its digest, so it was damaged or replaced");
        let manifest = String::from_utf8(bytes).ok().context("its manifest is not text")?;
        let parsed: Manifest =
            serde_json::from_str(&manifest).ok().context("its manifest is no OCI manifest with SHA-256 digests")?;
        let mut layers = parsed.layers.into_iter().flatten().filter(|layer| layer.media_type == LAYER_TYPE);
        let (Some(layer), None) = (layers.next(), layers.next()) else {
            bail!("it is no Wasm artifact, which has one layer of the type {LAYER_TYPE}: push it with `oarlock push`");
        };
        Ok(Self { digest: digest.clone(), manifest, layer })
    }

    /// The SHA-256 of the plugin's file, in hexadecimal.
    pub fn file_digest(&self) -> &str {
        self.layer.digest.hex()
    }

    /// Writes the plugin's file to `sink`. Pass its digest to [`check_file`](Self::check_file) before any use.
    pub async fn download(
        &self,
        client: &mut Client,
        max: Size,
        sink: &mut (impl AsyncWrite + Unpin),
    ) -> anyhow::Result<()> {
        ensure!(
            self.layer.size <= max.0,
            "{}: shrink the plugin or raise the limit",
            Error::exhausted("fileSize", max)
        );
        let response =
            client.get(&format!("blobs/{}", self.layer.digest), "*/*").await?.successful("its layer").await?;
        ensure!(response.copy(Size(self.layer.size), sink).await?, TAMPERED);
        Ok(())
    }

    pub fn check_file(&self, digest: &str) -> anyhow::Result<()> {
        ensure!(digest == self.file_digest(), TAMPERED);
        Ok(())
    }
}

const TAMPERED: &str =
    "its layer does not match the digest in its manifest, so it was damaged or replaced: push it again";

async fn get_manifest(client: &mut Client, reference: &Reference) -> anyhow::Result<Vec<u8>> {
    let response = client.get(&format!("manifests/{}", reference.tag_or_digest()), ACCEPTED_MANIFESTS).await?;
    response.successful("its manifest").await?.bytes().await
}
