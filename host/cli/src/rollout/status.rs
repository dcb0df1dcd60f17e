//! `oarlock rollout status`.

use std::time::Duration;

use anyhow::bail;
use oarlock_common::{Error, ErrorClass, LogOnce};
use oarlock_engine::admin::view::Rollout;
use oarlock_engine::plugin_objects::PluginObject;
use oarlock_engine::rollout::{Phase, RolloutStatus};

use super::Plugin;
use crate::text::{self, print};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub async fn main(plugin: &Plugin, watch: bool) -> anyhow::Result<()> {
    let mut object = plugin.get().await?;
    let mut shown = LogOnce::default();
    let mut show = |line: String| if shown.is_new(line.clone()) { print(&(text::line(&line) + "\n")) } else { Ok(()) };
    while watch && !has_ended(&object) {
        show(headline(&object))?;
        object = loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            match plugin.get().await {
                Err(error)
                    if error.downcast_ref().is_some_and(|error: &Error| error.class == ErrorClass::Unavailable) =>
                {
                    show(format!("{error:#}; still trying"))?;
                }
                read => break read?,
            }
        };
    }
    show(headline(&object))?;
    print(&Rollout::of(&object).as_ref().map(describe).unwrap_or_default())?;
    match ready_reason(&object) {
        Some("RolledBack") => bail!("the new version was rolled back"),
        Some("Refused") => bail!("the version that `spec` names is refused"),
        _ => Ok(()),
    }
}

/// None until the host has seen today's `spec`.
fn ready_reason(object: &PluginObject) -> Option<&str> {
    let ready = object.status.ready().filter(|_| object.status.observed_generation == object.metadata.generation)?;
    Some(&ready.reason)
}

fn has_ended(object: &PluginObject) -> bool {
    let runs_spec = object.wanted_digest().is_some_and(|wanted| object.status.digest == Some(wanted.to_string()));
    match ready_reason(object) {
        Some("RolledBack" | "Refused") => true,
        Some("Running" | "Paused" | "MissingRBAC") => runs_spec,
        _ => false,
    }
}

fn headline(object: &PluginObject) -> String {
    match (ready_reason(object), Rollout::of(object), object.status.ready()) {
        (Some("RollingOut" | "RolledBack"), Some(rollout), _) => summarize(&rollout),
        (Some(reason), _, Some(ready)) => format!("{reason}: {}", ready.message),
        _ => "Waiting for the host to see this `spec`".into(),
    }
}

/// One line on where a rollout stands.
pub fn summarize(Rollout { status, steps, .. }: &Rollout) -> String {
    let RolloutStatus { phase, from, to, step, message, .. } = status;
    format!("{} to {}: {phase} at step {step} of {}: {message}", from.version, to.version, steps.len())
}

fn describe(Rollout { status, steps, tolerate, .. }: &Rollout) -> String {
    let rows = steps.iter().zip(1..).map(|(step, number): (_, usize)| {
        let state = match status.phase {
            _ if number < status.step => "passed".into(),
            _ if number > status.step => "-".into(),
            Phase::Complete => "passed".into(),
            Phase::RolledBack => "rolled back".into(),
            _ if status.keys.selected == 0 => status.reason.clone(),
            _ => format!("{}, {} of {} keys done", status.reason, status.keys.done, status.keys.selected),
        };
        [number.to_string(), step.description.clone(), step.hold.clone().unwrap_or("-".into()), state]
    });
    let mut out = format!("\n{}", text::table(["STEP", "WHAT", "HOLD", "STATE"], rows));
    let counts = [
        ("new failures", status.new_failures, Some(tolerate.new_failures)),
        ("writes", status.writes, tolerate.writes),
        ("deletes", status.deletes, tolerate.deletes),
    ];
    let counts = counts.iter().filter_map(|(what, count, limit)| Some(format!("{what} {count} of {}", (*limit)?)));
    out += &format!("\nCounted against the tolerances: {}\n", Vec::from_iter(counts).join(", "));
    for evidence in &status.evidence {
        out += &format!("  {}\n", text::line(&format!("{}: {}", evidence.key, evidence.message)));
    }
    if status.differing > 0 {
        out += &format!("\nKeys that differed in the shadow step: {}\n", status.differing);
    }
    for difference in &status.differences {
        out += &format!("  {}\n", text::line(&difference.key.to_string()));
        out.extend(difference.details.iter().map(|detail| format!("    {}\n", text::line(detail))));
    }
    out
}
