//! An OCI registry on loopback, and the programs that push to it and sign. It needs `crane` and `cosign` on PATH.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{Process, free_port, run, until};

/// A registry that keeps its content in memory, and stops when this is dropped.
pub struct Registry {
    port: u16,
    /// Holds its log, the keys, and the home directory of the programs.
    folder: PathBuf,
    _process: Process,
}

impl Registry {
    pub fn start(folder: &Path) -> Result<Self> {
        let port = free_port()?;
        let mut crane = Command::new("crane");
        Self::start_with(crane.args(["registry", "serve", &format!("--address=127.0.0.1:{port}")]), port, folder)
    }

    /// Runs another program as the registry, which must listen on this port of 127.0.0.1.
    pub fn start_with(command: &mut Command, port: u16, folder: &Path) -> Result<Self> {
        let mut process = Process::start(command, &folder.join(format!("registry-{port}.log")))?;
        until("the registry to listen", || {
            process.check_running()?;
            Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok())
        })?;
        Ok(Self { port, folder: folder.into(), _process: process })
    }

    /// `127.0.0.1:PORT`
    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// A command that runs in the folder, with none of the user's logins.
    ///
    /// Its proxy is the registry, which forwards nothing. So a program that calls a public service fails on loopback.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("HOME", &self.folder).env("DOCKER_CONFIG", self.folder.join("docker"));
        command.env("COSIGN_PASSWORD", "").env_remove("NO_PROXY").env_remove("no_proxy");
        command.envs(["HTTPS_PROXY", "HTTP_PROXY"].map(|name| (name, format!("http://{}", self.host()))));
        command
    }

    /// Writes `NAME.key` and `NAME.pub` into the folder.
    pub fn generate_key(&self, name: &str) -> Result<()> {
        run(self.command("cosign").args(["generate-key-pair", "--output-key-prefix", name]), "").map(drop)
    }

    /// Signs with cosign 3 and the key of this name, and tells no transparency log.
    pub fn sign(&self, key: &str, reference: &str) -> Result<()> {
        let flags = ["--yes", "--tlog-upload=false", "--use-signing-config=false", &format!("--key={key}.key")];
        run(self.command("cosign").arg("sign").args(flags).arg(reference), "").map(drop)
    }
}
