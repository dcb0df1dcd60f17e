//! The pages of a host in each state that is not the usual one, from a paused plugin to a hub that is down.

use std::fs;

use super::{visit, widget_page};
use crate::support::browser::Browser;
use crate::support::puppet::{TEAM_FILE, manifest, merged, puppet, team, tenant_world};
use crate::support::widgets::*;
use crate::support::*;

#[test]
#[ignore = "it needs a system package: `make test-system` runs it"]
fn the_pages_explain_each_state_of_the_host() -> Result<()> {
    let (world, []) = tenant_world([])?;
    world.hub.install_widgets()?;
    world.hub.kubectl(&["apply", "--filename=-"], &world.run(&["crds"])?.text)?;
    world.hub.kubectl(&["wait", "--for=condition=Established", "crd/plugins.oarlock.dev"], "")?;
    world.write("plugins/sample.wasm", &sample("sample", "1.0.0")?)?;
    let host = world.start()?;
    let browser = Browser::start(&world)?;
    a_tenants_plugin_leads_to_its_reconciles(&browser, &host, &world)?;
    a_key_without_history_still_shows_its_error(&browser, &host, &world)?;
    a_paused_plugin_says_so(&browser, &host, &world)?;
    warnings_refusals_and_loads_are_on_the_overview(&browser, &host, &world)?;
    an_outage_of_the_hub_is_on_every_page_while_it_lasts(&browser, &host, &world)?;
    assert_eq!(browser.complaints()?, json!([]));

    drop(host);
    let replicas = [world.start_replica(&["--shards=2"])?, world.start_replica(&["--shards=2"])?];
    a_replica_says_which_clusters_and_keys_are_anothers(&browser, &replicas, &world)?;
    a_host_without_plugins_says_how_to_add_one(&browser, &replicas[0], &world)
}

fn a_tenants_plugin_leads_to_its_reconciles(browser: &Browser, host: &Host, world: &World) -> Result<()> {
    let run = world.begin(host, "puppet", &[])?;
    run.results()?;
    visit(browser, host, "")?;
    browser.click("th[data-plugin='team-a/puppet'] .name a")?;
    browser.until_text(".facts", "team-a")?;
    browser.click("a.cell[data-plugin='team-a/puppet']")?;
    browser.until_text("h1", "team-a/puppet on (hub)")?;
    browser.click("a.key")?;
    browser.until_text(".reconcile[open][data-outcome=done]", &run.name)
}

fn a_key_without_history_still_shows_its_error(browser: &Browser, host: &Host, world: &World) -> Result<()> {
    world.reconfigure(host, merged(team(json!({})), json!({"history": 0})))?;
    world.hub.add_widget("stuck", json!({"mode": "terminal"}))?;
    visit(browser, host, &widget_page("(hub)", "stuck"))?;
    browser.until_text("#history .failure", "this cannot work")?;
    browser.until_text("#reconciles", "history: 0")?;
    world.hub.delete(&widget("stuck")).map(drop)
}

fn a_paused_plugin_says_so(browser: &Browser, host: &Host, world: &World) -> Result<()> {
    world.reconfigure(host, merged(team(json!({})), json!({"plugins": {"sample": {"paused": true}}})))?;
    visit(browser, host, "")?;
    browser.until_text("th[data-plugin=sample]", "paused")?;
    for address in ["plugin=sample", "plugin=sample&cluster=(hub)", &widget_page("(hub)", "stuck")] {
        visit(browser, host, address)?;
        browser.until_text("#missing-keys", "sample is paused")?;
    }
    Ok(())
}

fn warnings_refusals_and_loads_are_on_the_overview(browser: &Browser, host: &Host, world: &World) -> Result<()> {
    visit(browser, host, "")?;
    world.reconfigure(host, team(json!({"limits": {"cpu": "500m"}})))?;
    world.configure("limts: {}")?;
    // The configuration names no registry, so nothing is pulled.
    world.plugin(SYSTEM, "stray").apply(json!({"image": "example.com/stray"}))?;
    let sleeper = merged(manifest("sleeper", &[]), json!({"first": {"do": "sleep", "milliseconds": 3_600_000}}));
    world.write("plugins/sleeper.wasm", &puppet(&sleeper)?)?;
    browser.until_text("#loading", "sleeper.wasm")?;
    fs::remove_file(world.path("plugins/sleeper.wasm"))?;
    browser.until_text("#warnings", "write 500ms")?;
    for part in ["refused configuration", "limts", "refused object", "oarlock-system/stray"] {
        browser.until_text("#refused", part)?;
    }

    world.hub.delete(&world.plugin(SYSTEM, "stray").path())?;
    world.reconfigure(host, team(json!({})))?;
    browser.until_count("#refused, #warnings, #loading", 0)
}

fn an_outage_of_the_hub_is_on_every_page_while_it_lasts(browser: &Browser, host: &Host, world: &World) -> Result<()> {
    world.hub.go_down();
    for address in ["plugin=sample", "view=keys", ""] {
        visit(browser, host, address)?;
        browser.until_text("#hub-outage", "the server answered 503")?;
    }
    browser.click("#hub-outage a")?;
    browser.until_text("#missing-keys", "(hub) is not ready")?;
    browser.back()?;
    browser.until_count("#hub-outage", 1)?;
    world.hub.proxy.pass_all();
    browser.until_count("#hub-outage", 0)
}

fn a_replica_says_which_clusters_and_keys_are_anothers(
    browser: &Browser,
    replicas: &[Replica; 2],
    world: &World,
) -> Result<()> {
    until("one shard each", || Ok((replicas[0].shards()? == 1 && replicas[1].shards()? == 1).then_some(())))?;
    // The hub's server stands in for a member. A Widget that names the member is in that member's shard.
    world.declare("east", &world.hub.kubeconfig(), json!({}))?;
    world.hub.add_widget("for-east", json!({"cluster": "east"}))?;
    let status = replicas[0].until_json(&["status"], |status| status["clusters"][1]["name"] == "east")?;
    let [first, second] = replicas;
    let (holder, other) = if status["clusters"][1]["held"] == true { (first, second) } else { (second, first) };

    visit(browser, holder, "")?;
    browser.until_count("tr[data-cluster=east] a.cell[data-plugin=sample]", 1)?;
    visit(browser, other, "")?;
    browser.until_text("[data-figure='Shards held']", "1 of 2")?;
    browser.until_text("tr[data-cluster=east]", "On another replica")?;
    browser.click("tr[data-cluster=east] th a")?;
    browser.until_text("#missing-keys", "east is in the shard of another replica")?;
    visit(browser, other, &widget_page("(hub)", "for-east"))?;
    browser.until_text("#history header", "which this replica does not hold")?;
    browser.until_text("#reconciles", "This replica does not work on the key")
}

fn a_host_without_plugins_says_how_to_add_one(browser: &Browser, host: &Host, world: &World) -> Result<()> {
    fs::remove_file(world.path("plugins/sample.wasm"))?;
    fs::remove_file(world.path(TEAM_FILE))?;
    visit(browser, host, "")?;
    browser.until_text("#overview", "No plugin is loaded. Drop a .wasm file")?;
    assert_eq!(browser.texts("#matrix tbody th .name")?, ["(hub)", "east"]);
    for address in ["plugin=sample", "rollout=sample"] {
        visit(browser, host, address)?;
        browser.until_text("main", "No plugin named sample is loaded")?;
    }
    Ok(())
}
