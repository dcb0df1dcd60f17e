//! The unit of work.

use std::fmt;
use std::sync::Arc;

use oarlock_common::ClusterName;
use oarlock_kube::api::ObjectName;
use oarlock_kube::clusters::ClusterId;
use oarlock_sandbox::Outcome;

use crate::rollout::KeyName;
use crate::scheduler::{Flow, Work};

/// One plugin reconciling one kind on one cluster: what controller-runtime would run as one controller.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ControllerId {
    pub flow: Flow,
    /// When a member's name comes to mean another server, its keys start over, and none looks deleted.
    pub cluster: ClusterId,
    /// Without the API version, so that a key stays the same when a new plugin version changes that.
    pub kind: String,
    /// The `controller` of its entry in the manifest. Empty if that has none.
    pub name: String,
}

/// One object that one plugin reconciles. It leaves the revision out, so that two revisions never run it at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub controller: Arc<ControllerId>,
    pub name: ObjectName,
}

impl ControllerId {
    /// How the `kind` of a key starts that stands for an admission review. The webhook's name follows.
    pub const WEBHOOK_PREFIX: &str = "webhook:";
}

impl Key {
    /// The webhook's name, if the key stands for an admission review.
    pub fn webhook(&self) -> Option<&str> {
        self.controller.kind.strip_prefix(ControllerId::WEBHOOK_PREFIX)
    }

    pub fn plugin(&self) -> &str {
        &self.controller.flow.plugin
    }

    pub fn controller_name(&self) -> Option<&str> {
        Some(&*self.controller.name).filter(|name| !name.is_empty())
    }

    pub fn cluster(&self) -> &ClusterName {
        &self.controller.flow.cluster
    }

    /// As a Plugin's status names it.
    pub fn shown(&self) -> KeyName {
        KeyName {
            cluster: self.cluster().to_string(),
            key: format!("{} {}", self.controller.kind, self.name),
            controller: self.controller_name().map(Into::into),
        }
    }

    /// Whether an outcome is controller-runtime's `Requeue: true`, which backs off and is no failure.
    pub fn is_plain_requeue(&self, outcome: &Outcome) -> bool {
        matches!(outcome, Outcome::Retry(message) if message.is_empty()) && self.controller_name().is_some()
    }
}

impl Work for Key {
    fn flow(&self) -> &Flow {
        &self.controller.flow
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.controller.kind, self.name)
    }
}

/// Logs a line that names the plugin, its tenant, the cluster and the key.
macro_rules! log_key {
    ($level:ident, $key:expr, $($rest:tt)*) => {
        tracing::$level!(
            plugin = $key.plugin(),
            tenant = $key.controller.flow.owner.tenant(),
            controller = $key.controller_name(),
            cluster = $key.cluster().label(),
            key = %$key,
            $($rest)*
        )
    };
}
pub(crate) use log_key;
