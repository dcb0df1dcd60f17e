//! Has one plugin decide one AdmissionReview, and reports how that went.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use kube::core::admission::AdmissionResponse;
use oarlock_common::{ClusterName, TimeSpan, shorten, task};
use oarlock_kube::api::ObjectName;
use oarlock_sandbox::{Collection, Outcome, ReconcileRequest};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};

use super::context::{Admission, active_webhooks};
use super::decision::{MAX_MESSAGE_BYTES, respond, to_review};
use super::places::Places;
use crate::gateway::{KeyClient, Mode, Session};
use crate::history::{self, CallLog, History, Record};
use crate::manifest::Webhook;
use crate::plugins::Revision;
use crate::scheduler::{Flow, QueueStatus};
use crate::tracking::{Cause, ControllerId, Key, Tracker, log_key};

/// The time for a review, with its wait for a place. It is less than the API server waits, so that a failure has its
/// cause.
const MAX_TIME: Duration = Duration::from_secs(8);
const MAX_NAME_BYTES: usize = 253;

/// An AdmissionReview. Its request stays text, so that the plugin gets exactly what the server sent.
#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: &'a RawValue,
}

/// The parts of a review's request that the host reads.
#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(default)]
    resource: GroupVersionResource,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    name: String,
    /// None in a delete.
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupVersionResource {
    group: String,
    version: String,
    resource: String,
}

impl Request<'_> {
    /// The reviewed object, without its content.
    fn subject(&self) -> ReconcileRequest {
        let short = |text: &str| shorten(text.into(), MAX_NAME_BYTES);
        let GroupVersionResource { group, version, resource } = &self.resource;
        let api_version = short(format!("{group}/{version}").trim_start_matches('/'));
        let at = Collection {
            cluster: ClusterName::Hub,
            api_version,
            resource: short(resource),
            namespace: short(&self.namespace),
        };
        ReconcileRequest { at, name: short(&self.name), object: None, context: Vec::new() }
    }
}

pub struct Reviewer {
    admission: Admission,
    places: Places,
}

/// Forgets a review's reads when it is dropped, so that they wake nothing however the review ends.
struct ForgetReads<'a>(&'a Tracker, &'a Key);

impl Drop for ForgetReads<'_> {
    fn drop(&mut self) {
        self.0.end_last_run(self.1);
    }
}

/// The plugin's answer, or why there is none.
type Answer = Result<AdmissionResponse, String>;

impl Reviewer {
    pub fn new(admission: Admission) -> Self {
        Self { admission, places: Places::default() }
    }

    /// Runs a plugin's webhook on a review. An error leaves the decision to the webhook's failure policy.
    pub async fn review(&self, plugin: &str, name: &str, review: &[u8]) -> Result<Value, (StatusCode, String)> {
        let missing = || (StatusCode::NOT_FOUND, "no plugin serves this webhook".to_owned());
        let revision = self.admission.plugins.current(plugin).ok_or_else(missing)?;
        let webhook = active_webhooks(&revision).iter().find(|webhook| webhook.name == name).ok_or_else(missing)?;
        let malformed =
            |_: serde_json::Error| (StatusCode::BAD_REQUEST, "the body is not an AdmissionReview".to_owned());
        let request_json = serde_json::from_slice::<Review>(review).map_err(malformed)?.request.get();
        let request: Request = serde_json::from_str(request_json).map_err(malformed)?;

        let started = Instant::now();
        let subject = request.subject();
        let key = self.key_for(&revision, name, &subject);
        let deciding = task::catch_panic(self.decide(&revision, webhook, &key, &request, request_json)).await;
        let (answer, call_log) = deciding.unwrap_or_else(|error| (Err(error.message), CallLog::default()));
        let answer = answer.map_err(|error| shorten(error, MAX_MESSAGE_BYTES));
        self.report(&revision, key, subject.at.kind(), &answer, call_log, started.elapsed());
        answer.map(to_review).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error))
    }

    async fn decide(
        &self,
        revision: &Arc<Revision>,
        webhook: &Webhook,
        key: &Key,
        request: &Request<'_>,
        json: &str,
    ) -> (Answer, CallLog) {
        let started = Instant::now();
        let call_log = History::new_call_log(&request.subject(), self.admission.policy.current().config.history);
        let Ok(_place) = timeout(MAX_TIME, self.places.take(&revision.plugin, &webhook.name)).await else {
            return (
                Err(format!("the webhook's earlier reviews have kept this one waiting for {MAX_TIME:?}")),
                call_log,
            );
        };
        let _forget = ForgetReads(&self.admission.tracker, key);
        let mut limits = revision.config().limits.clone();
        let time_left = MAX_TIME.saturating_sub(Duration::from_millis(started.elapsed().as_millis() as u64));
        limits.wall_time = TimeSpan(limits.wall_time.0.min(time_left));
        let client = KeyClient::new(self.admission.gateway.clone(), revision.clone(), key.clone());
        let session = Session::new(Mode::Admit(client), limits);
        let (decision, call_log) = session.admit(&*revision.program, &webhook.name, json.as_bytes(), call_log).await;
        let answer = decision
            .map_err(|crash| crash.0)
            .and_then(|decision| respond(&decision, &request.uid, request.object, webhook.r#type));
        (answer, call_log)
    }

    /// Adds a review that has ended to the metrics and the history, and logs it if it failed.
    fn report(
        &self,
        revision: &Revision,
        key: Key,
        kind: String,
        answer: &Answer,
        call_log: CallLog,
        duration: Duration,
    ) {
        let Admission { metrics, history, policy, .. } = &self.admission;
        let (result, mut outcome) = match answer {
            Ok(response) if response.allowed => ("allowed", Outcome::Done),
            Ok(response) => ("denied", Outcome::Terminal(response.result.message.clone())),
            Err(error) => {
                log_key!(warn, key, error, "admission failed");
                ("failed", Outcome::Crash(error.clone()))
            }
        };
        metrics.count_review(key.plugin(), key.webhook().unwrap_or_default(), result, duration);
        let budget = policy.current().config.history;
        if budget.0 == 0 {
            return;
        }
        if call_log.has_touched_secret() {
            outcome.withhold_error();
        }
        let record = Record {
            id: history.next_id(),
            key,
            version: revision.manifest.version.clone(),
            digest: revision.digest.clone(),
            config: revision.config(),
            at: Timestamp::now() - duration,
            duration,
            causes: vec![Cause::Other("an admission request")],
            queue_status: QueueStatus::default(),
            call_log,
            outcome,
            awaits_job: false,
            is_dry_run: false,
            is_evidence: false,
            review: Some(history::Review { kind, result }),
        };
        history.add(record, budget);
    }

    /// A key that stands for the review in the log, the history and the tracker. It is never queued to run.
    fn key_for(&self, revision: &Revision, webhook: &str, subject: &ReconcileRequest) -> Key {
        let flow = Flow { owner: revision.owner.clone(), plugin: revision.plugin.clone(), cluster: ClusterName::Hub };
        let kind = format!("{}{webhook}", ControllerId::WEBHOOK_PREFIX);
        let controller = ControllerId { flow, cluster: self.admission.hub.id, kind, name: String::new() };
        Key { controller: Arc::new(controller), name: ObjectName::new(&subject.at.namespace, &subject.name) }
    }
}
