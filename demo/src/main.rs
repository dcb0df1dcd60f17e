//! `make demo`, which shows the three plugins, a hot reload, a signed release and a rollback on a hub and two members.
//! It checks each step.

mod demo_fleet;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use demo_fleet::DemoFleet;
use oarlock_localfleet::Server;
use serde_json::{Value, json};

const REMOTE_CLUSTERS: &str = "/apis/chaos-mesh.org/v1alpha1/remoteclusters";
const EXPERIMENTS: &str = "/apis/chaos-mesh.org/v1alpha1/namespaces/default/podchaos";
const CONTROLLER: &str = "/apis/apps/v1/namespaces/chaos-mesh/deployments/chaos-controller-manager";
const FLEET: &str = "/apis/fleet.cattle.io/v1alpha1/namespaces";
const GREETER: &str = "/apis/oarlock.dev/v1alpha1/namespaces/oarlock-system/plugins/greeter";
const MEMBERS: &str = "/apis/oarlock.dev/v1alpha1/namespaces/oarlock-system/memberclusters";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn main() -> ExitCode {
    match run(std::env::args().any(|argument| argument == "--keep")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("\nThe demo stopped, and has cleaned up: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(keeps_fleet: bool) -> Result<()> {
    oarlock_localfleet::stop_waiting_on_signals()?;
    println!("\nStarting etcd, three real API servers (hub, east, west), a registry and oarlock, all on loopback.");
    println!("No pods run, and the CRDs and the chart are small stand-ins. Lines marked (played) are the demo");
    println!("doing what Chaos Mesh's injector, Fleet's agent or a kubelet would.");
    let fleet = DemoFleet::set_up()?;
    let steps =
        [install_releases, run_experiment, roll_up_status, reload_plugin, remove_release, ship_plugin, roll_out];
    for step in steps {
        step(&fleet).inspect_err(|_| fleet.show_warnings())?;
    }
    println!("\nEvery step was checked.");
    if keeps_fleet {
        fleet.keep_up();
    }
    Ok(())
}

/// Prints a result that the demo has verified.
fn checked(what: impl std::fmt::Display) {
    println!("   ok  {what}");
}

/// Prints something that the demo did in place of a component that does not run, such as a kubelet.
fn played(what: &str) {
    println!("       (played) {what}");
}

/// Whether the object has this condition with the status `True`.
fn holds(object: &Value, condition: &str) -> bool {
    let conditions = object["status"]["conditions"].as_array();
    conditions.into_iter().flatten().any(|held| held["type"] == condition && held["status"] == "True")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn install_releases(fleet: &DemoFleet) -> Result<()> {
    println!("\n1. remotecluster: a RemoteCluster becomes a member, and gets its Helm release");
    let hub = &fleet.hub;
    for member in &fleet.members {
        let name = member.name();
        hub.store_kubeconfig("default", name, &member.kubeconfig())?;
        let secret = json!({"secretRef": {"namespace": "default", "name": name, "key": "kubeconfig"}});
        let spec = json!({"namespace": "chaos-mesh", "version": "1.0.0", "kubeConfig": secret});
        hub.create(REMOTE_CLUSTERS, &object("chaos-mesh.org/v1alpha1", "RemoteCluster", name, &spec))?;
        hub.until(&format!("{REMOTE_CLUSTERS}/{name}"), |remote| holds(remote, "Installed"))?;
        checked(format_args!("chaos-mesh 1.0.0 is installed on {name}"));
        member.patch(&format!("{CONTROLLER}/status"), &json!({"status": {"replicas": 1, "readyReplicas": 1}}))?;
        played("its controller's pod becomes ready");
        hub.until(&format!("{REMOTE_CLUSTERS}/{name}"), |remote| holds(remote, "Ready"))?;
        checked(format_args!("the RemoteCluster {name} is Ready"));
    }
    hub.patch(&format!("{REMOTE_CLUSTERS}/east"), &json!({"spec": {"version": "1.1.0"}}))?;
    hub.until(&format!("{REMOTE_CLUSTERS}/east"), |remote| remote["status"]["currentVersion"] == "1.1.0")?;
    checked("after an edit of spec.version, east runs 1.1.0");
    show(hub, "memberclusters")
}

/// Prints what kubectl lists of a kind in the host's namespace.
fn show(hub: &Server, kind: &str) -> Result<()> {
    println!("\n       $ kubectl get {kind} -n oarlock-system");
    for line in hub.kubectl(&["get", kind, "-n", "oarlock-system"], "")?.lines() {
        println!("       {line}");
    }
    Ok(())
}

fn run_experiment(DemoFleet { hub, members: [east, west], .. }: &DemoFleet) -> Result<()> {
    println!("\n2. chaosmonitor: an experiment goes out, and its status comes back");
    let path = format!("{EXPERIMENTS}/kill-web");
    let spec = json!({"remoteCluster": "east", "action": "pod-kill", "mode": "one", "selector": {}});
    hub.create(EXPERIMENTS, &object("chaos-mesh.org/v1alpha1", "PodChaos", "kill-web", &spec))?;
    east.until(&path, |copy| copy["spec"]["action"] == "pod-kill")?;
    ensure!(west.get(&path)?.is_null(), "the experiment reached west");
    checked("the PodChaos kill-web was copied to east, and not to west");

    let status =
        json!({"conditions": [{"type": "AllInjected", "status": "True"}], "experiment": {"desiredPhase": "Run"}});
    east.patch(&path, &json!({"metadata": {"finalizers": ["chaos-mesh/records"]}, "status": status}))?;
    played("the injector on east injects the fault");
    hub.until(&path, |parent| holds(parent, "AllInjected"))?;
    checked("the hub shows AllInjected");

    hub.delete(&path)?;
    east.until(&path, |copy| copy["metadata"]["deletionTimestamp"].is_string())?;
    ensure!(!hub.get(&path)?.is_null(), "the parent went before its fault was recovered");
    checked("deleted on the hub, it waits there while east recovers");
    east.patch(&path, &json!({"metadata": {"finalizers": null}}))?;
    played("the injector recovers the fault");
    hub.until(&path, Value::is_null)?;
    checked("it is gone from both");
    Ok(())
}

fn roll_up_status(DemoFleet { hub, .. }: &DemoFleet) -> Result<()> {
    println!("\n3. clusterstatus: a Fleet Cluster's status follows its BundleDeployments");
    let cluster = format!("{FLEET}/default/clusters/east");
    hub.create(
        &format!("{FLEET}/default/clusters"),
        &object("fleet.cattle.io/v1alpha1", "Cluster", "east", &json!({})),
    )?;
    let created = hub.until(&cluster, |cluster| holds(cluster, "Processed"))?;
    let namespace = text(&created["status"]["namespace"]);
    checked(format_args!("the Cluster got the namespace {namespace}"));

    let deployments = format!("{FLEET}/{namespace}/bundledeployments");
    let spec = json!({"deploymentID": "1", "stagedDeploymentID": "1"});
    hub.create(&deployments, &object("fleet.cattle.io/v1alpha1", "BundleDeployment", "web", &spec))?;
    hub.until(&cluster, |cluster| cluster["status"]["display"]["readyBundles"] == "0/1" && !holds(cluster, "Ready"))?;
    checked("with a new BundleDeployment, it shows 0/1 bundles ready");
    let applied = json!({"status": {"appliedDeploymentID": "1", "ready": true, "nonModified": true}});
    hub.patch(&format!("{deployments}/web/status"), &applied)?;
    played("the agent applies the bundle");
    hub.until(&cluster, |cluster| cluster["status"]["display"]["readyBundles"] == "1/1" && holds(cluster, "Ready"))?;
    checked("it shows 1/1, and is Ready");
    Ok(())
}

fn reload_plugin(fleet: &DemoFleet) -> Result<()> {
    println!("\n4. A new plugin is dropped into the directory, and replaced while it runs");
    let map = json!({"metadata": {"name": "welcome", "labels": {"greet": "true"}}});
    for member in &fleet.members {
        member.create(CONFIG_MAPS, &map)?;
    }
    for (build, version, word) in [("greeter.wasm", "1.0.0", "Hello"), ("greeter-second.wasm", "2.0.0", "Ahoy")] {
        fleet.drop_plugin(build, "greeter.wasm")?;
        let greeting_of = |member: &Server| {
            let expected = format!("{word}, {}!", member.name());
            member.until(&format!("{CONFIG_MAPS}/welcome"), |map| map["data"]["greeting"] == expected).map(|_| expected)
        };
        let greetings = fleet.members.iter().map(greeting_of).collect::<Result<Vec<_>>>()?;
        checked(format_args!("greeter {version} wrote {greetings:?}"));
    }
    Ok(())
}

fn remove_release(DemoFleet { hub, members: [_, west], .. }: &DemoFleet) -> Result<()> {
    println!("\n5. remotecluster: deleting a RemoteCluster uninstalls its release");
    hub.delete(&format!("{REMOTE_CLUSTERS}/west"))?;
    hub.until(&format!("{REMOTE_CLUSTERS}/west"), Value::is_null)?;
    ensure!(west.get(CONTROLLER)?.is_null(), "the release is still on west");
    checked("west has no release, and is no longer a member");
    Ok(())
}

fn ship_plugin(fleet: &DemoFleet) -> Result<()> {
    println!("\n6. The same plugin is shipped through the registry, and runs only once it is signed");
    let DemoFleet { hub, members: [east, _], registry, .. } = fleet;
    fleet.remove_plugin("greeter.wasm")?;
    let image = fleet.push("greeter.wasm", "platform/greeter:1.0.0")?;
    checked(format_args!("oarlock push has stored {image:.60}…"));
    hub.kubectl(&["apply", "--filename=-"], &fleet.oarlock(&["manifests", &image])?)?;
    let refused = hub.until(GREETER, |plugin| plugin["status"]["conditions"][0]["reason"] == "Refused")?;
    ensure!(text(&refused["status"]["conditions"][0]["message"]).contains("no cosign signature"), "{refused}");
    checked("what oarlock manifests printed is applied, and the host refuses the unsigned image");
    registry.sign("cosign", &image)?;
    hub.until(GREETER, |plugin| holds(plugin, "Ready"))?;
    east.until(&format!("{CONFIG_MAPS}/welcome"), |map| map["data"]["greeting"] == "Hello, east!")?;
    checked("after cosign sign, greeter 1.0.0 runs and writes \"Hello, east!\"");
    show(hub, "plugins")
}

fn roll_out(fleet: &DemoFleet) -> Result<()> {
    println!("\n7. New versions earn their keys in steps, and a bad one is taken back");
    let DemoFleet { hub, members: [east, west], .. } = fleet;
    // West has stopped being a member, when its RemoteCluster was deleted.
    hub.store_kubeconfig("oarlock-system", "west", &west.kubeconfig())?;
    let mut member = object("oarlock.dev/v1alpha1", "MemberCluster", "west", &json!({"secretRef": {"name": "west"}}));
    member["metadata"]["labels"] = json!({"ring": "canary"});
    hub.create(MEMBERS, &member)?;
    let welcome = format!("{CONFIG_MAPS}/welcome");
    let until_greeting = |member: &Server, word: &str| {
        member.until(&welcome, |map| text(&map["data"]["greeting"]).starts_with(word)).map(drop)
    };
    until_greeting(west, "Hello")?;
    let release = |build: &str, version: &str, steps: Value, phase: &str| {
        let image = fleet.push(build, &format!("platform/greeter:{version}"))?;
        fleet.registry.sign("cosign", &image)?;
        hub.patch(
            GREETER,
            &json!({"spec": {"image": image, "rollout": {"steps": steps, "tolerate": {"deletes": 0}}}}),
        )?;
        let is_there = |rollout: &Value| rollout["version"] == version && rollout["phase"] == phase;
        hub.until(GREETER, |plugin| is_there(&plugin["status"]["rollout"]))
    };
    let canary = json!({"members": {"matchLabels": {"ring": "canary"}}, "hold": "1s"});

    release("greeter-second.wasm", "2.0.0", json!([{"shadow": true}, canary, {"approve": true}]), "Paused")?;
    until_greeting(west, "Ahoy").and_then(|()| until_greeting(east, "Hello"))?;
    checked("after a shadow step, greeter 2.0.0 runs on the canary west alone, and waits for approval");
    fleet.rollout("status")?;
    fleet.rollout("approve")?;
    hub.until(GREETER, |plugin| plugin["status"]["version"] == "2.0.0")?;
    until_greeting(east, "Ahoy")?;
    checked("once it is approved, it runs everywhere");

    let stopped = release("greeter-faulty.wasm", "3.0.0", json!([canary]), "RolledBack")?;
    ensure!(stopped["status"]["rollout"]["step"] == 1 && stopped["status"]["version"] == "2.0.0", "{stopped}");
    hub.until(GREETER, |plugin| plugin["status"]["conditions"][0]["reason"] == "RolledBack")?;
    ensure!(west.get(&welcome)?.is_object() && east.get(&welcome)?.is_object(), "a ConfigMap was deleted");
    checked("greeter 3.0.0 would delete every ConfigMap: it is rolled back at its first step, with nothing deleted");
    fleet.rollout("status")
}

fn object(api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}
