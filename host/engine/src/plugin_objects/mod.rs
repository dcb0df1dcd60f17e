//! The `Plugin` custom resource, and how far the host has got with each object.
//!
//! `loading` follows the objects and fills [`LoadStates`], from which `plugin_status` writes their status.

mod load_states;
mod object;
mod status;

pub(crate) use load_states::{LoadStates, NamespaceState, ObjectState};
pub use object::{API_VERSION, KIND};
pub(crate) use object::{Metadata, PluginObject, patch_status, plugins};
pub(crate) use status::{
    Condition, Failing, FailingKey, FailingWatch, MissingRbac, Resolved, Running, ShardReport, Status,
};
