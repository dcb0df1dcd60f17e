//! Finds and reads plugin files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::ensure;
use oarlock_common::{Error, Quota, Reservation, Size};
use rustix::fs::{Mode, OFlags};

use crate::config::VerifiedImage;

/// A file's identity, size and times, which change whenever its content may have. It is None if a link leads nowhere.
pub type FileStamp = Option<[i64; 7]>;

/// A plugin's bytes, with their SHA-256.
pub struct PluginFile {
    pub bytes: Vec<u8>,
    pub digest: String,
    /// Where it was pulled from, if it was.
    pub image: Option<VerifiedImage>,
    _reservation: Reservation,
}

/// What one pass over a directory found.
pub struct Names {
    /// The first few plugin files.
    pub first: Vec<OsString>,
    /// How many plugin files there are, and how many entries of any sort.
    pub plugins: usize,
    pub entries: usize,
}

/// Finds the first `max` of the `*.wasm` entries that are not hidden: the preferred ones, and then the others by name.
///
/// Editors' temporary files are hidden or end otherwise.
pub fn list(directory: &Path, max: usize, preferred: &BTreeSet<OsString>) -> io::Result<Names> {
    let mut first = BTreeSet::new();
    let (mut plugins, mut entries) = (0, 0);
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        entries += 1;
        if name.as_encoded_bytes().ends_with(b".wasm") && !name.as_encoded_bytes().starts_with(b".") {
            plugins += 1;
            first.insert((!preferred.contains(&name), name));
            if first.len() > max {
                first.pop_last();
            }
        }
    }
    Ok(Names { first: first.into_iter().map(|(_, name)| name).collect(), plugins, entries })
}

pub fn stamp(path: &Path) -> FileStamp {
    let metadata = fs::metadata(path).ok()?;
    Some([
        metadata.dev() as i64,
        metadata.ino() as i64,
        metadata.len() as i64,
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    ])
}

/// Reads a regular file of at most `max_size`, whose bytes count against `quota`.
///
/// With `confined_to`, the file must really be inside that directory, whatever links lead to it.
pub fn read(path: &Path, confined_to: Option<&Path>, max_size: Size, quota: &Quota) -> anyhow::Result<PluginFile> {
    // A path handle pins the file without opening it, so it is checked and read with no race between.
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map_err(io::Error::from)?;
    let pinned = format!("/proc/self/fd/{}", handle.as_raw_fd());
    let metadata = fs::metadata(&pinned)?;
    if let Some(directory) = confined_to {
        ensure!(
            fs::read_link(&pinned)?.starts_with(directory.canonicalize()?)
                && (metadata.nlink() <= 1 || metadata.is_dir()),
            "it is a link that may lead outside the tenant's directory: copy the file there instead"
        );
    }
    ensure!(metadata.is_file(), "it is not a regular file: replace it with one");
    ensure!(
        metadata.len() <= max_size.0 as u64,
        "{}: shrink the file or raise the limit",
        Error::exhausted("fileSize", max_size)
    );
    // The quota is full only while the reads of cancelled loads run out, which is a fault that passes.
    let reservation = quota.reserve(metadata.len() as usize).map_err(io::Error::other)?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    File::open(&pinned)?.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(PluginFile { digest: oarlock_common::files::digest(&bytes), bytes, image: None, _reservation: reservation })
}
