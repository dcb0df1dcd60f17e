//! Puts the engine's parts together. `oarlock run`, `oarlock diff` and the engine's tests all use this one assembly.

mod assembly;
mod config_warnings;
mod dry_run;
mod layout;
mod run;
mod settings;
#[cfg(test)]
mod tests;

pub use dry_run::DryRunHost;
pub use layout::HubLayout;
pub use run::{Election, Setup, run};
