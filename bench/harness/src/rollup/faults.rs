//! Oarlock's roll-up beside a tenant that computes, and in a relist.

use std::time::Instant;

use anyhow::Result;
use oarlock_localfleet::{Action, Seen, until_within};
use serde_json::json;

use super::objects::API_VERSION;
use super::testbed::{PATIENCE, Testbed};
use crate::Contestant::Oarlock;
use crate::contestant::{Job, PreparedContestant, drop_file};
use crate::results::{WorkloadResults, percentile};

const SPINNING_KEYS: usize = 4;

/// Measures the latency of the stream, with and without a tenant that keeps all its workers computing.
pub fn spin(
    testbed: &Testbed,
    results: &mut WorkloadResults,
    prepared: PreparedContestant,
    round: usize,
) -> Result<()> {
    let namespace = format!("tenant-{round}");
    let tenant = json!({
        "directory": "tenant",
        "clusters": {"hub": true},
        "namespaces": [namespace],
        "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]}],
        "impersonate": "tenant",
    });
    prepared.configure(&json!({"tenants": {"spinner": tenant}}))?;
    drop_file(&prepared.path("tenant/spin.wasm"), &Job::named("spin", &[])?.plugin)?;
    testbed.hub.create_namespace(&namespace)?;
    let (mut running, stopwatch, _) = testbed.cold_start(prepared)?;

    let maps = format!("/api/v1/namespaces/{namespace}/configmaps");
    // The order alternates by round, so that neither measurement always follows the cold start.
    for is_spinning in [!round.is_multiple_of(2), round.is_multiple_of(2)] {
        if is_spinning {
            for key in 0..SPINNING_KEYS {
                testbed.hub.create(&maps, &json!({"metadata": {"name": format!("key-{key}")}}))?;
            }
        }
        let cpu_before = running.work()?.cpu_milliseconds;
        let started = Instant::now();
        let p50 = percentile(&testbed.stream(&mut running, &stopwatch)?, 0.5);
        results.note(Oarlock, if is_spinning { "disturbed p50 ms" } else { "calm p50 ms" }, p50);
        if is_spinning {
            let cores = (running.work()?.cpu_milliseconds - cpu_before) / started.elapsed().as_millis() as f64;
            results.note(Oarlock, "cores while spinning", cores);
            testbed.hub.delete(&maps)?;
        }
    }
    Ok(())
}

/// Measures the peak memory in a relist, by making the watch of the deployments expire.
///
/// The list is done when the host watches again.
pub fn relist(testbed: &Testbed, results: &mut WorkloadResults, job: Job) -> Result<()> {
    let proxy = testbed.hub.proxy()?;
    let prepared = PreparedContestant::new(Oarlock, &testbed.hub.kubeconfig_through(&proxy), &[job])?;
    let (mut running, _, _) = testbed.cold_start(prepared)?;
    let is_the_watch = |seen: &Seen| seen.is_watch() && seen.path == format!("/apis/{API_VERSION}/bundledeployments");
    running.forget_peak()?;
    proxy.forget_requests();
    let mut has_expired = false;
    proxy.intercept(move |seen| {
        if is_the_watch(seen) && !has_expired {
            has_expired = true;
            return Action::Answer(410, String::new());
        }
        Action::Pass
    });
    proxy.cut_watches();
    until_within(PATIENCE, "the relist", || {
        running.check().map(|()| (proxy.requests(is_the_watch).len() > 1).then_some(()))
    })?;
    results.note(Oarlock, "relist peak MiB", running.peak_mebibytes());
    Ok(())
}
