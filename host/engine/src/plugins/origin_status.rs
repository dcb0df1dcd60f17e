//! What the loading of one origin shows to the rest of the host.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::load_progress::LoadProgress;
use super::revision::Revision;
use crate::config::VerifiedImage;

/// An entry, a whole origin or a configuration that cannot be used as it stands. `/api/v1/status` shows it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// An older host refuses only files, and does not say so.
    #[serde(default)]
    pub kind: RefusedKind,
    pub file: String,
    pub error: String,
    /// The name and version of the plugin that came from it before.
    pub still_running: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RefusedKind {
    Configuration,
    #[default]
    File,
    Object,
}

/// Which entries get a plugin's name first, when several start at once. It makes every replica decide alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// It has run before.
    Established,
    NewFile,
    NewObject,
}

#[derive(Default)]
pub struct OriginStatus {
    pub is_listed: bool,
    pub refusals: Vec<Refusal>,
    pub loading: Vec<Arc<LoadProgress>>,
    /// The first in line among its entries that do not run yet and are about to.
    pub starting: Option<Precedence>,
    /// The plugins that have run, here or on another replica, and that this one has not loaded. Only objects say that.
    pub absent: Vec<String>,
}

/// What has become of one entry of an origin.
#[derive(Clone, Default)]
pub struct EntryState {
    /// The latest load of what the entry has now.
    pub attempt: Option<Arc<LoadProgress>>,
    /// Whether that has yet to start or be refused.
    pub is_pending: bool,
    pub problem: Option<Problem>,
    pub running: Option<Arc<Revision>>,
    /// Where the running revision came from, unless that was a file.
    pub image: Option<VerifiedImage>,
    /// The revision that is loaded for a rollout.
    pub candidate: Option<(Arc<Revision>, VerifiedImage)>,
    /// Why the last good version could not be loaded.
    pub not_restored: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct Problem {
    pub error: String,
    /// The registry did not deliver, so nothing is known against the plugin.
    pub is_pull_failure: bool,
}
