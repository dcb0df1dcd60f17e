//! Plugins fail alone: each limit, obeyed and exceeded.

use std::fs;

use crate::support::puppet::*;
use crate::support::widgets::*;
use crate::support::*;

fn limit(world: &World, host: &Host, limits: Value) -> Result<()> {
    world.reconfigure(host, team(json!({"limits": limits})))
}

fn times(function: &str, count: u32, more: Value) -> Value {
    step(function, merged(json!({"times": count}), more))
}

fn creates(count: u32) -> Value {
    times("objects.create", count, json!({"body": {"metadata": {"generateName": "made-"}}}))
}

fn deletes(count: u32) -> Value {
    times("objects.delete", count, json!({"name": "missing"}))
}

#[test]
fn each_limit_of_a_reconcile_is_obeyed_and_exceeded() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let host = &world.start()?;
    let (for_ms, of_bytes) = (
        |what, count: u32| json!({"do": what, "milliseconds": count}),
        |what, count: u32| json!({"do": what, "bytes": count}),
    );
    let cases = [
        ("cpu", json!("500ms"), for_ms("spin", 20), for_ms("spin", 0)),
        // Waiting costs no CPU.
        ("cpu", json!("500ms"), for_ms("sleep", 1000), times("spin", 100_000, json!({"milliseconds": 1}))),
        ("wallTime", json!("3s"), for_ms("sleep", 20), for_ms("sleep", 3_600_000)),
        ("memory", json!("16Mi"), of_bytes("allocate", 12 << 20), of_bytes("allocate", 17 << 20)),
        ("hostCalls", json!(50), times("runtime.now", 48, json!({})), times("runtime.now", 49, json!({}))),
        (
            "hostCallBytes",
            json!("100k"),
            of_bytes("runtime.random-bytes", 60_000),
            times("runtime.random-bytes", 2, json!({"bytes": 60_000})),
        ),
        ("writes", json!(3), creates(3), creates(4)),
        ("deletes", json!(3), deletes(3), deletes(4)),
        (
            "logBytes",
            json!("10k"),
            times("runtime.log", 5, json!({"bytes": 1000})),
            times("runtime.log", 1_000_000, json!({"bytes": 1000})),
        ),
    ];
    for (name, value, obeying, exceeding) in cases {
        limit(&world, host, json!({name: value}))?;
        let results = world.play(host, &[obeying]).context(name)?;
        let [result] = &results[..] else { panic!("{name}: {results:?}") };
        // A refusal would also let the script end. Only the server can say that what is deleted is missing.
        assert_eq!(result["class"], json!((name == "deletes").then_some("NotFound")), "{name}: {result}");
        assert_stopped(
            world.play(host, &[exceeding]),
            &format!("the limit `{name}` ({})", value.to_string().replace('"', "")),
        );
    }

    limit(&world, host, json!({"wallTime": "3s"}))?;
    let _never_opened = world.hub.hold(|seen| seen.path.ends_with("/gate"));
    assert_stopped(
        world.play(host, &[step("objects.get", json!({"name": "gate", "options": {"live": true}}))]),
        "`wallTime`",
    );
    Ok(())
}

#[test]
fn the_rates_of_a_tenant_are_obeyed_and_exceeded() -> Result<()> {
    let (world, []) = tenant_world([])?;
    world.configure(team(json!({"limits": {"writesPerSecond": 1, "deletesPerMinute": 2}})))?;
    let host = &world.start()?;
    world.play(host, &[creates(1)])?;
    assert!(host.said(&["writesPerSecond"]).is_empty());
    assert!(world.play(host, &[creates(4)])?[0]["ok"].is_object(), "writes are delayed, not refused");
    let writes = world.hub.writes("configmaps");
    assert!((writes[4].at - writes[1].at).as_secs() >= 2);
    host.until_said(&["writes are being delayed", "`writesPerSecond` (1)"])?;

    assert_eq!(world.play(host, &[deletes(2)])?[0]["class"], "NotFound");
    let refused = world.play(host, &[deletes(2)])?.remove(0);
    assert!(
        refused["class"] == "Exhausted" && text(&refused["message"]).contains("`deletesPerMinute` (2)"),
        "{refused}"
    );

    limit(&world, host, json!({"logBytesPerSecond": "10k"}))?;
    world.play(host, &[step("runtime.log", json!({"name": "kept", "bytes": 1000}))])?;
    assert_eq!((host.said(&["keptx"]).len(), host.said(&["logBytesPerSecond"]).len()), (1, 0));
    world.play(host, &[times("runtime.log", 50, json!({"name": "flood", "bytes": 1000}))])?;
    host.until_said(&["log lines are being dropped", "`logBytesPerSecond` (10k)"])?;
    assert!(host.said(&["floodx"]).len() < 50);
    Ok(())
}

#[test]
fn the_watches_of_a_tenant_are_limited_in_number_and_size() -> Result<()> {
    let (world, []) = tenant_world([])?;
    world.configure(team(json!({"limits": {"watches": 4, "cachedBytes": "100k"}})))?;
    let (hub, host) = (&world.hub, &world.start()?);
    let read =
        |name: &str| step("objects.get", json!({"resource": "secrets", "name": name, "options": {"fields": ["type"]}}));
    for (name, bytes) in [("small", 30_000), ("large", 90_000)] {
        hub.store_kubeconfig("team-a", name, &"x".repeat(bytes))?;
    }
    // The ConfigMaps that it reconciles take the first watch.
    let results = world.play(host, &["small", "large", "absent", "fifth"].map(read))?;
    assert_eq!((&results[0]["ok"]["type"], &results[2]), (&json!("Opaque"), &json!({"ok": null})), "{results:?}");
    assert!(text(&results[1]["message"]).contains("`cachedBytes` (100k)"), "{results:?}");
    assert!(text(&results[3]["message"]).contains("`watches` (4)"), "{results:?}");
    // What the host remembers of reads is bounded too.
    assert_stopped(world.play(host, &[merged(read("small"), json!({"times": 1000}))]), "`cachedBytes`");

    limit(&world, host, json!({"watches": 4, "cachedBytes": "1M"}))?;
    host.until_metric("oarlock_watches", &[], OWN_WATCHES + 1.0)?;
    let results = world.play(host, &["large", "fifth"].map(read))?;
    assert!(
        results.iter().all(|result| result["class"].is_null()),
        "stopped watches give their quota back: {results:?}"
    );
    Ok(())
}

#[test]
fn the_files_of_a_tenant_are_limited_in_number_size_and_cost() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let host = &world.start()?;
    host.until_said(&["plugin loaded", "team-a/puppet"])?;
    let size = built("target/plugins/puppet.wasm")?.len();
    let cases = [
        ("files", json!(1), json!(2)),
        ("fileSize", json!(size - 1), json!(size)),
        ("compileTime", json!("1ms"), json!("60s")),
        ("compileMemory", json!("1Mi"), json!("512Mi")),
    ];
    for (name, too_low, enough) in cases {
        let plugin = name.to_lowercase();
        limit(&world, host, json!({name: too_low}))?;
        world.write(&format!("tenants/team-a/{plugin}.wasm"), &puppet(&manifest(&plugin, &[]))?)?;
        host.until_said(&[&format!("{plugin}.wasm"), &format!("the limit `{name}`")])?;
        assert!(host.said(&["plugin loaded", &plugin]).is_empty() && world.play(host, &[]).is_ok(), "{name}");
        limit(&world, host, json!({name: enough}))?;
        host.until_said(&["plugin loaded", &format!("team-a/{plugin}")])?;
    }
    Ok(())
}

#[test]
fn misbehaving_plugins_are_stopped_with_their_cause_and_others_go_on() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let host = &world.start()?;
    for (script, cause) in [
        (json!({"do": "recurse"}), "call stack overflowed"),
        (json!({"do": "trap"}), "unreachable"),
        (json!({"do": "return", "bytes": 50_000_000}), "more than 8 MiB at once"),
        (step("runtime.log", json!({"bytes": 50_000_000})), "more than 8 MiB at once"),
    ] {
        assert_stopped(world.play(host, &[script]), cause);
        world.play(host, &[])?;
    }
    assert!(
        format!("{:#}", world.play(host, &[json!({"do": "return", "bytes": 1_000_000})]).unwrap_err()).len() < 5000
    );

    world.reconfigure(host, team(json!({"limits": {"wallTime": "2s", "cpu": "300ms"}})))?;
    for (name, first, cause) in [
        ("spinner", json!({"do": "spin"}), "`cpu`"),
        ("sleeper", json!({"do": "sleep", "milliseconds": 3_600_000}), "`wallTime`"),
    ] {
        world.write(
            &format!("tenants/team-a/{name}.wasm"),
            &puppet(&merged(manifest(name, &[]), json!({"first": first})))?,
        )?;
        host.until_said(&[&format!("{name}.wasm"), "failed while describing itself", cause])?;
        // Or the new limits below would have it tried again, at length.
        std::fs::remove_file(world.path(&format!("tenants/team-a/{name}.wasm")))?;
    }

    let forged = json!({"name": "a\n{\"level\":\"ERROR\"}", "body": {"plugin": "other"}});
    let results =
        world.play(host, &[json!({"do": "look-around"}), json!({"do": "print"}), step("runtime.log", forged)])?;
    assert_eq!(
        results[0],
        json!({"environment": [], "arguments": ["plugin"], "folders": 0, "tcp": false, "udp": false, "random": 4})
    );
    assert_eq!(host.until_said(&["printed"])?["plugin"], "team-a/puppet");
    assert!(host.lines(|line| !line["timestamp"].is_string() || line["plugin"] == "other").is_empty());

    assert!(host.said(&["keeps crashing"]).is_empty());
    let crashing = world.begin(host, "puppet", &[json!({"do": "trap"})])?;
    host.until_said(&["plugin keeps crashing; backing off", "team-a/puppet", "unreachable"])?;
    assert_stopped(crashing.finish(), "unreachable");
    Ok(())
}

#[test]
fn a_stuck_tenant_or_plugin_holds_only_its_own_workers() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let mut config =
        merged(team(json!({"limits": {"concurrency": 2, "wallTime": "10m"}})), json!({"requestTimeout": "10m"}));
    (config["workers"], config["limits"]) = (json!({"total": 8, "hub": 4}), json!({"wallTime": "10m", "cpu": "10m"}));
    config["tenants"]["team-b"] = merged(config["tenants"]["team-a"].clone(), json!({"directory": "tenants/team-b"}));
    world.configure(config)?;
    for (file, name) in [
        ("tenants/team-a/second.wasm", "second"),
        ("tenants/team-b/b.wasm", "b"),
        ("plugins/spinner.wasm", "spinner"),
        ("plugins/good.wasm", "good"),
    ] {
        world.write(file, &puppet(&manifest(name, &[all_verbs("configmaps")]))?)?;
    }
    let (hub, host, is_gate) = (&world.hub, &world.start()?, |seen: &Seen| seen.path.ends_with("/gate"));
    host.until_metric("oarlock_plugin_info", &[], 5.0)?;
    let (gate, wait) = (hub.hold(is_gate), [step("objects.get", json!({"name": "gate", "options": {"live": true}}))]);
    let stuck = ["puppet", "second"]
        .repeat(5)
        .into_iter()
        .map(|plugin| world.begin(host, plugin, &wait))
        .collect::<Result<Vec<_>>>()?;
    for _ in 0..10 {
        world.begin(host, "spinner", &[json!({"do": "spin"})])?;
    }
    host.until_metric("oarlock_queue_depth", &[], 20.0)?;

    for plugin in ["b", "good"] {
        assert_eq!(world.begin(host, plugin, &[json!({"do": "runtime.now"})])?.finish()?.len(), 1);
    }
    assert_eq!(hub.proxy.requests(is_gate).len(), 2, "the tenant's plugins share its concurrency");
    gate.cancel();
    stuck.into_iter().try_for_each(|run| run.finish().map(drop))
}

#[test]
fn a_thousand_loads_and_unloads_leave_memory_watches_and_sockets_flat() -> Result<()> {
    let (world, []) = sample_world([])?;
    let (hub, host) = (&world.hub, world.start()?);
    hub.add_widget("w", json!({"mode": "apply", "target": "m"}))?;
    // As many as the compile cache keeps spare, so that the time goes into loading.
    let versions = (0..8).map(|number| sample(&format!("p{number}"), "1.0.0")).collect::<Result<Vec<_>>>()?;
    let process = |file: &str| format!("/proc/{}/{file}", host.id());
    let measure = || {
        let mappings = fs::read_to_string(process("maps"))?.matches(".cwasm").count();
        let watches = host.metric("oarlock_watches", &[])? as usize;
        anyhow::Ok([host.memory()?, fs::read_dir(process("fd"))?.count(), mappings, watches])
    };
    let mut early = [usize::MAX; 4];
    for round in 0..1000 / versions.len() {
        let files = (0..versions.len()).map(|number| format!("plugins/p{number}.wasm"));
        files.clone().zip(&versions).try_for_each(|(file, bytes)| world.write(&file, bytes))?;
        let reconciles =
            |plugin: usize| host.metric("oarlock_reconciles_total", &[&format!(r#""p{plugin}""#)]).unwrap_or_default();
        host.until("each to reconcile", || {
            Ok((0..versions.len()).all(|plugin| reconciles(plugin) > 0.0).then_some(()))
        })?;
        files.into_iter().try_for_each(|file| fs::remove_file(world.path(&file)))?;
        host.until("them to go", || {
            Ok((host.metric("oarlock_plugin_info", &[])? == 1.0
                && reconciles(0) + reconciles(versions.len() - 1) == 0.0)
                .then_some(()))
        })?;
        // The least of several rounds, because a round may end while the host is still dropping its plugins.
        if (15..35).contains(&round) {
            let now = measure()?;
            early = [0, 1, 2, 3].map(|column| early[column].min(now[column]));
        }
    }
    let is_flat =
        |late: [usize; 4]| late[0] < early[0] + 8 * 1024 && (1..4).all(|column| late[column] <= early[column]);
    host.until("all to be given back", || Ok(is_flat(measure()?).then_some(())))
        .with_context(|| format!("kB, files, mappings, watches: {early:?} {:?}", measure()))?;
    assert_eq!(hub.proxy.requests(|seen| seen.is_list() && seen.path.ends_with("widgets")).len(), 1);
    Ok(())
}

#[test]
fn a_tenant_that_computes_for_long_moves_to_idle_cores() -> Result<()> {
    const SCHED_IDLE: &str = "5";
    let (world, []) = tenant_world([])?;
    let host = world.start()?;
    host.until_said(&["plugin loaded"])?;
    let has_idle_threads = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", host.id())).into_iter().flatten().flatten();
        let mut stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
        stats.any(|stat| stat.rsplit(") ").next().and_then(|fields| fields.split(' ').nth(38)) == Some(SCHED_IDLE))
    };
    assert!(!has_idle_threads());
    let script = [json!({"do": "spin", "milliseconds": 300}), step("objects.get", json!({"name": "none"}))];
    assert_eq!(world.play(&host, &script)?[1], json!({"ok": null}));
    assert!(has_idle_threads());
    Ok(())
}
