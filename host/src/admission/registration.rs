//! Keeps the hub's two webhook configurations in step with the plugins.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::certificate::Identity;
use super::{Address, Stage, Webhook, active};
use crate::api::{Object, ObjectName, Resource, Route};
use crate::cache::{Scope, Watch};
use crate::clusters::{Cluster, Request};
use crate::fault::{Answer, Class};
use crate::gateway::Services;
use crate::plugins::{Plugin, Roster};
use crate::replicas::Shards;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const RETRY: Duration = Duration::from_secs(5);

pub fn configuration_name(namespace: &str) -> String {
    format!("oarlock.{namespace}")
}

struct Configuration {
    stage: Stage,
    kind: &'static str,
    watch: Arc<Watch>,
    /// The webhooks last applied, and the version that came of it.
    applied: Option<(Vec<Value>, u64)>,
}

pub async fn follow(
    services: &Services,
    roster: &Roster,
    namespace: &str,
    address: &Address,
    mut identity: watch::Receiver<Option<Identity>>,
) {
    let open = |stage, kind, plural| {
        let scope = Scope { name: configuration_name(namespace), ..Scope::default() };
        let watch = services.cache.watch(&services.clusters.hub, &Resource::known(API_VERSION, plural), scope).ok()?;
        Some(Configuration { stage, kind, watch, applied: None })
    };
    let mutating = open(Stage::Mutating, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations");
    let validating = open(Stage::Validating, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
    let Some(mut configurations) = mutating.zip(validating).map(<[_; 2]>::from) else { return };
    let [mut first, mut second] = configurations.each_ref().map(|configuration| configuration.watch.changes());
    let (mut plugins, mut policy, mut shards) =
        (roster.changes(), services.policy.changes(), services.shards.changes());
    let mut reported = [None, None];
    loop {
        let bundle = identity
            .borrow_and_update()
            .as_ref()
            .map(|identity| BASE64_STANDARD.encode(&identity.bundle))
            .unwrap_or_default();
        for (configuration, reported) in configurations.iter_mut().zip(&mut reported) {
            let Some(term) = services.shards.term(Shards::FIRST) else { break };
            let mut webhooks = Vec::new();
            for plugin in roster.all().values() {
                let own = active(plugin).iter().filter(|webhook| webhook.r#type == configuration.stage);
                webhooks.extend(own.filter_map(|webhook| describe(plugin, webhook, namespace, address, &bundle)));
            }
            let problem = term.run(configuration.set(webhooks)).await.flatten().err();
            if let Some(fault) = problem.as_ref().filter(|fault| problem != *reported && !fault.is_momentary()) {
                tracing::error!(error = fault.message, "cannot register the webhooks; retrying");
            }
            *reported = problem;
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
    async fn set(&mut self, webhooks: Vec<Value>) -> Answer<()> {
        let (resource, name) = (&self.watch.resource, &self.watch.scope.name);
        let (held, seen_up_to) = {
            let contents = self.watch.read();
            contents.check_synced()?;
            (contents.get(&ObjectName::new("", name)).map(|object| object.version), contents.version)
        };
        let route = Route::object(resource, "", name, "")?;
        let request = match &self.applied {
            Some((last, version)) if *last == webhooks && (held == Some(*version) || seen_up_to < *version) => {
                return Ok(());
            }
            None if webhooks.is_empty() && held.is_none() => return Ok(()),
            _ if webhooks.is_empty() => Request::new(Method::DELETE, route, ""),
            _ => {
                let body = json!({"apiVersion": API_VERSION, "kind": self.kind, "metadata": {"name": name}, "webhooks": webhooks});
                let route = route.with("fieldManager", "oarlock").with("force", "true");
                Request { content_type: Request::APPLY_PATCH, ..Request::new(Method::PATCH, route, body.to_string()) }
            }
        };
        self.applied = match self.watch.cluster.send(&request, Some(resource), Cluster::TIMEOUT).await {
            Err(fault) if fault.class != Class::NotFound => return Err(fault),
            Ok(reply) if !webhooks.is_empty() => {
                Some((webhooks, Object::parse(&reply.body, API_VERSION, self.kind)?.version))
            }
            _ => None,
        };
        Ok(())
    }
}

/// None if the plugin is narrowed to no namespace.
fn describe(plugin: &Plugin, webhook: &Webhook, namespace: &str, address: &Address, bundle: &str) -> Option<Value> {
    let path = format!("/admit/{}/{}", plugin.id, webhook.name);
    let client = match address {
        Address::Url(url) => {
            json!({"caBundle": bundle, "url": format!("{}{path}", url.to_string().trim_end_matches('/'))})
        }
        Address::Service(name) => {
            json!({"caBundle": bundle, "service": {"namespace": namespace, "name": name, "path": path}})
        }
    };
    // No plugin can lock the host out: its Leases, Secrets, members and pods are exempt, and so is its CRD.
    let by_name = |operator: &str, names: &[String]| json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": names});
    let own: Vec<String> = [namespace.into()].into_iter().chain(crate::clusters::hub::pod_namespace()).collect();
    let is_not_our_crd = "!(request.resource.resource == 'customresourcedefinitions' && has(request.name) && request.name.endsWith('.oarlock.dev'))";
    let allowed = plugin.terms().grant.narrow(true, &[]);
    let is_narrowed = allowed != [""];
    let versions = if webhook.api_versions.is_empty() { &["*".into()] } else { &webhook.api_versions[..] };
    let described = json!({
        "name": format!("{}.{}.oarlock.dev", webhook.name, plugin.id),
        "clientConfig": client,
        "rules": [{
            "apiGroups": webhook.api_groups,
            "apiVersions": versions,
            "resources": webhook.resources,
            "operations": webhook.operations,
            "scope": if is_narrowed { "Namespaced" } else { "*" },
        }],
        "namespaceSelector": {"matchExpressions": ([by_name("NotIn", &own)].into_iter().chain(is_narrowed.then(|| by_name("In", &allowed))).collect::<Value>())},
        "matchConditions": [
            {"name": "not-the-hosts-crd", "expression": is_not_our_crd},
            // Without their Leases, the scheduler and the nodes could not start the host again.
            {"name": "not-a-lease", "expression": "request.resource.group != 'coordination.k8s.io'"},
        ],
        "failurePolicy": webhook.failure_policy.as_deref().unwrap_or("Fail"),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    (!allowed.is_empty()).then_some(described)
}
