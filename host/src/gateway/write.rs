//! Writes: skipping those that change nothing, and noting the rest for the key's later reads.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use tokio::time::Instant;

use super::door::{Target, Use};
use super::write_body::Write;
use super::{Collection, Run, Verb};
use crate::api::{Object, ObjectName, check_segment, json};
use crate::cache::{Effect, Pending, Status};
use crate::clusters::{Reply, Request};
use crate::fault::{Answer, Class, Fault};
use crate::tracking::{Applied, Version, log_key};

/// The server gives up at the deadline that it is sent, but its storage may commit a little later.
const LATE_LANDING: Duration = Duration::from_secs(30);
const NAME_ATTEMPTS: usize = 8;

/// A write that the server accepted.
pub(super) struct Done {
    reply: String,
    /// None if the reply is not the object itself, as for a Status or a subresource's own kind.
    object: Option<Arc<Object>>,
    is_created: bool,
}

impl Run {
    pub(super) async fn write(
        &mut self,
        verb: Verb,
        at: &Collection,
        name: &str,
        body: &[u8],
        options: &[u8],
    ) -> Answer<Option<Vec<u8>>> {
        let mut write =
            Write::parse(verb, &at.namespace, name.into(), body, json::argument(options, "write options")?)?;
        // Only a review, such as SubjectAccessReview, is created without a name.
        if verb != Verb::Create || !write.options.subresource.is_empty() {
            check_segment(&write.name)?;
        }
        self.term()?;
        let mut attempts = 1;
        loop {
            let used = Use { verbs: write.verbs(), name: &write.name, subresource: &write.options.subresource };
            let target = self.open(at, used)?;
            match self.carry_out(&target, at, &write).await {
                Err(fault)
                    if fault.class == Class::AlreadyExists && write.has_generated_name && attempts < NAME_ATTEMPTS => {}
                answer => return answer.map(|reply| (verb != Verb::Delete).then(|| reply.into_bytes())),
            }
            attempts += 1;
            write.generate_name();
        }
    }

    async fn carry_out(&mut self, target: &Target, at: &Collection, write: &Write) -> Answer<String> {
        let name = &ObjectName::new(&at.namespace, &write.name);
        if self.rehearsal.is_some() {
            return self.rehearse(target, name, write).await;
        }
        if write.options.dry_run || name.name().is_empty() {
            self.pace(write.verb).await?;
            return Ok(self.send(target, name, write).await?.into_json());
        }
        let (grant, is_apply) = (self.terms().grant.clone(), write.verb == Verb::Apply);
        let before = match write.verb {
            Verb::Apply => match self.get_cached(target, name, None).await {
                Err(fault) if fault.class == Class::Exhausted => return Err(fault),
                // If the watch cannot answer, the apply goes ahead, and the key wakes when it can.
                found => found.ok().flatten(),
            },
            // A skipped write is answered from the cache, so it must be an object that the plugin may read.
            Verb::Update | Verb::Patch if self.may_get(at, name.name()) => self.peek(target, name),
            _ => None,
        };
        // Other subresources have a kind of their own.
        let before = before.filter(|_| matches!(write.options.subresource.as_str(), "" | "status"));
        self.check_grant_is_still(&grant)?;
        let applied_key =
            || (target.cluster.id, format!("{}/{}", target.resource, write.options.subresource), name.clone());
        let last_apply = || {
            let remembered =
                || self.services.tracker.with_notes(&self.key, |notes| notes.applies.get(&applied_key()).cloned());
            self.trace.applies.get(&applied_key()).cloned().or_else(remembered)
        };
        let done = match before.clone().filter(|current| changes_nothing(write, current, last_apply)) {
            Some(current) => {
                self.trace.skipped_write = true;
                Done { reply: String::new(), object: Some(current), is_created: false }
            }
            None => {
                self.pace(write.verb).await?;
                self.send_recorded(target, name, write, before.as_deref()).await?
            }
        };
        if let Some(object) = done.object.as_ref().filter(|_| is_apply) {
            let applied = Applied { body_hash: write.fingerprint(), uid: object.uid().into(), version: object.version };
            self.trace.applies.insert(applied_key(), applied);
        }
        Ok(done.into_json())
    }

    /// The object as the key would read it from a watch that is already running.
    fn peek(&self, target: &Target, name: &ObjectName) -> Option<Arc<Object>> {
        let Target { cluster, resource, .. } = target;
        let pending =
            self.services.tracker.with_notes(&self.key, |notes| notes.ledger.get(cluster.id, resource, name).cloned());
        self.services.cache.stores_of(cluster.id, resource).iter().find_map(|store| {
            let contents = (store.resource == *resource && store.scope.covers(name)).then(|| store.read())?;
            match &pending {
                _ if contents.status != Status::Synced => None,
                Some(pending) if pending.needs_server(resource, &contents) => None,
                Some(pending) => pending.view(name, &contents),
                None => contents.get(name).cloned(),
            }
        })
    }

    /// Waits for the account's write rate. Deletes beyond their rate are refused instead.
    pub(super) async fn pace(&self, verb: Verb) -> Answer<()> {
        let (account, terms, second) = (&self.account, self.terms(), Duration::from_secs(1));
        let (deletes, rate) = (terms.limits.deletes_per_minute, terms.limits.writes_per_second);
        self.term()?;
        if verb == Verb::Delete && account.deletes.take(1, deletes, second * 60).is_err() {
            return Err(Fault::exhausted("deletesPerMinute", deletes));
        }
        while let Err(wait) = account.writes.take(1, rate, second) {
            let limit = Fault::exhausted("writesPerSecond", rate);
            if rate == 0 {
                return Err(limit);
            }
            if account.writes.is_notice_due() {
                log_key!(warn, self.key, error = limit.message, "writes are being delayed");
            }
            tokio::time::sleep(wait).await;
        }
        self.term().and_then(|_| self.check_grant_is_still(&terms.grant))
    }

    fn check_grant_is_still(&self, grant: &Arc<crate::grant::Grant>) -> Answer<()> {
        if self.terms().grant == *grant {
            Ok(())
        } else {
            Err(Fault::not_granted("the plugin's grant changed while its write waited"))
        }
    }

    async fn send_recorded(
        &mut self,
        target: &Target,
        name: &ObjectName,
        write: &Write,
        before: Option<&Object>,
    ) -> Answer<Done> {
        let (Target { cluster, resource, .. }, tracker) = (target, self.services.tracker.clone());
        // Noted first, because the reconcile may be stopped while it waits for the reply.
        let unknown = Effect::Unknown(Instant::now() + self.request_timeout() + LATE_LANDING);
        let earlier = tracker.with_notes(&self.key, |notes| {
            notes.begin_write(cluster.id, name);
            let in_doubt = Pending::new(unknown.clone(), resource, notes.ledger.get(cluster.id, resource, name));
            notes.ledger.set(cluster.id, resource, name, Some(in_doubt))
        });
        let answer = self.send(target, name, write).await;

        let (mut quiet, mut made) = (None, None);
        let entry = match &answer {
            Err(fault) if fault.class == Class::OutcomeUnknown => {
                Some(Pending::new(unknown, resource, earlier.as_ref()))
            }
            Err(_) => earlier,
            Ok(done) => {
                let effect = effect_of(write, done);
                let number = if let Effect::Written(object) = &effect { object.version } else { 0 };
                // A write that changed nothing keeps the version, which may be another writer's.
                let is_change =
                    number == 0 || Some(number) != write.precondition().or(before.map(|object| object.version));
                made = is_change.then(|| Version { cluster: cluster.id, name: name.clone(), number });
                quiet = made
                    .clone()
                    .filter(|_| write.verb != Verb::Delete && (done.is_created || write.precondition().is_some()));
                Some(Pending::new(effect, resource, earlier.as_ref()))
            }
        };
        if let Some(made) = made {
            let chain =
                tracker.loops.lock().note(&self.key, &self.causes, made, write.verb.name(), write.fingerprint());
            if chain.depth > self.trace.chain.depth {
                self.trace.chain = chain;
            }
        }
        tracker.end_write(&self.key, quiet, |ledger| drop(ledger.set(cluster.id, resource, name, entry)));
        answer
    }

    pub(super) async fn send(&mut self, target: &Target, name: &ObjectName, write: &Write) -> Answer<Done> {
        let (Target { cluster, resource, .. }, subresource) = (target, &write.options.subresource);
        let (request, timeout) = (self.signed(write.request(resource, name.namespace())?), self.request_timeout());
        let sending = async {
            let served = cluster.served(resource).await?;
            served.check_namespace(name.namespace(), false)?;
            // The server would answer as if the object were missing.
            if !subresource.is_empty() && !served.subresources.contains(subresource) {
                cluster.doubt_discovery();
                return Err(Fault::invalid(format!(
                    "{} has no subresource `{subresource}`: write to the object itself",
                    served.kind
                )));
            }
            Ok((cluster.send(&request, Some(resource), timeout).await?, served))
        };
        let (Reply { status, body }, served) = self.waiting_for_kind(cluster, resource, sending).await?;
        self.wake_those_turned_away(cluster);
        // Neither a dry run nor a review stores anything.
        if !write.options.dry_run && !name.name().is_empty() {
            self.services.metrics.count_write(self.key.plugin(), write.verb.name());
        }
        let object = Object::parse(&body, resource.api_version(), &served.kind).ok();
        let object = object.filter(|object| object.name == *name && object.kind() == served.kind).map(Arc::new);
        Ok(Done { reply: body, object, is_created: status == StatusCode::CREATED })
    }

    /// Adds the plugin's field manager, its tenant's identity and the deadline.
    pub(super) fn signed(&self, request: Request) -> Request {
        let route = request.route.with("fieldManager", self.plugin.field_manager());
        let route = route.with("timeout", format!("{}ms", self.request_timeout().as_millis()));
        Request { route, user: self.terms().user.clone(), ..request }
    }
}

impl Done {
    pub(super) fn into_json(self) -> String {
        self.object.map_or(self.reply, |object| object.json().into())
    }
}

/// Whether the server would certainly leave the object as it is.
fn changes_nothing(write: &Write, current: &Object, last_apply: impl FnOnce() -> Option<Applied>) -> bool {
    let is_contained = || write.is_contained_in(current);
    if write.precondition().is_some_and(|version| version != current.version) {
        return false;
    }
    if write.verb != Verb::Apply {
        return write.precondition().is_some() && is_contained();
    }
    // A first apply claims fields, and one with a new body may give some up, even if no value changes.
    last_apply().is_some_and(|last| {
        last.body_hash == write.fingerprint()
            && last.uid == current.uid()
            && (last.version == current.version || is_contained())
    })
}

pub(super) fn effect_of(write: &Write, done: &Done) -> Effect {
    let ask_the_server = Effect::Unknown(Instant::now());
    match &done.object {
        // When the last finalizer goes, the reply shows the object as it was, although it is deleted.
        Some(object) if (object.is_deleting() || write.verb == Verb::Delete) && object.finalizers().is_empty() => {
            ask_the_server
        }
        Some(object) => Effect::Written(object.clone()),
        None if write.verb == Verb::Delete => {
            let status: Value = serde_json::from_str(&done.reply).unwrap_or_default();
            let uid = status["details"]["uid"].as_str().or(write.options.uid.as_deref());
            uid.map_or(ask_the_server, |uid| Effect::Deleted(uid.into()))
        }
        None => ask_the_server,
    }
}
