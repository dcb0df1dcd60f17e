//! Where charts come from. An object chooses only a version; the manifest and the operator choose the source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::program::{Program, failure};
use crate::api::check_dns_label;
use crate::config::Span;
use crate::fault::{Answer, Class, Fault};
use crate::state;

const LOCAL_CHARTS_VARIABLE: &str = "LOCAL_HELM_CHART_PATH";
const KEPT_DOWNLOADS: usize = 16;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HelmConfig {
    pub program: PathBuf,
    pub jobs: usize,
    pub timeout: Span,
    /// These replace the sources that manifests name.
    charts: BTreeMap<String, ChartSource>,
    /// If set, a manifest's source must start with one of these.
    allowed_sources: Option<Vec<String>>,
}

impl Default for HelmConfig {
    fn default() -> Self {
        Self {
            program: "helm".into(),
            jobs: 4,
            timeout: Span::seconds(300),
            charts: BTreeMap::new(),
            allowed_sources: None,
        }
    }
}

impl HelmConfig {
    /// Checks the section, and makes its paths relative to the configuration's folder.
    pub fn resolve(&mut self, folder: &Path) -> anyhow::Result<()> {
        ensure!(self.jobs > 0, "jobs must be at least 1");
        if self.program.components().count() > 1 {
            self.program = folder.join(&self.program);
        }
        for (name, source) in &mut self.charts {
            source.check(name).with_context(|| format!("charts.{name}"))?;
            for path in [&mut source.ca_file, &mut source.registry_config].into_iter().flatten() {
                *path = folder.join(&path);
            }
        }
        Ok(())
    }

    fn source<'a>(&'a self, name: &str, requested: &'a ChartSource) -> Answer<&'a ChartSource> {
        let location = requested.location();
        // Up to a slash, or example.com would also allow example.com.example.org.
        let is_under =
            |prefix: &String| format!("{location}/").starts_with(&format!("{}/", prefix.trim_end_matches('/')));
        match (self.charts.get(name), &self.allowed_sources) {
            (Some(configured), _) => Ok(configured),
            (None, Some(allowed)) if !allowed.iter().any(is_under) => Err(Fault::new(
                Class::Denied,
                "ChartSourceDenied",
                format!("{location} is not in helm.allowedSources: add it there, or set helm.charts.{name}"),
            )),
            (None, _) => Ok(requested),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ChartSource {
    url: Option<String>,
    repository: Option<String>,
    oci: Option<String>,
    plain_http: bool,
    ca_file: Option<PathBuf>,
    registry_config: Option<PathBuf>,
}

impl ChartSource {
    /// For a manifest, which may not name the host's files.
    pub fn check_requested(&self, name: &str) -> anyhow::Result<()> {
        ensure!(
            self.ca_file.is_none() && self.registry_config.is_none(),
            "only the host's configuration may name files"
        );
        self.check(name)
    }

    fn check(&self, name: &str) -> anyhow::Result<()> {
        check_dns_label("chart name", name)?;
        let is_web = |url: &str| url.starts_with("https://") || url.starts_with("http://");
        match (&self.url, &self.repository, &self.oci) {
            (Some(url), None, None) => {
                ensure!(is_web(url) && url.contains("{version}"), "`url` must be an http(s) URL with {{version}} in it")
            }
            (None, Some(url), None) => ensure!(is_web(url), "`repository` must be an http(s) URL"),
            (None, None, Some(reference)) => ensure!(reference.starts_with("oci://"), "`oci` must start with oci://"),
            _ => bail!("give exactly one of `url`, `repository` and `oci`"),
        }
        let location = self.location();
        ensure!(
            !location.contains("..") && !location.to_lowercase().contains("%2e"),
            "the address may not contain `..`"
        );
        // Helm's errors quote the address, and they end up in Events.
        ensure!(!location.split('/').nth(2).unwrap_or_default().contains('@'), "the address may not hold a password");
        Ok(())
    }

    fn location(&self) -> &str {
        [&self.url, &self.repository, &self.oci].into_iter().flatten().next().map_or("", String::as_str)
    }

    fn pull_arguments(&self, chart: &Chart) -> Vec<String> {
        let version = format!("--version={}", chart.version);
        let mut arguments = match (&self.url, &self.repository) {
            (Some(url), _) => vec![url.replace("{version}", &chart.version)],
            (_, Some(repository)) => vec![chart.name.clone(), format!("--repo={repository}"), version],
            _ => vec![self.location().into(), version],
        };
        arguments.extend(self.plain_http.then(|| "--plain-http".into()));
        arguments.extend(self.ca_file.iter().map(|path| format!("--ca-file={}", path.display())));
        arguments.extend(self.registry_config.iter().map(|path| format!("--registry-config={}", path.display())));
        arguments
    }
}

/// What a plugin asks to have installed.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chart {
    pub name: String,
    pub version: String,
    #[serde(default)]
    pub values: Option<Map<String, Value>>,
}

impl Chart {
    /// One exact version, which can be neither a range, a flag nor a path.
    pub fn check(&self) -> Answer<()> {
        check_dns_label("chart name", &self.name)?;
        if self.version.len() > 128 || semver::Version::parse(self.bare_version()).is_err() {
            let version = crate::fault::shorten(self.version.clone(), 128);
            return Err(Fault::new(
                Class::Invalid,
                "InvalidVersion",
                format!("{version:?} is not a chart version such as 1.2.3"),
            ));
        }
        Ok(())
    }

    pub fn bare_version(&self) -> &str {
        self.version.strip_prefix('v').unwrap_or(&self.version)
    }

    /// The chart's archive: from the local folder if one is set, or else downloaded once.
    pub(super) async fn archive(
        &self,
        requested: &ChartSource,
        helm: &Program<'_>,
        downloads: &Path,
    ) -> Answer<PathBuf> {
        let unavailable = |message: String| failure("ChartUnavailable", message);
        if let Some(folder) = std::env::var_os(LOCAL_CHARTS_VARIABLE).filter(|folder| !folder.is_empty()) {
            let path = Path::new(&folder).join(format!("{}-{}.tgz", self.name, self.version));
            let found = path.canonicalize().and_then(|_| std::path::absolute(&path));
            return found.map_err(|error| {
                unavailable(format!("cannot read {} from {LOCAL_CHARTS_VARIABLE}: {error}", path.display()))
            });
        }
        let arguments = helm.config.source(&self.name, requested)?.pull_arguments(self);
        let path = downloads.join(format!("{}.tgz", state::digest(arguments.join("\0").as_bytes())));
        if path.exists() {
            return Ok(path);
        }
        let folder = helm.scratch().join("pulled");
        let unwritable = |error: std::io::Error| unavailable(format!("cannot store the chart: {error}"));
        std::fs::create_dir(&folder).map_err(unwritable)?;
        let arguments: Vec<&str> =
            ["pull", "--destination=pulled"].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        helm.run(&arguments).await.map_err(|fault| unavailable(fault.message))?;
        let pulled = std::fs::read_dir(&folder).map_err(unwritable)?.flatten().next();
        let pulled = pulled.ok_or_else(|| unavailable("helm pull saved nothing".into()))?.path();
        // Or an error page that was served as a success would be cached for good.
        helm.run(&["show", "chart", &pulled.to_string_lossy()]).await.map_err(|fault| unavailable(fault.message))?;
        state::prune(downloads, KEPT_DOWNLOADS, |_| false);
        std::fs::read(pulled).and_then(|bytes| state::write(&path, &bytes)).map_err(unwritable)?;
        Ok(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_version_cannot_be_a_flag_a_path_or_a_range() {
        let check = |version: &str| Chart { name: "a".into(), version: version.into(), values: None }.check().is_ok();
        assert!(check("2.8.3") && check("v1.0.0-rc.1+build"));
        for version in ["--post-renderer=x", "../../x", "1.0.0/../x", "1.x", "^1.0.0", "1.0.0 --debug", "1.0.0?a", ""] {
            assert!(!check(version), "{version}");
        }
    }

    #[test]
    fn an_allowed_source_ends_at_a_slash() {
        let config: HelmConfig = serde_json::from_value(json!({"allowedSources": ["https://example.com"]})).unwrap();
        let allows =
            |url: &str| config.source("a", &ChartSource { url: Some(url.into()), ..ChartSource::default() }).is_ok();
        assert!(allows("https://example.com/a-{version}.tgz"));
        assert!(!allows("https://example.com.example.org/a-{version}.tgz"));
    }
}
