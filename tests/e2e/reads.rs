//! Reads are watches: what wakes a key, and what a watch does when things go wrong.

use crate::support::widgets::*;
use crate::support::*;

fn sized(size: u32) -> Value {
    json!([{"size": size.to_string()}])
}

#[test]
fn a_change_between_a_read_and_the_end_of_its_reconcile_runs_the_key_again() -> Result<()> {
    let (World { hub, .. }, _host) = &running_sample()?;
    hub.set_map("input", 1)?;
    let gate = hub.hold(|seen| seen.path.ends_with("/gate"));
    hub.add_widget("w", json!({"mode": "get-then-wait", "target": "input"}))?;
    hub.until_request(|seen| seen.path.ends_with("/gate"))?;

    hub.set_map("input", 2)?;
    hub.add_widget("witness", json!({"mode": "get", "target": "input"}))?;
    hub.until_seen("witness", sized(2))?;
    gate.cancel();
    hub.until_seen("w", sized(2))
}

#[test]
fn misses_and_lists_wake_their_readers_and_nothing_else_does() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    hub.settle(host)?;
    hub.add_widget("getter", json!({"mode": "get", "target": "input"}))?;
    hub.add_widget("lister", json!({"mode": "list", "target": "team=a"}))?;
    hub.add_widget("live", json!({"mode": "live", "target": "input"}))?;
    hub.until_seen("getter", json!([null]))?;
    hub.until_seen("lister", json!([]))?;
    hub.until_seen("live", json!([null]))?;

    hub.set_map("input", 1)?;
    hub.until_seen("getter", sized(1))?;
    for (team, expected) in [("a", json!(["input"])), ("b", json!([]))] {
        hub.patch(&format!("{MAPS}/input"), &json!({"metadata": {"labels": {"team": team}}}))?;
        hub.until_seen("lister", expected)?;
    }
    hub.settle(host)?;
    // The getter named its fields, so the labels were no news to it.
    assert_eq!(["getter", "lister", "live"].map(|name| host.runs(name)), [2, 3, 1]);
    hub.delete(&format!("{MAPS}/input"))?;
    hub.until_seen("getter", json!([null]))
}

#[test]
fn a_cluster_without_the_crd_waits_for_it_and_harms_no_other() -> Result<()> {
    let (world, [x, y]) = sample_world(["x", "y"])?;
    x.install_widgets()?;
    let spec = json!({"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "missing"}, "insecureSkipTLSVerify": true});
    y.create(
        "/apis/apiregistration.k8s.io/v1/apiservices",
        &json!({"metadata": {"name": "v1.broken.example.com"}, "spec": spec}),
    )?;
    until("the group to fail", || {
        Ok(y.text("/apis/broken.example.com/v1").is_err_and(|e| format!("{e:#}").contains("503")).then_some(()))
    })?;
    let host = world.start()?;
    [&x, &y].into_iter().try_for_each(|member| world.register(member, json!({})))?;
    world.hub.add_widget("w", json!({}))?;
    x.add_widget("w", json!({"mode": "echo"}))?;

    for round in 1..=2 {
        host.until_metric("oarlock_watches", &[r#"cluster="y""#, r#"state="KindMissing""#], 1.0)?;
        y.proxy.forget_requests();
        until("two more retries", || {
            Ok((y.proxy.requests(|seen| seen.path == "/apis/test.example.com/v1").len() >= 2).then_some(()))
        })?;
        assert_eq!(
            host.lines(|line| line["cluster"] == "y" && line["message"] == "waiting for the CRD").len(),
            round as usize
        );
        x.resize("w", round)?;
        x.until_seen("w", json!(round))?;
        y.install_widgets()?;
        y.add_widget("w", json!({"mode": "echo", "size": round}))?;
        y.until_seen("w", json!(round))?;
        y.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.test.example.com")?;
        y.until("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.test.example.com", Value::is_null)?;
    }
    let about_y = host.lines(|line| line["cluster"] == "y" && line["level"] != "DEBUG" && line["from"].is_null());
    assert!(about_y.iter().any(|line| line["message"] == "waiting for the CRD") && about_y.len() <= 10, "{about_y:?}");
    Ok(())
}

#[test]
fn a_bad_object_backs_off_with_a_visible_error_beside_a_good_one() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    hub.add_widget("bad", json!({"mode": "echo", "size": "three"}))?;
    hub.add_widget("good", json!({"mode": "echo", "size": 3}))?;
    hub.until_seen("good", json!(3))?;
    host.assert_rests("bad", 5)?;
    let warnings = host.said(&["reconcile failed"]);
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert_eq!(
        [&warning["plugin"], &warning["cluster"], &warning["key"]],
        ["sample", "(hub)", "widgets.test.example.com/default/bad"]
    );
    assert!(text(&warning["error"]).contains("`spec.size`"), "{warning}");
    assert_eq!(host.metric("oarlock_failing_keys", &[])?, 1.0);

    hub.resize("bad", 4)?;
    hub.until_seen("bad", json!(4))?;
    host.until_metric("oarlock_failing_keys", &[], 0.0)
}

#[test]
fn a_relist_after_410_delivers_the_deletion_and_wakes_nothing_else() -> Result<()> {
    let (world, []) = sample_world([])?;
    let hub = &world.hub;
    let names: Vec<String> = (0..520).map(|number| format!("m{number:03}")).collect();
    for name in &names {
        hub.create(MAPS, &json!({"metadata": {"name": name, "labels": {"set": "big"}}, "data": {"size": "1"}}))?;
    }
    let host = &world.start()?;
    hub.add_widget("all", json!({"mode": "list", "target": "set=big"}))?;
    hub.patch(&format!("{MAPS}/m519"), &json!({"metadata": {"labels": {"last": "yes"}}}))?;
    hub.add_widget("unchanged", json!({"mode": "list", "target": "last"}))?;
    hub.until_seen("all", json!(names))?;
    hub.settle(host)?;
    let runs = host.runs("unchanged");

    // The resume waits until the object is deleted, and then finds its version expired. So does the list's rest.
    let (deleted, page_two, mut has_expired) = (Gate::new(), Gate::new(), false);
    let gates = (deleted.clone(), page_two.clone());
    hub.proxy.forget_requests();
    hub.proxy.intercept(move |seen| match &seen.query {
        _ if seen.path != MAPS => Action::Pass,
        query if query == "limit=1" => Action::Hold(gates.0.clone()),
        query if query.contains("continue=") || query.contains("NotOlderThan") => Action::Hold(gates.1.clone()),
        _ if seen.is_watch() && !std::mem::replace(&mut has_expired, true) => {
            Action::Answer(200, format!("{}\n", json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}})))
        }
        _ => Action::Pass,
    });
    hub.proxy.cut_watches();
    hub.until_request(|seen| seen.path == MAPS && seen.query == "limit=1")?;
    hub.delete(&format!("{MAPS}/m000"))?;
    deleted.cancel();
    hub.until_request(|seen| seen.query.contains("continue="))?;

    hub.add_widget("late", json!({"mode": "list", "target": "set=big"}))?;
    host.until_said(&["default/late", "has not synced"])?;
    assert_eq!(hub.get(&widget("late"))?["status"], Value::Null, "it saw half a list");
    page_two.cancel();
    hub.until_seen("all", json!(names[1..]))?;
    hub.until_seen("late", json!(names[1..]))?;
    hub.settle(host)?;
    assert_eq!(host.runs("unchanged"), runs);
    Ok(())
}

#[test]
fn unknown_is_a_typed_error_and_the_key_wakes_when_it_clears() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    let (hub, _host) = (&world.hub, world.start()?);
    east.set_map("input", 1)?;
    hub.add_widget("w", json!({"mode": "get", "cluster": "east", "target": "input"}))?;
    hub.until_seen("w", json!({"error": "ClusterUnknown"}))?;

    east.refuse(403, |seen| seen.path == MAPS);
    world.register(&east, json!({}))?;
    hub.until_seen("w", json!({"error": "Forbidden"}))?;
    east.proxy.pass_all();
    hub.until_seen("w", sized(1))?;

    east.go_down();
    world.until_member("east", "Unreachable")?;
    hub.resize("w", 1)?;
    hub.until_seen("w", json!({"error": "ClusterUnreachable"}))?;
    east.set_map("input", 2)?;
    east.proxy.pass_all();
    hub.until_seen("w", sized(2))
}

#[test]
fn watches_are_shared_and_stop_after_their_last_user() -> Result<()> {
    let (world, []) = sample_world([])?;
    world.configure("watchLinger: 1s")?;
    world.write("plugins/second.wasm", &sample("second", "1.0.0")?)?;
    let (hub, host) = (&world.hub, world.start()?);
    for name in ["a", "b"] {
        hub.add_widget(name, json!({"mode": "get", "target": name}))?;
        hub.until_seen(name, json!([null]))?;
    }
    for plural in ["widgets", "configmaps"] {
        assert_eq!(hub.proxy.requests(|seen| seen.is_list() && seen.path.ends_with(plural)).len(), 1, "{plural}");
    }
    // The Widgets' and the ConfigMaps'.
    host.until_metric("oarlock_watches", &[], OWN_WATCHES + 2.0)?;
    ["a", "b"].into_iter().try_for_each(|name| hub.delete(&widget(name)).map(drop))?;
    host.until_metric("oarlock_watches", &[], OWN_WATCHES + 1.0)
}

#[test]
fn only_the_secrets_that_were_asked_for_are_watched() -> Result<()> {
    let (World { hub, .. }, _host) = &running_sample()?;
    for number in 0..12 {
        hub.add_widget(&format!("w{number}"), json!({"mode": "secret", "target": format!("s{number}")}))?;
        hub.until_seen(&format!("w{number}"), json!(false))?;
    }
    hub.store_kubeconfig("default", "s11", "")?;
    hub.until_seen("w11", json!(true))?;
    let requests = hub.proxy.requests(|seen| seen.path.contains("secrets") && !seen.path.contains(SYSTEM));
    assert!(requests.len() >= 24 && requests.iter().all(|seen| seen.query.contains("fieldSelector=metadata.name%3Ds")));
    Ok(())
}

#[test]
fn settings_and_the_member_list_are_tracked_reads() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    let (hub, host) = (&world.hub, world.start()?);
    hub.add_widget("settings", json!({"mode": "settings"}))?;
    hub.add_widget("members", json!({"mode": "members"}))?;
    hub.until_seen("settings", json!([{}]))?;
    hub.until_seen("members", json!([]))?;

    world.configure("plugins: {sample: {settings: {colour: red}}}")?;
    hub.until_seen("settings", json!([{"colour": "red"}]))?;
    hub.settle(&host)?;
    assert_eq!(host.runs("members"), 1);

    world.register(&east, json!({"env": "prod"}))?;
    hub.until_seen("members", json!([["east", true, {"env": "prod"}]]))?;
    east.go_down();
    hub.until_seen("members", json!([["east", false, {"env": "prod"}]]))?;
    assert_eq!(host.runs("settings"), 2);
    Ok(())
}

#[test]
fn each_outcome_has_its_effect() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    for (name, size) in [("terminal", 0), ("panic", 7), ("later", 100), ("gone", 0)] {
        hub.add_widget(name, json!({"mode": name, "size": size}))?;
    }
    host.until_runs("gone", 1)?;
    hub.delete(&widget("gone"))?;
    host.until_runs("later", 5)?;
    host.until_runs("panic", 3)?;
    let panic = host.until_said(&["reconcile failed", "the widget is 7 too large"])?;
    assert!(text(&panic["error"]).contains("sample/src/lib.rs:"), "{panic}");
    host.until_said(&["this cannot work", "terminal"])?;
    host.until_said(&["default/gone", "absent"])?;
    hub.settle(host)?;
    assert_eq!([host.runs("terminal"), host.runs("gone")], [1, 2]);
    Ok(())
}
