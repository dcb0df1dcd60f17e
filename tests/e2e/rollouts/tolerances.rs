//! Each way of changing something counts, over all replicas, and what would exceed a tolerance is never sent.

use super::*;
use crate::support::charts::Helm;
use crate::support::endpoint::MockApi;
use crate::support::puppet::*;

const KEYS: usize = 8;

/// A step that only the new version takes.
fn only_new(function: &str, more: Value) -> Value {
    merged(step(function, more), json!({"version": "2.0.0"}))
}

/// Gives each key this script, with its own name in place of `KEY`.
fn set_scripts(world: &World, keys: usize, script: &[Value]) -> Result<()> {
    for name in (0..KEYS).map(|number| format!("key-{number}")) {
        let script = json!(if name < format!("key-{keys}") { script } else { &[] }).to_string().replace("KEY", &name);
        let metadata = json!({"name": name, "labels": {"puppet": "puppet"}, "annotations": {"script": script}});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        world.hub.server_side_apply(&format!("{TEAM_MAPS}/{name}?fieldManager=test"), &map)?;
    }
    Ok(())
}

#[test]
fn batches_collections_requests_and_helm_count_over_all_replicas() -> Result<()> {
    let (world, [east]) = World::with(["east"])?;
    let (hub, api) = (&world.hub, MockApi::echo()?);
    hub.create_namespace("team-a")?;
    world.prepare_helm(Helm::Four)?;
    let mut releases = Releases::start(&world, world.plugin(SYSTEM, "puppet"))?;
    let helm = json!({"clusters": {"members": ""}, "charts": {"agent": {"url": "http://127.0.0.1:1/{version}"}}});
    for version in ["1.0.0", "2.0.0"] {
        let more = json!({"version": version, "http": true, "helm": helm});
        releases.push(version, &puppet(&merged(manifest("puppet", &[rule("configmaps", &["*"])]), more))?)?;
    }
    let more = json!({"endpoints": {"api": {"url": api.url}}, "plugins": {"puppet": {"endpoints": ["api"]}}, "helm": {"program": "./helm"}});
    world.configure(merged(releases.configuration(), more))?;
    let replicas = [world.start_replica(&["--shards=4"])?, world.start_replica(&["--shards=4"])?];
    until("the shards to be shared", || Ok((replicas[0].shards()? == 2 && replicas[1].shards()? == 2).then_some(())))?;
    world.register(&east, json!({}))?;
    releases.install("1.0.0")?;
    let made = || hub.list(&format!("{TEAM_MAPS}?labelSelector=made")).map(|maps| maps.len());
    let try_out = |keys: usize, script: &[Value], tolerate: Value, reason: &str| {
        set_scripts(&world, keys, script)?;
        // A new `hold` makes it a change of `spec`.
        let steps = json!([{"objects": {}, "hold": format!("{}h", 1 + unique() % 700)}]);
        releases.apply("2.0.0", json!({"steps": steps, "tolerate": tolerate}))?;
        if reason == "Holding" {
            releases.until_step(1, reason)
        } else {
            releases.until_rolled_back(1, reason, "1.0.0")
        }
    };

    // No replica has so many keys that it would exceed the tolerance alone.
    let body = json!({"metadata": {"name": "KEY-#", "labels": {"made": ""}}});
    let creates =
        merged(batch([step("objects.create", json!({"body": body, "times": 3}))]), json!({"version": "2.0.0"}));
    let status = try_out(KEYS, &[creates], json!({"writes": 3 * KEYS - 1}), "TooManyWrites")?;
    assert_eq!(status["writes"], 3 * KEYS - 1);
    assert!(
        replicas.iter().all(|replica| replica.metric("oarlock_writes_total", &[]).is_ok_and(|writes| writes > 0.0))
    );
    replicas.iter().try_for_each(|replica| replica.until_idle())?;
    let created = made()?;
    assert!((4..3 * KEYS).contains(&created), "{created}");

    let delete_all = only_new("objects.delete-collection", json!({"options": {"labelSelector": "made"}}));
    let status = try_out(1, &[delete_all], json!({"deletes": 2}), "TooManyDeletes")?;
    replicas.iter().try_for_each(|replica| replica.until_idle())?;
    assert!(status["deletes"] == 2 && (created - 2..=created).contains(&made()?), "{status}");

    let request =
        |method: &str, path: &str| json!({"options": {"method": method, "url": format!("{}/{path}", api.url)}});
    let ordinary = step("http.send", merged(request("POST", "ordinary"), json!({"body": {"a": 1}})));
    try_out(
        1,
        &[ordinary.clone(), only_new("http.send", request("DELETE", "extra"))],
        json!({"deletes": 0}),
        "TooManyDeletes",
    )?;
    try_out(
        1,
        &[ordinary.clone(), only_new("http.send", request("POST", "extra"))],
        json!({"writes": 0}),
        "TooManyWrites",
    )?;
    let again = merged(ordinary.clone(), json!({"version": "2.0.0"}));
    let status = try_out(1, &[ordinary, again], json!({"writes": 100}), "Holding")?;
    assert!(
        status["writes"].as_u64() >= Some(1) && api.take().iter().all(|request| request == "POST /ordinary"),
        "{status}"
    );

    let release = json!({"cluster": "east", "name": "agent"});
    let install =
        only_new("helm.install", merged(release.clone(), json!({"body": {"name": "agent", "version": "1.0.0"}})));
    releases.apply("1.0.0", json!({"steps": []})).and_then(|()| releases.until_version("1.0.0"))?;
    try_out(1, &[install], json!({"writes": 0}), "TooManyWrites")?;
    let status = try_out(1, &[only_new("helm.uninstall", release)], json!({"deletes": 0}), "TooManyDeletes")?;
    assert!(text(&status["message"]).contains("uninstall the Helm release team-a/agent on east"), "{status}");
    assert!(world.helm_runs().iter().all(|run| !run.contains("agent")), "{:?}", world.helm_runs());
    Ok(())
}
