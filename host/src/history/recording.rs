//! One reconcile as a file. `docs/debugging.md` describes the format, which later releases must go on reading.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::Record;
use crate::api::json::bytes;
use crate::config::{Limits, Size, Span};
use crate::fault::Fault;
use crate::gateway::{Call, Collection, Step};
use crate::sandbox::{Request, Verdict};

const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recording {
    oarlock_recording: u64,
    pub plugin: String,
    pub version: String,
    pub digest: String,
    /// Nanoseconds since the Unix epoch.
    pub started: u64,
    limits: RecordedLimits,
    request: RecordedRequest,
    calls: Vec<RecordedCall>,
    pub result: Verdict,
}

/// Those that can stop a plugin between two calls.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RecordedLimits {
    memory_bytes: u32,
    cpu_milliseconds: u32,
    wall_time_milliseconds: u32,
}

#[derive(Serialize, Deserialize)]
struct Bytes(#[serde(with = "bytes")] Vec<u8>);

#[derive(Serialize, Deserialize)]
struct RecordedRequest {
    at: Collection,
    name: String,
    object: Option<Bytes>,
    context: Bytes,
}

#[derive(Serialize, Deserialize)]
struct RecordedCall {
    microseconds: u64,
    call: Arc<Call>,
    answer: RecordedAnswer,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RecordedAnswer {
    Ok(Option<Bytes>),
    Error(Fault),
    Stopped,
}

impl Recording {
    /// The error says why the record cannot be replayed.
    pub fn of(record: &Record) -> Result<Self, &'static str> {
        let Request { at, name, object, context } =
            record.request.clone().ok_or(record.why_not_replayable().unwrap_or_default())?;
        let limits = &record.terms.limits;
        let [cpu_milliseconds, wall_time_milliseconds] =
            [limits.cpu, limits.wall_time].map(|span| span.0.as_millis() as u32);
        let call = |step: &Step| RecordedCall {
            microseconds: step.at.as_micros() as u64,
            call: step.call.clone(),
            answer: match step.answer.clone() {
                Some(Ok(answer)) => RecordedAnswer::Ok(answer.map(Bytes)),
                Some(Err(fault)) => RecordedAnswer::Error(fault),
                None => RecordedAnswer::Stopped,
            },
        };
        Ok(Self {
            oarlock_recording: FORMAT,
            plugin: record.key.plugin().into(),
            version: record.version.to_string(),
            digest: record.digest.clone(),
            started: record.at.as_nanosecond().try_into().unwrap_or_default(),
            limits: RecordedLimits {
                memory_bytes: limits.memory.0.try_into().unwrap_or(u32::MAX),
                cpu_milliseconds,
                wall_time_milliseconds,
            },
            request: RecordedRequest { at, name, object: object.map(Bytes), context: Bytes(context) },
            calls: record.tape.steps.iter().map(call).collect(),
            result: record.verdict.clone(),
        })
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            oarlock_recording: u64,
        }
        const REMEDY: &str = "it is not a whole recording: save one with `oarlock explain --save`";
        let text = text.trim_start_matches('\u{feff}');
        let format = serde_json::from_str::<Header>(text).context(REMEDY)?.oarlock_recording;
        ensure!(format == FORMAT, "it has format {format}, and this release reads format {FORMAT}: upgrade oarlock");
        serde_json::from_str(text).context(REMEDY)
    }

    pub fn request(&self) -> Request {
        let RecordedRequest { at, name, object, context } = &self.request;
        Request {
            at: at.clone(),
            name: name.clone(),
            object: object.as_ref().map(|object| object.0.clone()),
            context: context.0.clone(),
        }
    }

    /// A call that spent another budget is recorded as stopped, so those need no limit here.
    pub fn limits(&self) -> Limits {
        let span = |milliseconds: u32| Span(Duration::from_millis(milliseconds.into()));
        let RecordedLimits { memory_bytes, cpu_milliseconds, wall_time_milliseconds } = self.limits;
        let most = Limits::OPERATOR;
        Limits {
            memory: Size(memory_bytes as usize),
            cpu: span(cpu_milliseconds),
            wall_time: span(wall_time_milliseconds),
            host_calls: most.host_calls + self.calls.len(),
            writes: usize::MAX,
            deletes: usize::MAX,
            log_bytes: most.host_call_bytes,
            ..most
        }
    }

    pub fn steps(&self) -> Vec<Step> {
        let step = |RecordedCall { microseconds, call, answer }: &RecordedCall| Step {
            at: Duration::from_micros(*microseconds),
            call: call.clone(),
            answer: match answer {
                RecordedAnswer::Ok(answer) => Some(Ok(answer.as_ref().map(|bytes| bytes.0.clone()))),
                RecordedAnswer::Error(fault) => Some(Err(fault.clone())),
                RecordedAnswer::Stopped => None,
            },
            was_skipped: false,
        };
        self.calls.iter().map(step).collect()
    }
}
