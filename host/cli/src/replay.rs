//! `oarlock replay`, which runs a saved reconcile on a build with no cluster, and shows where the build diverges.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use oarlock_common::{Owner, Size, files};
use oarlock_engine::admin::steps;
use oarlock_engine::config::{Limits, Policy};
use oarlock_engine::gateway::{Finished, Mode, Session};
use oarlock_engine::history::{CallLog, Divergence, Playback, Recording};
use oarlock_engine::loading;
use oarlock_kube::api::ObjectName;
use oarlock_sandbox::{Call, CallKind, Outcome, Sandbox};
use serde_json::Value;

use crate::explain;
use crate::plugin_source::PluginSource;
use crate::registry::RegistryArguments;
use crate::text::{self, print};

/// The largest recording that is read. It is above what a history of several gibibytes would keep of one reconcile.
const MAX_FILE_SIZE: Size = Size::mebibytes(1024);

#[derive(clap::Args)]
pub struct Arguments {
    /// A reconcile that `oarlock explain --save` or the dashboard saved
    file: PathBuf,
    /// The build to run it on: a file, or REGISTRY/PATH:TAG
    #[arg(value_name = "PLUGIN.wasm|REF")]
    plugin: PluginSource,
    #[command(flatten)]
    registry: RegistryArguments,
}

/// Runs the command, and returns whether the build diverged.
pub async fn main(Arguments { file, plugin, registry }: Arguments) -> anyhow::Result<bool> {
    let unusable = || format!("cannot use the recording {}", file.display());
    let recording = read(&file).with_context(unusable)?;
    let calls = recording.calls().with_context(unusable)?;
    let sandbox = Sandbox::new(1)?;
    let bytes = plugin.read(&registry, &Policy::default(), &Owner::Operator).await?;
    let loaded = loading::load_alone(&sandbox, &bytes, &Limits::OPERATOR).await;
    let (program, manifest) = loaded.with_context(|| format!("cannot load {plugin}"))?;

    let request = recording.request();
    let digest = files::digest(&bytes);
    let name = ObjectName::new(&request.at.namespace, &request.name);
    let cluster = &request.at.cluster;
    let head = [
        format!("{} {name} on {cluster}", request.at.kind()),
        format!("Recorded with {} {} ({:.12})", recording.plugin, recording.version, recording.digest),
        format!("Replayed with {} {} ({digest:.12})", manifest.name, manifest.version),
    ];
    let session = Session::new(Mode::Replay(Box::new(Playback::new(calls, recording.started))), recording.limits());
    let Finished { outcome: replayed, mode, .. } = session.reconcile(&program, request, CallLog::default()).await;
    let Mode::Replay(playback) = mode else { unreachable!("a session keeps its mode") };

    let mut out: String = head.iter().map(|line| text::line(line) + "\n").collect();
    out.extend(steps::describe(&playback.made).iter().map(explain::describe_step));
    let divergence = divergence(&playback, &recording.result, &replayed);
    out += &divergence
        .clone()
        .unwrap_or_else(|| format!("Same writes and outcome as recorded: {}\n", describe_outcome(&recording.result)));
    print(&out).map(|()| divergence.is_some())
}

fn read(path: &Path) -> anyhow::Result<Recording> {
    let mut text = String::new();
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() <= MAX_FILE_SIZE.0 as u64, "it is larger than {MAX_FILE_SIZE}");
    file.take(MAX_FILE_SIZE.0 as u64)
        .read_to_string(&mut text)
        .context("it is not UTF-8 text: name the recording first, and then the plugin")?;
    Recording::parse(&text)
}

/// Describes the first difference between the replay and the recording: another call, a missing write or another
/// outcome. Returns `None` if they agree.
fn divergence(playback: &Playback, recorded: &Outcome, replayed: &Outcome) -> Option<String> {
    let both = |recorded: String, replayed: String| format!("  Recorded:   {recorded}\n  This build: {replayed}\n");
    let words = |call: &Call| text::line(&call.to_string());
    let detail = match (&playback.divergence, playback.next_write()) {
        (Some(Divergence { call, recorded: Some(other) }), _) => {
            both(words(other), words(call))
                + &text::difference(&[other, call].map(|call| Some(arguments(call))), "    ")
        }
        (Some(Divergence { call, recorded: None }), _) => {
            let sent = if call.kind() == CallKind::Write {
                text::difference(&[None, Some(arguments(call))], "    ")
            } else {
                String::new()
            };
            both(format!("no such call here; it ended with {}", describe_outcome(recorded)), words(call)) + &sent
        }
        // The recorded reconcile was stopped at this point, so there is nothing more to compare.
        _ if playback.has_reached_the_stop => return None,
        (None, Some(write)) => {
            both(words(write), format!("no such write; it ended with {}", describe_outcome(replayed)))
        }
        (None, None) if recorded != replayed => both(describe_outcome(recorded), describe_outcome(replayed)),
        (None, None) => return None,
    };
    Some(format!("Diverged:\n{detail}"))
}

/// A call's JSON arguments as one object, for showing how two calls differ.
fn arguments(call: &Call) -> Value {
    let named = [("body", call.body()), ("options", call.options_text())];
    let parsed = named.map(|(name, json)| (name, serde_json::from_slice::<Value>(json).unwrap_or_default()));
    parsed.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

fn describe_outcome(outcome: &Outcome) -> String {
    match (outcome, outcome.error()) {
        (Outcome::Again(milliseconds), _) => format!("again in {milliseconds} ms"),
        (_, Some(error)) => format!("{}: {}", outcome.name(), text::block(error, "    ")),
        (_, None) => outcome.name().into(),
    }
}
