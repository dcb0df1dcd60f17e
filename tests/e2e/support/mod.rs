//! A fleet with a host on it, for one test.

pub mod accounts;
pub mod browser;
pub mod chaos;
pub mod charts;
pub mod commands;
mod compiled;
pub mod endpoint;
pub mod hostile;
pub mod overlap;
pub mod private_network;
pub mod puppet;
pub mod registry;
pub mod relays;
pub mod rollouts;
pub mod scripts;
pub mod shipped;
pub mod widgets;

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub use anyhow::{Context, Result};
use oarlock_localfleet::runtime;
pub use oarlock_localfleet::{Action, Fleet, Gate, Proxy, Seen, Server, until};
pub use serde_json::{Value, json};

pub const SYSTEM: &str = "oarlock-system";
pub const MEMBERS: &str = "/apis/oarlock.dev/v1alpha1/namespaces/oarlock-system/memberclusters";
/// The registry's, and one for each kind of cluster Secret.
pub const OWN_WATCHES: f64 = 6.0;
pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";

pub fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn oarlock() -> Command {
    let mut command = Command::new(repository().join("dist/oarlock"));
    command.env_remove("KUBECONFIG").env_remove("KUBERNETES_SERVICE_HOST").env_remove("LOCAL_HELM_CHART_PATH");
    command.env("XDG_CACHE_HOME", repository().join("target/test-cache"));
    command
}

pub fn built(path: &str) -> Result<Vec<u8>> {
    fs::read(repository().join(path)).with_context(|| format!("{path} is missing: run the tests with `make test`"))
}

/// A plugin that only the tests use. `make compat` names a folder with those of an earlier commit.
pub fn test_plugin(name: &str) -> Result<Vec<u8>> {
    built(&format!("{}/{name}.wasm", std::env::var("OARLOCK_TEST_PLUGINS").unwrap_or("target/plugins".into())))
}

/// Overwrites every occurrence of a marker, and what follows it.
pub fn overwrite(mut bytes: Vec<u8>, marker: &str, text: &str) -> Vec<u8> {
    let places: Vec<usize> = (0..bytes.len())
        .filter(|&at| bytes[at] == marker.as_bytes()[0] && bytes[at..].starts_with(marker.as_bytes()))
        .collect();
    assert!(!places.is_empty(), "{marker} is not in the plugin");
    let padded = format!("{text:width$}", width = marker.len());
    places.into_iter().for_each(|at| bytes[at..at + padded.len()].copy_from_slice(padded.as_bytes()));
    bytes
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn unique() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Serves on loopback for the rest of the tests, and returns the URL.
pub fn serve(routes: axum::Router) -> Result<String> {
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    runtime().spawn(axum::serve(listener, routes).into_future());
    Ok(url)
}

/// An API server. The host reaches it through the proxy, and the test directly.
pub struct Site {
    pub proxy: Proxy,
    server: Server,
}

impl Deref for Site {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Site {
    pub fn new(server: Server) -> Self {
        Self { proxy: server.proxy().unwrap(), server }
    }

    /// The server's minor version, such as 29 for Kubernetes 1.29.4.
    pub fn minor_version(&self) -> Result<u64> {
        let version = self.get("/version")?;
        let minor = text(&version["gitVersion"]).split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor.with_context(|| format!("{version} has no minor version"))
    }

    /// The host's writes to paths that contain `part`.
    pub fn writes(&self, part: &str) -> Vec<Seen> {
        self.proxy.requests(|seen| seen.is_write() && seen.path.contains(part))
    }

    pub fn until_request(&self, wanted: impl Fn(&Seen) -> bool) -> Result<()> {
        until("a request", || Ok((!self.proxy.requests(&wanted).is_empty()).then_some(())))
    }

    /// Holds the requests that `wanted` picks until the gate is cancelled.
    pub fn hold(&self, wanted: impl Fn(&Seen) -> bool + Send + 'static) -> Gate {
        let gate = Gate::new();
        let held = gate.clone();
        self.proxy.forget_requests();
        self.proxy.intercept(move |seen| if wanted(seen) { Action::Hold(held.clone()) } else { Action::Pass });
        gate
    }

    pub fn refuse(&self, code: u16, wanted: impl Fn(&Seen) -> bool + Send + 'static) {
        self.proxy.intercept(move |seen| if wanted(seen) { Action::Answer(code, String::new()) } else { Action::Pass });
    }

    /// Until `proxy.pass_all()`.
    pub fn go_down(&self) {
        self.refuse(503, |_| true);
        self.proxy.cut_watches();
    }

    /// Returns the message of an Event about the object with this name.
    pub fn until_event(&self, name: &str, reason: &str) -> Result<String> {
        let path = format!("/api/v1/events?fieldSelector=involvedObject.name={name},reason={reason}");
        Ok(text(&self.until(&path, |events| events["items"][0].is_object())?["items"][0]["message"]).into())
    }
}

pub struct World {
    pub hub: Site,
    pub fleet: Arc<Fleet>,
}

impl World {
    pub fn new() -> Result<Self> {
        Ok(Self::with([])?.0)
    }

    /// The members are not registered yet.
    pub fn with<const N: usize>(members: [&str; N]) -> Result<(Self, [Site; N])> {
        let (fleet, site) = (Fleet::reuse()?, Site::new);
        let ([hub], members) = (fleet.add(["hub"])?.map(site), fleet.add(members)?.map(site));
        let world = Self { hub, fleet };
        fs::create_dir(world.path("plugins"))?;
        world.configure("{}")?;
        world.connect_as(&world.fleet.admin())?;
        Ok((world, members))
    }

    pub fn path(&self, part: &str) -> PathBuf {
        self.fleet.path().join(part)
    }

    /// Sets the user of the host's kubeconfig.
    pub fn connect_as(&self, user: &Value) -> Result<()> {
        Ok(fs::write(self.path("host.kubeconfig"), self.fleet.kubeconfig(self.hub.proxy.port(), user))?)
    }

    pub fn configure(&self, yaml: impl ToString) -> Result<()> {
        self.write("config.yaml", yaml.to_string().as_bytes())
    }

    /// Replaces a file in one step.
    pub fn write(&self, part: &str, bytes: &[u8]) -> Result<()> {
        fs::create_dir_all(self.path(part).parent().unwrap())?;
        fs::write(self.path("staging"), bytes)?;
        Ok(fs::rename(self.path("staging"), self.path(part))?)
    }

    pub fn command(&self) -> Command {
        let mut command = oarlock();
        command.current_dir(self.fleet.path()).args(["run", "--verbose", "--plugins=plugins", "--state-dir=state"]);
        command.args(["--kubeconfig=host.kubeconfig", "--config=config.yaml", "--scout-initial-delay-seconds=1"]);
        command
    }

    pub fn start(&self) -> Result<Host> {
        self.start_with(&mut self.command())
    }

    /// Replaces the host with one that has an empty state directory, as a pod with an `emptyDir` has.
    pub fn replace_pod(&self, old: Host) -> Result<Host> {
        drop(old);
        fs::remove_dir_all(self.path("state"))?;
        self.start()
    }

    pub fn start_with(&self, command: &mut Command) -> Result<Host> {
        let _code = compiled::SharedCode::provide(command)?;
        let process = oarlock_localfleet::Host::start(command, &self.path(&format!("host-{}.log", unique())))?;
        let host = Host { process, _code };
        host.until_ready()?;
        Ok(host)
    }

    /// Starts a host as root of its own user and mount namespaces, after a shell script that may mount things.
    pub fn start_after(&self, script: &str) -> Result<Host> {
        let host = self.command();
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", &format!("{script}\nexec \"$@\""), "sh"]);
        self.start_with(command.arg(host.get_program()).args(host.get_args()).current_dir(self.fleet.path()))
    }

    /// A host with a proxy to the hub and a state directory of its own, as one of several.
    pub fn start_replica(&self, flags: &[&str]) -> Result<Replica> {
        let (proxy, name) = (self.hub.server.proxy()?, format!("replica-{}", unique()));
        self.write(&format!("{name}/kubeconfig"), self.fleet.kubeconfig(proxy.port(), &self.fleet.admin()).as_bytes())?;
        let mut command = oarlock();
        command
            .current_dir(self.fleet.path())
            .args(["run", "--verbose", "--plugins=plugins", "--config=config.yaml"])
            .args(flags);
        command.args([format!("--state-dir={name}"), format!("--kubeconfig={name}/kubeconfig")]);
        Ok(Replica { host: self.start_with(&mut command)?, proxy })
    }

    pub fn kubeconfig_for(&self, member: &Site) -> String {
        self.fleet.kubeconfig(member.proxy.port(), &self.fleet.admin())
    }

    /// Registers a member as a person would, and waits until it is connected.
    pub fn register(&self, member: &Site, labels: Value) -> Result<()> {
        self.declare(member.name(), &self.kubeconfig_for(member), labels)?;
        self.until_member(member.name(), "Connected").map(drop)
    }

    pub fn declare(&self, name: &str, kubeconfig: &str, labels: Value) -> Result<()> {
        self.hub.store_kubeconfig(SYSTEM, name, kubeconfig)?;
        let (metadata, spec) = (json!({"name": name, "labels": labels}), json!({"secretRef": {"name": name}}));
        let member =
            json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "MemberCluster", "metadata": metadata, "spec": spec});
        self.hub.create(MEMBERS, &member).map(drop)
    }

    /// Returns the member's status.
    pub fn until_member(&self, name: &str, reason: &str) -> Result<Value> {
        Ok(self.hub.until(&format!("{MEMBERS}/{name}"), |member| member["status"]["reason"] == reason)?["status"]
            .take())
    }
}

pub struct Replica {
    host: Host,
    pub proxy: Proxy,
}

impl Deref for Replica {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

impl Replica {
    pub fn shards(&self) -> Result<usize> {
        Ok(self.metric("oarlock_shard_held", &[])? as usize)
    }

    /// Until `proxy.pass_all()`.
    pub fn cut_off_from_leases(&self) {
        self.proxy.intercept(|seen| {
            if seen.path.contains("leases") { Action::Answer(503, String::new()) } else { Action::Pass }
        });
    }
}

/// Shows the end of its log when a test fails.
pub struct Host {
    process: oarlock_localfleet::Host,
    _code: compiled::SharedCode,
}

impl Deref for Host {
    type Target = oarlock_localfleet::Host;

    fn deref(&self) -> &Self::Target {
        &self.process
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let lines = self.lines(|line| line["message"] != "waiting for the CRD");
        lines[lines.len().saturating_sub(30)..].iter().for_each(|line| eprintln!("{:.600}", line.to_string()));
    }
}

impl Host {
    /// The lines that contain each of these texts.
    pub fn said(&self, parts: &[&str]) -> Vec<Value> {
        self.lines(|line| {
            let values = || line.as_object().into_iter().flatten().map(|(_, value)| text(value));
            parts.iter().all(|part| values().any(|value| value.contains(part)))
        })
    }

    pub fn until_said(&self, parts: &[&str]) -> Result<Value> {
        self.until_said_times(1, parts)
    }

    /// Returns the last of those lines.
    pub fn until_said_times(&self, count: usize, parts: &[&str]) -> Result<Value> {
        self.until(&format!("{count} log lines with {parts:?}"), || Ok(self.said(parts).into_iter().nth(count - 1)))
    }

    pub fn until_metric(&self, name: &str, labels: &[&str], expected: f64) -> Result<()> {
        self.until(&format!("{name}{labels:?} to be {expected}"), || {
            Ok((self.metric(name, labels)? == expected).then_some(()))
        })
    }

    /// Does `work`, and returns by how many MiB the host's memory was at most above what it had before.
    pub fn peak_growth(&self, work: impl FnOnce() -> Result<()>) -> Result<usize> {
        let before = self.memory()?;
        let sample = || self.memory().unwrap_or_default();
        let ((), peak) = oarlock_localfleet::with_peak(Duration::from_millis(5), sample, work)?;
        Ok(peak.saturating_sub(before) >> 10)
    }

    /// Waits until the host's memory is less than `slack` MiB above `before`, which is in kB.
    pub fn until_memory_is_back(&self, before: usize, slack: usize) -> Result<()> {
        let is_back = || Ok((self.memory()? < before + (slack << 10)).then_some(()));
        self.until("the memory to return", is_back).with_context(|| format!("from {before} to {:?} kB", self.memory()))
    }

    /// One part of the account of `team-a`, in bytes.
    pub fn account(&self, part: &str) -> Result<usize> {
        Ok(self.metric("oarlock_tenant_memory_bytes", &[r#"tenant="team-a""#, &format!(r#"part="{part}""#)])? as usize)
    }

    pub fn until_idle(&self) -> Result<()> {
        self.until_metric("oarlock_queue_depth", &[], 0.0)
    }

    /// How often the object with this name has been reconciled.
    pub fn runs(&self, name: &str) -> usize {
        self.lines(|line| line["outcome"].is_string() && text(&line["key"]).ends_with(&format!("/{name}"))).len()
    }

    /// Checks that the host makes a Widget's key rest, which a slow machine can neither fake nor spoil.
    ///
    /// The host has to announce a pause of a second or more and then keep to it, and the next reconciles have to be
    /// spread over at least a second.
    pub fn assert_rests(&self, name: &str, runs: usize) -> Result<()> {
        let runs_before = self.runs(name);
        let started = std::time::Instant::now();
        let explain = ["explain", &format!("widget/{name}")];
        let announced_pause = |key: &Value| {
            let state = text(&key["state"]);
            let rest = state.strip_prefix("retrying in ").or(state.strip_prefix("slowed down for "))?;
            rest.split('s').next()?.parse::<f64>().ok().filter(|&seconds| seconds >= 1.0)
        };
        let (asked_at, resting, seconds) = self.until(&format!("{name} to rest"), || {
            let asked_at = jiff::Timestamp::now();
            let explanation = self.ask_json(&explain)?;
            let mut keys = explanation["keys"].as_array().into_iter().flatten();
            Ok(keys.find_map(|key| Some((asked_at, key.clone(), announced_pause(key)?))))
        })?;
        let next_run = self.until(&format!("{name} to run again"), || {
            let explanation = self.ask_json(&explain)?;
            let keys = explanation["keys"].as_array().into_iter().flatten();
            let mut reconciles = keys
                .filter(|key| key["plugin"] == resting["plugin"])
                .flat_map(|key| key["reconciles"].as_array())
                .flatten();
            let starts_later =
                |reconcile: &&Value| text(&reconcile["at"]).parse::<jiff::Timestamp>().is_ok_and(|at| at > asked_at);
            Ok(reconciles
                .rfind(|reconcile| {
                    starts_later(reconcile) && reconcile["id"].as_u64() > resting["reconciles"][0]["id"].as_u64()
                })
                .cloned())
        })?;
        let rested = text(&next_run["at"]).parse::<jiff::Timestamp>()?.duration_since(asked_at).as_secs_f64();
        // The announcement is rounded to a tenth.
        assert!(rested >= seconds - 0.1, "{name} was to rest for {seconds} s, and ran after {rested} s");

        self.until_runs(name, runs_before + runs)?;
        assert!(started.elapsed().as_secs() >= 1, "{name} did not rest");
        Ok(())
    }

    pub fn until_runs(&self, name: &str, count: usize) -> Result<()> {
        self.until(&format!("{count} reconciles of {name}"), || Ok((self.runs(name) >= count).then_some(())))
    }
}
