//! The typed error that plugins see. Its classes and reasons are those of the WIT.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    NotFound,
    AlreadyExists,
    Conflict,
    Invalid,
    Denied,
    Unavailable,
    OutcomeUnknown,
    Exhausted,
    Failed,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::NotFound => "not-found",
            Self::AlreadyExists => "already-exists",
            Self::Conflict => "conflict",
            Self::Invalid => "invalid",
            Self::Denied => "denied",
            Self::Unavailable => "unavailable",
            Self::OutcomeUnknown => "outcome-unknown",
            Self::Exhausted => "exhausted",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub class: Class,
    pub reason: Cow<'static, str>,
    pub message: String,
}

pub type Answer<T> = Result<T, Fault>;

impl Fault {
    pub const KIND_MISSING: &str = "KindMissing";
    pub const NOT_SYNCED: &str = "NotSynced";
    pub const UNREACHABLE: &str = "ClusterUnreachable";

    pub fn new(class: Class, reason: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self { class, reason: reason.into(), message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Class::Invalid, "Invalid", message)
    }

    pub fn not_granted(message: impl Into<String>) -> Self {
        Self::new(Class::Denied, "NotGranted", message)
    }

    pub fn unavailable(reason: &'static str, message: impl Into<String>) -> Self {
        Self::new(Class::Unavailable, reason, message)
    }

    /// Whether it is part of normal running, and passes within moments.
    pub fn is_momentary(&self) -> bool {
        matches!(&*self.reason, "Conflict" | Self::NOT_SYNCED | "ClusterConnecting" | "ClusterBusy")
    }

    /// `limit` is the name under which the configuration sets the budget.
    pub fn exhausted(limit: &str, value: impl std::fmt::Display) -> Self {
        Self::new(Class::Exhausted, "BudgetSpent", format!("the limit `{limit}` ({value}) is reached"))
    }
}

/// Cuts text from a plugin, a server or a program to a size that logs can take.
pub fn shorten(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
    text
}

/// An error with its causes on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
