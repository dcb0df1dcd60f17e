//! Where plugins' bytes come from.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};

use oarlock_common::{Backoff, Quota, Size};

use super::files::PluginFile;
use super::store::PluginStore;
use crate::config::VerifiedImage;
use crate::plugin_objects::Role;
use crate::plugins::{EntryState, LoadProgress, OriginId, RefusedKind};

/// A changing set of named entries, each of which holds one plugin's bytes. An origin runs nothing.
pub trait PluginOrigin: Send + Sync + 'static {
    /// Differs whenever an entry's bytes may differ, and is much cheaper to get than they are.
    type Stamp: Clone + PartialEq + Send + Sync;
    /// Where an entry's bytes are on this machine.
    type Fetched: Send + Sync;

    /// What its entries are.
    const KIND: RefusedKind;
    /// The pause after a fault that may pass, such as a full disk.
    const RETRY: Backoff;

    fn id(&self) -> OriginId;

    /// The origin's own part of the state directory, which must be the same after a restart.
    fn store(&self) -> &PluginStore;

    /// How messages name an entry.
    fn label(&self, entry: &OsStr) -> String;

    /// At most `max` of the entries that there are now: the preferred ones first, and otherwise by name.
    ///
    /// An origin that cannot be read must fail, and not look empty.
    fn list(
        &self,
        max: usize,
        preferred: BTreeSet<OsString>,
    ) -> impl Future<Output = anyhow::Result<Entries<Self::Stamp>>> + Send;

    /// Whether the later stamp only adds what a load under the earlier one finds out itself, so that none is repeated.
    fn follows_from(_earlier: &Self::Stamp, _later: &Self::Stamp) -> bool {
        false
    }

    /// Whether an entry is still being delivered, so that reading it should wait.
    fn is_incomplete(&self, _entry: &OsStr) -> bool {
        false
    }

    /// Whether an entry of which nothing runs should get its last good version first, because what it has now may take long.
    fn restores_first(&self, _entry: &OsStr) -> bool {
        false
    }

    /// What an image that an entry has loaded is to do.
    fn role_of(&self, _entry: &OsStr, _image: &VerifiedImage) -> Role {
        Role::Stable
    }

    /// Whether an entry's last good version must run whatever it has now, because new versions need a rollout.
    fn stages_versions(&self, _entry: &OsStr) -> bool {
        false
    }

    /// Gets an entry's bytes to this machine, without holding them in memory. None if there is nothing to load.
    ///
    /// `running` is the image that the entry runs now.
    fn fetch(
        &self,
        entry: &OsStr,
        wanted: &Wanted<Self::Stamp>,
        running: Option<&VerifiedImage>,
        progress: &LoadProgress,
    ) -> impl Future<Output = anyhow::Result<Option<Self::Fetched>>> + Send;

    /// An entry's bytes, which count against `quota`. None if they have gone, in which case the next list says so.
    fn read(
        &self,
        entry: &OsStr,
        fetched: &Self::Fetched,
        max_size: Size,
        quota: Quota,
    ) -> impl Future<Output = anyhow::Result<Option<PluginFile>>> + Send;

    /// Saves an entry as its last good version, if it still has this digest.
    fn keep_good(
        &self,
        entry: &OsStr,
        stamp: &Self::Stamp,
        digest: &str,
        max_size: Size,
        quota: Quota,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;

    /// Drops what it has stored, and what neither its entries nor these running images need.
    fn tidy(&self, _running: Vec<VerifiedImage>) -> impl Future<Output = ()> + Send {
        async {}
    }

    /// Tells the origin what has become of the entries of its last list.
    fn report(&self, _entries: BTreeMap<OsString, EntryState>) {}

    /// Returns when the entries may have changed.
    fn changed(&self) -> impl Future<Output = ()> + Send;
}

pub struct Entries<Stamp> {
    pub listed: Vec<(OsString, Stamp)>,
    /// Those that the origin itself knows to have run.
    pub established: Vec<OsString>,
    /// How many more there are, and the first of them.
    pub excess: Option<(usize, OsString)>,
}

/// Which bytes of an entry to load.
#[derive(Clone)]
pub enum Wanted<Stamp> {
    /// Those that it has under this stamp.
    Current(Stamp),
    /// Those that it last ran with.
    LastGood,
}
