//! The TLS port on which a tenant reads `explain` for its own plugins, with a token that the hub vouches for.

mod access;
mod limits;
mod listener;
mod merge;
mod peers;
mod routes;

pub use access::AUDIENCE;
pub use listener::Listener;
