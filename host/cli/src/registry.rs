//! How the commands reach an OCI registry: their flags, and the user's own logins.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oarlock_engine::config::{OciRegistry, read_ca_file};
use oarlock_engine::oci::{ClientOptions, Login, Repository};

/// An upload is one request, and a large plugin may have a slow way to go.
const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct RegistryArguments {
    /// Reach the registry without TLS
    #[arg(long, help_heading = "Registry")]
    plain_http: bool,
    /// The authorities of the registry's certificate [default: the system's]
    #[arg(long, value_name = "FILE", help_heading = "Registry")]
    ca_file: Option<PathBuf>,
}

impl RegistryArguments {
    /// `entry` is the registry's in the host's configuration, if the command was given that.
    pub fn options(&self, repository: &Repository, entry: Option<&OciRegistry>) -> anyhow::Result<ClientOptions> {
        let configured = entry.map(|entry| entry.client_options(Vec::new(), TIMEOUT));
        let (plain_http, authorities, allowed_hosts) = configured
            .map(|options| (options.plain_http, options.authorities, options.allowed_hosts))
            .unwrap_or_default();
        Ok(ClientOptions {
            plain_http: self.plain_http || plain_http,
            authorities: self.ca_file.as_deref().map(read_ca_file).transpose()?.or(authorities),
            allowed_hosts,
            logins: Vec::from_iter(docker_login(&repository.host)?),
            login_remedy: "run `docker login` or `oras login`",
            timeout: TIMEOUT,
        })
    }
}

/// The login in `$DOCKER_CONFIG/config.json` or `~/.docker/config.json`, or from a credential helper that it names.
fn docker_login(host: &str) -> anyhow::Result<Option<Login>> {
    let server = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    let folder =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")).filter(|path| path.exists()) else {
        return Ok(None);
    };
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let find = |server: &str| {
        docker_credential::get_credential_from_reader(text.trim_start_matches('\u{feff}').as_bytes(), server)
    };
    // The library does not take Docker Hub's address for the key that other tools give it.
    let found = find(server).or_else(|error| if server == host { Err(error) } else { find(host) });
    match found {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(Some(Login::Password { user, password })),
        Ok(DockerCredential::IdentityToken(token)) => Ok(Some(Login::IdentityToken(token))),
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(None),
        // That is how a helper says that it has no login for this registry.
        Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(None)
        }
        Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
            bail!("Docker's credential helper {helper} has failed for {host}: run it by hand to see why")
        }
        Err(error) => {
            bail!(
                "cannot read the login for {host} ({error}): mend {}, or install the helper that it names",
                path.display()
            )
        }
    }
}
