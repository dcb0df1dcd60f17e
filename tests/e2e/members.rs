//! The registry, credentials, and clusters that fail alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::widgets::*;
use crate::support::*;

fn full_lists(site: &Site) -> usize {
    site.proxy.requests(|seen| seen.is_list() && seen.path.ends_with("widgets")).len()
}

#[test]
fn a_hanging_cluster_holds_only_its_share_and_catches_up() -> Result<()> {
    let (world, [x, y]) = sample_world(["x", "y"])?;
    world.configure("workers: {total: 12, hub: 8, perMember: 4}\nrequestTimeout: 10m\nlimits: {wallTime: 10m}")?;
    let (hub, host) = (&world.hub, world.start()?);
    for member in [&x, &y] {
        member.install_widgets()?;
        member.add_widget("w", json!({"mode": "echo"}))?;
        world.register(member, json!({}))?;
    }
    host.kill()?;

    let gate = x.hold(|_| true);
    let host = world.start()?;
    y.resize("w", 1)?;
    y.until_seen("w", json!(1))?;
    gate.cancel();
    x.resize("w", 1)?;
    x.until_seen("w", json!(1))?;

    let gate = x.hold(Seen::is_write);
    for number in 0..20 {
        hub.add_widget(
            &format!("caller{number}"),
            json!({"mode": "apply", "cluster": "x", "target": format!("m{number}")}),
        )?;
        x.add_widget(&format!("own{number}"), json!({"mode": "echo"}))?;
    }
    host.until_said(&["default/caller19", "is slow"])?;
    hub.add_widget("healthy", json!({"mode": "apply", "cluster": "y", "target": "m"}))?;
    y.until(&format!("{MAPS}/m"), Value::is_object)?;
    y.resize("w", 2)?;
    y.until_seen("w", json!(2))?;
    assert_eq!([x.writes("configmaps").len(), x.writes("widgets").len()], [2, 2]);

    gate.cancel();
    (0..20).try_for_each(|number| {
        x.until(&format!("{MAPS}/m{number}"), Value::is_object).and(x.until_seen(&format!("own{number}"), json!(0)))
    })
}

#[test]
fn a_connection_that_goes_silent_is_replaced_and_nothing_is_missed() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    east.install_widgets()?;
    let _host = world.start()?;
    world.register(&east, json!({}))?;
    east.add_widget("w", json!({"mode": "echo"}))?;
    east.until_seen("w", json!(0))?;
    east.proxy.freeze_connections();
    east.resize("w", 1)?;
    east.until_seen("w", json!(1))?;
    assert_eq!(full_lists(&east), 1);
    Ok(())
}

#[test]
fn rotation_relists_nothing_a_bad_edit_keeps_the_connection_and_another_server_starts_afresh() -> Result<()> {
    let (world, [east, west]) = sample_world(["east", "west"])?;
    let (hub, host) = (&world.hub, world.start()?);
    for site in [&east, &west] {
        site.install_widgets()?;
        site.add_widget(site.name(), json!({"mode": "echo"}))?;
    }
    world.register(&east, json!({}))?;
    east.add_widget("w", json!({"mode": "echo"}))?;
    let assert_works =
        || east.resize("w", unique()).and_then(|edited| east.until_seen("w", edited["spec"]["size"].clone()));
    let store_user =
        |user: &Value| hub.store_kubeconfig(SYSTEM, "east", &world.fleet.kubeconfig(east.proxy.port(), user));
    assert_works()?;

    store_user(&json!({"token": "revoked"}))?;
    world.until_member("east", "Unauthorized")?;
    store_user(&world.fleet.admin())?;
    assert_works()?;
    hub.store_kubeconfig(SYSTEM, "east", "token: [hunter2")?;
    let status = world.until_member("east", "InvalidKubeconfig")?;
    assert!(status["ready"] == true && text(&status["message"]).contains("oarlock-system/east"), "{status}");
    assert_works()?;
    assert_eq!((full_lists(&east), host.runs("east")), (1, 1));

    hub.store_kubeconfig(
        SYSTEM,
        "east",
        &world.fleet.kubeconfig(west.port(), &world.fleet.admin_certificate("rotated")?),
    )?;
    west.until_seen("west", json!(0))?;
    assert!(host.said(&["absent"]).is_empty(), "the new server's keys are not the old one's");
    assert!(host.said(&["hunter2"]).is_empty() && !status.to_string().contains("hunter2"));

    hub.delete(&format!("/api/v1/namespaces/{SYSTEM}/secrets/east"))?;
    assert_eq!(world.until_member("east", "SecretMissing")?["ready"], false);
    hub.delete(&format!("{MEMBERS}/east"))?;
    host.until("its metrics to go", || Ok((!host.probe("/metrics")?.1.contains("east")).then_some(())))
}

#[test]
fn a_kubeconfig_runs_only_the_commands_that_the_host_lists() -> Result<()> {
    let world = World::new()?;
    let (script, trace) = (world.path("credentials.sh"), world.path("trace"));
    let credential =
        json!({"status": {"token": world.fleet.admin()["token"], "expirationTimestamp": "2001-01-01T00:00:00Z"}});
    fs::write(&script, format!("#!/bin/sh\necho \"$1 $FROM\" >> {}\necho '{credential}'\n", trace.display()))?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700))?;
    let _host = world.start()?;

    let exec = json!({"command": script, "args": ["prod-1"], "env": [{"name": "FROM", "value": "secret"}]});
    let users = [
        ("exec", exec),
        ("auth-provider", json!({"name": "gcp", "config": {"cmd-path": script.to_str()}})),
        ("tokenFile", json!(script)),
        ("client-key", json!(script)),
    ];
    for (field, value) in users {
        let name = field.to_lowercase();
        world.declare(&name, &world.fleet.kubeconfig(world.hub.port(), &json!({field: value})), json!({}))?;
        let status = world.until_member(&name, "InvalidKubeconfig")?;
        assert!(
            status["ready"] == false && text(&status["message"]).contains(&format!("`{field}` is refused")),
            "{status}"
        );
    }
    assert!(!trace.exists());

    world.configure(json!({"credentialCommands": [{"command": script, "args": ["*"], "env": {"FROM": "host"}}]}))?;
    world.until_member("exec", "Connected")?;
    until("the expired credential to be renewed", || {
        Ok(fs::read_to_string(&trace)?.starts_with("prod-1 host\nprod-1 host\n").then_some(()))
    })
}

#[test]
fn a_hub_that_cannot_read_secrets_unregisters_nothing() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    east.install_widgets()?;
    let (hub, host) = (&world.hub, world.start()?);
    world.register(&east, json!({}))?;
    hub.refuse(500, |seen| seen.path.contains("secrets"));
    hub.proxy.cut_watches();
    host.until_said(&["cannot watch", "secrets"])?;
    east.add_widget("w", json!({"mode": "echo"}))?;
    east.until_seen("w", json!(0))?;

    host.kill()?;
    let _host = world.start()?;
    world.until_member("east", "SecretUnreadable")?;
    hub.proxy.pass_all();
    east.resize("w", 1)?;
    east.until_seen("w", json!(1))?;
    assert!(hub.proxy.requests(|seen| seen.method == "DELETE").is_empty());
    Ok(())
}

#[test]
fn more_watches_than_one_connection_carries_all_work() -> Result<()> {
    let world = World::new()?;
    fs::write(world.path("host.kubeconfig"), world.hub.kubeconfig())?;
    let host = world.start()?;
    // Each member's Secret has a watch of its own, and the server allows 100 on a connection.
    (0..130).try_for_each(|number| world.declare(&format!("m{number}"), &world.hub.kubeconfig(), json!({})))?;
    host.until_metric("oarlock_member_ready", &[], 130.0)?;
    assert_eq!(host.metric("oarlock_watches", &[r#"state="Synced""#])?, 131.0);
    Ok(())
}

#[test]
fn a_server_whose_versions_went_back_is_listed_again() -> Result<()> {
    let (World { hub, .. }, host) = &running_sample()?;
    hub.settle(host)?;
    let restored = json!({"metadata": {"resourceVersion": "2"}, "items": []}).to_string();
    hub.proxy.intercept(
        move |seen| if seen.query == "limit=1" { Action::Answer(200, restored.clone()) } else { Action::Pass },
    );
    hub.proxy.cut_watches();
    hub.settle(host)?;
    assert_eq!(full_lists(hub), 2);
    Ok(())
}
