//! The plugin that a command is given: a file, or a reference to an artifact in a registry.

use std::fmt;
use std::path::PathBuf;

use anyhow::Context;
use oarlock_common::{Owner, files};
use oarlock_engine::config::Policy;
use oarlock_engine::loading;
use oarlock_engine::oci::{Artifact, Client, Digest, Reference, Signature};

use crate::registry::RegistryArguments;

#[derive(Clone)]
pub enum PluginSource {
    File(PathBuf),
    Image(Reference),
}

/// A file that exists is a file, and so is any name that ends in `.wasm`. `oci://` before a reference ends all doubt.
impl From<std::ffi::OsString> for PluginSource {
    fn from(argument: std::ffi::OsString) -> Self {
        let path = PathBuf::from(argument);
        let may_be_image = |text: &&str| text.starts_with("oci://") || !(text.ends_with(".wasm") || path.exists());
        path.to_str().filter(may_be_image).and_then(|text| text.parse().ok()).map_or(Self::File(path), Self::Image)
    }
}

impl fmt::Display for PluginSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Image(reference) => reference.fmt(f),
        }
    }
}

impl PluginSource {
    /// The plugin's bytes, within the owner's `fileSize`.
    pub async fn read(&self, registry: &RegistryArguments, policy: &Policy, owner: &Owner) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::File(path) => loading::read_file(path, &policy.limits(owner)),
            Self::Image(reference) => Ok(pull(reference, registry, policy, owner).await?.1),
        }
    }
}

/// Pulls a plugin, and gives its artifact's digest too. A configuration with `ociRegistries` has it checked as a host would.
pub async fn pull(
    reference: &Reference,
    registry: &RegistryArguments,
    policy: &Policy,
    owner: &Owner,
) -> anyhow::Result<(Digest, Vec<u8>)> {
    let pulling = async {
        let (config, repository) = (&policy.config, &reference.repository);
        let entry = (!config.oci_registries.is_empty()).then(|| config.registry_for(owner, repository)).transpose()?;
        let mut client = Client::for_pulling(repository, registry.options(repository, entry)?)?;
        let artifact = Artifact::get(&mut client, reference).await?;
        if let Some(entry) = entry.filter(|entry| !entry.allow_unsigned) {
            Signature::find(&mut client, &artifact.digest, &entry.keys).await?;
        }
        let mut bytes = Vec::new();
        artifact.download(&mut client, policy.limits(owner).file_size, &mut bytes).await?;
        artifact.check_file(&files::digest(&bytes))?;
        anyhow::Ok((artifact.digest, bytes))
    };
    pulling.await.with_context(|| format!("cannot use {reference}"))
}
