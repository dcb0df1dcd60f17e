//! Three replicas and three members go through seeded faults under constant edits. `make soak` runs it for longer.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::hostile::{self, Hostile, setting};
use crate::support::overlap::assert_no_overlap;
use crate::support::puppet::tenant_world;
use crate::support::widgets::*;
use crate::support::*;

const FLAGS: [&str; 3] = ["--shards=6", "--lease-duration-seconds=6", "--scout-wait-timeout-seconds=4"];
/// Room for the allocator and for one more revision of the plugin. The model tests find leaks of a few bytes.
const MAX_GROWTH_MIB: usize = 4;
const WIDGETS_EACH: usize = 6;
/// A history that is full from the start, so that its filling up cannot hide a leak.
const HISTORY: usize = 128 << 10;
const FAULTS: u64 = 10;

#[test]
fn the_fleet_converges_with_no_key_run_twice_at_once_and_memory_flat() -> Result<()> {
    let (seed, steps) = (setting("OARLOCK_SEED", 1)?, setting("OARLOCK_SOAK_STEPS", 2 * FAULTS)?);
    let (world, members) = tenant_world(["m0", "m1", "m2"])?;
    world.hub.install_widgets()?;
    world.write("plugins/sample.wasm", &sample("sample", "1.0.0")?)?;
    world.configure(hostile::configuration(HISTORY))?;
    let mut replicas = (0..3).map(|_| world.start_replica(&FLAGS)).collect::<Result<Vec<_>>>()?;
    let mut keys = Vec::new();
    for member in &members {
        member.install_widgets().and(world.register(member, json!({})))?;
        for number in 0..WIDGETS_EACH {
            let name = format!("{}-{number}", member.name());
            world.hub.add_widget(&name, json!({"mode": "apply", "cluster": member.name(), "target": name}))?;
            member.add_widget(&name, json!({"mode": "echo"}))?;
            keys.push((member, name));
        }
    }

    let (is_over, mut retired) = (AtomicBool::new(false), Vec::new());
    let memory = std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut random = fastrand::Rng::with_seed(seed);
            for size in (1..5_000_000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let (member, name) = &keys[random.usize(..keys.len())];
                if random.bool() { &world.hub } else { *member }.resize(name, size).unwrap();
            }
        });
        let memory = disturb(&world, &members, &mut replicas, &mut retired, fastrand::Rng::with_seed(seed), steps);
        is_over.store(true, Ordering::Relaxed);
        memory
    });
    let (early, peak) = memory.with_context(|| format!("seed {seed}"))?;

    for (member, name) in &keys {
        let wanted = world.hub.get(&widget(name))?["spec"]["size"].as_u64().unwrap_or_default().to_string();
        member.until(&format!("{MAPS}/{name}"), |map| map["data"]["size"] == wanted)?;
        member
            .until(&widget(name), |held| held["status"]["seen"] == held["spec"]["size"].as_u64().unwrap_or_default())?;
    }
    let handovers = assert_no_overlap(replicas.iter().chain(&retired), "sample", seed)?;
    assert!(handovers >= 10, "seed {seed}: keys moved between replicas only {handovers} times");
    let lasting = &replicas[0];
    lasting.until_memory_is_back(early, MAX_GROWTH_MIB).with_context(|| format!("seed {seed}"))?;
    assert!(peak < hostile::worst_case(HISTORY) >> 20, "seed {seed}: the hostile tenant took {peak} MiB");
    assert!(replicas.iter().chain(&retired).all(|replica| replica.said(&["panicked"]).is_empty()), "seed {seed}");
    eprintln!(
        "{steps} faults, {} restarts. The replica that never stopped: {} reconciles, {early} kB early, \
         {} kB at the end, at most {peak} MiB more under the hostile tenant",
        retired.len(),
        lasting.metric("oarlock_reconciles_total", &[])?,
        lasting.memory()?,
    );
    Ok(())
}

/// Returns the first replica's least memory over one round of faults, a quarter of the way in, in kB,
/// and the most that the hostile tenant added to it, in MiB.
fn disturb(
    world: &World,
    members: &[Site],
    replicas: &mut [Replica],
    retired: &mut Vec<Replica>,
    mut random: fastrand::Rng,
    steps: u64,
) -> Result<(usize, usize)> {
    let mut hostile = Hostile::new(world, random.u64(..))?;
    let (mut faults, mut early, mut peak) = (Vec::new(), usize::MAX, 0);
    let measured_from = (steps / 4).max(FAULTS);
    for step in 0..steps {
        if faults.is_empty() {
            faults.extend(0..FAULTS);
            random.shuffle(&mut faults);
        }
        let (member, victim) = (&members[random.usize(..members.len())], random.usize(1..replicas.len()));
        match faults.pop() {
            Some(fault @ (0 | 1)) => {
                if fault == 0 {
                    replicas[victim].kill()
                } else {
                    replicas[victim].terminate().and_then(|()| replicas[victim].wait().map(drop))
                }?;
                retired.push(std::mem::replace(&mut replicas[victim], world.start_replica(&FLAGS)?));
            }
            Some(2) => {
                let replica = &replicas[random.usize(..replicas.len())];
                replica.cut_off_from_leases();
                replica.until_metric("oarlock_shard_held", &[], 0.0)?;
                replica.proxy.pass_all();
            }
            Some(3) => {
                member.go_down();
                world.until_member(member.name(), "Unreachable")?;
                member.proxy.pass_all();
            }
            Some(4) => {
                let token = member
                    .kubectl(&["create", "token", "rotated", "--duration", &format!("{}h", step + 1)], "")
                    .or_else(|_| new_account(member))?;
                world.hub.store_kubeconfig(
                    SYSTEM,
                    member.name(),
                    &world.fleet.kubeconfig(member.proxy.port(), &json!({"token": token})),
                )?;
            }
            Some(5) => world.write("plugins/sample.wasm", &sample("sample", &format!("1.{step}.1"))?)?,
            Some(fault @ (6 | 7)) => {
                // The member's Widgets or the ConfigMaps that the hub's keys write there are throttled or fail.
                let kind = if random.bool() { "widgets" } else { "configmaps" };
                member.proxy.forget_requests();
                member.proxy.intercept(move |seen| match fault {
                    _ if !seen.path.contains(kind) => Action::Pass,
                    6 => Action::Throttle(3),
                    _ => Action::Answer(500, String::new()),
                });
                member.proxy.cut_watches();
                member.until_request(|seen| seen.path.contains(kind))?;
                until_more_work(replicas)?;
                member.proxy.pass_all();
            }
            Some(8) => {
                let growth = replicas[0].peak_growth(|| {
                    hostile.arrive()?;
                    (0..3)
                        .try_for_each(|_| hostile.act(|name| replicas.iter().any(|replica| replica.runs(name) > 0)))?;
                    hostile.leave()
                });
                peak = peak.max(growth?);
            }
            _ => [&member.proxy, &replicas[victim].proxy].iter().for_each(|proxy| proxy.cut_watches()),
        }
        // The next fault comes once work has gone on, whether or not the fleet has settled.
        until_more_work(replicas)?;
        if (measured_from..measured_from + FAULTS).contains(&(step + 1)) {
            early = early.min(replicas[0].memory()?);
        }
    }
    Ok((early, peak))
}

fn until_more_work(replicas: &[Replica]) -> Result<()> {
    let count = |replica: &Replica| replica.metric("oarlock_reconciles_total", &[r#"plugin="sample""#]);
    let reconciles = || replicas.iter().map(count).sum::<Result<f64>>();
    let before = reconciles()?;
    until("more work", || Ok((reconciles()? > before + 150.0).then_some(())))
}

fn new_account(member: &Site) -> Result<String> {
    member.kubectl(&["create", "serviceaccount", "rotated"], "")?;
    member.kubectl(
        &["create", "clusterrolebinding", "rotated", "--clusterrole=cluster-admin", "--serviceaccount=default:rotated"],
        "",
    )?;
    member.kubectl(&["create", "token", "rotated"], "")
}
