//! What the host answers to a call that succeeds.

#![deny(clippy::wildcard_enum_match_arm)]

use oarlock_common::Size;

use crate::call::Call;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The call has no result.
    Done,
    /// An object, a member, a page of a list, the settings or a Helm job's result.
    Json(Vec<u8>),
    /// The write was not sent, because it would change nothing. This is the object as it stands.
    Unchanged(Vec<u8>),
    /// There is no such object or member, or no further page.
    Absent,
    /// An endpoint's response. The head is JSON on one line.
    Response {
        head: Vec<u8>,
        body: Vec<u8>,
    },
    /// The Helm job has not ended yet.
    Running,
    /// A clock's reading, in nanoseconds.
    Time(u64),
    Random(Vec<u8>),
}

impl Reply {
    /// The largest body that every SDK can take in one call.
    pub const MAX_BODY: Size = Size::mebibytes(6);

    /// The reply to a call that looks something up.
    pub fn found(json: Option<Vec<u8>>) -> Self {
        json.map_or(Self::Absent, Self::Json)
    }

    /// How many bytes it passes to the plugin.
    pub fn size(&self) -> usize {
        match self {
            Self::Json(bytes) | Self::Unchanged(bytes) | Self::Random(bytes) => bytes.len(),
            Self::Response { head, body } => head.len() + body.len(),
            Self::Time(_) => size_of::<u64>(),
            Self::Done | Self::Absent | Self::Running => 0,
        }
    }

    /// The same kind of reply with its content dropped, for a history that may not keep that.
    #[must_use]
    pub fn without_content(&self) -> Self {
        match self {
            Self::Json(_) => Self::Json(Vec::new()),
            Self::Unchanged(_) => Self::Unchanged(Vec::new()),
            Self::Response { .. } => Self::Response { head: Vec::new(), body: Vec::new() },
            Self::Random(_) => Self::Random(Vec::new()),
            Self::Done | Self::Absent | Self::Running | Self::Time(_) => self.clone(),
        }
    }

    /// The form in which recordings store a reply: bytes, or nothing. A time is eight little-endian bytes,
    /// and a response is its head, a newline and its body.
    pub fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Json(bytes) | Self::Unchanged(bytes) | Self::Random(bytes) => Some(bytes),
            Self::Response { head, body } => Some([head, body].join(&b'\n')),
            Self::Time(nanoseconds) => Some(nanoseconds.to_le_bytes().into()),
            Self::Done | Self::Absent | Self::Running => None,
        }
    }

    /// Reads a stored reply, whose meaning depends on the call. None if the call cannot have had this reply.
    pub fn from_bytes(call: &Call, bytes: Option<Vec<u8>>) -> Option<Self> {
        Some(match call {
            Call::Get { .. } | Call::NextPage { .. } | Call::Member { .. } | Call::Document { .. } => {
                Self::found(bytes)
            }
            // A delete has no result.
            Call::Write { .. } => bytes.map_or(Self::Done, Self::Json),
            Call::Members { .. } | Call::Resolve { .. } | Call::Settings => Self::Json(bytes?),
            Call::Http { .. } => {
                let bytes = bytes?;
                let end_of_head = bytes.iter().position(|&byte| byte == b'\n')?;
                Self::Response { head: bytes[..end_of_head].into(), body: bytes[end_of_head + 1..].into() }
            }
            Call::Helm { .. } => bytes.map_or(Self::Running, Self::Json),
            Call::Now | Call::Clock { .. } => Self::Time(u64::from_le_bytes(bytes?.try_into().ok()?)),
            Call::Random { .. } | Call::WasiRandom { .. } => Self::Random(bytes?),
            Call::List { .. }
            | Call::DeleteCollection { .. }
            | Call::Metric { .. }
            | Call::Enqueue { .. }
            | Call::Emit { .. }
            | Call::Register { .. }
            | Call::Unregister { .. }
            | Call::Log { .. }
            | Call::Panic { .. } => Self::Done,
        })
    }
}
