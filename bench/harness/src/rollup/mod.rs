//! The roll-up workloads: each Cluster's status adds up its BundleDeployments, as `clusterstatus` does.

mod faults;
mod mock;
mod objects;
mod testbed;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oarlock_localfleet::until_within;
use serde_json::{Value, json};

use self::mock::Mock;
use self::objects::WORKSPACE;
use self::testbed::{PATIENCE, Shape, Testbed, collection};
use crate::Contestant::{self, Go, GoPlugin, KubeRs, NoHistory, Oarlock, PythonPlugin, TrimmedGo};
use crate::contestant::{Job, PreparedContestant};
use crate::results::{WorkloadResults, percentile};
use crate::{Plan, workers, writes};

/// A rate that no contestant reaches, in place of Oarlock's default limits.
const UNLIMITED: usize = 1_000_000;

/// Measures every contestant on 500 Clusters, and then Oarlock beside a spinning tenant.
pub fn run_small(plan: &Plan, results: &mut WorkloadResults) -> Result<()> {
    let testbed = Testbed::new(Shape::usual(plan.size(500, 10), plan.size(1000, 20)))?;
    for contestant in plan.turns(&[Oarlock, Go, TrimmedGo, KubeRs, NoHistory, GoPlugin, PythonPlugin]) {
        take_turn(plan, results, &testbed, contestant)?;
    }
    (0..plan.fault_rounds()).try_for_each(|round| faults::spin(&testbed, results, prepare(&testbed, Oarlock)?, round))
}

/// Measures memory at 100,000 objects, and then Oarlock's in a relist.
pub fn run_large(plan: &Plan, results: &mut WorkloadResults) -> Result<()> {
    let testbed =
        Testbed::new(Shape { is_for_memory: true, ..Shape::usual(plan.size(5000, 40), plan.size(1000, 20)) })?;
    for contestant in plan.turns(&[Oarlock, Go, TrimmedGo]) {
        take_turn(plan, results, &testbed, contestant)?;
    }
    if plan.fault_rounds() > 0 { faults::relist(&testbed, results, job(Oarlock)?) } else { Ok(()) }
}

/// Measures memory at 100,000 objects that compress badly. It varies so little that one round does.
pub fn run_random(plan: &Plan, results: &mut WorkloadResults) -> Result<()> {
    let usual = Shape::usual(plan.size(5000, 10), plan.size(1000, 20));
    let testbed = Testbed::new(Shape { has_random_values: true, is_for_memory: true, ..usual })?;
    plan.chosen(&[Oarlock, Go, TrimmedGo]).try_for_each(|contestant| take_turn(plan, results, &testbed, contestant))
}

/// Measures ten Clusters with this many deployments each. Ten of those change in a second.
pub fn run_list(plan: &Plan, results: &mut WorkloadResults, deployments: usize) -> Result<()> {
    let change_interval = Duration::from_millis(100);
    let testbed = Testbed::new(Shape { deployments, change_interval, ..Shape::usual(10, plan.size(100, 20)) })?;
    plan.turns(&[Oarlock, TrimmedGo])
        .into_iter()
        .try_for_each(|contestant| take_turn(plan, results, &testbed, contestant))
}

/// Measures every contestant against the mock, which sends changes as fast as they are rolled up.
pub fn run_saturated(plan: &Plan, results: &mut WorkloadResults) -> Result<()> {
    let testbed = Testbed::new(Shape::usual(plan.size(500, 10), plan.size(10_000, 200)))?;
    testbed.reset()?;
    // A machine's speed drifts, so each round has two short turns in place of a long one.
    for contestant in plan.turns(&[Oarlock, Go, TrimmedGo, KubeRs]).repeat(plan.size(2, 1)) {
        let mock = Mock::start(&testbed)?;
        let kubeconfig = testbed.hub.kubeconfig_through(&mock.proxy);
        let mut prepared = PreparedContestant::new(contestant, &kubeconfig, &[job(contestant)?])?;
        if contestant.is_oarlock() {
            prepared.configure(&json!({"limits": {"writesPerSecond": UNLIMITED}}))?;
            prepared.add_flag(&format!("--kube-api-qps={UNLIMITED}"));
        }
        let mut running = prepared.start()?;
        until_within(PATIENCE, "the first statuses", || running.check().map(|()| mock.finished_at()))?;

        let before = running.work()?;
        let started = Instant::now();
        mock.send(testbed.shape.changes);
        let ended = until_within(PATIENCE, "the statuses", || running.check().map(|()| mock.finished_at()))
            .with_context(|| running.log())?;
        results.note_work(&running, before, testbed.shape.changes)?;
        results.note(contestant, "changes a second", testbed.shape.changes as f64 / (ended - started).as_secs_f64());
        results.check_end_state(contestant, mock.clusters().into_iter().map(status_without_times).collect())?;
        results.keep_log(&running)?;
    }
    Ok(())
}

/// Fails unless each contestant runs the stated number of workers in this workload.
pub fn check_workers(plan: &Plan) -> Result<()> {
    let testbed = Testbed::new(Shape::usual(workers::KEYS, 0))?;
    testbed.reset()?;
    let proxies = [testbed.hub.proxy()?];
    let kubeconfig = testbed.hub.kubeconfig_through(&proxies[0]);
    for contestant in plan.chosen(&[Oarlock, Go, TrimmedGo, KubeRs]) {
        let prepared = PreparedContestant::new(contestant, &kubeconfig, &[job(contestant)?])?;
        workers::check(contestant, prepared, &proxies, "clusters")?;
    }
    Ok(())
}

fn job(contestant: Contestant) -> Result<Job> {
    let plugin = match contestant {
        GoPlugin => "target/plugins/rollup-go.wasm",
        PythonPlugin => "target/plugins/rollup-python.wasm",
        _ => "dist/plugins/clusterstatus.wasm",
    };
    Job::new(plugin, if contestant == TrimmedGo { &["rollup", "trimmed"] } else { &["rollup"] })
}

fn prepare(testbed: &Testbed, contestant: Contestant) -> Result<PreparedContestant> {
    PreparedContestant::new(contestant, &testbed.hub.kubeconfig(), &[job(contestant)?])
}

/// Measures one contestant once: its cold start, the stream of changes, memory and writes.
fn take_turn(plan: &Plan, results: &mut WorkloadResults, testbed: &Testbed, contestant: Contestant) -> Result<()> {
    let count_writes = || writes::count(&[&testbed.hub], &["bundledeployments"]);
    let writes_before = count_writes()?;
    let prepared = prepare(testbed, contestant)?;
    results.note_first_start(&prepared);
    let (mut running, stopwatch, seconds) = testbed.cold_start(prepared)?;
    results.note(contestant, "cold start s", seconds);
    if testbed.shape.is_for_memory {
        running.settle()?;
    }

    let before = running.work()?;
    let latencies = testbed.stream(&mut running, &stopwatch)?;
    results.note_work(&running, before, testbed.shape.changes)?;
    results.note(contestant, "p50 ms", percentile(&latencies, 0.5));
    results.note_memory(&running);
    results.note(contestant, "writes", count_writes()? - writes_before);
    writes::check_rest(plan.size(3, 0), &[&testbed.hub])?;
    results.keep_log(&running)?;
    drop(running);

    results.note(contestant, "JSON MiB", testbed.json_mebibytes()?);
    let clusters = testbed.hub.list(&collection("clusters", WORKSPACE))?;
    results.check_end_state(contestant, clusters.into_iter().map(status_without_times).collect())
}

fn status_without_times(mut cluster: Value) -> Value {
    for condition in cluster["status"]["conditions"].as_array_mut().into_iter().flatten() {
        condition["lastUpdateTime"].take();
    }
    cluster["status"].take()
}
