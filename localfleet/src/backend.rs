//! What a fleet's API servers have in common: one etcd, one certificate authority and the administrator's token.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::pki::Pki;
use crate::{Client, Process, free_port};

/// etcd's limit on the operations of one transaction.
const BATCH: usize = 128;

pub(crate) struct Backend {
    etcd: Mutex<Option<Process>>,
    pub etcd_url: String,
    progress: Duration,
    pub pki: Pki,
    pub token: String,
    credentials: [(&'static str, String); 6],
    /// It holds etcd's data, and a copy of the credentials.
    pub folder: TempDir,
}

impl Backend {
    pub fn start(progress: Duration) -> Result<Self> {
        let pki = Pki::new()?;
        let serving = pki.issue("apiserver")?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| anyhow::anyhow!("no randomness: {error}"))?;
        let token = hex::encode(secret);
        let credentials = [
            ("ca.pem", pki.authority_pem()),
            ("ca.key", pki.authority_key_pem()),
            ("server.pem", serving.certificate.pem()),
            ("server.key", serving.key.serialize_pem()),
            ("server.pub", serving.key.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
        ];
        let folder = tempfile::Builder::new().prefix("oarlock-etcd-").tempdir()?;
        let etcd_url = format!("http://127.0.0.1:{}", free_port()?);
        let backend = Self { etcd: Mutex::new(None), etcd_url, progress, pki, token, credentials, folder };
        backend.write_credentials(backend.folder.path())?;
        backend.with_etcd_stopped(|_| Ok(()))?;
        Ok(backend)
    }

    /// Writes the files that an API server needs in its working directory.
    pub fn write_credentials(&self, folder: &Path) -> Result<()> {
        Ok(self.credentials.iter().try_for_each(|(name, content)| fs::write(folder.join(name), content))?)
    }

    pub fn with_etcd_stopped(&self, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let folder = self.folder.path();
        self.etcd.lock().take();
        work(&folder.join("etcd"))?;
        let etcd_url = &self.etcd_url;
        let peer_url = format!("http://127.0.0.1:{}", free_port()?);
        let mut etcd = Command::new("etcd");
        etcd.current_dir(folder).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            &format!("--listen-client-urls={etcd_url}"),
            &format!("--advertise-client-urls={etcd_url}"),
            &format!("--listen-peer-urls={peer_url}"),
            // Without it, the watches of idle kinds get no bookmarks.
            &format!("--experimental-watch-progress-notify-interval={}ms", self.progress.as_millis()),
        ]);
        *self.etcd.lock() = Some(Process::start_for_any_thread(etcd, folder.join("etcd.log"))?);
        Ok(())
    }

    /// Each key under `/PREFIX/`, without that, and the revision that last changed it.
    pub fn keys(&self, prefix: &str) -> Result<Vec<(String, String)>> {
        let [start, end] = ['/', '0'].map(|last| BASE64_STANDARD.encode(format!("/{prefix}{last}")));
        let found = Client::plain(&self.etcd_url)?
            .create("/v3/kv/range", &json!({"key": start, "range_end": end, "keys_only": true}))?;
        let entry = |entry: &Value| {
            let key = String::from_utf8(BASE64_STANDARD.decode(entry["key"].as_str().unwrap_or_default())?)?;
            Ok((key[prefix.len() + 2..].to_owned(), entry["mod_revision"].to_string()))
        };
        found["kvs"].as_array().into_iter().flatten().map(entry).collect()
    }

    /// Puts each value under `/PREFIX/KEY`, or deletes the key if there is none.
    pub fn write(&self, prefix: &str, changes: impl IntoIterator<Item = (String, Option<String>)>) -> Result<()> {
        let etcd = Client::plain(&self.etcd_url)?;
        let mut operations = changes.into_iter().map(|(key, value)| {
            let key = BASE64_STANDARD.encode(format!("/{prefix}/{key}"));
            match value {
                Some(value) => json!({"requestPut": {"key": key, "value": BASE64_STANDARD.encode(value)}}),
                None => json!({"requestDeleteRange": {"key": key}}),
            }
        });
        loop {
            let batch: Vec<Value> = operations.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            etcd.create("/v3/kv/txn", &json!({"success": batch}))?;
        }
    }
}
