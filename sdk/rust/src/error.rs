//! The one error type of the SDK.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

use crate::bindings::{objects, types};

/// How many members' errors the message of a gathered one shows.
const MEMBERS_SHOWN: usize = 5;

/// The result of a host call or a reconcile.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can be concluded from an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorClass {
    /// The thing to change does not exist.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// A precondition failed: somebody else wrote first.
    Conflict,
    /// The call or the object is malformed.
    Invalid,
    /// The grant or the cluster does not allow the call.
    Denied,
    /// There is no answer now, which never means "absent". The key wakes when there may be one.
    Unavailable,
    /// A write may have landed, or may still land. Every other class means that it did not.
    OutcomeUnknown,
    /// A budget is spent.
    Exhausted,
    /// Any other failure.
    Failed,
}

/// A failed host call or reconcile. Returned from `reconcile`, it is retried with backoff unless
/// it is [terminal](Error::terminal).
///
/// `?` converts any standard error. For that reason this type is not a standard error itself.
#[derive(Clone, Debug)]
pub struct Error {
    class: ErrorClass,
    reason: String,
    message: String,
    terminal: bool,
    /// As JSON, because few plugins decode it.
    status: Option<Box<[u8]>>,
    by_member: Box<[(String, Error)]>,
}

impl Error {
    /// An error with a CamelCase reason, as conditions and Events have.
    pub fn new(class: ErrorClass, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            class,
            reason: reason.into(),
            message: message.into(),
            terminal: false,
            status: None,
            by_member: Box::default(),
        }
    }

    /// A failure that may pass.
    pub fn retry(message: impl Into<String>) -> Self {
        Self::new(ErrorClass::Failed, "Failed", message)
    }

    /// A failure that only a change can mend. The key is not retried until something it read changes.
    pub fn terminal(message: impl Into<String>) -> Self {
        Self::retry(message).into_terminal()
    }

    /// Makes one error of all the members' that failed, or none if none did.
    ///
    /// It has the class and the reason of the first that is not momentary, and is terminal if all are.
    pub fn gather<T>(results: impl IntoIterator<Item = (impl Into<String>, Result<T>)>) -> Result<()> {
        let failed = results.into_iter().filter_map(|(member, result)| Some((member.into(), result.err()?)));
        let by_member: Box<[(String, Self)]> = failed.collect();
        let mut ranked: Vec<_> = by_member.iter().collect();
        ranked.sort_by_key(|(_, error)| error.is_momentary());
        let Some((_, first)) = ranked.first() else { return Ok(()) };
        let mut parts: Vec<_> =
            ranked.iter().take(MEMBERS_SHOWN).map(|(member, error)| format!("{member}: {error}")).collect();
        parts.extend((ranked.len() > MEMBERS_SHOWN).then(|| format!("and {} more", ranked.len() - MEMBERS_SHOWN)));
        let terminal = by_member.iter().all(|(_, error)| error.terminal);
        let gathered = Self::new(first.class, &first.reason, parts.join("; "));
        Err(Self { terminal, by_member, ..gathered })
    }

    /// The name and the error of each member that failed, if the error was [gathered](Self::gather).
    pub fn by_member(&self) -> &[(String, Self)] {
        &self.by_member
    }

    /// The API server's own answer, with its code and the field of each cause. None if the error is not a server's.
    pub fn status(&self) -> Option<Status> {
        serde_json::from_slice(self.status.as_ref()?).ok()
    }

    /// The same error, not retried.
    #[must_use]
    pub fn into_terminal(self) -> Self {
        Self { terminal: true, ..self }
    }

    /// Puts the step that failed in front of the message.
    #[must_use]
    pub fn context(self, step: impl fmt::Display) -> Self {
        let message = format!("{step}: {}", self.message);
        self.with_message(message)
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// What can be concluded from the error.
    pub fn class(&self) -> ErrorClass {
        self.class
    }

    /// The cause in CamelCase, such as `ClusterUnreachable`. The WIT lists the host's reasons.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Whether the error ends the retries.
    pub fn is_terminal(&self) -> bool {
        self.terminal
    }

    /// Whether the error is part of normal running and passes within moments: a lost race, a watch
    /// that is still syncing, a member that is connecting or busy. Return it; don't report it.
    pub fn is_momentary(&self) -> bool {
        matches!(self.reason(), "Conflict" | "NotSynced" | "ClusterConnecting" | "ClusterBusy" | "EndpointBusy")
    }

    /// Call it before any other host call, because the host keeps only the latest error's `Status`.
    pub(crate) fn from_host(error: types::Error) -> Self {
        let class = match error.class {
            types::ErrorClass::NotFound => ErrorClass::NotFound,
            types::ErrorClass::AlreadyExists => ErrorClass::AlreadyExists,
            types::ErrorClass::Conflict => ErrorClass::Conflict,
            types::ErrorClass::Invalid => ErrorClass::Invalid,
            types::ErrorClass::Denied => ErrorClass::Denied,
            types::ErrorClass::Unavailable => ErrorClass::Unavailable,
            types::ErrorClass::OutcomeUnknown => ErrorClass::OutcomeUnknown,
            types::ErrorClass::Exhausted => ErrorClass::Exhausted,
            types::ErrorClass::Failed => ErrorClass::Failed,
        };
        Self { status: objects::error_status().map(Into::into), ..Self::new(class, error.reason, error.message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::retry(error.to_string())
    }
}

/// Gives the SDK's results the methods of `anyhow::Context`, which takes only standard errors. Both can be in scope.
pub trait ResultExt<T> {
    /// As [`Error::context`], if there is an error.
    fn context(self, step: impl fmt::Display) -> Result<T>;

    /// As [`context`](Self::context), and describes the step only if there is an error.
    fn with_context<S: fmt::Display>(self, step: impl FnOnce() -> S) -> Result<T>;
}

impl<T> ResultExt<T> for Result<T> {
    fn context(self, step: impl fmt::Display) -> Self {
        self.with_context(|| step)
    }

    fn with_context<S: fmt::Display>(self, step: impl FnOnce() -> S) -> Self {
        self.map_err(|error| error.context(step()))
    }
}

/// Decodes JSON from the host. The error names the field, because a position means nothing to the reader.
pub(crate) fn decode<'a, T: serde::Deserialize<'a>>(json: &'a [u8], what: impl fmt::Display) -> Result<T> {
    crate::json::from_slice(json).map_err(|cause| {
        // Tracking the path is slow, so only a failed decode pays for it.
        let again = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let field = again.err().map(|error| error.path().to_string()).unwrap_or_default();
        Error::new(ErrorClass::Invalid, "Undecodable", format!("cannot decode {what} at `{field}`: {cause}"))
    })
}

/// As [`decode`], for an object whose name is not known. An error takes it from the JSON.
pub(crate) fn decode_object<'a, T: serde::Deserialize<'a>>(json: &'a [u8], kind: &str) -> Result<T> {
    decode(
        json,
        fmt::from_fn(|f| {
            let any: serde_json::Value = crate::json::from_slice(json).unwrap_or_default();
            write!(f, "{kind} {}", any["metadata"]["name"].as_str().unwrap_or_default())
        }),
    )
}
