//! The flags that users of other managers know.

use oarlock_localfleet::run;

use crate::support::widgets::*;
use crate::support::*;

#[test]
fn with_a_namespace_the_host_needs_only_namespaced_rights_and_reports_cluster_scoped_kinds() -> Result<()> {
    let (world, []) = sample_world([])?;
    let hub = &world.hub;
    world.write("plugins/clusterstatus.wasm", &built("dist/plugins/clusterstatus.wasm")?)?;
    let rbac = run(oarlock().current_dir(world.fleet.path()).args(["rbac", "--plugins=plugins", "-n", "default"]), "")?;
    assert!(!rbac.contains("ClusterRole"), "{rbac}");
    hub.kubectl(&["apply", "--validate=false", "-f-"], &(run(oarlock().arg("crds"), "")? + &rbac))?;
    hub.until("/apis/oarlock.dev/v1alpha1", Value::is_object)?;
    world.connect_as(&json!({"token": hub.kubectl(&["create", "token", "oarlock"], "")?}))?;
    let outside = json!({"apiVersion": "test.example.com/v1", "kind": "Widget", "metadata": {"name": "outside"}});
    hub.create(&WIDGETS.replace("default", SYSTEM), &outside)?;

    let host = world.start_with(world.command().args(["-n", "default", "--leader-elect"]))?;
    hub.settle(&host)?;
    host.until_said(&["plugin cannot reconcile a kind", "clusterstatus", "namespaces is cluster-scoped"])?;
    assert!(host.runs("outside") == 0 && host.said(&["orbidden"]).is_empty());
    Ok(())
}

#[test]
fn a_local_host_runs_the_enabled_plugins_with_live_settings_and_logs_for_people() -> Result<()> {
    let (world, []) = sample_world([])?;
    let (hub, settings) = (&world.hub, format!("{MAPS}/settings"));
    world.write("plugins/off.wasm", &sample("off", "1.0.0")?)?;
    world.configure("plugins: {sample: {settings: {from: file}}, smaple: {}}")?;
    hub.create(MAPS, &json!({"metadata": {"name": "settings"}, "data": {"sample": "from: map # a comment\r\n"}}))?;
    hub.add_widget("w", json!({"mode": "settings"}))?;
    hub.add_widget("members", json!({"mode": "members"}))?;
    let mut command = oarlock();
    command.current_dir(world.fleet.path()).env("KUBECONFIG", "missing:host.kubeconfig").args([
        "run",
        "--plugins=plugins",
        "--state-dir=state",
    ]);
    command.args([
        "--config=config.yaml",
        "--local",
        "--dev-logger",
        "--enable-controllers",
        "-off; *,typo",
        "--context=local",
    ]);
    let host = world.start_with(command.args(["--settings-name=settings", "--settings-namespace=default"]))?;
    let until_printed = |part: &str| host.until(part, || Ok(host.lines(|line| text(line).contains(part)).pop()));

    hub.until_seen("w", json!([{"from": "map"}])).and(hub.until_seen("members", json!([])))?;
    assert_eq!(hub.writes("w/status").len(), 1, "it never saw the file's settings first");
    hub.patch(&settings, &json!({"data": {"sample": "from: [broken"}}))?;
    until_printed("the key sample of the ConfigMap default/settings")?;
    hub.resize("w", 41)?;
    until_printed("41,")?;
    assert_eq!(hub.get(&widget("w"))?["status"]["seen"], json!([{"from": "map"}]));
    hub.delete(&settings)?;
    hub.until_seen("w", json!([{"from": "file"}]))?;

    until_printed(r#"--enable-controllers names a plugin that is not loaded plugin="typo""#)?;
    until_printed(r#"the configuration names a plugin that is not loaded plugin="smaple""#)?;
    assert_eq!(host.metric("oarlock_reconciles_total", &[r#""off""#])?, 0.0);
    assert!(hub.get("/apis/oarlock.dev/v1alpha1")?.is_null() && host.lines(Value::is_object).is_empty());
    Ok(())
}
