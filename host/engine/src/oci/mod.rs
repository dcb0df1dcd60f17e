//! Plugins in OCI registries: references, pulling, pushing, and cosign's signatures.

mod allowed_hosts;
mod artifact;
mod client;
mod login;
mod public_key;
mod push;
mod reference;
mod signature;

pub use allowed_hosts::AllowedHost;
pub use artifact::Artifact;
pub use client::{Client, ClientOptions, RegistryFailure};
pub use login::Login;
pub use public_key::PublicKey;
pub use push::{Interfaces, push};
pub use reference::{Digest, Prefix, Reference, Repository};
pub use signature::Signature;
