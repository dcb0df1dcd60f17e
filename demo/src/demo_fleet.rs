//! The clusters and the host that the demo runs on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oarlock_localfleet::{Fleet, Host, Registry, Server, loose_crd, run, until_within};

const CHAOS: &str = "chaos-mesh.org/v1alpha1";
const FLEET: &str = "fleet.cattle.io/v1alpha1";

/// A hub, two members, and a host that runs the three plugins. Dropping it stops them all.
pub struct DemoFleet {
    // First, so that it stops before its clusters do.
    host: Host,
    pub hub: Server,
    pub members: [Server; 2],
    pub registry: Registry,
    folder: PathBuf,
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

impl DemoFleet {
    /// Starts the clusters, installs the stand-in CRDs, packages the chart, and waits until the host is ready.
    pub fn set_up() -> Result<Self> {
        let fleet = Fleet::start()?;
        let [hub, east, west] = fleet.add(["hub", "east", "west"])?;
        let folder = fleet.path().to_owned();
        for server in [&hub, &east, &west] {
            server.install_crds(&[loose_crd(CHAOS, "PodChaos", "podchaos", true, false)])?;
        }
        hub.install_crds(&[
            loose_crd(CHAOS, "RemoteCluster", "remoteclusters", false, true),
            loose_crd(FLEET, "Cluster", "clusters", true, true),
            loose_crd(FLEET, "BundleDeployment", "bundledeployments", true, true),
            loose_crd(FLEET, "Bundle", "bundles", true, true),
            loose_crd(FLEET, "ClusterRegistration", "clusterregistrations", true, true),
        ])?;
        for version in ["1.0.0", "1.1.0"] {
            let mut helm = Command::new("helm");
            helm.args(["package", "--version", version, "--app-version", version, "--destination"]);
            run(helm.arg(folder.join("charts")).arg(repository().join("demo/chart")), "")?;
        }
        fs::create_dir(folder.join("plugins"))?;
        for name in ["remotecluster.wasm", "chaosmonitor.wasm", "clusterstatus.wasm"] {
            copy(&repository().join("dist/plugins").join(name), &folder.join("plugins").join(name))?;
        }
        let registry = Registry::start(&folder)?;
        registry.generate_key("cosign")?;
        let entry = format!("{{prefix: '{}/', plainHttp: true, publicKeys: [cosign.pub]}}", registry.host());
        fs::write(folder.join("config.yaml"), format!("ociRegistries:\n  - {entry}\n"))?;
        let mut oarlock = Command::new(repository().join("dist/oarlock"));
        oarlock
            .args(["run", "--plugins=plugins", "--config=config.yaml", "--state-dir=state", "--kubeconfig"])
            .arg(hub.kubeconfig_path());
        let host = Host::start(
            oarlock.current_dir(&folder).env("LOCAL_HELM_CHART_PATH", "charts"),
            &folder.join("oarlock.log"),
        )?;
        host.until_ready()?;
        println!("The dashboard is at http://{}, until the fleet stops.", host.admin_address());
        Ok(Self { host, hub, members: [east, west], registry, folder })
    }

    /// Copies a built plugin into the host's plugin directory, as the file `name`.
    pub fn drop_plugin(&self, build: &str, name: &str) -> Result<()> {
        copy(&repository().join("target/plugins").join(build), &self.folder.join("plugins").join(name))
    }

    pub fn remove_plugin(&self, name: &str) -> Result<()> {
        Ok(fs::remove_file(self.folder.join("plugins").join(name))?)
    }

    /// Pushes a built plugin to the registry, and returns its reference with the digest.
    pub fn push(&self, build: &str, path: &str) -> Result<String> {
        let file = repository().join("target/plugins").join(build).display().to_string();
        Ok(self.oarlock(&["push", &file, &format!("{}/{path}", self.registry.host())])?.trim().into())
    }

    /// Runs a command that talks to the registry, and returns its output.
    pub fn oarlock(&self, arguments: &[&str]) -> Result<String> {
        run(self.registry.command(repository().join("dist/oarlock")).args(arguments).arg("--plain-http"), "")
    }

    /// Runs `oarlock rollout` for the greeter, and prints what it says, also if that is a rollback.
    pub fn rollout(&self, command: &str) -> Result<()> {
        let mut oarlock = Command::new(repository().join("dist/oarlock"));
        let output =
            oarlock.args(["rollout", command, "greeter", "--kubeconfig"]).arg(self.hub.kubeconfig_path()).output()?;
        ensure!(!output.stdout.is_empty(), "oarlock rollout {command}: {}", String::from_utf8_lossy(&output.stderr));
        println!("\n       $ oarlock rollout {command} greeter");
        String::from_utf8(output.stdout)?.lines().for_each(|line| println!("       {line}"));
        Ok(())
    }

    pub fn show_warnings(&self) {
        for line in self.host.lines(|line| line["level"] != "INFO") {
            eprintln!("oarlock: {line}");
        }
    }

    /// Prints how to reach the fleet, and waits for Ctrl-C.
    pub fn keep_up(&self) {
        println!("\nThe fleet stays up until Ctrl-C.\n");
        for server in [&self.hub].into_iter().chain(&self.members) {
            println!("  {:8} export KUBECONFIG={}", server.name(), server.kubeconfig_path().display());
        }
        println!("  plugins  export PLUGINS={}", self.folder.join("plugins").display());
        println!(
            "  registry export REGISTRY={}; its key is {}",
            self.registry.host(),
            self.folder.join("cosign.key").display()
        );
        println!("  log      {}", self.folder.join("oarlock.log").display());
        println!("  browser  http://{}", self.host.admin_address());
        println!("  status   export OARLOCK_ADMIN_ADDRESS={}; dist/oarlock status", self.host.admin_address());
        println!("  tools    export PATH=\"$PWD/.tools/env/bin:$PATH\"");
        // Only a signal ends this wait, and that is no failure.
        let _ = until_within(Duration::MAX, "Ctrl-C", || Ok(None::<()>));
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}, which `make demo` builds", from.display()))
}
