//! Runs reconciles: which keys there are, how many may run at once, and each one from the queue to its report.

mod capacity;
mod drain;
mod key_scans;
mod report;
mod route;
mod shadow;
mod source_sync;
mod sources;
mod survey;
mod survey_tasks;
mod trials;
mod worker;

pub use capacity::Capacities;
pub use drain::Drains;
pub use report::Reporter;
pub use source_sync::SourceSync;
pub use sources::{SourceFactory, wanted_sources};
pub use survey_tasks::Surveys;
pub use worker::Workers;
