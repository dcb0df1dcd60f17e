//! `oarlock explain`, which prints an object's latest reconciles from a running host's history, or saves one of them.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use oarlock_common::shorten;
use oarlock_engine::admin::view::{Explanation, KeyHistory, KeyStatus, Reconcile, Step};
use oarlock_kube::api::RequestPath;
use serde::Deserialize;

use crate::explain_client::{self, ExplainClient};
use crate::{client, text};

const MAX_BODY_BYTES: usize = 400;

#[derive(clap::Args)]
pub struct Arguments {
    /// The object. Its kind is written as for kubectl
    #[arg(value_name = "KIND/NAME", value_parser = object)]
    object: (String, String),
    /// [default: any]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// A member, or "(hub)" [default: any]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// [default: any]
    #[arg(long, value_name = "NAME")]
    plugin: Option<String>,
    /// How many reconciles to print. The latest failure is printed too
    #[arg(long, value_name = "N", default_value_t = 3)]
    last: usize,
    /// Save the latest reconcile, for `oarlock replay`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Save the reconcile with this number instead
    #[arg(long, value_name = "N", requires = "save")]
    reconcile: Option<u64>,
    #[command(flatten)]
    host: client::Arguments,
    #[command(flatten)]
    explain_port: explain_client::Arguments,
}

/// Where the command asks, and about which keys.
struct Host<'a> {
    admin: &'a client::Arguments,
    port: Option<ExplainClient>,
    query: RequestPath,
}

impl Host<'_> {
    async fn fetch(&self, route: &str) -> anyhow::Result<bytes::Bytes> {
        let route = format!("{route}{}", self.query.as_str());
        match &self.port {
            Some(port) => port.fetch(&route).await,
            None => self.admin.fetch(&format!("/api/v1{route}")).await,
        }
    }
}

/// Parses the `KIND/NAME` argument.
fn object(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'));
    parts.map(|(kind, name)| (kind.into(), name.into())).ok_or("write it as KIND/NAME, and give a namespace with -n")
}

pub async fn main(arguments: Arguments) -> anyhow::Result<()> {
    let (kind, name) = &arguments.object;
    let port = arguments.explain_port.client(arguments.plugin.as_deref())?;
    let mut query = RequestPath::fixed("").with("kind", kind).with("name", name);
    for (field, value) in
        [("namespace", &arguments.namespace), ("cluster", &arguments.cluster), ("plugin", &arguments.plugin)]
    {
        query = query.with(field, value.as_deref().unwrap_or_default());
    }
    let host = Host { admin: &arguments.host, port, query };
    let json: serde_json::Value = serde_json::from_slice(&host.fetch("/explain").await?).unwrap_or_default();
    let explanation =
        Explanation::deserialize(&json).context("that is no Oarlock host: correct --admin-address or --server")?;
    if let silent @ 1.. = explanation.silent_replicas {
        eprintln!("warning: replicas that did not answer, and whose keys are missing: {silent}");
    }
    ensure!(
        explanation.total + explanation.written_by.len() > 0,
        "no plugin on this host reconciles {kind}/{name}, and none wrote it lately: check the name, -n and --cluster, \
         that a plugin selects the object, and with `oarlock status` that this replica holds its cluster"
    );
    match &arguments.save {
        Some(path) => save(&arguments, &host, &explanation, path).await,
        None => arguments.host.print(&json, || describe(&explanation, arguments.last)),
    }
}

/// Writes the recording of the chosen reconcile, or else of the latest, to a file for `oarlock replay`.
async fn save(arguments: &Arguments, host: &Host<'_>, explanation: &Explanation, path: &Path) -> anyhow::Result<()> {
    let mut ids = explanation.keys.iter().flat_map(|key| &key.reconciles).map(|reconcile| reconcile.id);
    let id = match arguments.reconcile {
        Some(id) => {
            ids.find(|&held| held == id).with_context(|| format!("the history has no reconcile {id} of this object"))?
        }
        None => {
            // A key that only enqueues a controller's key for the same object is not the one that is meant.
            let only_enqueues = |KeyHistory { key, .. }: &&KeyHistory| {
                let same_object = |other: &KeyStatus| {
                    (&other.plugin, &other.cluster, other.object.to_string())
                        == (&key.plugin, &key.cluster, key.object.to_string())
                };
                key.controller.is_none()
                    && explanation.keys.iter().any(|other| other.key.controller.is_some() && same_object(&other.key))
            };
            let count = explanation.total - explanation.keys.iter().filter(only_enqueues).count();
            ensure!(count <= 1, "{count} keys match: choose one with -n, --cluster and --plugin, or pass --reconcile");
            let meant = explanation.keys.iter().find(|key| !only_enqueues(key));
            meant
                .and_then(|key| Some(key.reconciles.first()?.id))
                .context("the history has no reconcile of this object: change the object, and try again")?
        }
    };
    let recording = host.fetch(&format!("/recordings/{id}")).await?;
    std::fs::write(path, recording).with_context(|| format!("cannot write {}", path.display()))?;
    crate::text::print(&format!("Saved reconcile {id}. Run it with `oarlock replay {} PLUGIN.wasm`.\n", path.display()))
}

/// Formats the history of each matching key, and names the keys that write the object.
fn describe(explanation: &Explanation, last: usize) -> String {
    let mut parts: Vec<_> = explanation.keys.iter().map(|key| describe_key(key, last)).collect();
    if let more @ 1.. = explanation.total.saturating_sub(explanation.keys.len()) {
        parts.push(format!("{more} more keys match: choose with -n, --cluster and --plugin.\n"));
    }
    parts.extend(
        explanation.written_by.iter().map(|key| format!("It is written in the reconciles of {}.\n", title(key))),
    );
    parts.join("\n")
}

fn title(key: &KeyStatus) -> String {
    let controller = key.controller.as_ref().map(|name| format!(", controller {name}")).unwrap_or_default();
    text::line(&format!("{} on {}, by {}{controller}", key.object, key.cluster, key.plugin))
}

/// Formats a key's state, what it waits on, its `last` latest reconciles and its latest failure.
fn describe_key(KeyHistory { key, waits_on, reconciles }: &KeyHistory, last: usize) -> String {
    let mut out = format!("{}\n  State: {}\n  Waits on:\n", title(key), text::line(&key.state));
    out.extend(waits_on.iter().map(|wait| format!("    {}\n", text::line(wait))));
    let latest_failure = reconciles.iter().position(|reconcile| reconcile.error.is_some());
    let shown =
        reconciles.iter().enumerate().filter(|&(position, _)| position < last || Some(position) == latest_failure);
    out.extend(shown.map(|(_, reconcile)| describe_reconcile(reconcile)));
    if let (Some(failure), None) = (&key.failure, latest_failure) {
        let _ = writeln!(out, "  Last error, at {}: {}", failure.at, text::line(&failure.message));
    }
    if reconciles.is_empty() {
        out += "  The history holds none of its reconciles. Its size is `history` in the configuration.\n";
    }
    out
}

fn describe_reconcile(reconcile: &Reconcile) -> String {
    let Reconcile { id, at, version, digest, outcome, milliseconds, .. } = reconcile;
    let mut out =
        format!("\n  Reconcile {id} at {at}: {outcome} in {milliseconds:.1} ms, by version {version} ({digest:.12})\n");
    if reconcile.dry_run {
        out += "    It was a dry run: none of its writes was carried out.\n";
    }
    out.extend(reconcile.woken_by.iter().map(|cause| format!("    Woken by: {}\n", text::line(cause))));
    out.extend(reconcile.steps.iter().map(describe_step));
    if reconcile.omitted_steps > 0 {
        out += &format!("    {} more calls were not kept.\n", reconcile.omitted_steps);
    }
    out.extend(reconcile.error.iter().map(|error| format!("    Error: {}\n", text::block(error, "      "))));
    out.extend(reconcile.not_replayable.iter().map(|reason| format!("    It cannot be replayed: {reason}.\n")));
    out
}

/// Formats one host call or log line of a reconcile, with any body and warnings on further lines.
pub fn describe_step(step: &Step) -> String {
    let call = text::line(&step.call);
    let result = text::line(&step.result);
    let said = if step.r#type == "log" { format!("log {call}: {result}") } else { format!("{call} -> {result}") };
    let body = step.body.clone().map(|body| format!("{:18}{}\n", "", text::line(&shorten(body, MAX_BODY_BYTES))));
    let mut out = format!("    {:>7.1} ms  {said}\n{}", step.at_milliseconds, body.unwrap_or_default());
    out.extend(step.warnings.iter().map(|warning| format!("{:18}Warning: {}\n", "", text::line(warning))));
    out
}
