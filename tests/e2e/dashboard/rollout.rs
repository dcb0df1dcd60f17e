//! A rollout's page, from its shadow step to its rollback.

use super::*;
use crate::support::rollouts::*;

#[test]
#[ignore = "it needs a system package: `make test-system` runs it"]
fn the_dashboard_shows_a_rollouts_steps_versions_differences_and_rollback() -> Result<()> {
    let (world, [east]) = World::with(["east"])?;
    let releases = Releases::of_staged(&world, &["1.0.0", "2.0.0-stamp"])?;
    for site in [&world.hub, &east] {
        site.install_widgets().and_then(|()| site.add_widget("a", json!({})))?;
    }
    let host = world.start()?;
    world.register(&east, json!({"ring": "canary"}))?;
    releases.install("1.0.0").and_then(|()| east.until_seen("a", json!(0)))?;
    let steps = json!([{"shadow": true}, {"members": ring("canary")}, {"approve": true}]);
    releases.apply("2.0.0-stamp", json!({"steps": steps, "tolerate": {"writes": 1}}))?;
    releases.until_step(3, "AwaitingApproval")?;

    let browser = Browser::start(&world)?;
    visit(&browser, &host, "")?;
    browser.click("#rollouts a")?;
    browser.until_count("#rollout[data-phase=Paused]", 1)?;
    for (status, count) in [("done", 2), ("current", 1), ("pending", 1)] {
        browser.until_count(&format!("#steps li[data-status={status}]"), count)?;
    }
    browser.until_text("#versions [data-cluster=east] [data-version=new]", "2.0.0-stamp")?;
    browser.until_text("#versions [data-cluster='(hub)'] [data-version=old]", "1.0.0")?;
    browser.until_text("#differences pre", r#"data.stamp (none) -> "new""#)?;
    browser.click("#differences a.key-link")?;
    browser.until_count(".reconcile[data-dry-run]", 1)?;

    releases.command(&["approve"])?.assert(0, &["Approved"]);
    visit(&browser, &host, "rollout=staged")?;
    browser.until_text("#rollout-reason[data-reason=TooManyWrites]", "tolerate.writes (1)")?;
    browser.until_count("#steps li[data-step='4'][data-status=stopped]", 1)?;
    browser.until_text("#writes", "too many")?;
    browser.until_text("#evidence .row", "It was not sent")?;
    browser.click("#evidence a.key-link")?;
    browser.until_text("#history h1", "default/a")?;
    visit(&browser, &host, "")?;
    browser.until_count("#rollouts [data-phase=RolledBack]", 1)?;
    assert_eq!(browser.complaints()?, json!([]));
    Ok(())
}
