//! Lists of more than one page, which come from the server's cache and are kept compressed.

use crate::support::widgets::*;
use crate::support::*;

const COUNT: usize = 1600;

fn is_cached_list(seen: &Seen) -> bool {
    seen.path == MAPS && seen.query.contains("resourceVersionMatch=NotOlderThan")
}

fn is_later_page(seen: &Seen) -> bool {
    seen.path == MAPS && seen.query.contains("continue=")
}

#[test]
fn a_large_list_is_whole_and_current_whether_the_servers_cache_answers_lags_or_breaks_off() -> Result<()> {
    let (world, []) = sample_world([])?;
    let map = |number: usize| {
        let metadata = json!({"namespace": "default", "name": format!("m{number}"), "uid": number.to_string(), "labels": {"rest": (number % 799).to_string()}});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"size": number.to_string(), "text": "é".repeat(100)}})
    };
    world.hub.seed("configmaps", (0..COUNT).map(map))?;
    world.hub.add_widget("list", json!({"mode": "list", "target": "rest=1"}))?;
    world.hub.add_widget("get", json!({"mode": "get", "target": "m999"}))?;
    let cut_short = r#"{"metadata":{"resourceVersion":"1"},"items":[{"metadata":{"name":"m1"}},"#;

    for (size, fault) in [(1, None), (2, Some((504, ""))), (3, Some((200, cut_short)))] {
        // Pages hang while the cache may still be of use, so that they cannot win the race.
        let mut is_cache_of_use = fault.is_none_or(|(code, _)| code == 200);
        world.hub.proxy.forget_requests();
        let mut lists = 0;
        world.hub.proxy.intercept(move |seen| {
            lists += usize::from(seen.path == MAPS && seen.is_list());
            is_cache_of_use &= lists < 2;
            match fault {
                Some((code, body)) if is_cached_list(seen) => Action::Answer(code, body.into()),
                _ if is_later_page(seen) && is_cache_of_use => Action::Hold(Gate::new()),
                _ => Action::Pass,
            }
        });
        world.hub.patch(&format!("{WIDGETS}/list/status"), &json!({"status": {"seen": null}}))?;
        world.hub.set_map("m999", size)?;
        let host = world.start()?;
        world.hub.until_seen("list", json!(["m1", "m1599", "m800"]))?;
        world.hub.until_seen("get", json!([{"size": size.to_string()}]))?;
        host.until_metric("oarlock_cached_objects", &[], COUNT as f64 + 2.0)?;
        let cached_lists = world.hub.proxy.requests(is_cached_list).len();
        assert!(cached_lists > 0 && (size < 3 || cached_lists == 1), "{size}: {cached_lists}");

        world.hub.set_map("m999", size + 10)?;
        world.hub.until_seen("get", json!([{"size": (size + 10).to_string()}]))?;
    }
    Ok(())
}
