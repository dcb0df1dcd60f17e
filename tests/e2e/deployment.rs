//! The Helm chart, installed on a real API server, with the binary standing in for its pod.

use std::collections::BTreeSet;
use std::process::Command;

use oarlock_localfleet::{free_port, loose_crd, run};

use crate::support::puppet::merged;
use crate::support::registry::*;
use crate::support::shipped::*;
use crate::support::widgets::*;
use crate::support::*;

const SHIPPED: [&str; 3] = ["remotecluster", "chaosmonitor", "clusterstatus"];

pub fn helm(world: &World, arguments: &[&str]) -> Result<String> {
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

/// Runs the binary with the pod's service account and arguments. Its mounts become folders, and the harness picks the
/// metrics port.
fn start_as_the_pod(world: &World, pod: &Value) -> Result<Host> {
    let token = world.hub.kubectl(&["create", "token", text(&pod["serviceAccountName"]), "-n", SYSTEM], "")?;
    world.connect_as(&json!({"token": token}))?;
    let arguments = pod["containers"][0]["args"].as_array().unwrap().iter();
    let arguments = arguments.map(|argument| text(argument).replace("=/", "=").replace("$(POD_IP)", "127.0.0.1"));
    let mut command = oarlock();
    command.current_dir(world.fleet.path()).env("KUBECONFIG", "host.kubeconfig");
    world.start_with(command.args(arguments.filter(|argument| !argument.starts_with("--metrics-port"))))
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
    hub.install_fleet()?;
    let host = start_as_the_pod(&world, &pod)?;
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

#[test]
fn with_every_option_the_chart_runs_a_plugin_from_git_and_leaves_no_webhook_behind() -> Result<()> {
    let world = World::new()?;
    let (hub, shipping) = (&world.hub, Shipping::start(world.fleet.path())?);
    let monitoring = [("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")];
    hub.install_crds(
        &monitoring.map(|(kind, plural)| loose_crd("monitoring.coreos.com/v1", kind, plural, true, false)),
    )?;
    hub.install_widgets().and(hub.create_namespace("team-a"))?;
    let restricted = json!({"name": SYSTEM, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    hub.create("/api/v1/namespaces", &json!({"metadata": restricted}))?;
    let tenant =
        json!({"pluginNamespace": "team-a", "clusters": {}, "namespaces": [], "rules": [], "impersonate": "a"});
    let confined = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let for_openshift = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    let explain_port = free_port()?;
    let values = json!({
        "config": {"ociRegistries": [shipping.entry()], "tenants": {"team-a": tenant}},
        "configFiles": {"good.pub": std::fs::read_to_string(world.path("good.pub"))?},
        "plugins": {"withoutBuiltIn": true},
        "rbac": {"rules": []},
        "webhooks": {"enabled": true, "port": free_port()?, "deleteOnUninstall": true},
        "explain": {"enabled": true, "port": explain_port, "certificateSecret": "explain"},
        "imagePullSecrets": [{"name": "login"}],
        "imagePullPolicy": "Always",
        "podAnnotations": {"a": 10_000_000},
        "podLabels": {"team": "platform", "app.kubernetes.io/name": "other"},
        "serviceAccount": {"annotations": {"example.com/role": "reader"}, "labels": {"b": true}},
        "initContainers": [{"name": "first", "image": "first", "securityContext": confined}],
        "priorityClassName": "system-cluster-critical",
        "podSecurityContext": for_openshift,
        "service": {"ipFamilyPolicy": "PreferDualStack"},
        "serviceMonitor": {"enabled": true, "labels": {"release": "monitoring"}},
        "prometheusRule": {"enabled": true},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"podSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
    });
    world.write("values.json", values.to_string().as_bytes())?;
    helm(&world, &["install", &format!("--values={}", world.path("values.json").display())])?;
    let _controllers = hub.run_controllers(&["garbagecollector", "clusterrole-aggregation"])?;

    let get = |group: &str, plural: &str| hub.get(&format!("{group}/namespaces/{SYSTEM}/{plural}/oarlock"));
    let template = get("/apis/apps/v1", "deployments")?["spec"]["template"].take();
    let pod = &template["spec"];
    hub.create(
        &format!("/api/v1/namespaces/{SYSTEM}/pods?dryRun=All"),
        &json!({"metadata": {"name": "p"}, "spec": pod}),
    )?;
    for field in ["imagePullSecrets", "priorityClassName"] {
        assert_eq!(pod[field], values[field]);
    }
    assert_eq!([&pod["securityContext"], &pod["initContainers"][0]["name"]], [&for_openshift, &json!("first")]);
    let (service, metadata) = (get("/api/v1", "services")?, &template["metadata"]);
    assert_eq!(metadata["labels"], merged(service["spec"]["selector"].clone(), json!({"team": "platform"})));
    assert_eq!([&metadata["annotations"]["a"], &service["spec"]["ipFamilyPolicy"]], ["10000000", "PreferDualStack"]);
    let account = get("/api/v1", "serviceaccounts")?["metadata"].take();
    assert_eq!([&account["annotations"]["example.com/role"], &account["labels"]["b"]], ["reader", "true"]);
    let monitor = get("/apis/monitoring.coreos.com/v1", "servicemonitors")?;
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(get("/apis/monitoring.coreos.com/v1", "prometheusrules")?["spec"]["groups"][0]["name"], "oarlock");
    assert_eq!(
        get("/apis/networking.k8s.io/v1", "networkpolicies")?["spec"]["ingress"].as_array().map(Vec::len),
        Some(4)
    );

    for (name, content) in get("/api/v1", "configmaps")?["data"].as_object().into_iter().flatten() {
        world.write(&format!("config/{name}"), text(content).as_bytes())?;
    }
    Fleet::write_certificate(&world.path("explain-certificate"))?;
    let host = start_as_the_pod(&world, pod)?;
    shipping.release(&sample("guard", "1.0.0")?, "guard:1")?;
    let manifests = shipping.oarlock(&["manifests", &shipping.image("guard:1"), "--config=config/config.yaml"])?;
    hub.kubectl(&["apply", "-f-"], manifests.text.split("note: ").next().unwrap())?;
    hub.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "-n", SYSTEM, "plugin/guard"], "")?;
    world.plugin("team-a", "any").expect(&shipping.image("guard:1"), "Refused", &["tenants.team-a.images"])?;
    world.write(
        "token",
        hub.kubectl(&["create", "token", "oarlock", "-n", SYSTEM, "--audience=oarlock"], "")?.as_bytes(),
    )?;
    let server = format!("--server=https://127.0.0.1:{explain_port}");
    let caller =
        ["--ca-file=explain-certificate/ca.crt", "--token-file=token", "--plugin-namespace=team-a", "--plugin=any"];
    world.run(&[&["explain", "widget/a", &server], &caller[..]].concat())?.assert(1, &["may not get plugins/explain"]);

    let webhooks = format!("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/oarlock.{SYSTEM}");
    hub.until(&webhooks, |registered| registered["metadata"]["ownerReferences"][0]["kind"] == "ClusterRole")?;
    let mut uninstall = Command::new("helm");
    uninstall.env("KUBECONFIG", hub.kubeconfig_path()).env("HOME", world.path("home"));
    run(uninstall.args(["uninstall", "oarlock", "--namespace", SYSTEM]), "")?;
    hub.until(&webhooks, Value::is_null)?;
    host.check_running()
}
