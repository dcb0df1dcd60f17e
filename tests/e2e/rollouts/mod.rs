//! New versions that reach their keys in steps, and are taken back when they do worse than the old one.

mod bad_versions;
mod manifests;
mod steps;
mod survival;
mod tolerances;

use crate::support::rollouts::*;
use crate::support::widgets::*;
use crate::support::*;

/// A hub and two members that all have Widgets. No host runs yet.
fn widget_world() -> Result<(World, [Site; 2])> {
    let (world, members) = World::with(["east", "west"])?;
    members.iter().chain([&world.hub]).try_for_each(Site::install_widgets)?;
    Ok((world, members))
}

/// Each ConfigMap of these clusters with its version, which shows any write or delete.
fn maps_on(sites: &[&Site]) -> Result<Vec<Value>> {
    let versions = |site: &&Site| {
        let version = |map: &Value| json!([map["metadata"]["name"], map["metadata"]["resourceVersion"]]);
        Ok(site.list(MAPS)?.iter().map(version).collect())
    };
    sites.iter().map(versions).collect()
}
