//! Plugins' webhooks on the hub: serving them over TLS, and registering them.

mod certificate;
mod registration;
mod review;
mod server;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use certificate::SECRET_NAME;
pub use registration::configuration_name;
pub use review::MAX_REVIEWS_AT_ONCE;

use crate::api::check_dns_label;
use crate::gateway::Services;
use crate::grant::Place;
use crate::plugins::{Plugin, Roster};
use crate::sandbox::Sandbox;

const MAX_WEBHOOKS_PER_PLUGIN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Validating,
    Mutating,
}

/// One entry of a manifest's `admission`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Webhook {
    name: String,
    r#type: Stage,
    api_groups: Vec<String>,
    /// Empty means all.
    #[serde(default)]
    api_versions: Vec<String>,
    pub resources: Vec<String>,
    operations: Vec<String>,
    #[serde(default)]
    failure_policy: Option<String>,
}

impl Webhook {
    /// One that the API server would reject would keep every other plugin's from being registered.
    pub fn check_all(webhooks: &[Self]) -> anyhow::Result<()> {
        ensure!(webhooks.len() <= MAX_WEBHOOKS_PER_PLUGIN, "it has more than {MAX_WEBHOOKS_PER_PLUGIN} webhooks");
        for (position, webhook) in webhooks.iter().enumerate() {
            let Self { name, api_groups, api_versions, resources, operations, failure_policy, .. } = webhook;
            check_dns_label("webhook name", name)?;
            let is_sound = |list: &[String]| list.len() <= 1 || list.iter().all(|item| !item.contains('*'));
            ensure!(webhooks[..position].iter().all(|earlier| earlier.name != *name), "two webhooks are named {name}");
            ensure!(
                [api_groups, resources, operations].iter().all(|list| !list.is_empty() && is_sound(list))
                    && is_sound(api_versions)
                    && api_versions.iter().chain(resources).all(|item| !item.is_empty())
                    && operations
                        .iter()
                        .all(|operation| ["CREATE", "UPDATE", "DELETE", "CONNECT", "*"].contains(&operation.as_str()))
                    && matches!(failure_policy.as_deref(), None | Some("Fail" | "Ignore")),
                "the webhook {name} needs apiGroups, resources and operations such as CREATE, each with `*` only alone, \
                 and no failurePolicy but Fail or Ignore"
            );
        }
        Ok(())
    }
}

/// The webhooks that a plugin may serve now.
fn active(plugin: &Plugin) -> &[Webhook] {
    let terms = plugin.terms();
    let is_allowed = plugin.tenant.is_empty() && !terms.paused && terms.grant.is_in_bounds(Place::Hub);
    if is_allowed { &plugin.manifest.admission } else { &[] }
}

/// How the API server reaches the host.
pub enum Address {
    Url(http::Uri),
    /// A Service's name. It is in the system namespace, and has port 443.
    Service(String),
}

pub struct Setup {
    listener: TcpListener,
    address: Address,
    certificate_folder: Option<PathBuf>,
}

impl Setup {
    pub fn is_behind_service(&self) -> bool {
        matches!(self.address, Address::Service(_))
    }

    pub async fn open(
        socket: SocketAddr,
        address: Address,
        certificate_folder: Option<PathBuf>,
    ) -> anyhow::Result<Self> {
        certificate_folder.as_deref().map(certificate::from_folder).transpose()?;
        let listener = TcpListener::bind(socket)
            .await
            .with_context(|| format!("cannot listen on {socket} (choose another --webhook-server-port)"))?;
        Ok(Self { listener, address, certificate_folder })
    }
}

/// Call it once the plugins are loaded, or their webhooks would be unregistered at each start.
pub async fn run(
    setup: Setup,
    namespace: String,
    services: Arc<Services>,
    sandbox: Arc<Sandbox>,
    roster: Roster,
    on_serving: impl FnOnce(),
) {
    let (identity, mut current) = watch::channel(None);
    let host_name = match &setup.address {
        Address::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
        Address::Service(name) => format!("{name}.{namespace}.svc"),
    };
    let certifying = async {
        match &setup.certificate_folder {
            Some(folder) => certificate::follow_folder(folder, identity).await,
            None => certificate::follow_secret(&services, &namespace, &host_name, identity).await,
        }
    };
    let serving = async {
        let _ = current.wait_for(Option::is_some).await;
        let reviewer = Arc::new(review::Reviewer::new(services.clone(), sandbox, roster.clone()));
        on_serving();
        tokio::join!(
            server::serve(setup.listener, current.clone(), reviewer),
            registration::follow(&services, &roster, &namespace, &setup.address, current.clone()),
        );
    };
    tokio::join!(certifying, serving);
}
