//! A write with a mistake in it is refused as invalid, or the server's warning about it is shown.

use crate::support::puppet::*;
use crate::support::scripts::*;
use crate::support::*;

fn start_puppet(world: &World) -> Result<Host> {
    let deployments = merged(all_verbs("deployments"), json!({"apiGroups": ["apps"]}));
    let rules = [all_verbs("configmaps"), all_verbs("secrets"), all_verbs("namespaces"), deployments];
    world.hub.create_namespace("team-a")?;
    world.write("plugins/puppet.wasm", &puppet(&manifest("puppet", &rules))?)?;
    world.start()
}

fn deployment(container: Value) -> Value {
    let labels = json!({"app": "web"});
    let container = merged(json!({"name": "web", "image": "web:1"}), container);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
}

fn write_deployment(function: &str, body: Value, options: Value) -> Value {
    let at = json!({"apiVersion": "apps/v1", "resource": "deployments", "name": "web"});
    step(function, merged(at, json!({"body": body, "options": options})))
}

#[test]
fn warnings_reach_the_log_once_and_explain_and_a_rejected_body_is_invalid() -> Result<()> {
    let world = World::new()?;
    let host = start_puppet(&world)?;

    let misspelt = step("objects.create", json!({"body": {"metadata": {"generateName": "a-"}, "dta": {}}}));
    let run = world.begin(&host, "puppet", &[misspelt.clone(), misspelt])?;
    run.results()?;
    let warning = r#"unknown field "dta""#;
    assert_eq!(host.said(&["the API server warns", "configmaps team-a/", warning]).len(), 1);
    host.ask(&["explain", &format!("configmap/{}", run.name)])?
        .assert(0, &["Warning: ", warning, "Warning: ", warning]);

    // The server quotes the name of a repeated variable. Here that stands for a value from the Secret.
    let secret = json!({"metadata": {"name": "login"}, "stringData": {"password": "hunter2"}, "dta": {}});
    let repeated = deployment(json!({"env": [{"name": "hunter2"}, {"name": "hunter2"}]}));
    let script = [
        step("objects.create", json!({"resource": "secrets", "body": secret})),
        write_deployment("objects.create", repeated, Value::Null),
    ];
    let run = world.begin(&host, "puppet", &script)?;
    run.results()?;
    let explained = host.ask(&["explain", &format!("configmap/{}", run.name)])?;
    explained.assert(0, &[warning, "Warning: withheld"]);
    assert!(!explained.text.contains("hunter2"), "{}", explained.text);
    assert_eq!(host.said(&["the API server warns", "deployments.apps", "withheld"]).len(), 1);
    assert!(host.said(&["the API server warns", "hunter2"]).is_empty());

    // The server answers each of these with the status 500.
    let apply = |container| write_deployment("objects.apply", deployment(container), Value::Null);
    let strategic = |pod: Value| {
        write_deployment("objects.patch", json!({"spec": {"template": {"spec": pod}}}), json!({"type": "strategic"}))
    };
    let versioned =
        |version: &str| json!({"name": "a", "body": {"metadata": {"name": "a", "resourceVersion": version}}});
    world.hub.create(TEAM_MAPS, &json!({"metadata": {"name": "a"}}))?;
    let script = [
        apply(json!({"image": 1})),
        apply(json!({"imgae": "web:2"})),
        apply(json!({"env": [{"name": "A"}, {"name": "A"}]})),
        apply(json!({"resources": {"limits": {"cpu": "lots"}}})),
        apply(json!({"ports": [{"containerPort": 1.5}]})),
        strategic(json!({"containers": [{"image": "web:2"}]})),
        strategic(json!({"containers": ["web"]})),
        strategic(json!({"containers": [{"$patch": "merge"}]})),
        strategic(json!({"$patch": "remove"})),
        strategic(json!({"$setElementOrder/containers": [{"name": "other"}], "containers": [{"name": "web"}]})),
        step("objects.create", versioned("5")),
        step("objects.update", versioned("latest")),
    ];
    let results = world.play(&host, &script)?;
    assert_eq!(results.len(), script.len());
    for (call, result) in script.iter().zip(results) {
        assert_eq!(result["class"], "Invalid", "{call} gave {result}");
    }
    Ok(())
}

fn reference(kind: &str, owner: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]})
}

#[test]
fn an_owner_of_another_cluster_or_namespace_is_refused_and_any_other_is_not() -> Result<()> {
    let (world, [east]) = World::with(["east"])?;
    let hub = &world.hub;
    let host = start_puppet(&world)?;
    east.create_namespace("team-a")?;
    world.register(&east, json!({}))?;
    world.declare("local", &world.kubeconfig_for(hub), json!({}))?;
    world.until_member("local", "Connected")?;

    let named = |name: &str| json!({"metadata": {"name": name}});
    let inherited = reference("ConfigMap", &hub.create(TEAM_MAPS, &named("grandparent"))?);
    let namespace = reference("Namespace", &hub.get("/api/v1/namespaces/team-a")?);
    let parent = json!({"metadata": {"name": "parent", "ownerReferences": [inherited, namespace]}});
    let own = reference("ConfigMap", &hub.create(TEAM_MAPS, &parent)?);
    let listed = reference("ConfigMap", &hub.create(MAPS, &named("listed"))?);
    let live = reference("ConfigMap", &east.create(TEAM_MAPS, &named("live"))?);
    let unread = reference("ConfigMap", &east.create(TEAM_MAPS, &named("unread"))?);
    // The member has an object of the owner's name, but it is another one.
    east.create(TEAM_MAPS, &named("parent"))?;

    let child = |owner: &Value| json!({"metadata": {"generateName": "child-", "ownerReferences": [owner]}});
    let create = |cluster: &str, namespace: &str, owner: &Value| {
        step("objects.create", json!({"cluster": cluster, "namespace": namespace, "body": child(owner)}))
    };
    let edit = |function: &str, body: Value, options: Value| {
        step(function, json!({"cluster": "east", "name": "unread", "body": body, "options": options}))
    };
    let owned =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "unread", "ownerReferences": [own]}});
    let added = json!([{"op": "add", "path": "/metadata/ownerReferences", "value": [own]}]);
    // Each step, and where its error must say that the owner is.
    let on_hub = Some("on cluster (hub):");
    let cases = [
        (step("objects.list", json!({"namespace": "default"})), None),
        (step("objects.get", json!({"cluster": "east", "name": "live", "options": {"live": true}})), None),
        (create("", "team-a", &own), None),
        (create("", "default", &listed), None),
        (create("", "default", &namespace), None),
        (create("local", "team-a", &own), None),
        (create("local", "default", &namespace), None),
        (create("east", "team-a", &live), None),
        (create("east", "team-a", &unread), None),
        (create("east", "team-a", &own), on_hub),
        (create("east", "team-a", &inherited), on_hub),
        (create("east", "team-a", &namespace), on_hub),
        (create("east", "default", &listed), on_hub),
        (create("", "team-a", &live), Some("on cluster east:")),
        (create("", "default", &own), Some("in namespace team-a:")),
        (create("", "team-a", &listed), Some("in namespace default:")),
        (merged(create("", "", &own), json!({"resource": "namespaces"})), Some("in namespace team-a:")),
        (edit("objects.update", owned.clone(), Value::Null), on_hub),
        (edit("objects.patch", owned.clone(), Value::Null), on_hub),
        (edit("objects.patch", added, json!({"type": "json"})), on_hub),
        (edit("objects.apply", owned, Value::Null), on_hub),
    ];
    let script: Vec<Value> = cases.iter().map(|(call, _)| call.clone()).collect();
    hub.patch(&format!("{TEAM_MAPS}/parent"), &script_object("parent", &script))?;
    host.until_runs("parent", 1)?;

    let results = host.step_results("parent")?;
    assert!(results.len() >= cases.len());
    for ((call, whereabouts), result) in cases.iter().zip(&results) {
        let Some(whereabouts) = whereabouts else {
            assert!(!result["ok"].is_null(), "{call} gave {result}");
            continue;
        };
        let message = text(&result["message"]);
        assert_eq!(result["class"], "Invalid", "{call} gave {result}");
        assert!(message.contains(&format!("which is {whereabouts}")) && message.contains("finalizer"), "{message}");
    }
    assert!(east.writes("configmaps").iter().all(|seen| !seen.body.contains(text(&own["uid"]))));
    Ok(())
}

#[test]
fn an_events_message_is_shortened_however_long_it_is() -> Result<()> {
    let world = World::new()?;
    world.hub.create_namespace("team-a")?;
    world
        .write("plugins/puppet.wasm", &puppet(&manifest("puppet", &[all_verbs("configmaps"), all_verbs("events")]))?)?;
    let host = world.start()?;

    let event = json!({"type": "Warning", "reason": "Long", "message": "<fill>"});
    let emit = step("events.emit", json!({"name": "a", "body": event, "fill": ["\"", "x", 4 << 20, "\""]}));
    assert_eq!(reasons(&world.play(&host, &[emit])?.into()), json!([null]));
    let events = world.hub.list("/api/v1/namespaces/team-a/events")?;
    assert!((1000..=1024).contains(&text(&events[0]["message"]).len()), "{events:?}");
    Ok(())
}
