//! Prepares the files and the commands of each contestant.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oarlock_localfleet::{Process, Server, free_port, run, until_within};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::usage;

pub const OARLOCK: &str = "dist/oarlock";
const GO: &str = "target/bench/controller-runtime";
/// The variable with which the Go peer gathers a profile for its optimized build.
const CPU_PROFILES: &str = "CPU_PROFILES";
/// It is built beside this program, with the same profile.
const KUBE_RS: &str = "bench-kube-rs";

// An implementation that the benchmark measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
pub enum Contestant {
    Oarlock,
    Go,
    KubeRs,
    /// Oarlock with its history turned off
    NoHistory,
    /// Oarlock with the roll-up as a Go plugin
    GoPlugin,
    /// Oarlock with the roll-up as a Python plugin
    PythonPlugin,
    /// Go with a cache of only the fields that it reads
    TrimmedGo,
    /// Go with a worker for each member
    WideGo,
    /// All the small reconcilers in one Go process
    OneGoProcess,
    /// A Go process for each small reconciler, all sharing the pages of one binary
    OneGoBinary,
    /// The operator's own program, once for each member, all sharing the pages of one binary
    GoForEachCluster,
}

impl Contestant {
    /// The three that most workloads compare.
    pub const PEERS: [Self; 3] = [Self::Oarlock, Self::Go, Self::KubeRs];

    pub fn is_oarlock(self) -> bool {
        matches!(self, Self::Oarlock | Self::NoHistory | Self::GoPlugin | Self::PythonPlugin)
    }

    /// Whether it is a peer of ours in Go, which collects its garbage when it gets SIGUSR1.
    pub fn collects_on_signal(self) -> bool {
        matches!(self, Self::Go | Self::TrimmedGo | Self::WideGo | Self::OneGoProcess | Self::OneGoBinary)
    }
}

/// One reconciler: a plugin for Oarlock, and a process for the others.
#[derive(Default)]
pub struct Job {
    pub plugin: Vec<u8>,
    /// The program in Go.
    pub program: &'static str,
    pub arguments: Vec<String>,
    pub environment: &'static [(&'static str, &'static str)],
    /// The process's own kubeconfig, in place of the hub's.
    pub kubeconfig: Option<String>,
}

impl Job {
    /// A job with the plugin in this file, and these arguments for the peers.
    pub fn new(plugin: &str, arguments: &[&str]) -> Result<Self> {
        Ok(Self {
            plugin: fs::read(plugin).with_context(|| format!("{plugin} is missing: run `make bench`"))?,
            program: GO,
            arguments: arguments.iter().map(|&argument| argument.into()).collect(),
            ..Self::default()
        })
    }

    /// A job with the workloads' plugin under this name, which makes it a different file with its own compiled code.
    pub fn named(name: &str, arguments: &[&str]) -> Result<Self> {
        let mut job = Self::new("target/plugins/workloads.wasm", arguments)?;
        let place = memchr::memmem::find(&job.plugin, b"<workload>").context("no marker in the plugin")?;
        let padded = format!("{name:16}");
        job.plugin[place..place + padded.len()].copy_from_slice(padded.as_bytes());
        Ok(job)
    }
}

/// A contestant's files and commands, ready to start.
pub struct PreparedContestant {
    pub contestant: Contestant,
    commands: Vec<Command>,
    /// Set if this preparation had Oarlock compile its plugins.
    pub first_start: Option<FirstStart>,
    pub metrics_port: Option<u16>,
    /// Oarlock's plugin directory, which later turns use too.
    pub plugins: PathBuf,
    folder: TempDir,
}

/// What Oarlock took to be ready with an empty state directory.
#[derive(Clone, Copy)]
pub struct FirstStart {
    pub seconds: f64,
    pub peak_mebibytes: f64,
}

/// By the digest of some plugins, a folder with them and with Oarlock's state directory after a first start.
///
/// Later turns start from a copy of that state. It holds only for the same plugin directory, so they share that.
static COMPILED: Mutex<BTreeMap<Vec<u8>, TempDir>> = Mutex::new(BTreeMap::new());

/// Removes the compiled plugins that turns have shared.
pub fn forget_compiled() {
    COMPILED.lock().clear();
}

impl PreparedContestant {
    /// Writes the files that the contestant needs for these jobs. For Oarlock it also compiles the plugins.
    pub fn new(contestant: Contestant, kubeconfig: &str, jobs: &[Job]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut prepared = Self {
            contestant,
            commands: Vec::new(),
            first_start: None,
            metrics_port: None,
            plugins: PathBuf::new(),
            folder,
        };
        fs::write(prepared.path("kubeconfig"), kubeconfig)?;
        if contestant.is_oarlock() {
            prepared.prepare_host(jobs)?;
        } else {
            prepared.prepare_processes(jobs)?;
        }
        Ok(prepared)
    }

    fn command(&self, program: &Path) -> Result<Command> {
        let mut command = Command::new(std::path::absolute(program)?);
        command.current_dir(self.folder.path()).env_clear().env("KUBECONFIG", "kubeconfig");
        Ok(command)
    }

    fn host_command(&self, metrics_port: u16) -> Result<Command> {
        let mut host = self.command(OARLOCK.as_ref())?;
        host.args(["run", "--state-dir=state", "--config=config.yaml", "--plugins"]).arg(&self.plugins);
        host.args([format!("--metrics-port={metrics_port}"), format!("--admin-address=127.0.0.1:{}", free_port()?)]);
        Ok(host)
    }

    fn prepare_host(&mut self, jobs: &[Job]) -> Result<()> {
        let digest = jobs.iter().fold(Sha256::new(), |digest, job| digest.chain_update(&job.plugin)).finalize();
        let mut compiled = COMPILED.lock();
        let shared = compiled.entry(digest.to_vec()).or_insert(tempfile::tempdir()?).path();
        self.plugins = shared.join("plugins");
        let metrics_port = *self.metrics_port.insert(free_port()?);
        self.commands.push(self.host_command(metrics_port)?);
        self.configure(&if self.contestant == Contestant::NoHistory { json!({"history": 0}) } else { json!({}) })?;
        if self.plugins.exists() {
            return copy_state(shared, self.folder.path());
        }
        for (number, job) in jobs.iter().enumerate() {
            drop_file(&self.plugins.join(format!("{number}.wasm")), &job.plugin)?;
        }
        self.first_start = Some(self.compile()?);
        copy_state(self.folder.path(), shared)
    }

    /// Like its peers, Oarlock is compiled before the clock starts: by a first start that runs no plugin.
    fn compile(&self) -> Result<FirstStart> {
        let started = Instant::now();
        let mut command = self.host_command(free_port()?)?;
        let mut host = Process::start(command.arg("--enable-controllers=-*"), &self.path("first.log"))?;
        let mut peak = 0f64;
        until_within(Duration::from_secs(600), "the plugins to compile", || {
            host.check_running()?;
            peak = peak.max(usage::with_children(&[host.id()]).into_iter().map(usage::peak_mebibytes).sum());
            Ok(fs::read_to_string(&host.log)?.contains(r#""message":"ready""#).then_some(()))
        })?;
        Ok(FirstStart { seconds: started.elapsed().as_secs_f64(), peak_mebibytes: peak })
    }

    fn prepare_processes(&mut self, jobs: &[Job]) -> Result<()> {
        let kube_rs = std::env::current_exe()?.with_file_name(KUBE_RS);
        let shares_binary = matches!(self.contestant, Contestant::OneGoBinary | Contestant::GoForEachCluster);
        for (number, job) in jobs.iter().enumerate() {
            // Each job runs its own copy of the binary, because different plugins share no pages either.
            let own = self.path(&format!("program-{}", if shares_binary { 0 } else { number }));
            if !own.exists() {
                fs::copy(if self.contestant == Contestant::KubeRs { &kube_rs } else { Path::new(job.program) }, &own)?;
                fs::File::open(&own)?.sync_all()?;
            }
            let mut process = self.command(&own)?;
            // The old etcd cannot serve a streaming list, so trying one would only cost Go time.
            process.env("KUBE_FEATURE_WatchListClient", "false");
            process.envs(std::env::var_os(CPU_PROFILES).map(|folder| (CPU_PROFILES, folder)));
            process.args(&job.arguments).envs(job.environment.iter().copied());
            if let Some(kubeconfig) = &job.kubeconfig {
                let path = self.path(&format!("kubeconfig-{number}"));
                fs::write(&path, kubeconfig)?;
                process.env("KUBECONFIG", path);
            }
            self.commands.push(process);
        }
        Ok(())
    }

    pub fn path(&self, part: &str) -> PathBuf {
        self.folder.path().join(part)
    }

    /// Writes Oarlock's configuration file.
    pub fn configure(&self, config: &Value) -> Result<()> {
        Ok(fs::write(self.path("config.yaml"), config.to_string())?)
    }

    /// Adds a flag to each command.
    pub fn add_flag(&mut self, flag: &str) {
        self.commands.iter_mut().for_each(|command| _ = command.arg(flag));
    }

    pub fn start_processes(&mut self) -> Result<Vec<Process>> {
        let folder = self.folder.path();
        let start = |(number, command)| Process::start(command, &folder.join(format!("{number}.log")));
        self.commands.iter_mut().enumerate().map(start).collect()
    }
}

/// It links the files, because how much of a mapped file is resident depends on how it was written.
fn copy_state(from: &Path, to: &Path) -> Result<()> {
    run(Command::new("cp").arg("-al").arg(from.join("state")).arg(to), "").map(drop)
}

/// Installs Oarlock's CRDs beforehand, as its Helm chart does, so that its first turn is like its others.
pub fn install_crds(hub: &Server) -> Result<()> {
    hub.kubectl(&["apply", "--validate=false", "-f-"], &run(Command::new(OARLOCK).arg("crds"), "")?)?;
    hub.until("/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.oarlock.dev", Value::is_object)?;
    hub.until("/apis/oarlock.dev/v1alpha1", Value::is_object).map(drop)
}

/// Writes a file atomically, so that a host never reads a part of it.
pub fn drop_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let hidden = path.with_file_name(".staging");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&hidden, bytes)?;
    Ok(fs::rename(hidden, path)?)
}
