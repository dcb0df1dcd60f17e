//! `create`, `update`, `patch`, `apply` and `delete`.
//!
//! A write that would change nothing is not sent. The others are recorded, so that the key reads its own writes
//! and is not woken by them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{ErrorClass, Result};
use oarlock_kube::api::{Object, ObjectName, check_segment};
use oarlock_kube::cache::{Watch, WatchStatus, WriteEffect};
use oarlock_sandbox::{Call, Collection, Reply, Verb, WriteOptions};
use tokio::time::Instant;

use super::authorize::{Action, Target};
use super::changed_fields::changed_fields;
use super::client::KeyClient;
use super::dry_run::Effects;
use super::dry_run_write::unchecked_subject;
use super::send::WriteResponse;
use super::write_body::Write;
use crate::replicas::LeaseGuard;
use crate::tracking::{Applied, ApplyTarget, ChangeFilter, Dependency, ObjectVersion, WriteEnd, WriteTarget};

/// The server gives up at the deadline that it is sent, but its storage may commit this much later.
const LATE_LANDING: Duration = Duration::from_secs(30);
/// How many names are tried for a `generateName`, as in the API server.
const NAME_ATTEMPTS: usize = 8;
/// A longer body is parsed only once the grant is known to allow its verb. A shorter one costs too little to check
/// twice.
const CHEAP_BODY_BYTES: usize = 4096;

impl KeyClient {
    pub(super) async fn write(
        &mut self,
        verb: Verb,
        at: &Collection,
        name: &str,
        body: &[u8],
        options: &WriteOptions,
        mut effects: Effects<'_>,
    ) -> Result<Reply> {
        if body.len() > CHEAP_BODY_BYTES {
            let verbs = [if verb == Verb::Apply { "patch" } else { verb.into() }];
            let name = Call::written_name(name, body);
            self.check_may(at, Action { verbs: &verbs, name: &name, subresource: &options.subresource })?;
        }
        let reservation = Write::reserve(body, &self.memory)?;
        let mut write = Write::parse(verb, &at.namespace, name.into(), body, options.clone())?;
        self.pacer.spend(reservation.bytes().max(body.len())).await;
        // Only a review, such as SubjectAccessReview, is created without a name.
        if verb != Verb::Create || !write.options.subresource.is_empty() {
            check_segment(&write.name)?;
        }
        if verb == Verb::Apply {
            self.keep_from_creating_unless_granted(at, &mut write).await?;
        }
        let mut attempts = 1;
        let reply = loop {
            let action = Action { verbs: write.verbs(), name: &write.name, subresource: &write.options.subresource };
            let target = self.authorize(at, action)?;
            let name = ObjectName::new(&at.namespace, &write.name);
            let result = self.write_to(&target, at, &name, &write, &mut effects).await;
            let is_taken = result.as_ref().is_err_and(|error| error.class == ErrorClass::AlreadyExists);
            if !(is_taken && write.has_generated_name && attempts < NAME_ATTEMPTS) {
                break result?;
            }
            attempts += 1;
            write.generate_name();
        };
        Ok(if verb == Verb::Delete { Reply::Done } else { reply })
    }

    /// Ties an apply to the object that exists, if the grant lacks only `create`.
    ///
    /// Kubernetes asks for `create` only if the object is missing, so an operator's role may well lack it.
    async fn keep_from_creating_unless_granted(&mut self, at: &Collection, write: &mut Write) -> Result<()> {
        let action = |verbs| Action { verbs, name: &write.name, subresource: "" };
        if !write.verbs().contains(&"create") || self.check_may(at, action(&["create"])).is_ok() {
            return Ok(());
        }
        let target = self.authorize(at, action(&["patch", "get"]))?;
        if let Some(object) = self.get_cached(&target, &ObjectName::new(&at.namespace, &write.name), None).await? {
            write.require_uid(&object.uid());
        }
        Ok(())
    }

    /// Carries out a write that the grant allows, or tries it out.
    pub(super) async fn write_to(
        &mut self,
        target: &Target,
        at: &Collection,
        name: &ObjectName,
        write: &Write,
        effects: &mut Effects<'_>,
    ) -> Result<Reply> {
        match effects {
            Effects::Real(lease) => self.carry_out(target, at, name, write, lease).await,
            Effects::DryRun(dry_run) => {
                // Most writes of a fleet at rest change nothing, and a rollout must not ask the servers about each.
                if self.is_for_comparing
                    && !write.stores_nothing()
                    && dry_run.get(target, name).is_none()
                    && let Some(current) = self.object_before(target, at, name, write).await?
                    && (self.changes_nothing(write, &current, None)
                        || self.is_applied_already(target, name, write, &current))
                {
                    return Ok(Reply::Unchanged(current.json().as_bytes().into()));
                }
                Ok(self.try_out(dry_run, target, at, name, write).await?.reply)
            }
        }
    }

    /// Sends a write for real, unless it would certainly change nothing.
    async fn carry_out(
        &mut self,
        target: &Target,
        at: &Collection,
        name: &ObjectName,
        write: &Write,
        lease: &LeaseGuard,
    ) -> Result<Reply> {
        lease.check()?;
        if write.stores_nothing() {
            if unchecked_subject(target, name, write).is_some() {
                Box::pin(self.check_write(target, at, name, write)).await?;
            }
            self.wait_for_write_rate(write.verb, lease).await?;
            return Ok(Reply::Json(self.send(target, name, write).await?.into_json().into()));
        }
        let grant = self.config().grant.clone();
        let before = self.object_before(target, at, name, write).await?;
        self.check_grant_is_still(&grant)?;

        let tracker = self.gateway.tracker.clone();
        let apply_target = (write.verb == Verb::Apply).then(|| ApplyTarget {
            cluster: target.cluster.id,
            kind: target.resource.to_string(),
            name: name.clone(),
            subresource: write.options.subresource.clone(),
        });
        let last_apply =
            apply_target.as_ref().and_then(|applied| tracker.with_key(&self.key, |state| state.applies.take(applied)));
        let (reply, after) = match before {
            Some(current) if self.changes_nothing(write, &current, last_apply) => {
                (Reply::Unchanged(current.json().as_bytes().into()), Some(current))
            }
            // It leaves no record: the body may name defaults that the plugin would own only if it were sent.
            Some(current) if self.is_applied_already(target, name, write, &current) => {
                (Reply::Unchanged(current.json().as_bytes().into()), None)
            }
            before => {
                if self.guard.is_some() {
                    Box::pin(self.check_write(target, at, name, write)).await?;
                    self.check_grant_is_still(&grant)?;
                }
                self.wait_for_write_rate(write.verb, lease).await?;
                let response = self.send_and_record(target, name, write, before.as_deref()).await?;
                let after = response.object.clone();
                let reply = Reply::Json(response.into_json().into());
                if let Some(subject) = unchecked_subject(target, name, write) {
                    self.keep_response(&subject, None, &reply);
                }
                (reply, after)
            }
        };
        if let (Some(apply_target), Some(object)) = (apply_target, after) {
            let applied = self.as_applied(write, &object);
            tracker
                .with_key(&self.key, |state| state.applies.record(apply_target, applied, &self.account.memory.writes));
        }
        Ok(reply)
    }

    /// The object as the key sees it before the write, where that is known and can show the write to be needless.
    async fn object_before(
        &mut self,
        target: &Target,
        at: &Collection,
        name: &ObjectName,
        write: &Write,
    ) -> Result<Option<Arc<Object>>> {
        let before = match write.verb {
            // A tracked read, so that drift wakes the key.
            Verb::Apply => match self.get_cached(target, name, None).await {
                Ok(found) => found,
                Err(error) if error.class == ErrorClass::Exhausted => return Err(error),
                // The apply goes ahead, and the key wakes when the watch can answer.
                Err(_) => None,
            },
            // A skipped write is answered from the cache, so it must be an object that the plugin may read.
            Verb::Update | Verb::Patch if self.may_read(at, name) => self.peek(target, name),
            Verb::Update | Verb::Patch | Verb::Create | Verb::Delete => None,
        };
        Ok(if write.is_of_the_object() { before } else { None })
    }

    pub(super) fn may_read(&self, at: &Collection, name: &ObjectName) -> bool {
        [Action::get(name.name()), Action::LIST].into_iter().any(|read| self.check_may(at, read).is_ok())
    }

    /// The object as the key would read it from a watch that is already running. It starts none, and tracks nothing.
    fn peek(&self, target: &Target, name: &ObjectName) -> Option<Arc<Object>> {
        let Target { cluster, resource, .. } = target;
        let pending = self
            .gateway
            .tracker
            .with_key(&self.key, |state| state.pending_writes().get(cluster.id, resource, name).cloned());
        let stores = self.gateway.cache.stores_of(cluster.id, resource, &self.revision.owner);
        stores.iter().filter(|store| store.resource == *resource && store.spec.covers(name)).find_map(|store| {
            let contents = store.read();
            match &pending {
                _ if contents.status != WatchStatus::Synced => None,
                Some(pending) if pending.needs_server(resource, name, &contents) => None,
                Some(pending) => pending.view(name, &contents),
                None => contents.get(name).cloned(),
            }
        })
    }

    /// Sends a write, and records it as pending from before it is sent.
    async fn send_and_record(
        &mut self,
        target: &Target,
        name: &ObjectName,
        write: &Write,
        before: Option<&Object>,
    ) -> Result<WriteResponse> {
        let tracker = self.gateway.tracker.clone();
        let written = WriteTarget { cluster: target.cluster.id, resource: &target.resource, name };
        let may_land_until = Instant::now() + self.request_timeout() + LATE_LANDING;
        tracker.with_key(&self.key, |state| state.begin_write(written, may_land_until));
        if write.verb == Verb::Delete {
            self.wake_if_deletion_is_missed(target, name);
        }
        let result = self.send(target, name, write).await;
        let end = match &result {
            Ok(response) => self.record_response(written, write, before, response),
            Err(error) if error.class == ErrorClass::OutcomeUnknown => WriteEnd::Unknown,
            Err(_) => WriteEnd::Refused,
        };
        tracker.end_write(&self.key, written, end, &self.account.memory.writes);
        result
    }

    /// Has the key run again when a watch that it read, and that lacks the object, next syncs.
    ///
    /// A deletion wakes its key by its event. But if such a watch relists first, it never hears of the object.
    fn wake_if_deletion_is_missed(&self, target: &Target, name: &ObjectName) {
        let covers = |watch: &&Arc<Watch>| {
            watch.cluster == target.cluster && watch.resource == target.resource && watch.spec.covers(name)
        };
        let covering: Vec<Arc<Watch>> = self.shared.seen.lock().watches().filter(covers).cloned().collect();
        for watch in covering {
            if watch.read().get(name).is_none() {
                let filter = ChangeFilter::Objects(watch.clone(), None);
                self.depend(Dependency::WatchStatus(watch.id), filter);
            }
        }
    }

    /// Tells the loop detector of an accepted write, and decides whether its event may pass without waking the key.
    fn record_response(
        &mut self,
        target: WriteTarget,
        write: &Write,
        before: Option<&Object>,
        response: &WriteResponse,
    ) -> WriteEnd {
        let effect = response.effect(write);
        let number = if let WriteEffect::Written(object) = &effect { object.version } else { 0 };
        // A write that changed nothing keeps the version, which may be another writer's.
        let version_before = write.precondition().or(before.map(|object| object.version));
        if number > 0 && Some(number) == version_before {
            return WriteEnd::Done { effect, quiet: None, judged: None };
        }
        let made = ObjectVersion::new(target.cluster, target.resource, target.name, number);
        let chain = self.gateway.tracker.record_change(
            &self.key,
            &self.summary.causes,
            made.clone(),
            write.verb,
            write.fingerprint(),
            changed_fields(&self.summary.causes, &made, write, before, response.object.as_deref()),
        );
        if chain.depth > self.summary.chain.depth {
            self.summary.chain = chain;
        }
        // Only then is the version sure to hold nothing that the key has not seen.
        let is_quiet = write.verb != Verb::Delete && (response.is_created || write.precondition().is_some());
        let judged = self.guard.as_ref().map(|_| made.clone());
        WriteEnd::Done { effect, quiet: (is_quiet && !self.wake_on.own_writes).then_some(made), judged }
    }

    /// Whether the write is one that would certainly leave the object as it is, such as a repeat of the last apply.
    fn changes_nothing(&self, write: &Write, current: &Object, last_apply: Option<Applied>) -> bool {
        if write.precondition().is_some_and(|version| version != current.version) {
            return false;
        }
        if write.verb != Verb::Apply {
            // Without a precondition the cache may be behind the server, and the write may be needed after all.
            return write.precondition().is_some() && write.is_contained_in(current);
        }
        let Some(last) = last_apply else { return false };
        let now = self.as_applied(write, current);
        let is_same_version = last.version == now.version && now.version > 0;
        let owns_the_same = match (&now.owned_fields, &last.owned_fields) {
            (Some(owned_now), Some(owned_then)) => owned_now.is_unchanged_since(owned_then),
            _ => false,
        };
        last.body_hash == now.body_hash && last.uid == now.uid && (is_same_version || owns_the_same)
    }

    /// Whether the object alone shows that an apply changes nothing, as it must after a restart.
    fn is_applied_already(&self, target: &Target, name: &ObjectName, write: &Write, current: &Object) -> bool {
        if write.verb != Verb::Apply {
            return false;
        }
        // An earlier write whose reply was lost may still land.
        let is_in_doubt = self.gateway.tracker.with_key(&self.key, |state| {
            let pending = state.pending_writes().get(target.cluster.id, &target.resource, name);
            pending.is_some_and(|pending| !pending.is_settled())
        });
        !is_in_doubt && current.matches_apply(&self.manager_of(write), &write.options.subresource, write.body())
    }

    /// The record of an apply that left the object like this.
    fn as_applied(&self, write: &Write, object: &Object) -> Applied {
        let manager = self.manager_of(write);
        Applied {
            // The same body changes who owns its fields if another manager sends it.
            body_hash: BuildHasherDefault::<DefaultHasher>::default().hash_one((write.fingerprint(), &manager)),
            uid: object.uid().into(),
            version: object.version,
            owned_fields: object.owned_fields(&manager, &write.options.subresource).cloned(),
        }
    }
}
