//! Writes the status and the Events of Plugin objects.
//!
//! Each replica makes a report on the shards that it holds, and merges that into the status. So none has to ask another.

mod events;
mod left_finalizers;
mod missing_rbac;
mod report;
mod rollout;
mod summary;
mod writer;

pub use writer::StatusWriter;
