//! The way from the overview of a large fleet to one reconcile, and names and messages that hold markup.

use crate::support::browser::Browser;
use crate::support::widgets::*;
use crate::support::*;

const MARKUP: &str = r#"<img class="injected" src=x onerror="document.body.remove()"><b class="injected">&amp;"#;

#[test]
#[ignore = "it needs a system package: `make test-system` runs it"]
fn the_dashboard_leads_from_200_clusters_to_one_reconcile_and_shows_markup_as_text() -> Result<()> {
    let (world, [east]) = sample_world(["east"])?;
    east.install_widgets()?;
    world.write("plugins/<b class=injected>.wasm", b"no plugin")?;
    // Roles are among the few kinds whose names may hold markup.
    let roles = json!([{"clusters": {"hub": true}, "apiVersion": "rbac.authorization.k8s.io/v1", "resource": "roles", "namespaces": ["default"]}]);
    world.write(
        "plugins/roles.wasm",
        &puppet::puppet(&puppet::merged(puppet::manifest("roles", &[]), json!({"reconciles": roles})))?,
    )?;
    let role = "<b class=injected>&name=x";
    world
        .hub
        .create("/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles", &json!({"metadata": {"name": role}}))?;
    let host = world.start()?;
    for number in 0..200 {
        world.declare(&format!("member-{number:03}"), &east.kubeconfig(), json!({}))?;
    }
    let (browser, url) = (Browser::start(&world)?, format!("http://{}/", host.admin_address()));
    browser.open(&url)?;
    browser.until_count("table#matrix tr[data-cluster]", 201)?;
    browser.until_count("a.cell[data-plugin=sample][data-state=ok]", 201)?;
    browser.until_text("#refused", "<b class=injected>.wasm")?;

    world.hub.add_widget("broken", json!({"mode": "say", "target": MARKUP}))?;
    browser.until_count("a.cell[data-state=failing]", 1)?;
    browser.type_into("input#filter", "hub")?;
    browser.until_count("table#matrix tr[data-cluster]", 1)?;
    browser.click("a.cell[data-state=failing]")?;
    browser.until_text("a.key", "broken")?;
    browser.until_text("body", MARKUP)?;
    browser.click("a.key")?;
    browser.until_text(".reconcile[data-outcome=terminal] .step", MARKUP)?;
    assert!(browser.texts(".injected")?.is_empty());

    browser.click("a.download")?;
    let is_whole = |path: &std::path::PathBuf| path.extension().is_some_and(|extension| extension == "json");
    let saved = until("the download", || {
        Ok(std::fs::read_dir(world.path("downloads"))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .find(is_whole))
    })?;
    world.run(&["replay", &saved.display().to_string(), "plugins/sample.wasm"])?.assert(0, &["Same writes"]);

    browser.open(&format!("{url}#plugin=roles&cluster=(hub)"))?;
    browser.until_text("a.key", role)?;
    browser.click("a.key")?;
    browser.until_count(".reconcile[data-outcome=done]", 1)?;
    assert_eq!((browser.texts(".injected")?.len(), browser.complaints()?), (0, json!([])));

    host.kill()?;
    browser.until_count("#offline", 1)
}
