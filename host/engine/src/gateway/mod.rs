//! Answers plugins' host calls. Every call passes [`Session`], and every use of a cluster passes the grant.
//!
//! A [`Session`] belongs to one instance, and its [`Mode`] says what that may do. The calls themselves are methods of
//! `KeyClient`, in a file for each part of the WIT.

mod account;
mod authorize;
mod batch;
mod batch_order;
mod budget;
mod change_guard;
mod changed_fields;
mod changed_values;
mod client;
mod delete_collection;
mod discovery;
mod dispatch;
mod dry_reconcile;
mod dry_run;
mod dry_run_write;
mod enqueue;
mod events;
mod expected_changes;
mod helm;
mod http;
mod kind_polls;
mod listing;
mod members;
mod metrics;
mod mode;
mod own_object;
mod owners;
mod planned_change;
mod queries;
mod read;
mod recently_seen;
mod responses;
mod runtime;
mod send;
mod session;
mod shared;
mod subresource;
mod tenant_memory;
mod waiting;
mod warnings;
mod write;
mod write_body;

pub(crate) use account::Accounts;
pub(crate) use client::{KeyClient, Outage, RunSummary};
pub use dry_reconcile::DryReconcile;
pub(crate) use expected_changes::ExpectedChanges;
pub use mode::Mode;
pub use planned_change::{DryRunResult, Effect, PlannedChange};
pub use session::{Finished, Session};
pub(crate) use shared::{Gateway, GatewayParts, MAX_SECOND_INSTANCES};
