//! A key reads its own writes, and is quiet at rest.

use std::time::Duration;

use crate::support::widgets::*;
use crate::support::*;

#[test]
fn a_key_sees_its_create_update_and_delete_before_the_watch_does() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    hub.add_widget("parent", json!({}))?;
    hub.settle(host)?;
    hub.proxy.delay_watch_events(Duration::from_secs(2));
    for (mode, children) in [("create-child", 1), ("update-child", 1), ("delete-child", 0)] {
        hub.patch(&widget("parent"), &json!({"spec": {"mode": mode}}))?;
        host.until_said(&[&format!("settled {mode}")])?;
        assert_eq!(hub.list(&format!("{MAPS}?labelSelector=parent"))?.len(), children, "{mode}");
    }
    hub.proxy.delay_watch_events(Duration::ZERO);
    hub.settle(host)?;
    let methods: Vec<String> = hub.writes("configmaps").into_iter().map(|seen| seen.method).collect();
    assert_eq!(methods, ["POST", "PUT", "DELETE"]);
    Ok(())
}

#[test]
fn a_create_whose_reply_is_lost_is_not_repeated() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    hub.settle(host)?;
    hub.proxy.delay_watch_events(Duration::from_secs(2));
    hub.proxy.intercept(|seen| if seen.method == "POST" { Action::LoseReply } else { Action::Pass });
    hub.add_widget("parent", json!({"mode": "create-child"}))?;
    host.until_said(&["settled create-child"])?;
    assert_eq!((hub.writes("configmaps").len(), hub.list(&format!("{MAPS}?labelSelector=parent"))?.len()), (1, 1));
    Ok(())
}

#[test]
fn each_outside_change_gives_one_reconcile_and_the_keys_own_write_none() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    let expect_runs = |count| {
        host.until_runs("clock", count)?;
        hub.settle(host)?;
        assert_eq!(host.runs("clock"), count);
        anyhow::Ok(())
    };
    hub.add_widget("clock", json!({"mode": "clock"}))?;
    expect_runs(1)?;

    // This time the write's event overtakes its reply.
    let gate = Gate::new();
    let held = gate.clone();
    hub.proxy.intercept(move |seen| {
        if seen.path.ends_with("clock/status") { Action::HoldReply(held.clone()) } else { Action::Pass }
    });
    let before = hub.patch(&widget("clock"), &json!({"metadata": {"labels": {"a": "b"}}}))?;
    hub.until(&widget("clock"), |now| now["status"] != before["status"])?;
    hub.add_widget("witness", json!({}))?;
    host.until_runs("witness", 1)?;
    gate.cancel();
    expect_runs(2)?;

    hub.delete(&widget("clock"))?;
    expect_runs(3)?;
    hub.add_widget("clock", json!({"mode": "clock"}))?;
    expect_runs(4)
}

#[test]
fn an_apply_repairs_drift_and_is_not_sent_when_it_changes_nothing() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    let path = format!("{MAPS}/output");
    hub.add_widget("w", json!({"mode": "apply", "target": "output", "size": 1}))?;
    let applied = hub.until(&path, |map| map["data"]["size"] == "1")?;
    assert_eq!(applied["metadata"]["managedFields"][0]["manager"], "oarlock/sample");

    hub.set_map("output", 9)?;
    hub.until(&path, |map| map["data"]["size"] == "1")?;
    hub.delete(&path)?;
    hub.until(&path, |map| map["data"]["size"] == "1")?;
    hub.settle(host)?;
    let runs = host.runs("w");
    hub.patch(&path, &json!({"data": {"theirs": "x"}}))?;
    host.until_runs("w", runs + 1)?;
    hub.settle(host)?;
    assert_eq!(hub.writes("configmaps/output").len(), 3);
    Ok(())
}

#[test]
fn a_repeated_condition_and_event_are_written_once() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    hub.add_widget("w", json!({"mode": "condition"}))?;
    assert_eq!(hub.until_event("w", "Seen")?, "8");
    hub.until(&widget("w"), |widget| widget["status"]["seen"][0]["status"] == "True")?;
    hub.resize("w", 1)?;
    host.until_runs("w", 2)?;
    assert_eq!([hub.writes("events").len(), hub.writes("w/status").len()], [1, 1]);
    Ok(())
}

#[test]
fn two_plugins_that_fight_are_both_slowed_down_and_named() -> Result<()> {
    let (world, []) = sample_world([])?;
    world.write("plugins/other.wasm", &sample("other", "1.0.0")?)?;
    let host = world.start()?;
    world.hub.add_widget("prize", json!({"mode": "sign"}))?;
    for (plugin, rival) in [("sample", "other"), ("other", "sample")] {
        let is_report =
            |line: &Value| line["plugin"] == plugin && line["rival"] == rival && line["object"] == "default/prize";
        host.until("the report", || Ok(host.lines(is_report).pop()))?;
        host.until("more rests", || {
            Ok((host.metric("oarlock_slowed_total", &[&format!(r#""{plugin}""#)])? >= 3.0).then_some(()))
        })?;
    }
    assert!(world.hub.writes("prize").len() < 60);
    host.assert_rests("prize", 2)
}

#[test]
fn a_key_that_wakes_itself_or_fights_an_outsider_is_slowed_down_and_a_busy_one_is_not() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    hub.add_widget("busy", json!({"mode": "echo"}))?;
    hub.add_widget("undone", json!({"mode": "sign"}))?;
    for size in 1..=15 {
        hub.resize("busy", size)?;
        hub.until_seen("busy", json!(size))?;
        hub.until_seen("undone", json!("sample"))?;
        hub.patch(&format!("{}/status", widget("undone")), &json!({"status": {"seen": "outsider"}}))?;
    }
    host.until_said(&["default/undone", "a writer outside this host"])?;
    for (name, mode) in [("blind", "blind-clock"), ("eager", "later")] {
        hub.add_widget(name, json!({"mode": mode}))?;
        host.until_said(&[&format!("default/{name}"), "keeps waking itself"])?;
        host.assert_rests(name, 5)?;
    }
    assert!(host.said(&["default/busy", "slowing"]).is_empty());
    Ok(())
}

#[test]
fn an_object_that_leaves_the_selector_is_still_cleaned_up() -> Result<()> {
    let (world, host) = running_sample()?;
    let (hub, skip) = (&world.hub, json!({"metadata": {"labels": {"skip": "true"}}}));
    for name in ["online", "offline"] {
        hub.add_widget(name, json!({"mode": "finalizer", "target": name}))?;
        hub.until(&format!("{MAPS}/{name}"), Value::is_object)?;
        assert_eq!(hub.get(&widget(name))?["metadata"]["finalizers"], json!(["test.example.com/sample"]));
    }
    let until_cleaned = |name: &str| {
        hub.until(&widget(name), |widget| widget.is_object() && widget["metadata"]["finalizers"][0].is_null())?;
        assert_eq!(hub.get(&format!("{MAPS}/{name}"))?, Value::Null);
        anyhow::Ok(())
    };
    hub.patch(&widget("online"), &skip)?;
    until_cleaned("online")?;
    host.kill()?;
    hub.patch(&widget("offline"), &skip)?;
    let _host = world.start()?;
    until_cleaned("offline")
}
