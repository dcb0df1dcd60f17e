//! Keys, what each one read, fairness and backoff. It knows nothing of Kubernetes or WebAssembly.

mod fair;
mod queue;
mod reads;

pub use fair::{Group, Lane};
pub use queue::{Next, Outcome, Queue, Standing, Urgency, Work};
pub use reads::Reads;
