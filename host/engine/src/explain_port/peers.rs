//! Passes a caller's request on to the other replicas, each of which checks the caller's token for itself.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use http::StatusCode;
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt, Full, Limited};
use k8s_openapi::api::coordination::v1::Lease;
use oarlock_common::with_causes;
use oarlock_kube::api::Resource;
use oarlock_kube::cache::{Watch, WatchSpec};
use oarlock_kube::clusters::transport_to_replica;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::watch;
use tower::ServiceExt;
use x509_parser::extensions::GeneralName;

use crate::admin::Inspector;
use crate::replicas::{EXPLAIN_ADDRESS, REPLICA_PREFIX};
use crate::tls::Identity;

/// A request with this header is answered from one replica alone.
pub const FORWARDED: &str = "oarlock-forwarded";
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// What another replica has answered. None if it has not.
pub type Answer = Option<(StatusCode, Bytes)>;

pub struct Peers {
    leases: Arc<Watch>,
    own_address: SocketAddr,
    identity: watch::Receiver<Option<Identity>>,
}

impl Peers {
    pub fn watch(
        host: &Inspector,
        namespace: &str,
        own_address: SocketAddr,
        identity: watch::Receiver<Option<Identity>>,
    ) -> anyhow::Result<Self> {
        let leases = Resource::known("coordination.k8s.io/v1", "leases");
        let leases = host.cache.watch(&host.clusters.hub, &leases, WatchSpec::namespace(namespace))?;
        Ok(Self { leases, own_address, identity })
    }

    /// Gets a path from each of the other replicas.
    pub async fn ask_all(&self, path: &str, token: &str) -> Vec<Answer> {
        let ask = async |address: Option<SocketAddr>| {
            let asking = async { self.ask(address.context("its Lease names no explain port")?, path, token).await };
            let answer = tokio::time::timeout(TIMEOUT, asking).await.unwrap_or_else(|_| Err(anyhow!("timed out")));
            let replica = address.map(|address| address.to_string());
            answer
                .inspect_err(|error| {
                    tracing::warn!(replica, error = format!("{error:#}"), "no explanation from a replica")
                })
                .ok()
        };
        join_all(self.addresses().into_iter().map(ask)).await
    }

    /// None stands for a replica, or any number of them, whose address is not known.
    fn addresses(&self) -> Vec<Option<SocketAddr>> {
        let contents = self.leases.read();
        let replicas = contents.objects().filter(|lease| lease.name.name().starts_with(REPLICA_PREFIX));
        let addresses = replicas
            .map(|lease| lease.decode::<Lease>().ok()?.metadata.annotations?.get(EXPLAIN_ADDRESS)?.parse().ok());
        let mut others = Vec::from_iter(addresses.filter(|address| *address != Some(self.own_address)));
        others.extend(contents.check_synced().is_err().then_some(None));
        others
    }

    /// Every replica has the same certificate, so this one's says what to expect.
    async fn ask(&self, address: SocketAddr, path: &str, token: &str) -> anyhow::Result<(StatusCode, Bytes)> {
        let Identity { bundle, chain, .. } = self.identity.borrow().clone().context("there is no certificate")?;
        let name = server_name(&chain).context("the certificate of --explain-cert names no host")?;
        let transport = transport_to_replica(address, &name, &[&bundle[..], b"\n", &chain].concat())?;
        let request =
            http::Request::get(path).header(AUTHORIZATION, format!("Bearer {token}")).header(FORWARDED, "true");
        let sending: BoxFuture<'static, _> = Box::pin(transport.oneshot(request.body(Full::default())?));
        let (head, body) = sending.await.map_err(|error| anyhow!(with_causes(error.as_ref())))?.into_parts();
        let reading: BoxFuture<'static, _> = Box::pin(Limited::new(body, MAX_ANSWER_BYTES).collect());
        Ok((head.status, reading.await.map_err(|error| anyhow!(error))?.to_bytes()))
    }
}

/// A name that the first certificate of a chain is valid for.
fn server_name(chain: &[u8]) -> Option<String> {
    let leaf = CertificateDer::from_pem_slice(chain).ok()?;
    let (_, fields) = x509_parser::parse_x509_certificate(&leaf).ok()?;
    fields.subject_alternative_name().ok()??.value.general_names.iter().find_map(|name| match *name {
        GeneralName::DNSName(name) => Some(name.replace('*', "replica")),
        GeneralName::IPAddress(bytes) => {
            let address =
                <[u8; 4]>::try_from(bytes).map(std::net::IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(Into::into));
            Some(address.ok()?.to_string())
        }
        _ => None,
    })
}
