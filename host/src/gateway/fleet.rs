//! Calls about members: listing and registering them, and Helm.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, HelmAction, Run, Verb};
use crate::api::{Selector, check_segment, json};
use crate::clusters::{HUB, Member};
use crate::fault::{Answer, Class, Fault};
use crate::grant::{Grant, Place};
use crate::helm::{Chart, Job, Release};
use crate::registry::Registry;
use crate::tracking::{Filter, Topic};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ListOptions {
    label_selector: Selector,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoOptions {}

impl Run {
    pub(super) fn members(&self, options: &[u8]) -> Answer<Vec<u8>> {
        let ListOptions { label_selector } = json::argument(options, "list options")?;
        let grant = self.read_registry(Topic::Members)?;
        let members = self.services.clusters.members();
        let selected = members.iter().filter(|member| label_selector.matches_labels(&member.labels));
        Ok(json::encode(&selected.filter_map(|member| describe(member, &grant)).collect::<Vec<_>>()))
    }

    pub(super) fn member(&self, name: &str) -> Answer<Option<Vec<u8>>> {
        check_segment(name)?;
        let grant = self.read_registry(Topic::Cluster(name.into()))?;
        Ok(self
            .services
            .clusters
            .member(name)
            .and_then(|member| describe(&member, &grant))
            .map(|shown| json::encode(&shown)))
    }

    fn read_registry(&self, topic: Topic) -> Answer<Arc<Grant>> {
        let (grant, tracker) = (self.terms().grant.clone(), &self.services.tracker);
        if !grant.reaches_members() {
            return Err(self.denial(format_args!("see members")));
        }
        tracker.depend(&self.key, topic, Filter::Members(grant.clone()));
        self.services.clusters.check_complete().or_else(|_| {
            tracker.depend(&self.key, Topic::Registry, Filter::Always);
            self.services.clusters.check_complete()
        })?;
        Ok(grant)
    }

    pub(super) async fn register(&mut self, name: &str, registration: &[u8]) -> Answer<()> {
        let Some(registry) = self.registry("register", name)? else { return Ok(()) };
        let plugin = self.plugin.id.clone();
        self.change_registry(async {
            registry.register(name, json::argument(registration, "registration")?, &plugin).await
        })
        .await
    }

    pub(super) async fn unregister(&mut self, name: &str) -> Answer<()> {
        let Some(registry) = self.registry("unregister", name)? else { return Ok(()) };
        let plugin = self.plugin.id.clone();
        self.change_registry(registry.unregister(name, &plugin)).await
    }

    /// None in a rehearsal.
    fn registry(&mut self, action: &str, name: &str) -> Answer<Option<Arc<Registry>>> {
        if !self.terms().grant.registry {
            return Err(self.denial(format_args!("register or unregister members")));
        }
        if let Some(rehearsal) = &mut self.rehearsal {
            rehearsal.leave_out(format!("{action} the member {name}"));
            return Ok(None);
        }
        let registry = self.services.registry.clone();
        registry.map(Some).ok_or_else(|| Fault::not_granted("the host runs with --local, and has no members"))
    }

    async fn change_registry(&mut self, change: impl Future<Output = Answer<()>>) -> Answer<()> {
        let hub = self.ready_cluster(HUB, None)?;
        self.pace(Verb::Create).await?;
        self.waiting_for(&hub, change).await
    }

    pub(super) fn helm(&mut self, action: HelmAction, release: Release, argument: &[u8]) -> Answer<Option<Vec<u8>>> {
        let ((), member) = self.on_cluster(&release.cluster, |grant, place| {
            grant.allows_helm(place, &release.namespace).then_some(()).ok_or_else(|| "use Helm".into())
        })?;
        release.check()?;
        let job = match action {
            HelmAction::Inspect => json::argument(argument, "options").map(|NoOptions {}| Job::Inspect)?,
            HelmAction::Uninstall => json::argument(argument, "options").map(|NoOptions {}| Job::Uninstall)?,
            HelmAction::Install => {
                let chart: Chart = json::argument(argument, "chart")?;
                chart.check()?;
                let requested = self.plugin.manifest.helm.as_ref().and_then(|helm| helm.charts.get(&chart.name));
                let requested =
                    requested.ok_or_else(|| self.denial(format_args!("install the chart {}", chart.name)))?;
                Job::Install(chart, Box::new(requested.clone()))
            }
        };
        let cluster = self.ready_cluster(&release.cluster, member)?;
        if let Some(rehearsal) = &mut self.rehearsal {
            rehearsal.leave_out(format!(
                "{}, and go on with its result",
                Call::Helm { action, release, argument: Vec::new() }
            ));
            return Ok(None);
        }
        let result = self.services.helm.start_or_join(&self.key, self.term()?.clone(), cluster, release, job);
        self.trace.awaits_job |= result.is_none();
        self.trace.must_retry |= matches!(&result, Some(Err(Fault { class: Class::Unavailable, .. })));
        result.transpose()
    }
}

/// None if the grant does not see the member.
fn describe(member: &Member, grant: &Grant) -> Option<Value> {
    if !grant.sees(Place::Member(&member.labels)) {
        return None;
    }
    let mut shown = json!({
        "name": member.name,
        "labels": member.labels,
        "ready": member.health.ready,
        "reason": member.health.reason,
        "message": member.health.message,
        "kubernetesVersion": member.health.kubernetes_version,
        "server": member.server,
    });
    if grant.registry {
        shown["secretRef"] = json!(member.secret_ref);
        shown["registeredBy"] = json!(member.registered_by);
    }
    Some(shown)
}
