//! Plugin objects beside a directory: who gets a name, and a host that may not see the objects at all.

use std::fs;

use super::*;
use crate::support::widgets::*;

#[test]
fn a_name_stays_with_whoever_had_it_first_and_directories_need_no_rights_to_objects() -> Result<()> {
    let (world, shipping) = shipping_world()?;
    let plugin = world.plugin(SYSTEM, "sample");
    world.write("plugins/sample.wasm", &sample("sample", "1.0.0")?)?;
    shipping.release(&sample("sample", "2.0.0")?, "sample:2")?;
    let with_registry = json!({"ociRegistries": [shipping.entry()]});

    // The CRD is there, and the host has the rights of a release that did not know it.
    world.configure("{}")?;
    world.run_with_least_rights()?;
    plugin.apply(json!({"image": shipping.image("sample:2"), "paused": true}))?;
    let host = world.start()?;
    assert_eq!(running_version(&world, &host)?, "1.0.0");
    host.ask(&["status", "--check"])?.assert(0, &["sample 1.0.0"]);
    assert_eq!(world.hub.proxy.requests(|seen| seen.path.ends_with("/plugins")).len(), 0);
    world.reconfigure(&host, with_registry.clone())?;
    host.until_said(&["plugin namespace has a problem", "oarlock rbac"])?;
    assert_eq!(running_version(&world, &host)?, "1.0.0");
    drop(host);

    world.connect_as(&world.fleet.admin()).and(world.configure("{}"))?;
    let host = world.start()?;
    plugin.until_state("Refused", &["add its prefix to `ociRegistries`"])?;
    world.reconfigure(&host, with_registry)?;
    plugin.until_state("Refused", &["plugins/sample.wasm already provides the plugin sample"])?;
    world.plugin(SYSTEM, "misnamed").expect(
        &shipping.image("sample:2"),
        "Refused",
        &["holds the plugin sample: give the object that name"],
    )?;
    // The refused object's pause is not the file's.
    assert_eq!(running_version(&world, &host)?, "1.0.0");
    let host = world.replace_pod(host)?;
    assert_eq!(running_version(&world, &host)?, "1.0.0");

    fs::remove_file(world.path("plugins/sample.wasm"))?;
    plugin.expect(&shipping.image("sample:2"), "Running", &["2.0.0"])?;
    world.write("plugins/sample.wasm", &sample("sample", "1.0.0")?)?;
    host.until_said(&["plugin file refused", "Plugin oarlock-system/sample already provides"])?;
    let host = world.replace_pod(host)?;
    assert_eq!(running_version(&world, &host)?, "2.0.0");
    world.hub.delete(&plugin.path())?;
    host.until_said(&["plugin loaded", "1.0.0"])?;
    assert_eq!(running_version(&world, &host)?, "1.0.0");
    Ok(())
}
