//! A directory of `.wasm` files, as an origin of plugins.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use oarlock_common::{Backoff, Owner, Quota, Size, task};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::files::{self, FileStamp, PluginFile};
use super::origin::{Entries, PluginOrigin, Wanted};
use super::store::PluginStore;
use crate::config::VerifiedImage;
use crate::folder_watch::FolderWatch;
use crate::plugins::{LoadProgress, OriginId, RefusedKind};
use crate::state::StateDir;

/// The pause after listing a directory, for each of its entries. It is several hundred times what listing one takes, so
/// that no number of files keeps a core busy.
const PAUSE_PER_ENTRY: Duration = Duration::from_micros(200);

pub struct Directory {
    owner: Owner,
    path: PathBuf,
    store: PluginStore,
    watch: FolderWatch,
    next_list_at: Mutex<Instant>,
}

impl Directory {
    pub fn new(state: &StateDir, owner: Owner, path: &Path) -> Self {
        let store = PluginStore::of_directory(state, &owner, path);
        Self {
            owner,
            path: path.into(),
            store,
            watch: FolderWatch::new(path),
            next_list_at: Mutex::new(Instant::now()),
        }
    }
}

impl PluginOrigin for Directory {
    type Stamp = FileStamp;
    type Fetched = Wanted<FileStamp>;

    const KIND: RefusedKind = RefusedKind::File;
    const RETRY: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(30) };

    fn id(&self) -> OriginId {
        OriginId { owner: self.owner.clone(), location: self.path.display().to_string() }
    }

    fn store(&self) -> &PluginStore {
        &self.store
    }

    fn label(&self, entry: &OsStr) -> String {
        self.path.join(entry).display().to_string()
    }

    async fn list(&self, max: usize, preferred: BTreeSet<OsString>) -> anyhow::Result<Entries<FileStamp>> {
        let path = self.path.clone();
        let listing = move || {
            let mut names = files::list(&path, max.saturating_add(1), &preferred)?;
            let excess =
                if names.plugins > max { names.first.pop().map(|first| (names.plugins - max, first)) } else { None };
            let listed = names.first.into_iter().map(|name| (files::stamp(&path.join(&name)), name));
            let listed = listed.map(|(stamp, name)| (name, stamp)).collect();
            anyhow::Ok((Entries { listed, established: Vec::new(), excess }, names.entries))
        };
        let (entries, count) = task::blocking(listing).await?;
        *self.next_list_at.lock() = Instant::now() + PAUSE_PER_ENTRY.mul_f64(count as f64);
        Ok(entries)
    }

    fn is_incomplete(&self, entry: &OsStr) -> bool {
        self.watch.is_being_written(entry)
    }

    async fn fetch(
        &self,
        _entry: &OsStr,
        wanted: &Wanted<FileStamp>,
        _running: Option<&VerifiedImage>,
        _progress: &LoadProgress,
    ) -> anyhow::Result<Option<Wanted<FileStamp>>> {
        Ok(Some(wanted.clone()))
    }

    async fn read(
        &self,
        entry: &OsStr,
        wanted: &Wanted<FileStamp>,
        max_size: Size,
        quota: Quota,
    ) -> anyhow::Result<Option<PluginFile>> {
        let &Wanted::Current(stamp) = wanted else { return self.store.last_good(entry, quota).await };
        let path = self.path.join(entry);
        // A tenant's link must not lead to a file of the operator's or another tenant's.
        let confined_to = self.owner.is_tenant().then(|| self.path.clone());
        let reading = move || {
            let file = files::read(&path, confined_to.as_deref(), max_size, &quota);
            if files::stamp(&path) == stamp { file.map(Some) } else { Ok(None) }
        };
        task::blocking(reading).await
    }

    async fn keep_good(
        &self,
        entry: &OsStr,
        stamp: &FileStamp,
        digest: &str,
        max_size: Size,
        quota: Quota,
    ) -> anyhow::Result<()> {
        let file =
            self.read(entry, &Wanted::Current(*stamp), max_size, quota).await?.filter(|file| file.digest == digest);
        Ok(self.store.keep_good(entry, file.context("it has been replaced meanwhile")?).await?)
    }

    async fn changed(&self) {
        self.watch.changed().await;
        let next_list_at = *self.next_list_at.lock();
        sleep_until(next_list_at).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_crowded_directory_is_listed_in_part_and_seldom() {
        let folder = tempfile::tempdir().unwrap();
        for number in 0..20_000 {
            std::fs::File::create(folder.path().join(format!("{number:05}.wasm"))).unwrap();
        }
        let state = tempfile::tempdir().unwrap();
        let directory = Directory::new(&StateDir::open(Some(state.path())).unwrap(), Owner::Operator, folder.path());
        let Entries { listed, excess, .. } = directory.list(2, ["00007.wasm".into()].into()).await.unwrap();
        assert_eq!(Vec::from_iter(listed.into_iter().map(|(name, _)| name)), ["00007.wasm", "00000.wasm"]);
        assert_eq!(excess, Some((19_998, "00001.wasm".into())));

        let listed_at = Instant::now();
        directory.changed().await;
        assert!(listed_at.elapsed() >= Duration::from_millis(3900));
    }
}
