//! Versions that crash, fail on one member or delete everything.

use super::*;

#[test]
fn a_bad_version_is_stopped_at_its_first_step_and_not_tried_again_until_the_spec_changes() -> Result<()> {
    let (world, [east, west]) = widget_world()?;
    let (hub, all) = (&world.hub, [&world.hub, &east, &west]);
    let releases = Releases::of_staged(
        &world,
        &["1.0.0", "2.0.0-crash", "2.0.0-west", "2.0.0-wipe", "2.0.0-conflict", "2.0.0-sweep"],
    )?;
    let mut host = world.start()?;
    world.register(&east, json!({})).and(world.register(&west, json!({"ring": "canary"})))?;
    releases.install("1.0.0")?;
    for site in all {
        site.add_widget("a", json!({"size": 1})).and_then(|_| site.until_seen("a", json!(1)))?;
    }
    let before = maps_on(&all)?;
    let rollout = json!({"steps": [{"members": ring("canary")}], "tolerate": {"deletes": 0}});

    for (version, reason, evidence) in [
        ("2.0.0-crash", "NewFailures", "only the new version would fail (crash)"),
        ("2.0.0-west", "NewFailures", "would fail (terminal): it cannot work in the west"),
        (
            "2.0.0-wipe",
            "TooManyDeletes",
            "only the new version would delete configmaps default/a on west. It was not sent",
        ),
    ] {
        let runs_of_old = || host.said(&["ran", r#""1.0.0""#, "west"]).len();
        let runs_before = runs_of_old();
        releases.apply(version, rollout.clone())?;
        releases
            .command(&["status", "--watch"])?
            .assert(1, &["RolledBack at step 1 of 2", evidence, "was rolled back"]);
        let status = releases.until_rolled_back(1, reason, "1.0.0")?;
        let first = &status["evidence"][0];
        assert_eq!([&first["cluster"], &first["key"]], ["west", "widgets.test.example.com default/a"]);
        assert!(text(&first["message"]).contains(evidence), "{status}");
        host.until("the old version to run the key again", || Ok((runs_of_old() > runs_before).then_some(())))?;
        assert_eq!(host.keys_run_by(version), set_of(&["west/a"]));
        assert_eq!(maps_on(&all)?, before);
    }
    assert_eq!(host.said(&["ran", "2.0.0-crash"]).len(), 3);
    assert!(west.proxy.requests(|seen| seen.method == "DELETE" && !seen.body.contains("dryRun")).is_empty());
    assert!(hub.until_event("staged", "RolledBack")?.contains("tolerate.newFailures (0)"));
    hub.kubectl(&["get", "plugins", "-n", SYSTEM], "")?.split_once("RolledBack   1").context("the columns")?;
    host.ask(&["status", "--check"])?.assert(1, &["Rollout of staged, 1.0.0 to 2.0.0-wipe", "rolled back: 1"]);
    host.until_metric("oarlock_rollout_step", &[r#"reason="TooManyDeletes""#], 1.0)?;

    // More reconciles than the history keeps of a key do not push the evidence out.
    for size in 2..14 {
        west.resize("a", size).and_then(|_| west.until_seen("a", json!(size)))?;
    }
    let explained = host.ask_json(&["explain", "widget/a", "--cluster=west"])?;
    let mut reconciles = explained["keys"][0]["reconciles"].as_array().into_iter().flatten();
    let kept = reconciles.find(|reconcile| reconcile["version"] == "2.0.0-wipe").context(explained.to_string())?;
    let recording = host.admin("GET", &format!("/api/v1/recordings/{}", kept["id"]), "localhost")?;
    world.write("wipe.json", recording.split_once("\r\n\r\n").context("no body")?.1.as_bytes())?;
    world.write("wipe.wasm", &sample("staged", "2.0.0-wipe")?)?;
    world.run(&["replay", "wipe.json", "wipe.wasm"])?.assert(0, &["Same writes"]);

    drop(host);
    host = world.start()?;
    west.resize("a", 20).and_then(|_| west.until_seen("a", json!(20)))?;
    let attempt = releases.until_rolled_back(1, "TooManyDeletes", "1.0.0")?["attempt"].take();
    assert!(host.said(&["2.0.0-wipe"]).is_empty());
    releases.apply("2.0.0-wipe", json!({"steps": [{"members": ring("canary")}], "tolerate": {"writes": 0}}))?;
    assert_ne!(releases.until_rolled_back(1, "TooManyWrites", "1.0.0")?["attempt"], attempt);

    // A shadow step catches a crash with no real run, and the last step catches what no canary has shown.
    releases.apply("2.0.0-crash", json!({"steps": [{"shadow": true}]}))?;
    releases.until_rolled_back(1, "NewFailures", "1.0.0")?;
    assert!(host.keys_run_by("2.0.0-crash").is_empty());
    // It deletes only once, after an ordinary write that has woken its key.
    west.set_map("bystander", 1)?;
    releases.apply(
        "2.0.0-sweep",
        json!({"steps": [{"members": ring("canary"), "hold": "1h"}], "tolerate": {"deletes": 0}}),
    )?;
    releases.until_step(1, "Holding").and_then(|_| west.resize("a", 21))?;
    releases.until_rolled_back(1, "TooManyDeletes", "1.0.0")?;
    assert!(west.get(&format!("{MAPS}/bystander"))?.is_object());
    releases.apply("2.0.0-conflict", json!({"steps": [{"members": ring("canary")}]}))?;
    releases.until_rolled_back(1, "NewFailures", "1.0.0")?;
    releases.apply("2.0.0-west", json!({"steps": []}))?;
    releases.until_rolled_back(1, "NewFailures", "1.0.0")?;
    releases.command(&["approve"])?.assert(1, &["has ended"]);
    releases.command(&["undo"])?.assert(0, &["Set spec.image to version 1.0.0"]);
    releases.until_version("1.0.0").and_then(|_| releases.until_step(1, "Undone"))?;
    host.until("the host to be well", || Ok((host.ask(&["status", "--check"])?.code == 0).then_some(())))?;

    // A key on which the old version fails too is no new failure, and a tolerated one is counted once.
    east.add_widget("hopeless", json!({"mode": "terminal"}))?;
    releases.apply("2.0.0-west", json!({"steps": [{"members": {}}], "tolerate": {"newFailures": 1}}))?;
    let status = releases.until_version("2.0.0-west")?;
    assert_eq!(json!([status["rollout"]["phase"], status["rollout"]["newFailures"]]), json!(["Complete", 1]));
    Ok(())
}

#[test]
fn a_member_that_is_down_neither_condemns_nor_excuses_a_fan_out() -> Result<()> {
    let (world, [east, west]) = widget_world()?;
    let releases = Releases::of_staged(&world, &["1.0.0", "2.0.0-late", "2.0.0-stamp"])?;
    let _host = world.start()?;
    world.register(&east, json!({})).and(world.register(&west, json!({})))?;
    releases.install("1.0.0")?;
    world.hub.add_widget("a", json!({"mode": "fan-out"})).and_then(|_| world.hub.until_seen("a", json!(0)))?;
    west.go_down();
    world.until_member("west", "Unreachable")?;

    releases.apply("2.0.0-late", json!({"steps": []}))?;
    releases.until_rolled_back(1, "NewFailures", "1.0.0")?;
    releases.apply("2.0.0-stamp", json!({"steps": [], "tolerate": {"writes": 0}}))?;
    releases.until_rolled_back(1, "TooManyWrites", "1.0.0")?;
    assert_eq!(east.get(&format!("{MAPS}/a"))?["data"]["flaw"], "");
    releases.apply("2.0.0-stamp", json!({"steps": [], "tolerate": {"writes": 1}}))?;
    let status = releases.until_version("2.0.0-stamp")?;
    assert_eq!([&status["rollout"]["writes"], &status["rollout"]["newFailures"]], [1, 0]);
    assert_eq!(east.get(&format!("{MAPS}/a"))?["data"]["flaw"], "stamp");
    Ok(())
}
