//! Kubernetes Events.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::door::Use;
use super::{Collection, Forecast, Run, Verb};
use crate::api::{Resource, Route, check_segment, json};
use crate::clusters::Request;
use crate::fault::{Answer, Fault, shorten};

const REPEAT_INTERVAL: Duration = Duration::from_secs(600);
const MAX_MESSAGE_BYTES: usize = 1020;
const MAX_REASON_BYTES: usize = 128;

#[derive(Hash, Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    r#type: String,
    reason: String,
    message: String,
    #[serde(default)]
    uid: String,
}

/// The Events that were sent lately, so that a retry does not repeat them.
#[derive(Default)]
pub struct RecentEvents {
    hasher: RandomState,
    sent: Mutex<HashMap<u64, Instant>>,
}

impl RecentEvents {
    pub fn forget_old(&self) {
        self.sent.lock().retain(|_, at| at.elapsed() < REPEAT_INTERVAL);
    }
}

impl Run {
    pub(super) async fn emit(&mut self, about: &Collection, name: &str, event: &[u8]) -> Answer<()> {
        let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
        let events = Collection {
            cluster: about.cluster.clone(),
            api_version: "v1".into(),
            resource: "events".into(),
            namespace: namespace.into(),
        };
        let target = self.open(&events, Use { verbs: &["create"], ..Use::default() })?;
        let (resource, event) =
            (Resource::new(&about.api_version, &about.resource)?, json::argument::<Event>(event, "event")?);
        check_segment(name)?;
        if !matches!(event.r#type.as_str(), "Normal" | "Warning")
            || !(1..=MAX_REASON_BYTES).contains(&event.reason.len())
        {
            return Err(Fault::invalid("an Event needs the type Normal or Warning, and a short reason"));
        }
        if let Some(rehearsal) = &mut self.rehearsal {
            rehearsal
                .leave_out(format!("emit an Event about {resource} {name} on {:?}", target.cluster), Forecast::NotRun);
            return Ok(());
        }
        let services = self.services.clone();
        let identity =
            services.events.hasher.hash_one((&self.plugin.id, target.cluster.id, &resource, namespace, name, &event));
        if services.events.sent.lock().contains_key(&identity) {
            return Ok(());
        }

        self.pace(Verb::Create).await?;
        let request = self.signed(Request::new(Method::POST, Route::collection(&target.resource, namespace)?, ""));
        let (manager, timeout) = (self.plugin.field_manager(), self.request_timeout());
        let sending = async {
            let now = jiff::Timestamp::now();
            let seconds = now.strftime("%FT%TZ").to_string();
            let prefix: String = name.chars().filter(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')).take(100).collect();
            let event_name = format!("{}.{:x}", prefix.trim_matches('-'), now.as_nanosecond());
            let body = json!({
                "metadata": {"name": event_name.trim_start_matches('.')},
                "involvedObject": {
                    "apiVersion": resource.api_version(),
                    "kind": target.cluster.served(&resource).await?.kind,
                    "namespace": about.namespace,
                    "name": name,
                    "uid": event.uid,
                },
                "type": event.r#type,
                "reason": event.reason,
                "message": shorten(event.message, MAX_MESSAGE_BYTES),
                "source": {"component": manager},
                "firstTimestamp": seconds,
                "lastTimestamp": seconds,
                "count": 1,
            });
            target
                .cluster
                .send(&Request { body: body.to_string().into(), ..request }, Some(&target.resource), timeout)
                .await
        };
        self.waiting_for(&target.cluster, sending).await?;
        services.events.sent.lock().insert(identity, Instant::now());
        services.metrics.count_write(self.key.plugin(), "event");
        Ok(())
    }
}
