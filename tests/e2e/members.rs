//! The registry, credentials, and clusters that fail alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};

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
    world.configure("requestTimeout: 3s")?;
    let host = world.start()?;
    world.register(&east, json!({}))?;
    east.add_widget("w", json!({"mode": "echo"}))?;
    world.hub.add_widget("writer", json!({"mode": "apply", "cluster": "east", "target": "m"}))?;
    east.until_seen("w", json!(0)).and(east.until(&format!("{MAPS}/m"), Value::is_object))?;
    east.proxy.freeze_connections();
    world.hub.resize("writer", 1)?;
    host.until_said(&["default/writer", "no answer from cluster east: timed out"])?;
    east.until(&format!("{MAPS}/m"), |map| map["data"]["size"] == "1")?;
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
    // A new authority beside the old one, as in the first step of its rotation.
    Fleet::write_certificate(&world.path("new"))?;
    let authorities = [fs::read(world.path("new/ca.crt"))?, fs::read(world.path("ca.pem"))?].concat();
    let mut rotated: Value = serde_json::from_str(&world.kubeconfig_for(&east))?;
    rotated["clusters"][0]["cluster"]["certificate-authority-data"] = BASE64_STANDARD.encode(authorities).into();
    hub.store_kubeconfig(SYSTEM, "east", &rotated.to_string())?;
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
    assert_eq!(host.metric("oarlock_watches", &[r#"state="Synced""#])?, OWN_WATCHES + 130.0);
    Ok(())
}

#[test]
fn a_member_whose_etcd_is_restored_is_listed_again() -> Result<()> {
    let ((world, []), own_fleet) = (sample_world([])?, Fleet::start()?);
    let [east] = own_fleet.add(["east"])?.map(Site::new);
    east.install_widgets()?;
    east.add_widget("w", json!({"mode": "echo"}))?;
    let (backup, host) = (own_fleet.path().join("backup"), world.start()?);
    east.stop();
    own_fleet.with_etcd_stopped(|data| {
        oarlock_localfleet::run(std::process::Command::new("cp").arg("-r").arg(data).arg(&backup), "").map(drop)
    })?;
    east.restart()?;
    world.declare("east", &own_fleet.kubeconfig(east.proxy.port(), &own_fleet.admin()), json!({}))?;
    east.add_widget("lost", json!({}))?;
    (1..=200).try_for_each(|size| east.resize("w", size).map(drop))?;
    east.until_seen("w", json!(200))?;

    east.stop();
    own_fleet.with_etcd_stopped(|data| Ok(fs::remove_dir_all(data).and_then(|()| fs::rename(&backup, data))?))?;
    east.restart()?;
    host.until_said(&["default/lost", "absent"])?;
    east.resize("w", 7)?;
    east.until_seen("w", json!(7))
}

#[test]
fn client_certificates_rotate_and_a_proxy_is_used() -> Result<()> {
    let (world, host) = running_sample()?;
    let (hub, (proxy, tunnels)) = (&world.hub, connect_proxy(world.hub.port())?);
    let kubeconfig = |user: &str| {
        let mut config: Value =
            serde_json::from_str(&world.fleet.kubeconfig(hub.port(), &world.fleet.admin_certificate(user)?))?;
        config["clusters"][0]["cluster"]["proxy-url"] = proxy.as_str().into();
        anyhow::Ok(config.to_string())
    };
    hub.add_widget("w", json!({}))?;
    world.declare("itself", &kubeconfig("first")?, json!({}))?;
    host.until_runs("w", 2)?;
    let opened = tunnels.try_iter().count();
    hub.store_kubeconfig(SYSTEM, "itself", &kubeconfig("second")?)?;
    until("a connection with the new certificate", || Ok(tunnels.try_recv().ok()))?;
    host.until_idle()?;
    assert!(opened > 0 && host.runs("w") == 2 && host.said(&["not answering"]).is_empty());
    Ok(())
}

/// An HTTP proxy that leads to one loopback port, whatever it is asked for, and reports each tunnel.
fn connect_proxy(port: u16) -> Result<(String, std::sync::mpsc::Receiver<()>)> {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let (runtime, (opened, tunnels)) = (oarlock_localfleet::runtime(), std::sync::mpsc::channel());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    runtime.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let _ = opened.send(());
            tokio::spawn(async move {
                let _ = client.read(&mut [0; 1024]).await?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                tokio::io::copy_bidirectional(
                    &mut client,
                    &mut tokio::net::TcpStream::connect(("127.0.0.1", port)).await?,
                )
                .await
            });
        }
    });
    Ok((url, tunnels))
}

#[test]
fn a_member_that_forbids_or_throttles_at_first_recovers_and_a_dead_one_leaves_the_host_ready() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    east.install_widgets()?;
    let host = world.start_with(world.command().args(["--scout-wait-timeout-seconds=2", "--kube-api-qps=20"]))?;
    east.refuse(403, |_| true);
    world.declare("east", &world.kubeconfig_for(&east), json!({}))?;
    world.until_member("east", "Forbidden")?;
    assert_eq!(host.probe("/readyz")?.0, 200);

    let mut is_first = true;
    east.proxy.intercept(move |seen| {
        if seen.is_write() && std::mem::take(&mut is_first) { Action::Throttle(2) } else { Action::Pass }
    });
    east.add_widget("w", json!({"mode": "echo"}))?;
    east.until_seen("w", json!(0))?;
    let writes = east.writes("");
    assert!(writes.len() == 2 && (writes[1].at - writes[0].at).as_secs() >= 2, "Retry-After was not honoured");

    // A burst of 20, and then 20 a second.
    (0..70).try_for_each(|number| east.add_widget(&format!("w{number}"), json!({"mode": "echo"})).map(drop))?;
    east.until_seen("w69", json!(0)).and_then(|()| host.until_idle())?;
    let writes = &east.writes("")[2..];
    assert!((writes[69].at - writes[0].at).as_secs() >= 2, "the rate was not kept");

    let (probes, status_writes) =
        (|| east.proxy.requests(|seen| seen.path == "/version").len(), world.hub.writes("east/status").len());
    let seen = probes();
    until("two more probes", || Ok((probes() >= seen + 2).then_some(())))?;
    assert_eq!(world.hub.writes("east/status").len(), status_writes, "the status is written on change");
    let _never_opened = east.hold(|_| true);
    assert_eq!(world.until_member("east", "Unreachable")?["kubernetesVersion"], east.get("/version")?["gitVersion"]);
    Ok(())
}

#[test]
fn a_finalizer_waits_for_a_member_that_is_down_and_an_unregistered_members_work_goes() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    east.install_widgets()?;
    let (hub, host, child) = (&world.hub, world.start()?, format!("{MAPS}/child"));
    world.register(&east, json!({}))?;
    hub.add_widget("parent", json!({"mode": "finalizer", "cluster": "east", "target": "child"}))?;
    east.until(&child, Value::is_object)?;
    east.go_down();
    world.until_member("east", "Unreachable")?;
    hub.delete(&widget("parent"))?;
    host.until_said(&["reconcile failed", "default/parent", "cluster east is unreachable"])?;
    assert!(hub.get(&widget("parent"))?.is_object());
    east.proxy.pass_all();
    hub.until(&widget("parent"), Value::is_null)?;
    assert_eq!(east.get(&child)?, Value::Null);

    let gate = east.hold(Seen::is_write);
    (0..20).try_for_each(|number| east.add_widget(&format!("w{number}"), json!({"mode": "echo"})).map(drop))?;
    host.until_metric("oarlock_queue_depth", &[], 20.0)?;
    hub.delete(&format!("{MEMBERS}/east"))?;
    host.until("its watches and metrics to go", || Ok((!host.probe("/metrics")?.1.contains("east")).then_some(())))?;
    gate.cancel();
    host.until_idle()?;
    assert_eq!(east.writes("widgets").len(), 4, "only the reconciles that were running wrote");
    Ok(())
}
