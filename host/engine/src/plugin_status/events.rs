//! Events about a Plugin object.

use http::Method;
use oarlock_common::shorten;
use oarlock_kube::api::{RequestPath, Resource};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::json;

use crate::plugin_objects::{API_VERSION, KIND, Metadata};

/// With the mark that it was cut, this is within the server's 1,024.
const MAX_MESSAGE_BYTES: usize = 1020;

#[derive(PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Event {
    /// Tries once, because the status and the log say the same.
    pub async fn send(&self, hub: &Cluster, about: &Metadata) {
        let Metadata { namespace, name, uid, .. } = about;
        let now = jiff::Timestamp::now();
        let seconds = now.strftime("%FT%TZ").to_string();
        let body = json!({
            "metadata": {"name": format!("{}.{:x}", format!("{name:.200}").trim_end_matches(['.', '-']), now.as_nanosecond())},
            "involvedObject": {"apiVersion": API_VERSION, "kind": KIND, "namespace": namespace, "name": name, "uid": uid},
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": shorten(self.message.clone(), MAX_MESSAGE_BYTES),
            "source": {"component": "oarlock"},
            "firstTimestamp": seconds,
            "lastTimestamp": seconds,
            "count": 1,
        });
        let events = Resource::known("v1", "events");
        let Ok(path) = RequestPath::collection(&events, namespace) else { return };
        let request = ApiRequest::new(Method::POST, path, body.to_string());
        if let Err(error) = hub.send(&request, Some(&events), Cluster::TIMEOUT).await {
            tracing::debug!(namespace, name, error = error.message, "cannot create an Event about a Plugin");
        }
    }
}
