//! `examples/site-operator`, natively on controller-runtime and as the plugin that `oarlock import` makes of it.

mod importing;
mod scenario;
mod versions;

use std::fs;
use std::process::Command;

use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use oarlock_localfleet::{Process, free_port};

use crate::support::endpoint::MockApi;
use crate::support::*;
use scenario::*;

const IMAGE: &str = "registry.example.com/web:2";
const PLUGIN: &str = "plugins/operator.wasm";

/// Runs the operator's own program, with its webhooks.
fn start_natively(world: &World, site: &Site, registrar: &MockApi) -> Result<Process> {
    let (certificates, port) = (world.path("webhook"), free_port()?);
    Fleet::write_certificate(&certificates)?;
    let mut command = Command::new(repository().join("target/site-operator/manager"));
    command.envs([("SITE_IMAGE", IMAGE), ("DNS_URL", &registrar.url)]).env("KUBECONFIG", site.kubeconfig_path());
    command.args(["--backups-to-keep=2", "--webhook-host=127.0.0.1", &format!("--webhook-port={port}")]);
    let process = Process::start(command.arg("--webhook-cert-path").arg(&certificates), &world.path("native.log"))?;

    let authority = BASE64_STANDARD.encode(fs::read(certificates.join("ca.crt"))?);
    let configurations = fs::read_to_string(project_file("config/webhook/manifests.yaml"))?;
    for mut configuration in serde_saphyr::from_multiple::<Value>(&configurations)? {
        let client = &mut configuration["webhooks"][0]["clientConfig"];
        *client = json!({"url": format!("https://127.0.0.1:{port}{}", text(&client["service"]["path"])), "caBundle": authority});
        site.kubectl(&["create", "-f", "-"], &configuration.to_string())?;
    }
    Ok(process)
}

/// Starts a host with a built plugin, which has to load within the default limits.
fn start_with_plugin(world: &World, built_file: &str) -> Result<Host> {
    world.write(PLUGIN, &built(built_file)?)?;
    world.compile_ahead(PLUGIN)?;
    let host = world.start_with(world.command().arg(format!("--webhook-server-port={}", free_port()?)))?;
    host.until_said(&["plugin loaded"])?;
    Ok(host)
}

fn runs_of(host: &Host, controller: &str, name: &str) -> usize {
    let is_of_key = |line: &Value| {
        line["controller"] == controller && line["cluster"] == "east" && text(&line["key"]).ends_with(name)
    };
    host.lines(|line| line["outcome"].is_string() && is_of_key(line)).len()
}

#[test]
fn an_operator_leaves_the_same_objects_natively_and_as_a_plugin_on_the_hub_and_on_members() -> Result<()> {
    let (world, [native, east, west]) = World::with(["native", "east", "west"])?;
    let (hub, plugged) = (&world.hub, [&world.hub, &east, &west]);
    plugged.into_iter().chain([&native]).try_for_each(prepare)?;
    let registrar = MockApi::start(|request| {
        if request.target.starts_with("/taken.") { StatusCode::CONFLICT } else { StatusCode::OK }.into_response()
    })?;
    // The set-up reads DNS_URL, and Reconcile SITE_IMAGE.
    let own = json!({"settings": {"env": {"SITE_IMAGE": IMAGE, "DNS_URL": registrar.url}}, "endpoints": ["dns"]});
    world.configure(json!({"endpoints": {"dns": {"url": registrar.url}}, "plugins": {"site-operator": own}}))?;
    let host = start_with_plugin(&world, "target/plugins/site-operator.wasm")?;
    assert!(fs::metadata(world.path(PLUGIN))?.len() <= 64 << 20, "it is too large for a tenant's default `fileSize`");
    assert_eq!(host.said(&["plugin warns", "is not served on members"]).len(), 2);
    world.register(&east, json!({})).and(world.register(&west, json!({})))?;
    let _operator = start_natively(&world, &native, &registrar)?;

    let answers = admission(&native)?;
    assert!(answers[0].contains("a.example.com") && answers[1].contains("with no replicas"), "{answers:?}");
    assert_eq!(admission(hub)?, answers);
    std::thread::scope(|threads| {
        let plays = plugged
            .into_iter()
            .chain([&native])
            .map(|site| threads.spawn(|| play(site).context(site.name().to_owned())));
        Vec::from_iter(plays).into_iter().try_for_each(|play| play.join().unwrap())
    })?;
    assert!(refusal(&native).contains("it cannot be changed"));
    assert_eq!(refusal(hub), refusal(&native));

    // The native operator sends its Events in the background.
    let mut difference = String::new();
    let are_same = || {
        let expected = objects(&native)?;
        for site in plugged {
            let found = objects(site)?;
            if let Some(name) = expected.keys().chain(found.keys()).find(|name| expected.get(*name) != found.get(*name))
            {
                difference = format!(
                    "{name} is {:?} natively, and {:?} on {}",
                    expected.get(name),
                    found.get(name),
                    site.name()
                );
                return Ok(None);
            }
        }
        Ok(Some(expected))
    };
    let expected = until("the same objects", are_same).with_context(|| difference)?;
    assert_eq!(expected[&format!("{DEPLOYMENTS}/shop")]["spec"]["template"]["spec"]["containers"][0]["image"], IMAGE);
    assert_eq!(expected[&format!("{DEPLOYMENTS}/shop")]["metadata"]["labels"]["tier"], "gold");
    let requests = registrar.take();
    for site in plugged {
        assert!(requests.contains(&format!("DELETE /brief.{}.example.com", site.name())), "{requests:?}");
    }
    assert_eq!(host.said(&["crash"]), [] as [Value; 0]);

    only_what_would_natively_wakes_a_key(&host, &east)?;
    commands_work(&world, &host)
}

fn only_what_would_natively_wakes_a_key(host: &Host, east: &Site) -> Result<()> {
    add_site(east, "sibling", "other")?;
    until_site(east, "sibling", "Serving", 1)?;
    host.until_idle()?;
    let runs = || ["web/shop", "web/sibling", "web/taken"].map(|name| runs_of(host, "site", name));
    let [shop, sibling, taken] = runs();

    // The predicate drops a label. Reconcile reads the namespace, but no controller watches it.
    east.patch(&format!("{SITES}/shop"), &json!({"metadata": {"labels": {"a": "b"}}}))?;
    east.patch("/api/v1/namespaces/web", &json!({"metadata": {"labels": {"a": "b"}}}))?;
    // Every Site lists Backups, and this one is the sibling's.
    let backups = east.list("/apis/sites.example.com/v1/namespaces/web/backups")?;
    let backup = backups.iter().find(|backup| backup["spec"]["site"] == "sibling").context("it has no Backup")?;
    let path = format!("/apis/sites.example.com/v1/namespaces/web/backups/{}", text(&backup["metadata"]["name"]));
    east.patch(&path, &json!({"metadata": {"labels": {"a": "b"}}}))?;
    host.until("the sibling to run", || Ok((runs()[1] > sibling).then_some(())))?;
    host.until_idle()?;
    assert_eq!([runs()[0], runs()[2]], [shop, taken]);
    Ok(())
}

fn commands_work(world: &World, host: &Host) -> Result<()> {
    let explain =
        |more: &[&str]| host.ask(&[&["explain", "site/sibling", "-n", "web", "--cluster", "east"], more].concat());
    let told = [
        "controller site",
        "Woken by: backups.sites.example.com web/sibling-",
        "(metadata.ownerReferences.name=sibling)",
    ];
    explain(&[])?.assert(0, &told);
    explain(&["--save", &world.path("recording").display().to_string()])?.assert(0, &["Saved reconcile"]);
    world.run(&["replay", "recording", PLUGIN])?.assert(0, &["Same writes"]);

    let mut config: Value = serde_json::from_slice(&fs::read(world.path("config.yaml"))?)?;
    config["plugins"]["site-operator"]["settings"]["env"]["SITE_IMAGE"] = "registry.example.com/web:3".into();
    host.terminate().and_then(|()| host.wait())?;
    world.configure(config)?;
    // Two of the Sites fail, as they are meant to.
    world
        .diff(PLUGIN, &[])?
        .assert(2, &["web/shop on", "by controller site", "update deployments.apps web/shop", "+", "web:3"]);
    Ok(())
}
