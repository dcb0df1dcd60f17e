//! The RBAC that the host needs for its plugins, and what a cluster gives it.

mod review;
mod rules;

pub(crate) use review::{is_allowed, lacking, own_user};
pub use rules::{AGGREGATION_LABEL, ClusterType, RbacRules, Subject, as_yaml};
