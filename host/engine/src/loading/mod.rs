//! From a plugin's bytes to a running revision.
//!
//! A `PluginOrigin` says where bytes come from: a directory, or the Plugin objects of a namespace. The `Loader` compiles
//! them into a revision. An `Installer` follows one origin, vets each revision and decides which ones run.

mod artifact_cache;
mod cgroup;
mod compiler;
mod directory;
mod entry;
mod files;
mod installer;
mod load;
mod loader;
mod object_watch;
mod objects;
mod offline;
mod origin;
mod owners;
mod pull;
mod store;

pub(crate) use load::Destination;
pub(crate) use loader::{Loader, MAX_DESCRIBING};
pub use offline::{describe_directory, load_ahead, load_alone, read_file};
pub(crate) use owners::{follow_operator, follow_tenants};
