//! Gets the image of one Plugin object into the cache, and checks it on the way.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::Secret;
use oarlock_common::{ErrorClass, Owner, files, task};
use oarlock_kube::api::{RequestPath, Resource};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::json;
use tokio::sync::Semaphore;

use super::artifact_cache::ArtifactCache;
use crate::config::{OciRegistry, Policy, VerifiedImage};
use crate::oci::{Artifact, Client, Digest, Login, Reference, RegistryFailure, Signature};
use crate::plugin_objects::{PluginObject, Resolved, patch_status};
use crate::plugins::{LoadProgress, LoadStage};

/// For all the requests of one pull together.
const MAX_TIME: Duration = Duration::from_secs(300);
/// How often the record of a tag's digest is tried while the object keeps changing.
const MAX_CONFLICTS: usize = 5;
/// How many logins are tried for one request.
const MAX_LOGINS: usize = 16;

/// An image that is in the cache, and has passed its registry's checks.
pub struct Pulled {
    pub image: VerifiedImage,
    pub artifact: Artifact,
}

pub struct Pull<'a> {
    pub hub: &'a Cluster,
    pub policy: Arc<Policy>,
    pub owner: &'a Owner,
    pub cache: &'a ArtifactCache,
    /// A pull holds one of these for as long as it talks to a registry.
    pub places: &'a Semaphore,
    pub object: &'a PluginObject,
    pub progress: &'a LoadProgress,
}

impl Pull<'_> {
    /// Pulls an image, unless the cache has it. A reference without a digest is that of `spec.image`, and is resolved.
    pub async fn run(&self, reference: &Reference, generation: i64) -> anyhow::Result<Pulled> {
        let registry = self.policy.config.registry_for(self.owner, &reference.repository)?;
        let verified = |artifact: Artifact, signature: Option<&Signature>| {
            let signed_by =
                signature.and_then(|signature| signature.check(&artifact.digest, &registry.keys).ok()).cloned();
            let image =
                VerifiedImage { reference: reference.with_digest(artifact.digest.clone()), generation, signed_by };
            self.policy.config.check_image(self.owner, &image).map(|()| Pulled { image, artifact })
        };
        if let Some(digest) = &reference.digest
            && let Some((artifact, signature)) = self.cache.get(digest).await
            && let Ok(pulled) = verified(artifact, signature.as_ref())
        {
            return Ok(pulled);
        }
        let _place = self.places.acquire().await?;
        self.progress.set(LoadStage::Pulling);
        let pulled = tokio::time::timeout(MAX_TIME, self.ask_registry(registry, reference)).await;
        let (artifact, signature) =
            pulled.map_err(|_| RegistryFailure(format!("the pull took more than {} s", MAX_TIME.as_secs())))??;
        verified(artifact, signature.as_ref())
    }

    async fn ask_registry(
        &self,
        registry: &OciRegistry,
        reference: &Reference,
    ) -> anyhow::Result<(Artifact, Option<Signature>)> {
        let options = registry.client_options(self.logins(reference).await?, self.policy.config.request_timeout.0);
        let mut client = Client::for_pulling(&reference.repository, options)?;
        let digest = match &reference.digest {
            Some(digest) => digest.clone(),
            None => self.record(Artifact::resolve(&mut client, reference).await?).await?,
        };
        let (artifact, has_plugin) = match self.cache.get(&digest).await {
            Some((artifact, _)) => (artifact, true),
            None => (Artifact::get(&mut client, &reference.with_digest(digest.clone())).await?, false),
        };
        let signature = match registry.allow_unsigned {
            true => None,
            false => Some(Signature::find(&mut client, &digest, &registry.keys).await?),
        };
        let plugin = if has_plugin { None } else { Some(self.download(&mut client, &artifact).await?) };
        self.cache.put(&artifact, signature.clone(), plugin).await.context("cannot store it in the state directory")?;
        Ok((artifact, signature))
    }

    async fn download(&self, client: &mut Client, artifact: &Artifact) -> anyhow::Result<tempfile::NamedTempFile> {
        let file = self.cache.scratch_file().await.context("cannot store it in the state directory")?;
        let mut sink = tokio::fs::File::from_std(file.as_file().try_clone()?);
        artifact.download(client, self.policy.limits(self.owner).file_size, &mut sink).await?;
        let path = file.path().to_owned();
        artifact.check_file(&task::blocking(move || std::fs::File::open(path).and_then(files::digest_of)).await?)?;
        Ok(file)
    }

    /// Writes a tag's digest to the status, and returns the one that counts: that of the first replica to write.
    async fn record(&self, digest: Digest) -> anyhow::Result<Digest> {
        let PluginObject { metadata, spec, .. } = self.object;
        let unrecorded = |error| RegistryFailure(format!("cannot record the digest of its tag: {error}"));
        for _ in 0..MAX_CONFLICTS {
            let live = PluginObject::get(self.hub, &metadata.namespace, &metadata.name).await.map_err(unrecorded)?;
            if live.spec.image != spec.image {
                // The watch is about to deliver that edit, and its load replaces this one.
                return std::future::pending().await;
            }
            if let Some(first) = live.resolved_digest() {
                return Ok(first);
            }
            let resolved = Resolved { image: spec.image.clone(), digest: digest.to_string() };
            match patch_status(self.hub, &live, json!({"resolved": resolved})).await {
                Err(error) if error.class == ErrorClass::Conflict => {}
                written => return Ok(written.map(|()| digest).map_err(unrecorded)?),
            }
        }
        bail!(RegistryFailure("cannot record the digest of its tag, because the object keeps changing".into()))
    }

    /// Reads the pull Secrets anew for each pull, so that none is kept in memory.
    async fn logins(&self, reference: &Reference) -> anyhow::Result<Vec<Login>> {
        let namespace = &self.object.metadata.namespace;
        let mut logins = Vec::new();
        for secret in &self.object.spec.image_pull_secrets {
            let reading = async {
                let path = RequestPath::object(&Resource::known("v1", "secrets"), namespace, &secret.name, "")?;
                let reply = match self.hub.send(&ApiRequest::get(path), None, Cluster::TIMEOUT).await {
                    Err(error) if error.class == ErrorClass::NotFound => bail!("does not exist: create it"),
                    reply => reply.context("cannot be read")?,
                };
                let secret: Secret = serde_json::from_str(&reply.body).map_err(|_| anyhow!("cannot be decoded"))?;
                Login::in_secret(secret, &reference.repository)
            };
            let unusable = |error| RegistryFailure(format!("the pull Secret {namespace}/{} {error:#}", secret.name));
            logins.extend(reading.await.map_err(unusable)?);
        }
        logins.truncate(MAX_LOGINS);
        Ok(logins)
    }
}
