//! `oarlock push`, `oarlock manifests`, and the commands that take a reference. They need no cluster.

use std::fs;
use std::process::Command;

use axum::response::IntoResponse;
use http::StatusCode;

use super::*;
use crate::support::commands::Printed;
use crate::support::puppet::*;
use crate::support::widgets::*;

#[test]
fn push_writes_what_other_tools_read_and_the_commands_take_its_reference() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let shipping = Shipping::start(folder.path())?;
    let plugin = sample("sample", "1.0.0")?;
    let digest = shipping.push(&plugin, "team/sample:1")?;
    let image = shipping.direct("team/sample:1");
    assert_eq!([shipping.tool("crane", &["digest", &image])?, shipping.push(&plugin, "other:2")?], [&*digest; 2]);
    let pushed: Value = serde_json::from_str(&shipping.tool("crane", &["manifest", &image])?)?;
    let types = [&pushed["config"]["mediaType"], &pushed["layers"][0]["mediaType"], &pushed["layers"][1]];
    assert_eq!(json!(types), json!(["application/vnd.wasm.config.v0+json", "application/wasm", null]));
    let config: Value =
        serde_json::from_str(&shipping.tool("oras", &["manifest", "fetch-config", "--plain-http", &image])?)?;
    assert_eq!([&config["architecture"], &config["layerDigests"][0]], [&json!("wasm"), &pushed["layers"][0]["digest"]]);
    assert!(config["component"]["exports"].to_string().contains("oarlock:plugin/reconciler@"), "{config}");
    shipping.tool("oras", &["pull", "--plain-http", &image])?;
    assert!(fs::read(folder.path().join("plugin.wasm"))? == plugin);

    shipping.oarlock(&["inspect", &image, "--plain-http"])?.assert(0, &["sample 1.0.0"]);
    shipping.oarlock(&["inspect", &image])?.assert(1, &["no answer from 127.0.0.1"]);
    shipping.oarlock(&["inspect", "dist.old/sample.wasm"])?.assert(1, &["cannot read the plugin dist.old/sample.wasm"]);
    let recording = repository().join("tests/recordings/format-1.json").display().to_string();
    shipping.push(&puppet(&manifest("puppet", &[]))?, "puppet:1")?;
    let puppet = format!("oci://{}", shipping.direct("puppet:1"));
    shipping
        .oarlock(&["replay", &recording, &puppet, "--plain-http"])?
        .assert(0, &["Replayed with puppet", "Same writes"]);
    shipping.oarlock(&["push", "good.pub", &image, "--plain-http"])?.assert(1, &["good.pub", "not WebAssembly"]);
    shipping.oarlock(&["push", "pushed.wasm", "sample:1"])?.assert(2, &["REGISTRY/PATH:TAG"]);

    // The login comes from the helper that Docker's file names.
    shipping.intercept(|request| {
        let is_logged_in = request.header("authorization") == ["Basic Y2k6cGFzcw=="];
        (!is_logged_in).then(|| (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=test")]).into_response())
    });
    let inspect = || {
        let mut command = shipping.registry.command(repository().join("dist/oarlock"));
        Printed::of(command.env("PATH", folder.path()).args([
            "inspect",
            &shipping.image("team/sample:1"),
            "--plain-http",
        ]))
    };
    inspect()?.assert(1, &["needs a login", "docker login"]);
    let helper = "#!/bin/sh\nread -r server\necho '{\"Username\": \"ci\", \"Secret\": \"pass\"}'\n";
    oarlock_localfleet::run(
        Command::new("install").arg("/dev/stdin").arg(folder.path().join("docker-credential-test")),
        helper,
    )?;
    fs::create_dir_all(folder.path().join("docker"))?;
    fs::write(folder.path().join("docker/config.json"), r#"{"credsStore": "test"}"#)?;
    inspect()?.assert(0, &["sample 1.0.0"]);
    Ok(())
}

#[test]
fn manifests_has_the_plugin_by_digest_with_its_crds_and_roles() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let shipping = Shipping::start(folder.path())?;
    let rules = [all_verbs("configmaps"), merged(rule("secrets", &["get"]), json!({"namespaces": ["web"]}))];
    let digest = shipping.push(&puppet(&manifest("puppet", &rules))?, "puppet:1")?;
    let image = shipping.direct("puppet:1");
    let print = |more: &[&str]| {
        let mut command = shipping.registry.command(repository().join("dist/oarlock"));
        let yaml = oarlock_localfleet::run(command.args(["manifests", &image, "--plain-http"]).args(more), "")?;
        anyhow::Ok(serde_saphyr::from_multiple::<Value>(&yaml)?)
    };
    let kinds = |objects: &[Value]| Vec::from_iter(objects.iter().map(|object| text(&object["kind"]))).join(" ");

    let project = format!("--project={}", repository().join("examples/site-operator").display());
    let objects = print(&[&project, "--pull-secret=login"])?;
    assert_eq!(
        kinds(&objects),
        "CustomResourceDefinition CustomResourceDefinition ClusterRole Role RoleBinding Plugin"
    );
    assert_eq!(objects[2]["metadata"]["labels"], json!({"oarlock.dev/aggregate-to": SYSTEM}));
    assert_eq!(
        objects[5]["spec"],
        json!({"image": format!("{image}@{digest}"), "imagePullSecrets": [{"name": "login"}]})
    );
    assert_eq!(kinds(&print(&["--for=member"])?), "ClusterRole ClusterRoleBinding Role RoleBinding");
    let of_tenant = print(&["--plugin-namespace=team-a"])?;
    assert_eq!(
        (&*kinds(&of_tenant), &of_tenant[0]["metadata"]),
        ("Plugin", &json!({"name": "puppet", "namespace": "team-a"}))
    );
    shipping.oarlock(&["manifests", &image, "--plain-http", "--crds=missing"])?.assert(1, &["cannot read missing"]);
    Ok(())
}
