//! The Oarlock host. `docs/architecture.md` describes its parts.
//!
//! The command line is its only public interface; plugins use the SDK.

mod admin;
mod admission;
mod api;
mod cache;
mod child;
pub mod cli;
mod clusters;
mod config;
mod fault;
mod folder_watch;
mod gateway;
mod grant;
mod helm;
mod history;
mod metrics;
mod plugins;
mod probes;
mod rate;
mod registry;
mod replicas;
mod runner;
mod sandbox;
mod scheduler;
mod state;
mod tracking;
