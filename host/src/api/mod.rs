//! The vocabulary of the Kubernetes API: objects, selectors and URLs. Nothing here does I/O.

pub mod json;
mod object;
mod packing;
mod projection;
mod resource;
mod scan;
mod selector;

pub use json::FieldPath;
pub use object::{Object, ObjectName};
pub use packing::Packer;
pub use projection::Projection;
pub use resource::{Resource, Route, check_dns_label, check_segment, to_object_name};
pub use selector::{MAX_INDEXED_BYTES, Selection, Selector};
