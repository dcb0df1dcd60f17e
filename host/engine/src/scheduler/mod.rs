//! Decides which key runs next: the work queue, its fairness and backoff, and the index of what each key has read.
//!
//! It knows nothing of Kubernetes or WebAssembly.

mod fair;
mod queue;
mod reads;

pub use fair::{ConcurrencyGroup, Flow};
pub use queue::{Next, Priority, Queue, QueueStatus, Requeue, RunKind, Work};
pub use reads::Reads;
