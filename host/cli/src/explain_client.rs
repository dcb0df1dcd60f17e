//! The client of a host's explain port, which a tenant uses in place of the admin address.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt, Full};
use oarlock_common::{shorten, with_causes};
use oarlock_engine::config::read_ca_file;
use oarlock_engine::explain_port::AUDIENCE;
use oarlock_kube::clusters::transport_to;
use tower::ServiceExt;

use crate::arguments::{dns_label, https_url};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[group(id = "explain-port")]
#[command(next_help_heading = "As a tenant")]
pub struct Arguments {
    /// The host's explain port, as https://HOST:PORT
    #[arg(long, value_name = "URL", requires_all = ["plugin", "plugin_namespace", "token_file"], value_parser = https_url)]
    server: Option<http::Uri>,
    /// The namespace of the Plugin object that --plugin names
    #[arg(long, value_name = "NAME", requires = "server", value_parser = dns_label)]
    plugin_namespace: Option<String>,
    /// A file with a token for the audience oarlock, such as <(kubectl create token NAME --audience oarlock)
    #[arg(long, value_name = "FILE", requires = "server")]
    token_file: Option<PathBuf>,
    /// The authorities of the port's certificate [default: the system's]
    #[arg(long, value_name = "FILE", requires = "server")]
    ca_file: Option<PathBuf>,
}

pub struct ExplainClient {
    origin: String,
    /// The start of each route's path.
    plugin_path: String,
    token: String,
    authorities: Option<Vec<u8>>,
}

impl Arguments {
    /// None without `--server`.
    pub fn client(&self, plugin: Option<&str>) -> anyhow::Result<Option<ExplainClient>> {
        let (Some(server), Some(namespace), Some(token_file), Some(plugin)) =
            (&self.server, &self.plugin_namespace, &self.token_file, plugin)
        else {
            return Ok(None);
        };
        // Logs and metrics have the tenant's name before it.
        let name =
            dns_label(plugin.rsplit('/').next().unwrap_or_default()).map_err(|error| anyhow!("--plugin: {error}"))?;
        let text =
            std::fs::read_to_string(token_file).with_context(|| format!("cannot read {}", token_file.display()))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "{} holds no token: `kubectl create token NAME --audience {AUDIENCE}` prints one",
            token_file.display()
        );
        Ok(Some(ExplainClient {
            origin: server.to_string().trim_end_matches('/').into(),
            plugin_path: format!("/api/v1/namespaces/{namespace}/plugins/{name}"),
            token: token.into(),
            authorities: self.ca_file.as_deref().map(read_ca_file).transpose()?,
        }))
    }
}

impl ExplainClient {
    /// Gets a route of the plugin, such as `/explain?name=a`.
    pub async fn fetch(&self, route: &str) -> anyhow::Result<Bytes> {
        let Self { origin, plugin_path, token, authorities } = self;
        let asking = async {
            let request =
                http::Request::get(format!("{plugin_path}{route}")).header(AUTHORIZATION, format!("Bearer {token}"));
            let response = transport_to(origin, authorities.as_deref())?.oneshot(request.body(Full::default())?).await;
            let (head, body) = response.map_err(|error| anyhow!(with_causes(error.as_ref())))?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let answer = tokio::time::timeout(TIMEOUT, asking).await.map_err(Into::into).flatten();
        let (status, body) =
            answer.with_context(|| format!("no answer from {origin} (correct --server or --ca-file)"))?;
        ensure!(
            status.is_success(),
            "{origin} answered {status}: {}",
            shorten(String::from_utf8_lossy(&body).into(), 500)
        );
        Ok(body)
    }
}
