//! End-to-end tests: the real binary and the real `.wasm` files, on real API servers.
//!
//! They are one program so that they link once and run side by side. `make test` builds what they need.

mod chaos_safety;
mod chaosmonitor;
mod clusterstatus;
mod door;
mod limits;
mod members;
mod reads;
mod reload;
mod remotecluster;
mod startup;
mod support;
mod tenants;
mod writes;
