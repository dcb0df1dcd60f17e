//! Begins, advances and ends the rollout in a Plugin's status.

use jiff::Timestamp;

use super::events::Event;
use crate::plugin_objects::{PluginObject, ShardReport, Status};
use crate::rollout::{Difference, Phase, Progress, Release, RolloutReason, RolloutStatus, advance};

/// What this replica knows of a rollout beside its progress.
#[derive(Default)]
pub struct Own {
    /// The version that `spec` names, if that is loaded and waits for a rollout.
    pub candidate: Option<Release>,
    pub differences: Vec<Difference>,
}

/// Updates `status.rollout`, and the version when that completes. `reports` is None unless they cover every shard.
pub fn merge(object: &PluginObject, status: &mut Status, own: &Own, reports: Option<&[ShardReport]>, now: Timestamp) {
    let generation = object.metadata.generation;
    let begin = || {
        let to = own.candidate.clone().filter(|_| object.rolled_back().is_none())?;
        let [version, image, digest] = [&object.status.version, &object.status.image, &object.status.digest]
            .map(|field| field.clone().unwrap_or_default());
        Some(RolloutStatus::begin(Release { version, image, digest }, to, generation, now))
    };
    let spec = object.rollout_spec().and_then(Result::ok);
    let Some(mut rollout) = object.active_rollout().cloned().or_else(|| spec.as_ref().and_then(|_| begin())) else {
        status.rollout = ended(object, status);
        return;
    };
    if let Some((spec, wanted)) = spec.zip(object.wanted_image().ok()) {
        // It goes no further while `spec` may mean another version.
        let reports = reports.filter(|_| wanted.digest.is_some());
        let progress: Option<Vec<&Progress>> =
            reports.and_then(|all| all.iter().map(|it| it.rollout.as_ref()).collect());
        if wanted.digest.is_some() {
            rollout.to.image = wanted.to_string();
        }
        rollout.add_differences(&own.differences);
        advance(&mut rollout, &spec, &object.metadata.annotations, progress.as_deref(), generation, now);
    }
    if rollout.phase == Phase::Complete {
        let Release { version, image, digest } = rollout.to.clone();
        (status.version, status.image, status.digest) = (Some(version), Some(image), Some(digest));
        status.image_generation = Some(generation);
    }
    status.rollout = Some(rollout);
}

/// The last rollout, for as long as it is about what `spec` names.
fn ended(object: &PluginObject, status: &Status) -> Option<RolloutStatus> {
    let mut rollout = status.rollout.clone().filter(|_| object.spec.rollout.is_some())?;
    let wanted = object.wanted_digest()?;
    let runs_wanted = status.digest == Some(wanted.to_string());
    if runs_wanted && rollout.from.digest == wanted.to_string() {
        if rollout.phase != Phase::RolledBack || rollout.is_fault() {
            let message = format!("`spec.image` names version {} again", rollout.from.version);
            rollout.roll_back(RolloutReason::Undone, message, object.metadata.generation);
        }
        return Some(rollout);
    }
    let is_complete = rollout.phase == Phase::Complete && runs_wanted && rollout.to.digest == wanted.to_string();
    (is_complete || object.is_undoing_to(&wanted) || object.rolled_back().is_some()).then_some(rollout)
}

/// The Event for a rollout that has reached a step, a pause or its end. A rollback has the Event of `Ready`.
pub fn event(object: &PluginObject, new: &Status) -> Option<Event> {
    let place = |rollout: &RolloutStatus| (rollout.attempt, rollout.step, rollout.phase);
    let rollout = new.rollout.as_ref().filter(|new| object.status.rollout.as_ref().map(place) != Some(place(new)))?;
    let (spec, version) = (object.rollout_spec()?.ok()?, &rollout.to.version);
    let step = format!("version {version} is at step {} of {}", rollout.step, spec.steps.len());
    let (reason, message) = match rollout.phase {
        Phase::Progressing => ("RolloutStep", format!("{step}: {}", spec.step(rollout.step).kind)),
        Phase::Paused => ("RolloutPaused", format!("{step}: {}", rollout.message)),
        Phase::Complete => ("RolloutComplete", rollout.message.clone()),
        Phase::RolledBack => return None,
    };
    Some(Event { is_warning: false, reason: reason.into(), message })
}

/// Removes what changes with every key that runs, and so is not worth a write at once.
pub fn remove_counts(status: &mut Status) {
    if let Some(rollout) = &mut status.rollout {
        (rollout.keys, rollout.differing, rollout.message) = Default::default();
    }
    for progress in status.shards.iter_mut().flatten().filter_map(|report| report.rollout.as_mut()) {
        (progress.keys.selected, progress.keys.done, progress.differing) = (progress.keys.selected.min(1), 0, 0);
        [&mut progress.pending, &mut progress.unreachable].into_iter().flatten().for_each(String::clear);
    }
}
