//! `emit`, which creates a Kubernetes Event.

use std::collections::BTreeMap;

use http::Method;
use oarlock_common::{Error, Result, json, shorten};
use oarlock_kube::api::{RequestPath, Resource, check_segment};
use oarlock_kube::clusters::ApiRequest;
use oarlock_sandbox::{Collection, Reply, Verb};
use serde::Deserialize;
use serde_json::{Value, json};

use super::authorize::Action;
use super::client::KeyClient;
use super::dry_run::Effects;
use super::planned_change::{DryRunResult, Effect, PlannedChange};
use super::write_body::Write;

/// With the mark that it was cut, this is within the server's 1,024.
const MAX_MESSAGE_BYTES: usize = 1020;
const MAX_REASON_BYTES: usize = 128;

/// An Event as a plugin gives it.
#[derive(Hash, Deserialize)]
#[serde(deny_unknown_fields)]
struct Event {
    r#type: String,
    reason: String,
    message: String,
    #[serde(default)]
    uid: String,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
    action: Option<String>,
    /// An `ObjectReference`, all of whose fields are strings.
    related: Option<BTreeMap<String, String>>,
}

impl Event {
    fn parse(json: &[u8]) -> Result<Self> {
        let event: Self = json::argument(json, "event")?;
        if !matches!(event.r#type.as_str(), "Normal" | "Warning")
            || !(1..=MAX_REASON_BYTES).contains(&event.reason.len())
        {
            return Err(Error::invalid("an Event needs the type Normal or Warning, and a short reason"));
        }
        Ok(event)
    }

    /// The object to create. Its name is that of the object it is about and the time, as in client-go.
    fn to_object(&self, about: &Collection, kind: &str, name: &str, component: &str) -> Value {
        let now = jiff::Timestamp::now();
        let seconds = now.strftime("%FT%TZ").to_string();
        let prefix: String = name.chars().filter(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')).take(100).collect();
        let event_name = format!("{}.{:x}", prefix.trim_matches('-'), now.as_nanosecond());
        json!({
            "metadata": {"name": event_name.trim_start_matches('.'), "annotations": self.annotations},
            "action": self.action,
            "related": self.related,
            "involvedObject": {
                "apiVersion": about.api_version,
                "kind": kind,
                "namespace": about.namespace,
                "name": name,
                "uid": self.uid,
            },
            "type": self.r#type,
            "reason": self.reason,
            "message": shorten(self.message.clone(), MAX_MESSAGE_BYTES),
            "source": {"component": component},
            "firstTimestamp": seconds,
            "lastTimestamp": seconds,
            "count": 1,
        })
    }
}

impl KeyClient {
    pub(super) async fn emit(
        &mut self,
        about: &Collection,
        name: &str,
        event: &[u8],
        effects: Effects<'_>,
    ) -> Result<Reply> {
        let namespace = if about.namespace.is_empty() { "default" } else { &about.namespace };
        let events = Collection {
            cluster: about.cluster.clone(),
            api_version: "v1".into(),
            resource: "events".into(),
            namespace: namespace.into(),
        };
        let target = self.authorize(&events, Action::CREATE)?;
        let resource = Resource::new(&about.api_version, &about.resource)?;
        let _parsed = self.memory.reserve(Write::memory_for(event, &self.memory))?;
        let event = Event::parse(event)?;
        check_segment(name)?;
        let lease = match effects {
            Effects::Real(lease) => lease,
            Effects::DryRun(dry_run) => {
                let action = format!("emit an Event about {resource} {name} on {}", about.cluster);
                dry_run.planned.push(PlannedChange::left_out(action, Effect::Nothing, DryRunResult::NotRun, None));
                return Ok(Reply::Done);
            }
        };
        let identity = (self.revision.plugin.clone(), target.cluster.id, &resource, namespace, name, &event);
        if self.gateway.recent_events.contains(&identity) {
            return Ok(Reply::Done);
        }

        self.wait_for_write_rate(Verb::Create, lease).await?;
        let request = self.as_the_plugin(ApiRequest::new(
            Method::POST,
            RequestPath::collection(&target.resource, namespace)?,
            "",
        ));
        let component = self.revision.own_field_manager();
        let timeout = self.request_timeout();
        let requests = async {
            let kind = &target.cluster.discover(&resource).await?.kind;
            let body = event.to_object(about, kind, name, &component).to_string().into();
            target.cluster.send(&ApiRequest { body, ..request }, Some(&target.resource), timeout).await
        };
        self.call_cluster(&target.cluster, &target.resource, requests).await?;
        self.gateway.recent_events.insert(&identity);
        self.gateway.metrics.count_write(self.key.plugin(), "event");
        Ok(Reply::Done)
    }
}
