//! Errors, names and small helpers that every part of the host uses. It knows neither Kubernetes' API nor Wasmtime.

mod backoff;
pub mod child;
mod error;
pub mod files;
pub mod freed_memory;
pub mod json;
mod log_once;
mod names;
mod pacer;
mod quota;
mod rate;
pub mod task;
mod text;
mod units;

pub use backoff::{Backoff, with_jitter};
pub use error::{Error, ErrorClass, Reason, Result};
pub use log_once::LogOnce;
pub use names::{ClusterName, Owner};
pub use pacer::{Pacer, PacerGroup, STEP_BYTES};
pub use quota::{Quota, Reservation};
pub use rate::TokenBucket;
pub use text::{shorten, with_causes};
pub use units::{CpuTime, Size, TimeSpan};
