//! Reads and checks the `--config` file.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use oarlock_common::Size;
use oarlock_kube::api::check_dns_label;

use super::oci_registry::OciRegistry;
use super::schema::{AdmissionConfig, Config, PluginConfig, Tenant, WorkerCounts};
use super::yaml::read_yaml;
use crate::grant::Rule;

const MAX_FILE_SIZE: Size = Size::mebibytes(4);
/// Each worker reserves 8 GiB of address space.
const MAX_WORKERS: usize = 2048;
/// Kubernetes' limit on the name of a field manager.
pub const MAX_FIELD_MANAGER_BYTES: usize = 128;

/// Where the configuration is, and what it is checked against.
#[derive(Clone, Default)]
pub struct ConfigFile {
    pub path: Option<PathBuf>,
    /// The namespaces that no tenant may have, because whoever can write there can add a cluster or steer the host.
    pub own_namespaces: BTreeSet<String>,
    /// The files and folders that the host trusts, each with the flag that names it. No tenant may be able to change
    /// one.
    pub own_paths: Vec<(&'static str, PathBuf)>,
    /// The part of the state directory that the host writes to, which no tenant's directory may be inside either.
    pub state: Option<PathBuf>,
}

impl ConfigFile {
    /// Reads the configuration at the start. Without a file, or with an empty one, it is the default.
    pub fn load(&self) -> anyhow::Result<Config> {
        self.read().map(Option::unwrap_or_default)
    }

    /// Reads the configuration again, and refuses an empty file.
    ///
    /// A generator that fails leaves an empty file, and taking that would lift every narrowing and pause.
    pub fn reload(&self) -> anyhow::Result<Config> {
        let path = self.path.as_deref().unwrap_or(Path::new("")).display();
        self.read()?.with_context(|| format!("the configuration {path} is empty: to clear it, write {{}}"))
    }

    /// Reads and parses the file. Returns None if no file was given, or if it holds no document.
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

    /// Parses and checks a configuration, and resolves its relative paths against `folder`.
    pub(super) fn parse(&self, bytes: &[u8], folder: &Path) -> anyhow::Result<Option<Config>> {
        let Some(mut config) = read_yaml::<Config>(bytes)? else { return Ok(None) };
        check_admission(&config.admission)?;
        config.helm.resolve(folder).context("helm")?;
        let WorkerCounts { total, hub, per_member } = config.workers;
        let are_in_range = [total, hub, per_member].iter().all(|count| (1..=MAX_WORKERS).contains(count));
        ensure!(are_in_range, "workers: each count must be from 1 to {MAX_WORKERS}");
        if let Some(limit) = config.limits.for_tenants_only() {
            bail!("limits.{limit} applies only to tenants: set it under tenants.NAME.limits");
        }
        for (name, plugin) in &config.plugins {
            check_plugin(name, plugin).with_context(|| format!("plugins.{name}"))?;
        }
        for (name, tenant) in &mut config.tenants {
            tenant.directory = tenant.directory.as_ref().map(|directory| folder.join(directory));
            self.check_tenant(name, tenant).with_context(|| format!("tenants.{name}"))?;
        }
        for (name, endpoint) in &mut config.endpoints {
            check_dns_label("endpoint name", name)?;
            endpoint.resolve(folder).with_context(|| format!("endpoints.{name}"))?;
        }
        for (position, registry) in config.oci_registries.iter_mut().enumerate() {
            registry.resolve(folder).with_context(|| format!("ociRegistries[{position}]"))?;
        }
        if let Some(prefix) = first_repeated(config.oci_registries.iter().map(|registry| registry.prefix.as_str())) {
            bail!("ociRegistries has the prefix {prefix} twice: join the two entries");
        }
        if let Some(namespace) = first_repeated(config.tenants.values().filter_map(|it| it.plugin_namespace.as_deref()))
        {
            bail!("two tenants have the pluginNamespace {namespace}: give each its own");
        }
        check_endpoint_names(&config)?;
        config.field_managers().try_for_each(|manager| check_field_manager(manager))?;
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
        match &tenant.plugin_namespace {
            Some(namespace) => {
                check_dns_label("pluginNamespace", namespace)?;
                ensure!(
                    !self.own_namespaces.contains(namespace),
                    "`pluginNamespace` cannot be the system namespace, or one of cluster Secrets or settings: choose another"
                );
            }
            None => {
                ensure!(tenant.directory.is_some(), "it has no plugins: give it a `directory` or a `pluginNamespace`");
                ensure!(tenant.images.is_empty(), "`images` needs a `pluginNamespace`");
            }
        }
        ensure!(
            !tenant.impersonate.is_empty() && tenant.impersonate.bytes().all(|byte| byte.is_ascii_graphic()),
            "`impersonate` must be a user name without spaces, such as system:serviceaccount:{name}:plugins"
        );
        tenant.rules.iter().try_for_each(Rule::check)
    }

    /// Checks that no tenant's directory contains anybody else's files, because the tenant can write there.
    fn check_directories(&self, config: &Config, folder: &Path) -> anyhow::Result<()> {
        let tenants: Vec<_> = config
            .tenants
            .iter()
            .filter_map(|(name, tenant)| Some((format!("tenants.{name}.directory"), tenant.directory.as_deref()?)))
            .collect();
        let mut all: Vec<(String, &Path)> =
            self.own_paths.iter().map(|(flag, path)| (flag.to_string(), &**path)).collect();
        all.extend(self.state.as_deref().map(|state| ("--state-dir".into(), state)));
        all.push(("this file".into(), folder));
        all.extend(config.helm.paths().map(|path| (format!("{}, which Helm uses", path.display()), path)));
        let ca_files =
            config.endpoints.iter().filter_map(|(name, endpoint)| Some((name, endpoint.ca_file.as_deref()?)));
        all.extend(ca_files.map(|(name, path)| (format!("endpoints.{name}.caFile"), path)));
        let of_registries = config.oci_registries.iter().flat_map(OciRegistry::paths);
        all.extend(of_registries.map(|path| (format!("{}, which ociRegistries names", path.display()), path)));
        all.extend(tenants.iter().cloned());
        let all: Vec<_> = all.into_iter().map(|(name, path)| (name, places_on_the_way_to(path))).collect();
        for (name, directory) in tenants {
            let directory = resolve(directory);
            let mut others = all.iter().filter(|(other, _)| *other != name);
            if let Some((other, _)) =
                others.find(|(_, places)| places.iter().any(|place| place.starts_with(&directory)))
            {
                bail!("{name} holds {other}: give each tenant a directory of its own");
            }
            if self.state.as_deref().is_some_and(|state| directory.starts_with(resolve(state))) {
                bail!("{name} is inside --state-dir: give each tenant a directory of its own");
            }
        }
        Ok(())
    }
}

fn first_repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = BTreeSet::new();
    names.find(|name| !seen.insert(*name))
}

/// Where a path really is, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    let real = |existing: &Path| Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?));
    path.ancestors().find_map(real).unwrap_or_default()
}

/// Where a path leads, and each link on the way. Whoever can replace one of those decides where it leads.
fn places_on_the_way_to(path: &Path) -> Vec<PathBuf> {
    let links = path.ancestors().filter(|step| step.is_symlink());
    let places = links.filter_map(|link| Some(resolve(&link.parent()?.join(".")).join(link.file_name()?)));
    places.chain([resolve(path)]).collect()
}

fn check_plugin(name: &str, plugin: &PluginConfig) -> anyhow::Result<()> {
    check_dns_label("plugin name", name)?;
    if let Some(limit) = plugin.limits.for_tenants_only().or(plugin.limits.for_directories_only()) {
        bail!("limits.{limit} does not apply to a single plugin: set it for a tenant or a whole directory");
    }
    plugin.namespaces.iter().flatten().try_for_each(|namespace| check_dns_label("namespace", namespace))?;
    check_admission(&plugin.admission)?;
    plugin.rules.iter().flatten().try_for_each(Rule::check)
}

/// Checks that each endpoint which a plugin or a tenant is given exists.
fn check_endpoint_names(config: &Config) -> anyhow::Result<()> {
    let of_plugins = config.plugins.iter().map(|(name, plugin)| ("plugins", name, &plugin.endpoints));
    let of_tenants = config.tenants.iter().map(|(name, tenant)| ("tenants", name, &tenant.endpoints));
    for (section, name, endpoints) in of_plugins.chain(of_tenants) {
        if let Some(unknown) = endpoints.iter().find(|endpoint| !config.endpoints.contains_key(*endpoint)) {
            bail!("{section}.{name}.endpoints names {unknown:?}, which does not exist: add it under `endpoints`");
        }
    }
    Ok(())
}

pub fn check_field_manager(manager: &str) -> anyhow::Result<()> {
    ensure!(
        (1..=MAX_FIELD_MANAGER_BYTES).contains(&manager.len()) && !manager.contains(char::is_control),
        "the fieldManager {:?} must have 1 to {MAX_FIELD_MANAGER_BYTES} printable characters",
        oarlock_common::shorten(manager.into(), 2 * MAX_FIELD_MANAGER_BYTES)
    );
    Ok(())
}

fn check_admission(admission: &AdmissionConfig) -> anyhow::Result<()> {
    for namespace in &admission.exempt_namespaces {
        check_dns_label("namespace", namespace).context("admission.exemptNamespaces")?;
    }
    Ok(())
}
