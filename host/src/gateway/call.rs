//! The functions that the WIT imports, as values.

use crate::api::Resource;
use crate::helm::Release;
use crate::tracking::Key;

/// As a plugin wrote it: nothing is checked yet.
pub struct Collection {
    pub cluster: String,
    pub api_version: String,
    pub resource: String,
    pub namespace: String,
}

impl Collection {
    /// Where a key's own object is.
    pub fn of_key(key: &Key, resource: &Resource) -> Self {
        Self {
            cluster: key.origin.lane.cluster.to_string(),
            api_version: resource.api_version().into(),
            resource: resource.plural().into(),
            namespace: key.name.namespace().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    Patch,
    Apply,
    Delete,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Apply => "apply",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone, Copy)]
pub enum HelmAction {
    Inspect,
    Install,
    Uninstall,
}

#[derive(Clone, Copy)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Each gives bytes or nothing.
pub enum Call {
    Get { at: Collection, name: String, options: Vec<u8> },
    // The caller picks the number by which it asks for the pages.
    List { at: Collection, options: Vec<u8>, listing: u32 },
    NextPage { listing: u32 },
    Write { verb: Verb, at: Collection, name: String, body: Vec<u8>, options: Vec<u8> },
    Emit { at: Collection, name: String, event: Vec<u8> },
    Members { options: Vec<u8> },
    Member { name: String },
    Register { name: String, registration: Vec<u8> },
    Unregister { name: String },
    // Gives nothing while the job runs.
    Helm { action: HelmAction, release: Release, argument: Vec<u8> },
    Log { level: Level, message: String, fields: Vec<u8> },
    // Gives nanoseconds as eight little-endian bytes.
    Now,
    Random { count: u32 },
    Settings,
    Panic { message: String },
}

impl Call {
    /// An upper estimate of what the host keeps in order to wake the key for this call.
    pub fn tracked_size(&self) -> usize {
        /// The entries in the scheduler's tables, and how much larger options are once parsed.
        const NOTE_BYTES: usize = 400;
        const PARSED_FACTOR: usize = 16;
        match self {
            Self::Get { name, options, .. } | Self::Write { name, options, .. } => {
                NOTE_BYTES + name.len() + options.len() * PARSED_FACTOR
            }
            Self::List { options, .. } => NOTE_BYTES + options.len() * PARSED_FACTOR,
            Self::Member { .. } | Self::Emit { .. } | Self::Helm { .. } => NOTE_BYTES,
            _ => 0,
        }
    }

    pub fn size(&self) -> usize {
        let size = |at: &Collection| at.cluster.len() + at.api_version.len() + at.resource.len() + at.namespace.len();
        match self {
            Self::Get { at, name, options: json } | Self::Emit { at, name, event: json } => {
                size(at) + name.len() + json.len()
            }
            Self::List { at, options, .. } => size(at) + options.len(),
            Self::Write { at, name, body, options, .. } => size(at) + name.len() + body.len() + options.len(),
            Self::Members { options } => options.len(),
            Self::Member { name: text } | Self::Unregister { name: text } | Self::Panic { message: text } => text.len(),
            Self::Register { name: text, registration: json } | Self::Log { message: text, fields: json, .. } => {
                text.len() + json.len()
            }
            Self::Helm { release, argument, .. } => {
                release.cluster.len() + release.namespace.len() + release.name.len() + argument.len()
            }
            Self::NextPage { .. } | Self::Now | Self::Random { .. } | Self::Settings => 0,
        }
    }
}
