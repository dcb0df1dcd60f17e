//! `oarlock status`, which prints a running host's plugins by cluster, unready clusters, refusals and warnings.

use anyhow::ensure;
use oarlock_common::shorten;
use oarlock_engine::admin::view::{Cell, Plugin, Shards, Status};
use oarlock_kube::api::RequestPath;

use crate::rollout::summarize;
use crate::{client, text};

const MAX_ERROR_BYTES: usize = 160;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Exit with 1 if a cluster is not ready, a key or a watch fails, or something is refused or rolled back
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    host: client::Arguments,
}

pub async fn main(Arguments { check, host }: Arguments) -> anyhow::Result<()> {
    let (status, json) = host.ask::<Status>(&RequestPath::fixed("/api/v1/status")).await?;
    host.print(&json, || describe(&status))?;
    let faults = faults(&status);
    ensure!(!check || faults.is_empty(), "{}", faults.join(", "));
    Ok(())
}

/// What is wrong, with a count for each sort. A warning is nothing wrong, and nor is a pause.
fn faults(status: &Status) -> Vec<String> {
    let cells = || status.plugins.iter().flat_map(|plugin| &plugin.clusters);
    let rollouts = || status.plugins.iter().filter_map(|plugin| plugin.rollout.as_ref());
    let counts = [
        ("clusters not ready", status.clusters.iter().filter(|cluster| !cluster.ready).count()),
        ("refused", status.refused.len()),
        ("rolled back", rollouts().filter(|rollout| rollout.status.is_fault()).count()),
        ("failing watches", cells().filter(|cell| !matches!(&*cell.sync, "Synced" | "Syncing")).count()),
        ("failing keys", cells().map(|cell| cell.failing).sum()),
    ];
    counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")).collect()
}

fn describe(status: &Status) -> String {
    let heading = ["PLUGIN", "VERSION", "DIGEST", "CLUSTER", "SYNC", "QUEUED", "OLDEST", "FAILING", "LAST ERROR"];
    let mut parts = Vec::from_iter(status.shards.as_ref().map(|shards| replica(shards, status)));
    parts.push(if status.plugins.is_empty() {
        "No plugin is loaded.\n".into()
    } else {
        text::table(heading, status.plugins.iter().flat_map(rows))
    });
    let down: Vec<_> = status.clusters.iter().filter(|cluster| !cluster.ready).collect();
    if !down.is_empty() {
        let rows = down.iter().map(|cluster| [&cluster.name, &cluster.reason, &cluster.message].map(Clone::clone));
        parts.push(text::table(["CLUSTER NOT READY", "REASON", "MESSAGE"], rows));
    }
    if !status.loading.is_empty() {
        let rows = status
            .loading
            .iter()
            .map(|load| [load.file.clone(), format!("{:?}", load.stage), format!("{:.1}s", load.seconds)]);
        parts.push(text::table(["LOADING", "STAGE", "FOR"], rows));
    }
    for (name, rollout) in status.plugins.iter().filter_map(|plugin| Some((&plugin.name, plugin.rollout.as_ref()?))) {
        if rollout.status.phase.is_active() || rollout.status.is_fault() {
            parts.push(format!("Rollout of {name}, {}\n", text::line(&summarize(rollout))));
        }
    }
    for refusal in &status.refused {
        let still = refusal.still_running.as_ref().map(|plugin| format!(" ({plugin} still runs)")).unwrap_or_default();
        parts.push(format!("Refused: {}{still}\n  {}\n", text::line(&refusal.file), text::block(&refusal.error, "  ")));
    }
    for warning in &status.warnings {
        let about = warning.plugin.as_ref().map(|plugin| format!("{plugin}: ")).unwrap_or_default();
        parts.push(format!("Warning: {}\n", text::line(&format!("{about}{}", warning.message))));
    }
    parts.join("\n")
}

/// Says which shards this replica holds, and how many members they cover.
fn replica(Shards { count, held }: &Shards, status: &Status) -> String {
    if held.is_empty() {
        return format!("This replica is a standby: it holds none of the {count} shards. Ask another for the work.\n");
    }
    let members = status.clusters.iter().skip(1);
    let own = members.clone().filter(|member| member.held).count();
    let all = members.count();
    let held = held.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
    format!(
        "Of {count} shards this replica holds: {held}. They cover {own} of {all} members, and their part of the hub's keys.\n"
    )
}

/// A plugin's rows in the table: one for each of its clusters, or a placeholder if it has none.
fn rows(plugin: &Plugin) -> Vec<[String; 9]> {
    let row = |cell: &Cell| {
        let error = cell.last_error.as_ref().map(|last| format!("{}: {}", last.object, last.failure.message));
        [
            plugin.name.clone(),
            plugin.version.clone(),
            plugin.digest.chars().take(12).collect(),
            cell.cluster.clone(),
            cell.sync.clone(),
            cell.queued.to_string(),
            if cell.queued > 0 { format!("{:.1}s", cell.oldest_queued_seconds) } else { "-".into() },
            cell.failing.to_string(),
            shorten(error.unwrap_or(cell.sync_message.clone()), MAX_ERROR_BYTES),
        ]
    };
    if plugin.clusters.is_empty() {
        let sync = if plugin.paused { "Paused" } else { "-" };
        let idle = Cell { cluster: "-".into(), sync: sync.into(), ..Cell::default() };
        return vec![row(&idle)];
    }
    plugin.clusters.iter().map(row).collect()
}
