//! Accepts TLS connections.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use oarlock_common::task;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::identity::Identity;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ConnectionLimits {
    /// Further connections wait to be accepted.
    pub count: usize,
    /// Further connections from one IP address are closed.
    pub count_for_each_peer: usize,
    pub lifetime: Duration,
}

impl ConnectionLimits {
    pub const NONE: Self =
        Self { count: Semaphore::MAX_PERMITS, count_for_each_peer: usize::MAX, lifetime: Duration::MAX };
}

/// Serves each connection with the certificate of that moment, which is why `axum::serve` does not do it.
///
/// Each request has its peer's `IpAddr` as an extension.
pub async fn serve(
    mut listener: TcpListener,
    identity: watch::Receiver<Option<Identity>>,
    routes: Router,
    limits: ConnectionLimits,
) {
    let places = Arc::new(Semaphore::new(limits.count));
    // Each connection holds a reference to its peer's entry.
    let mut peers = HashMap::<IpAddr, Arc<()>>::new();
    while let Ok(place) = places.clone().acquire_owned().await {
        // axum's `accept` waits out errors, such as running out of file descriptors.
        let (socket, address) = axum::serve::Listener::accept(&mut listener).await;
        peers.retain(|_, connections| Arc::strong_count(connections) > 1);
        let of_peer = peers.entry(address.ip()).or_default();
        if Arc::strong_count(of_peer) > limits.count_for_each_peer {
            continue;
        }
        let of_peer = of_peer.clone();
        let Some(tls) = identity.borrow().as_ref().map(|identity| identity.tls.clone()) else { continue };
        let service = TowerToHyperService::new(routes.clone().layer(Extension(address.ip())));
        task::spawn_expendable(async move {
            let _places = (place, of_peer);
            let _ = socket.set_nodelay(true);
            let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls).accept(socket)).await else {
                return;
            };
            let builder = Builder::new(TokioExecutor::new());
            let _ = timeout(limits.lifetime, builder.serve_connection(TokioIo::new(stream), service)).await;
        });
    }
}
