//! A small operator in an older layout, on each release of controller-runtime. `make test-controller-runtime` builds them.

use super::start_with_plugin;
use crate::support::*;

const SECRETS: &str = "/api/v1/namespaces/default/secrets";

#[test]
#[ignore = "each release takes minutes to build: `make test-controller-runtime` runs it"]
fn release_of_controller_runtime_works() -> Result<()> {
    let world = World::new()?;
    let hub = &world.hub;
    let host = start_with_plugin(&world, "target/plugins/lagging-operator.wasm")?;
    for warning in ["gets no events from its source.Channel", "the runnable main."] {
        host.until_said(&["plugin warns", warning])?;
    }

    let map = json!({"metadata": {"name": "a", "labels": {"mirror": "true"}}, "data": {"text": "one"}});
    until("the webhook", || {
        let made = hub.create(&format!("{MAPS}?dryRun=All"), &map);
        Ok(made.ok().filter(|map| map["data"]["admitted"] == "yes"))
    })?;
    hub.create(MAPS, &json!({"metadata": {"name": "ignored"}}))?;
    hub.create(MAPS, &map)?;
    let mirror = hub.until(&format!("{SECRETS}/a"), |secret| secret["metadata"]["annotations"]["text"] == "one")?;
    hub.until_event("a", "Mirrored")?;

    // Owns, and then Watches.
    hub.delete(&format!("{SECRETS}/a"))?;
    hub.until(&format!("{SECRETS}/a"), |secret| {
        secret.is_object() && secret["metadata"]["uid"] != mirror["metadata"]["uid"]
    })?;
    hub.patch("/api/v1/namespaces/default", &json!({"metadata": {"labels": {"team": "web"}}}))?;
    hub.until(&format!("{SECRETS}/a"), |secret| secret["metadata"]["annotations"]["team"] == "web")?;
    assert_eq!(hub.get(&format!("{SECRETS}/ignored"))?, Value::Null);

    // The host leaves out the Secrets that no ConfigMap owns.
    assert!(!host.lines(|line| line["key"] == "secrets/default/a").is_empty());
    hub.create(SECRETS, &json!({"metadata": {"name": "unowned"}}))?;
    hub.patch(&format!("{MAPS}/a"), &json!({"data": {"text": "two"}}))?;
    hub.until(&format!("{SECRETS}/a"), |secret| secret["metadata"]["annotations"]["text"] == "two")?;
    assert_eq!(host.runs("unowned"), 0);

    hub.patch(&format!("{MAPS}/a"), &json!({"binaryData": {"protobuf": "CgA="}}))?;
    host.until_said(&["left out the protobuf decoders", "decodesProtobuf: true"])?;
    Ok(())
}
