//! Real Kubernetes API servers on loopback, for the demo, tests and plugin authors.
//!
//! It needs `etcd`, `kube-apiserver` and `kubectl` on PATH. Every call blocks, and everything that
//! it starts ends when its handle is dropped.

mod backend;
mod client;
mod fleet;
mod host;
mod latency;
mod peak;
mod pki;
mod process;
mod proxy;
mod registry;
mod reuse;
mod tls;
mod wait;

use std::sync::LazyLock;

pub use client::{Client, Refusal};
pub use fleet::{Fleet, Server};
pub use host::Host;
pub use latency::Latency;
pub use peak::with_peak;
pub use process::{Process, free_port, run};
pub use proxy::{Action, Body, Gate, Proxy, Seen, Upstream, answer};
pub use registry::Registry;
pub use tls::Tls;
pub use wait::{is_interrupted, stop_waiting_on_signals, until, until_within};

/// The runtime behind the blocking calls, on which callers may run servers of their own.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("cannot start the async runtime"));
    &RUNTIME
}

/// A CRD that accepts any fields, to stand in for another project's.
pub fn loose_crd(
    api_version: &str,
    kind: &str,
    plural: &str,
    is_namespaced: bool,
    has_status: bool,
) -> serde_json::Value {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    serde_json::json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": has_status.then(serde_json::Map::new)},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}
