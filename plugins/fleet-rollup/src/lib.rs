//! From a Cluster's BundleDeployments to its status. It makes no host call, so the benchmark also runs it natively.

pub mod deployment;
mod rollup;
mod status;

use oarlock_sdk::Type;

pub use rollup::{Owners, ResourceCounts, Rollup, cap};
pub use status::{CountSource, Existing, Totals, set_condition};

pub const fn fleet(kind: &'static str, plural: &'static str) -> Type {
    Type::new("fleet.cattle.io/v1alpha1", kind, plural)
}
