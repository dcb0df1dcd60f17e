//! The plugins that are loaded, their revisions, and what the configuration allows each. `loading` fills this.

mod candidate;
mod effective_config;
mod load_progress;
mod loaded;
mod origin_status;
mod revision;

pub(crate) use candidate::Candidate;
pub use effective_config::{EffectiveConfig, beyond_any_tenant, check_ceiling};
pub use load_progress::{LoadProgress, LoadStage};
pub(crate) use loaded::Staged;
pub use loaded::{LoadedPlugins, OriginId, Provider};
pub use origin_status::{EntryState, OriginStatus, Precedence, Problem, Refusal, RefusedKind};
pub use revision::Revision;
