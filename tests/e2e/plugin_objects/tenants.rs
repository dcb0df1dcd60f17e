//! Two tenants ship plugins to two replicas, and each sees its own and nothing else.

use oarlock_localfleet::free_port;

use super::*;
use crate::support::commands::Printed;
use crate::support::puppet::*;

const KEYS: usize = 24;

fn configuration(shipping: &Shipping, limits: Value) -> Value {
    let tenant = |name: &str| {
        let user = format!("system:serviceaccount:{name}:plugins");
        let mut tenant = team(
            json!({"pluginNamespace": name, "images": [shipping.image(name)], "namespaces": [name], "impersonate": user}),
        );
        tenant["tenants"]["team-a"]["limits"] = limits.clone();
        tenant["tenants"]["team-a"].as_object_mut().unwrap().remove("directory");
        tenant["tenants"]["team-a"].take()
    };
    json!({"ociRegistries": [shipping.entry()], "tenants": {"team-a": tenant("team-a"), "team-b": tenant("team-b")}})
}

/// Makes a key that logs a line and then fails.
fn add_failing_key(world: &World, namespace: &str, name: &str) -> Result<Value> {
    let script = json!([{"do": "runtime.log", "name": format!("words of {namespace}")}]);
    let metadata = json!({"name": name, "labels": {"puppet": "puppet"}, "annotations": {"run": name, "fail": "it is meant to", "script": script.to_string()}});
    world.hub.create(&format!("/api/v1/namespaces/{namespace}/configmaps"), &json!({"metadata": metadata}))
}

#[test]
fn replicas_run_one_digest_and_report_together_and_a_tenant_sees_only_its_own() -> Result<()> {
    let (world, shipping) = shipping_world()?;
    let hub = &world.hub;
    let plugin_of = |version: &str, resources: &[&str]| {
        let rules = Vec::from_iter(resources.iter().map(|resource| all_verbs(resource)));
        puppet(&merged(manifest("puppet", &rules), json!({"version": version})))
    };
    let digest = shipping.release(&plugin_of("1.0.0", &["configmaps"])?, "team-a/puppet:1")?;
    shipping.release(&plugin_of("1.0.0", &["configmaps"])?, "team-b/puppet:1")?;
    shipping.release(&plugin_of("1.1.0", &["pods"])?, "team-a/puppet:greedy")?;
    hub.create_namespace("team-a").and(hub.create_namespace("team-b"))?;
    world.configure(configuration(&shipping, json!({})))?;
    Fleet::write_certificate(&world.path("explain"))?;
    let ports = [free_port()?, free_port()?];
    let start =
        |port: u16| world.start_replica(&["--shards=4", &format!("--explain-port={port}"), "--explain-cert=explain"]);
    let first = start(ports[0])?;

    let [ours, theirs] = ["team-a", "team-b"].map(|namespace| world.plugin(namespace, "puppet"));
    for (plugin, image) in [(&ours, "team-a/puppet:1"), (&theirs, "team-b/puppet:1")] {
        let status =
            plugin.expect(&shipping.image(image), "MissingRBAC", &[":plugins may not create configmaps in team-"])?;
        hub.kubectl(&["apply", "-f-"], text(&status["missingRBAC"][0]["manifests"]))?;
    }
    // The tag moves before the second replica starts.
    shipping.release(&plugin_of("2.0.0", &["configmaps"])?, "team-a/puppet:1")?;
    let second = start(ports[1])?;
    second.until_metric("oarlock_plugin_info", &["team-a/puppet", r#"version="1.0.0""#], 1.0)?;
    until("the shards to be shared", || Ok((first.shards()? == 2 && second.shards()? == 2).then_some(())))?;
    (0..KEYS).try_for_each(|number| add_failing_key(&world, "team-a", &format!("key-{number:02}")).map(drop))?;
    add_failing_key(&world, "team-b", "key-00")?;
    let status = ours.until(|plugin| {
        let reports = &plugin["status"]["shards"];
        ready(plugin)["reason"] == "Running"
            && plugin["status"]["failing"]["count"] == KEYS
            && reports[1]["failing"]["count"] != 0
    })?;
    assert_eq!([&status["digest"], &status["failing"]["keys"][9]["key"]], [&*digest, "configmaps team-a/key-09"]);
    assert!(status["shards"][1].is_object() && !status.to_string().contains("team-b"), "{status}");
    theirs.until(|plugin| plugin["status"]["failing"]["count"] == 1)?;
    let logged = [&first, &second].map(|replica| replica.said(&["reconcile failed", "team-b/puppet"])).concat();
    assert_eq!(logged[0]["tenant"], "team-b");

    each_replica_explains_every_key_to_its_tenant_alone(&world, ports)?;

    // A replica that does not answer is named, and the other takes over its part of the status.
    second.kill()?;
    let token = token_of(&world, "team-a", &["--audience=oarlock"])?;
    let printed = explain(&world, ports[0], &token, "team-a", &["configmap/key-00"])?;
    assert!(printed.text.contains("replicas that did not answer") || first.shards()? == 4, "{}", printed.text);
    ours.until(|plugin| {
        plugin["status"]["shards"][0]["held"] == json!([0, 1, 2, 3]) && plugin["status"]["failing"]["count"] == KEYS
    })?;

    ours.expect(&shipping.image("team-b/puppet:1"), "Refused", &["still runs", "tenant team-a may pull only from"])?;
    ours.expect(&shipping.image("team-ab/puppet:1"), "Refused", &["tenants.team-a.images"])?;
    ours.expect(&shipping.image("team-a/puppet:greedy"), "Refused", &["add to tenants.team-a.rules", "pods"])?;
    world.reconfigure(&first, configuration(&shipping, json!({"files": 1})))?;
    world.plugin("team-a", "another").expect(&shipping.image("team-a/puppet:1"), "Refused", &["`files` (1)"])?;
    assert!(first.account("pluginObjects")? > 0);
    theirs.until_state("Running", &[]).map(drop)
}

/// Returns the file with a token of the service account `reader`.
fn token_of(world: &World, namespace: &str, flags: &[&str]) -> Result<String> {
    let file = format!("token-{}", unique());
    let token = world.hub.kubectl(&[&["create", "token", "reader", "-n", namespace], flags].concat(), "")?;
    world.write(&file, format!("{token}\r\n").as_bytes()).map(|()| file)
}

fn explain(world: &World, port: u16, token: &str, namespace: &str, more: &[&str]) -> Result<Printed> {
    let server = format!("--server=https://127.0.0.1:{port}");
    let flags = [
        "explain",
        &server,
        "--ca-file=explain/ca.crt",
        "--plugin=puppet",
        "--token-file",
        token,
        "--plugin-namespace",
        namespace,
    ];
    world.run(&[&flags, more].concat())
}

fn each_replica_explains_every_key_to_its_tenant_alone(world: &World, ports: [u16; 2]) -> Result<()> {
    let hub = &world.hub;
    hub.kubectl(&["create", "serviceaccount", "reader", "-n", "team-a"], "")?;
    let token = token_of(world, "team-a", &["--audience=oarlock"])?;
    let first_key = ["configmap/key-00"];
    explain(world, ports[0], &token, "team-a", &first_key)?.assert(1, &["403", "may not get plugins/explain"]);
    let rule = json!({"apiGroups": ["oarlock.dev"], "resources": ["plugins/explain"], "verbs": ["get"]});
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/team-a/roles";
    hub.create(roles, &json!({"metadata": {"name": "reader"}, "rules": [rule]}))?;
    hub.kubectl(
        &["create", "rolebinding", "reader", "-n", "team-a", "--role=reader", "--serviceaccount=team-a:reader"],
        "",
    )?;

    // These keys are spread over both replicas. A refusal for the rate passes.
    for (number, port) in (0..8).flat_map(|number| ports.map(|port| (number, port))) {
        let key = format!("configmap/key-{number:02}");
        let ask = |more: &[&str]| {
            until("an answer", || {
                Ok(Some(explain(world, port, &token, "team-a", &[&[&*key], more].concat())?).filter(|it| it.code == 0))
            })
        };
        let printed = ask(&[])?;
        printed.assert(0, &["failed, and waits for a change", "words of team-a"]);
        assert!(!printed.text.contains("team-b"), "{}", printed.text);
        ask(&["--save=recording"])?;
        let recording: Value = serde_json::from_slice(&std::fs::read(world.path("recording"))?)?;
        assert!(recording["plugin"] == "team-a/puppet" && recording.to_string().contains(&key[10..]), "{recording}");
    }

    let refused = |token: &str, namespace: &str, more: &[&str], parts: &[&str]| {
        let answer = || {
            Ok(Some(explain(world, ports[1], token, namespace, &[&first_key, more].concat())?)
                .filter(|it| !it.text.contains("429")))
        };
        until("an answer", answer).map(|printed| printed.assert(1, parts))
    };
    refused(&token, "team-b", &[], &["403"])?;
    refused(&token, SYSTEM, &[], &["403"])?;
    refused(&token, "team-a", &["-n", "team-b"], &["no plugin on this host reconciles"])?;
    refused(&token_of(world, "team-a", &[])?, "team-a", &[], &["401", "--audience oarlock"])?;
    // The administrator's static token knows no audience.
    world.write("admin-token", text(&world.fleet.admin()["token"]).as_bytes())?;
    refused("admin-token", "team-a", &[], &["401"])?;

    // Neither the query nor a reconcile's number leads to another tenant.
    let bearer = format!("Authorization: Bearer {}", std::fs::read_to_string(world.path(&token))?.trim());
    let get = |route: &str| {
        let url = format!("https://127.0.0.1:{}/api/v1/namespaces/team-a/plugins/puppet/{route}", ports[0]);
        let mut curl = std::process::Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--retry", "20", "--header", &bearer, &url, "--cacert"]);
        oarlock_localfleet::run(curl.arg(world.path("explain/ca.crt")), "")
    };
    let answer = get("explain?plugin=team-b/puppet&name=key-00")?;
    assert!(answer.contains("words of team-a") && !answer.contains("team-b"), "{answer}");
    for id in 1..=KEYS {
        assert!(
            get(&format!("recordings/{id}?plugin=team-b/puppet&namespace=team-b"))?
                .contains("no longer in the history")
        );
    }
    Ok(())
}
