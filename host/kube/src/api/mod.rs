//! The vocabulary of the Kubernetes API: objects, selectors and URLs. Nothing here does I/O.

mod apply_body;
mod cluster_scoped;
mod compression;
pub mod field_values;
pub mod json;
mod object;
mod object_fields;
mod ownership;
mod projection;
mod resource;
mod scan;
mod selector;
mod spans;
mod unpacked;
mod value;

pub use apply_body::to_apply_body;
pub use cluster_scoped::is_known_cluster_scoped;
pub use compression::Compressor;
pub use json::FieldPath;
pub use object::{Object, ObjectName};
pub use object_fields::ObjectFields;
pub use ownership::{OwnedFields, PLUGIN_MANAGER_PREFIX, adopt_field_manager};
pub use projection::Projection;
pub use resource::{
    ApiResource, RequestPath, Resource, WatchScope, check_dns_label, check_segment, group_of, to_object_name,
};
pub use selector::{LabelSelector, Selection};
pub use unpacked::Unpacked;
pub use value::{parse_for_comparing, parse_value, tree_size};
