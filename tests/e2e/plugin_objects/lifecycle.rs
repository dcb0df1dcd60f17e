//! One Plugin, from `kubectl apply` to `kubectl delete`, on a host with the least rights and no directory.

use super::*;
use crate::support::widgets::*;

#[test]
fn status_and_events_follow_a_plugin_from_its_pull_to_its_deletion() -> Result<()> {
    let (world, shipping) = shipping_world()?;
    let (hub, plugin) = (&world.hub, world.plugin(SYSTEM, "sample"));
    let digest = shipping.release(&sample("sample", "1.0.0")?, "team/sample:1")?;
    world.run_with_least_rights()?;
    let mut command = oarlock();
    command.current_dir(world.fleet.path()).args(["run", "--verbose", "--state-dir=state", "--config=config.yaml"]);
    let host = world.start_with(command.arg("--kubeconfig=host.kubeconfig"))?;

    let image = shipping.image("team/sample:1");
    let status = plugin.expect(&image, "MissingRBAC", &["on (hub) the host may not", "status.missingRBAC"])?;
    hub.kubectl(&["apply", "-f-"], text(&status["missingRBAC"][0]["manifests"]))?;
    let status = plugin.until_state("Running", &["version 1.0.0 runs"])?;
    assert_eq!([&status["digest"], &status["missingRBAC"]], [&json!(digest), &Value::Null]);
    assert_eq!(running_version(&world, &host)?, "1.0.0");
    for reason in ["Pulling", "Compiling", "MissingRBAC", "Running"] {
        hub.until_event("sample", reason)?;
    }

    // Settings and a pause need no pull, and so do not see that the tag has moved.
    shipping.release(&sample("sample", "2.0.0")?, "team/sample:1")?;
    shipping.front.take();
    hub.add_widget("set", json!({"mode": "settings"}))?;
    plugin.apply(json!({"image": image, "settings": {"colour": "red"}}))?;
    hub.until_seen("set", json!([{"colour": "red"}]))?;
    plugin.apply(json!({"image": image, "paused": true, "settings": {"colour": "blue"}}))?;
    plugin.until_state("Paused", &["1.0.0"])?;
    host.ask(&["status"])?.assert(0, &["sample 1.0.0", "Paused"]);
    assert_eq!(hub.get(&widget("set"))?["status"]["seen"], json!([{"colour": "red"}]));
    assert_eq!(shipping.front.take(), [] as [String; 0]);
    // `diff` has the object's settings too.
    shipping
        .oarlock(&["diff", &image, "--config=config.yaml", "--kubeconfig=hub.kubeconfig"])?
        .assert(1, &["blue", "sample 2.0.0 ran"]);

    plugin.expect(&shipping.image("team/sample:none"), "PullFailed", &["Version 1.0.0 still runs", "404"])?;
    plugin.expect(&image, "Running", &["version 2.0.0 runs"])?;
    assert_eq!(running_version(&world, &host)?, "2.0.0");

    failing_keys_show_without_a_secrets_text(&world, &host, &plugin)?;

    hub.add_widget("held", json!({"mode": "finalizer", "target": "copy-of-held"}))?;
    hub.until(&widget("held"), |widget| widget["metadata"]["finalizers"].is_array())?;
    hub.settle(&host)?;
    hub.delete(&plugin.path())?;
    let warning = hub.until_event("sample", "FinalizersLeft")?;
    assert!(warning.contains("test.example.com/sample: 1, such as widgets.test.example.com default/held"), "{warning}");
    host.until_said(&["plugin stopped"])?;
    let stores =
        std::fs::read_dir(world.path("state/v1/plugins"))?.flatten().map(|store| store.path().join("artifacts"));
    let artifacts = Vec::from_iter(stores);
    until("the cache to be emptied", || {
        Ok(artifacts.iter().flat_map(std::fs::read_dir).flatten().next().is_none().then_some(()))
    })
}

fn failing_keys_show_without_a_secrets_text(world: &World, host: &Host, plugin: &Plugin) -> Result<()> {
    let hub = &world.hub;
    hub.kubectl(&["create", "secret", "generic", "vault", "--from-literal=password=hunter2"], "")?;
    hub.add_widget("leaky", json!({"mode": "leak", "target": "vault"}))?;
    (0..12)
        .try_for_each(|number| hub.add_widget(&format!("stuck-{number:02}"), json!({"mode": "terminal"})).map(drop))?;
    let status = plugin.until(|plugin| plugin["status"]["failing"]["count"] == 13)?;
    let keys = &status["failing"]["keys"];
    assert_eq!([&keys[0]["key"], &keys[0]["reason"]], ["widgets.test.example.com default/leaky", "Invalid"]);
    let stuck = json!({"cluster": "(hub)", "key": "widgets.test.example.com default/stuck-00", "outcome": "terminal", "error": "this cannot work"});
    assert_eq!([&keys[1], &keys[10]], [&stuck, &Value::Null]);
    hub.until_event("sample", "KeysFailing")?;
    host.until_said(&["hunter2"])?;
    assert!(!hub.kubectl(&["get", "plugins,events", "-A", "-ojson"], "")?.contains("hunter2"));
    let table = hub.kubectl(&["get", "plugins", "-n", SYSTEM], "")?;
    assert!(
        Vec::from_iter(table.split_whitespace())
            .join(" ")
            .contains("FAILING ROLLOUT STEP AGE sample 2.0.0 True Running 13 "),
        "{table}"
    );

    // Failures that change all the time are written seldom, and those that stay the same not at all.
    hub.proxy.forget_requests();
    let mut edits = 0;
    until("two writes of the status", || {
        edits += 1;
        hub.patch(&widget("stuck-00"), &json!({"spec": {"mode": "say", "target": format!("edit {edits}")}}))?;
        Ok((hub.writes("sample/status").len() >= 2).then_some(()))
    })?;
    let writes = hub.writes("sample/status");
    assert!((writes[1].at - writes[0].at).as_secs_f64() >= 5.0 && writes[0].body != writes[1].body, "{writes:?}");
    plugin.until(|plugin| plugin["status"]["failing"]["keys"][1]["error"] == format!("edit {edits}"))?;
    hub.proxy.forget_requests();
    // Another object's status shows that the host has looked at this one again.
    world.plugin(SYSTEM, "marker").expect("example.com/a", "Refused", &["may not pull from example.com/a"])?;
    assert_eq!(hub.writes("sample/status").len(), 0);
    Ok(())
}
