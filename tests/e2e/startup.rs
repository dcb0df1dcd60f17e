//! What a newcomer meets first: setting up, and the mistakes that stop a start.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::process::Command;

use oarlock_localfleet::{free_port, run};
use sha2::{Digest, Sha256};

use crate::support::*;

/// Checks that the command fails with one line, which has all these parts.
fn assert_fails(command: &mut Command, parts: &[&str]) -> Result<()> {
    let output = command.output()?;
    let message = String::from_utf8(output.stderr)?;
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(parts.iter().all(|part| message.contains(part)) && !message.contains("hunter2"), "{message}");
    Ok(())
}

#[test]
fn each_mistake_gives_one_clear_message() -> Result<()> {
    let (fleet, taken) = (Fleet::start()?, TcpListener::bind("127.0.0.1:0")?);
    let (folder, port) = (fleet.path(), taken.local_addr()?.port().to_string());
    fs::write(folder.join("dead"), fleet.kubeconfig(free_port()?, &json!({"token": "hunter2\n"})))?;
    fs::write(folder.join("broken"), "users:\n- user: {token: [hunter2")?;
    fs::write(folder.join("config.yaml"), "# limits\nlimit: {}\n")?;
    let cases: [(&[&str], &[&str]); 9] = [
        (&["--plugins=nowhere"], &["plugin directory nowhere", "--plugins"]),
        (&["--plugins=."], &["no kubeconfig at", ".kube/config", "--kubeconfig"]),
        (&["--plugins=.", "--kubeconfig=nothing"], &["no kubeconfig at nothing"]),
        (&["--plugins=.", "--kubeconfig=broken"], &["kubeconfig broken", "line 2"]),
        (&["--plugins=.", "--kubeconfig=dead", "--context=prod"], &["no context \"prod\"", "\"local\""]),
        (
            &["--plugins=.", "--kubeconfig=dead", "--metrics-port=0"],
            &["cannot reach the hub at https://127.0.0.1:", "refused"],
        ),
        (&["--plugins=.", "--kubeconfig=dead", "--metrics-port", &port], &[&port, "in use", "--metrics-port"]),
        (&["--plugins=.", "--config=config.yaml"], &["config.yaml", "line 2", "`limit`"]),
        (
            &["--plugins=.", "--kubeconfig=dead", "--state-dir=dead/state"],
            &["state directory dead/state", "--state-dir"],
        ),
    ];
    for (arguments, parts) in cases {
        assert_fails(
            oarlock().arg("run").args(arguments).current_dir(folder).env("HOME", folder).env_remove("XDG_STATE_HOME"),
            parts,
        )?;
    }
    Ok(())
}

#[test]
fn a_missing_helm_is_reported_once_and_stops_nothing() -> Result<()> {
    let world = World::new()?;
    world.write("plugins/remotecluster.wasm", &built("dist/plugins/remotecluster.wasm")?)?;
    let host = world.start_with(world.command().env("PATH", world.path("plugins")))?;
    host.until_said(&["cannot find the program `helm`", "helm.program"])?;
    world.register(&world.hub, json!({}))?;
    assert_eq!(host.lines(|line| line["level"] == "ERROR").len(), 1);
    Ok(())
}

#[test]
fn a_host_that_may_not_create_its_crd_names_the_command_that_does() -> Result<()> {
    let world = World::new()?;
    world
        .hub
        .kubectl(&["apply", "-f-"], &run(oarlock().arg("rbac").arg("--plugins").arg(world.path("plugins")), "")?)?;
    world.connect_as(&json!({"token": world.hub.kubectl(&["create", "token", "oarlock", "-n", SYSTEM], "")?}))?;
    assert_fails(world.command().arg("--metrics-port=0"), &["oarlock crds"])?;

    world.hub.kubectl(&["apply", "-f-"], &run(oarlock().arg("crds"), "")?)?;
    world.hub.kubectl(&["wait", "--for=condition=Established", "crd/memberclusters.oarlock.dev"], "")?;
    let _host = world.start()?;
    world.register(&world.hub, json!({}))
}

#[test]
fn without_conda_the_setup_fetches_micromamba_and_checks_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let bin = folder.path().join("bin");
    fs::create_dir(&bin)?;
    for tool in ["bash", "chmod", "curl", "dirname", "mkdir", "mv", "rm", "sha256sum", "uname"] {
        symlink(run(Command::new("sh").args(["-c", &format!("command -v {tool}")]), "")?.trim(), bin.join(tool))?;
    }
    let program = "#!/bin/sh\necho \"called with $*\"\n";
    let serve = |checksum: String| {
        let reply = move |uri: http::Uri| async move {
            if uri.path().ends_with(".sha256") { checksum } else { program.into() }
        };
        serve(axum::Router::new().fallback(reply))
    };
    let set_up = |releases: String| {
        let mut script = Command::new(repository().join("scripts/create-env.sh"));
        script.args(["environment.yml", "tools/env"]).current_dir(&folder).env_clear();
        run(script.env("PATH", &bin).env("MICROMAMBA_RELEASES", releases), "")
    };

    let refusal = set_up(serve(hex::encode(Sha256::digest("another program")))?).unwrap_err().to_string();
    assert!(refusal.contains("does not match its published checksum"), "{refusal}");
    assert_eq!(fs::read_dir(folder.path().join("tools"))?.count(), 0);

    let output = set_up(serve(hex::encode(Sha256::digest(program)) + "\n")?)?;
    assert_eq!(output, "called with create --yes --quiet --prefix tools/env --file environment.yml\n");
    Ok(())
}
