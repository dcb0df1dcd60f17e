//! Serves HTTPS with a certificate that may change.

mod identity;
mod server;

pub use identity::{Current, Identity, follow_folder, from_folder, publish};
pub use server::{ConnectionLimits, serve};
