//! End-to-end tests: the real binary and the real `.wasm` files, on real API servers.
//!
//! They are one program so that they link once and run side by side. `make test` builds what they need.

mod admission;
mod chaos_safety;
mod chaosmonitor;
mod clusterstatus;
mod deployment;
mod door;
mod flags;
mod limits;
mod member_sources;
mod members;
mod reads;
mod reload;
mod remotecluster;
mod replicas;
mod soak;
mod startup;
mod support;
mod tenants;
mod writes;
