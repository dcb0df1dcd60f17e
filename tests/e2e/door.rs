//! One door: every host call is checked against the grant.

use std::collections::BTreeSet;

use crate::support::puppet::*;
use crate::support::widgets::*;
use crate::support::*;

/// How the door refuses a function.
enum Refusal {
    /// With a denial, for a call that the grant does not cover.
    Denied(Value),
    /// With a denial for each call in it, as for that call alone.
    DeniedInBatch,
    /// Needs no grant, and is denied only while the plugin describes itself.
    DeniedWhileDescribing,
    /// Needs no grant, and has no error to return. Spending `hostCalls` shows that it passes the door.
    Counted,
    /// Only hands over a part of an earlier call's error, and so has nothing after a denial.
    Empty,
    /// Stops the reconcile if the grant is revoked while a listing is open.
    Revoked,
}

fn refusals() -> Vec<(&'static str, Refusal)> {
    let (object, elsewhere) =
        (json!({"metadata": {"name": "there", "uid": "1"}}), json!({"namespace": "default", "name": "there"}));
    let with_body = |body: &Value| Refusal::Denied(merged(elsewhere.clone(), json!({"body": body})));
    let helm = |more: Value| Refusal::Denied(merged(json!({"cluster": "east", "name": "release"}), more));
    vec![
        ("objects.get", Refusal::Denied(elsewhere.clone())),
        ("objects.list", Refusal::Denied(elsewhere.clone())),
        ("objects.next-page", Refusal::Revoked),
        ("objects.create", with_body(&object)),
        ("objects.update", with_body(&object)),
        ("objects.patch", with_body(&object)),
        ("objects.apply", with_body(&object)),
        ("objects.delete", Refusal::Denied(elsewhere.clone())),
        ("objects.delete-collection", Refusal::Denied(elsewhere.clone())),
        ("objects.error-status", Refusal::Empty),
        ("discovery.resolve", Refusal::Denied(json!({"apiVersion": "apps/v1", "name": "Deployment"}))),
        ("discovery.document", Refusal::Denied(json!({"cluster": "east", "name": "/version"}))),
        ("queue.enqueue", with_body(&json!({"keys": [{"controller": "undeclared", "name": "there"}]}))),
        ("batch.run", Refusal::DeniedInBatch),
        ("batch.next", Refusal::Denied(json!({"calls": [step("objects.get", elsewhere.clone())]}))),
        ("http.send", Refusal::Denied(json!({"options": {"method": "GET", "url": "http://127.0.0.1:1/"}}))),
        ("metrics.record", Refusal::Denied(json!({"name": "undeclared", "value": 1}))),
        ("events.emit", with_body(&json!({"type": "Normal", "reason": "Hello", "message": ""}))),
        ("clusters.list", Refusal::Denied(json!({}))),
        ("clusters.get", Refusal::Denied(json!({"name": "east"}))),
        ("clusters.register", with_body(&json!({"secretRef": {"namespace": "team-a", "name": "own", "key": "k"}}))),
        ("clusters.unregister", Refusal::Denied(json!({"name": "east"}))),
        ("helm.inspect", helm(json!({}))),
        ("helm.install", helm(json!({"body": {"name": "chart", "version": "1.0.0"}}))),
        ("helm.uninstall", helm(json!({}))),
        ("runtime.log", Refusal::Counted),
        ("runtime.now", Refusal::Counted),
        ("runtime.random-bytes", Refusal::DeniedWhileDescribing),
        ("runtime.settings", Refusal::DeniedWhileDescribing),
        ("runtime.report-panic", Refusal::Counted),
    ]
}

#[test]
fn every_imported_function_has_a_denial() -> Result<()> {
    assert_eq!(refusals().iter().map(|(name, _)| name.to_string()).collect::<BTreeSet<_>>(), imported_functions()?);
    let (world, [east]) = tenant_world(["east"])?;
    let limits = json!({"limits": {"hostCalls": 20}});
    world.configure(team(limits.clone()))?;
    let (hub, host) = (&world.hub, &world.start()?);
    world.register(&east, json!({}))?;

    for (function, refusal) in refusals() {
        match refusal {
            Refusal::Denied(arguments) => {
                let result = world.play(host, &[step(function, arguments)])?.remove(0);
                assert_eq!([&result["class"], &result["reason"]], ["Denied", "NotGranted"], "{function}: {result}");
            }
            Refusal::DeniedInBatch => {
                let calls = refusals().into_iter().filter_map(|(function, refusal)| {
                    let is_batched =
                        ["objects.", "events.", "discovery.resolve"].iter().any(|start| function.starts_with(start));
                    let Refusal::Denied(arguments) = refusal else { return None };
                    let unnamed = if function.ends_with("collection") { json!({"name": ""}) } else { json!({}) };
                    is_batched.then(|| step(function, merged(arguments, unnamed)))
                });
                assert_eq!(reasons(&world.play(host, &[batch(calls)])?[0]["ok"]), json!(vec!["NotGranted"; 10]));
            }
            Refusal::Empty => {
                let denied =
                    step("objects.get", json!({"namespace": "default", "name": "there", "options": {"live": true}}));
                assert_eq!(world.play(host, &[denied, step(function, json!({}))])?[1], json!({"ok": null}));
            }
            Refusal::DeniedWhileDescribing => {
                let name = function.replace('.', "-");
                let describing = merged(manifest(&name, &[]), json!({"first": step(function, json!({}))}));
                world.write(&format!("tenants/team-a/{name}.wasm"), &puppet(&describing)?)?;
                assert_eq!(host.until_said(&["plugin loaded", &name])?["version"], "1.0.0+Denied", "{function}");
            }
            Refusal::Counted => {
                assert_eq!(world.play(host, &[step(function, json!({"times": 18}))])?.len(), 1, "{function}");
                let stopped = world.play(host, &[step(function, json!({"times": 21})), json!({"do": "trap"})]);
                assert_stopped(stopped, "`hostCalls` (20)");
            }
            Refusal::Revoked => {
                let gate = hub.hold(|seen| seen.path.ends_with("/gate"));
                let run =
                    world.begin(host, "puppet", &[step(function, json!({"resource": "secrets", "name": "gate"}))])?;
                hub.until_request(|seen| seen.path.ends_with("/gate"))?;
                world.reconfigure(host, team(merged(limits.clone(), json!({"rules": [all_verbs("configmaps")]}))))?;
                gate.cancel();
                assert_stopped(run.finish(), "may not list secrets");
                world.reconfigure(host, team(limits.clone()))?;
            }
        }
    }
    assert!(hub.proxy.requests(|seen| seen.path.contains("/default/")).is_empty() && east.writes("").is_empty());
    Ok(())
}

#[test]
fn a_tenant_learns_nothing_of_what_others_have_cached_and_is_never_woken_by_it() -> Result<()> {
    let (world, [east, staging]) = tenant_world(["east", "staging"])?;
    world.configure(team(json!({"clusters": {"hub": true, "members": {"matchLabels": {"env": "staging"}}}})))?;
    world.hub.install_widgets()?;
    world.write("plugins/sample.wasm", &sample("sample", "1.0.0")?)?;
    world.write("plugins/reader.wasm", &puppet(&manifest("reader", &["configmaps", "secrets"].map(all_verbs)))?)?;
    let (hub, host) = (&world.hub, &world.start()?);
    world.register(&east, json!({"env": "prod"})).and(world.register(&staging, json!({"env": "staging"})))?;
    let places = [(hub, "", "default"), (&east, "east", "team-a"), (&staging, "staging", "default")];
    let (mut cache_everything, mut attempts) = (Vec::new(), Vec::new());
    for (site, cluster, namespace) in places {
        for resource in ["configmaps", "secrets"] {
            site.create(
                &format!("/api/v1/namespaces/{namespace}/{resource}"),
                &json!({"metadata": {"name": "there"}}),
            )?;
            let at = json!({"cluster": cluster, "namespace": namespace, "resource": resource});
            cache_everything.extend([
                step("objects.list", merged(at.clone(), json!({"namespace": ""}))),
                step("objects.get", merged(at.clone(), json!({"name": "there"}))),
            ]);
            for function in ["get", "list", "create", "update", "patch", "apply", "delete"] {
                let about =
                    |name: &str| merged(at.clone(), json!({"name": name, "body": {"metadata": {"name": name}}}));
                attempts.push(["there", "missing"].map(|name| step(&format!("objects.{function}"), about(name))));
            }
        }
    }
    attempts.push(
        ["east", "nowhere"].map(|cluster| {
            step("objects.get", json!({"cluster": cluster, "name": "there", "options": {"live": true}}))
        }),
    );
    attempts.push([(); 2].map(|()| step("objects.list", json!({"namespace": ""}))));
    let cached = world.begin(host, "reader", &cache_everything)?.results()?;
    assert!(cached.iter().all(|result| result["ok"].to_string().contains("there")), "{cached:?}");

    places.iter().for_each(|(site, _, _)| site.proxy.forget_requests());
    let looks = [step("clusters.list", json!({})), step("clusters.get", json!({"name": "east"}))];
    let run = world.begin(host, "puppet", &[attempts.concat(), looks.into()].concat())?;
    let results = run.results()?;
    let (denials, [members, hidden]) = results.split_last_chunk().unwrap();
    assert_eq!(denials.len(), attempts.len() * 2);
    for pair in denials.chunks(2) {
        assert_eq!(pair[0]["reason"], "NotGranted", "{pair:?}");
        assert_eq!(pair[0].to_string(), pair[1].to_string().replace("nowhere", "east"));
    }
    assert_eq!(
        (members["ok"].as_array().unwrap().len(), &members["ok"][0]["name"], hidden),
        (1, &json!("staging"), &json!({"ok": null}))
    );
    assert!(members["ok"][0]["secretRef"].is_null());
    for (site, _, _) in places {
        assert!(
            site.proxy
                .requests(|seen| !seen.user.is_empty() || seen.is_write() || seen.path.ends_with("there"))
                .is_empty()
        );
    }

    for (site, _, namespace) in places {
        site.delete(&format!("/api/v1/namespaces/{namespace}/configmaps/there"))?;
    }
    hub.patch(&format!("{MEMBERS}/east"), &json!({"metadata": {"labels": {"a": "b"}}}))?;
    east.go_down();
    world.until_member("east", "Unreachable")?;
    hub.settle(host)?;
    assert_eq!(host.runs(&run.name), 1);
    Ok(())
}

#[test]
fn crafted_names_bodies_and_subresources_are_refused() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let rules = [all_verbs("*"), rule("serviceaccounts/token", &["create"])];
    world.configure(team(json!({"rules": rules})))?;
    world.write(TEAM_FILE, &puppet(&manifest("puppet", &rules))?)?;
    let (hub, host) = (&world.hub, &world.start()?);
    hub.create("/api/v1/namespaces/team-a/serviceaccounts", &json!({"metadata": {"name": "a"}}))?;

    let mut cases = Vec::new();
    for bad in ["a/b", "..", "../../default/configmaps/x", "a?watch=true", "a%2fb", "a#b", "a\n"] {
        // Some kinds allow the other characters in a name, where they are escaped.
        let is_bad_name = bad.contains(['/', '%']) || bad == "..";
        for field in ["name", "namespace", "resource", "apiVersion"] {
            if field == "name" && !is_bad_name {
                continue;
            }
            // Without the version it would be a well-formed one.
            let bad = if field == "apiVersion" { format!("{bad}/v1") } else { bad.into() };
            let at = merged(json!({"name": "a"}), json!({field: bad}));
            cases.extend([
                (step("objects.get", merged(at.clone(), json!({"options": {"live": true}}))), "Invalid"),
                (step("objects.delete", at), "Invalid"),
            ]);
        }
        if is_bad_name {
            cases.push((step("objects.create", json!({"body": {"metadata": {"name": bad}}})), "Invalid"));
        }
        cases.push((
            step("objects.patch", json!({"name": "a", "body": {}, "options": {"subresource": bad}})),
            "Invalid",
        ));
    }
    let managers = json!([{"manager": "oarlock/other"}]);
    let json_patch = |path: &str| json!({"name": "a", "options": {"type": "json"}, "body": [{"op": "add", "path": path, "value": managers}]});
    let subresource = |resource: &str, name: &str| json!({"resource": resource, "options": {"subresource": name}, "body": {"metadata": {"name": "a"}, "spec": {}}});
    cases.extend([
        (step("objects.create", json!({"body": {"metadata": {"name": "a", "namespace": "default"}}})), "Invalid"),
        (step("objects.apply", json!({"name": "a", "body": {"metadata": {"name": "b"}}})), "Invalid"),
        (step("objects.patch", json!({"name": "a", "body": {"metadata": {"managedFields": managers}}})), "Invalid"),
        (step("objects.patch", json_patch("/metadata/managedFields")), "Invalid"),
        (step("objects.patch", json_patch("x/metadata/managedFields")), "Invalid"),
        (step("objects.patch", json_patch("/metadata")), "Invalid"),
        (step("objects.apply", json!({"name": "a", "body": {}, "options": {"fieldManager": "a\nb"}})), "Invalid"),
        (
            step("objects.get", json!({"resource": "namespaces", "name": "default", "options": {"live": true}})),
            "Invalid",
        ),
        (step("objects.get", json!({"resource": "namespaces", "namespace": "", "name": "team-a"})), "Denied"),
        (step("objects.create", subresource("pods", "exec")), "Denied"),
        (step("objects.create", subresource("services", "proxy")), "Denied"),
    ]);
    world.play(host, &[])?;
    hub.proxy.forget_requests();
    let script: Vec<Value> = cases.iter().map(|(step, _)| step.clone()).collect();
    let results = world.play(host, &script)?;
    assert_eq!(results.len(), cases.len());
    for ((step, class), result) in cases.iter().zip(results) {
        assert_eq!(result["class"], *class, "{step}: {result}");
    }
    assert!(hub.proxy.requests(|seen| seen.path.contains("/namespaces/")).is_empty());

    let token = world.play(host, &[step("objects.create", subresource("serviceaccounts", "token"))])?;
    assert!(token[0]["ok"]["status"]["token"].is_string(), "a subresource that the grant names works");

    let posing = json!({"body": {"metadata": {"name": "a"}, "data": {"a": "1"}}, "options": {"fieldManager": "other"}});
    world.play(host, &[step("objects.create", posing)])?;
    let managers = hub.get(&format!("{TEAM_MAPS}/a"))?["metadata"]["managedFields"].take();
    assert_eq!(managers[0]["manager"], "oarlock/team-a/puppet/other");
    Ok(())
}

#[test]
fn an_apply_without_the_verb_create_changes_an_object_and_makes_none() -> Result<()> {
    let (world, []) = tenant_world([])?;
    world.configure("{}")?;
    world.write("plugins/puppet.wasm", &puppet(&manifest("puppet", &[rule("configmaps", &["get", "patch"])]))?)?;
    let (hub, host) = (&world.hub, &world.start()?);
    let apply = |name: &str, metadata: Value| {
        let metadata = merged(json!({"name": name}), metadata);
        let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "1"}});
        step("objects.apply", json!({"name": name, "namespace": "team-a", "body": body}))
    };
    hub.create(TEAM_MAPS, &json!({"metadata": {"name": "there"}}))?;
    let as_wanted = "{apiVersion: v1, kind: ConfigMap, metadata: {name: as-wanted, namespace: team-a}, data: {a: '1'}}";
    hub.kubectl(&["apply", "--server-side", "--field-manager=oarlock/puppet", "-f-"], &format!("---\n{as_wanted}"))?;

    let steps = [apply("there", json!({})), apply("missing", json!({})), apply("missing", json!({"uid": "made-up"}))];
    let results = world.play(host, &steps)?;
    assert_eq!(results[0]["ok"]["data"]["a"], "1", "{}", results[0]);
    assert!(results[1]["reason"] == "NotGranted" && text(&results[1]["message"]).contains("create"), "{}", results[1]);
    assert_eq!(results[2]["class"], "Conflict", "{}", results[2]);
    assert!(hub.get(&format!("{TEAM_MAPS}/missing"))?.is_null());
    assert_eq!(world.play(host, &[apply("as-wanted", json!({}))])?[0]["ok"]["data"]["a"], "1");
    assert!(hub.writes("configmaps/as-wanted").is_empty());
    Ok(())
}

#[test]
fn an_operators_plugin_gets_exactly_what_it_requests_and_typed_errors() -> Result<()> {
    let (world, []) = tenant_world([])?;
    let named =
        merged(rule("secrets", &["get", "create"]), json!({"resourceNames": ["one"], "namespaces": ["team-a"]}));
    let rules = [
        all_verbs("configmaps"),
        rule("configmaps/status", &["patch"]),
        named,
        merged(all_verbs("widgets"), json!({"apiGroups": ["test.example.com"]})),
    ];
    world.configure("{}")?;
    world.write("plugins/puppet.wasm", &puppet(&merged(manifest("puppet", &rules), json!({"registry": true})))?)?;
    let (hub, host) = (&world.hub, &world.start()?);
    let map = |more: Value| {
        merged(
            json!({"name": "m", "namespace": "default", "body": {"metadata": {"name": "m"}, "data": {"a": "1"}}}),
            more,
        )
    };
    let registration = json!({"name": "new", "body": {"secretRef": {"namespace": "default", "name": "s", "key": "k"}, "labels": {"a": "b"}}});
    let cases = [
        (step("objects.get", json!({"resource": "secrets", "name": "one"})), ""),
        (step("objects.get", json!({"resource": "secrets", "name": "two"})), "NotGranted"),
        (step("objects.list", json!({"resource": "secrets"})), "NotGranted"),
        (
            step(
                "objects.create",
                json!({"resource": "secrets", "body": {"metadata": {"name": "one"}, "data": {"k": "hunter2!"}}}),
            ),
            "Invalid",
        ),
        (step("objects.get", json!({"resource": "pods", "name": "one"})), "NotGranted"),
        (step("objects.get", map(json!({"namespace": ""}))), "Invalid"),
        (step("objects.delete", map(json!({}))), "NotFound"),
        (step("objects.create", map(json!({"options": {"dryRun": true}}))), ""),
        (step("objects.create", map(json!({"namespace": "missing"}))), "NamespaceNotFound"),
        (step("objects.create", map(json!({}))), ""),
        (step("objects.create", map(json!({}))), "AlreadyExists"),
        (step("objects.patch", map(json!({"options": {"subresource": "status"}}))), "Invalid"),
        (step("objects.patch", map(json!({"body": {"metadata": {"resourceVersion": "1"}}}))), "Conflict"),
        (
            step(
                "objects.patch",
                map(json!({"options": {"type": "json"}, "body": [{"op": "remove", "path": "/data/a"}]})),
            ),
            "",
        ),
        (step("objects.patch", map(json!({"options": {"type": "strategic"}}))), ""),
        (step("objects.delete", map(json!({"options": {"uid": "other"}}))), "Conflict"),
        (step("objects.delete", map(json!({"options": {"dryRun": true}}))), ""),
        (step("objects.delete", map(json!({"options": {"propagationPolicy": "Background"}}))), ""),
        (step("clusters.unregister", json!({"name": "new"})), "NotFound"),
        (step("clusters.register", registration.clone()), ""),
        (step("clusters.register", registration), "AlreadyExists"),
        (step("clusters.unregister", json!({"name": "new"})), ""),
        (step("clusters.unregister", json!({"name": "new"})), "NotFound"),
    ];
    let results = world.play(host, &cases.clone().map(|(step, _)| step))?;
    assert_eq!(
        results.iter().map(|result| text(&result["reason"])).collect::<Vec<_>>(),
        cases.map(|(_, reason)| reason),
        "{results:#?}"
    );
    assert!(host.said(&["hunter2"]).is_empty());

    let widget_body = json!({"apiVersion": "test.example.com/v1", "kind": "Widget", "metadata": {"name": "w"}});
    let create = step(
        "objects.create",
        json!({"apiVersion": "test.example.com/v1", "resource": "widgets", "namespace": "default", "body": widget_body}),
    );
    assert_eq!(world.begin(host, "puppet", &[create])?.results()?[0]["reason"], "KindMissing");
    hub.install_widgets()?;
    hub.until(&widget("w"), Value::is_object).map(drop)
}
