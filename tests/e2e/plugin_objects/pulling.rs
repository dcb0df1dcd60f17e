//! Logins, where a registry may send the host, and outages.

use std::fs;

use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use oarlock_localfleet::{Registry, free_port, run};

use super::*;
use crate::support::endpoint::MockApi;
use crate::support::puppet::merged;
use crate::support::widgets::*;

const PASSWORD: &str = "open-sesame";
const TOKEN: &str = "token-of-the-registry";

fn store_login(world: &World, namespace: &str, name: &str, server: &str, password: &str) -> Result<()> {
    let flags = [format!("--docker-server={server}"), format!("--docker-password={password}")];
    let command =
        ["create", "secret", "docker-registry", name, "-n", namespace, "--docker-username=ci", &flags[0], &flags[1]];
    world.hub.kubectl(&command, "").map(drop)
}

fn with_secrets(image: &str, secrets: &[&str]) -> Value {
    json!({"image": image, "imagePullSecrets": Value::from_iter(secrets.iter().map(|name| json!({"name": name})))})
}

#[test]
fn a_login_goes_only_to_the_registry_and_its_allowed_token_service() -> Result<()> {
    let (world, shipping) = shipping_world()?;
    let plugin = world.plugin(SYSTEM, "sample");
    shipping.release(&sample("sample", "1.0.0")?, "team/sample:1")?;
    let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("ci:{PASSWORD}")));
    let tokens = MockApi::start(move |request| match request.header("authorization") == [&basic] {
        true => axum::Json(json!({"token": TOKEN})).into_response(),
        false => StatusCode::UNAUTHORIZED.into_response(),
    })?;
    let origin = shipping.registry.host();
    let storage = MockApi::start(move |request| forward(request, &origin))?;
    let (challenge, storage_url) =
        (format!(r#"Bearer realm="{}/token",service="a,b""#, tokens.url), storage.url.clone());
    shipping.intercept(move |request| match request.header("authorization") == [format!("Bearer {TOKEN}")] {
        false => Some((StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.clone())]).into_response()),
        true if !request.target.contains("/blobs/") => None,
        true => Some(
            (StatusCode::TEMPORARY_REDIRECT, [("location", format!("{storage_url}{}", request.target))])
                .into_response(),
        ),
    });
    let host = world.start()?;
    let (image, server) = (shipping.image("team/sample:1"), shipping.image(""));
    let allow = |servers: &[&MockApi]| {
        let hosts = Value::from_iter(servers.iter().map(|server| format!("127.0.0.1:{}", server.port())));
        world.reconfigure(&host, json!({"ociRegistries": [merged(shipping.entry(), json!({"allowedHosts": hosts}))]}))
    };

    store_login(&world, SYSTEM, "wrong", &server, "guess")?;
    store_login(&world, "default", "login", &server, PASSWORD)?;
    plugin.apply(with_secrets(&image, &["wrong"]))?;
    plugin.until_state("PullFailed", &[&format!("token service at 127.0.0.1:{}", tokens.port()), "allowedHosts"])?;
    assert_eq!(tokens.take(), [] as [String; 0]);
    allow(&[&tokens])?;
    plugin.until_state("PullFailed", &["refuses the login", "imagePullSecrets"])?;
    plugin.apply(with_secrets(&image, &["wrong", "login"]))?;
    plugin.until_state("PullFailed", &["the pull Secret oarlock-system/login does not exist"])?;
    store_login(&world, SYSTEM, "login", &server, PASSWORD)?;
    plugin.until_state("PullFailed", &[&format!("redirects to 127.0.0.1:{}", storage.port())])?;
    assert_eq!(storage.take(), [] as [String; 0]);
    allow(&[&tokens, &storage])?;
    plugin.until_state("Running", &[])?;
    assert!(
        tokens
            .take()
            .iter()
            .all(|request| request == "GET /token?scope=repository%3Ateam%2Fsample%3Apull&service=a%2Cb")
    );
    assert!(
        storage.received().len() >= 2
            && storage.received().iter().all(|request| request.header("authorization").is_empty())
    );

    // A registry that quotes the request, one that redirects to itself, and one that sends too much.
    shipping.intercept(|request| {
        Some(match request.target.rsplit('/').next() {
            Some("echo") => {
                (StatusCode::BAD_REQUEST, json!({"errors": [{"code": TOKEN, "message": TOKEN}]}).to_string())
                    .into_response()
            }
            Some("loop") => (StatusCode::FOUND, [("location", "loop")]).into_response(),
            _ => vec![b' '; 2 << 20].into_response(),
        })
    });
    plugin.expect(&shipping.image("team/sample:echo"), "PullFailed", &["400 Bad Request"])?;
    plugin.expect(&shipping.image("team/sample:loop"), "PullFailed", &["more than 5 times"])?;
    plugin.expect(&shipping.image("team/sample:large"), "Refused", &["more than 1Mi"])?;
    let shown =
        world.hub.kubectl(&["get", "plugins,events", "-A", "-ojson"], "")? + &format!("{:?}", host.lines(|_| true));
    assert!(!shown.contains(PASSWORD) && !shown.contains(TOKEN));

    // A registry that hangs holds up no other object.
    shipping.pass_all();
    shipping.release(&sample("other", "1.0.0")?, "team/other:1")?;
    world.reconfigure(&host, json!({"ociRegistries": [shipping.entry()], "requestTimeout": "10m"}))?;
    plugin.expect(&shipping.image("team/sample:hang"), "Pulling", &[])?;
    world.plugin(SYSTEM, "other").expect(&shipping.image("team/other:1"), "Running", &[])?;
    plugin.until_state("Pulling", &[])?;
    world.reconfigure(
        &host,
        json!({"ociRegistries": [shipping.entry()], "limits": {"fileSize": "64Ki"}, "requestTimeout": "1s"}),
    )?;
    plugin.until_state("PullFailed", &["timed out"])?;
    shipping.release(&sample("sample", "2.0.0")?, "team/sample:2")?;
    plugin.expect(&shipping.image("team/sample:2"), "Refused", &["`fileSize` (64Ki)"]).map(drop)
}

#[test]
fn the_last_good_version_runs_through_an_outage_and_restarts_and_is_checked_each_time() -> Result<()> {
    let (world, shipping) = shipping_world()?;
    let plugin = world.plugin(SYSTEM, "sample");
    let good = shipping.release(&sample("sample", "1.0.0")?, "sample:1")?;
    let unsigned = shipping.push(&sample("sample", "6.6.6")?, "sample:unsigned")?;
    shipping.release(&sample("sample", "2.0.0")?, "sample:2")?;
    let host = world.start()?;
    plugin.expect(&shipping.image("sample:1"), "Running", &[])?;

    shipping.go_down();
    drop(host);
    shipping.front.take();
    let host = world.start()?;
    assert_eq!((running_version(&world, &host)?, shipping.front.take()), ("1.0.0".into(), Vec::new()));
    plugin.expect(&shipping.image("sample:2"), "PullFailed", &["Version 1.0.0 still runs", "503"])?;
    drop(host);
    // The host is ready, with the last good version, long before a pull that hangs gives up.
    plugin.apply(json!({"image": shipping.image("sample:hang")}))?;
    world.configure(json!({"ociRegistries": [shipping.entry()], "requestTimeout": "1h"}))?;
    let host = world.start()?;
    plugin.until_state("Pulling", &[])?;
    assert_eq!(host.metric("oarlock_plugin_info", &[r#"version="1.0.0""#])?, 1.0);
    assert_eq!(running_version(&world, &host)?, "1.0.0");

    // A cache that was tampered with runs nothing, and the status keeps the last good digest.
    plugin.apply(json!({"image": shipping.image("sample:2")}))?;
    drop(host);
    let stores = fs::read_dir(world.path("state/v1/plugins"))?.flatten();
    let cached =
        stores.map(|store| store.path().join(format!("artifacts/{}.wasm", &good[7..]))).find(|path| path.exists());
    fs::write(cached.context("it is not cached")?, sample("sample", "6.6.6")?)?;
    let host = world.start()?;
    host.until_said(&["cannot restore the last good version", "damaged"])?;
    let status = plugin.until(|plugin| !text(&ready(plugin)["message"]).contains("still runs"))?;
    assert_eq!(status["digest"], good);
    assert_eq!(host.metric("oarlock_plugin_info", &[])?, 0.0);

    // A new pod has no cache. It pulls what the status names, if that passes the checks.
    shipping.pass_all();
    plugin.expect(&shipping.image("sample:unsigned"), "Refused", &["Version 1.0.0 still runs"])?;
    let host = world.replace_pod(host)?;
    assert_eq!(running_version(&world, &host)?, "1.0.0");
    host.kill()?;
    let forged = json!({"status": {"digest": unsigned, "image": shipping.image(&format!("sample@{unsigned}"))}});
    world.hub.patch(&format!("{}/status", plugin.path()), &forged)?;
    let host = world.replace_pod(host)?;
    host.until_said(&["cannot restore the last good version", "no cosign signature"])?;
    assert_eq!(host.metric("oarlock_plugin_info", &[])?, 0.0);

    shipping.go_down();
    plugin.expect(&shipping.image("sample:2"), "PullFailed", &[])?;
    shipping.pass_all();
    plugin.until_state("Running", &["2.0.0"]).map(drop)
}

#[test]
#[ignore = "it needs a system package: `make test-system` runs it"]
fn dockers_registry_works_with_a_login_and_a_private_authority() -> Result<()> {
    /// The line of htpasswd for the user `ci` and [`PASSWORD`].
    const USER: &str = "ci:$2b$04$46.6pt0j6m1cHGhQejMFJee.p9jLew4scYaIxK1UP885PHa6RQN.a";
    let world = World::new()?;
    world.hub.install_widgets()?;
    Fleet::write_certificate(&world.path("tls"))?;
    let port = free_port()?;
    let config = json!({
        "version": "0.1",
        "storage": {"inmemory": {}},
        "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
        "http": {"addr": format!("127.0.0.1:{port}"), "tls": {"certificate": "tls/tls.crt", "key": "tls/tls.key"}},
    });
    world.write("registry.yaml", config.to_string().as_bytes()).and(world.write("htpasswd", USER.as_bytes()))?;
    let mut command = std::process::Command::new("docker-registry");
    let registry = Registry::start_with(
        command.current_dir(world.fleet.path()).args(["serve", "registry.yaml"]),
        port,
        world.fleet.path(),
    )?;
    let tool = |program: &dyn AsRef<std::ffi::OsStr>, arguments: &[&str]| {
        run(registry.command(program).env("SSL_CERT_FILE", "tls/ca.crt").args(arguments), "")
    };
    let push = |version: &str| {
        world.write("pushed.wasm", &sample("sample", version)?)?;
        let arguments =
            ["push", "pushed.wasm", &format!("{}/sample:{version}", registry.host()), "--ca-file=tls/ca.crt"];
        anyhow::Ok(tool(&repository().join("dist/oarlock"), &arguments)?.trim().to_owned())
    };
    assert!(push("1.0.0").unwrap_err().to_string().contains("needs a login"));
    tool(&"oras", &["login", "--ca-file=tls/ca.crt", "--username=ci", "--password", PASSWORD, &registry.host()])?;
    registry.generate_key("good")?;
    let [first, second] = [push("1.0.0")?, push("2.0.0")?];
    let flags = ["sign", "--yes", "--tlog-upload=false", "--key=good.key"];
    tool(&repository().join(".tools/older/bin/cosign"), &[&flags[..], &[&first]].concat())?;
    tool(&"cosign", &[&flags[..], &["--use-signing-config=false", &second]].concat())?;

    let entry = json!({"prefix": registry.host(), "publicKeys": ["good.pub"]});
    world.configure(json!({"ociRegistries": [entry]}))?;
    let host = world.start()?;
    let plugin = world.plugin(SYSTEM, "sample");
    plugin.expect(&first, "PullFailed", &["certificate"])?;
    world.reconfigure(&host, json!({"ociRegistries": [merged(entry, json!({"caFile": "tls/ca.crt"}))]}))?;
    plugin.until_state("PullFailed", &["needs a login"])?;
    store_login(&world, SYSTEM, "login", &registry.host(), PASSWORD)?;
    for (image, version) in [(first, "1.0.0"), (second, "2.0.0")] {
        plugin.apply(with_secrets(&image, &["login"]))?;
        plugin.until_state("Running", &[version])?;
        assert_eq!(running_version(&world, &host)?, version);
    }
    Ok(())
}

#[test]
fn a_new_pod_that_cannot_pull_keeps_the_webhooks_and_a_withdrawn_key_needs_no_watch() -> Result<()> {
    let (world, shipping) = shipping_world()?;
    let (hub, plugin) = (&world.hub, world.plugin(SYSTEM, "guard"));
    shipping.release(&sample("guard", "1.0.0")?, "guard:1")?;
    let flag = format!("--webhook-server-port={}", free_port()?);
    let host = world.start_with(world.command().arg(&flag))?;
    plugin.expect(&shipping.image("guard:1"), "Running", &[])?;
    let path = format!("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/oarlock.{SYSTEM}");
    let registered = hub.until(&path, Value::is_object)?;

    drop(host);
    fs::remove_dir_all(world.path("state"))?;
    shipping.go_down();
    let host = world.start_with(world.command().arg(&flag))?;
    plugin.until_state("PullFailed", &[])?;
    shipping.pass_all();
    plugin.until_state("Running", &[])?;
    assert_eq!(hub.get(&path)?["metadata"]["uid"], registered["metadata"]["uid"]);

    hub.refuse(403, |seen| seen.path.ends_with("/plugins"));
    hub.proxy.cut_watches();
    host.until_said(&["plugin namespace has a problem"])?;
    world.reconfigure(&host, json!({"ociRegistries": [merged(shipping.entry(), json!({"publicKeys": []}))]}))?;
    host.until_said(&["plugin stopped"]).map(drop)
}
