//! `oarlock status`, and the address that it asks.

use std::net::TcpListener;

use oarlock_localfleet::Process;

use crate::support::commands::Printed;
use crate::support::widgets::*;
use crate::support::*;

#[test]
fn status_shows_each_plugin_on_each_cluster_and_the_refused_files() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    world.write("plugins/notes.wasm", b"no plugin")?;
    world.write("plugins/idle.wasm", &sample("idle", "0.1.0")?)?;
    world.configure(json!({"plugins": {"idle": {"paused": true}}}))?;
    let host = world.start()?;
    world.register(&east, json!({}))?;
    let gate = world.hub.hold(|seen| seen.path.ends_with("/slow/status"));
    world.hub.add_widget("broken", json!({"mode": "say", "target": "no\u{1b}[2J\ngood"}))?;
    world.hub.add_widget("slow", json!({"mode": "echo"}))?;

    let status = host.until_json(&["status"], |status| {
        let cells = &status["plugins"][1]["clusters"];
        cells[0]["failing"] == 1
            && cells[0]["oldestQueuedSeconds"].as_f64() > Some(0.5)
            && cells[1]["sync"] == "KindMissing"
    })?;
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(sample("sample", "1.0.0")?));
    assert_eq!((&status["plugins"][1]["digest"], &status["shards"]), (&json!(digest), &Value::Null));
    host.ask(&["status"])?.assert(
        0,
        &[
            "PLUGIN VERSION DIGEST CLUSTER SYNC QUEUED OLDEST FAILING LAST ERROR\nidle 0.1.0",
            "Paused",
            &format!("sample 1.0.0 {} (hub) Synced 1 ", &digest[..12]),
            r"s 1 widgets.test.example.com default/broken: no\u{1b}[2J\ngood",
            "east KindMissing 0 - 0 cluster east does not serve widgets",
            "Refused: plugins/notes.wasm\n it is not WebAssembly",
        ],
    );

    gate.cancel();
    world.hub.patch(&widget("broken"), &json!({"spec": {"mode": "echo"}}))?;
    std::fs::remove_file(world.path("plugins/notes.wasm"))?;
    world.write("plugins/sample.wasm", b"")?;
    east.go_down();
    host.until_json(&["status"], |status| {
        let hub = &status["plugins"][1]["clusters"][0];
        let is_well = hub["failing"] == 0 && hub["queued"] == 0 && hub["lastError"].is_null();
        is_well && status["refused"][0]["file"] == "plugins/sample.wasm" && status["clusters"][1]["ready"] == false
    })?;
    host.ask(&["status"])?.assert(
        0,
        &["CLUSTER NOT READY", "east Unreachable", "Refused: plugins/sample.wasm (sample 1.0.0 still runs)"],
    );
    Ok(())
}

#[test]
fn a_replica_says_which_shards_it_holds() -> Result<()> {
    let (world, []) = sample_world([])?;
    world.hub.add_widget("a", json!({"mode": "echo"}))?;
    let replicas = [world.start_replica(&["--shards=2"])?, world.start_replica(&["--shards=2"])?];
    let held = |replica: &Replica| Ok(replica.ask_json(&["status"])?["shards"]["held"].to_string());
    until("one shard each", || {
        let mut all = replicas.iter().map(held).collect::<Result<Vec<_>>>()?;
        all.sort();
        Ok((all == ["[0]", "[1]"]).then_some(()))
    })?;
    replicas[0].ask(&["status"])?.assert(0, &["Of 2 shards this replica holds: "]);
    let states = replicas.iter().map(|replica| replica.ask(&["explain", "widget/a"])).collect::<Result<Vec<_>>>()?;
    assert_eq!(states.iter().filter(|printed| printed.text.contains("which this replica does not hold")).count(), 1);
    Ok(())
}

#[test]
fn the_admin_address_is_read_only_refuses_foreign_hosts_and_is_apart_from_the_probes() -> Result<()> {
    let (world, host) = running_sample()?;
    for path in ["/", "/app.js", "/api/v1/status", "/api/v1/keys", "/api/v1/explain"] {
        let reply = host.admin("GET", path, "localhost:1234")?;
        assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("default-src 'none'"), "{path}: {reply:.200}");
        assert!(host.admin("GET", path, "rebound.example:9091")?.starts_with("HTTP/1.1 403"), "{path}");
        assert!(host.admin("POST", path, "localhost")?.starts_with("HTTP/1.1 405"), "{path}");
        assert_eq!(host.probe(path)?.0, 404, "{path}");
    }
    for path in ["/api/v1/recordings/x", "/api/v1/keys?klind=a"] {
        assert!(host.admin("GET", path, "localhost")?.starts_with("HTTP/1.1 400"), "{path}");
    }

    let taken = format!("--admin-address={}", host.admin_address());
    Printed::of(world.command().args(["--metrics-port=0", &taken]))?
        .assert(1, &["cannot listen", "--admin-address", "in use"]);
    host.kill()?;
    host.ask(&["status"])?.assert(1, &["no host answers", "port-forward"]);

    // If something else has the port, the host meets the same.
    let _default = TcpListener::bind("127.0.0.1:9091");
    let second = Process::start(world.command().arg("--metrics-port=0"), &world.path("second.log"))?;
    until("a host to start without the default address", || {
        let log = std::fs::read_to_string(&second.log)?;
        Ok((log.contains("running without a dashboard") && log.contains("\"ready\"")).then_some(()))
    })
}
