//! `send`, which makes an HTTP request to one of the plugin's endpoints.

use std::sync::Arc;

use http::Method;
use oarlock_common::{Error, ErrorClass, Reason, Result, shorten};
use oarlock_kube::cache::StorePart;
use oarlock_sandbox::{Reply, RequestHead};
use serde_json::Value;

use super::client::{KeyClient, Outage};
use super::dry_run::Effects;
use super::planned_change::{DryRunResult, Effect, PlannedChange};
use super::waiting::Awaited;
use super::write_body::Write;
use crate::endpoints::{Endpoint, Request, SecretProblem};
use crate::tracking::{ChangeFilter, Dependency};

const MAX_DENIAL_BYTES: usize = 1024;
/// What a dry run answers to a request that it does not send, so that the plugin goes on to its next step.
const DRY_RUN_HEAD: &str =
    r#"{"status":200,"headers":[["content-type","application/json"],["oarlock-dry-run","true"]]}"#;

/// See [`PlannedChange::subject`]. The URL of any request but a deletion counts as one of its fields.
fn subject(endpoint: &Endpoint, Request { method, url, .. }: &Request) -> String {
    if method == Method::DELETE { format!("{method} {url}") } else { format!("{method} {}", endpoint.name) }
}

impl KeyClient {
    /// `effects` is None for a request that only reads, which is sent in every mode.
    pub(super) async fn request(
        &mut self,
        head: &RequestHead,
        body: &[u8],
        effects: Option<Effects<'_>>,
    ) -> Result<Reply> {
        let _body = self.memory.reserve(2 * body.len())?;
        let request = Request::new(head, body)?;
        let endpoint = self.endpoint_for(&request)?;
        let lease = match effects {
            None => None,
            Some(Effects::Real(lease)) => {
                if self.guard.is_some() {
                    let planned = self.plan_request(&endpoint, &request, body)?;
                    self.check_change(|| planned).await?;
                }
                Some(lease)
            }
            Some(Effects::DryRun(dry_run)) => {
                if let Some(reply) = dry_run.responses.lock().take(&subject(&endpoint, &request), body) {
                    return Ok(reply);
                }
                dry_run.planned.push(self.plan_request(&endpoint, &request, body)?);
                return Ok(Reply::Response { head: DRY_RUN_HEAD.into(), body: "{}".into() });
            }
        };
        let rate = ("httpRequestsPerSecond", self.config().limits.http_requests_per_second);
        self.wait_for_rate(&self.account.requests, rate, "HTTP requests are being delayed").await?;
        let may_send = |client: &Self| {
            lease.map_or(Ok(()), |lease| lease.check().and_then(|()| client.check_not_withdrawn()))?;
            if Arc::ptr_eq(&client.endpoint_for(&request)?, &endpoint) {
                return Ok(());
            }
            Err(Error::not_granted("the plugin's endpoints changed while its request waited"))
        };
        let result = self.send_request(&endpoint, &request, may_send).await;
        let status = result.as_ref().map_or_else(|error| error.reason.to_string(), |(status, _)| status.to_string());
        self.gateway.metrics.count_http_request(self.key.plugin(), &endpoint.name, status);
        // After a request that may have been sent, only the plugin can tell whether to run again.
        self.summary.must_retry |= result.as_ref().is_err_and(|error| error.class == ErrorClass::Unavailable);
        let (status, reply) = result?;
        if status == 429 || status >= 500 {
            self.summary.note_outage(Outage::Other);
        }
        if lease.is_some() {
            self.keep_response(&subject(&endpoint, &request), (status >= 400).then_some(body), &reply);
        }
        Ok(reply)
    }

    /// A request that may change something, as a dry run notes it.
    fn plan_request(&self, endpoint: &Endpoint, request: &Request, body: &[u8]) -> Result<PlannedChange> {
        let _reservation = self.memory.reserve(Write::memory_for(body, &self.memory))?;
        let sent = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body)));
        Ok(PlannedChange {
            action: format!("send {} to endpoint {}", request.method, endpoint.name),
            subject: subject(endpoint, request),
            effect: if request.method == Method::DELETE { Effect::Delete } else { Effect::Write },
            result: DryRunResult::NotSent,
            versions: [None, Some(serde_json::json!({"url": request.url.to_string(), "body": sent}))],
            _reservation,
        })
    }

    /// The endpoint with the longest prefix among those that allow the request.
    fn endpoint_for(&self, Request { method, url, .. }: &Request) -> Result<Arc<Endpoint>> {
        let config = self.config();
        let allowing = config.endpoints.iter().filter(|(_, endpoint)| endpoint.allows(method.as_str(), url));
        if let Some((name, endpoint)) = allowing.max_by_key(|(_, endpoint)| endpoint.url.path().len()) {
            return Ok(self.gateway.endpoints.get(name, endpoint));
        }
        let granted: Vec<String> = config.endpoints.iter().map(|(_, endpoint)| endpoint.describe()).collect();
        let cause = if !self.revision.manifest.http {
            "its manifest must request `http`, and the host's configuration must give it an endpoint".into()
        } else if granted.is_empty() {
            "the host's configuration gives it no endpoint".into()
        } else {
            format!("the request is outside its endpoints, which are {}", granted.join("; "))
        };
        let attempt = format!("send {} to {}", shorten(method.to_string(), 20), url.origin());
        Err(Error::not_granted(shorten(
            format!("plugin {} may not {attempt}: {cause}", self.revision.plugin),
            MAX_DENIAL_BYTES,
        )))
    }

    /// Sends a request within the endpoint's share of the workers. `may_send` is checked after all the waiting.
    async fn send_request(
        &self,
        endpoint: &Endpoint,
        request: &Request,
        may_send: impl Fn(&Self) -> Result<()>,
    ) -> Result<(u16, Reply)> {
        let _waiting = self.shared.waits.begin(Awaited::Endpoint(endpoint.name.clone()));
        let tracker = &self.gateway.tracker;
        let answering = Dependency::EndpointAnswering(endpoint.name.clone());
        let limit = endpoint.limit(&self.revision.owner);
        // Half, so that a plugin whose endpoint hangs goes on with its other keys.
        let size = endpoint.config.concurrency.min(self.config().limits.concurrency.div_ceil(2));
        let Some(permit) = limit.enter(size).await else {
            self.depend(answering, ChangeFilter::Always);
            limit.owe_wake_up();
            let message = format!("endpoint {} is slow, and has {size} requests waiting", endpoint.name);
            return Err(Error::unavailable(Reason::EndpointBusy, message));
        };
        let headers = self
            .gateway
            .endpoints
            .headers(endpoint)
            .await
            .map_err(|problem| self.await_credential(endpoint, problem))?;
        may_send(self)?;
        let longest = endpoint.config.timeout.map_or_else(|| self.request_timeout(), |timeout| timeout.0);
        let timeout = request.timeout.map_or(longest, |wanted| wanted.min(longest));
        let response = endpoint.send(request, &headers, timeout, &self.memory).await?;
        drop(permit);
        if limit.take_wake_up(size) {
            tracker.announce(&answering);
        }
        Ok(response)
    }

    /// Has the key woken when the Secret changes, and makes the error.
    fn await_credential(&self, endpoint: &Endpoint, SecretProblem { message, watch }: SecretProblem) -> Error {
        if let Some((watch, name)) = watch {
            for dependency in
                [Dependency::WatchStatus(watch.id), Dependency::Objects(watch.id, StorePart::Object(name))]
            {
                self.depend(dependency, ChangeFilter::Objects(watch.clone(), None));
            }
        }
        let cause = if self.revision.owner.is_tenant() { "the host's log says why" } else { &message };
        Error::unavailable(
            Reason::CredentialUnavailable,
            format!("endpoint {} has no credential: {cause}", endpoint.name),
        )
    }
}
