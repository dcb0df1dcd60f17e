//! Runs the script in each object's `script` annotation against the bare WIT, and logs the results.
//! It imports WASI, as plugins in other languages do.

#![cfg(target_family = "wasm")]

mod calls;

use std::hint::black_box;

use exports::oarlock::plugin::reconciler::{Guest, Outcome, Request};
use oarlock::plugin::runtime::{self, Level};
use serde_json::{Value, json};

wit_bindgen::generate!({ path: "../../../wit", world: "plugin" });

/// Tests overwrite this in the binary with a manifest, or with one step to misbehave in describing.
static MANIFEST: [u8; 4096] = {
    let mut bytes = [b' '; 4096];
    bytes.split_at_mut(10).0.copy_from_slice(b"<manifest>");
    bytes
};

struct Puppet;

impl Guest for Puppet {
    fn manifest() -> Vec<u8> {
        let text = black_box(&MANIFEST);
        let mut manifest: Value = serde_json::from_slice(text).unwrap_or_default();
        if let Some(step) = manifest.as_object_mut().and_then(|manifest| manifest.remove("first")) {
            manifest["version"] = format!("1.0.0+{}", run(&step)["class"].as_str().unwrap_or("ok")).into();
        }
        manifest.to_string().into_bytes()
    }

    fn reconcile(request: Request) -> Outcome {
        let object: Value = request.object.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let annotations = &object["metadata"]["annotations"];
        let mut script: Vec<Value> =
            annotations["script"].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        // A step with a `version` is only for that one.
        let version = || serde_json::from_slice::<Value>(black_box(&MANIFEST)).unwrap_or_default()["version"].take();
        script.retain(|step| step["version"].is_null() || step["version"] == version());
        if let Some(step) = script.iter().find(|step| step["do"] == "return") {
            return Outcome::Terminal("x".repeat(calls::number(step, "bytes")));
        }
        let shown = || {
            let context: Value = serde_json::from_slice(&request.context).unwrap_or_default();
            json!({"ok": {"object": object, "selected": context["selected"]}})
        };
        let results: Vec<Value> =
            script.iter().map(|step| if step["do"] == "show-request" { shown() } else { run(step) }).collect();
        for (position, result) in results.iter().enumerate() {
            runtime::log(Level::Info, "step", json!([annotations["run"], position, result]).to_string().as_bytes());
        }
        runtime::log(Level::Info, "ran", annotations["run"].to_string().as_bytes());
        if let Some(message) = annotations["fail"].as_str() {
            return Outcome::Terminal(message.into());
        }
        // Also for an object that is gone, which has no script.
        if request.name.starts_with("again") { Outcome::Again(20) } else { Outcome::Done }
    }
}

export!(Puppet);

/// The result of the last of a step's `times`.
fn run(step: &Value) -> Value {
    (0..calls::number(step, "times").max(1))
        .map(|_| misbehave(step).unwrap_or_else(|| calls::call(step)))
        .fold(None, |_, answer| Some(answer))
        .unwrap_or_default()
}

fn misbehave(step: &Value) -> Option<Value> {
    use wasip2::clocks::monotonic_clock;
    let nanoseconds = calls::number(step, "milliseconds") as u64 * 1_000_000;
    match step["do"].as_str()? {
        "spin" => {
            let start = monotonic_clock::now();
            while nanoseconds == 0 || monotonic_clock::now() - start < nanoseconds {
                black_box(());
            }
        }
        "sleep" => monotonic_clock::subscribe_duration(nanoseconds).block(),
        "recurse" => return Some(json!(recurse(0))),
        "allocate" => drop(black_box(vec![1u8; calls::number(step, "bytes")])),
        "trap" => core::arch::wasm32::unreachable(),
        "print" => drop(wasip2::cli::stdout::get_stdout().blocking_write_and_flush(b"printed\n")),
        "draw" => {
            use wasip2::random::{insecure, insecure_seed::insecure_seed, random};
            let clocks = [runtime::now(), wasip2::clocks::wall_clock::now().nanoseconds.into(), monotonic_clock::now()];
            let bytes =
                [runtime::random_bytes(4).ok()?, random::get_random_bytes(4), insecure::get_insecure_random_bytes(4)];
            return Some(json!([
                clocks,
                bytes,
                random::get_random_u64(),
                insecure::get_insecure_random_u64(),
                insecure_seed()
            ]));
        }
        "look-around" => {
            use wasip2::sockets::{
                network::IpAddressFamily, tcp_create_socket::create_tcp_socket, udp_create_socket::create_udp_socket,
            };
            return Some(json!({
                "environment": wasip2::cli::environment::get_environment(),
                "arguments": wasip2::cli::environment::get_arguments(),
                "folders": wasip2::filesystem::preopens::get_directories().len(),
                "tcp": create_tcp_socket(IpAddressFamily::Ipv4).is_ok(),
                "udp": create_udp_socket(IpAddressFamily::Ipv4).is_ok(),
                "random": wasip2::random::random::get_random_bytes(4).len(),
            }));
        }
        _ => return None,
    }
    Some(Value::Null)
}

#[inline(never)]
fn recurse(depth: u64) -> u64 {
    // Through a pointer, so that it stays a call and uses no stack in linear memory.
    static NEXT: fn(u64) -> u64 = recurse;
    // SAFETY: it reads a valid, initialised static.
    let next = unsafe { (&raw const NEXT).read_volatile() };
    next(depth + 1) ^ depth
}
