//! Leader election and shards.

use std::collections::BTreeSet;

use crate::support::widgets::*;
use crate::support::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/oarlock-system/leases/oarlock-shard-0-of-1";
const SHORT: [&str; 2] = ["--leader-elect", "--lease-duration-seconds=6"];

fn leader(world: &World, flags: &[&str]) -> Result<Replica> {
    let leader = world.start_replica(flags)?;
    leader.until_said(&["lease acquired"])?;
    Ok(leader)
}

/// Waits until the shards are spread as given, in any order.
fn until_spread(replicas: &[&Replica], expected: &[usize]) -> Result<()> {
    until(&format!("the spread {expected:?}"), || {
        let mut held = replicas.iter().map(|replica| replica.shards()).collect::<Result<Vec<_>>>()?;
        held.sort();
        Ok((held == expected).then_some(()))
    })
}

#[test]
fn a_leader_drains_and_releases_and_a_warm_standby_takes_over() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    // Far longer than the test waits, so only a release can explain a hand-over.
    let flags = ["--leader-elect", "--lease-duration-seconds=600"];
    let (hub, first) = (&world.hub, leader(&world, &flags)?);
    let second = world.start_replica(&flags)?;
    world.register(&east, json!({}))?;
    second.until_metric("oarlock_member_ready", &[], 1.0)?;

    let gate = east.hold(|seen| seen.path.ends_with("/gate"));
    hub.add_widget("held", json!({"mode": "live", "cluster": "east", "target": "gate"}))?;
    east.until_request(|seen| seen.path.ends_with("/gate"))?;
    let holder = hub.get(LEASE)?["spec"]["holderIdentity"].take();
    first.terminate()?;
    first.until_said(&["stopping"])?;
    hub.add_widget("late", json!({"mode": "echo"}))?;
    first.until_metric("oarlock_queue_depth", &[], 2.0)?;
    assert_eq!(hub.get(LEASE)?["spec"]["holderIdentity"], holder, "it holds the lease while it drains");
    let is_work = |seen: &Seen| seen.is_write() && !seen.path.contains("leases");
    assert!(second.proxy.requests(is_work).is_empty() && second.said(&["ran"]).is_empty());

    gate.cancel();
    assert!(first.wait()?.success());
    hub.until_seen("late", json!(0))?;
    second.until_runs("late", 1)?;
    assert_eq!([first.runs("held"), first.runs("late"), second.runs("late")], [1, 0, 1]);
    Ok(())
}

#[test]
fn a_leader_that_loses_its_lease_starts_no_more_writes_and_a_crashed_one_is_replaced() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    world.configure("requestTimeout: 50s")?;
    let (hub, first) = (&world.hub, leader(&world, &SHORT)?);
    let second = world.start_replica(&SHORT)?;
    world.register(&east, json!({}))?;
    let (gate, mut is_first) = (Gate::new(), true);
    let held = gate.clone();
    east.proxy.intercept(move |seen| {
        if seen.is_write() && std::mem::take(&mut is_first) { Action::HoldReply(held.clone()) } else { Action::Pass }
    });
    hub.add_widget("w", json!({"mode": "two-writes", "cluster": "east"}))?;
    east.until(&format!("{MAPS}/first"), Value::is_object)?;

    first.cut_off_from_leases();
    let (stopped, started) = (first.until_said(&["reconcile cut short"])?, second.until_said(&["lease acquired"])?);
    assert!(text(&stopped["timestamp"]) < text(&started["timestamp"]));
    gate.cancel();
    east.until(&format!("{MAPS}/second"), Value::is_object)?;
    second.until_idle()?;
    assert_eq!((east.writes("second").len(), first.metric("oarlock_writes_total", &[])?, first.shards()?), (1, 0.0, 0));

    first.proxy.pass_all();
    second.kill()?;
    hub.resize("w", 1)?;
    east.until(&format!("{MAPS}/second"), |map| map["data"]["size"] == "1").map(drop)
}

#[test]
fn a_deleted_lease_is_not_taken_while_its_holder_may_still_work() -> Result<()> {
    let (world, []) = sample_world([])?;
    let (first, second) = (leader(&world, &SHORT)?, world.start_replica(&SHORT)?);
    // A replica shows itself once it has read the Leases.
    until("the standby's own lease", || Ok(second.proxy.requests(Seen::is_write).pop()))?;
    first.cut_off_from_leases();
    world.hub.delete(LEASE)?;
    let (stopped, started) = (first.until_said(&["lease lost"])?, second.until_said(&["lease acquired"])?);
    assert!(text(&stopped["timestamp"]) < text(&started["timestamp"]));
    Ok(())
}

#[test]
fn a_frozen_leader_writes_nothing_when_it_thaws() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    world.configure("requestTimeout: 50s")?;
    let (first, second) = (leader(&world, &SHORT)?, world.start_replica(&SHORT)?);
    world.register(&east, json!({}))?;
    let gate = east.hold(Seen::is_write);
    world.hub.add_widget("w", json!({"mode": "two-writes", "cluster": "east"}))?;
    east.until_request(Seen::is_write)?;
    first.freeze(true)?;
    gate.cancel();
    second.until_runs("w", 1)?;
    first.freeze(false)?;
    first.until_said(&["lease lost"])?;
    assert_eq!(east.writes("second").len(), 1);
    Ok(())
}

#[test]
fn shards_spread_rebalance_and_keep_a_members_keys_together() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    east.install_widgets()?;
    east.add_widget("remote", json!({}))?;
    let (hub, flags) = (&world.hub, ["--shards=6"]);
    let (a, b) = (world.start_replica(&flags)?, world.start_replica(&flags)?);
    until_spread(&[&a, &b], &[3, 3])?;
    let c = world.start_replica(&flags)?;
    until_spread(&[&a, &b, &c], &[2, 2, 2])?;

    // Twelve members, which are one server under as many names.
    let members: Vec<String> = (0..12).map(|number| format!("m{number}")).collect();
    for name in &members {
        world.declare(name, &east.kubeconfig(), json!({})).and(world.until_member(name, "Connected"))?;
        hub.add_widget(&format!("about-{name}"), json!({"mode": "get", "cluster": name, "target": "x"}))?;
        hub.add_widget(&format!("plain-{name}"), json!({"mode": "echo"}))?;
    }
    let mut busy = BTreeSet::new();
    for name in &members {
        hub.until_seen(&format!("about-{name}"), json!([null]))
            .and(hub.until_seen(&format!("plain-{name}"), json!(0)))?;
        let has = |test: &dyn Fn(&Replica) -> bool| [&a, &b, &c].map(test);
        let ran_member =
            || has(&|replica| !replica.lines(|line| line["cluster"] == **name && line["message"] == "ran").is_empty());
        let owner = until("the member's key", || Ok(Some(ran_member()).filter(|ran| ran.contains(&true))))?;
        let watches = has(&|replica| replica.metric("oarlock_watches", &[&format!(r#""{name}""#)]).unwrap() > 0.0);
        let ran = |key: String| {
            has(&|replica| {
                !replica.lines(|line| text(&line["key"]).ends_with(&key) && line["message"] == "ran").is_empty()
            })
        };
        assert_eq!((ran(format!("about-{name}")), watches), (owner, owner), "{name}");
        assert_eq!(
            [owner, ran(format!("plain-{name}"))].map(|ran| ran.iter().filter(|&&ran| ran).count()),
            [1, 1],
            "{name}"
        );
        busy.insert(owner);
    }
    assert!(busy.len() > 1);

    let other_count = world.start_replica(&["--shards=5"])?;
    other_count.until_said(&["held under another --shards"])?;
    a.terminate()?;
    until_spread(&[&b, &c, &other_count], &[0, 3, 3])?;
    for name in &members {
        hub.resize(&format!("plain-{name}"), 1).and(hub.until_seen(&format!("plain-{name}"), json!(1)))?;
    }
    Ok(())
}

#[test]
fn a_key_whose_member_field_changes_waits_for_the_replica_that_had_it() -> Result<()> {
    let (world, []) = sample_world([])?;
    world.configure("limits: {wallTime: 2s}")?;
    let (hub, replicas) = (&world.hub, [world.start_replica(&["--shards=2"])?, world.start_replica(&["--shards=2"])?]);
    until_spread(&replicas.each_ref(), &[1, 1])?;
    let starts = |replica: &Replica| replica.said(&["ran", "default/w"]);
    // These two names fall into different shards.
    hub.add_widget("w", json!({"cluster": "abc"}))?;
    let old = until("a first run", || Ok(replicas.iter().position(|replica| !starts(replica).is_empty())))?;
    let moved = jiff::Timestamp::now();
    hub.patch(&widget("w"), &json!({"spec": {"cluster": "a"}}))?;
    let started: jiff::Timestamp =
        text(&until("a second run", || Ok(starts(&replicas[1 - old]).pop()))?["timestamp"]).parse()?;
    assert!(moved.duration_until(started).as_secs() >= 2 && starts(&replicas[old]).len() == 1);
    Ok(())
}
