//! One instance's use of the host: each call is logged, charged, and then carried out as the mode allows.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use oarlock_common::{Error, ErrorClass, Quota, Reason, Reservation, Result};
use oarlock_sandbox::{
    BatchResults, Call, CallHandler, Decision, Instance, InstanceLimits, Outcome, Program, ReconcileRequest, Reply,
    Trap,
};

use super::batch::Batches;
use super::budget::{Budget, Cost};
use super::client::Outage;
use super::dispatch::Dispatcher;
use super::listing::Listing;
use super::mode::Mode;
use crate::config::Limits;
use crate::history::CallLog;

pub struct Session {
    mode: Mode,
    dispatcher: Dispatcher,
    call_log: CallLog,
    batches: Batches,
}

/// A reconcile that has ended.
pub struct Finished {
    pub outcome: Outcome,
    /// With all that the reconcile's calls have left in it.
    pub mode: Mode,
    pub call_log: CallLog,
    pub duration: Duration,
}

impl Session {
    pub fn new(mode: Mode, limits: Limits) -> Self {
        let dispatcher =
            Dispatcher { budget: Budget::new(limits), started: Instant::now(), listings: Default::default() };
        Self { mode, dispatcher, call_log: CallLog::default(), batches: Batches::default() }
    }

    /// Runs a program's `reconcile` in this session, and logs its calls to `call_log`.
    pub async fn reconcile(self, program: &dyn Program, request: ReconcileRequest, call_log: CallLog) -> Finished {
        let (outcome, handler) = program.reconcile(Self { call_log, ..self }.into_instance(), request).await;
        let mut session = Self::from_handler(handler);
        let duration = session.dispatcher.started.elapsed();
        let outcome = session.assign_blame(outcome, duration);
        Finished { outcome, mode: session.mode, call_log: session.call_log, duration }
    }

    /// Runs a program's `admit` in this session, and logs its calls to `call_log`.
    pub async fn admit(
        self,
        program: &dyn Program,
        webhook: &str,
        request: &[u8],
        call_log: CallLog,
    ) -> (Decision, CallLog) {
        let (decision, handler) = program.admit(Self { call_log, ..self }.into_instance(), webhook, request).await;
        (decision, Self::from_handler(handler).call_log)
    }

    fn from_handler(handler: Box<dyn CallHandler>) -> Box<Self> {
        let mut session: Box<Self> =
            (handler as Box<dyn Any>).downcast().expect("a program returns the handler that it got");
        session.end_batch();
        session
    }

    /// A reconcile that ran out of time because it was waiting for a server or a rate limit has not crashed, and is only retried.
    fn assign_blame(&mut self, outcome: Outcome, duration: Duration) -> Outcome {
        if let Outcome::Crash(error) = &outcome
            && duration >= self.dispatcher.budget.limits.wall_time.0
            && let Ok((client, _)) = self.mode.for_reading()
            && let Some(awaited) = client.shared.waits.to_blame(duration)
        {
            client.summary.note_outage(Outage::Other);
            return Outcome::Retry(format!("{error}, mostly by waiting for {awaited}"));
        }
        outcome
    }

    /// Hands the session to the sandbox, with the limits that the sandbox enforces.
    pub fn into_instance(self) -> Instance {
        let Limits { memory, cpu, wall_time, log_bytes, .. } = self.dispatcher.budget.limits;
        let limits = InstanceLimits {
            memory,
            cpu,
            wall_time,
            output: log_bytes,
            is_low_priority: self.mode.client().is_some_and(|client| client.revision.owner.is_tenant()),
        };
        let memory_quota =
            self.mode.client().map_or_else(Quota::default, |client| client.account.memory.instances.clone());
        Instance { limits, memory_quota, started: self.dispatcher.started, handler: Box::new(self) }
    }

    async fn handle(&mut self, call: Arc<Call>) -> Result<Result<Reply>, Trap> {
        let Dispatcher { budget, started, listings } = &self.dispatcher;
        self.call_log.begin(&call, started.elapsed(), None);
        let cost = Cost::of(&call);
        budget.spend(cost)?;
        if let Mode::Replay(playback) = &mut self.mode {
            return playback.answer(call);
        }
        if let Ok((client, _)) = self.mode.for_reading() {
            client.summary.charge.grow(cost.tracked_bytes)?;
        }
        let room = if matches!(*call, Call::List { .. }) { Listing::check_room(listings.lock().len()) } else { Ok(()) };
        let result = match room {
            Ok(()) => self.dispatcher.dispatch(&mut self.mode, &call).await,
            Err(error) => Err(error),
        };
        budget.settle(&result)?;
        self.end_call(&call, &result);
        Ok(result)
    }

    async fn handle_batch(&mut self, calls: Vec<Call>) -> Result<BatchResults, Trap> {
        // A recording has the calls one after the other, so a build that batches them differently still replays.
        if matches!(self.mode, Mode::Replay(_)) {
            let mut results = Vec::new();
            for call in calls {
                results.push(self.handle(Arc::new(call)).await?);
            }
            return Ok(BatchResults { results, reservation: Reservation::default() });
        }
        let reservation = self.batches.run(calls, &mut self.mode, &self.dispatcher).await?;
        Ok(BatchResults { results: self.end_batch(), reservation })
    }

    /// Logs the calls of the batch that has ended or was stopped, in the plugin's order, and gives their results.
    fn end_batch(&mut self) -> Vec<Result<Reply>> {
        let mut results = Vec::new();
        let mut lasting_error = None;
        let (number, at, calls) = self.batches.take_latest();
        for (call, ended) in calls {
            self.call_log.begin(&call, at, Some(number));
            let Some((fork, result)) = ended else { continue };
            self.mode.join(fork);
            self.end_call(&call, &result);
            lasting_error =
                lasting_error.or_else(|| result.as_ref().err().filter(|error| !error.is_momentary()).cloned());
            results.push(result);
        }
        // One member that is still syncing must not make another's failure look routine.
        if let (Some(error), Ok((client, _))) = (lasting_error, self.mode.for_reading()) {
            client.summary.last_error = Some(error);
        }
        results
    }

    /// Logs and counts the result of the call that was logged last.
    fn end_call(&mut self, call: &Call, result: &Result<Reply>) {
        if let Ok((client, _)) = self.mode.for_reading() {
            let warnings = client.report_warnings(call, self.call_log.has_touched_secret());
            self.call_log.add_warnings(warnings);
        }
        if let Err(error) = result {
            self.note_error(call, error);
        }
        self.call_log.end(result);
    }

    fn note_error(&mut self, call: &Call, error: &Error) {
        let Ok((client, _)) = self.mode.for_reading() else { return };
        if !client.is_for_comparing {
            client.gateway.metrics.count_error(client.key.plugin(), error);
        }
        client.summary.was_refused |=
            matches!(error.class, ErrorClass::Invalid | ErrorClass::Denied) && !matches!(call, Call::Emit { .. });
        let cluster = match call {
            Call::Get { at, .. }
            | Call::List { at, .. }
            | Call::Write { at, .. }
            | Call::DeleteCollection { at, .. }
            | Call::Emit { at, .. } => {
                if error.reason == Reason::Forbidden {
                    client.summary.forbidden_on.get_or_insert_with(|| at.cluster.clone());
                }
                Some(&at.cluster)
            }
            Call::Resolve { cluster, .. } | Call::Document { cluster, .. } => Some(cluster),
            Call::Helm { release, .. } => Some(&release.cluster),
            _ => None,
        };
        let member = cluster.and_then(|cluster| client.gateway.clusters.member(cluster.as_wit()));
        client.summary.note_error(error, member.is_some_and(|it| !it.health.ready && !it.health.is_connecting()));
    }
}

impl CallHandler for Session {
    fn call(&mut self, call: Call) -> BoxFuture<'_, Result<Result<Reply>, Trap>> {
        if self.batches.was_stopped() {
            self.end_batch();
        }
        Box::pin(self.handle(Arc::new(call)))
    }

    fn call_all(&mut self, calls: Vec<Call>) -> BoxFuture<'_, Result<BatchResults, Trap>> {
        Box::pin(self.handle_batch(calls))
    }

    fn close_listing(&mut self, listing: u32) {
        self.dispatcher.listings.get_mut().remove(&listing);
    }
}
