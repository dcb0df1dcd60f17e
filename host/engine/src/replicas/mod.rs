//! Which replica works on what. Keys fall into shards, and each shard has a Lease.
//!
//! Leader election is the case of one shard. A lone host holds that shard for ever, with no Lease.

mod balance;
mod elector;
mod lease_guard;
mod shards;

pub use elector::{EXPLAIN_ADDRESS, Elector, REPLICA_PREFIX};
pub use lease_guard::LeaseGuard;
pub use shards::{HeldShards, Shard, ShardPermit, Shards};
