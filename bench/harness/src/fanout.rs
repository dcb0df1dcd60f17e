//! The fan-out workloads: one ConfigMap on the hub is copied to every member, and drift is repaired.

use std::time::Duration;

use anyhow::Result;
use oarlock_localfleet::{Action, Gate};
use serde_json::{Value, json};

use crate::contestant::{Job, PreparedContestant};
use crate::members::{Members, name};
use crate::results::{WorkloadResults, digits, percentile};
use crate::running::Running;
use crate::stopwatch::{Stopwatch, longest};
use crate::{Contestant, Plan, member_view, workers, writes};

const POINTER: &str = "/data/revision";
const FAR_ROUND_TRIP: Duration = Duration::from_millis(50);

/// The clusters that every contestant runs against, and the size of the workload.
struct Testbed {
    members: Members,
    /// The path of the original.
    original: String,
    /// How often the original is edited. Every fleet gets the same number of copies written, so the smaller gets more
    /// edits.
    edits: usize,
    drifts: usize,
}

/// Measures every contestant on a fleet of this size. With `has_faults` it then measures Oarlock with hanging members.
pub fn run(plan: &Plan, results: &mut WorkloadResults, members: usize, has_faults: bool) -> Result<()> {
    let testbed = Testbed::new(plan, members, "fanout")?;
    for contestant in plan.turns(&Contestant::PEERS) {
        testbed.take_turn(plan, results, contestant)?;
    }
    if has_faults {
        for _ in 0..plan.fault_rounds() {
            testbed.hang(results)?;
        }
    }
    Ok(())
}

/// Measures the README's copier on a fleet that is far away.
///
/// Go also runs with a worker for each member, as somebody would tune it.
pub fn run_far(plan: &Plan, results: &mut WorkloadResults, members: usize) -> Result<()> {
    let testbed = Testbed::new(plan, members, member_view::NAMESPACE)?;
    let _views = testbed.members.put_behind_views(Some(FAR_ROUND_TRIP))?;
    for contestant in plan.turns(&[Contestant::Oarlock, Contestant::Go, Contestant::WideGo]) {
        let workers = if contestant == Contestant::WideGo { members } else { workers::WORKERS };
        let job = Job::new("target/plugins/copier.wasm", &["copier", &workers.to_string()])?;
        testbed.reset()?;
        let prepared = PreparedContestant::new(contestant, &testbed.members.hub.kubeconfig(), &[job])?;
        let (mut running, stopwatch, seconds) = testbed.cold_start(prepared)?;
        results.note(contestant, "cold start s", seconds);
        testbed.measure_edits(results, &mut running, &stopwatch)?;
        results.keep_log(&running)?;
        testbed.check_copies(results, contestant)?;
    }
    Ok(())
}

/// Fails unless each contestant runs the stated number of workers in this workload.
pub fn check_workers(plan: &Plan) -> Result<()> {
    let testbed = Testbed::new(plan, workers::KEYS, "fanout")?;
    let proxies = testbed.members.put_behind_proxies(0..workers::KEYS)?;
    for contestant in plan.chosen(&Contestant::PEERS) {
        workers::check(contestant, testbed.prepare_contestant(contestant)?, &proxies, "configmaps")?;
    }
    Ok(())
}

fn copy_path(member: usize) -> String {
    format!("/api/v1/namespaces/{}/configmaps/settings", name(member))
}

/// A merge patch that sets the ConfigMap's revision.
fn revision(text: impl ToString) -> Value {
    json!({"data": {"revision": text.to_string()}})
}

/// What the stopwatch waits for: these members' copies at this revision.
fn expect(members: impl Iterator<Item = usize>, revision: usize) -> Vec<(String, Value)> {
    members.map(|member| (format!("{}/settings", name(member)), revision.to_string().into())).collect()
}

impl Testbed {
    /// Starts the clusters, and creates the original in this namespace of the hub.
    fn new(plan: &Plan, count: usize, namespace: &str) -> Result<Self> {
        let members = Members::start(count)?;
        members.hub.create_namespace(namespace)?;
        let maps = format!("/api/v1/namespaces/{namespace}/configmaps");
        let metadata = json!({"name": "settings", "labels": {"example.com/copy": "true"}});
        let data: Value = (0..24).map(|key| (format!("setting-{key}"), digits(key, 64))).collect();
        members.hub.create(&maps, &json!({"metadata": metadata, "data": data}))?;
        let original = format!("{maps}/settings");
        Ok(Self { members, original, edits: plan.size(4000, 20) / count, drifts: plan.size(200, 4) })
    }

    fn prepare_contestant(&self, contestant: Contestant) -> Result<PreparedContestant> {
        PreparedContestant::new(contestant, &self.members.hub.kubeconfig(), &[Job::named("fanout", &["fanout"])?])
    }

    /// Puts the original back to revision 0, and removes the copies.
    fn reset(&self) -> Result<()> {
        self.members.hub.patch(&self.original, &revision(0))?;
        for member in 0..self.members.count {
            self.members.server(member).delete(copy_path(member).trim_end_matches("/settings"))?;
        }
        Ok(())
    }

    /// Starts a contestant, and waits until every member has its copy. Also returns how many seconds that took.
    fn cold_start(&self, prepared: PreparedContestant) -> Result<(Running, Stopwatch, f64)> {
        let mut stopwatch = Stopwatch::default();
        for server in &self.members.servers {
            stopwatch.follow(server, "/api/v1/configmaps", POINTER)?;
        }
        let mut running = stopwatch.time(&expect(0..self.members.count, 0), || prepared.start())?;
        let seconds = longest(&stopwatch.finish(|| running.check())?);
        Ok((running, stopwatch, seconds))
    }

    /// Edits the original repeatedly, and returns how long each edit took to reach each of the first `timed` members.
    ///
    /// An edit starts once those members have the one before.
    fn edit(&self, running: &mut Running, stopwatch: &Stopwatch, first: usize, timed: usize) -> Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        for edit in first..first + self.edits {
            stopwatch.time(&expect(0..timed, edit), || self.members.hub.patch(&self.original, &revision(edit)))?;
            latencies.extend(stopwatch.finish(|| running.check())?);
        }
        Ok(latencies)
    }

    /// Records what each copy costs, how long the median one takes, and how long an edit takes to the last member.
    fn measure_edits(&self, results: &mut WorkloadResults, running: &mut Running, stopwatch: &Stopwatch) -> Result<()> {
        let servers = self.members.all_servers();
        let writes_before = writes::count(&servers, &[])?;
        let before = running.work()?;
        let latencies = self.edit(running, stopwatch, 1, self.members.count)?;
        results.note_work(running, before, latencies.len())?;
        // The edits are the harness's own writes.
        results.note(running.contestant(), "writes", writes::count(&servers, &[])? - writes_before - self.edits as f64);
        results.note(running.contestant(), "p50 ms", percentile(&latencies, 0.5));
        let to_last: Vec<Duration> =
            latencies.chunks(self.members.count).filter_map(|edit| edit.iter().max().copied()).collect();
        results.note(running.contestant(), "last member ms", percentile(&to_last, 0.5));
        Ok(())
    }

    /// Measures one contestant once: its cold start, edits, drift repair, memory and writes.
    fn take_turn(&self, plan: &Plan, results: &mut WorkloadResults, contestant: Contestant) -> Result<()> {
        let servers = self.members.all_servers();
        let count = self.members.count;
        self.reset()?;
        let (mut running, stopwatch, seconds) = self.cold_start(self.prepare_contestant(contestant)?)?;
        results.note(contestant, "cold start s", seconds);
        self.measure_edits(results, &mut running, &stopwatch)?;
        running.settle()?;

        let mut repairs = Vec::new();
        for member in (0..self.drifts).map(|drift| drift * 7 % count) {
            let drift = || self.members.server(member).patch(&copy_path(member), &revision("drifted"));
            stopwatch.time(&expect([member].into_iter(), self.edits), drift)?;
            repairs.extend(stopwatch.finish(|| running.check())?);
        }
        results.note(contestant, "repair p50 ms", percentile(&repairs, 0.5));
        results.note_memory(&running);
        results.keep_log(&running)?;
        results.note(contestant, "members", count as f64);
        // With the large fleet, the wait is longer than the interval of Oarlock's health probes.
        let rest = plan.size(if count > 20 { 11 } else { 3 }, 0);
        writes::check_rest(rest, &servers)?;
        self.check_copies(results, contestant)
    }

    fn check_copies(&self, results: &mut WorkloadResults, contestant: Contestant) -> Result<()> {
        let data = |member| Ok(self.members.server(member).get(&copy_path(member))?["data"].take());
        results.check_end_state(contestant, (0..self.members.count).map(data).collect::<Result<_>>()?)
    }

    /// Measures Oarlock's latency for the healthy members, before and while others hang.
    ///
    /// The last tenth of the members is reached through proxies, which then stop answering.
    fn hang(&self, results: &mut WorkloadResults) -> Result<()> {
        let healthy = self.members.count - self.members.count / 10;
        let proxies = self.members.put_behind_proxies(healthy..self.members.count)?;
        self.reset()?;
        let (mut running, stopwatch, _) = self.cold_start(self.prepare_contestant(Contestant::Oarlock)?)?;
        let latencies = self.edit(&mut running, &stopwatch, 1, healthy)?;
        results.note(Contestant::Oarlock, "calm p50 ms", percentile(&latencies, 0.5));
        for proxy in &proxies {
            proxy.intercept(|_| Action::Hold(Gate::new()));
        }
        let latencies = self.edit(&mut running, &stopwatch, self.edits + 1, healthy)?;
        results.note(Contestant::Oarlock, "disturbed p50 ms", percentile(&latencies, 0.5));
        Ok(())
    }
}
