//! The operator workload: `examples/site-operator` on every member, imported and native. Each member has one Site.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use oarlock_localfleet::Server;
use serde_json::{Value, json};

use crate::contestant::{Job, PreparedContestant};
use crate::members::{self, Members, View};
use crate::results::{WorkloadResults, percentile};
use crate::stopwatch::{Stopwatch, longest};
use crate::{Contestant, Plan, sites, writes};

const PLUGIN: &str = "target/plugins/site-operator.wasm";
/// The operator's own program.
const MANAGER: &str = "target/site-operator/manager";
const MULTICLUSTER: &str = "target/bench/site-operator-multicluster";
const SITE: &str = "site";
/// The pause after each timed change, whose writes wake the Site again. With one member, the next change would
/// otherwise share those reconciles.
const PAUSE: Duration = Duration::from_millis(80);

/// Measures the plugin, one process on multicluster-runtime, and a process for each member.
pub fn run(plan: &Plan, results: &mut WorkloadResults, count: usize) -> Result<()> {
    let members = Members::start(count)?;
    members.all_servers().into_iter().try_for_each(sites::install_crds)?;
    for member in 0..count {
        sites::add(members.server(member), &members::name(member), SITE)?;
    }
    let views = members.put_behind_views(None)?;
    // An operator's first run creates the Sites' objects. Every turn that counts finds them there, as after a restart.
    let turns = plan.turns(&[Contestant::Oarlock, Contestant::Go, Contestant::GoForEachCluster]);
    for (turn, contestant) in [Contestant::Go].into_iter().chain(turns).enumerate() {
        let prepared = PreparedContestant::new(contestant, &members.hub.kubeconfig(), &jobs(contestant, &views)?)?;
        let changes = if turn == 0 { 0 } else { plan.size(200, 2) };
        take_turn(results, &members, prepared, changes)?;
    }
    Ok(())
}

fn jobs(contestant: Contestant, views: &[View]) -> Result<Vec<Job>> {
    // As in the example's Deployment, from which the plugin has them.
    let native = |program, kubeconfig| Job {
        program,
        arguments: vec!["--backups-to-keep=2".into()],
        environment: &[("SITE_IMAGE", "registry.example.com/web:1"), ("ENABLE_WEBHOOKS", "false")],
        kubeconfig,
        ..Job::default()
    };
    Ok(match contestant {
        Contestant::Oarlock => vec![Job::new(PLUGIN, &[])?],
        Contestant::GoForEachCluster => {
            views.iter().map(|view| native(MANAGER, Some(view.kubeconfig.clone()))).collect()
        }
        _ => vec![native(MULTICLUSTER, None)],
    })
}

fn set_replicas(server: &Server, member: usize, replicas: usize) -> Result<Value> {
    server.patch(&format!("{}/{SITE}", sites::path(&members::name(member))), &json!({"spec": {"replicas": replicas}}))
}

/// What the stopwatch waits for: a member's Deployment with this many replicas.
fn expect(member: usize, replicas: usize) -> (String, Value) {
    (format!("{}/{SITE}", members::name(member)), replicas.into())
}

/// Scales one Site after the other, each to the next of these numbers of replicas, and pauses after each.
fn scale(members: &Members, stopwatch: &Stopwatch, numbers: Range<usize>, pause: Duration) -> Result<()> {
    for (replicas, member) in numbers.zip((0..members.count).cycle()) {
        let expected = expect(member, replicas);
        let name = expected.0.clone();
        stopwatch.time(&[expected], || set_replicas(members.server(member), member, replicas))?;
        stopwatch.until_done(&name)?;
        std::thread::sleep(pause);
    }
    Ok(())
}

/// Starts a contestant while every Deployment is out of date, and then scales one Site after the other.
fn take_turn(
    results: &mut WorkloadResults,
    members: &Members,
    prepared: PreparedContestant,
    changes: usize,
) -> Result<()> {
    let mut stopwatch = Stopwatch::default();
    for server in &members.servers {
        stopwatch.follow(server, "/apis/apps/v1/deployments", "/spec/replicas")?;
    }
    // The run without changes leaves another number than the turn after it starts with.
    let first = usize::from(changes > 0);
    for member in 0..members.count {
        set_replicas(members.server(member), member, first)?;
    }
    let all = Vec::from_iter((0..members.count).map(|member| expect(member, first)));
    let mut running = stopwatch.time(&all, || prepared.start())?;
    let (seconds, anonymous_peak) = running.with_anonymous_peak(|running| {
        let seconds = longest(&stopwatch.finish(|| running.check())?);
        for member in 0..members.count {
            sites::until_served(members.server(member), &members::name(member))?;
        }
        running.settle()?;
        // Go's heap has to grow back after that collection, which must not count as the cost of a change.
        scale(members, &stopwatch, 2..2 + changes, Duration::ZERO)?;
        stopwatch.finish(|| running.check())?;
        running.until_idle()?;
        Ok(seconds)
    })?;
    if changes == 0 {
        return Ok(());
    }
    let contestant = running.contestant();
    results.note(contestant, "cold start s", seconds);

    let count_writes = || writes::count(&members.all_servers(), &[]);
    let writes_before = count_writes()?;
    let before = running.work()?;
    scale(members, &stopwatch, 2 + changes..2 + 2 * changes, PAUSE)?;
    let latencies = stopwatch.finish(|| running.check())?;
    running.until_idle()?;
    results.note_work(&running, before, latencies.len())?;
    // One write for each change is the harness's own.
    results.note(contestant, "writes", (count_writes()? - writes_before) / latencies.len() as f64 - 1.0);
    results.note(contestant, "p50 ms", percentile(&latencies, 0.5));
    results.note_memory(&running);
    results.note(contestant, "anonymous peak MiB", anonymous_peak.max(running.anonymous_mebibytes()));
    results.keep_log(&running)?;
    let specs = (0..members.count).map(|member| {
        let path = format!("/apis/apps/v1/namespaces/{}/deployments/{SITE}", members::name(member));
        Ok(members.server(member).get(&path)?["spec"].take())
    });
    results.check_end_state(contestant, specs.collect::<Result<_>>()?)
}
