//! Keeps the hub's two webhook configurations in step with the plugins.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use oarlock_common::{Error, ErrorClass, LogOnce, Owner, Result};
use oarlock_kube::api::{Object, ObjectName, RequestPath, Resource, to_apply_body};
use oarlock_kube::cache::{Watch, WatchSpec};
use oarlock_kube::clusters::{ApiRequest, Cluster};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::context::{Admission, active_webhooks};
use super::fight::Fight;
use super::merge::{NAME_LABEL, NAME_SUFFIX, first_difference, items, merge};
use super::owner::OwningRole;
use crate::config::Config;
use crate::manifest::{Webhook, WebhookType};
use crate::plugins::Revision;
use crate::replicas::Shards;
use crate::tls::Identity;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const RETRY: Duration = Duration::from_secs(5);

/// How the API server reaches the host.
pub enum Address {
    Url(http::Uri),
    /// A Service's name. It is in the system namespace, and has port 443.
    Service(String),
}

/// The name of both of the host's webhook configurations.
pub fn configuration_name(namespace: &str) -> String {
    format!("oarlock.{namespace}")
}

/// The host's mutating or validating webhook configuration on the hub.
struct Configuration {
    webhook_type: WebhookType,
    kind: &'static str,
    watch: Arc<Watch>,
    /// The host's webhooks and their owner as it last wrote or found them. Having to write the same again is a repair.
    registered: Option<(Vec<Value>, Option<Value>)>,
    /// The resourceVersion that the host's write of them made, or 0 if it found them in place.
    written_version: u64,
    fight: Fight,
    problem: LogOnce<Error>,
}

/// Updates both configurations whenever they, the plugins, the policy or the certificate change.
///
/// Only the replica that holds the first shard writes.
pub async fn follow(
    admission: &Admission,
    address: &Address,
    owner: Option<&str>,
    mut identity: watch::Receiver<Option<Identity>>,
) {
    let namespace = &admission.namespace;
    let open = |webhook_type, kind, plural| {
        let spec = WatchSpec::object("", &configuration_name(namespace));
        let watch = admission.cache.watch(&admission.hub, &Resource::known(API_VERSION, plural), spec).ok()?;
        let (fight, problem) = (Fight::default(), LogOnce::default());
        Some(Configuration { webhook_type, kind, watch, registered: None, written_version: 0, fight, problem })
    };
    let mutating = open(WebhookType::Mutating, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
    let validating = open(WebhookType::Validating, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
    let Some(mut configurations) = mutating.zip(validating).map(<[_; 2]>::from) else { return };
    let [mut first, mut second] = configurations.each_ref().map(|configuration| configuration.watch.changes());
    let mut owner = owner.and_then(|name| OwningRole::watch(admission, name).ok());
    let mut plugins = admission.plugins.changes();
    let mut policy = admission.policy.changes();
    let mut shards = admission.shards.changes();
    loop {
        let bundle = identity
            .borrow_and_update()
            .as_ref()
            .map(|identity| BASE64_STANDARD.encode(&identity.bundle))
            .unwrap_or_default();
        let current = admission.policy.current();
        let mut absent = admission.plugins.absent(&Owner::Operator);
        let is_paused = |name: &str| {
            current.objects.get(&Owner::Operator).and_then(|specs| specs.get(name)).is_none_or(|spec| spec.paused)
        };
        absent.retain(|name| !is_paused(name) && admission.plugins.current(name).is_none());
        let owner_reference = owner.as_mut().and_then(OwningRole::reference);
        for configuration in &mut configurations {
            let Some(guard) = admission.shards.guard(Shards::FIRST) else { break };
            let mut webhooks = Vec::new();
            for revision in admission.plugins.revisions() {
                let own =
                    active_webhooks(&revision).iter().filter(|webhook| webhook.r#type == configuration.webhook_type);
                webhooks.extend(own.filter_map(|webhook| {
                    webhook_entry(&revision, webhook, &current.config, namespace, address, &bundle)
                }));
            }
            webhooks.extend(configuration.held_for(&absent));
            match guard.run(configuration.set(webhooks, owner_reference.clone(), namespace)).await.flatten() {
                Ok(()) => _ = configuration.problem.clear(),
                Err(error) => {
                    if configuration.problem.is_new(error.clone()) && !error.is_momentary() {
                        tracing::error!(error = error.message, "cannot register the webhooks; retrying");
                    }
                }
            }
        }
        tokio::select! {
            _ = first.changed() => {}
            _ = second.changed() => {}
            _ = plugins.changed() => {}
            _ = policy.changed() => {}
            _ = shards.changed() => {}
            _ = identity.changed() => {}
            () = tokio::time::sleep(RETRY) => {}
        }
    }
}

impl Configuration {
    /// The webhooks that these plugins have now. They stay while this replica cannot pull the plugins, or a policy would
    /// stop holding without anybody's decision.
    fn held_for(&self, plugins: &[String]) -> Vec<Value> {
        let cached = self.watch.read().get(&ObjectName::new("", self.name())).cloned().filter(|_| !plugins.is_empty());
        let held: Value = cached.and_then(|object| object.decode().ok()).unwrap_or_default();
        let is_of = |webhook: &Value, plugin: &String| {
            webhook["name"].as_str().is_some_and(|name| name.ends_with(&format!(".{plugin}{NAME_SUFFIX}")))
        };
        items(&held["webhooks"])
            .iter()
            .filter(|webhook| plugins.iter().any(|plugin| is_of(webhook, plugin)))
            .cloned()
            .collect()
    }

    /// Makes these the host's webhooks in the configuration, or deletes it if there are none.
    async fn set(&mut self, own: Vec<Value>, owner: Option<Value>, system_namespace: &str) -> Result<()> {
        let (cached, watch_version) = {
            let contents = self.watch.read();
            contents.check_synced()?;
            (contents.get(&ObjectName::new("", self.name())).cloned(), contents.version)
        };
        let cached_version = cached.as_ref().map(|object| object.version);
        let is_repair =
            self.registered.as_ref().is_some_and(|(webhooks, earlier)| (webhooks, earlier) == (&own, &owner));
        // The watch shows the last write, or has not caught up with it. Either way nobody is known to have undone it.
        let is_untouched = cached_version == Some(self.written_version) || watch_version < self.written_version;
        if is_repair && (is_untouched || self.fight.must_wait()) {
            return Ok(());
        }
        let held = cached.map(|object| object.decode::<Value>()).transpose()?.unwrap_or_default();
        let mut owners = items(&held["metadata"]["ownerReferences"]).to_vec();
        let new_owner = owner.clone().filter(|owner| !owners.contains(owner));
        let owners = new_owner.map(|new| {
            owners.retain(|other| (&other["kind"], &other["name"]) != (&new["kind"], &new["name"]));
            owners.into_iter().chain([new]).collect::<Value>()
        });
        let held = items(&held["webhooks"]);
        let merged = if own.is_empty() { Vec::new() } else { merge(held, &own, system_namespace) };
        let is_in_step = if own.is_empty() { cached_version.is_none() } else { merged == held && owners.is_none() };
        if is_in_step {
            // The watch may yet deliver the last write, which was of other webhooks.
            self.written_version = 0;
        } else {
            self.written_version = match self.write(&merged, owners, cached_version).await {
                // The watch is about to deliver the change that came first.
                Err(error) if matches!(error.class, ErrorClass::Conflict | ErrorClass::NotFound) => return Ok(()),
                other => other?,
            };
            if is_repair && self.fight.record_repair() {
                let field = first_difference(held, &merged);
                tracing::warn!(
                    kind = self.kind,
                    object = self.name(),
                    field = field.as_str(),
                    "another writer is fighting over the webhook configuration; slowing down. \
                     `kubectl get -o yaml --show-managed-fields` names it"
                );
            }
        }
        self.registered = Some((own, owner));
        Ok(())
    }

    /// Creates, patches or deletes the configuration, and returns the resourceVersion that the watch has to reach.
    ///
    /// A patch is conditional on `cached_version`, so that it drops nothing that was added meanwhile. `owners` is None
    /// if they stay as they are.
    async fn write(&self, webhooks: &[Value], owners: Option<Value>, cached_version: Option<u64>) -> Result<u64> {
        let mut metadata = json!({"name": self.name()});
        if let Some(owners) = owners {
            metadata["ownerReferences"] = owners;
        }
        let resource = &self.watch.resource;
        let route = RequestPath::object(resource, "", self.name(), "")?;
        let patch = |content_type: &'static str, route: RequestPath, body: Value| ApiRequest {
            content_type,
            ..ApiRequest::new(Method::PATCH, route.with("fieldManager", "oarlock"), to_apply_body(&body))
        };
        let request = match cached_version {
            _ if webhooks.is_empty() => ApiRequest::new(Method::DELETE, route, ""),
            Some(version) => {
                metadata["resourceVersion"] = version.to_string().into();
                let body = json!({"metadata": metadata, "webhooks": webhooks});
                patch(ApiRequest::MERGE_PATCH, route, body)
            }
            // By an apply, because RBAC cannot limit a plain create to one name.
            None => {
                let body =
                    json!({"apiVersion": API_VERSION, "kind": self.kind, "metadata": metadata, "webhooks": webhooks});
                patch(ApiRequest::APPLY_PATCH, route.with("force", "true"), body)
            }
        };
        let reply = self.watch.cluster.send(&request, Some(resource), Cluster::TIMEOUT).await?;
        if webhooks.is_empty() {
            // The reply to a delete has no version, but the deletion comes after the one that was cached.
            return Ok(cached_version.unwrap_or_default().saturating_add(1));
        }
        Ok(Object::parse(&reply.body, API_VERSION, self.kind)?.version)
    }

    fn name(&self) -> &str {
        self.watch.spec.name.as_deref().unwrap_or_default()
    }
}

/// Builds one webhook's entry in a configuration. Returns None if the plugin is narrowed to no namespace.
///
/// Each field is written as the API server stores it, defaults included, so that the two can be compared.
fn webhook_entry(
    revision: &Revision,
    webhook: &Webhook,
    config: &Config,
    namespace: &str,
    address: &Address,
    bundle: &str,
) -> Option<Value> {
    let path = format!("/admit/{}/{}", revision.plugin, webhook.name);
    let client = match address {
        Address::Url(url) => {
            json!({"caBundle": bundle, "url": format!("{}{path}", url.to_string().trim_end_matches('/'))})
        }
        Address::Service(name) => {
            json!({"caBundle": bundle, "service": {"namespace": namespace, "name": name, "path": path, "port": 443}})
        }
    };
    // No plugin can lock the host out: its Leases, Secrets, members and pods are exempt, and so is its CRD.
    let by_name = |operator: &str, names: &[String]| json!({"key": NAME_LABEL, "operator": operator, "values": names});
    let mut exempt = vec![namespace.to_owned()];
    exempt.extend(oarlock_kube::clusters::hub::pod_namespace());
    exempt.extend_from_slice(&webhook.exempt_namespaces);
    exempt.extend(config.exempt_namespaces(&revision.manifest.name));
    let is_not_our_crd = "!(request.resource.resource == 'customresourcedefinitions' && has(request.name) && request.name.endsWith('.oarlock.dev'))";
    let allowed = revision.config().grant.narrow(true, &[]);
    if allowed.is_empty() {
        return None;
    }
    let is_narrowed = allowed != [""];
    let mut namespace_expressions = vec![by_name("NotIn", &exempt)];
    if is_narrowed {
        namespace_expressions.push(by_name("In", &allowed));
    }
    let versions = if webhook.api_versions.is_empty() { &["*".into()] } else { &webhook.api_versions[..] };
    let described = json!({
        "name": format!("{}.{}{NAME_SUFFIX}", webhook.name, revision.plugin),
        "clientConfig": client,
        "rules": [{
            "apiGroups": webhook.api_groups,
            "apiVersions": versions,
            "resources": webhook.resources,
            "operations": webhook.operations,
            "scope": if is_narrowed { "Namespaced" } else { "*" },
        }],
        "namespaceSelector": {"matchExpressions": namespace_expressions},
        "matchConditions": [
            {"name": "not-the-hosts-crd", "expression": is_not_our_crd},
            // Without their Leases, the scheduler and the nodes could not start the host again.
            {"name": "not-a-lease", "expression": "request.resource.group != 'coordination.k8s.io'"},
        ],
        "failurePolicy": webhook.failure_policy.as_deref().unwrap_or("Fail"),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    Some(described)
}
