//! A sound version on its way through each kind of step.

use jiff::Timestamp;

use super::*;

const NEW: &str = "2.0.0-stamp";
const PASSWORD: &str = "hunter2";

#[test]
fn each_step_adds_its_keys_and_waits_for_what_it_needs() -> Result<()> {
    let (world, [east, west]) = widget_world()?;
    let (hub, all) = (&world.hub, [&world.hub, &east, &west]);
    let releases = Releases::of_staged(&world, &["1.0.0", NEW])?;
    let host = world.start()?;
    world.register(&east, json!({})).and(world.register(&west, json!({})))?;
    releases.install("1.0.0")?;
    let secret = json!({"metadata": {"name": "login"}, "stringData": {"password": PASSWORD}});
    hub.create("/api/v1/namespaces/default/secrets", &secret)?;
    for (site, name, spec) in [
        (hub, "tied", json!({"cluster": "east"})),
        (hub, "careful", json!({"mode": "secret", "target": "login"})),
        (hub, "dev", json!({})),
        (&east, "a", json!({})),
        (&west, "a", json!({})),
        (&west, "b", json!({})),
        (&west, "c", json!({})),
    ] {
        site.add_widget(name, spec).and_then(|_| site.until_seen(name, json!(0)))?;
    }
    let rollout = |shadow_hold: &str, canary_hold: &str| {
        let steps = json!([
            {"shadow": true, "hold": shadow_hold},
            {"members": ring("canary"), "hold": canary_hold},
            {"objects": {"matchLabels": {"tier": "dev"}}},
            {"approve": true},
            {"percent": 50, "hold": "1h"},
        ]);
        json!({"steps": steps, "tolerate": {"deletes": 0, "writes": 100}})
    };
    refuses_mistakes(&releases)?;

    let before = maps_on(&all)?;
    let real_runs = host.said(&["ran"]).len();
    releases.apply(NEW, rollout("1h", "1h"))?;
    let status = releases.until_step(1, "Holding")?;
    assert_eq!(json!([status["phase"], status["differing"], status["writes"]]), json!(["Progressing", 7, 0]));
    assert_eq!((maps_on(&all)?, host.said(&["ran"]).len()), (before, real_runs));
    let printed = releases.command(&["status"])?;
    printed.assert(0, &[
        "1.0.0 to 2.0.0-stamp: Progressing at step 1 of 6: holding until",
        "shadow 1h Holding, 7 of 7 keys done",
        "default/careful on (hub)\n only the new version would apply configmaps default/careful on (hub): data.password, data.stamp\n",
        "default/dev on (hub)\n only the new version would apply configmaps default/dev on (hub): data.stamp (none) -> \"new\"\n",
    ]);
    world.write("new.wasm", &sample("staged", NEW)?)?;
    let diff = world.diff("new.wasm", &[])?;
    diff.assert(1, &["apply configmaps default/careful on (hub)\n data.password\n data.stamp\n", "withheld"]);
    let explained = host.ask(&["explain", "widget/careful"])?;
    explained.assert(0, &["by version 2.0.0-stamp", "It was a dry run"]);
    let shown = [printed.text, diff.text, explained.text, hub.get(&releases.plugin.path())?.to_string()];
    assert!(shown.iter().all(|shown| !shown.contains(PASSWORD)) && host.said(&[PASSWORD]).is_empty());
    west.resize("a", 1).and_then(|_| west.until_seen("a", json!(1)))?;
    releases.plugin.until_state("RollingOut", &["version 1.0.0 runs, and 2.0.0-stamp is being rolled out"])?;

    releases.apply(NEW, rollout("0s", "1h"))?;
    assert!(text(&releases.until_step(2, "NoKeys")?["message"]).contains("selects no key"));
    east.go_down();
    world.until_member("east", "Unreachable")?;
    hub.patch(&format!("{MEMBERS}/east"), &json!({"metadata": {"labels": {"ring": "canary"}}}))?;
    assert!(text(&releases.until_step(2, "Unreachable")?["message"]).contains("member east"));
    east.proxy.pass_all();
    let held_from: Timestamp = text(&releases.until_step(2, "Holding")?["holdStartedAt"]).parse()?;
    releases.apply(NEW, rollout("0s", "2s"))?;
    releases.until_step(3, "NoKeys")?;
    assert!(Timestamp::now().duration_since(held_from).as_secs() >= 2);
    assert_eq!(host.keys_run_by(NEW), set_of(&["(hub)/tied", "east/a"]));
    host.until_json(&["status"], |status| {
        let versions = |cell: usize| status["plugins"][0]["clusters"][cell]["versions"].clone();
        [0, 1, 2].map(versions)
            == [json!({"old": 2, "new": 1}), json!({"old": 0, "new": 1}), json!({"old": 3, "new": 0})]
    })?;

    releases.command(&["pause"])?.assert(0, &["Paused version 2.0.0-stamp at step 3"]);
    releases.until_step(3, "Paused")?;
    hub.patch(&widget("dev"), &json!({"metadata": {"labels": {"tier": "dev"}}}))?;
    let status = releases.plugin.until(|plugin| plugin["status"]["rollout"]["keys"]["done"] == 1)?;
    assert_eq!(json!([status["rollout"]["phase"], status["rollout"]["step"]]), json!(["Paused", 3]));
    releases.command(&["approve"])?.assert(1, &["does not wait for a person"]);
    releases.command(&["resume"])?.assert(0, &["Resumed"]);
    assert_eq!(releases.until_step(4, "AwaitingApproval")?["writes"], 3);
    let canaries = host.keys_run_by(NEW);
    assert_eq!(canaries, set_of(&["(hub)/dev", "(hub)/tied", "east/a"]));

    let approval = format!("oarlock.dev/rollout-approve={}/4", releases.digests[NEW]);
    hub.kubectl(&["annotate", "plugin/staged", "-n", SYSTEM, &approval], "")?;
    assert_eq!(releases.until_step(5, "Holding")?["keys"], json!({"selected": 4, "done": 4}));
    assert!((4..7).contains(&host.keys_run_by(NEW).len()), "{:?}", host.keys_run_by(NEW));
    releases.command(&["abort"])?.assert(0, &["Aborted"]);
    releases.until_rolled_back(5, "Aborted", "1.0.0")?;
    east.until(&format!("{MAPS}/a"), |map| map["data"] == json!({"size": "0"}))?;

    completes_beside_a_dead_member_and_is_undone(&world, &west, &releases, &host)
}

fn refuses_mistakes(releases: &Releases) -> Result<()> {
    for (step, part) in [(json!({"shadow": true, "percent": 5}), "one of shadow"), (json!({"hold": "5"}), "hold")] {
        let error = format!("{:#}", releases.apply(NEW, json!({"steps": [step]})).expect_err(part));
        assert!(error.contains("steps[0]") && error.contains(part), "{error}");
    }
    releases.apply(NEW, json!({"steps": [{"objects": {"matchLabels": {"a b": "c"}}}]}))?;
    releases
        .command(&["status", "--watch"])?
        .assert(1, &["Version 1.0.0 still runs", "step 1 of the rollout", "refused"]);
    Ok(())
}

fn completes_beside_a_dead_member_and_is_undone(
    world: &World,
    west: &Site,
    releases: &Releases,
    host: &Host,
) -> Result<()> {
    west.go_down();
    world.until_member("west", "Unreachable")?;
    releases.apply(NEW, json!({"steps": [{"members": {}}, {"hold": "1s"}]}))?;
    for step in [1, 2] {
        releases.until_step(step, "Unreachable")?;
        releases.command(&["approve"])?.assert(0, &[&format!("Approved step {step}")]);
    }
    releases.command(&["status", "--watch"])?.assert(0, &["version 2.0.0-stamp runs", "all remaining keys - passed"]);
    assert_eq!(releases.until_version(NEW)?["digest"], *releases.digests[NEW]);
    assert!(world.hub.until_event("staged", "RolloutComplete")?.contains(NEW));
    west.proxy.pass_all();
    west.until(&format!("{MAPS}/b"), |map| map["data"]["stamp"] == "new")?;
    host.until("every key to run", || Ok((host.keys_run_by(NEW).len() == 7).then_some(())))?;

    // Through its steps, it would wait for this member.
    west.go_down();
    releases.command(&["abort"])?.assert(1, &["`oarlock rollout undo` goes back to 1.0.0"]);
    releases.command(&["undo"])?.assert(0, &["Set spec.image"]);
    releases.until_version("1.0.0").and_then(|_| releases.until_step(3, "Undone"))?;
    releases.command(&["undo"])?.assert(1, &["undone already"]);
    world.hub.until(&format!("{MAPS}/dev"), |map| map["data"] == json!({"size": "0"})).map(drop)
}
