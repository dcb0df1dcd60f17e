//! The workload of Go plugins at rest: what a reconcile costs that writes nothing, and what each plugin costs to load.

use std::time::Duration;

use anyhow::{Context, Result};
use oarlock_localfleet::{Client, Fleet, Server, until_within};
use serde_json::json;

use crate::contestant::{Job, PreparedContestant, forget_compiled, install_crds};
use crate::results::{Results, WorkloadResults};
use crate::running::Running;
use crate::{Contestant, Plan, sites};

/// Each plugin's file, which also names its samples, and its label.
pub const PLUGINS: [(&str, &str); 3] =
    [("plain", "Go plugin"), ("typed", "Go plugin with `k8s.io/api`"), ("site-operator", "Imported operator")];
const NAMESPACE: &str = "/api/v1/namespaces/default";
const PATIENCE: Duration = Duration::from_secs(300);

pub fn run(plan: &Plan, results: &mut Results) -> Result<()> {
    let [hub] = Fleet::start()?.add(["hub"])?;
    install_crds(&hub)?;
    sites::install_crds(&hub)?;
    let names = Vec::from_iter((0..plan.size(50, 2)).map(|number| format!("site-{number}")));
    for name in &names {
        sites::add(&hub, "default", name)?;
    }
    // The first start is measured here, even if an earlier workload has compiled the plugin.
    forget_compiled();
    // The operator alone takes a minute to compile.
    let plugins = &PLUGINS[..plan.size(3, 2)];
    plugins.iter().for_each(|(plugin, _)| results.forget(plugin));
    // Their figures are compared, and a machine's speed drifts, so they take turns.
    for (turn, (plugin, _)) in plan.rotate(plugins).into_iter().enumerate() {
        take_turn(plan, &mut results.for_workload(plugin, &plan.output), &hub, plugin, &names, turn)?;
    }
    Ok(())
}

fn take_turn(
    plan: &Plan,
    results: &mut WorkloadResults,
    hub: &Server,
    plugin: &str,
    names: &[String],
    turn: usize,
) -> Result<()> {
    let job = Job::new(&format!("target/plugins/{plugin}.wasm"), &[])?;
    results.note(Contestant::Oarlock, "file MB", job.plugin.len() as f64 / 1e6);
    let prepared = PreparedContestant::new(Contestant::Oarlock, &hub.kubeconfig(), &[job])?;
    results.note_first_start(&prepared);
    let mut running = prepared.start()?;
    let is_operator = plugin == "site-operator";
    if is_operator {
        sites::until_served(hub, "default")?;
    }
    // A Site's reconcile is woken through its Service, which takes a run of the handler too.
    let (collection, runs_each) = if is_operator { ("services", 2.0) } else { ("configmaps", 1.0) };
    let edits = plan.size(10, 1);
    until_at_rest(&mut running, names.len() as f64)?;
    running.until_idle()?;
    let mut runs = until_at_rest(&mut running, 0.0)?;
    let before = running.work()?;
    for edit in 0..edits {
        for name in names {
            let labels = json!({"turn": format!("{plugin}-{turn}-{edit}")});
            hub.patch(&format!("{NAMESPACE}/{collection}/{name}"), &json!({"metadata": {"labels": labels}}))?;
        }
        runs += runs_each * names.len() as f64;
        // Reading the metrics costs the host CPU too, and only the operator is slow enough to fall behind the edits.
        if is_operator || edit + 1 == edits {
            runs = until_at_rest(&mut running, runs)?;
        }
    }
    results.note_work(&running, before, edits * names.len())?;
    results.note_memory(&running);
    results.keep_log(&running)
}

/// Waits until the host has run this many reconciles and has no more to run. Returns how many it has run.
fn until_at_rest(running: &mut Running, least: f64) -> Result<f64> {
    until_within(PATIENCE, "the reconciles", || {
        running.check()?;
        let url = format!("http://127.0.0.1:{}", running.prepared.metrics_port.context("it has no metrics")?);
        let Ok(metrics) = Client::plain(&url)?.text("/metrics") else { return Ok(None) };
        let sum = |name: &str| -> f64 {
            let samples = metrics.lines().filter(|line| line.starts_with(name));
            samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        };
        let runs = sum("oarlock_reconciles_total");
        Ok((runs >= least && sum("oarlock_queue_depth") == 0.0).then_some(runs))
    })
    .with_context(|| running.log())
}
