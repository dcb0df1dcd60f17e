//! The hub's side: one parent and its one copy.

use oarlock_chaos_common::{
    COPY_LABEL, Chaos, FINALIZER, FINALIZERS, HUB_ANNOTATION, Maker, PARENT_ANNOTATION, REMOTE_CLUSTER, Record, Stage,
    hub_identity, is_copy_of, maker, wanted_cluster,
};
use oarlock_sdk::prelude::*;

const PAUSE: &str = "experiment.chaos-mesh.org/pause";
const CLEAN_FINALIZER: &str = "chaos-mesh.chaos-mesh.org/cleanFinalizer";
/// A refusal that is not recorded looks like doubt for good, so losing a race must not end the attempt.
const REFUSAL_ATTEMPTS: usize = 10;

/// A parent, and the place where its copy belongs.
struct Pair {
    parent: Chaos,
    record: Option<Record>,
    cluster: String,
    /// The URL of the member's API server. None if there is no such member.
    server: Option<String>,
    hub: String,
    parents: Api<Chaos>,
    copies: Api<Chaos>,
    remote_clusters: Api<Object>,
}

pub fn reconcile(cx: &Context, kind: Type, parent: Chaos, is_selected: bool) -> Result<()> {
    let record = Record::of(&parent);
    // Once a copy may exist, the record says where, even if the spec has changed since.
    let cluster = record.as_ref().map_or(wanted_cluster(&parent), |record| &record.cluster).to_owned();
    let pair = Pair {
        hub: hub_identity(cx)?,
        server: member_server(cx, &cluster)?,
        parents: cx.hub().api_of(kind).namespace(parent.namespace()),
        copies: cx.cluster(&cluster).api_of(kind).namespace(parent.namespace()),
        remote_clusters: cx.hub().api_of(REMOTE_CLUSTER).fields(&["metadata.deletionTimestamp"]),
        parent,
        record,
        cluster,
    };
    let result = if pair.parent.is_deleting() || !is_selected { pair.wind_down() } else { pair.keep_up() };
    result.inspect_err(|error| {
        if !error.is_momentary() {
            pair.tell(&Event::warning(error.reason(), error));
        }
    })
}

fn member_server(cx: &Context, cluster: &str) -> Result<Option<String>> {
    match cx.member(cluster) {
        // No member can have such a name.
        Err(error) if error.class() == ErrorClass::Invalid => Ok(None),
        member => Ok(member?.map(|member| member.server)),
    }
}

impl Pair {
    /// Whatever has the copy's name. Anything but our copy is confirmed live, because it leads to a decision.
    fn find(&self) -> Result<Option<Chaos>> {
        let (name, cluster) = (self.parent.name(), &self.cluster);
        let server = self
            .server
            .as_ref()
            .ok_or_else(|| stuck("ClusterUnknown", format!("no RemoteCluster named {cluster} is connected")))?;
        // A member that has lost the kind's CRD has lost the copy with it.
        let read = |copies: &Api<Chaos>| match copies.get(name) {
            Err(error) if error.reason() == "KindMissing" && self.record.is_some() => Ok(None),
            found => found,
        };
        let found = match read(&self.copies)? {
            Some(found) if self.owns(&found) => Some(found),
            _ => read(&self.copies.live())?,
        };
        let moved_from =
            self.record.as_ref().map(|record| &record.server).filter(|was| !was.is_empty() && *was != server);
        match moved_from {
            Some(was) if !found.as_ref().is_some_and(|found| self.owns(found)) => Err(stuck(
                "ClusterChanged",
                format!("the copy is on {was}, but {cluster} now points to {server}: point it back"),
            )),
            _ => Ok(found),
        }
    }

    fn write_record(&self, parent: &mut Chaos, stage: Stage, copy_uid: &str) {
        let (server, copy_uid) = (self.server.clone().unwrap_or_default(), copy_uid.into());
        Record { server, copy_uid, ..Record::new(parent, &self.cluster, stage) }.write_to(parent);
    }

    fn owns(&self, experiment: &Chaos) -> bool {
        is_copy_of(experiment, &self.parent, &self.hub)
    }

    fn keep_up(&self) -> Result<()> {
        let (found, cluster) = (self.find()?, &self.cluster);
        let stage = self.record.as_ref().map(|record| record.stage);
        let is_recorded = |found: &Chaos| self.record.as_ref().is_some_and(|record| record.copy_uid == found.uid());
        match (found, stage) {
            (Some(copy), _) if self.owns(&copy) => self.sync(&self.parent, &copy),
            (found, Some(Stage::Created)) if !found.as_ref().is_some_and(is_recorded) => self.end("its copy is gone"),
            (_, Some(Stage::Creating))
                if self.remote_clusters.get(cluster)?.is_some_and(|remote| remote.is_deleting()) =>
            {
                self.end("its RemoteCluster is being deleted")
            }
            // An earlier parent's copy. It is deleted as an orphan, and that wakes this key.
            (Some(found), None) if matches!(maker(&found, &self.hub), Maker::ThisHub(_)) => Ok(()),
            (Some(_), _) => Err(stuck(
                "NameTaken",
                format!("an experiment of this name on {cluster} is not this one's copy, and is left alone"),
            )),
            (None, Some(_)) => Err(stuck(
                "InjectionInDoubt",
                format!(
                    "a copy may have been created on {cluster}, but none is there. It is not created again: recreate this object to run it"
                ),
            )),
            (None, None) => self.inject(),
        }
    }

    /// Creates the copy at most once: the intent is on the parent before the request leaves.
    fn inject(&self) -> Result<()> {
        self.check_remote_cluster(&self.remote_clusters)?;
        let mut spec = self.parent.spec.clone();
        spec.as_object_mut().and_then(|spec| spec.remove("remoteCluster"));
        let mut copy = Chaos { spec, ..Chaos::default() };
        copy.metadata.name = Some(self.parent.name().into());
        copy.set_label(COPY_LABEL.0, COPY_LABEL.1);
        self.mark(&mut copy, &self.parent);
        let refused = |error: Error| error.context(format_args!("cannot create the copy on {}", self.cluster));
        // This finds a missing namespace or webhook while there is no intent to take back.
        self.copies.dry_run().create(&copy).map_err(refused)?;

        let intended = self.parents.update(&self.parent, |parent| {
            parent.add_finalizer(FINALIZER);
            self.write_record(parent, Stage::Creating, "");
            // What a parent made from exported YAML says of an earlier run.
            if parent.status.is_object() {
                parent.status = json!({"experiment": {}});
            }
        });
        let parent = match intended {
            // The intent may have landed, and no create follows it.
            Err(error) if error.class() == ErrorClass::OutcomeUnknown => return self.record_refusal().and(Err(error)),
            intended => intended?,
        };
        // After the intent, so that a RemoteCluster's deletion either is seen here or sees the intent.
        match self.check_remote_cluster(&self.remote_clusters.live()).and_then(|()| self.copies.create(&copy)) {
            Ok(copy) => self.sync(&parent, &copy),
            Err(error) if error.class() == ErrorClass::OutcomeUnknown => Err(refused(error)),
            Err(error) => self.record_refusal().and(Err(refused(error))),
        }
    }

    fn check_remote_cluster(&self, remote_clusters: &Api<Object>) -> Result<()> {
        match remote_clusters.get(&self.cluster)? {
            Some(remote) if !remote.is_deleting() => Ok(()),
            _ => Err(stuck(
                "RemoteClusterMissing",
                format!("the RemoteCluster {} does not exist or is being deleted", self.cluster),
            )),
        }
    }

    fn record_refusal(&self) -> Result<()> {
        for _ in 0..REFUSAL_ATTEMPTS {
            let Some(parent) = self.latest_parent(&self.parents.live())? else { return Ok(()) };
            match self.parents.update(&parent, |parent| self.write_record(parent, Stage::Refused, "")) {
                Err(error) if matches!(error.class(), ErrorClass::Conflict | ErrorClass::OutcomeUnknown) => {}
                other => return other.map(drop),
            }
        }
        Err(Error::retry("cannot record that no copy was created"))
    }

    fn latest_parent(&self, parents: &Api<Chaos>) -> Result<Option<Chaos>> {
        Ok(parents.get(self.parent.name())?.filter(|latest| latest.uid() == self.parent.uid()))
    }

    /// Mirrors the status up and the annotations down.
    fn sync(&self, parent: &Chaos, copy: &Chaos) -> Result<()> {
        let parent = self.parents.update(parent, |parent| {
            if !parent.is_deleting() {
                parent.add_finalizer(FINALIZER);
            }
            // The stock controller passed no pause on, so people paused the copy. Resuming would inject again.
            if copy.annotation(PAUSE) == Some("true") && maker(copy, &self.hub) == Maker::Stock {
                parent.set_annotation(PAUSE, "true");
            }
            self.write_record(parent, Stage::Created, copy.uid());
            mirror_status(&mut parent.status, &copy.status);
        })?;
        self.copies.update(copy, |copy| self.mark(copy, &parent)).map(drop)
    }

    fn mark(&self, copy: &mut Chaos, parent: &Chaos) {
        copy.set_annotation(HUB_ANNOTATION, &self.hub);
        copy.set_annotation(PARENT_ANNOTATION, parent.uid());
        for key in [PAUSE, CLEAN_FINALIZER] {
            match parent.annotation(key) {
                Some(value) => copy.set_annotation(key, value),
                None => copy.remove_annotation(key),
            }
        }
    }

    fn end(&self, cause: &str) -> Result<()> {
        self.tell(&Event::normal(
            "Ended",
            format_args!("deleting this experiment on {}, because {cause}", self.cluster),
        ));
        self.parents.delete(&self.parent)
    }

    /// Deletes the copy, and releases the parent once the member has recovered the fault.
    fn wind_down(&self) -> Result<()> {
        let is_forced = self.parent.annotation(CLEAN_FINALIZER) == Some("forced");
        match self.remove_copy() {
            Ok(is_gone) if !is_gone && !is_forced => return Ok(()),
            Ok(_) => {}
            // If a copy is there after all, it goes as an orphan when the member is back.
            Err(error) if (self.record.is_none() || is_forced) && !error.is_momentary() => {}
            Err(error) => {
                let remedy = format!("to give up, annotate {CLEAN_FINALIZER}=forced");
                return Err(error.context(format_args!("waiting to remove the copy on {} ({remedy})", self.cluster)));
            }
        }
        let Some(parent) = self.latest_parent(&self.parents)? else { return Ok(()) };
        self.parents
            .update(&parent, |parent| FINALIZERS.into_iter().for_each(|held| parent.remove_finalizer(held)))
            .map(drop)
    }

    /// Returns whether it is gone.
    fn remove_copy(&self) -> Result<bool> {
        let Some(copy) = self.find()?.filter(|found| self.owns(found)) else { return Ok(true) };
        // A member's webhook that is down blocks these updates, but not the deletion.
        let synced = self.sync(&self.parent, &copy);
        if !copy.is_deleting() {
            self.copies.delete(&copy)?;
        }
        synced.map(|()| false)
    }

    /// An Event that cannot be written must not hide the error that it reports.
    fn tell(&self, event: &Event) {
        let _ = self.parents.emit(&self.parent, event);
    }
}

/// A problem that lasts until an object that was read changes.
fn stuck(reason: &str, message: String) -> Error {
    Error::new(ErrorClass::Failed, reason, message).into_terminal()
}

fn mirror_status(parent: &mut Value, copy: &Value) {
    if !copy.is_object() {
        return;
    }
    // The member's controller writes its conditions in any order.
    let sorted = |status: &Value| {
        let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
        conditions.sort_by(|a, b| a["type"].as_str().cmp(&b["type"].as_str()));
        conditions
    };
    if sorted(parent) != sorted(copy) {
        parent["conditions"] = copy["conditions"].clone();
    }
    // The CRD requires this field whenever there is a status.
    parent["experiment"] = if copy["experiment"].is_object() { copy["experiment"].clone() } else { json!({}) };
}
