//! `oarlock replay`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::{explain, print, text};
use crate::admin::steps;
use crate::api::ObjectName;
use crate::clusters::display_name;
use crate::config::{Limits, Size};
use crate::gateway::{Call, Divergence, Playback, Session};
use crate::history::Recording;
use crate::sandbox::{Sandbox, Verdict};
use crate::{plugins, state};

/// Above what a history of several gibibytes would keep of one reconcile.
const MAX_FILE_SIZE: Size = Size::mebibytes(1024);

#[derive(clap::Args)]
pub struct Arguments {
    /// A reconcile that `oarlock explain --save` or the dashboard saved
    file: PathBuf,
    /// The build to run it on
    #[arg(value_name = "PLUGIN.wasm")]
    plugin: PathBuf,
}

/// Returns whether the build diverged.
pub async fn main(Arguments { file, plugin }: Arguments) -> anyhow::Result<bool> {
    let recording = read(&file).with_context(|| format!("cannot use the recording {}", file.display()))?;
    let (sandbox, bytes) = (Sandbox::new(0)?, plugins::read_file(&plugin, &Limits::OPERATOR)?);
    let loaded = plugins::load_alone(&sandbox, &bytes, &Limits::OPERATOR).await;
    let (program, manifest) = loaded.with_context(|| format!("cannot load {}", plugin.display()))?;

    let (request, digest) = (recording.request(), state::digest(&bytes));
    let (name, cluster) = (ObjectName::new(&request.at.namespace, &request.name), display_name(&request.at.cluster));
    let head = [
        format!("{} {name} on {cluster}", request.at.kind()),
        format!("Recorded with {} {} ({:.12})", recording.plugin, recording.version, recording.digest),
        format!("Replayed with {} {} ({digest:.12})", manifest.name, manifest.version),
    ];
    let session = Session::replaying(recording.limits(), Playback::new(recording.steps(), recording.started));
    let (verdict, session) = sandbox.reconcile(&program, session, request).await;
    let playback = session.playback.context("the replay lost its recording")?;

    let mut out: String = head.iter().map(|line| text::line(line) + "\n").collect();
    out.extend(steps::describe(&playback.made).iter().map(explain::describe_step));
    let divergence = divergence(&playback, &recording.result, &verdict);
    out += &divergence
        .clone()
        .unwrap_or_else(|| format!("Same writes and outcome as recorded: {}\n", outcome(&recording.result)));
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

fn divergence(playback: &Playback, recorded: &Verdict, replayed: &Verdict) -> Option<String> {
    let both = |recorded: String, replayed: String| format!("  Recorded:   {recorded}\n  This build: {replayed}\n");
    let words = |call: &Call| text::line(&call.to_string());
    let detail = match (&playback.divergence, playback.next_write()) {
        (Some(Divergence { call, recorded: Some(other) }), _) => {
            both(words(other), words(call))
                + &text::difference(&[other, call].map(|call| Some(arguments(call))), "    ")
        }
        (Some(Divergence { call, recorded: None }), _) => {
            let sent =
                if call.is_write() { text::difference(&[None, Some(arguments(call))], "    ") } else { String::new() };
            both(format!("no such call here; it ended with {}", outcome(recorded)), words(call)) + &sent
        }
        _ if playback.has_reached_the_stop => return None,
        (None, Some(write)) => both(words(write), format!("no such write; it ended with {}", outcome(replayed))),
        (None, None) if recorded != replayed => both(outcome(recorded), outcome(replayed)),
        (None, None) => return None,
    };
    Some(format!("Diverged:\n{detail}"))
}

fn arguments(call: &Call) -> Value {
    let (mut call, names) = (call.clone(), if call.is_write() { &["body", "options"][..] } else { &["options"] });
    let parsed = call.arguments_mut().into_iter().map(|json| serde_json::from_slice::<Value>(json).unwrap_or_default());
    names.iter().copied().zip(parsed).filter(|(_, value)| !value.is_null()).collect()
}

fn outcome(verdict: &Verdict) -> String {
    match (verdict, verdict.error()) {
        (Verdict::Again(milliseconds), _) => format!("again in {milliseconds} ms"),
        (_, Some(error)) => format!("{}: {}", verdict.name(), text::block(error, "    ")),
        (_, None) => verdict.name().into(),
    }
}
