//! Holds each change of a new version against what the old version would do, before the change is sent.
//!
//! The old version is dry-run before the reconcile. A change that this did not foresee has it dry-run again, while the
//! reconcile waits, because things may have changed in between. Only a change that none foresaw is counted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oarlock_common::{Error, Reason, Result, task};
use oarlock_kube::api::ObjectName;
use oarlock_sandbox::{Collection, Reply};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::authorize::Target;
use super::client::KeyClient;
use super::dry_reconcile::DryReconcile;
use super::dry_run::DryRun;
use super::dry_run_write::effect_of;
use super::expected_changes::ExpectedChanges;
use super::planned_change::{Effect, PlannedChange};
use super::responses::Responses;
use super::waiting::Awaited;
use super::write_body::Write;
use crate::plugin_objects::count_finding;
use crate::plugins::Candidate;
use crate::rollout::{Evidence, Finding, Tolerate};
use crate::tracking::Source;

/// Once a change has been found to be unexpected, the next ones of its sort are held against the same dry run for this long.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// A dry run that changes a field for the first time is repeated, to see whether the value varies.
const DRY_RUNS_IN_A_ROW: usize = 2;

/// Guards one reconcile of a candidate.
pub struct ChangeGuard {
    candidate: Arc<Candidate>,
    /// None if the old version does not have this key.
    stable: Option<Arc<Source>>,
    previous: Arc<[u8]>,
    comparison: tokio::sync::Mutex<Comparison>,
    responses: Mutex<Responses>,
    has_withheld: AtomicBool,
    has_counted: AtomicBool,
}

struct Comparison {
    expected: ExpectedChanges,
    /// The sort of the latest change if that was unexpected, and until when more of it need no further dry run.
    trusted: Option<(Effect, Instant)>,
}

impl ChangeGuard {
    /// Whether it has kept a change from being sent, so that the run says nothing of how the version works.
    pub fn has_withheld(&self) -> bool {
        self.has_withheld.load(Relaxed)
    }

    /// Whether it has counted a change, sent or not.
    pub fn has_counted(&self) -> bool {
        self.has_counted.load(Relaxed)
    }

    fn counts(&self, effect: Effect) -> bool {
        let Tolerate { writes, deletes, .. } = self.candidate.plan.spec.tolerate;
        match effect {
            Effect::Nothing => false,
            Effect::Write => writes.is_some(),
            Effect::Delete => writes.is_some() || deletes.is_some(),
        }
    }

    fn withhold(&self, error: Error) -> Error {
        self.has_withheld.store(true, Relaxed);
        error
    }
}

/// The error for a change of which it cannot be told yet whether the old version would make it.
fn undecided() -> Error {
    let message =
        "the change was not sent, because things changed while the rollout compared it with the old version's";
    Error::unavailable(Reason::NotSynced, message)
}

impl KeyClient {
    /// Puts this client's changes under a rollout's tolerances. Call it before the key's object is read.
    pub(crate) async fn guard_changes(
        &mut self,
        candidate: Arc<Candidate>,
        stable: Option<Arc<Source>>,
        previous: &[u8],
    ) -> Arc<ChangeGuard> {
        let comparison = Comparison { expected: ExpectedChanges::new(&self.memory), trusted: None };
        let guard = Arc::new(ChangeGuard {
            candidate,
            stable,
            previous: previous.into(),
            comparison: comparison.into(),
            responses: Mutex::default(),
            has_withheld: AtomicBool::new(false),
            has_counted: AtomicBool::new(false),
        });
        if guard.counts(Effect::Delete) {
            let planned = self.dry_run_old_version(&guard).await.planned;
            // Without room for them, a later dry run decides.
            let _ = guard.comparison.lock().await.expected.add(&planned).await;
        }
        self.guard = Some(guard.clone());
        guard
    }

    pub(crate) fn dry_run_old_version(&self, guard: &ChangeGuard) -> impl Future<Output = DryReconcile> + use<> {
        let old = guard.stable.clone().map(|source| (self.for_comparing(&source.revision), source));
        let (previous, responses) = (guard.previous.clone(), guard.responses.lock().clone());
        async move {
            let Some((client, source)) = old else { return DryReconcile::of_nothing() };
            client.dry_reconcile(&source, &previous, responses, 0).await
        }
    }

    /// Fails once this client's version has been taken back.
    pub(super) fn check_not_withdrawn(&self) -> Result<()> {
        match &self.guard {
            Some(guard) if guard.candidate.attempt.is_withdrawn() => {
                Err(guard.withhold(Error::not_granted("the rollout of this version has been stopped")))
            }
            _ => Ok(()),
        }
    }

    /// Keeps a response for the old version's dry runs. `refused_body` is the request's, if the response refuses it.
    pub(super) fn keep_response(&self, subject: &str, refused_body: Option<&[u8]>, reply: &Reply) {
        if let Some(guard) = &self.guard {
            // Without room for it, they get a made-up one.
            let _ = guard.responses.lock().add(subject, refused_body, reply, &self.memory);
        }
    }

    /// Fails unless a change that has no dry run may be made.
    pub(super) async fn check_change(&self, change: impl FnOnce() -> PlannedChange) -> Result<()> {
        let Some(guard) = &self.guard else { return Ok(()) };
        self.check_not_withdrawn()?;
        let change = change();
        if !guard.counts(change.effect) || self.is_expected(guard, &change).await? {
            return Ok(());
        }
        self.count(guard, &change).await
    }

    /// Fails unless a write may be sent. The server's dry run shows what it would change.
    pub(super) async fn check_write(
        &mut self,
        target: &Target,
        at: &Collection,
        name: &ObjectName,
        write: &Write,
    ) -> Result<()> {
        let Some(guard) = self.guard.clone().filter(|guard| guard.counts(effect_of(write))) else { return Ok(()) };
        self.check_not_withdrawn()?;
        let mut preview = DryRun::default();
        let tried = self.try_out(&mut preview, target, at, name, write).await?;
        let Some(change) = preview.planned.pop() else { return Ok(()) };
        if self.is_expected(&guard, &change).await? {
            return Ok(());
        }
        // The old version may have found nothing to do because somebody else has just done it.
        let version_now = self.object_for_dry_run(target, at, name).await?.flatten().map(|object| object.version);
        if version_now != tried.version_before {
            return Err(guard.withhold(undecided()));
        }
        self.count(&guard, &change).await
    }

    async fn is_expected(&self, guard: &ChangeGuard, change: &PlannedChange) -> Result<bool> {
        let _waiting = self.shared.waits.begin(Awaited::Comparison);
        let Comparison { expected, trusted } = &mut *guard.comparison.lock().await;
        let was_trusted = trusted.take().filter(|(effect, until)| *effect == change.effect && Instant::now() < *until);
        if expected.take(change) {
            return Ok(true);
        }
        let mut is_inconclusive = false;
        for _ in 0..if was_trusted.is_some() { 0 } else { DRY_RUNS_IN_A_ROW } {
            let again = self.dry_run_old_version_meanwhile(guard).await.map_err(|error| guard.withhold(error))?;
            let has_new_path = expected.add(&again.planned).await.map_err(|error| guard.withhold(error))?;
            if expected.take(change) {
                return Ok(true);
            }
            is_inconclusive = again.is_inconclusive();
            if !has_new_path {
                break;
            }
        }
        if expected.take_unconfirmed(change) {
            return Ok(true);
        }
        let tracker = &self.gateway.tracker;
        let may_pass = is_inconclusive && !tracker.trial_of(&self.key).is_some_and(|trial| trial.has_withheld_long());
        // With news, the key may have read something that no dry run saw.
        if may_pass || tracker.has_news(&self.key) {
            return Err(guard.withhold(undecided()));
        }
        *trusted = was_trusted.or(Some((change.effect, Instant::now() + TRUSTED_FOR)));
        Ok(false)
    }

    /// Runs the old version while this one's instance exists. Its own task keeps its CPU time off this one's limit.
    async fn dry_run_old_version_meanwhile(&self, guard: &ChangeGuard) -> Result<DryReconcile> {
        let _turn = self.account.second_instance.lock().await;
        let _place = self.gateway.second_instances.acquire().await;
        let (sender, receiver) = oneshot::channel();
        let running = task::catch_panic(self.dry_run_old_version(guard));
        let _task = AbortOnDropHandle::new(task::spawn_essential(async move { _ = sender.send(running.await) }));
        receiver.await.map_err(|_| undecided())?
    }

    /// Counts a change on the Plugin object, and fails if that would exceed a tolerance.
    async fn count(&self, guard: &ChangeGuard, change: &PlannedChange) -> Result<()> {
        let _waiting = self.shared.waits.begin(Awaited::Comparison);
        // Without values, because the reconcile may yet turn out to have used a Secret.
        let described = change.describe(|field| Some(field.to_string()));
        let evidence = Evidence { key: self.key.shown(), message: format!("only the new version would {described}") };
        let finding = if change.effect == Effect::Delete { Finding::Delete } else { Finding::Write };
        guard.has_counted.store(true, Relaxed);
        let counted = count_finding(&self.gateway.clusters.hub, &guard.candidate, finding, evidence).await;
        counted.map_err(|error| guard.withhold(error))?;
        self.check_not_withdrawn()
    }
}
