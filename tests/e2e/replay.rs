//! `oarlock replay`. Each test stops its host and its cluster first.

use std::fs;

use crate::support::puppet::*;
use crate::support::widgets::*;
use crate::support::*;

fn save(world: &World, host: &Host, object: &str, file: &str) -> Result<()> {
    host.ask(&["explain", object, &format!("--save={}", world.path(file).display())])?.assert(0, &["Saved reconcile"]);
    Ok(())
}

#[test]
fn a_replay_repeats_a_reconcile_and_shows_where_another_build_diverges() -> Result<()> {
    let (world, host) = running_sample()?;
    for (mode, outcome) in [("condition", "done"), ("sign", "done"), ("create-child", "done"), ("terminal", "terminal")]
    {
        world.hub.add_widget(mode, json!({"mode": mode}))?;
        host.until_outcome(&format!("widget/{mode}"), outcome)?;
        save(&world, &host, &format!("widget/{mode}"), mode)?;
    }
    host.kill()?;
    world.hub.stop();
    world.write("other.wasm", &sample("other", "2.0.0")?)?;
    let replay = |file: &str, plugin: &str| world.run(&["replay", file, plugin]);

    // Its write holds the time.
    replay("condition", "plugins/sample.wasm")?
        .assert(0, &["emit an Event", "lastTransitionTime", "Same writes and outcome as recorded: done"]);
    replay("create-child", "other.wasm")?
        .assert(0, &["Replayed with other 2.0.0", "(parent=create-child) -> 1: child-", "Same writes"]);
    replay("sign", "other.wasm")?
        .assert(1, &["Diverged:", "This build: patch widgets", "- seen: sample\n + seen: other"]);

    let edit = |file: &str, from: &str, to: &str| {
        let recorded = fs::read_to_string(world.path(file))?;
        assert!(recorded.contains(from), "{from} is not in {recorded}");
        world.write("edited", recorded.replace(from, to).as_bytes())?;
        replay("edited", "plugins/sample.wasm")
    };
    let mode = |mode: &str| format!(r#"\"mode\":\"{mode}\""#);
    edit("sign", &mode("sign"), &mode("terminal"))?
        .assert(1, &["Recorded: patch widgets", "no such write; it ended with terminal"]);
    edit("terminal", &mode("terminal"), &mode("panic"))?
        .assert(1, &["Recorded: terminal: this cannot work", "This build: crash", "too large"]);
    edit("terminal", &mode("terminal"), &mode("settings"))?
        .assert(1, &["no such call here", "This build: read the settings"]);
    edit("sign", "\n", "\r\n")?.assert(0, &["Same writes"]);
    edit("sign", "{\n  \"oarlockRecording", "\u{feff}{\"oarlockRecording")?.assert(0, &["Same writes"]);
    edit("sign", "\"oarlockRecording\": 1", "\"oarlockRecording\": 2")?.assert(2, &["edited", "format 2", "upgrade"]);
    edit("sign", "\"result\"", "")?.assert(2, &["edited", "not a whole recording"]);
    replay("other.wasm", "sign")?.assert(2, &["other.wasm", "name the recording first"]);
    replay("sign", "sign")?.assert(2, &["not WebAssembly"]);
    Ok(())
}

#[test]
fn a_replay_gets_the_same_times_and_random_bytes_from_wasi_too_and_stops_where_the_host_did() -> Result<()> {
    let (world, []) = tenant_world([])?;
    world.configure(team(json!({"limits": {"hostCalls": 40, "memory": "8Mi"}})))?;
    let host = world.start()?;
    host.until_said(&["plugin loaded"])?;
    let run = world.begin(&host, "puppet", &[json!({"do": "draw"}), json!({"do": "draw"})])?;
    let drawn = run.results()?;
    assert_ne!(drawn[0], drawn[1]);
    save(&world, &host, &format!("cm/{}", run.name), "drawn")?;
    let stops = [
        ("hostCalls", json!({"do": "runtime.now", "times": 50})),
        ("memory", json!({"do": "allocate", "bytes": 9 << 20})),
    ];
    for (limit, step) in &stops {
        let run = world.begin(&host, "puppet", std::slice::from_ref(step))?;
        assert_stopped(run.results(), limit);
        save(&world, &host, &format!("cm/{}", run.name), limit)?;
    }
    host.kill()?;
    world.hub.stop();
    world
        .run(&["replay", "drawn", TEAM_FILE])?
        .assert(0, &[&drawn[0].to_string(), &drawn[1].to_string(), "Same writes"]);
    for (limit, _) in stops {
        world.run(&["replay", limit, TEAM_FILE])?.assert(0, &["as recorded: crash", limit]);
    }
    Ok(())
}

/// Every format that a release has written stays here, unchanged.
#[test]
fn recordings_of_every_format_still_replay() -> Result<()> {
    let (mut replay, plugin) = (oarlock(), tempfile::NamedTempFile::new()?);
    fs::write(&plugin, puppet(&manifest("puppet", &[]))?)?;
    replay.current_dir(repository()).args(["replay", "tests/recordings/format-1.json"]).arg(plugin.path());
    commands::Printed::of(&mut replay)?
        .assert(0, &["get configmaps", "-> 2: ", "create configmaps", "-> NotGranted", "emit an Event", "Same writes"]);
    Ok(())
}
