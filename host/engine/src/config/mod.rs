//! What the operator has configured: the `--config` file, the flags that bound plugins, and their live state.

mod endpoint;
mod file;
mod flags;
mod helm;
mod limits;
mod live;
mod oci_registry;
mod schema;
mod selector;
mod values;
mod warnings;
mod yaml;

pub use endpoint::{CONNECTION_HEADERS, EndpointConfig, HeaderSource, SecretKey, read_ca_file};
pub use file::{ConfigFile, MAX_FIELD_MANAGER_BYTES, check_field_manager};
pub use flags::{Enabled, Flags};
pub use helm::{ChartSource, HelmConfig, LOCAL_CHARTS_VARIABLE};
pub use limits::Limits;
pub use live::{LivePolicy, ObjectSpec, Policy, StoredSettings};
pub use oci_registry::{OciRegistry, VerifiedImage};
pub use schema::{Config, PluginConfig, Tenant, TenantPlugin, WorkerCounts};
pub(crate) use selector::StructuredSelector;
pub use values::read_settings;
pub use yaml::{read_yaml, read_yaml_documents};

#[cfg(test)]
mod tests;
