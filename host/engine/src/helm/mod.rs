//! Helm for plugins: jobs that run the real `helm` program while no worker waits for them.

mod chart;
mod jobs;
mod program;
mod release;
mod values;

pub use chart::Chart;
pub use jobs::{Helm, JobState};
pub use program::find_program;
pub use release::{Job, check_release};
