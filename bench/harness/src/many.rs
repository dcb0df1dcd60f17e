//! The workload of many controllers: small reconcilers as plugins, as processes, and in one Go process.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use oarlock_localfleet::{Fleet, Server};
use serde_json::{Value, json};

use crate::Contestant::{Go, KubeRs, Oarlock, OneGoBinary, OneGoProcess};
use crate::contestant::{Job, OARLOCK, PreparedContestant, drop_file, install_crds};
use crate::results::{WorkloadResults, digits};
use crate::running::Running;
use crate::stopwatch::{Stopwatch, longest};
use crate::{Contestant, Plan, workers, writes};

const MAPS: &str = "/api/v1/namespaces/apps/configmaps";
const OBJECTS_EACH: usize = 10;
const KEYS: usize = 16;
const VALUE_BYTES: usize = 64;

/// Measures every contestant with `count` reconcilers. Go is also measured with one binary, and in one process.
pub fn run(plan: &Plan, results: &mut WorkloadResults, count: usize) -> Result<()> {
    let hub = start_hub()?;
    let separate = (0..count).map(|number| job(number, 1)).collect::<Result<Vec<_>>>()?;
    let together = [job(0, count)?];
    for contestant in plan.turns(&[Oarlock, Go, KubeRs, OneGoBinary, OneGoProcess]) {
        let jobs = if contestant == OneGoProcess { &together[..] } else { &separate };
        take_turn(plan, results, &hub, contestant, jobs, count)?;
    }
    Ok(())
}

/// Fails unless each contestant runs the stated number of workers in this workload.
pub fn check_workers(plan: &Plan) -> Result<()> {
    let hub = start_hub()?;
    add_objects(&hub, 0, workers::KEYS)?;
    let proxies = [hub.proxy()?];
    for contestant in plan.chosen(&Contestant::PEERS) {
        let prepared = PreparedContestant::new(contestant, &hub.kubeconfig_through(&proxies[0]), &[job(0, 1)?])?;
        workers::check(contestant, prepared, &proxies, "configmaps")?;
    }
    Ok(())
}

fn start_hub() -> Result<Server> {
    let [hub] = Fleet::start()?.add(["hub"])?;
    install_crds(&hub)?;
    hub.create_namespace("apps")?;
    Ok(hub)
}

/// The job for the reconciler numbered `first`. A Go process runs `count` of them, from that number on.
fn job(first: usize, count: usize) -> Result<Job> {
    Job::named(&format!("small-{first}"), &["small", &first.to_string(), &count.to_string()])
}

/// Creates one reconciler's objects, and returns what it has to write on them.
fn add_objects(hub: &Server, number: usize, count: usize) -> Result<Vec<(String, Value)>> {
    let create = |object: usize| {
        let name = format!("app-{number}-{object}");
        let data: Value =
            (0..KEYS).map(|key| (format!("key-{key}"), digits(format_args!("{name}/{key}"), VALUE_BYTES))).collect();
        hub.create(MAPS, &json!({"metadata": {"name": name, "labels": {"app": number.to_string()}}, "data": data}))?;
        Ok((format!("apps/{name}"), (KEYS * VALUE_BYTES * (number + 1)).to_string().into()))
    };
    (0..count).map(create).collect()
}

/// Measures one contestant once, on fresh objects: its cold start, writes and memory.
fn take_turn(
    plan: &Plan,
    results: &mut WorkloadResults,
    hub: &Server,
    contestant: Contestant,
    jobs: &[Job],
    count: usize,
) -> Result<()> {
    hub.delete(MAPS)?;
    let expected =
        (0..count).map(|number| add_objects(hub, number, OBJECTS_EACH)).collect::<Result<Vec<_>>>()?.concat();
    let prepared = PreparedContestant::new(contestant, &hub.kubeconfig(), jobs)?;
    let mut stopwatch = Stopwatch::default();
    results.note_first_start(&prepared);
    stopwatch.follow(hub, MAPS, "/metadata/annotations/weight")?;
    let count_writes = || writes::count(&[hub], &[]);
    let writes_before = count_writes()?;
    let mut running = stopwatch.time(&expected, || prepared.start())?;
    results.note(contestant, "cold start s", longest(&stopwatch.finish(|| running.check())?));
    running.settle()?;
    results.note(contestant, "writes", count_writes()? - writes_before);
    writes::check_rest(plan.size(3, 0), &[hub])?;
    results.note_memory(&running);
    results.keep_log(&running)?;
    let maps = hub.list(MAPS)?.into_iter().map(|map| json!([map["metadata"]["annotations"], map["data"]]));
    results.check_end_state(contestant, maps.collect())?;
    if contestant == Oarlock {
        drop_one_more(results, hub, &mut running, &stopwatch, count)?;
    }
    Ok(())
}

/// Adds a plugin to a running host, and times it up to its first write, which is later than its first reconcile.
///
/// For comparison, it then times compiling that plugin alone.
fn drop_one_more(
    results: &mut WorkloadResults,
    hub: &Server,
    running: &mut Running,
    stopwatch: &Stopwatch,
    number: usize,
) -> Result<()> {
    let plugin = job(number, 1)?.plugin;
    let path = running.prepared.plugins.join("new.wasm");
    stopwatch.time(&add_objects(hub, number, OBJECTS_EACH)?, || drop_file(&path, &plugin))?;
    let first = stopwatch.finish(|| running.check())?.into_iter().min().unwrap_or_default();
    results.note(Oarlock, "first write s", first.as_secs_f64());

    let mut compiler = Command::new(OARLOCK);
    compiler
        .args(["compile", &u32::MAX.to_string()])
        .arg(running.prepared.path("compiled"))
        .stdin(std::fs::File::open(&path)?);
    let started = Instant::now();
    ensure!(compiler.status()?.success(), "the plugin does not compile");
    results.note(Oarlock, "compile s", started.elapsed().as_secs_f64());
    Ok(std::fs::remove_file(path)?)
}
