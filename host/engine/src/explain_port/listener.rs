//! Opens the explain port at the host's start, and later serves it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::peers::Peers;
use super::routes::{self, Explainer};
use crate::admin::Inspector;
use crate::tcp;
use crate::tls::{self, ConnectionLimits};

const PORT: &str = "explain";
/// Anybody who reaches the port can connect, so connections are few and short.
const LIMITS: ConnectionLimits =
    ConnectionLimits { count: 256, count_for_each_peer: 32, lifetime: Duration::from_secs(30) };

/// The explain port, open and not yet served.
pub struct Listener {
    socket: TcpListener,
    certificate_folder: PathBuf,
    /// Where other replicas reach it.
    pub(crate) advertised: SocketAddr,
}

impl Listener {
    pub fn bind(local: SocketAddr, advertised: SocketAddr, certificate_folder: PathBuf) -> anyhow::Result<Self> {
        tls::from_folder(PORT, &certificate_folder)?;
        let socket =
            tcp::listen(local).with_context(|| format!("cannot listen on {local} (choose another --explain-port)"))?;
        Ok(Self { socket, certificate_folder, advertised })
    }

    pub(crate) fn serve(
        self,
        host: Arc<Inspector>,
        system_namespace: &str,
    ) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let (identity, mut current) = watch::channel(None);
        let watch_peers = || Peers::watch(&host, system_namespace, self.advertised, current.clone());
        let peers = host.is_replica.then(watch_peers).transpose()?;
        let routes = routes::routes(Explainer::new(host, system_namespace, peers));
        Ok(async move {
            let serving = async {
                let _ = current.wait_for(Option::is_some).await;
                tls::serve(self.socket, current, routes, LIMITS).await;
            };
            tokio::join!(tls::follow_folder(PORT, &self.certificate_folder, identity), serving);
        })
    }
}
