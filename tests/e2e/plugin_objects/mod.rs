//! Plugins that are shipped through a real registry, with artifacts and signatures from oras and cosign.

mod commands;
mod lifecycle;
mod names;
mod pulling;
mod signatures;
mod tenants;

use crate::support::registry::*;
use crate::support::*;

/// A hub with Widgets, and a host's configuration that names the registry.
fn shipping_world() -> Result<(World, Shipping)> {
    let world = World::new()?;
    let shipping = Shipping::start(world.fleet.path())?;
    world.hub.install_widgets()?;
    world.configure(json!({"ociRegistries": [shipping.entry()]}))?;
    Ok((world, shipping))
}

/// Has a new Widget reconciled, and returns the version of the plugin that did it.
fn running_version(world: &World, host: &Host) -> Result<String> {
    let name = format!("probe-{}", unique());
    world.hub.add_widget(&name, json!({"mode": "echo", "size": 1}))?;
    world.hub.until_seen(&name, json!(1))?;
    let line = host.until_said(&["ran", &format!("default/{name}")])?;
    Ok(serde_json::from_str::<Value>(text(&line["fields"]))?["version"].as_str().context(line)?.into())
}
