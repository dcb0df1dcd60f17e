//! Rollouts under constant edits, and through restarts, partitions and further versions.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::*;
use crate::support::hostile::setting;
use crate::support::overlap::assert_no_overlap;

const FLAGS: [&str; 3] = ["--shards=6", "--lease-duration-seconds=6", "--scout-wait-timeout-seconds=4"];
const WIDGETS_EACH: usize = 5;

/// Does `work` while Widgets are resized, deleted and made again. Those with the name `w0` are only resized.
fn under_edits<T>(sites: &[&Site], seed: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
    /// Ends the edits also when `work` panics.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut random = fastrand::Rng::with_seed(seed);
            for size in (1..5_000_000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let (site, name) = (sites[random.usize(..sites.len())], format!("w{}", random.usize(..WIDGETS_EACH)));
                if site.get(&widget(&name)).unwrap().is_null() {
                    site.add_widget(&name, json!({"size": size})).unwrap();
                } else if name != "w0" && random.u8(..3) == 0 {
                    site.delete(&widget(&name)).unwrap();
                } else {
                    site.resize(&name, size).unwrap();
                }
                // It paces the edits, which would otherwise take all of the machine.
                std::thread::sleep(std::time::Duration::from_millis(random.u64(..40)));
            }
        });
        let _stop = Stop(&is_over);
        work().with_context(|| format!("seed {seed}"))
    })
}

#[test]
fn a_sound_version_completes_under_edits_and_a_new_leader_or_a_third_version_skips_no_step() -> Result<()> {
    let (world, [east]) = World::with(["east"])?;
    let sites = [&world.hub, &east];
    sites.into_iter().try_for_each(Site::install_widgets)?;
    let releases = Releases::of_staged(&world, &["1.0.0", "2.0.0", "3.0.0"])?;
    let start = || world.start_replica(&["--leader-elect", "--lease-duration-seconds=15"]);
    let mut host = start()?;
    host.until_metric("oarlock_shard_held", &[], 1.0)?;
    world.register(&east, json!({"ring": "canary"}))?;
    releases.install("1.0.0")?;
    let rollout = |hold: &str| {
        let steps = json!([{"shadow": true, "hold": "1s"}, {"members": ring("canary"), "hold": hold}, {"percent": 50, "hold": "3s"}]);
        json!({"steps": steps, "tolerate": {"deletes": 0, "writes": 0}})
    };
    for site in sites {
        site.add_widget("w0", json!({})).and_then(|_| site.until_seen("w0", json!(0)))?;
    }
    releases.apply("2.0.0", rollout("1h"))?;
    let before = releases.until_step(2, "Holding")?;

    // Each new leader has an empty state directory. The first has stood by, and the second starts after the other has gone.
    for size in [1, 2] {
        let standby = (size == 1).then(start).transpose()?;
        host.terminate().and_then(|()| host.wait())?;
        host = standby.map_or_else(start, Ok)?;
        for site in sites {
            site.resize("w0", size).and_then(|_| site.until_seen("w0", json!(size)))?;
        }
        let runs = ["1.0.0", "2.0.0"].map(|version| host.keys_run_by(version));
        assert_eq!(runs, [set_of(&["(hub)/w0"]), set_of(&["east/w0"])]);
        // The edit makes this leader write the status.
        releases.apply("2.0.0", rollout(&format!("{}h", 1 + size)))?;
        let after = releases.until_step(2, "Holding")?;
        assert!(["attempt", "startedAt", "holdStartedAt"].iter().all(|field| before[field] == after[field]), "{after}");
    }

    let steps = json!([{"approve": true}, {"members": ring("canary")}]);
    releases.apply("3.0.0", json!({"steps": steps}))?;
    let third = releases.until_step(1, "AwaitingApproval")?;
    assert_eq!([&third["from"]["version"], &third["version"]], ["1.0.0", "3.0.0"]);
    host.until("the canary to return", || Ok(host.keys_run_by("1.0.0").contains("east/w0").then_some(())))?;
    assert!(host.keys_run_by("3.0.0").is_empty());

    let status = under_edits(&sites, setting("OARLOCK_SEED", 1)?, || {
        releases.apply("3.0.0", rollout("5s"))?;
        releases.command(&["status", "--watch"])?.assert(0, &["at step 3 of 4", "version 3.0.0 runs"]);
        releases.until_version("3.0.0")
    })?;
    let counts = ["writes", "deletes", "newFailures", "differing"].map(|count| &status["rollout"][count]);
    assert_eq!(counts, [0; 4], "{status}");
    let is_checked_delete =
        |seen: &Seen| seen.method == "DELETE" && seen.path.contains("configmaps/w") && seen.body.contains("dryRun");
    assert!(!east.proxy.requests(is_checked_delete).is_empty(), "no deletion came while it was rolled out");
    Ok(())
}

/// `make soak-rollouts` runs it for longer.
#[test]
fn rollouts_keep_their_promises_among_kills_partitions_and_edits_on_three_replicas() -> Result<()> {
    let (seed, rollouts) = (setting("OARLOCK_SEED", 1)?, setting("OARLOCK_SOAK_ROLLOUTS", 2)?);
    let (world, [east, west]) = widget_world()?;
    let sites = [&world.hub, &east, &west];
    let mut releases = Releases::of_staged(&world, &["1.0.0"])?;
    let mut replicas = (0..3).map(|_| world.start_replica(&FLAGS)).collect::<Result<Vec<_>>>()?;
    world.register(&east, json!({"ring": "canary"})).and(world.register(&west, json!({})))?;
    releases.install("1.0.0")?;
    for site in sites {
        site.add_widget("w0", json!({})).and(site.set_map("bystander", 1))?;
    }
    let statuses = Arc::<Mutex<Vec<Value>>>::default();
    let collection = format!("/apis/oarlock.dev/v1alpha1/namespaces/{SYSTEM}/plugins");
    let seen = statuses.clone();
    let _watch = world
        .hub
        .watch(&collection, move |mut plugin| seen.lock().unwrap().push(plugin["status"]["rollout"].take()))?;

    let (mut random, mut retired, mut stable) = (fastrand::Rng::with_seed(seed), Vec::new(), "1.0.0".to_owned());
    let steps = json!([{"members": ring("canary"), "hold": "1s"}, {"approve": true}, {"percent": 50, "hold": "1s"}]);
    let mut faults = Vec::new();
    let mut disturb = |replicas: &mut Vec<Replica>, retired: &mut Vec<Replica>| {
        if faults.is_empty() {
            faults.extend(0..4);
            random.shuffle(&mut faults);
        }
        let victim = random.usize(..replicas.len());
        match faults.pop() {
            Some(fault @ (0 | 1)) => {
                let old = &replicas[victim];
                if fault == 0 { old.kill() } else { old.terminate().and_then(|()| old.wait().map(drop)) }?;
                retired.push(std::mem::replace(&mut replicas[victim], world.start_replica(&FLAGS)?));
            }
            Some(2) => {
                let replica = &replicas[victim];
                replica.proxy.intercept(|_| Action::Answer(503, String::new()));
                replica.proxy.cut_watches();
                replica.until_metric("oarlock_shard_held", &[], 0.0)?;
                replica.proxy.pass_all();
            }
            _ => {
                east.go_down();
                world.until_member("east", "Unreachable")?;
                east.proxy.pass_all();
            }
        }
        anyhow::Ok(())
    };
    under_edits(&sites, seed, || {
        for number in 0..rollouts {
            let flaw = if number % 2 == 0 { "" } else { ["-wipe", "-crash"][(seed / 2 + number / 2) as usize % 2] };
            let version = format!("{}.0.0{flaw}", number + 2);
            releases.push(&version, &sample("staged", &version)?)?;
            releases.apply(&version, json!({"steps": steps, "tolerate": {"deletes": 0}}))?;
            let run_anywhere = |hosts: [&[Replica]; 2]| {
                hosts.into_iter().flatten().flat_map(|it| it.keys_run_by(&version)).collect::<Vec<_>>()
            };
            releases.plugin.until(|plugin| plugin["status"]["rollout"]["version"] == *version)?;
            disturb(&mut replicas, &mut retired)?;
            if flaw.is_empty() {
                releases.until_step(2, "AwaitingApproval")?;
                disturb(&mut replicas, &mut retired)?;
            } else {
                releases.until_rolled_back(
                    1,
                    if flaw == "-wipe" { "TooManyDeletes" } else { "NewFailures" },
                    &stable,
                )?;
            }
            let keys = run_anywhere([&replicas, &retired]);
            assert!(!keys.is_empty() && keys.iter().all(|key| key.starts_with("east/")), "{version}: {keys:?}");
            if flaw.is_empty() {
                releases.command(&["approve"])?.assert(0, &["Approved"]);
                disturb(&mut replicas, &mut retired)?;
                releases.until_version(&version)?;
                stable = version;
            }
        }
        Ok(())
    })?;

    for site in sites {
        assert!(site.get(&format!("{MAPS}/bystander"))?.is_object(), "seed {seed}");
        let size = site.get(&widget("w0"))?["spec"]["size"].as_u64().unwrap_or_default();
        site.until_seen("w0", json!(size))?;
    }
    let statuses = statuses.lock().unwrap();
    let mut places = Vec::from_iter(statuses.iter().filter_map(|it| it["attempt"].as_u64().zip(it["step"].as_u64())));
    places.dedup();
    let is_next = |(earlier, later): ((u64, u64), (u64, u64))| {
        later == (earlier.0, earlier.1 + 1) || (later.0 > earlier.0 && later.1 == 1)
    };
    assert!(places.windows(2).all(|pair| is_next((pair[0], pair[1]))), "seed {seed}: {places:?}");
    assert_eq!(places.iter().filter(|(_, step)| *step == 1).count() as u64, rollouts, "seed {seed}: {places:?}");
    assert!(
        replicas.iter().chain(&retired).all(|replica| replica.said(&["the host panicked"]).is_empty()),
        "seed {seed}"
    );
    assert_no_overlap(replicas.iter().chain(&retired), "staged", seed).map(drop)
}
