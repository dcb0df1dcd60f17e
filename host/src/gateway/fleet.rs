//! Calls about members: listing and registering them, and Helm.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, Forecast, HelmAction, Run, Verb};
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
        let plugin = self.plugin.id.clone();
        let plan =
            |registry: &Registry| registry.registering(name, json::argument(registration, "registration")?, &plugin);
        let Some((registry, request)) = self.plan_change("register", name, plan)? else { return Ok(()) };
        self.change_registry(registry.write(name, &request)).await
    }

    pub(super) async fn unregister(&mut self, name: &str) -> Answer<()> {
        let plugin = self.plugin.id.clone();
        let plan = |registry: &Registry| registry.own_uid(name, &plugin).map(Some);
        let Some((registry, uid)) = self.plan_change("unregister", name, plan)? else { return Ok(()) };
        self.change_registry(registry.remove(name, uid)).await
    }

    /// None if there is nothing to send: no change, or a rehearsal.
    fn plan_change<T>(
        &mut self,
        action: &str,
        name: &str,
        plan: impl FnOnce(&Registry) -> Answer<Option<T>>,
    ) -> Answer<Option<(Arc<Registry>, T)>> {
        if !self.terms().grant.registry {
            return Err(self.denial(format_args!("register or unregister members")));
        }
        self.term()?;
        // While the registry cannot answer, nothing may announce that it does again.
        let plan = |registry: &Registry| {
            plan(registry).inspect_err(|fault| self.trace.must_retry |= fault.class == Class::Unavailable)
        };
        let planned = match self.services.registry.clone() {
            Some(registry) => match plan(&registry)? {
                Some(change) => Ok((registry, change)),
                None => return Ok(None),
            },
            None => Err(Fault::not_granted("the host runs with --local, and has no members")),
        };
        let Some(rehearsal) = &mut self.rehearsal else { return planned.map(Some) };
        rehearsal.leave_out(format!("{action} the member {name}"), Forecast::NotRun);
        Ok(None)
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
            let forecast = if action == HelmAction::Inspect { Forecast::NotRead } else { Forecast::NotRun };
            rehearsal.leave_out(Call::Helm { action, release, argument: Vec::new() }.to_string(), forecast);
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
