//! Opens the webhooks' port at the host's start, and later runs everything that serving them takes.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::context::Admission;
use super::registration::{self, Address};
use super::review::Reviewer;
use super::{certificate, server};
use crate::tcp;
use crate::tls::{self, ConnectionLimits};

/// The webhooks' port, open and not yet served.
pub struct Listener {
    socket: TcpListener,
    address: Address,
    certificate_folder: Option<PathBuf>,
    /// The ClusterRole with which the webhook configurations are to be deleted.
    owner: Option<String>,
}

impl Listener {
    /// Checks the certificate's folder, if there is one, and binds the port.
    pub fn bind(
        local: SocketAddr,
        address: Address,
        certificate_folder: Option<PathBuf>,
        owner: Option<String>,
    ) -> anyhow::Result<Self> {
        certificate_folder.as_deref().map(|folder| tls::from_folder(certificate::PORT, folder)).transpose()?;
        let socket = tcp::listen(local)
            .with_context(|| format!("cannot listen on {local} (choose another --webhook-server-port)"))?;
        Ok(Self { socket, address, certificate_folder, owner })
    }

    pub(crate) fn is_behind_service(&self) -> bool {
        matches!(self.address, Address::Service(_))
    }

    /// Serves and registers the webhooks from the moment that there is a certificate, and then calls `on_serving`.
    ///
    /// Call it once the plugins are loaded, or their webhooks would be unregistered at each start.
    pub(crate) async fn serve(self, admission: Admission, on_serving: impl FnOnce()) {
        let (identity, mut current) = watch::channel(None);
        let host_name = match &self.address {
            Address::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            Address::Service(name) => format!("{name}.{}.svc", admission.namespace),
        };
        let certifying = async {
            match &self.certificate_folder {
                Some(folder) => tls::follow_folder(certificate::PORT, folder, identity).await,
                None => certificate::follow_secret(&admission, &host_name, identity).await,
            }
        };
        let serving = async {
            let _ = current.wait_for(Option::is_some).await;
            on_serving();
            tokio::join!(
                tls::serve(
                    self.socket,
                    current.clone(),
                    server::routes(Reviewer::new(admission.clone())),
                    ConnectionLimits::NONE
                ),
                registration::follow(&admission, &self.address, self.owner.as_deref(), current.clone()),
            );
        };
        tokio::join!(certifying, serving);
    }
}
