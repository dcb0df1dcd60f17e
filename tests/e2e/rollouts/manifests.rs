//! A tenant's two versions with different manifests: each keeps to its own kinds, keys and grant.

use super::*;
use crate::support::puppet::*;

fn entry(label: &str, more: Value) -> Value {
    merged(manifest(label, &[])["reconciles"][0].take(), more)
}

/// The versions that have run the key with this name, in order and without repeats. Dry runs do not count.
fn versions_of(host: &Host, name: &str) -> Vec<String> {
    let is_of_key =
        |line: &Value| text(&line["key"]).ends_with(&format!("/{name}")) && text(&line["message"]).ends_with(".0.0");
    let mut versions = Vec::from_iter(host.lines(is_of_key).iter().map(|line| text(&line["message"]).to_owned()));
    versions.dedup();
    versions
}

#[test]
fn keys_that_only_one_version_has_stay_with_it_and_a_controllers_keys_are_staged_too() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let hub = &world.hub;
    std::fs::remove_file(world.path(TEAM_FILE))?;
    let mut releases = Releases::start(&world, world.plugin("team-a", "puppet"))?;
    let controller = entry("asked", json!({"controller": "asked", "wakeOn": {"object": false, "reads": false}}));
    let secrets = |label: &str| entry(label, json!({"resource": "secrets"}));
    let old = json!([entry("", json!({"labelSelector": "puppet in (both,old)"})), controller, secrets("old")]);
    let new = json!([entry("", json!({"labelSelector": "puppet in (both,new)"})), controller, secrets("both")]);
    for (version, reconciles, rules) in [("1.0.0", old, vec![]), ("2.0.0", new, vec![all_verbs("configmaps")])] {
        releases.push(
            version,
            &puppet(&merged(manifest("puppet", &rules), json!({"version": version, "reconciles": reconciles})))?,
        )?;
    }
    let unserved = json!({"version": "3.0.0", "reconciles": [entry("both", json!({"apiVersion": "v2"}))]});
    releases.push("3.0.0", &puppet(&merged(manifest("puppet", &[]), unserved))?)?;
    let tenant = team(json!({"pluginNamespace": "team-a", "images": [releases.shipping.image("team-a")]}));
    world.configure(merged(releases.configuration(), tenant))?;
    let host = world.start()?;
    releases.install("1.0.0")?;

    let add = |collection: &str, name: &str, labels: Value, more: Option<Value>| {
        let log = |version| json!({"do": "runtime.log", "name": version, "version": version});
        let script = Value::from_iter([log("1.0.0"), log("2.0.0")].into_iter().chain(more));
        hub.create(
            collection,
            &json!({"metadata": {"name": name, "labels": labels, "annotations": {"script": script.to_string()}}}),
        )
    };
    let [canary, other] = ["canary", "other"].map(|ring| move |label: &str| json!({"puppet": label, "ring": ring}));
    // Both versions try this, and only the new one's grant allows it.
    let create = step("objects.create", json!({"body": {"metadata": {"name": "made"}}}));
    let enqueue = json!({"keys": [{"controller": "asked", "namespace": "team-a", "name": "asked"}]});
    add(TEAM_MAPS, "asked", canary("asked"), Some(create))?;
    add(TEAM_MAPS, "both", canary("both"), Some(step("queue.enqueue", json!({"body": enqueue}))))?;
    add(TEAM_MAPS, "old", canary("old"), None)?;
    add(TEAM_MAPS, "new", canary("new"), None)?;
    add(TEAM_MAPS, "later", other("new"), None)?;
    add("/api/v1/namespaces/team-a/secrets", "secret", canary("both"), None)?;
    let names = ["asked", "both", "old", "new", "later", "secret"];
    let until_versions = |expected: [&str; 6]| {
        let now = || names.map(|name| versions_of(&host, name).join(" "));
        host.until("the versions", || Ok((now() == expected).then_some(()))).with_context(|| format!("{:?}", now()))
    };
    until_versions(["1.0.0", "1.0.0", "1.0.0", "", "", ""])?;

    let steps = json!([{"shadow": true}, {"approve": true}, {"objects": ring("canary")}, {"approve": true}]);
    releases.apply("2.0.0", json!({"steps": steps, "tolerate": {"writes": 1}}))?;
    let status = releases.until_step(2, "AwaitingApproval")?;
    assert_eq!(json!([status["differing"], status["differences"][0]["controller"]]), json!([1, "asked"]), "{status}");
    until_versions(["1.0.0", "1.0.0", "1.0.0", "", "", ""])?;
    let approve = || world.run(&["rollout", "approve", "puppet", "-n", "team-a", "--kubeconfig=host.kubeconfig"]);
    assert!(hub.get(&format!("{TEAM_MAPS}/made"))?.is_null());
    approve()?.assert(0, &["Approved step 2"]);
    assert_eq!(releases.until_step(4, "AwaitingApproval")?["writes"], 1);
    assert!(hub.get(&format!("{TEAM_MAPS}/made"))?.is_object());
    let runs = host.said(&["1.0.0", "team-a/old"]).len();
    for name in ["old", "later"] {
        hub.patch(&format!("{TEAM_MAPS}/{name}"), &json!({"data": {"a": "b"}}))?;
    }
    host.until_said_times(runs + 1, &["1.0.0", "team-a/old"])?;
    until_versions(["1.0.0 2.0.0", "1.0.0 2.0.0", "1.0.0", "2.0.0", "", "2.0.0"])?;
    assert_eq!(host.runs("later"), 0);

    approve()?.assert(0, &["Approved step 4"]);
    releases.until_version("2.0.0")?;
    until_versions(["1.0.0 2.0.0", "1.0.0 2.0.0", "1.0.0", "2.0.0", "2.0.0", "2.0.0"])?;
    host.until_idle()?;
    assert_eq!([host.account("calls")?, host.account("instances")?], [0, 0]);

    // A version that can run no key does not complete for want of failures.
    releases.apply("3.0.0", json!({"steps": []}))?;
    assert!(text(&releases.until_step(1, "Unreachable")?["message"]).contains("which fails (KindMissing)"));
    Ok(())
}
