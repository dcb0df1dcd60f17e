//! Starting each contestant, and reading what it uses.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oarlock_localfleet::{Process, Server, free_port, run, until, until_within};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::results::Sheet;
use crate::usage;

pub const OARLOCK: &str = "dist/oarlock";
const GO: &str = "target/bench/controller-runtime";
const KUBE_RS: &str = "target/release/examples/bench-kube-rs";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, serde::Serialize)]
pub enum Contestant {
    Oarlock,
    Go,
    KubeRs,
    /// Oarlock with its history turned off
    NoHistory,
    /// All the small reconcilers in one Go process
    #[value(skip)]
    OneGoProcess,
    /// A Go process for each small reconciler, all sharing the pages of one binary
    #[value(skip)]
    OneGoBinary,
}

impl Contestant {
    pub const PEERS: [Self; 3] = [Self::Oarlock, Self::Go, Self::KubeRs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Oarlock => "Oarlock",
            Self::Go => "controller-runtime",
            Self::KubeRs => "kube-rs",
            Self::NoHistory => "Oarlock, no history",
            Self::OneGoProcess => "one Go process",
            Self::OneGoBinary => "one Go binary",
        }
    }
}

/// One reconciler: a plugin for Oarlock, and the arguments of a process for the others.
pub struct Job {
    pub plugin: Vec<u8>,
    pub arguments: Vec<String>,
}

impl Job {
    pub fn rollup() -> Result<Self> {
        Ok(Self { plugin: built("dist/plugins/clusterstatus.wasm")?, arguments: vec!["rollup".into()] })
    }

    /// The workloads' plugin under this name, which makes it a different file with its own compiled code.
    pub fn named(name: &str, arguments: &[&str]) -> Result<Self> {
        const MARKER: &[u8] = b"<workload>";
        let mut plugin = built("target/plugins/workloads.wasm")?;
        let place =
            plugin.windows(MARKER.len()).position(|bytes| bytes == MARKER).context("no marker in the plugin")?;
        let padded = format!("{name:16}");
        plugin[place..place + padded.len()].copy_from_slice(padded.as_bytes());
        Ok(Self { plugin, arguments: arguments.iter().map(|&argument| argument.into()).collect() })
    }
}

fn built(path: &str) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("{path} is missing: run the benchmark with `make bench`"))
}

/// A contestant's files, before it starts.
pub struct Entry {
    contestant: Contestant,
    commands: Vec<Command>,
    /// The seconds and the peak MiB that Oarlock took to be ready with an empty state directory.
    first_start: Option<[f64; 2]>,
    folder: TempDir,
}

impl Entry {
    pub fn new(contestant: Contestant, kubeconfig: &str, jobs: &[Job]) -> Result<Self> {
        let mut entry = Self { contestant, commands: Vec::new(), first_start: None, folder: tempfile::tempdir()? };
        let folder = entry.folder.path().to_owned();
        fs::write(folder.join("kubeconfig"), kubeconfig)?;
        let command = |program: &Path| {
            let mut command = Command::new(std::path::absolute(program)?);
            command.current_dir(&folder).env_clear().env("KUBECONFIG", "kubeconfig");
            anyhow::Ok(command)
        };
        if let Contestant::Oarlock | Contestant::NoHistory = contestant {
            let host = || {
                let mut host = command(OARLOCK.as_ref())?;
                host.args(["run", "--plugins=plugins", "--state-dir=state", "--config=config.yaml"]);
                host.args([
                    format!("--metrics-port={}", free_port()?),
                    format!("--admin-address=127.0.0.1:{}", free_port()?),
                ]);
                anyhow::Ok(host)
            };
            entry.commands.push(host()?);
            entry.configure(&if contestant == Contestant::NoHistory { json!({"history": 0}) } else { json!({}) })?;
            for (number, job) in jobs.iter().enumerate() {
                drop_file(&folder.join(format!("plugins/{number}.wasm")), &job.plugin)?;
            }
            // Like its peers, it is compiled before the clock starts: by a first start that runs no plugin.
            let (started, mut first) =
                (Instant::now(), Process::start(host()?.arg("--enable-controllers=-*"), &folder.join("first.log"))?);
            let mut peak = 0f64;
            until_within(Duration::from_secs(600), "the plugins to compile", || {
                first.check_running()?;
                peak = peak.max(usage::with_children(&[first.id()]).into_iter().map(usage::peak_mebibytes).sum());
                Ok(fs::read_to_string(&first.log)?.contains(r#""message":"ready""#).then_some(()))
            })?;
            entry.first_start = Some([started.elapsed().as_secs_f64(), peak]);
        } else {
            for (number, job) in jobs.iter().enumerate() {
                // Different programs share no pages, as different plugins do not.
                let own =
                    folder.join(format!("program-{}", if contestant == Contestant::OneGoBinary { 0 } else { number }));
                if !own.exists() {
                    fs::copy(if contestant == Contestant::KubeRs { KUBE_RS } else { GO }, &own)?;
                    fs::File::open(&own)?.sync_all()?;
                }
                let mut process = command(&own)?;
                process.args(&job.arguments);
                entry.commands.push(process);
            }
        }
        Ok(entry)
    }

    pub fn note_first_start(&self, sheet: &mut Sheet) {
        for (figure, value) in
            ["first start s", "first start MiB"].into_iter().zip(self.first_start.into_iter().flatten())
        {
            sheet.note(self.contestant, figure, value);
        }
    }

    pub fn path(&self, part: &str) -> PathBuf {
        self.folder.path().join(part)
    }

    pub fn configure(&self, config: &Value) -> Result<()> {
        Ok(fs::write(self.path("config.yaml"), config.to_string())?)
    }

    pub fn start(mut self) -> Result<Running> {
        let folder = self.folder.path();
        let start = |(number, command)| Process::start(command, &folder.join(format!("{number}.log")));
        let processes = self.commands.iter_mut().enumerate().map(start).collect::<Result<_>>()?;
        Ok(Running { processes, sampled_peak: 0.0, entry: self })
    }
}

/// As the chart does, so that Oarlock's first turn is like its others.
pub fn install_crds(hub: &Server) -> Result<()> {
    hub.kubectl(&["apply", "--validate=false", "-f-"], &run(Command::new(OARLOCK).arg("crds"), "")?)?;
    hub.until("/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.oarlock.dev", Value::is_object)?;
    hub.until("/apis/oarlock.dev/v1alpha1", Value::is_object).map(drop)
}

/// Puts a whole file in place in one step.
pub fn drop_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let hidden = path.with_file_name(".staging");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(&hidden, bytes)?;
    Ok(fs::rename(hidden, path)?)
}

pub struct Running {
    processes: Vec<Process>,
    sampled_peak: f64,
    pub entry: Entry,
}

impl Running {
    /// Fails if a process has ended. It also samples the memory, for the sake of short-lived children.
    pub fn check(&mut self) -> Result<()> {
        self.sampled_peak = self.sampled_peak.max(self.family().into_iter().map(usage::resident_mebibytes).sum());
        self.processes.iter_mut().try_for_each(Process::check_running)
    }

    /// Has Go collect and return the garbage of its start, so that its steady memory is not overstated.
    pub fn settle(&mut self) -> Result<()> {
        if matches!(self.entry.contestant, Contestant::Go | Contestant::OneGoProcess | Contestant::OneGoBinary) {
            for process in &mut self.processes {
                process.signal(Signal::USR1)?;
                until("a collection", || {
                    Ok(fs::read_to_string(&process.log)?.contains("garbage collected").then_some(()))
                })?;
            }
        }
        Ok(())
    }

    pub fn cpu_milliseconds(&self) -> Result<f64> {
        self.family().into_iter().map(|id| Ok(usage::cpu_seconds(id)? * 1e3)).sum()
    }

    pub fn mebibytes(&self) -> f64 {
        self.family().into_iter().map(usage::proportional_mebibytes).sum()
    }

    pub fn resident_mebibytes(&self) -> f64 {
        self.family().into_iter().map(usage::resident_mebibytes).sum()
    }

    pub fn peak_mebibytes(&self) -> f64 {
        self.sampled_peak.max(self.family().into_iter().map(usage::peak_mebibytes).sum())
    }

    pub fn forget_peak(&mut self) -> Result<()> {
        self.sampled_peak = 0.0;
        self.family().into_iter().try_for_each(usage::forget_peak)
    }

    fn family(&self) -> Vec<u32> {
        usage::with_children(&self.processes.iter().map(Process::id).collect::<Vec<_>>())
    }
}
