//! The state directory. Losing it costs a recompile, a download and the last good versions.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// A later layout gets another folder, and migrates from this one.
const LAYOUT: &str = "v1";

#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// The default is `oarlock` in the user's XDG state directory.
    pub fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let default = || {
            let xdg = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state"))).map(|base| base.join("oarlock"))
        };
        let root = path.map(Path::to_owned).or_else(default).context("there is no home directory: pass --state-dir")?;
        let open = || {
            let path = std::path::absolute(root.join(LAYOUT))?;
            scratch_file(&path).map(|_| Self(path))
        };
        open().with_context(|| {
            format!("cannot write to the state directory {} (--state-dir names another)", root.display())
        })
    }

    pub fn join(&self, part: &str) -> PathBuf {
        self.0.join(part)
    }
}

/// A file to fill and then [`commit`]. The folder is private, because compiled code in it runs unchecked.
pub fn scratch_file(folder: &Path) -> io::Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    NamedTempFile::new_in(folder)
}

/// After a crash, `path` holds either all of the file or what it held before.
pub fn commit(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = scratch_file(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    commit(file, path)
}

/// Removes the files that are not needed, except the `spare` newest of them.
pub fn prune(folder: &Path, spare: usize, is_needed: impl Fn(&OsStr) -> bool) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| !is_needed(&entry.file_name()));
    let mut unneeded: Vec<_> =
        entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
    unneeded.sort();
    for (_, path) in unneeded.iter().rev().skip(spare) {
        let _ = fs::remove_file(path);
    }
}

pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
