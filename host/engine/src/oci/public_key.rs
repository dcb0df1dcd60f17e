//! The public keys that cosign writes.

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{self as algorithms, ParsedPublicKey, VerificationAlgorithm};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;

/// A key fits one family of these. Cosign 2 hashes with SHA-256 on every curve, and cosign 3 with the curve's own hash.
/// Ed25519 is left out, because cosign may sign with its prehashed form, which the library lacks.
const ALGORITHMS: [&dyn VerificationAlgorithm; 6] = [
    &algorithms::ECDSA_P256_SHA256_ASN1,
    &algorithms::ECDSA_P384_SHA256_ASN1,
    &algorithms::ECDSA_P384_SHA384_ASN1,
    &algorithms::ECDSA_P521_SHA256_ASN1,
    &algorithms::ECDSA_P521_SHA512_ASN1,
    &algorithms::RSA_PKCS1_2048_8192_SHA256,
];

/// An X.509 `SubjectPublicKeyInfo`.
#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Reads every key of a PEM file.
    pub fn all_in(text: &str) -> anyhow::Result<Vec<Self>> {
        let keys = SubjectPublicKeyInfoDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
        let keys: Vec<Self> = keys
            .map(|key| key.map(|der| Self(der.to_vec())))
            .collect::<Result<_, _>>()
            .ok()
            .context("it is not valid PEM")?;
        ensure!(!keys.is_empty(), "it holds no PUBLIC KEY in PEM: `cosign public-key --key KEY` prints one");
        ensure!(
            keys.iter().all(|key| key.parsed().next().is_some()),
            "it is no ECDSA or RSA key: `cosign generate-key-pair` makes one"
        );
        Ok(keys)
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        self.parsed().any(|key| key.verify_sig(message, signature).is_ok())
    }

    fn parsed(&self) -> impl Iterator<Item = ParsedPublicKey> {
        ALGORITHMS.iter().filter_map(|algorithm| ParsedPublicKey::new(*algorithm, &self.0).ok())
    }
}
