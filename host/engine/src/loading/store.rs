//! One origin's part of the state directory: last good versions, pulled artifacts and compiled code.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use oarlock_common::{Owner, Quota, Size, files, task};

use super::files::{PluginFile, read};
use crate::state::StateDir;

/// How many versions that no longer run keep their compiled code, so that a rollback is quick.
const SPARE_COMPILED: usize = 8;

/// The folders in which the host keeps what it needs of one origin across restarts.
#[derive(Clone)]
pub struct PluginStore {
    good: PathBuf,
    pub artifacts: PathBuf,
    pub compiled: PathBuf,
}

impl PluginStore {
    /// Locates the store of an owner's plugin directory.
    pub fn of_directory(state: &StateDir, owner: &Owner, directory: &Path) -> Self {
        // The path as it was given: a link that is swapped to deliver plugins keeps its store.
        let directory: PathBuf = std::path::absolute(directory).unwrap_or_default().components().collect();
        Self::at(state, owner, directory.as_os_str().as_encoded_bytes())
    }

    /// Locates the store of an owner's Plugin objects. No owner is served from what another has pulled.
    pub fn of_namespace(state: &StateDir, owner: &Owner, namespace: &str) -> Self {
        // A directory's path starts with a slash, so the two never meet.
        Self::at(state, owner, namespace.as_bytes())
    }

    fn at(state: &StateDir, owner: &Owner, place: &[u8]) -> Self {
        let identity = [owner.tenant().unwrap_or_default().as_bytes(), b"\0", place].concat();
        let root = state.join("plugins").join(&files::digest(&identity)[..16]);
        Self { good: root.join("good"), artifacts: root.join("artifacts"), compiled: root.join("compiled") }
    }

    /// Reads the last version of a plugin file that was loaded.
    pub async fn last_good(&self, name: &OsStr, quota: Quota) -> anyhow::Result<Option<PluginFile>> {
        let path = self.good.join(name);
        task::blocking(move || path.exists().then(|| read(&path, None, Size(usize::MAX), &quota)).transpose()).await
    }

    /// The plugin files that have a last good version.
    pub async fn names(&self) -> BTreeSet<OsString> {
        let good = self.good.clone();
        task::blocking(move || {
            fs::read_dir(good).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
        })
        .await
    }

    /// Saves a plugin file's content as its last good version, unless that is stored already.
    pub async fn keep_good(&self, name: &OsStr, file: PluginFile) -> io::Result<()> {
        let path = self.good.join(name);
        let keeping = move || {
            // The whole of it, so that its reservation lasts as long as its bytes.
            let file = file;
            let is_stored = fs::File::open(&path).and_then(files::digest_of).is_ok_and(|stored| stored == file.digest);
            if is_stored { Ok(()) } else { files::write(&path, &file.bytes) }
        };
        task::blocking(keeping).await
    }

    /// Drops the last good versions of files that are not in `entries`, and old compiled code that is not in `digests`.
    ///
    /// The digests of the `loading` files are not known yet, so that many more files of compiled code are spared.
    pub async fn tidy(&self, entries: BTreeSet<OsString>, digests: BTreeSet<String>, loading: usize) {
        let Self { good, compiled, .. } = self.clone();
        let tidying = move || {
            files::prune(&good, 0, |name| entries.contains(name));
            files::prune(&compiled, SPARE_COMPILED + loading, |name| {
                name.to_str().and_then(|name| name.split_once('-')).is_some_and(|(digest, _)| digests.contains(digest))
            });
        };
        task::blocking(tidying).await;
    }
}
