//! One etcd, and the API servers that share it.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::backend::Backend;
use crate::pki::Pki;
use crate::process::Process;
use crate::reuse::{IdleServer, InitialState, Reusable};
use crate::{Client, Proxy, Tls, free_port, run, until};

const USUAL_PROGRESS: Duration = Duration::from_secs(5);

/// One etcd and one certificate authority, to which API servers are added.
///
/// Its temporary folder is removed with it.
pub struct Fleet {
    backend: Arc<Backend>,
    /// Set if the fleet's servers are to be used again. It has those that earlier fleets have left.
    reusable: Mutex<Option<Reusable>>,
    /// This fleet's own servers that have been dropped. Something of it may still call them.
    dropped: Mutex<Vec<IdleServer>>,
    folder: TempDir,
}

/// One API server. It dereferences to an administrator's [`Client`].
pub struct Server {
    process: Mutex<Option<Process>>,
    client: Client,
    name: String,
    port: u16,
    /// Where its objects are in etcd.
    prefix: String,
    /// They come after the usual flags, and so override them.
    flags: Vec<String>,
    /// Set if it is to be used again.
    at_start: Option<InitialState>,
    fleet: Arc<Fleet>,
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if let Some(mut reusable) = self.reusable.get_mut().take().filter(|_| !std::thread::panicking()) {
            reusable.servers.append(self.dropped.get_mut());
            reusable.give_back();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((process, at_start)) = self.process.get_mut().take().zip(self.at_start.take()) {
            self.fleet.dropped.lock().push(IdleServer {
                process,
                port: self.port,
                prefix: self.prefix.clone(),
                at_start,
            });
        }
    }
}

impl Fleet {
    /// Starts a fleet with etcd and no API server yet.
    pub fn start() -> Result<Arc<Self>> {
        Self::with_progress_every(USUAL_PROGRESS)
    }

    /// Starts a fleet whose etcd sends watch progress notifications at this interval.
    ///
    /// They tell the servers' caches of idle kinds that they are current.
    pub fn with_progress_every(progress: Duration) -> Result<Arc<Self>> {
        Self::on(Arc::new(Backend::start(progress)?), None)
    }

    /// As [`start`](Self::start), but with the emptied servers of an earlier such fleet, which run until the program ends.
    pub fn reuse() -> Result<Arc<Self>> {
        let reusable = Reusable::take(USUAL_PROGRESS)?;
        Self::on(reusable.backend.clone(), Some(reusable))
    }

    fn on(backend: Arc<Backend>, reusable: Option<Reusable>) -> Result<Arc<Self>> {
        let folder = tempfile::Builder::new().prefix("oarlock-fleet-").tempdir()?;
        backend.write_credentials(folder.path())?;
        Ok(Arc::new(Self { backend, reusable: Mutex::new(reusable), dropped: Mutex::default(), folder }))
    }

    /// Stops etcd, hands `work` its data folder to back up or restore, and starts it.
    pub fn with_etcd_stopped(&self, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.reusable.lock().take();
        self.backend.with_etcd_stopped(work)
    }

    /// Starts servers side by side, and waits until all are ready.
    pub fn add<const N: usize>(self: &Arc<Self>, names: [&str; N]) -> Result<[Server; N]> {
        self.add_all(names)?.try_into().map_err(|_| anyhow::anyhow!("one server for each name"))
    }

    /// Starts any number of servers side by side, and waits until all are ready.
    pub fn add_all<'a>(self: &Arc<Self>, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<Server>> {
        let mut servers = Vec::new();
        for name in names {
            servers.push(self.take_idle(name)?.map_or_else(|| self.launch(name, Vec::new()), Ok)?);
        }
        for server in servers.iter_mut().filter(|server| server.at_start.is_none()) {
            server.until_ready()?;
            if self.reusable.lock().is_some() {
                server.at_start = Some(InitialState::of(&self.backend, &server.prefix, &server.client)?);
            }
        }
        Ok(servers)
    }

    /// Starts a server with more flags, whose paths are relative to the fleet's folder, and waits until it is ready.
    pub fn add_with_flags(self: &Arc<Self>, name: &str, flags: Vec<String>) -> Result<Server> {
        let server = self.launch(name, flags)?;
        server.until_ready()?;
        Ok(server)
    }

    /// Empties a server that an earlier fleet has left, and gives it this name.
    fn take_idle(self: &Arc<Self>, name: &str) -> Result<Option<Server>> {
        let next = || self.reusable.lock().as_mut()?.servers.pop();
        while let Some(IdleServer { process, port, prefix, at_start }) = next() {
            let mut server = self.server(name, port, prefix, Vec::new())?;
            if at_start.restore(&self.backend, &server.prefix, &server.client).is_ok() {
                *server.process.get_mut() = Some(process);
                server.at_start = Some(at_start);
                return Ok(Some(server));
            }
        }
        Ok(None)
    }

    /// Starts a server, without waiting until it is ready.
    fn launch(self: &Arc<Self>, name: &str, flags: Vec<String>) -> Result<Server> {
        let port = free_port()?;
        let server = self.server(name, port, format!("{name}-{port}"), flags)?;
        server.launch()?;
        Ok(server)
    }

    /// Makes the handle of a server, with no process yet.
    fn server(self: &Arc<Self>, name: &str, port: u16, prefix: String, flags: Vec<String>) -> Result<Server> {
        let kubeconfig = self.kubeconfig(port, &self.admin());
        fs::write(self.path().join(format!("{name}.kubeconfig")), &kubeconfig)?;
        let client = Client::new(&kubeconfig)?;
        Ok(Server {
            process: Mutex::new(None),
            client,
            name: name.into(),
            port,
            prefix,
            flags,
            at_start: None,
            fleet: self.clone(),
        })
    }

    /// The folder with the fleet's certificates, kubeconfigs and logs.
    ///
    /// Its authority, `ca.pem` with `ca.key`, vouches for servers and for clients.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A kubeconfig's `user` with the administrator's token.
    pub fn admin(&self) -> Value {
        json!({"token": self.backend.token})
    }

    /// A kubeconfig's `user` with a new administrator's certificate.
    pub fn admin_certificate(&self, name: &str) -> Result<Value> {
        let issued = self.backend.pki.issue(name)?;
        let [certificate, key] =
            [issued.certificate.pem(), issued.key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem));
        Ok(json!({"client-certificate-data": certificate, "client-key-data": key}))
    }

    /// Writes `tls.crt`, `tls.key` and `ca.crt` for a server on loopback, under a new authority.
    pub fn write_certificate(folder: &Path) -> Result<()> {
        let authority = Pki::new()?;
        let issued = authority.issue("server")?;
        fs::create_dir_all(folder)?;
        let files = [
            ("ca.crt", authority.authority_pem()),
            ("tls.crt", issued.certificate.pem()),
            ("tls.key", issued.key.serialize_pem()),
        ];
        for (name, pem) in files {
            fs::write(folder.join(name), pem)?;
        }
        Ok(())
    }

    /// Serves TLS on loopback in front of a plain TCP port until the program ends, and returns its own port.
    pub fn terminate_tls(&self, tls: &Tls, plain_port: u16) -> Result<u16> {
        crate::tls::terminate(self.tls_config(tls)?, plain_port)
    }

    fn tls_config(&self, tls: &Tls) -> Result<Arc<rustls::ServerConfig>> {
        tls.config(self.path(), self.backend.pki.server_config()?.crypto_provider().clone())
    }

    /// A kubeconfig for a server or a proxy of this fleet.
    pub fn kubeconfig(&self, port: u16, user: &Value) -> String {
        let authority = BASE64_STANDARD.encode(self.backend.pki.authority_pem());
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": authority});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": user}],
        });
        format!("{config:#}\n")
    }
}

impl Server {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// An administrator's kubeconfig for this server.
    pub fn kubeconfig(&self) -> String {
        self.fleet.kubeconfig(self.port, &self.fleet.admin())
    }

    /// An administrator's kubeconfig that reaches this server through one of its proxies.
    pub fn kubeconfig_through(&self, proxy: &Proxy) -> String {
        self.fleet.kubeconfig(proxy.port(), &self.fleet.admin())
    }

    pub fn kubeconfig_at(&self, port: u16) -> String {
        self.fleet.kubeconfig(port, &self.fleet.admin())
    }

    pub fn kubeconfig_path(&self) -> PathBuf {
        self.fleet.path().join(format!("{}.kubeconfig", self.name))
    }

    /// A proxy in front of this server, for watching requests and injecting faults.
    pub fn proxy(&self) -> Result<Proxy> {
        Proxy::start(self.fleet.backend.pki.server_config()?, &self.kubeconfig())
    }

    /// A [`proxy`](Self::proxy) that speaks TLS to its clients in another way.
    pub fn proxy_with(&self, tls: &Tls) -> Result<Proxy> {
        Proxy::start(self.fleet.tls_config(tls)?, &self.kubeconfig())
    }

    /// Runs kubectl as an administrator of this server, with `input` on its standard input, and returns its output.
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> Result<String> {
        let mut kubectl = Command::new("kubectl");
        kubectl.env("KUBECONFIG", self.kubeconfig_path()).env("KUBECACHEDIR", self.fleet.path().join("kubectl-cache"));
        run(kubectl.args(arguments), input)
    }

    /// Runs some of Kubernetes' own controllers on this server, such as `garbagecollector`, until the process is dropped.
    pub fn run_controllers(&self, names: &[&str]) -> Result<Process> {
        let mut manager = Command::new("kube-controller-manager");
        manager.args(["--secure-port=0", "--leader-elect=false", &format!("--controllers={}", names.join(","))]);
        let log = self.fleet.path().join(format!("{}-controllers.log", self.name));
        Process::start(manager.arg("--kubeconfig").arg(self.kubeconfig_path()), &log)
    }

    /// Writes objects straight into etcd, a hundred times quicker than the API and with none of its checks.
    /// `kind` is where the server keeps them: `namespaces`, or `GROUP/PLURAL` for a custom resource.
    pub fn seed(&self, kind: &str, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let puts = objects.into_iter().map(|object| {
            let name = ["namespace", "name"].iter().filter_map(|field| object["metadata"][field].as_str());
            ([kind].into_iter().chain(name).collect::<Vec<_>>().join("/"), Some(object.to_string()))
        });
        self.fleet.backend.write(&self.prefix, puts)
    }

    /// Kills the server. Its objects stay in etcd.
    pub fn stop(&self) {
        self.process.lock().take();
    }

    pub fn restart(&self) -> Result<()> {
        self.stop();
        self.launch()?;
        self.until_ready()
    }

    /// Starts the server's process, without waiting until it is ready.
    fn launch(&self) -> Result<()> {
        let mut command = Command::new("kube-apiserver");
        // A server reads its files again and again, so one that may outlast the fleet needs the backend's.
        let may_outlast_fleet = self.flags.is_empty() && self.fleet.reusable.lock().is_some();
        let folder = if may_outlast_fleet { self.fleet.backend.folder.path() } else { self.fleet.path() };
        command.current_dir(folder).args([
            &format!("--etcd-servers={}", self.fleet.backend.etcd_url),
            &format!("--etcd-prefix=/{}", self.prefix),
            &format!("--secure-port={}", self.port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            // Without it, a webhook that names a Service has the server dial a cluster IP, off this machine.
            "--enable-aggregator-routing=true",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://localfleet.invalid",
            "--service-account-key-file=server.pub",
            "--service-account-signing-key-file=server.key",
            "--allow-privileged",
        ]);
        command.args(&self.flags);
        let log = folder.join(format!("{}.log", if may_outlast_fleet { &self.prefix } else { &self.name }));
        *self.process.lock() = Some(Process::start_for_any_thread(command, log)?);
        Ok(())
    }

    fn until_ready(&self) -> Result<()> {
        until(&format!("the API server {} to be ready", self.name), || {
            self.process.lock().as_mut().map_or(Ok(()), Process::check_running)?;
            Ok(["/readyz", "/api/v1/namespaces/default"]
                .iter()
                .all(|path| self.client.text(path).is_ok())
                .then_some(()))
        })
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
