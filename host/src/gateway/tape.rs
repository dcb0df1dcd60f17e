//! The calls of one reconcile, with their answers.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Call, Collection};
use crate::fault::Answer;

/// What a step takes beside its arguments and its answer.
const STEP_BYTES: usize = size_of::<Step>() + size_of::<Call>() + 128;

#[derive(Clone)]
pub struct Step {
    pub at: Duration,
    pub call: Arc<Call>,
    /// None if the reconcile was stopped in this call.
    pub answer: Option<Answer<Option<Vec<u8>>>>,
    pub was_skipped: bool,
}

/// Why a tape holds only names, so that it cannot be replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    TooLarge,
    Secret,
}

pub struct Tape {
    pub steps: Vec<Step>,
    pub gap: Option<Gap>,
    /// The calls after the tape was full.
    pub omitted: usize,
    pub bytes: usize,
    max_bytes: usize,
    awaits_answer: bool,
}

impl Tape {
    /// With no room it only notes whether a Secret was touched.
    pub fn new(max_bytes: usize) -> Self {
        Self { steps: Vec::new(), gap: None, omitted: 0, bytes: 0, max_bytes, awaits_answer: false }
    }

    /// For a reconcile of an object there, which has read a Secret if that object is one.
    pub fn of_reconcile(at: &Collection, max_bytes: usize) -> Self {
        Self { gap: at.holds_secrets().then_some(Gap::Secret), ..Self::new(max_bytes) }
    }

    pub fn has_touched_secret(&self) -> bool {
        self.gap == Some(Gap::Secret)
    }

    /// Counts something that is kept beside the tape. Returns whether to keep it.
    pub fn make_room(&mut self, bytes: usize) -> bool {
        if self.gap.is_none() && self.bytes + bytes > self.max_bytes {
            self.strip(Gap::TooLarge);
        }
        self.bytes += if self.gap.is_none() { bytes } else { 0 };
        self.gap.is_none()
    }

    pub(super) fn begin(&mut self, call: &Arc<Call>, at: Duration) {
        if !self.has_touched_secret() && call.touches_secret() {
            self.strip(Gap::Secret);
        }
        let step = || Step { at, call: call.clone(), answer: None, was_skipped: false };
        self.awaits_answer = if self.make_room(STEP_BYTES + call.size()) {
            self.steps.push(step());
            true
        } else {
            self.max_bytes > 0 && self.push_stripped(step())
        };
    }

    pub(super) fn end(&mut self, answer: &Answer<Option<Vec<u8>>>, was_skipped: bool) {
        let is_whole = self.make_room(answer_size(answer));
        if let Some(step) = self.steps.last_mut().filter(|_| self.awaits_answer) {
            step.answer = Some(if is_whole { answer.clone() } else { stripped_answer(answer) });
            step.was_skipped = was_skipped;
        }
    }

    /// Drops all contents, so far and from now on.
    fn strip(&mut self, gap: Gap) {
        (self.gap, self.bytes) = (self.gap.max(Some(gap)), 0);
        let mut is_last_kept = false;
        for step in std::mem::take(&mut self.steps) {
            is_last_kept = self.push_stripped(step);
        }
        self.awaits_answer &= is_last_kept;
    }

    /// Returns whether the step was kept.
    fn push_stripped(&mut self, step: Step) -> bool {
        let is_text = matches!(*step.call, Call::Log { .. } | Call::Panic { .. });
        if step.call.is_ambient()
            || matches!(*step.call, Call::NextPage { .. })
            || (is_text && self.has_touched_secret())
        {
            return false;
        }
        let call = Arc::new(stripped_call(&step.call));
        let has_room = self.omitted == 0 && self.bytes + STEP_BYTES + call.size() <= self.max_bytes;
        if has_room {
            self.bytes += STEP_BYTES + call.size();
            self.steps.push(Step { call, answer: step.answer.as_ref().map(stripped_answer), ..step });
        }
        self.omitted += usize::from(!has_room);
        has_room
    }
}

fn answer_size(answer: &Answer<Option<Vec<u8>>>) -> usize {
    answer.as_ref().map_or_else(|fault| fault.message.len(), |bytes| bytes.as_ref().map_or(0, Vec::len))
}

/// A server's message can quote what it was sent.
fn stripped_answer(answer: &Answer<Option<Vec<u8>>>) -> Answer<Option<Vec<u8>>> {
    match answer {
        Ok(bytes) => Ok(bytes.as_ref().map(|_| Vec::new())),
        Err(fault) => Err(crate::fault::Fault::new(fault.class, fault.reason.clone(), "")),
    }
}

fn stripped_call(call: &Call) -> Call {
    let (mut call, mut subresource) = (call.clone(), Value::Null);
    if let Call::Write { name, body, options, .. } = &mut call {
        subresource = serde_json::from_slice::<Value>(options).unwrap_or_default()["subresource"].take();
        *name = Call::written_name(name, body);
    }
    call.arguments_mut().into_iter().for_each(|json| *json = Vec::new());
    if let (Call::Write { options, .. }, true) = (&mut call, subresource.is_string()) {
        *options = json!({"subresource": subresource}).to_string().into();
    }
    call
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::Fault;
    use crate::gateway::{Level, Verb};

    fn any_call(random: &mut fastrand::Rng, resource: &str) -> Call {
        let at = Collection {
            cluster: String::new(),
            api_version: "v1".into(),
            resource: resource.into(),
            namespace: "a".into(),
        };
        let json = json!({"data": "marker".repeat(random.usize(1..200))}).to_string().into_bytes();
        match random.u8(..if resource == "secrets" { 2 } else { 5 }) {
            0 => Call::Get { at, name: "b".into(), options: json },
            1 => Call::Write { verb: Verb::Create, at, name: String::new(), body: json.clone(), options: json },
            2 => Call::Log { level: Level::Info, message: "marker".into(), fields: json },
            3 => Call::Emit { at, name: "b".into(), event: json },
            _ => Call::Panic { message: "marker".into() },
        }
    }

    #[test]
    fn helm_and_tokens_count_as_secrets() {
        let write = |resource: &str, options: &str| {
            let at = Collection {
                cluster: String::new(),
                api_version: "v1".into(),
                resource: resource.into(),
                namespace: "a".into(),
            };
            Call::Write { verb: Verb::Create, at, name: "b".into(), body: Vec::new(), options: options.into() }
        };
        let release = crate::helm::Release { cluster: "a".into(), namespace: "b".into(), name: "c".into() };
        let helm = Call::Helm { action: crate::gateway::HelmAction::Inspect, release, argument: Vec::new() };
        let calls = [
            helm,
            write("serviceaccounts", r#"{"subresource": "token"}"#),
            write("tokenreviews", ""),
            write("serviceaccounts", ""),
        ];
        assert_eq!(calls.map(|call| call.touches_secret()), [true, true, true, false]);
    }

    #[test]
    fn a_tape_stays_in_its_bounds_and_keeps_no_content_from_before_or_after_a_secret() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (max, secret_at) = (random.usize(..40_000), random.usize(..40));
            let mut tape = Tape::new(max);
            for number in 0..20 {
                let call = any_call(&mut random, if number == secret_at { "secrets" } else { "configmaps" });
                tape.begin(&Arc::new(call), Duration::ZERO);
                tape.end(
                    &if random.bool() { Ok(Some(b"marker".into())) } else { Err(Fault::invalid("marker")) },
                    false,
                );
                let held: usize =
                    tape.steps.iter().map(|step| step.call.size() + step.answer.as_ref().map_or(0, answer_size)).sum();
                assert!(held <= tape.bytes && tape.bytes <= max, "seed {seed}");
            }
            let shown = |step: &Step| {
                let answer = step.answer.clone().map(|answer| answer.map(|bytes| bytes.map(String::from_utf8)));
                format!("{}{answer:?}", json!(step.call))
            };
            assert_eq!(tape.has_touched_secret(), secret_at < 20, "seed {seed}");
            assert!(secret_at >= 20 || tape.steps.iter().all(|step| !shown(step).contains("marker")), "seed {seed}");
            assert!(tape.gap.is_some() || tape.steps.len() == 20, "seed {seed}");
        }
    }
}
