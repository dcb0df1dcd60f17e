//! The `Plugin` custom resource, and how far the host has got with each object.
//!
//! `loading` follows the objects and fills [`LoadStates`], from which `plugin_status` writes their status.

mod findings;
mod load_states;
mod object;
mod staging;
mod status;

pub(crate) use findings::count_finding;
pub(crate) use load_states::{LoadStates, NamespaceState, ObjectState};
pub use object::{API_VERSION, KIND, PluginObject, plugins};
pub(crate) use object::{Metadata, patch_status};
pub(crate) use staging::Role;
pub(crate) use status::{
    Condition, Failing, FailingKey, FailingWatch, MissingRbac, Resolved, Running, ShardReport, Status,
};
