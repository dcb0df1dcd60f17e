//! Finding what is wrong in a fleet with 60 dead members and one failing key, and sending it to somebody.

use super::{LOADED, visit, widget_page};
use crate::support::browser::{Browser, ENTER};
use crate::support::puppet::{TEAM_MAPS, operator_world, step};
use crate::support::widgets::*;
use crate::support::*;

const DEAD_MEMBERS: usize = 60;
const WHY_DEAD: &str = "the server answered 503";
const SHOPS: &str = "plugin=puppet&cluster=(hub)";

#[test]
#[ignore = "it needs a system package: `make test-system` runs it"]
fn whatever_is_wrong_is_on_a_page_with_an_address() -> Result<()> {
    let (world, [west]) = operator_world(["west"], &["configmaps"], json!({}))?;
    world.hub.install_widgets()?;
    west.install_widgets()?;
    world.write("plugins/sample.wasm", &sample("sample", "1.0.0")?)?;
    world.hub.add_widget("shop-249", json!({}))?;
    for number in 200..260 {
        let metadata = json!({"name": format!("shop-{number}"), "labels": {"puppet": "puppet"}});
        world.hub.create(TEAM_MAPS, &json!({"metadata": metadata}))?;
    }
    let host = world.start()?;
    // The dead members go through the proxy, which refuses them. West, whose name sorts after theirs, goes around it.
    west.go_down();
    for number in 0..DEAD_MEMBERS {
        world.declare(&format!("dead-{number:02}"), &world.kubeconfig_for(&west), json!({}))?;
    }
    world.declare("west", &west.kubeconfig(), json!({}))?;
    west.add_widget("flaky", json!({}))?;
    fail(&host, &west, 1)?;
    host.until_json(&["status"], |status| {
        let clusters = status["clusters"].as_array().into_iter().flatten();
        clusters.filter(|cluster| cluster["reason"] == "Unreachable").count() == DEAD_MEMBERS
    })?;

    let browser = Browser::start(&world)?;
    a_member_that_is_down_says_why_and_has_a_page(&browser, &host)?;
    a_cell_that_is_not_synced_does_not_claim_to_have_no_keys(&browser, &host)?;
    a_failing_key_comes_before_dead_members_and_its_count_leads_to_it(&browser, &host)?;
    a_reconcile_has_an_address_and_stays_open_when_the_host_forgets_it(&browser, &host, &west)?;
    an_object_is_found_by_its_name_in_any_case_and_with_its_kind(&browser, &host)?;
    the_filter_and_the_position_outlast_back_and_a_reload(&browser, &host)?;
    a_write_is_readable_and_exact_on_a_phone(&browser, &host, &world)?;
    assert_eq!(browser.complaints()?, json!([]));
    Ok(())
}

/// Makes the Widget `flaky` fail once more, and returns that reconcile's number.
fn fail(host: &Host, west: &Site, attempt: u32) -> Result<u64> {
    let error = format!("attempt {attempt} failed");
    west.patch(&widget("flaky"), &json!({"spec": {"mode": "say", "target": error}}))?;
    let explanation = host.until_json(&["explain", "widget/flaky"], |explanation| {
        text(&explanation["keys"][0]["reconciles"][0]["error"]).contains(&error)
    })?;
    explanation["keys"][0]["reconciles"][0]["id"].as_u64().context("the reconcile has no number")
}

fn a_member_that_is_down_says_why_and_has_a_page(browser: &Browser, host: &Host) -> Result<()> {
    visit(browser, host, "")?;
    browser.until_text("tr[data-cluster=dead-07] th", WHY_DEAD)?;
    assert!(browser.texts("[title]")?.is_empty(), "neither a keyboard nor a finger reaches a tooltip");
    browser.type_into("tr[data-cluster=dead-07] th a", ENTER)?;
    browser.until_text("#missing-keys", WHY_DEAD)?;
    assert_eq!(browser.texts("h1")?, ["dead-07"]);
    assert!(browser.url()?.ends_with("#cluster=dead-07"));
    Ok(())
}

fn a_cell_that_is_not_synced_does_not_claim_to_have_no_keys(browser: &Browser, host: &Host) -> Result<()> {
    visit(browser, host, "")?;
    browser.click("tr[data-cluster=dead-07] a.cell[data-state=unsynced]")?;
    browser.until_text("#missing-keys", "Not synced")?;
    browser.until_text("#key-list", "The host cannot tell which keys there are")?;
    assert_eq!(browser.texts("#key-count")?.concat(), "");

    visit(browser, host, &widget_page("dead-07", "flaky"))?;
    browser.until_text("#history", "The host cannot tell whether this object is a key")
}

fn a_failing_key_comes_before_dead_members_and_its_count_leads_to_it(browser: &Browser, host: &Host) -> Result<()> {
    visit(browser, host, "")?;
    assert_eq!(browser.texts("#matrix tbody th .name")?[..3], ["(hub)", "west", "dead-00"]);
    browser.until_text("#last-errors", "attempt 1 failed")?;
    browser.type_into("a[data-figure='Keys failing']", ENTER)?;
    browser.until_text("a.key", "attempt 1 failed")?;
    assert_eq!(browser.texts("a.key .name")?, ["default/flaky"]);
    Ok(())
}

fn a_reconcile_has_an_address_and_stays_open_when_the_host_forgets_it(
    browser: &Browser,
    host: &Host,
    west: &Site,
) -> Result<()> {
    let older = fail(host, west, 2)?;
    let newest = fail(host, west, 3)?;
    let open_cards = || browser.texts(".reconcile[open] .number");
    visit(browser, host, &widget_page("west", "flaky"))?;
    assert_eq!(open_cards()?, [format!("#{newest}")]);
    browser.click(&format!(".reconcile[data-reconcile='{older}'] > summary"))?;
    let address = browser.url()?;
    browser.open_in_new_tab(&address)?;
    browser.until_text(".reconcile[open]", "attempt 2 failed")?;
    assert_eq!(open_cards()?, [format!("#{older}")]);

    // The host keeps a key's last ten failures.
    for attempt in 4..14 {
        fail(host, west, attempt)?;
    }
    browser.until_text(".reconcile[open]", "The host has forgotten this reconcile")?;
    assert_eq!(open_cards()?, [format!("#{older}")]);
    assert!(browser.texts(".reconcile[open] a.download")?.is_empty());

    browser.open_in_new_tab(&address)?;
    browser.until_text("#forgotten", &format!("Reconcile #{older} is no longer in the history"))?;
    assert!(open_cards()?.is_empty());
    Ok(())
}

fn an_object_is_found_by_its_name_in_any_case_and_with_its_kind(browser: &Browser, host: &Host) -> Result<()> {
    let both = ["default/shop-249", "team-a/shop-249"];
    for (address, search_box) in [("", "#filter"), ("cluster=(hub)", "#search")] {
        for (search, expected) in [("Shop-249", &both[..]), ("configmap/shop-249", &both[1..])] {
            visit(browser, host, address)?;
            browser.type_into(search_box, search)?;
            browser.until_count(LOADED, 1)?;
            assert_eq!(browser.texts("a.key .name")?, expected, "{search} in {search_box}");
        }
    }
    Ok(())
}

fn the_filter_and_the_position_outlast_back_and_a_reload(browser: &Browser, host: &Host) -> Result<()> {
    // The matrix scrolls within the page.
    let scrolled = || browser.evaluate("Math.round(scrollY + (document.querySelector('.scroller')?.scrollTop ?? 0))");
    let cases = [
        ("", "#filter", "dead", "tr[data-cluster=dead-50] a.cell"),
        (SHOPS, "#search", "shop-2", "a.key[href$=shop-250]"),
    ];
    for (address, search_box, search, link) in cases {
        visit(browser, host, address)?;
        browser.type_into(search_box, search)?;
        browser.until_count(LOADED, 1)?;
        browser.scroll_to(link)?;
        let position = scrolled()?;
        assert!(position.as_u64() > Some(1000), "{link} is at {position}");
        let check = |after: &str| -> Result<()> {
            browser.until_count(&format!("{LOADED} {link}"), 1)?;
            let typed = browser.evaluate(&format!("document.querySelector('{search_box}').value"))?;
            let has_focus = browser.evaluate(&format!("document.activeElement.matches('{link}')"))?;
            assert_eq!(json!([typed, scrolled()?, has_focus]), json!([search, position, true]), "after {after}");
            Ok(())
        };

        browser.click(link)?;
        browser.until_count(link, 0)?;
        browser.back()?;
        check("Back")?;
        browser.reload()?;
        check("a reload")?;
        browser.click(link)?;
        browser.until_count(link, 0)?;
        browser.click("#breadcrumbs a:last-of-type")?;
        check("the breadcrumb")?;
    }
    Ok(())
}

fn a_write_is_readable_and_exact_on_a_phone(browser: &Browser, host: &Host, world: &World) -> Result<()> {
    // The body escapes `<` as Go does, and has an integer that JavaScript would round.
    let metadata = json!({"name": "page", "generation": 9_007_199_254_740_993_u64});
    let body = json!({"metadata": metadata, "data": {"html": "<fill>"}});
    let create = step("objects.create", json!({"body": body, "fill": [r#""\u003cb\u003e""#, "", 0, ""]}));
    let run = world.begin(host, "puppet", &[create])?;
    run.results()?;

    let too_wide = || browser.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth");
    for address in ["", "cluster=dead-07", "plugin=sample", "view=keys"] {
        visit(browser, host, address)?;
        browser.set_width(380)?;
        assert_eq!(too_wide()?, false, "#{address}");
    }

    visit(browser, host, &format!("{SHOPS}&kind=configmaps&namespace=team-a&name={}", run.name))?;
    browser.set_width(380)?;
    let write = ".reconcile[open] .step[data-type=write]";
    browser.click(&format!("{write} summary"))?;
    browser.until_text(&format!("{write} pre"), "\n    \"html\": \"<b>\"\n")?;
    browser.until_text(&format!("{write} pre"), "\n    \"generation\": 9007199254740993")?;
    let width = browser.evaluate(&format!("document.querySelector('{write} pre').offsetWidth"))?;
    assert!(width.as_u64() > Some(280), "the body is {width} px wide");
    assert_eq!(too_wide()?, false);
    Ok(())
}
