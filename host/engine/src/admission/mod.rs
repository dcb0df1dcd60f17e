//! Plugins' admission webhooks on the hub: serving them over TLS, and registering them.

mod certificate;
mod context;
mod decision;
mod fight;
mod listener;
mod lockout;
mod merge;
mod owner;
mod places;
mod registration;
mod review;
mod server;

pub use certificate::SECRET_NAME;
pub(crate) use context::Admission;
pub use listener::Listener;
pub(crate) use lockout::lockout_warnings;
pub(crate) use places::MAX_REVIEWS_AT_ONCE;
pub use registration::{Address, configuration_name};
