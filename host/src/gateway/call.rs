//! The functions that the WIT imports, as values.

use serde::{Deserialize, Serialize};

use crate::api::{Resource, json::bytes};
use crate::helm::Release;
use crate::tracking::Key;

/// As a plugin wrote it: nothing is checked yet.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Collection {
    pub cluster: String,
    pub api_version: String,
    pub resource: String,
    pub namespace: String,
}

impl Collection {
    pub fn holds_secrets(&self) -> bool {
        matches!(&*self.resource, "secrets" | "tokenreviews")
    }

    /// As kubectl writes it: `deployments.apps`.
    pub fn kind(&self) -> String {
        self.api_version
            .split_once('/')
            .map_or(self.resource.clone(), |(group, _)| format!("{}.{group}", self.resource))
    }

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HelmAction {
    Inspect,
    Install,
    Uninstall,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Each gives bytes or nothing. The names are part of the format of recordings.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "function", rename_all = "camelCase")]
pub enum Call {
    Get {
        at: Collection,
        name: String,
        #[serde(with = "bytes")]
        options: Vec<u8>,
    },
    // The caller picks the number by which it asks for the pages.
    List {
        at: Collection,
        #[serde(with = "bytes")]
        options: Vec<u8>,
        listing: u32,
    },
    NextPage {
        listing: u32,
    },
    Write {
        verb: Verb,
        at: Collection,
        name: String,
        #[serde(with = "bytes")]
        body: Vec<u8>,
        #[serde(with = "bytes")]
        options: Vec<u8>,
    },
    Emit {
        at: Collection,
        name: String,
        #[serde(with = "bytes")]
        event: Vec<u8>,
    },
    Members {
        #[serde(with = "bytes")]
        options: Vec<u8>,
    },
    Member {
        name: String,
    },
    Register {
        name: String,
        #[serde(with = "bytes")]
        registration: Vec<u8>,
    },
    Unregister {
        name: String,
    },
    // Gives nothing while the job runs.
    Helm {
        action: HelmAction,
        release: Release,
        #[serde(with = "bytes")]
        argument: Vec<u8>,
    },
    Log {
        level: Level,
        message: String,
        #[serde(with = "bytes")]
        fields: Vec<u8>,
    },
    // Gives nanoseconds as eight little-endian bytes.
    Now,
    // The same for WASI, whose monotonic clock counts from the start of the instance.
    Clock {
        monotonic: bool,
    },
    Random {
        count: u32,
    },
    Settings,
    Panic {
        message: String,
    },
}

impl Call {
    /// Whether it only asks for the time or for random bytes.
    pub fn is_ambient(&self) -> bool {
        matches!(self, Self::Now | Self::Clock { .. } | Self::Random { .. })
    }

    pub fn is_write(&self) -> bool {
        match self {
            Self::Helm { action, .. } => *action != HelmAction::Inspect,
            _ => {
                matches!(self, Self::Write { .. } | Self::Emit { .. } | Self::Register { .. } | Self::Unregister { .. })
            }
        }
    }

    /// Helm's releases are Secrets, and a token is as good as one.
    pub fn touches_secret(&self) -> bool {
        match self {
            Self::Write { at, options, .. } if at.resource == "serviceaccounts" => {
                serde_json::from_slice::<serde_json::Value>(options)
                    .is_ok_and(|options| options["subresource"] == "token")
            }
            Self::Get { at, .. } | Self::List { at, .. } | Self::Write { at, .. } => at.holds_secrets(),
            Self::Helm { .. } => true,
            _ => false,
        }
    }

    /// The JSON arguments: the body first, if there is one, and then the options.
    pub fn arguments_mut(&mut self) -> Vec<&mut Vec<u8>> {
        match self {
            Self::Write { body, options, .. } => vec![body, options],
            Self::Get { options: json, .. }
            | Self::List { options: json, .. }
            | Self::Members { options: json }
            | Self::Emit { event: json, .. }
            | Self::Register { registration: json, .. }
            | Self::Helm { argument: json, .. }
            | Self::Log { fields: json, .. } => vec![json],
            _ => Vec::new(),
        }
    }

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
            Self::NextPage { .. } | Self::Now | Self::Clock { .. } | Self::Random { .. } | Self::Settings => 0,
        }
    }
}
