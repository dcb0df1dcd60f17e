//! The container image that `make image` builds, run as the chart would run it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use oarlock_localfleet::run;

use crate::deployment::helm;
use crate::support::charts::*;
use crate::support::shipped::*;
use crate::support::*;

const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";

/// Unpacks the image's layers into `root`, and returns its configuration.
fn unpack(layout: &Path, root: &Path) -> Result<Value> {
    let extract = |archive: &Path, into: &Path| {
        fs::create_dir_all(into)?;
        run(
            Command::new("tar")
                .args(["--exclude=dev/*", "--preserve-permissions", "-xf"])
                .arg(archive)
                .arg("-C")
                .arg(into),
            "",
        )
    };
    extract(&repository().join("target/test-packages/oarlock-image.tar"), layout)?;
    let blob = |descriptor: &Value| layout.join("blobs").join(text(&descriptor["digest"]).replace(':', "/"));
    let read = |path: &Path| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(path)?)?);
    let manifest = read(&blob(&read(&layout.join("index.json"))?["manifests"][0]))?;
    manifest["layers"].as_array().into_iter().flatten().try_for_each(|layer| extract(&blob(layer), root).map(drop))?;
    Ok(read(&blob(&manifest["config"]))?["config"].take())
}

/// What a container runtime does for the pod: its user, a root that it cannot write to, its volumes and its variables.
fn container(folder: &Path, image: &Value, pod: &Value, hub_port: u16) -> Result<Command> {
    let (root, container) = (folder.join("root"), &pod["containers"][0]);
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    let user = pod["securityContext"]["runAsUser"].as_u64().context("the chart names no user")? as u32;
    assert_eq!(image["User"], format!("{user}:{user}"));
    let mut command = Command::new("bwrap");
    command.args([
        "--die-with-parent",
        "--unshare-user",
        "--uid",
        &user.to_string(),
        "--gid",
        &user.to_string(),
        "--clearenv",
    ]);
    command.arg("--ro-bind").arg(&root).args(["/", "--proc", "/proc", "--dev", "/dev", "--chdir", "/"]);
    let account = json!({"name": "account", "mountPath": ACCOUNT, "readOnly": true});
    for mount in container["volumeMounts"].as_array().into_iter().flatten().chain([&account]) {
        let (volume, path) = (folder.join(text(&mount["name"])), text(&mount["mountPath"]));
        fs::create_dir_all(&volume).and(fs::create_dir_all(root.join(&path[1..])))?;
        run(Command::new("chmod").args(["-R", "a+rwX"]).arg(&volume), "")?;
        command.arg(if mount["readOnly"] == true { "--ro-bind" } else { "--bind" }).arg(volume).arg(path);
    }
    let service = [json!("KUBERNETES_SERVICE_HOST=127.0.0.1"), json!(format!("KUBERNETES_SERVICE_PORT={hub_port}"))];
    for (name, value) in
        image["Env"].as_array().into_iter().flatten().chain(&service).filter_map(|it| text(it).split_once('='))
    {
        command.args(["--setenv", name, value]);
    }
    let words =
        [&image["Entrypoint"], &container["args"]].into_iter().flat_map(|list| list.as_array()).flatten().map(text);
    command.args(words.filter(|word| !word.starts_with("--metrics-port")));
    // Root owns the image's files, and would still do so under another name.
    if fs::metadata(folder)?.uid() == 0 {
        run(Command::new("chmod").arg("a+rx").arg(folder), "")?;
        command.uid(user).gid(user);
    }
    Ok(command)
}

#[test]
#[ignore = "it needs system packages: `make test-system` runs it"]
fn the_image_runs_the_three_plugins_and_helm_as_the_charts_pod() -> Result<()> {
    let (world, [east]) = World::with(["east"])?;
    let hub = &world.hub;
    hub.install_chaos(&["RemoteCluster", "PodChaos"])
        .and(east.install_chaos(&["PodChaos"]))
        .and(hub.install_fleet())?;
    world.prepare_helm(Helm::Four)?;
    let charts = json!({"chaos-mesh": {"repository": world.serve_chart()?.0}});
    let values = json!({"config": {"helm": {"charts": charts}}, "extraArgs": ["--bind-address=127.0.0.1"]});
    world.write("values.json", values.to_string().as_bytes())?;
    helm(&world, &["install", "--create-namespace", &format!("--values={}", world.path("values.json").display())])?;
    let pod =
        hub.get(&format!("/apis/apps/v1/namespaces/{SYSTEM}/deployments/oarlock"))?["spec"]["template"]["spec"].take();

    let folder = tempfile::tempdir()?;
    let image = unpack(&folder.path().join("layout"), &folder.path().join("root"))?;
    assert!(folder.path().join("root/etc/ssl/certs/ca-certificates.crt").exists());
    let config = hub.get(&format!("/api/v1/namespaces/{SYSTEM}/configmaps/oarlock"))?;
    for (path, content) in [
        ("config/config.yaml", text(&config["data"]["config.yaml"]).into()),
        ("account/token", hub.kubectl(&["create", "token", text(&pod["serviceAccountName"]), "-n", SYSTEM], "")?),
        ("account/ca.crt", fs::read_to_string(world.path("ca.pem"))?),
        ("account/namespace", SYSTEM.into()),
    ] {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content))?;
    }
    let host = world.start_with(&mut container(folder.path(), &image, &pod, hub.port())?)?;

    hub.store_kubeconfig("default", "east", &world.kubeconfig_for(&east))?;
    world.add_remote_cluster("east", json!({}), json!({}))?;
    hub.until(&format!("{REMOTE_CLUSTERS}/east"), |remote| remote["status"]["currentVersion"] == "app-1.0.0")?;
    assert_eq!(Helm::Four.release(&east)?, (1, "deployed".into()));
    let experiments = format!("/apis/{CHAOS}/namespaces/default/podchaos");
    let spec = json!({"remoteCluster": "east", "action": "pod-kill", "mode": "one", "selector": {}});
    hub.create(
        &experiments,
        &json!({"apiVersion": CHAOS, "kind": "PodChaos", "metadata": {"name": "a"}, "spec": spec}),
    )?;
    east.until(&format!("{experiments}/a"), Value::is_object)?;
    let clusters = format!("/apis/{FLEET}/namespaces/default/clusters");
    hub.create(&clusters, &json!({"apiVersion": FLEET, "kind": "Cluster", "metadata": {"name": "c"}}))?;
    hub.until(&format!("{clusters}/c"), |cluster| cluster["status"]["namespace"].is_string())?;
    assert_eq!(host.lines(|line| line["level"] == "ERROR" || !line.is_object()), [] as [Value; 0]);
    Ok(())
}
