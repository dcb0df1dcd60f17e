//! Which cluster something is on, and whose a plugin is.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The hub, or a member by name. The hub sorts first.
///
/// The WIT and recordings write the hub as "". Logs, metrics and commands write it as "(hub)".
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum ClusterName {
    Hub,
    Member(Arc<str>),
}

impl ClusterName {
    pub fn is_hub(&self) -> bool {
        *self == Self::Hub
    }

    /// The name in logs, messages and metrics.
    pub fn label(&self) -> &str {
        match self {
            Self::Hub => "(hub)",
            Self::Member(name) => name,
        }
    }

    /// The name as plugins write it.
    pub fn as_wit(&self) -> &str {
        match self {
            Self::Hub => "",
            Self::Member(name) => name,
        }
    }
}

/// Reads the name as plugins write it.
impl From<String> for ClusterName {
    fn from(name: String) -> Self {
        if name.is_empty() { Self::Hub } else { Self::Member(name.into()) }
    }
}

/// Writes the name as plugins write it.
impl From<ClusterName> for String {
    fn from(name: ClusterName) -> Self {
        name.as_wit().to_owned()
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())
    }
}

/// Who delivered a plugin: whoever runs the host, or one of the configured tenants. The operator sorts first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    Operator,
    Tenant(Arc<str>),
}

impl Owner {
    /// The tenant's name, or none for the operator.
    pub fn tenant(&self) -> Option<&str> {
        match self {
            Self::Operator => None,
            Self::Tenant(name) => Some(name),
        }
    }

    /// The tenant in a plugin's ID, which is `NAME` or `TENANT/NAME`.
    pub fn tenant_in(plugin: &str) -> Option<&str> {
        plugin.split_once('/').map(|(tenant, _)| tenant)
    }

    pub fn is_tenant(&self) -> bool {
        self.tenant().is_some()
    }
}
