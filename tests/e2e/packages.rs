//! The archive of `make dist`, which holds what `make install` installs.

use std::process::Command;

use oarlock_localfleet::run;

use crate::support::commands::Printed;
use crate::support::shipped::FLEET;
use crate::support::*;

#[test]
fn the_archive_does_its_job_with_nothing_of_the_checkout() -> Result<()> {
    let (world, version) = (World::new()?, env!("CARGO_PKG_VERSION"));
    let name = format!("oarlock-{version}-linux-{}", std::env::consts::ARCH);
    run(
        Command::new("tar")
            .arg("-xf")
            .arg(repository().join(format!("target/test-packages/{name}.tar.gz")))
            .current_dir(world.fleet.path()),
        "",
    )?;
    let installed = |arguments: &[&str]| {
        let mut command = Command::new(world.path(&format!("{name}/bin/oarlock")));
        command.env_clear().current_dir(world.fleet.path()).args(arguments);
        command
    };
    let checkout = repository().canonicalize()?.display().to_string();
    let libraries = run(Command::new("ldd").arg(installed(&[]).get_program()), "")?;
    assert!(libraries.contains("libc.so") && !libraries.contains(&checkout), "{libraries}");
    Printed::of(&mut installed(&["--version"]))?.assert(0, &[&format!("oarlock {version}")]);
    Printed::of(&mut installed(&["new", "stamp", "--lang=go"]))?.assert(0, &["Made stamp"]);
    let completions = format!(
        "source {name}/share/bash-completion/completions/oarlock; COMP_WORDS=(oarlock expl) COMP_CWORD=1; _oarlock oarlock expl oarlock; echo $COMPREPLY"
    );
    assert_eq!(run(Command::new("bash").args(["-c", &completions]).current_dir(world.fleet.path()), "")?, "explain\n");
    assert!(
        run(Command::new("helm").arg("template").arg(world.path(&format!("{name}/share/oarlock/chart"))), "")?
            .contains("kind: Deployment")
    );

    world.hub.install_fleet()?;
    let plugins = format!("--plugins={name}/share/oarlock/plugins");
    let host =
        world.start_with(&mut installed(&["run", &plugins, "--state-dir=state", "--kubeconfig=host.kubeconfig"]))?;
    assert_eq!(host.said(&["plugin loaded"]).len(), 3);
    let clusters = format!("/apis/{FLEET}/namespaces/default/clusters");
    world.hub.create(&clusters, &json!({"apiVersion": FLEET, "kind": "Cluster", "metadata": {"name": "c"}}))?;
    world.hub.until(&format!("{clusters}/c"), |cluster| cluster["status"]["namespace"].is_string()).map(drop)
}

#[test]
fn every_commands_help_has_an_example() -> Result<()> {
    let help = run(oarlock().arg("--help"), "")?;
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|command| *command != "help").collect();
    assert!(commands.len() > 10, "{help}");
    for command in commands {
        Printed::of(oarlock().args([command, "--help"]))?.assert(0, &["Example", &format!("oarlock {command}")]);
    }
    Ok(())
}
