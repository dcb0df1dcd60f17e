//! The host's engine: it decides which plugin runs for which object and when, and answers the plugin's calls.
//!
//! `docs/architecture.md` lists the modules from the bottom up. Each imports only from those below it.

pub mod admin;
pub mod admission;
pub mod config;
mod endpoints;
pub mod explain_port;
mod folder_watch;
pub mod gateway;
pub mod grant;
mod helm;
pub mod history;
pub mod host;
pub mod loading;
pub mod manifest;
pub mod members;
mod metrics;
pub mod oci;
mod plugin_metrics;
pub mod plugin_objects;
mod plugin_status;
pub mod plugins;
pub mod probes;
pub mod rbac;
mod replicas;
pub mod rollout;
mod scheduler;
pub mod state;
mod tcp;
mod tls;
mod tracking;
mod url;
mod workers;
