//! What this replica has to say of one Plugin object.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use oarlock_common::{ClusterName, Reason, shorten};
use oarlock_kube::cache::WatchStatus;

use super::missing_rbac::Finding;
use super::summary::{MAX_KEYS, MAX_WATCHES, State, first};
use crate::plugin_objects::{Failing, FailingKey, FailingWatch, PluginObject, Running};
use crate::plugins::{EntryState, LoadStage};
use crate::rollout::{KeyName, Release, RolloutStatus};
use crate::tracking::{Failure, Key, Source, Tracker};

const MAX_MESSAGE_BYTES: usize = 8192;

/// One plugin's work on this replica.
#[derive(Default)]
pub struct Work {
    pub sources: Vec<Arc<Source>>,
    failures: Vec<(Key, Arc<Failure>)>,
}

impl Work {
    /// By the plugin's ID.
    pub fn of_all(tracker: &Tracker) -> HashMap<Arc<str>, Self> {
        let mut all = HashMap::<_, Self>::new();
        for source in tracker.sources() {
            all.entry(source.revision.plugin.clone()).or_default().sources.push(source);
        }
        for (key, failure) in tracker.failures() {
            all.entry(key.controller.flow.plugin.clone()).or_default().failures.push((key, failure));
        }
        all
    }

    pub fn failing(&self) -> Failing {
        // Only the first are put into words, because there may be a great many.
        let order = self.failures.iter().enumerate().map(|(position, (Key { controller, name }, _))| {
            (controller.flow.cluster.label(), &controller.kind, name, &controller.name, position)
        });
        let keys = first(order, MAX_KEYS).into_iter().flatten().map(|(.., position)| {
            let (key, failure) = &self.failures[position];
            let KeyName { cluster, key, controller } = key.shown();
            FailingKey {
                cluster,
                key,
                controller,
                outcome: failure.outcome.into(),
                reason: failure.reason.as_ref().map(ToString::to_string),
                error: failure.message.clone(),
            }
        });
        let watches = self.watch_failures().map(|(source, reason)| FailingWatch {
            cluster: source.controller.flow.cluster.to_string(),
            kind: source.controller.kind.clone(),
            reason: reason.to_string(),
        });
        Failing { count: self.failures.len() as u32, keys: first(keys, MAX_KEYS), watches: first(watches, MAX_WATCHES) }
    }

    /// The clusters that have forbidden a watch or a key's call.
    pub fn forbidding_clusters(&self) -> BTreeSet<ClusterName> {
        let of_keys = self.failures.iter().filter_map(|(_, failure)| failure.forbidden_on.as_ref());
        let of_watches = self.watch_failures().filter(|(_, reason)| *reason == Reason::Forbidden);
        let of_watches = of_watches.map(|(source, _)| &source.controller.flow.cluster);
        of_keys.chain(of_watches).cloned().collect()
    }

    fn watch_failures(&self) -> impl Iterator<Item = (&Arc<Source>, Reason)> {
        self.sources.iter().filter_map(|source| {
            match source.problem().map_or_else(|| source.watch.status(), WatchStatus::Failed) {
                WatchStatus::Failed(error) if !error.is_momentary() => Some((source, error.reason)),
                _ => None,
            }
        })
    }
}

pub fn running(entry: &EntryState) -> Option<Running> {
    let (revision, image) = entry.running.as_ref().zip(entry.image.as_ref())?;
    Some(Running {
        version: revision.manifest.version.to_string(),
        image: image.reference.to_string(),
        digest: image.reference.digest.as_ref()?.to_string(),
        generation: image.generation,
    })
}

/// The version that `spec` names, if that is loaded for a rollout. None until the old version is loaded too.
pub fn candidate(object: &PluginObject, entry: &EntryState) -> Option<Release> {
    let (revision, image) = entry.candidate.as_ref()?;
    let digest = object.wanted_digest().filter(|wanted| image.reference.digest.as_ref() == Some(wanted))?;
    let is_ready = object.needs_rollout(&digest) && entry.image.as_ref()?.reference.digest == object.stable_digest();
    let (version, image) = (revision.manifest.version.to_string(), image.reference.to_string());
    is_ready.then(|| Release { version, image, digest: digest.to_string() })
}

/// The message for a stage that a load has reached, if that is worth telling.
pub fn describe_stage(stage: LoadStage, image: &str) -> Option<(State, String)> {
    match stage {
        LoadStage::Waiting => None,
        LoadStage::Pulling => Some((State::Pulling, format!("pulling {image}"))),
        LoadStage::Compiling | LoadStage::Starting => Some((State::Compiling, format!("compiling {image}"))),
    }
}

/// The reason and the message of the condition `Ready`.
pub fn state(object: &PluginObject, entry: &EntryState, lacking: &[Finding], warnings: &[&str]) -> (State, String) {
    let image = &object.spec.image;
    let runs_spec = entry
        .image
        .as_ref()
        .is_some_and(|running| object.wanted_image().is_ok_and(|wanted| wanted == running.reference));
    let version = entry.running.as_ref().map(|revision| &revision.manifest.version);
    let meanwhile = version.map(|version| format!("Version {version} still runs. ")).unwrap_or_default();
    let needs_rollout = object.wanted_digest().is_some_and(|wanted| object.needs_rollout(&wanted)) && !runs_spec;
    let mistake = object.rollout_spec().and_then(Result::err);
    let (state, message) = match (&entry.problem, &entry.running) {
        _ if let Some(RolloutStatus { to, step, message, .. }) = object.rolled_back() => {
            let lost = entry.not_restored.as_ref().map(|error| format!(". The old version cannot be loaded: {error}"));
            let again = format!("It is tried again when `spec` changes{}", lost.unwrap_or_default());
            (
                State::RolledBack,
                format!("{meanwhile}Version {} was rolled back at step {step}: {message}\n{again}", to.version),
            )
        }
        _ if let Some(error) = mistake.as_ref().filter(|_| needs_rollout) => {
            (State::Refused, format!("{meanwhile}{image} cannot be rolled out: {error:#}"))
        }
        (Some(problem), ..) => {
            let (state, how) = if problem.is_pull_failure {
                (State::PullFailed, "cannot be pulled")
            } else {
                (State::Refused, "is refused")
            };
            let pinned = object
                .resolved_digest()
                .filter(|_| state == State::Refused)
                .map(|digest| format!("\nIts tag stays resolved to {digest}. After another push, change `spec.image`"));
            (state, format!("{meanwhile}{image} {how}: {}{}", problem.error, pinned.unwrap_or_default()))
        }
        (None, Some(revision)) if runs_spec => {
            let version = &revision.manifest.version;
            let mistake = mistake.map(|error| format!("{error:#}"));
            let warnings =
                revision.manifest.warnings.iter().chain(&mistake).map(String::as_str).chain(warnings.iter().copied());
            let warnings = String::from_iter(warnings.map(|warning| format!(". Warning: {warning}")));
            match lacking.first() {
                _ if revision.config().paused => (State::Paused, format!("version {version} is loaded, and paused")),
                Some(finding) => (State::MissingRbac, format!("version {version} runs, but {}", finding.summary)),
                None => (State::Running, format!("version {version} runs{warnings}")),
            }
        }
        (None, _) if let Some(error) = entry.not_restored.as_ref().filter(|_| needs_rollout) => {
            let remedy = "Without `spec.rollout`, the new version runs at once";
            (State::PullFailed, format!("the version that the rollout starts from cannot be loaded: {error}\n{remedy}"))
        }
        (None, Some(old)) if let Some(new) = candidate(object, entry) => {
            let both = format!("version {} runs, and {} is being rolled out", old.manifest.version, new.version);
            match lacking.first() {
                Some(finding) => (State::MissingRbac, format!("{both}, but {}", finding.summary)),
                None => (State::RollingOut, both),
            }
        }
        _ => {
            let stage = entry.attempt.as_ref().and_then(|attempt| describe_stage(attempt.stage(), image));
            stage.filter(|_| entry.is_pending).unwrap_or_else(|| (State::Pending, format!("waiting to start {image}")))
        }
    };
    (state, shorten(message, MAX_MESSAGE_BYTES))
}
