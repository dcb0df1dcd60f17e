//! The artifacts that one origin has pulled. Nothing in it is trusted: whoever reads checks it as if it were pulled.
//!
//! Each artifact is two files, which are named after its digest: `HEX.wasm`, and `HEX.json` with all the rest.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{fs, io};

use oarlock_common::{files, json, task};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::oci::{Artifact, Digest, Signature};

#[derive(Serialize, Deserialize)]
struct Stored {
    manifest: String,
    signature: Option<Signature>,
}

#[derive(Clone)]
pub struct ArtifactCache(pub PathBuf);

impl ArtifactCache {
    pub fn plugin_path(&self, digest: &Digest) -> PathBuf {
        self.0.join(format!("{}.wasm", digest.hex()))
    }

    fn manifest_path(&self, digest: &Digest) -> PathBuf {
        self.plugin_path(digest).with_extension("json")
    }

    /// An artifact whose manifest matches the digest and whose plugin is there too, with the signature that it had.
    pub async fn get(&self, digest: &Digest) -> Option<(Artifact, Option<Signature>)> {
        let (cache, digest) = (self.clone(), digest.clone());
        let reading = move || {
            let Stored { manifest, signature } =
                serde_json::from_slice(&fs::read(cache.manifest_path(&digest)).ok()?).ok()?;
            let artifact = Artifact::parse(&digest, manifest.into()).ok()?;
            cache.plugin_path(&digest).exists().then_some((artifact, signature))
        };
        task::blocking(reading).await
    }

    pub async fn scratch_file(&self) -> io::Result<NamedTempFile> {
        let folder = self.0.clone();
        task::blocking(move || files::scratch_file(&folder)).await
    }

    /// Stores an artifact. Without `plugin`, its file is there already.
    pub async fn put(
        &self,
        artifact: &Artifact,
        signature: Option<Signature>,
        plugin: Option<NamedTempFile>,
    ) -> io::Result<()> {
        let stored = json::encode(&Stored { manifest: artifact.manifest.clone(), signature });
        let (manifest_path, plugin_path) = (self.manifest_path(&artifact.digest), self.plugin_path(&artifact.digest));
        let writing = move || {
            plugin.map_or(Ok(()), |file| files::commit(file, &plugin_path))?;
            files::write(&manifest_path, &stored)
        };
        task::blocking(writing).await
    }

    /// Removes every artifact but these, and what downloads have left behind that no longer run.
    pub async fn keep_only(&self, digests: Vec<Digest>, is_downloading: bool) {
        let folder = self.0.clone();
        let kept = BTreeSet::from_iter(digests.iter().map(|digest| digest.hex().to_owned()));
        let is_needed = move |name: &std::ffi::OsStr| match name.to_str().and_then(|name| name.split_once('.')) {
            Some(("", _)) => is_downloading,
            Some((hex, _)) => kept.contains(hex),
            None => false,
        };
        task::blocking(move || files::prune(&folder, 0, is_needed)).await;
    }
}
