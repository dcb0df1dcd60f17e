//! Turns a kubeconfig's certificates and keys into TLS settings.

use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_rustls::builderstates::WantsProtocols1;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use x509_parser::parse_x509_certificate;

use super::server_certificate::{Authorities, ServerVerifier};
use crate::clusters::kubeconfig::Context;

/// How many TLS sessions are kept for resuming: eight each for a server and its proxy. The default makes room for 32
/// servers.
const SESSIONS: usize = 16;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));
/// The authorities of this machine, for kubeconfigs that name none.
static SYSTEM_AUTHORITIES: LazyLock<Arc<Authorities>> =
    LazyLock::new(|| Arc::new(Authorities::new(rustls_native_certs::load_native_certs().certs)));

pub struct Settings {
    config: ClientConfig,
    server_name: Option<ServerName<'static>>,
}

impl Settings {
    pub fn new(Context { cluster, user, .. }: &Context) -> anyhow::Result<Self> {
        let authorities = match &cluster.certificate_authority_data {
            _ if cluster.insecure_skip_tls_verify == Some(true) => None,
            Some(data) => {
                let authorities = Authorities::new(certificates(data, "certificate-authority-data")?);
                ensure!(!authorities.is_empty(), "`certificate-authority-data` holds no certificate that can be read");
                Some(Arc::new(authorities))
            }
            None => Some(SYSTEM_AUTHORITIES.clone()),
        };
        let verifier = ServerVerifier { authorities, algorithms: PROVIDER.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &user.client_certificate_data {
            Some(certificate) => {
                let key = user.client_key_data.as_deref().context("its client certificate has no `client-key-data`")?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity(certificate, key)?)))
            }
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::in_memory_sessions(SESSIONS);
        let server_name = cluster.tls_server_name.clone().map(ServerName::try_from).transpose();
        Ok(Self { config, server_name: server_name.context("`tls-server-name` is not a host name")? })
    }

    /// Starts a connector that uses these settings for `https://` URLs, and no TLS for others.
    pub fn builder(&self) -> HttpsConnectorBuilder<WantsProtocols1> {
        let builder = HttpsConnectorBuilder::new().with_tls_config(self.config.clone()).https_or_http();
        match &self.server_name {
            Some(name) => builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone())),
            None => builder,
        }
    }
}

fn decode(data: &str, field: &str) -> anyhow::Result<Vec<u8>> {
    BASE64_STANDARD.decode(data).map_err(|_| anyhow!("`{field}` is not base64"))
}

/// Reads the certificates of a field. Like Go, it skips whatever else is there.
fn certificates(data: &str, field: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&decode(data, field)?).flatten().collect();
    ensure!(!certificates.is_empty(), "`{field}` holds no certificate in PEM");
    Ok(certificates)
}

/// Pairs a client certificate with its key.
///
/// rustls's own check of the pair refuses X.509 version 1, which MicroK8s issues and API servers accept.
fn identity(certificate_data: &str, key_data: &str) -> anyhow::Result<CertifiedKey> {
    let chain = certificates(certificate_data, "client-certificate-data")?;
    let key = PrivateKeyDer::from_pem_slice(&decode(key_data, "client-key-data")?)
        .map_err(|_| anyhow!("`client-key-data` holds no private key in PEM, or an encrypted one"))?;
    // Go tries every format, whatever the PEM label says.
    let der = key.secret_der().to_vec();
    let formats = [
        PrivateKeyDer::Pkcs8(der.clone().into()),
        PrivateKeyDer::Pkcs1(der.clone().into()),
        PrivateKeyDer::Sec1(der.into()),
    ];
    let key = formats.into_iter().find_map(|key| PROVIDER.key_provider.load_private_key(key).ok()).context(
        "`client-key-data` is not an RSA key of 2048 bits or more, a P-256, P-384 or P-521 key, or an Ed25519 key",
    )?;
    let (_, leaf) = parse_x509_certificate(&chain[0]).context("`client-certificate-data` cannot be read")?;
    let is_pair = key.public_key().is_none_or(|public| *public == *leaf.public_key().raw);
    ensure!(is_pair, "`client-key-data` is not the key of `client-certificate-data`");
    Ok(CertifiedKey::new(chain, key))
}
