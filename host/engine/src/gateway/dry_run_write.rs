//! Tries a write out with the server's dry run, or guesses its result where the server cannot be asked.

use std::sync::Arc;

use oarlock_common::{ErrorClass, Reason, Result};
use oarlock_kube::api::{Object, ObjectName, parse_value};
use oarlock_kube::cache::WriteEffect;
use oarlock_sandbox::{Collection, Reply, Verb};
use serde_json::{Value, json};

use super::authorize::Target;
use super::client::KeyClient;
use super::dry_run::DryRun;
use super::planned_change::{DryRunResult, Effect, PlannedChange};
use super::write_body::Write;

/// Others, such as `proxy` and `exec`, do their work whatever `dryRun` says.
const CHECKABLE_SUBRESOURCES: [&str; 4] = ["", "status", "scale", "eviction"];
/// How often a dry run is repeated because somebody else changes the object meanwhile.
const MAX_RACES: usize = 3;

/// A write that has been tried out.
pub struct Tried {
    /// What the plugin would have got.
    pub reply: Reply,
    /// That of the object which it would have changed, if there is one and that is known.
    pub version_before: Option<u64>,
}

pub fn effect_of(write: &Write) -> Effect {
    if write.verb == Verb::Delete || write.options.subresource == "eviction" { Effect::Delete } else { Effect::Write }
}

/// The subject of a write to a subresource that has no dry run. None for any other write.
pub fn unchecked_subject(target: &Target, name: &ObjectName, write: &Write) -> Option<String> {
    (!CHECKABLE_SUBRESOURCES.contains(&&*write.options.subresource)).then(|| subject(target, name, write, false))
}

fn subject(target: &Target, name: &ObjectName, write: &Write, is_creation: bool) -> String {
    let what = match effect_of(write) {
        Effect::Delete => format!("delete {name}"),
        _ if !write.is_of_the_object() => format!("{} {name}", write.options.subresource),
        // Its name may be random, and so counts as one of its fields.
        _ if is_creation => format!("create {}", name.namespace()),
        _ => format!("change {name}"),
    };
    format!("{} {} {what}", target.cluster.name, target.resource)
}

impl KeyClient {
    fn is_in_rollout(&self) -> bool {
        self.is_for_comparing || self.guard.is_some()
    }

    /// The object as the server has it. The outer option is None in a rollout whose plugin may not read it.
    pub(super) async fn object_for_dry_run(
        &mut self,
        target: &Target,
        at: &Collection,
        name: &ObjectName,
    ) -> Result<Option<Option<Arc<Object>>>> {
        if self.is_in_rollout() && !self.may_read(at, name) {
            return Ok(None);
        }
        match self.get_live(&target.cluster, &target.resource, name, None).await {
            Err(error) if error.reason == Reason::KindMissing => Ok(Some(None)),
            Err(error) if error.class == ErrorClass::Denied && self.is_in_rollout() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Adds a write to the dry run.
    pub(super) async fn try_out(
        &mut self,
        dry_run: &mut DryRun,
        target: &Target,
        at: &Collection,
        name: &ObjectName,
        write: &Write,
    ) -> Result<Tried> {
        let subresource = &*write.options.subresource;
        let dry_write = write.clone().into_dry_run();
        let unchecked = unchecked_subject(target, name, write);
        if let Some(reply) = unchecked.as_ref().and_then(|subject| dry_run.responses.lock().take(subject, &[])) {
            return Ok(Tried { reply, version_before: None });
        }
        if self.is_in_rollout() {
            let rate = ("writesPerSecond", self.config().limits.writes_per_second);
            self.wait_for_rate(&self.account.dry_runs, rate, "a rollout's dry runs are being delayed").await?;
        }
        if unchecked.is_none() && write.stores_nothing() {
            let reply = Reply::Json(self.send(target, name, &dry_write).await?.into_json().into());
            return Ok(Tried { reply, version_before: None });
        }

        let mut races = 0;
        let (known_before, result, response) = loop {
            let simulated = dry_run.get(target, name);
            let follows_earlier_write = simulated.is_some();
            let before =
                if follows_earlier_write { simulated } else { self.object_for_dry_run(target, at, name).await? };
            let (result, response) = if unchecked.is_some() {
                (DryRunResult::Unchecked("this subresource has no dry run"), None)
            } else if follows_earlier_write {
                (DryRunResult::Unchecked("it depends on an earlier write to this object"), None)
            } else {
                match self.send(target, name, &dry_write).await {
                    Ok(response) => (DryRunResult::Checked, Some(response)),
                    Err(error) if dry_run.would_have_prevented(target, name, &error) => {
                        (DryRunResult::Unchecked("it needs something that an earlier write would create"), None)
                    }
                    Err(error) => (DryRunResult::Refused(error), None),
                }
            };
            // A dry run keeps the version that it started from. Another one means that the difference is not all its own.
            let started_from = response.as_ref().and_then(|response| response.object.as_ref()).map(|it| it.version);
            let read = before.as_ref().map(|before| before.as_ref().map_or(0, |object| object.version));
            races += 1;
            if started_from.zip(read).is_none_or(|(started_from, read)| started_from == read) || races > MAX_RACES {
                break (before, result, response);
            }
        };
        let before = known_before.clone().flatten();
        let after = if matches!(result, DryRunResult::Refused(_)) || !write.is_of_the_object() {
            before.clone()
        } else {
            match response.as_ref().map(|response| response.effect(&dry_write)) {
                Some(WriteEffect::Written(object)) => Some(object),
                Some(WriteEffect::Deleted(_) | WriteEffect::Unknown(_)) => None,
                None => guess(target, name, write, before.as_deref()),
            }
        };
        let reply = match (&result, response) {
            (DryRunResult::Refused(error), _) => Err(error.clone()),
            (_, Some(response)) => Ok(response.into_json()),
            (_, None) => Ok(after.as_ref().map_or("{}".into(), |object| object.json().into())),
        };

        let objects = [before.as_deref(), after.as_deref()];
        let memory_for = |object: &Object| Write::memory_for(object.json().as_bytes(), &self.memory);
        let _reservation = self.memory.reserve(objects.into_iter().flatten().map(memory_for).sum())?;
        let versions = objects.map(for_comparing);
        // An object that is deleted without having been found has come since it was read.
        let is_unknown = known_before.is_none() || (write.verb == Verb::Delete && before.is_none());
        let is_change = versions[0] != versions[1] || (reply.is_ok() && is_unknown);
        let is_creation = write.verb == Verb::Create || (matches!(known_before, Some(None)) && after.is_some());
        let is_guess = matches!(result, DryRunResult::Unchecked(_));
        if is_change {
            dry_run.simulate(target, name, after);
        }
        if is_change || !write.is_of_the_object() || !matches!(result, DryRunResult::Checked) {
            let part = if subresource.is_empty() { String::new() } else { format!(" ({subresource})") };
            dry_run.planned.push(PlannedChange {
                action: format!("{} {} {name} on {:?}{part}", write.verb, target.resource, target.cluster),
                subject: subject(target, name, write, is_creation),
                effect: if reply.is_ok() && (is_change || !write.is_of_the_object() || is_guess) {
                    effect_of(write)
                } else {
                    Effect::Nothing
                },
                result,
                versions: if write.is_of_the_object() { versions } else { [None, write.guess_result(None)] },
                _reservation,
            });
        }
        Ok(Tried { reply: Reply::Json(reply?.into()), version_before: before.map(|object| object.version) })
    }
}

/// An object without the fields that the server changes in every write.
fn for_comparing(object: Option<&Object>) -> Option<Value> {
    let mut value = parse_value(object?.json().as_bytes()).ok()?;
    let metadata = value["metadata"].as_object_mut()?;
    metadata.retain(|name, _| !matches!(&**name, "resourceVersion" | "generation" | "uid" | "creationTimestamp"));
    Some(value)
}

/// Roughly the object that a write would leave, worked out without the server.
fn guess(target: &Target, name: &ObjectName, write: &Write, before: Option<&Object>) -> Option<Arc<Object>> {
    let mut after = write.guess_result(before.and_then(|object| parse_value(object.json().as_bytes()).ok()))?;
    let namespace = Some(name.namespace()).filter(|namespace| !namespace.is_empty());
    json_patch::merge(&mut after, &json!({"metadata": {"name": name.name(), "namespace": namespace}}));
    let kind = before.map(Object::kind).unwrap_or_default();
    Object::parse(&after.to_string(), target.resource.api_version(), &kind).ok().map(Arc::new)
}
