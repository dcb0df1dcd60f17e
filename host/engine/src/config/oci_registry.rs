//! An entry of `ociRegistries`, and the check that an image may run.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use oarlock_common::Owner;
use serde::Deserialize;

use super::endpoint::read_ca_file;
use super::schema::Config;
use super::values::section;
use crate::oci::{AllowedHost, ClientOptions, Login, Prefix, PublicKey, Reference, Repository};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OciRegistry {
    pub prefix: Prefix,
    #[serde(default, deserialize_with = "section")]
    public_keys: Vec<PathBuf>,
    ca_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "section")]
    plain_http: bool,
    #[serde(default, deserialize_with = "section")]
    allowed_hosts: Vec<AllowedHost>,
    #[serde(default, deserialize_with = "section")]
    pub allow_unsigned: bool,
    /// What the files hold, so that an edit of one is an edit of the configuration.
    #[serde(skip)]
    pub keys: Vec<PublicKey>,
    #[serde(skip)]
    authorities: Option<Vec<u8>>,
}

impl OciRegistry {
    /// Reads the entry's files, whose paths are relative to the configuration's folder.
    pub(super) fn resolve(&mut self, folder: &Path) -> anyhow::Result<()> {
        for path in &mut self.public_keys {
            ensure!(!path.to_string_lossy().contains("-----"), "`publicKeys` lists files: put the key into one");
            *path = folder.join(&path);
            let keys = std::fs::read_to_string(&path).map_err(Into::into).and_then(|text| PublicKey::all_in(&text));
            self.keys.extend(keys.with_context(|| format!("cannot use the public key {}", path.display()))?);
        }
        if let Some(path) = &mut self.ca_file {
            *path = folder.join(&path);
            self.authorities = Some(read_ca_file(path)?);
        }
        Ok(())
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.public_keys.iter().chain(&self.ca_file).map(PathBuf::as_path)
    }

    pub fn client_options(&self, logins: Vec<Login>, timeout: Duration) -> ClientOptions {
        ClientOptions {
            plain_http: self.plain_http,
            authorities: self.authorities.clone(),
            allowed_hosts: Some(self.allowed_hosts.clone()),
            logins,
            login_remedy: "check `image` and `imagePullSecrets`",
            timeout,
        }
    }
}

/// An image whose artifact has passed its registry's checks.
#[derive(Clone, PartialEq)]
pub struct VerifiedImage {
    /// It always has a digest.
    pub reference: Reference,
    /// The `metadata.generation` of the Plugin that named it, by which replicas tell the later of two.
    pub generation: i64,
    /// None where `allowUnsigned` has let it pass.
    pub signed_by: Option<PublicKey>,
}

impl Config {
    /// The entry with the longest prefix for a repository. Fails if the owner may not pull from there.
    pub fn registry_for(&self, owner: &Owner, repository: &Repository) -> anyhow::Result<&OciRegistry> {
        if let Some(name) = owner.tenant() {
            let images = self.tenants.get(name).map_or(&[][..], |tenant| &tenant.images);
            ensure!(
                images.iter().any(|prefix| prefix.covers(repository)),
                "tenant {name} may pull only from [{}]: push it there, or add a prefix to tenants.{name}.images",
                Vec::from_iter(images.iter().map(Prefix::as_str)).join(", ")
            );
        }
        let covering = self.oci_registries.iter().filter(|registry| registry.prefix.covers(repository));
        covering.max_by_key(|registry| registry.prefix.as_str().len()).with_context(|| {
            format!(
                "the host may not pull from {repository}: add its prefix to `ociRegistries` in the host's configuration"
            )
        })
    }

    /// Fails if an image that has passed the checks would not pass them under this configuration.
    pub fn check_image(&self, owner: &Owner, image: &VerifiedImage) -> anyhow::Result<()> {
        let registry = self.registry_for(owner, &image.reference.repository)?;
        let is_trusted =
            registry.allow_unsigned || image.signed_by.as_ref().is_some_and(|key| registry.keys.contains(key));
        ensure!(is_trusted, "it is not signed by any of the `publicKeys` that its registry has now");
        Ok(())
    }
}
