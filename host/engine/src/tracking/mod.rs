//! Turns changes into wake-ups. It remembers what each key has read and written, and queues the keys that a change
//! affects.

mod applies;
mod cause;
mod change_matcher;
mod dependency;
mod field_changes;
mod key;
mod key_state;
mod loops;
mod previous;
mod source;
mod source_index;
mod stage;
mod tracker;
mod trial;

pub use applies::{Applied, ApplyTarget};
pub use cause::{Cause, ObjectVersion};
pub use dependency::{ChangeFilter, Dependency, KindName, Query};
pub use field_changes::FieldChanges;
pub(crate) use key::log_key;
pub use key::{ControllerId, Key};
pub use key_state::{Failure, KeyState, RunEnd, WriteEnd, WriteTarget};
pub use loops::WriteChain;
pub use previous::Previous;
pub use source::{Sharding, Source, WantedKeys};
pub use stage::{KeySources, Stage};
pub use tracker::Tracker;
pub use trial::{Trial, TrialRun, TrialState};
