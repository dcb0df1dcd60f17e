//! Starts child processes, and finds free ports for them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

/// A child that is killed when this is dropped, or when the thread that started it ends.
pub struct Process {
    child: Child,
    name: String,
    pub log: PathBuf,
}

impl Process {
    /// Starts a command, with its standard output and error in the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let name = command.get_program().display().to_string();
        let output = File::create(log)?;
        // In its own process group the child does not get Ctrl-C, so that the parent can stop things in order.
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let child = command.spawn().with_context(|| missing(&name))?;
        Ok(Self { child, name, log: log.into() })
    }

    /// As [`start`](Self::start), for a child that may outlast the calling thread. It still ends with this program.
    pub(crate) fn start_for_any_thread(mut command: Command, log: PathBuf) -> Result<Self> {
        let runtime = crate::runtime();
        runtime.block_on(runtime.spawn(async move { Self::start(&mut command, &log) }))?
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Fails if the process has ended. The error quotes the end of its log.
    pub fn check_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        bail!("{} ended ({status}): {}", self.name, &log[log.floor_char_boundary(log.len().saturating_sub(2000))..])
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        crate::until(&format!("{} to end", self.name), || Ok(self.child.try_wait()?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The error message for a program that cannot be started.
fn missing(program: &str) -> String {
    format!("cannot start {program}; the targets of the Makefile build or install it")
}

/// Runs a program to its end with this input, and returns its output.
pub fn run(command: &mut Command, input: &str) -> Result<String> {
    let name = command.get_program().display().to_string();
    let mut stdin = tempfile::NamedTempFile::new()?;
    stdin.write_all(input.as_bytes())?;
    let output = command.stdin(stdin.reopen()?).output().with_context(|| missing(&name))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A free loopback port below the ephemeral range, so that no outgoing connection takes it meanwhile.
pub fn free_port() -> Result<u16> {
    static TAKEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(12_000..32_000)).take(1000);
    candidates
        .find(|&port| TAKEN.lock().insert(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no free port")
}
