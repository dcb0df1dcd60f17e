//! A reconcile in which nothing changes: writes are dry runs, and the key reads what they would have made.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::Run;
use super::door::Target;
use super::write::effect_of;
use super::write_body::Write;
use crate::api::{Object, ObjectName, Selection};
use crate::cache::Effect;
use crate::fault::{Answer, Fault};

/// Others, such as `proxy` and `exec`, do their work whatever `dryRun` says.
const CHECKABLE_SUBRESOURCES: [&str; 4] = ["", "status", "scale", "eviction"];

/// Something that the reconcile would do.
pub struct Planned {
    pub action: String,
    pub forecast: Forecast,
    /// The object before and after, where there is one.
    pub versions: [Option<Value>; 2],
}

pub enum Forecast {
    /// The server accepted it as a dry run.
    Checked,
    /// With the reason. The result is a guess.
    Unchecked(&'static str),
    Refused(Fault),
    /// It has no dry run.
    NotRun,
    /// A read that needs a program to run, so that what follows from it is unknown.
    NotRead,
}

/// By cluster and kind. None stands for a deleted object.
type Pretended = BTreeMap<(Arc<str>, String), BTreeMap<ObjectName, Option<Arc<Object>>>>;

#[derive(Default)]
pub struct Rehearsal {
    pub planned: Vec<Planned>,
    pretended: Pretended,
}

fn kind_of(target: &Target) -> (Arc<str>, String) {
    (target.cluster.name.clone(), target.resource.to_string())
}

impl Rehearsal {
    pub(super) fn leave_out(&mut self, action: String, forecast: Forecast) {
        self.planned.push(Planned { action, forecast, versions: [None, None] });
    }

    /// None unless an earlier write would have changed the object.
    pub(super) fn get(&self, target: &Target, name: &ObjectName) -> Option<Option<Arc<Object>>> {
        self.pretended.get(&kind_of(target))?.get(name).cloned()
    }

    pub(super) fn list(
        &self,
        target: &Target,
        namespace: &str,
        selection: &Selection,
        real: Vec<Arc<Object>>,
    ) -> Vec<Arc<Object>> {
        let mut all: BTreeMap<_, _> = real.into_iter().map(|object| (object.name.clone(), Some(object))).collect();
        all.extend(self.pretended.get(&kind_of(target)).cloned().unwrap_or_default());
        let is_selected = |object: &Arc<Object>| {
            (namespace.is_empty() || object.name.namespace() == namespace) && selection.matches(object)
        };
        all.into_values().flatten().filter(is_selected).collect()
    }

    /// Whether the server missed something that an earlier write would have made.
    fn explains(&self, target: &Target, name: &ObjectName, fault: &Fault) -> bool {
        let kinds = self.pretended.iter().filter(|((cluster, _), _)| *cluster == target.cluster.name);
        let mut made = kinds.flat_map(|((_, kind), objects)| {
            objects.iter().filter(|(_, object)| object.is_some()).map(move |(name, _)| (&**kind, name.name()))
        });
        made.any(|made| match &*fault.reason {
            "NamespaceNotFound" => made == ("namespaces", name.namespace()),
            Fault::KIND_MISSING => {
                made == ("customresourcedefinitions.apiextensions.k8s.io", &target.resource.to_string())
            }
            // Admission, as when a pod names a service account.
            "Forbidden" => fault.message.contains(&format!("{:?} not found", made.1)),
            _ => false,
        })
    }
}

/// Without what changes in every write.
fn substance(object: Option<&Arc<Object>>) -> Option<Value> {
    let mut value: Value = object?.decode().ok()?;
    let metadata = value["metadata"].as_object_mut()?;
    metadata.retain(|name, _| !matches!(&**name, "resourceVersion" | "generation" | "uid" | "creationTimestamp"));
    Some(value)
}

impl Run {
    pub(super) async fn rehearse(&mut self, target: &Target, name: &ObjectName, write: &Write) -> Answer<String> {
        let mut rehearsal = self.rehearsal.take().unwrap_or_default();
        let answer = self.try_out(&mut rehearsal, target, name, write).await;
        self.rehearsal = Some(rehearsal);
        answer
    }

    async fn try_out(
        &mut self,
        rehearsal: &mut Rehearsal,
        target: &Target,
        name: &ObjectName,
        write: &Write,
    ) -> Answer<String> {
        let (subresource, earlier, dry) =
            (&*write.options.subresource, rehearsal.get(target, name), write.clone().into_dry_run());
        let is_checkable = CHECKABLE_SUBRESOURCES.contains(&subresource);
        // A review has no name, and changes nothing.
        if is_checkable && (write.options.dry_run || name.name().is_empty()) {
            return Ok(self.send(target, name, &dry).await?.into_json());
        }
        let before = match earlier.clone() {
            Some(pretended) => pretended,
            None => self
                .fetch(&target.cluster, &target.resource, name, None)
                .await
                .or_else(|fault| if fault.reason == Fault::KIND_MISSING { Ok(None) } else { Err(fault) })?,
        };
        let (forecast, done) = match earlier {
            _ if !is_checkable => (Forecast::Unchecked("this subresource has no dry run"), None),
            Some(_) => (Forecast::Unchecked("it depends on an earlier write to this object"), None),
            None => match self.send(target, name, &dry).await {
                Ok(done) => (Forecast::Checked, Some(done)),
                Err(fault) if rehearsal.explains(target, name, &fault) => {
                    (Forecast::Unchecked("it needs something that an earlier write would create"), None)
                }
                Err(fault) => (Forecast::Refused(fault), None),
            },
        };
        let is_of_the_object = matches!(subresource, "" | "status");
        let after = match (&forecast, done.as_ref().map(|done| effect_of(&dry, done))) {
            (Forecast::Refused(_), _) => before.clone(),
            _ if !is_of_the_object => before.clone(),
            (_, Some(Effect::Written(object))) => Some(object),
            (_, Some(_)) => None,
            (_, None) => guess(target, name, write, before.as_deref()),
        };
        let versions = [before.as_ref(), after.as_ref()].map(substance);
        let is_change = versions[0] != versions[1];
        let answer = match (&forecast, done) {
            (Forecast::Refused(fault), _) => Err(fault.clone()),
            (_, Some(done)) => Ok(done.into_json()),
            (_, None) => Ok(after.as_ref().map_or("{}".into(), |object| object.json().into())),
        };
        if is_change {
            rehearsal.pretended.entry(kind_of(target)).or_default().insert(name.clone(), after);
        }
        if is_change || !is_of_the_object || !matches!(forecast, Forecast::Checked) {
            let part = if subresource.is_empty() { String::new() } else { format!(" ({subresource})") };
            let action = format!("{} {} {name} on {:?}{part}", write.verb.name(), target.resource, target.cluster);
            let versions = if is_of_the_object { versions } else { [None, write.guess_result(None)] };
            rehearsal.planned.push(Planned { action, forecast, versions });
        }
        answer
    }
}

fn guess(target: &Target, name: &ObjectName, write: &Write, before: Option<&Object>) -> Option<Arc<Object>> {
    let mut after = write.guess_result(before.and_then(|object| object.decode().ok()))?;
    let namespace = Some(name.namespace()).filter(|namespace| !namespace.is_empty());
    crate::api::json::merge(
        &mut after,
        &serde_json::json!({"metadata": {"name": name.name(), "namespace": namespace}}),
    );
    let kind = before.map(Object::kind).unwrap_or_default();
    Object::parse(&after.to_string(), target.resource.api_version(), &kind).ok().map(Arc::new)
}
