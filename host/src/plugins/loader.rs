//! From a file's bytes to a plugin that can run.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::shelf::Shelf;
use super::{Manifest, Plugin, Roster, files};
use crate::config::{Limits, LivePolicy};
use crate::gateway::Session;
use crate::metrics::Metrics;
use crate::sandbox::{Program, Sandbox};
use crate::state::{self, StateDir};

pub struct Loader {
    pub sandbox: Arc<Sandbox>,
    pub policy: LivePolicy,
    pub roster: Roster,
    pub state: StateDir,
    pub metrics: Arc<Metrics>,
    /// Tenants load one at a time, beside the operator, which bounds the memory that compiling takes.
    tenants_turn: Semaphore,
    /// By the directory's tenant, which is empty for the operator's.
    pub refusals: Mutex<BTreeMap<Arc<str>, Vec<Refusal>>>,
}

/// A file or a directory that cannot be used as it stands.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub file: String,
    pub error: String,
    /// The name and version of the plugin that came from it before.
    pub still_running: Option<String>,
}

impl Loader {
    pub fn new(sandbox: Arc<Sandbox>, policy: LivePolicy, state: StateDir, metrics: Arc<Metrics>) -> Self {
        Self {
            sandbox,
            policy,
            roster: Roster::default(),
            state,
            metrics,
            tenants_turn: Semaphore::new(1),
            refusals: Mutex::default(),
        }
    }

    pub async fn load(&self, tenant: &Arc<str>, bytes: &[u8], cache: &Path) -> anyhow::Result<Plugin> {
        let _turn = if tenant.is_empty() { None } else { Some(self.tenants_turn.acquire().await?) };
        let (digest, limits) = (state::digest(bytes), self.policy.current().limits(tenant));
        let (program, manifest) = describe(&self.sandbox, bytes, &digest, cache, limits).await?;

        Ok(Plugin {
            id: manifest.id(tenant).into(),
            tenant: tenant.clone(),
            manifest,
            digest,
            program,
            crashes: AtomicU32::new(0),
            policy: self.policy.clone(),
            terms: Mutex::new(None),
        })
    }
}

async fn describe(
    sandbox: &Sandbox,
    bytes: &[u8],
    digest: &str,
    cache: &Path,
    limits: Limits,
) -> anyhow::Result<(Program, Manifest)> {
    let program = sandbox.load(bytes, digest, cache, &limits).await?;
    let json = sandbox
        .manifest(&program, Session::describing(limits))
        .await
        .map_err(|crash| anyhow::anyhow!("it failed while describing itself ({crash}): mend its manifest function"))?;
    let manifest = Manifest::parse(&json).context("its manifest must be corrected")?;
    anyhow::ensure!(
        manifest.admission.is_empty() || program.admits(),
        "its manifest has `admission`, but it exports none: build it for the world admitting-plugin"
    );
    Ok((program, manifest))
}

/// A plugin that a command was given.
pub fn read_file(path: &Path, limits: &Limits) -> anyhow::Result<Vec<u8>> {
    files::read(path, None, limits.file_size).with_context(|| format!("cannot read the plugin {}", path.display()))
}

/// Compiles a plugin for a command that runs no host.
pub async fn load_alone(sandbox: &Sandbox, bytes: &[u8], limits: &Limits) -> anyhow::Result<(Program, Manifest)> {
    describe(sandbox, bytes, &state::digest(bytes), tempfile::tempdir()?.path(), limits.clone()).await
}

/// Compiles a plugin to where a host with this state directory will look for it.
pub async fn load_ahead(
    state: &StateDir,
    tenant: &str,
    directory: &Path,
    bytes: &[u8],
    limits: Limits,
) -> anyhow::Result<Manifest> {
    let shelf = Shelf::new(state, tenant, directory);
    Ok(describe(&Sandbox::new(0)?, bytes, &state::digest(bytes), &shelf.compiled, limits).await?.1)
}

/// The manifests in a directory, for commands that need no running host. Any bad file is an error.
pub async fn describe_directory(directory: &Path, limits: &Limits) -> anyhow::Result<Vec<Manifest>> {
    let sandbox = Sandbox::new(0)?;
    let names =
        files::list(directory).with_context(|| format!("cannot read the plugin directory {}", directory.display()))?;
    let mut manifests = Vec::new();
    for path in names.keys().map(|name| directory.join(name)) {
        let loaded = load_alone(&sandbox, &read_file(&path, limits)?, limits).await;
        manifests.push(loaded.with_context(|| format!("cannot load {}", path.display()))?.1);
    }
    Ok(manifests)
}
