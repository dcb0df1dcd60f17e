//! Keeps the roster in step with one directory. A bad file never displaces a good version.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::bail;

use super::files::{self, Signature};
use super::shelf::Shelf;
use super::{Loader, Plugin, Refusal, check_ceiling};
use crate::config::Limits;
use crate::fault::{Fault, shorten};
use crate::folder_watch::FolderWatch;
use crate::state;

const MAX_REPORT_BYTES: usize = 8192;

#[derive(Default)]
struct File {
    /// What was last tried. It is tried again when the file or the limits change.
    tried: Option<(Signature, Limits)>,
    running: Option<Arc<Plugin>>,
    /// A sound version that is not admitted yet, because its name is taken or it requests too much.
    waiting: Option<(Arc<Plugin>, Vec<u8>)>,
    /// The problem last reported, so that each is reported once.
    reported: Option<String>,
}

impl File {
    fn running_version(&self) -> Option<String> {
        self.running.as_ref().map(|plugin| format!("{} {}", plugin.id, plugin.manifest.version))
    }
}

pub struct Directory {
    loader: Arc<Loader>,
    tenant: Arc<str>,
    path: PathBuf,
    shelf: Shelf,
    watch: FolderWatch,
    files: BTreeMap<OsString, File>,
    reported: Option<String>,
}

impl Directory {
    /// `tenant` is empty for the operator's directory.
    pub fn new(loader: Arc<Loader>, tenant: &str, path: &Path) -> Self {
        let (shelf, watch) = (Shelf::new(&loader.state, tenant, path), FolderWatch::new(path));
        Self { loader, tenant: tenant.into(), path: path.into(), shelf, watch, files: BTreeMap::new(), reported: None }
    }

    pub async fn follow(mut self) {
        let mut policy = self.loader.policy.changes();
        loop {
            self.scan().await;
            tokio::select! {
                () = self.watch.changed() => {}
                _ = policy.changed() => {}
            }
        }
    }

    pub async fn scan(&mut self) {
        self.load_changes().await;
        let of_files = self.files.iter().filter_map(|(name, file)| {
            Some(Refusal {
                file: self.label(name),
                error: file.reported.clone()?,
                still_running: file.running_version(),
            })
        });
        let own = self.reported.clone().map(|error| Refusal {
            file: self.path.display().to_string(),
            error,
            still_running: None,
        });
        self.loader.refusals.lock().insert(self.tenant.clone(), own.into_iter().chain(of_files).collect());
    }

    async fn load_changes(&mut self) {
        let limits = self.loader.policy.current().limits(&self.tenant);
        let found = match files::list(&self.path) {
            Ok(found) => self.within_limit(found, limits.files),
            // An unreadable directory is not an empty one.
            Err(error) => {
                return self.report_directory(Some(format!("cannot read it ({error}); its plugins keep running")));
            }
        };
        let mut has_changed = self.files.is_empty();
        let mut earlier = std::mem::take(&mut self.files);
        self.files.extend(found.iter().filter_map(|(name, _)| earlier.remove_entry(name)));
        has_changed |= !earlier.is_empty();

        for (name, signature) in &found {
            let mut file = self.files.remove(name).unwrap_or_default();
            let attempt = Some((*signature, limits.clone()));
            let is_new = file.tried != attempt && !self.watch.is_being_written(name);
            if is_new {
                file.tried = attempt;
                self.examine(name, &mut file, &limits).await;
                has_changed = true;
            }
            self.admit(name, &mut file);
            if is_new && file.running.is_none() {
                self.restore(name, &mut file).await;
            }
            self.files.insert(name.clone(), file);
        }

        // Only now, so that a plugin whose file was renamed never stops.
        let running = || self.files.values().filter_map(|file| file.running.as_ref());
        self.loader.roster.remove(|plugin| plugin.tenant == self.tenant && running().all(|held| held.id != plugin.id));
        if has_changed {
            let names = found.iter().map(|(name, _)| name.as_os_str()).collect();
            self.shelf.tidy(&names, &running().map(|plugin| plugin.digest.as_str()).collect());
        }
    }

    /// Files that ran before go first, so they keep their names and places, after a restart too.
    fn within_limit(&mut self, found: BTreeMap<OsString, Signature>, max: usize) -> Vec<(OsString, Signature)> {
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_by_cached_key(|(name, _)| !self.shelf.has_last_good(name));
        let excess = found.split_off(found.len().min(max));
        self.report_directory(excess.first().map(|(name, _)| {
            let (limit, count) = (Fault::exhausted("files", max), excess.len());
            format!("{limit}; not loaded: {count}, starting with {}. Remove files or raise the limit", name.display())
        }));
        found
    }

    /// Reads and compiles a file that may have changed.
    async fn examine(&self, name: &OsStr, file: &mut File, limits: &Limits) {
        let path = self.path.join(name);
        let read = files::read(&path, (!self.tenant.is_empty()).then_some(&self.path), limits.file_size);
        if file.tried.as_ref().is_some_and(|(signature, _)| *signature != files::signature(&path)) {
            // It changed while it was read. The next scan gets all of it.
            return;
        }
        (file.waiting, file.reported) = (None, None);
        let loaded = async {
            let bytes = read?;
            if file.running.as_ref().is_some_and(|running| running.digest == state::digest(&bytes)) {
                return Ok(None);
            }
            anyhow::Ok(Some((Arc::new(self.loader.load(&self.tenant, &bytes, &self.shelf.compiled).await?), bytes)))
        };
        match loaded.await {
            Ok(waiting) => file.waiting = waiting,
            Err(error) => self.report(name, file, &error),
        }
    }

    fn admit(&self, name: &OsStr, file: &mut File) {
        let Some((plugin, bytes)) = file.waiting.take() else { return };
        let policy = self.loader.policy.current();
        if let Err(error) = check_ceiling(&policy, &self.tenant, &plugin.manifest).and(self.check_name_is_free(&plugin))
        {
            file.waiting = Some((plugin, bytes));
            return self.report(name, file, &error);
        }
        if let Err(error) = self.shelf.keep_good(name, &bytes) {
            tracing::warn!(plugin = &*plugin.id, %error, "cannot keep this version in the state directory");
        }
        file.reported = None;
        self.start(name, file, plugin, "plugin loaded");
    }

    /// Falls back on the version that this file last ran with. It gets no more than today's ceiling.
    async fn restore(&self, name: &OsStr, file: &mut File) {
        let Some(bytes) = self.shelf.last_good(name) else { return };
        let loaded = self.loader.load(&self.tenant, &bytes, &self.shelf.compiled).await;
        match loaded.and_then(|plugin| self.check_name_is_free(&plugin).map(|()| plugin)) {
            Ok(plugin) => self.start(name, file, Arc::new(plugin), "last good version restored"),
            Err(error) => {
                tracing::warn!(
                    file = self.label(name),
                    error = format!("{error:#}"),
                    "cannot restore the last good version"
                );
            }
        }
    }

    fn start(&self, name: &OsStr, file: &mut File, plugin: Arc<Plugin>, message: &str) {
        self.loader.metrics.count_load(&self.tenant, "loaded");
        self.loader.roster.put(plugin.clone());
        let (version, digest) = (plugin.manifest.version.to_string(), &plugin.digest[..12]);
        tracing::info!(plugin = &*plugin.id, version, digest, file = self.label(name), "{message}");
        file.running = Some(plugin);
    }

    /// The file in question is out of `self.files` while this runs.
    fn check_name_is_free(&self, plugin: &Plugin) -> anyhow::Result<()> {
        let holds_name = |file: &File| file.running.as_ref().is_some_and(|running| running.id == plugin.id);
        if let Some((other, _)) = self.files.iter().find(|(_, file)| holds_name(file)) {
            bail!(
                "{} already provides the plugin {}: remove one file, or rename one plugin",
                self.label(other),
                plugin.id
            );
        }
        Ok(())
    }

    fn report(&self, name: &OsStr, file: &mut File, error: &anyhow::Error) {
        let error = shorten(format!("{error:#}"), MAX_REPORT_BYTES);
        if file.reported.as_ref() != Some(&error) {
            self.loader.metrics.count_load(&self.tenant, "refused");
            let still_running = file.running_version();
            tracing::error!(file = self.label(name), error, still_running, "plugin file refused");
            file.reported = Some(error);
        }
    }

    fn report_directory(&mut self, problem: Option<String>) {
        if let Some(error) = problem.as_ref().filter(|_| problem != self.reported) {
            tracing::error!(directory = %self.path.display(), error, "plugin directory has a problem");
        }
        self.reported = problem;
    }

    fn label(&self, name: &OsStr) -> String {
        self.path.join(name).display().to_string()
    }
}
