//! What tells a person on call that something is wrong: `status --check`, the gauges and the alert rules.

use std::process::Command;

use crate::support::widgets::*;
use crate::support::*;

#[test]
fn each_fault_shows_in_status_and_in_a_gauge_for_as_long_as_it_lasts() -> Result<()> {
    let (world, []) = sample_world([])?;
    let hub = &world.hub;
    let started = jiff::Timestamp::now().as_second() as f64;
    let host = world.start_with(world.command().arg("--settings-name=settings"))?;
    hub.settle(&host)?;
    host.ask(&["status", "--check"])?.assert(0, &["sample"]);
    let until_refused =
        |kind: &str, count| host.until_metric("oarlock_refused", &[&format!(r#"kind="{kind}""#)], count);

    world.configure("limts: {}")?;
    until_refused("configuration", 1.0)?;
    let maps = format!("/api/v1/namespaces/{SYSTEM}/configmaps");
    hub.create(&maps, &json!({"metadata": {"name": "settings"}, "data": {"sample": "[1]"}}))?;
    world.write("plugins/broken.wasm", b"broken")?;
    hub.add_widget("stuck", json!({"mode": "terminal"}))?;
    until_refused("configuration", 2.0).and(until_refused("file", 1.0))?;
    let stuck = [r#"plugin="sample""#, r#"cluster="(hub)""#, r#"outcome="terminal""#];
    host.until_metric("oarlock_cluster_failing_keys", &stuck, 1.0)?;
    let refusals = [
        "Refused: ConfigMap oarlock-system/settings, key sample",
        "Refused: config.yaml",
        "limts",
        "Refused: plugins/broken.wasm",
    ];
    host.ask(&["status"])?.assert(0, &refusals);
    host.ask(&["status", "--check"])?.assert(1, &["refused: 3, failing keys: 1"]);

    world.configure("{}").and(hub.delete(&format!("{maps}/settings"))).and(hub.delete(&widget("stuck")))?;
    std::fs::remove_file(world.path("plugins/broken.wasm"))?;
    host.until_metric("oarlock_refused", &[], 0.0).and(host.until_metric("oarlock_cluster_failing_keys", &[], 0.0))?;
    host.ask(&["status", "--check"])?.assert(0, &["sample"]);

    let process = |name: &str| host.metric(&format!("process_{name}"), &[]);
    // The kernel gives the time of its boot in whole seconds.
    assert!(
        (started - 2.0..=jiff::Timestamp::now().as_second() as f64 + 1.0).contains(&process("start_time_seconds")?)
    );
    assert!(process("resident_memory_bytes")? > host.memory()? as f64 * 1024.0 && process("cpu_seconds_total")? > 0.0);
    assert!(3.0 < process("open_fds")? && process("open_fds")? < process("max_fds")?);

    // The alerts name only series that the host has. It has none yet of members and reviews, but declares them.
    let (rules, metrics) =
        (std::fs::read_to_string(repository().join("deploy/chart/alerts.yaml"))?, host.probe("/metrics")?.1);
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let names = Vec::from_iter(words.filter(|word| word.starts_with("oarlock_") || word.starts_with("process_")));
    assert!(names.len() >= 9);
    for name in names {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "it needs a system package: `make test-system` runs it"]
fn promtool_finds_that_each_alert_fires_when_it_should() -> Result<()> {
    let [rules, cases] = ["deploy/chart/alerts.yaml", "tests/alerts.yaml"].map(|path| repository().join(path));
    let tested = std::fs::read_to_string(&cases)?;
    for name in std::fs::read_to_string(&rules)?.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tested.contains(&format!("- alertname: {name}\n")), "{name} has no test");
    }
    oarlock_localfleet::run(Command::new("promtool").args(["test", "rules"]).arg(cases), "").map(drop)
}
