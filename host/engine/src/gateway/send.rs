//! Sends a plugin's write to the server, within the plugin's rates, and makes sense of the response.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use oarlock_common::{Error, Reservation, Result, TokenBucket};
use oarlock_kube::api::{Object, ObjectName, parse_for_comparing};
use oarlock_kube::cache::WriteEffect;
use oarlock_kube::clusters::{ApiRequest, ApiResponse};
use oarlock_sandbox::Verb;
use tokio::time::Instant;

use super::authorize::Target;
use super::client::{KeyClient, Outage};
use super::subresource::check_subresource;
use super::waiting::Awaited;
use super::write_body::Write;
use crate::grant::Grant;
use crate::replicas::LeaseGuard;
use crate::tracking::log_key;

/// The response to a write that the server accepted.
pub struct WriteResponse {
    body: String,
    /// None if the body is not the object itself, as for a Status or a subresource's own kind.
    pub object: Option<Arc<Object>>,
    pub is_created: bool,
    _reservation: Reservation,
}

impl WriteResponse {
    /// What the plugin gets.
    pub fn into_json(self) -> String {
        self.object.map_or(self.body, |object| object.json().into())
    }

    /// What the write did to its object, as far as this response tells.
    pub fn effect(&self, write: &Write) -> WriteEffect {
        let ask_the_server = WriteEffect::Unknown(Instant::now());
        let is_delete = write.verb == Verb::Delete;
        match &self.object {
            // When the last finalizer goes, the response shows the object as it was, although it is deleted.
            Some(object) if (object.is_deleting() || is_delete) && object.finalizers().is_empty() => ask_the_server,
            Some(object) => WriteEffect::Written(object.clone()),
            None if is_delete => {
                let status = parse_for_comparing(&self.body).unwrap_or_default();
                let uid = status["details"]["uid"].as_str().or(write.options.uid.as_deref());
                uid.map_or(ask_the_server, |uid| WriteEffect::Deleted(uid.into()))
            }
            None => ask_the_server,
        }
    }
}

impl KeyClient {
    /// Waits until the account's write rate allows another write. Deletes beyond their rate are refused instead.
    ///
    /// The lease, the rollout and the grant are checked again afterwards, because each may have gone during the wait.
    pub(super) async fn wait_for_write_rate(&mut self, verb: Verb, lease: &LeaseGuard) -> Result<()> {
        let config = self.config();
        lease.check()?;
        let deletes = config.limits.deletes_per_minute;
        if verb == Verb::Delete && self.account.deletes.take(1, deletes, Duration::from_secs(60)).is_err() {
            // The rate is the account's, whichever version has spent it.
            self.summary.note_outage(Outage::Other);
            return Err(Error::exhausted("deletesPerMinute", deletes));
        }
        let rate = ("writesPerSecond", config.limits.writes_per_second);
        self.wait_for_rate(&self.account.writes, rate, "writes are being delayed").await?;
        lease.check()?;
        self.check_not_withdrawn()?;
        self.check_grant_is_still(&config.grant)
    }

    /// Takes one token from a bucket, and waits for it if need be. `limit` is the name and the value of its rate.
    pub(super) async fn wait_for_rate(
        &self,
        bucket: &TokenBucket,
        (limit, rate): (&'static str, usize),
        notice: &str,
    ) -> Result<()> {
        let _turn = self.shared.rate_turn.lock().await;
        while let Err(wait) = bucket.take(1, rate, Duration::from_secs(1)) {
            let error = Error::exhausted(limit, rate);
            if rate == 0 {
                return Err(error);
            }
            if bucket.is_notice_due() {
                log_key!(warn, self.key, error = error.message, "{notice}");
            }
            let _waiting = self.shared.waits.begin(Awaited::Rate(limit));
            tokio::time::sleep(wait).await;
        }
        Ok(())
    }

    pub(super) fn check_grant_is_still(&self, grant: &Arc<Grant>) -> Result<()> {
        if self.config().grant != *grant {
            return Err(Error::not_granted("the plugin's grant changed while its write waited"));
        }
        Ok(())
    }

    pub(super) async fn send(&mut self, target: &Target, name: &ObjectName, write: &Write) -> Result<WriteResponse> {
        self.check_owners(target, name, write).await?;
        let Target { cluster, resource, .. } = target;
        let subresource = &write.options.subresource;
        let request = self.as_manager(write.request(resource, name.namespace())?, self.manager_of(write));
        let timeout = self.request_timeout();
        let requests = async {
            let api_resource = cluster.discover(resource).await?;
            api_resource.check_namespace(name.namespace(), false)?;
            check_subresource(cluster, &api_resource, subresource)?;
            Ok((cluster.send(&request, Some(resource), timeout).await?, api_resource))
        };
        let (ApiResponse { status, body, warnings, reservation }, api_resource) =
            self.call_kind(cluster, resource, requests).await?;
        self.warnings = warnings;
        self.wake_those_turned_away(cluster);
        if !write.stores_nothing() {
            self.gateway.metrics.count_write(self.key.plugin(), write.verb.into());
        }
        let parsed = Object::parse(&body, resource.api_version(), &api_resource.kind).ok();
        let object = parsed.filter(|object| object.name == *name && object.kind() == api_resource.kind).map(Arc::new);
        self.shared.seen.lock().add_uncached(cluster, object.as_slice());
        Ok(WriteResponse { body, object, is_created: status == StatusCode::CREATED, _reservation: reservation })
    }

    /// Adds the plugin's field manager, its tenant's identity and the deadline to a request.
    pub(super) fn as_the_plugin(&self, request: ApiRequest) -> ApiRequest {
        self.as_manager(request, self.revision.field_manager())
    }

    pub(super) fn manager_of(&self, write: &Write) -> String {
        match &write.options.field_manager {
            Some(chosen) => self.revision.chosen_field_manager(chosen),
            None => self.revision.field_manager(),
        }
    }

    fn as_manager(&self, request: ApiRequest, field_manager: String) -> ApiRequest {
        let route = request.route.with("fieldManager", field_manager);
        let route = route.with("timeout", format!("{}ms", self.request_timeout().as_millis()));
        ApiRequest { route, caller: self.caller(), ..request }
    }
}
