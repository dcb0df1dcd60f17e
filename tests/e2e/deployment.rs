//! The Helm chart, installed on a real API server, with the binary standing in for its pod.

use std::collections::BTreeSet;
use std::process::Command;

use oarlock_localfleet::{free_port, run};

use crate::support::shipped::*;
use crate::support::widgets::*;
use crate::support::*;

const SHIPPED: [&str; 3] = ["remotecluster", "chaosmonitor", "clusterstatus"];

fn helm(world: &World, arguments: &[&str]) -> Result<String> {
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", world.hub.kubeconfig_path())
        .env("HOME", world.path("home"))
        .args(&arguments[..1])
        .arg("oarlock");
    run(helm.arg(repository().join("deploy/chart")).args(["--namespace", SYSTEM]).args(&arguments[1..]), "")
}

/// Each scope, group, resource and verb that the roles in some YAML allow, leaving out what a wider rule covers.
fn rights(yaml: &str) -> Result<BTreeSet<[String; 4]>> {
    let mut rights = BTreeSet::new();
    for role in serde_saphyr::from_multiple::<Value>(yaml)? {
        for rule in role["rules"].as_array().into_iter().flatten().filter(|rule| rule["resourceNames"].is_null()) {
            let each = |field: &str| rule[field].as_array().unwrap().iter().map(|item| text(item).to_owned());
            let scope = text(&role["metadata"]["namespace"]);
            for (group, resource) in
                each("apiGroups").flat_map(|group| each("resources").map(move |resource| (group.clone(), resource)))
            {
                rights.extend(each("verbs").map(|verb| [scope.into(), group.clone(), resource.clone(), verb]));
            }
        }
    }
    let is_covered = |[scope, rest @ ..]: &[String; 4]| {
        !scope.is_empty() && rights.iter().any(|wide| wide[0].is_empty() && wide[1..] == *rest)
    };
    Ok(rights.iter().filter(|right| !is_covered(right)).cloned().collect())
}

#[test]
fn the_chart_grants_what_the_plugins_need_and_its_arguments_run_the_host() -> Result<()> {
    let world = World::new()?;
    let hub = &world.hub;
    let derived = run(oarlock().arg("rbac").arg("--plugins").arg(repository().join("dist/plugins")), "")?;
    assert_eq!(rights(&helm(&world, &["template"])?)?, rights(&derived)?);

    // The strictest Pod Security level, which the server applies to a dry run of the Deployment's pod.
    hub.create(
        "/api/v1/namespaces",
        &json!({"metadata": {"name": SYSTEM, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    )?;
    let values = format!(
        "--set=webhooks.enabled=true,webhooks.port={},shards=2,plugins.configMap=wasm,config.limits.cpu=9s",
        free_port()?
    );
    helm(&world, &["install", &values])?;
    let pod =
        hub.get(&format!("/apis/apps/v1/namespaces/{SYSTEM}/deployments/oarlock"))?["spec"]["template"]["spec"].take();
    hub.create(
        &format!("/api/v1/namespaces/{SYSTEM}/pods?dryRun=All"),
        &json!({"metadata": {"name": "p"}, "spec": pod}),
    )?;
    let container = &pod["containers"][0];
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    assert!(hub.get(&format!("/apis/policy/v1/namespaces/{SYSTEM}/poddisruptionbudgets/oarlock"))?.is_object());

    let config = hub.get(&format!("/api/v1/namespaces/{SYSTEM}/configmaps/oarlock"))?;
    world.write("config/config.yaml", text(&config["data"]["config.yaml"]).as_bytes())?;
    SHIPPED.iter().try_for_each(|name| {
        world.write(&format!("plugins/{name}.wasm"), &built(&format!("dist/plugins/{name}.wasm"))?)
    })?;
    world.connect_as(
        &json!({"token": hub.kubectl(&["create", "token", text(&pod["serviceAccountName"]), "-n", SYSTEM], "")?}),
    )?;
    // The mounts become folders here, and the harness picks the metrics port.
    let arguments = container["args"].as_array().unwrap().iter().map(|argument| text(argument).replace("=/", "="));
    let mut command = oarlock();
    command
        .current_dir(world.fleet.path())
        .env("KUBECONFIG", "host.kubeconfig")
        .args(arguments.filter(|argument| !argument.starts_with("--metrics-port")));
    hub.install_fleet()?;
    let host = world.start_with(&mut command)?;
    for probe in ["readinessProbe", "livenessProbe"] {
        assert_eq!(host.probe(text(&container[probe]["httpGet"]["path"]))?.0, 200);
    }
    world.register(hub, json!({}))?;
    let clusters = format!("/apis/{FLEET}/namespaces/default/clusters");
    hub.create(&clusters, &json!({"apiVersion": FLEET, "kind": "Cluster", "metadata": {"name": "c"}}))?;
    hub.until(&format!("{clusters}/c"), |cluster| cluster["status"]["namespace"].is_string())?;

    // No request reaches the Service here, so only the registration is checked.
    world.write("plugins/guard.wasm", &sample("guard", "1.0.0")?)?;
    let registered = hub.until(
        &format!("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/oarlock.{SYSTEM}"),
        Value::is_object,
    )?;
    assert_eq!(registered["webhooks"][0]["clientConfig"]["service"]["name"], "oarlock");
    assert_eq!(host.said(&["orbidden"]), [] as [Value; 0]);
    Ok(())
}
