//! What `make compat` runs on the plugins of an earlier commit, beside the conformance suite. It uses only what the
//! first `sample` and `puppet` could do.

use crate::support::puppet::*;
use crate::support::widgets::*;
use crate::support::*;

#[test]
fn a_plugin_on_the_sdk_reads_writes_and_cleans_up() -> Result<()> {
    let (world, host) = running_sample()?;
    world.hub.add_widget("owner", json!({"mode": "finalizer", "target": "child", "size": 4}))?;
    world.hub.add_widget("reader", json!({"mode": "get", "target": "child"}))?;
    world.hub.until_seen("reader", json!([{"size": "4"}]))?;
    world.hub.delete(&widget("owner"))?;
    world.hub.until_seen("reader", json!([null]))?;
    world.hub.until(&widget("owner"), Value::is_null)?;
    world.hub.add_widget("event", json!({"mode": "condition"}))?;
    assert_eq!(world.hub.until_event("event", "Seen")?, "8");
    world.hub.add_widget("panic", json!({"mode": "panic", "size": 3}))?;
    host.until_said(&["the widget is 3 too large"]).map(drop)
}

#[test]
fn a_plugin_on_the_bare_interface_links_and_makes_its_calls() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let host = world.start()?;
    let map = |value: &str| json!({"name": "a", "body": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {value: ""}}});
    let calls = [("create", "c"), ("update", "u"), ("patch", "p"), ("apply", "a"), ("get", "")];
    let mut script = calls.map(|(function, value)| step(&format!("objects.{function}"), map(value))).to_vec();
    script.extend([
        step("objects.delete", map("")),
        step("objects.get", map("")),
        step("clusters.list", json!({})),
        step("look-around", json!({})),
    ]);
    let results = world.play(&host, &script)?;
    assert_eq!(results[4]["ok"]["data"], json!({"u": "", "p": "", "a": ""}));
    assert_eq!(
        (&results[6], &results[7]["reason"], &results[8]["random"]),
        (&json!({"ok": null}), &json!("NotGranted"), &json!(4))
    );
    Ok(())
}
