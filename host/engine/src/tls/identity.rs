//! A server's certificate, and loading it again when it changes.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use oarlock_common::LogOnce;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::watch;

use crate::folder_watch::FolderWatch;

/// The certificate that a server presents, with the CA bundle that verifies it.
#[derive(Clone)]
pub struct Identity {
    pub tls: Arc<ServerConfig>,
    /// What a client must trust, as PEM. It holds the previous authority too, for replicas that lag.
    pub bundle: Vec<u8>,
    authority: Vec<u8>,
    /// In PEM.
    pub chain: Vec<u8>,
}

/// Publishes the identity in use, which is None until the first has been loaded.
pub type Current = watch::Sender<Option<Identity>>;

impl Identity {
    /// Builds an identity from PEM. Without an authority, clients are told to trust the chain itself.
    pub fn new(chain: Vec<u8>, key: &[u8], authority: Option<Vec<u8>>) -> anyhow::Result<Self> {
        let certificates =
            CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>().context("tls.crt is not PEM")?;
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| anyhow!("tls.key is not a private key in PEM"))?;
        let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let mut tls =
            builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(certificates, key)?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let authority = authority.unwrap_or_else(|| chain.clone());
        Ok(Self { tls: Arc::new(tls), bundle: authority.clone(), authority, chain })
    }
}

/// Publishes a new identity, or reports once why there is none. The previous one stays meanwhile.
pub fn publish(port: &str, current: &Current, loaded: anyhow::Result<Identity>, problem: &mut LogOnce<String>) {
    match loaded.map_err(|error| format!("{error:#}")) {
        Ok(mut new) => {
            problem.clear();
            let old = current.borrow().clone();
            if old.as_ref().is_none_or(|old| (&old.chain, &old.authority) != (&new.chain, &new.authority)) {
                if let Some(old) = old.filter(|old| old.authority != new.authority) {
                    new.bundle = [&new.authority[..], b"\n", &old.authority].concat();
                }
                tracing::info!("{port} certificate loaded");
                current.send_replace(Some(new));
            }
        }
        Err(error) => {
            if problem.is_new(error.clone()) {
                tracing::warn!(error, "no new {port} certificate");
            }
        }
    }
}

/// Loads `tls.crt`, `tls.key` and the optional `ca.crt` from the folder that the flag `--PORT-cert` names.
pub fn from_folder(port: &str, folder: &Path) -> anyhow::Result<Identity> {
    let read = |name| std::fs::read(folder.join(name)).with_context(|| format!("cannot read {name}"));
    let load = || Identity::new(read("tls.crt")?, &read("tls.key")?, read("ca.crt").ok().filter(|pem| !pem.is_empty()));
    load().with_context(|| {
        format!("--{port}-cert {} must be a folder with a matching tls.crt and tls.key", folder.display())
    })
}

/// Loads the certificate again whenever its folder may have changed.
pub async fn follow_folder(port: &'static str, folder: &Path, current: Current) {
    let watch = FolderWatch::new(folder);
    let mut problem = LogOnce::default();
    loop {
        let folder = folder.to_owned();
        publish(port, &current, oarlock_common::task::blocking(move || from_folder(port, &folder)).await, &mut problem);
        watch.changed().await;
    }
}
