//! What people and Prometheus see of a running host: `oarlock status`, `oarlock explain`, the dashboard and `/metrics`.

mod explain;
mod inspector;
mod keys;
mod process;
mod recording;
mod rollouts;
mod scrape;
mod server;
mod status;
pub mod steps;
pub mod view;

pub(crate) use explain::MAX_EXPLAINED_KEYS;
pub(crate) use inspector::Inspector;
pub(crate) use scrape::prometheus_registry;
pub use server::{Asset, Listener};
