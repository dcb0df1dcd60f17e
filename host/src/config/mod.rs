//! The `--config` file.

mod flags;
mod limits;
mod live;
mod selector;
pub mod settings;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use flags::{Enabled, Flags};
pub use limits::{LimitOverrides, Limits};
pub use live::{LivePolicy, Policy};
pub use selector::ClusterChoice;
pub use settings::StoredSettings;
pub use units::{Size, Span};

use crate::api::check_dns_label;
use crate::clusters::CredentialCommand;
use crate::grant::Rule;
use crate::helm::HelmConfig;

const MAX_FILE_SIZE: Size = Size::mebibytes(4);
/// Each worker reserves 8 GiB of address space.
const MAX_WORKERS: usize = 2048;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    #[serde(deserialize_with = "section")]
    pub workers: Workers,
    pub request_timeout: Span,
    pub watch_linger: Span,
    pub history: Size,
    #[serde(deserialize_with = "section")]
    pub limits: LimitOverrides,
    #[serde(deserialize_with = "section")]
    pub plugins: BTreeMap<String, PluginConfig>,
    #[serde(deserialize_with = "section")]
    pub helm: HelmConfig,
    #[serde(deserialize_with = "section")]
    pub credential_commands: Vec<CredentialCommand>,
    #[serde(deserialize_with = "section")]
    pub tenants: BTreeMap<String, Tenant>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            workers: Workers::default(),
            request_timeout: Span::seconds(15),
            watch_linger: Span::seconds(60),
            history: Size::mebibytes(16),
            limits: LimitOverrides::default(),
            plugins: BTreeMap::new(),
            helm: HelmConfig::default(),
            credential_commands: Vec::new(),
            tenants: BTreeMap::new(),
        }
    }
}

/// A worker is a place for one running reconcile, and costs nothing while idle.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Workers {
    pub total: usize,
    pub hub: usize,
    pub per_member: usize,
}

impl Default for Workers {
    fn default() -> Self {
        Self { total: 192, hub: 48, per_member: 8 }
    }
}

impl Workers {
    /// How many of a cluster's own keys may run at once.
    pub fn share(&self, cluster: &str) -> usize {
        if cluster.is_empty() { self.hub } else { self.per_member }
    }

    /// How many of them may be one plugin's, and how many calls from other keys may wait for the cluster.
    /// It is half, so that a stuck plugin leaves room for others, and a stuck member for other members.
    pub fn plugin_share(&self, cluster: &str, concurrency: usize) -> usize {
        let of_concurrency = if cluster.is_empty() { concurrency } else { concurrency.div_ceil(2) };
        self.share(cluster).div_ceil(2).min(of_concurrency)
    }
}

/// One of the operator's plugins.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginConfig {
    #[serde(deserialize_with = "section")]
    pub settings: Map<String, Value>,
    pub paused: bool,
    #[serde(deserialize_with = "section")]
    pub limits: LimitOverrides,
    #[serde(deserialize_with = "narrowing")]
    pub clusters: Option<ClusterChoice>,
    #[serde(deserialize_with = "narrowing")]
    pub namespaces: Option<Vec<String>>,
    #[serde(deserialize_with = "narrowing")]
    pub rules: Option<Vec<Rule>>,
}

/// A key with nothing under it, as when its entries are commented out, is an empty section.
fn section<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// A key whose last entry was deleted allows nothing. Only leaving the key out allows everything.
fn narrowing<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<Option<T>, D::Error> {
    section(input).map(Some)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    pub directory: PathBuf,
    #[serde(deserialize_with = "section")]
    pub clusters: ClusterChoice,
    #[serde(deserialize_with = "section")]
    pub namespaces: Vec<String>,
    #[serde(deserialize_with = "section")]
    pub rules: Vec<Rule>,
    #[serde(deserialize_with = "section")]
    pub impersonate: String,
    #[serde(default, deserialize_with = "section")]
    pub limits: LimitOverrides,
    #[serde(default, deserialize_with = "section")]
    pub plugins: BTreeMap<String, TenantPlugin>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantPlugin {
    #[serde(deserialize_with = "section")]
    pub settings: Map<String, Value>,
    pub paused: bool,
}

/// Where the configuration is, and what it is checked against.
#[derive(Clone)]
pub struct ConfigFile {
    pub path: Option<PathBuf>,
    /// Where whoever can write can add a cluster or steer the host, so that no tenant may have them.
    pub own_namespaces: BTreeSet<String>,
    pub plugins_directory: Option<PathBuf>,
}

impl ConfigFile {
    pub fn load(&self) -> anyhow::Result<Config> {
        self.read().map(Option::unwrap_or_default)
    }

    /// A generator that fails leaves an empty file, and taking that would lift every narrowing and pause.
    pub fn reload(&self) -> anyhow::Result<Config> {
        let path = self.path.as_deref().unwrap_or(Path::new("")).display();
        self.read()?.with_context(|| format!("the configuration {path} is empty: to clear it, write {{}}"))
    }

    /// None if there is no file, or no document in it.
    fn read(&self) -> anyhow::Result<Option<Config>> {
        let Some(path) = &self.path else { return Ok(None) };
        let read = || {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(MAX_FILE_SIZE.0 as u64 + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() <= MAX_FILE_SIZE.0, "it is larger than {MAX_FILE_SIZE}");
            self.parse(&bytes, std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))
        };
        read().with_context(|| format!("cannot use the configuration {}", path.display()))
    }

    fn parse(&self, bytes: &[u8], folder: &Path) -> anyhow::Result<Option<Config>> {
        // Without the snippet, because settings may hold passwords.
        let parsed: Option<Config> =
            serde_saphyr::from_slice(bytes).map_err(|error| anyhow!("{}", error.without_snippet()))?;
        let Some(mut config) = parsed else { return Ok(None) };
        config.helm.resolve(folder).context("helm")?;
        let Workers { total, hub, per_member } = config.workers;
        let is_sound = [total, hub, per_member].iter().all(|count| (1..=MAX_WORKERS).contains(count));
        ensure!(is_sound, "workers: each count must be from 1 to {MAX_WORKERS}");
        if let Some(limit) = config.limits.for_tenants_only() {
            bail!("limits.{limit} applies only to tenants: set it under tenants.NAME.limits");
        }
        for (name, plugin) in &config.plugins {
            check_plugin(name, plugin).with_context(|| format!("plugins.{name}"))?;
        }
        for (name, tenant) in &mut config.tenants {
            tenant.directory = folder.join(&tenant.directory);
            self.check_tenant(name, tenant).with_context(|| format!("tenants.{name}"))?;
        }
        self.check_directories(&config, folder)?;
        Ok(Some(config))
    }

    fn check_tenant(&self, name: &str, tenant: &Tenant) -> anyhow::Result<()> {
        check_dns_label("tenant name", name)?;
        tenant.namespaces.iter().try_for_each(|namespace| check_dns_label("namespace", namespace))?;
        if let Some(own) = tenant.namespaces.iter().find(|namespace| self.own_namespaces.contains(*namespace)) {
            bail!(
                "a tenant cannot have the system namespace, or one of cluster Secrets or settings: remove {own} from `namespaces`"
            );
        }
        ensure!(
            !tenant.impersonate.is_empty() && tenant.impersonate.bytes().all(|byte| byte.is_ascii_graphic()),
            "`impersonate` must be a user name without spaces, such as system:serviceaccount:{name}:plugins"
        );
        tenant.rules.iter().try_for_each(Rule::check)
    }

    /// A tenant writes to its directory, so nothing of anybody else's may be in it.
    fn check_directories(&self, config: &Config, folder: &Path) -> anyhow::Result<()> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.components().collect());
        let tenants =
            config.tenants.iter().map(|(name, tenant)| (format!("tenants.{name}.directory"), real(&tenant.directory)));
        let tenants: Vec<_> = tenants.collect();
        let plugins = self.plugins_directory.iter().map(|path| ("--plugins".into(), real(path)));
        let operators: Vec<_> = plugins.chain([("this file".into(), real(folder))]).collect();
        for (name, directory) in &tenants {
            let mut others = operators.iter().chain(&tenants).filter(|(other, _)| other != name);
            if let Some((other, _)) = others.find(|(_, path)| path.starts_with(directory)) {
                bail!("{name} holds {other}: give each tenant a directory of its own");
            }
        }
        Ok(())
    }
}

fn check_plugin(name: &str, plugin: &PluginConfig) -> anyhow::Result<()> {
    check_dns_label("plugin name", name)?;
    if let Some(limit) = plugin.limits.for_tenants_only().or(plugin.limits.for_directories_only()) {
        bail!("limits.{limit} does not apply to a single plugin: set it for a tenant or a whole directory");
    }
    plugin.namespaces.iter().flatten().try_for_each(|namespace| check_dns_label("namespace", namespace))?;
    plugin.rules.iter().flatten().try_for_each(Rule::check)
}

#[cfg(test)]
mod tests;
