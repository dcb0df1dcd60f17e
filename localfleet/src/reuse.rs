//! Keeps the API servers of a fleet that has ended for the next one, because starting one takes seconds of CPU.
//!
//! A server is emptied by deleting from etcd all that it has stored since its start. It follows that as any other change.

use std::collections::HashMap;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use crate::backend::Backend;
use crate::{Client, Process, until_within};

/// Starting anew is quicker than deleting more.
const MAX_KEYS: usize = 2000;
/// The server changes other objects of its own by itself. A change to one of these was the fleet's user's.
const FIXED_KINDS: [&str; 5] = ["namespaces/", "clusterroles/", "clusterrolebindings/", "roles/", "rolebindings/"];
/// Each is answered from a cache in the server, which has to catch up with etcd.
const CACHED_LISTS: [(&str, &str); 5] = [
    ("/apis", "groups"),
    ("/api/v1/namespaces?resourceVersion=0", "items"),
    ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions?resourceVersion=0", "items"),
    ("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations?resourceVersion=0", "items"),
    ("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations?resourceVersion=0", "items"),
];
const CATCH_UP_TIME: Duration = Duration::from_secs(10);

static IDLE: Mutex<Vec<Reusable>> = Mutex::new(Vec::new());

/// A backend, which only one fleet uses at a time, and the servers on it that no fleet uses.
pub(crate) struct Reusable {
    pub backend: Arc<Backend>,
    pub servers: Vec<IdleServer>,
    /// Removes the backend's folder when this program ends, which no destructor of a static does.
    _cleaner: Child,
}

pub(crate) struct IdleServer {
    pub process: Process,
    pub port: u16,
    pub prefix: String,
    pub at_start: InitialState,
}

/// What a server had when it was first ready.
pub(crate) struct InitialState {
    keys: HashMap<String, String>,
    list_lengths: Vec<usize>,
}

impl Reusable {
    pub fn take(progress: Duration) -> Result<Self> {
        if let Some(idle) = IDLE.lock().pop() {
            return Ok(idle);
        }
        let backend = Arc::new(Backend::start(progress)?);
        let mut cleaner = Command::new("sh");
        cleaner.args(["-c", r#"trap '' INT; read -r _; rm -rf "$0""#]).arg(backend.folder.path());
        let _cleaner = cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { backend, servers: Vec::new(), _cleaner })
    }

    pub fn give_back(self) {
        IDLE.lock().push(self);
    }
}

impl InitialState {
    pub fn of(backend: &Backend, prefix: &str, client: &Client) -> Result<Self> {
        Ok(Self { keys: backend.keys(prefix)?.into_iter().collect(), list_lengths: list_lengths(client)? })
    }

    /// Makes a server as it was at its start. If that fails, the server is of no more use.
    pub fn restore(&self, backend: &Backend, prefix: &str, client: &Client) -> Result<()> {
        let now: HashMap<_, _> = backend.keys(prefix)?.into_iter().collect();
        let mut fixed = self.keys.iter().filter(|(key, _)| FIXED_KINDS.iter().any(|kind| key.starts_with(kind)));
        let is_restorable = now.len() <= MAX_KEYS && fixed.all(|(key, revision)| now.get(key) == Some(revision));
        ensure!(is_restorable, "it has changed too much");
        backend.write(prefix, now.into_keys().filter(|key| !self.keys.contains_key(key)).map(|key| (key, None)))?;
        until_within(CATCH_UP_TIME, "the server to be empty", || {
            Ok((list_lengths(client)? == self.list_lengths).then_some(()))
        })
    }
}

fn list_lengths(client: &Client) -> Result<Vec<usize>> {
    CACHED_LISTS.iter().map(|(path, field)| Ok(client.get(path)?[field].as_array().map_or(0, Vec::len))).collect()
}
