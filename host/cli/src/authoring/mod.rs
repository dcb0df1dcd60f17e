//! The commands of plugin authors, such as `new`, `build` and `test`. They block, as the local fleet does.

pub mod build;
mod cluster;
pub mod componentize;
mod controller_runtime;
pub mod dev;
mod embedded;
mod environment;
mod expectation;
mod fixture;
mod go_build;
pub mod import;
pub mod imported_operator;
mod language;
pub mod new;
mod operator_roles;
mod plugin_setup;
mod project_files;
mod protobuf_decoders;
pub mod sdk;
pub mod test;
mod test_clusters;
mod tools;
