//! What is kept and said of one reconcile: its record, its metrics and its log line.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use jiff::Timestamp;

use crate::config::Size;
use crate::fault::shorten;
use crate::gateway::{Run, Services, Session};
use crate::history::{History, Record};
use crate::plugins::Plugin;
use crate::sandbox::{Request, Verdict};
use crate::scheduler::Standing;
use crate::tracking::{Failure, Key, log_key};

/// Every failing key keeps this much of its error, whatever the history has room for.
const MAX_KEPT_ERROR_BYTES: usize = 400;

pub struct Report<'a> {
    services: &'a Services,
    key: &'a Key,
    plugin: &'a Plugin,
    at: Timestamp,
    standing: Standing,
    budget: Size,
    request: Option<Request>,
}

impl<'a> Report<'a> {
    /// Starts the session's tape.
    pub fn begin(
        services: &'a Services,
        key: &'a Key,
        plugin: &'a Plugin,
        request: &Request,
        session: &mut Session,
    ) -> Self {
        let budget = services.policy.current().config.history;
        session.tape = History::new_tape(request, budget);
        let request = session.tape.make_room(request.object.as_ref().map_or(0, Vec::len) + 1).then(|| request.clone());
        Self {
            services,
            key,
            plugin,
            at: Timestamp::now(),
            standing: services.tracker.queue.standing(key),
            budget,
            request,
        }
    }

    pub fn end(self, verdict: &Verdict, run: &Run, session: Session) {
        let Self { services, key, plugin, at, standing, budget, request } = self;
        let (duration, outcome, error) = (session.started.elapsed(), verdict.name(), verdict.error());
        services.metrics.count_reconcile(key.plugin(), outcome, standing.waited, duration);
        let mut kept = verdict.clone();
        if session.tape.has_touched_secret() {
            kept.withhold_error();
        }

        let is_routine = outcome == "retry" && run.trace.last_fault.as_ref().is_some_and(|fault| fault.is_momentary());
        let failure = error.zip(kept.error()).map(|(error, kept)| Failure {
            at,
            outcome,
            message: shorten(kept.into(), MAX_KEPT_ERROR_BYTES).as_str().into(),
            fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one(error),
        });
        let is_news = !is_routine && note_failure(services, key, failure);

        if budget.0 > 0 {
            let record = Record {
                id: services.history.next_id(),
                key: key.clone(),
                version: plugin.manifest.version.clone(),
                digest: plugin.digest.clone(),
                terms: plugin.terms(),
                causes: run.causes.clone(),
                tape: session.tape,
                verdict: kept,
                awaits_job: run.trace.awaits_job,
                at,
                duration,
                standing,
                request,
            };
            services.history.add(record, budget);
        }
        match error {
            Some(error) if is_news && run.may_log(error.len()) => {
                log_key!(warn, key, outcome, error, "reconcile failed")
            }
            _ => log_key!(debug, key, outcome, error, micros = duration.as_micros() as u64, "reconciled"),
        }
    }
}

/// Returns whether it differs from the key's last.
fn note_failure(services: &Services, key: &Key, failure: Option<Failure>) -> bool {
    let fingerprint = failure.as_ref().map(|failure| failure.fingerprint);
    let last = services.tracker.with_notes(key, |notes| std::mem::replace(&mut notes.failure, failure.map(Arc::new)));
    last.map(|last| last.fingerprint) != fingerprint
}
