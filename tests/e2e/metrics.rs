//! What `/metrics` counts, and its format.

use std::process::Command;

use crate::support::puppet::*;
use crate::support::*;

/// A host on which every metric has a series.
fn busy_host() -> Result<(World, Site, Host)> {
    let (world, [east]) = tenant_world(["east"])?;
    let host = world.start()?;
    world.register(&east, json!({}))?;
    host.until_said(&["plugin loaded"])?;
    let create = step("objects.create", json!({"body": {"metadata": {"name": "made"}}}));
    world.play(&host, &[create.clone(), create, step("objects.list", json!({"resource": "pods"}))])?;
    Ok((world, east, host))
}

#[test]
fn requests_queues_lists_and_denials_are_counted_and_a_members_series_go_with_it() -> Result<()> {
    let (world, _east, host) = busy_host()?;
    let hub = r#"cluster="(hub)""#;
    assert_eq!(host.metric("oarlock_api_requests_total", &[hub, r#"method="POST""#, r#"code="409""#])?, 1.0);
    assert_eq!(host.metric("oarlock_denials_total", &[r#"plugin="team-a/puppet""#, r#"by="grant""#])?, 1.0);
    for name in [
        "api_request_duration_seconds_sum",
        "watch_lists_total",
        "watch_events_total",
        "queue_wait_seconds_sum",
        "history_bytes",
    ] {
        assert!(host.metric(&format!("oarlock_{name}"), &[])? > 0.0, "{name}");
    }
    let _gate = world.hub.hold(|seen| seen.path.ends_with("/held"));
    world.begin(&host, "puppet", &[step("objects.get", json!({"name": "held", "options": {"live": true}}))])?;
    host.until("the queue to age", || Ok((host.metric("oarlock_queue_oldest_seconds", &[])? > 0.2).then_some(())))?;

    let text = host.probe("/metrics")?.1;
    assert!(text.contains(r#"cluster="east""#) && !text.contains("made") && !text.contains("run-"), "{text}");
    world.hub.delete(&format!("{MEMBERS}/east"))?;
    host.until("its series to go", || Ok((!host.probe("/metrics")?.1.contains("east")).then_some(())))
}

#[test]
#[ignore = "it needs a system package: `make test-system` runs it"]
fn promtool_accepts_the_metrics() -> Result<()> {
    let (_world, _east, host) = busy_host()?;
    let text = host.probe("/metrics")?.1;
    assert!(text.matches("# TYPE oarlock_").count() >= 20, "{text}");
    oarlock_localfleet::run(Command::new("promtool").args(["check", "metrics"]), &text).map(drop)
}
