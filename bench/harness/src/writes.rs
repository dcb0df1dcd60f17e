//! Counts writes where no contestant can miss one: in the API servers' own metrics.

use std::time::Duration;

use anyhow::{Result, ensure};
use oarlock_localfleet::Server;

/// Counts the servers' write requests so far, refused ones included.
///
/// It leaves out the `ignored` resources, and Leases, which the servers write themselves.
pub fn count(servers: &[&Server], ignored: &[&str]) -> Result<f64> {
    let mut total = 0.0;
    for server in servers {
        for line in server.text("/metrics")?.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
            let has = |label: &str, value: &&str| line.contains(&format!(",{label}=\"{value}\""));
            if ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| has("verb", verb))
                && !ignored.iter().chain(&["leases"]).any(|resource| has("resource", resource))
            {
                total += line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
            }
        }
    }
    Ok(total)
}

/// Waits this many seconds without changing anything, and fails if anything is written in that time.
pub fn check_rest(seconds: usize, servers: &[&Server]) -> Result<()> {
    let before = count(servers, &[])?;
    std::thread::sleep(Duration::from_secs(seconds as u64));
    let writes = count(servers, &[])? - before;
    ensure!(writes == 0.0, "the contestant has sent {writes} writes at rest");
    Ok(())
}
