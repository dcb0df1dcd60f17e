//! Finds and checks cosign's signatures by a key. No transparency log is asked, and certificates are ignored.
//!
//! Cosign 2 signs a small JSON document, and lists it in a manifest under the tag `sha256-DIGEST.sig`. Cosign 3 signs
//! an in-toto statement, and puts it in a Sigstore bundle whose manifest is a referrer of the artifact.

use anyhow::{anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::artifact::{ACCEPTED_MANIFESTS, Descriptor, Manifest};
use super::client::{Client, MAX_DOCUMENT};
use super::public_key::PublicKey;
use super::reference::Digest;

const SIMPLE_SIGNING_TYPE: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
/// How the types of all versions of a bundle start.
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// Any other predicate is an attestation, such as an SBOM, by which its signer does not approve of the artifact.
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
/// How many referrers of an artifact, and how many signatures in each format, are looked at.
const MAX_CANDIDATES: usize = 32;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Format {
    SimpleSigning,
    Dsse,
}

/// One signature, with all that checking it takes. The state directory stores it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Signature {
    format: Format,
    /// In base64, as the next is.
    payload: String,
    signature: String,
}

/// Why a signature does not count. A later one says more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Rejection {
    #[error("it has no cosign signature: sign it with `cosign sign --key`, or set `allowUnsigned` for its registry")]
    Unsigned,
    #[error(
        "it is not signed by any of its registry's `publicKeys`: sign it with one. Keyless signatures are not supported"
    )]
    OtherKey,
    #[error("what its registry's key has signed is an attestation, and no signature: sign it with `cosign sign --key`")]
    Attestation,
    #[error("its signature is for another digest: sign this one")]
    OtherDigest,
}

impl Signature {
    /// Returns the key that has signed this digest.
    pub fn check<'a>(&self, digest: &Digest, keys: &'a [PublicKey]) -> Result<&'a PublicKey, Rejection> {
        let [payload, signature] =
            [&self.payload, &self.signature].map(|text| BASE64_STANDARD.decode(text).unwrap_or_default());
        let message = match self.format {
            Format::SimpleSigning => payload.clone(),
            Format::Dsse => {
                let head = format!("DSSEv1 {} {STATEMENT_TYPE} {} ", STATEMENT_TYPE.len(), payload.len());
                [head.as_bytes(), &payload].concat()
            }
        };
        let key = keys.iter().find(|key| key.has_signed(&message, &signature)).ok_or(Rejection::OtherKey)?;
        let claim: Value = serde_json::from_slice(&payload).unwrap_or_default();
        let is_for_digest = match self.format {
            Format::SimpleSigning => claim["critical"]["image"]["docker-manifest-digest"] == digest.to_string(),
            Format::Dsse if claim["predicateType"] != SIGNATURE_PREDICATE => return Err(Rejection::Attestation),
            Format::Dsse => items(&claim["subject"]).any(|subject| subject["digest"]["sha256"] == digest.hex()),
        };
        if is_for_digest { Ok(key) } else { Err(Rejection::OtherDigest) }
    }

    /// Looks in the registry for a signature of this digest by one of the keys.
    pub async fn find(client: &mut Client, digest: &Digest, keys: &[PublicKey]) -> anyhow::Result<Self> {
        let mut search = Search { client, digest, keys, rejection: Rejection::Unsigned, failure: None, blobs_left: 0 };
        let tag = format!("sha256-{}", digest.hex());
        search.blobs_left = MAX_CANDIDATES;
        if let Some(signature) = search.in_manifest(&format!("{tag}.sig")).await {
            return Ok(signature);
        }
        search.blobs_left = MAX_CANDIDATES;
        for referrer in search.referrers(&tag).await {
            if let Some(signature) = search.in_manifest(&referrer.digest.to_string()).await {
                return Ok(signature);
            }
        }
        Err(search.failure.unwrap_or_else(|| anyhow!(search.rejection)))
    }

    fn in_layer(layer: &Descriptor, blob: &[u8]) -> Option<Self> {
        if layer.media_type == SIMPLE_SIGNING_TYPE {
            let signature = layer.annotations.as_ref()?.get(SIGNATURE_ANNOTATION)?.clone();
            return Some(Self { format: Format::SimpleSigning, payload: BASE64_STANDARD.encode(blob), signature });
        }
        let bundle: Value = serde_json::from_slice(blob).ok()?;
        // A bundle's envelope has exactly one signature.
        let envelope = &bundle["dsseEnvelope"];
        let (payload, signature) = (envelope["payload"].as_str()?, envelope["signatures"][0]["sig"].as_str()?);
        Some(Self { format: Format::Dsse, payload: payload.into(), signature: signature.into() })
    }
}

/// Goes on after a failed request, because another place may still have a good signature.
struct Search<'a> {
    client: &'a mut Client,
    digest: &'a Digest,
    keys: &'a [PublicKey],
    rejection: Rejection,
    failure: Option<anyhow::Error>,
    blobs_left: usize,
}

impl Search<'_> {
    /// The manifests that refer to the artifact. A registry without the referrers API has their index under a tag.
    async fn referrers(&mut self, tag: &str) -> Vec<Descriptor> {
        let from_api = get_manifest(self.client, &format!("referrers/{}", self.digest)).await;
        let index = match self.note(from_api) {
            Some(index @ Manifest { manifests: Some(_), .. }) => Ok(index),
            _ => get_manifest(self.client, &format!("manifests/{tag}")).await,
        };
        let mut referrers = self.note(index).and_then(|index| index.manifests).unwrap_or_default();
        // Some registries give every referrer the type of its config, so the type only orders them.
        let is_bundle =
            |referrer: &Descriptor| referrer.artifact_type.as_ref().is_some_and(|it| it.starts_with(BUNDLE_TYPE));
        referrers.reverse();
        referrers.sort_by_key(|referrer| !is_bundle(referrer));
        referrers.truncate(MAX_CANDIDATES);
        referrers
    }

    /// Tries the newest signatures first, which are the last.
    async fn in_manifest(&mut self, tag_or_digest: &str) -> Option<Signature> {
        let manifest = get_manifest(self.client, &format!("manifests/{tag_or_digest}")).await;
        let layers = self.note(manifest)?.layers.into_iter().flatten().rev();
        let is_candidate = |layer: &Descriptor| {
            (layer.media_type == SIMPLE_SIGNING_TYPE || layer.media_type.starts_with(BUNDLE_TYPE))
                && layer.size <= MAX_DOCUMENT.0
        };
        for layer in layers.filter(is_candidate) {
            self.blobs_left = self.blobs_left.checked_sub(1)?;
            let blob = get_blob(self.client, &layer).await;
            let Some(signature) = self.note(blob).and_then(|blob| Signature::in_layer(&layer, &blob)) else { continue };
            match signature.check(self.digest, self.keys) {
                Ok(_) => return Some(signature),
                Err(rejection) => self.rejection = self.rejection.max(rejection),
            }
        }
        None
    }

    fn note<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|error| _ = self.failure.get_or_insert(error)).ok()
    }
}

/// One that does not exist is empty. The other codes are how registries say that they lack the referrers API.
async fn get_manifest(client: &mut Client, path: &str) -> anyhow::Result<Manifest> {
    let response = client.get(path, ACCEPTED_MANIFESTS).await?;
    if matches!(response.status().as_u16(), 404 | 400 | 405 | 406 | 501) {
        return Ok(Manifest::default());
    }
    let bytes = response.successful("its signatures").await?.bytes().await?;
    serde_json::from_slice(&bytes).map_err(|_| anyhow!("the list of its signatures is no OCI manifest"))
}

async fn get_blob(client: &mut Client, layer: &Descriptor) -> anyhow::Result<Vec<u8>> {
    let response = client.get(&format!("blobs/{}", layer.digest), "*/*").await?;
    let bytes = response.successful("a signature").await?.bytes().await?;
    ensure!(Digest::of(&bytes) == layer.digest, "one of its signatures was damaged or replaced: sign it again");
    Ok(bytes)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
