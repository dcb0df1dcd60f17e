//! The calls that list, register and unregister members.

use std::borrow::Cow;
use std::sync::Arc;

use oarlock_common::{ClusterName, Error, ErrorClass, Result, json};
use oarlock_kube::api::{LabelSelector, check_segment, parse_value};
use oarlock_kube::clusters::{Health, Member};
use oarlock_sandbox::{MemberListOptions, Reply, Verb};
use serde_json::{Value, json};

use super::client::KeyClient;
use super::dry_run::Effects;
use super::planned_change::{DryRunResult, Effect, PlannedChange};
use crate::grant::{ClusterRef, Grant};
use crate::members::{MemberChange, MemberRegistry, member_clusters};
use crate::tracking::{ChangeFilter, Dependency};

impl KeyClient {
    pub(super) fn members(&self, options: &MemberListOptions) -> Result<Reply> {
        let selector = LabelSelector::parse(&options.label_selector)
            .map_err(|error| Error::invalid(format!("bad list options: {error}")))?;
        let selector = Arc::new(selector);
        let grant = self.depend_on_members(Dependency::Members, Some(selector.clone()))?;
        let members = self.gateway.clusters.members();
        let selected = members.iter().filter(|member| selector.matches_labels(&member.labels));
        let shown: Vec<Value> = selected.filter_map(|member| self.describe(member, &grant)).collect();
        Ok(Reply::Json(json::encode(&shown)))
    }

    pub(super) fn member(&self, name: &str) -> Result<Reply> {
        check_segment(name)?;
        let grant = self.depend_on_members(Dependency::Cluster(ClusterName::Member(name.into())), None)?;
        let shown = self.gateway.clusters.member(name).and_then(|member| self.describe(&member, &grant));
        Ok(Reply::found(shown.map(|shown| json::encode(&shown))))
    }

    /// Prepares a read of the members: checks the grant, records the dependency, and fails while the list is unknown.
    fn depend_on_members(&self, dependency: Dependency, selector: Option<Arc<LabelSelector>>) -> Result<Arc<Grant>> {
        let grant = self.config().grant.clone();
        if !grant.reaches_members() {
            return Err(self.denial("see members"));
        }
        self.depend(dependency, ChangeFilter::Members(grant.clone(), selector));
        if self.gateway.clusters.check_complete().is_err() {
            self.depend(Dependency::MemberList, ChangeFilter::Always);
            // Again, because the list may have become known before that dependency was recorded.
            self.gateway.clusters.check_complete()?;
        }
        Ok(grant)
    }

    pub(super) async fn register(&mut self, name: &str, registration: &[u8], effects: Effects<'_>) -> Result<Reply> {
        let plugin = self.revision.plugin.clone();
        let plan = |registry: &MemberRegistry| {
            registry.plan_registration(name, json::argument(registration, "registration")?, &plugin)
        };
        let planned = || {
            let (action, content) = (format!("register the member {name}"), parse_value(registration).ok());
            PlannedChange::left_out(action, Effect::Write, DryRunResult::NotRun, content)
        };
        self.change_members(planned, plan, effects).await
    }

    pub(super) async fn unregister(&mut self, name: &str, effects: Effects<'_>) -> Result<Reply> {
        let plugin = self.revision.plugin.clone();
        let plan = |registry: &MemberRegistry| registry.plan_removal(name, &plugin).map(Some);
        let action = format!("unregister the member {name}");
        let planned = || PlannedChange::left_out(action, Effect::Delete, DryRunResult::NotRun, None);
        self.change_members(planned, plan, effects).await
    }

    /// Makes the change that `plan` works out, if it finds one to make. `described` is it for a dry run.
    async fn change_members(
        &mut self,
        described: impl FnOnce() -> PlannedChange,
        plan: impl FnOnce(&MemberRegistry) -> Result<Option<MemberChange>>,
        effects: Effects<'_>,
    ) -> Result<Reply> {
        if !self.config().grant.registry {
            return Err(self.denial("register or unregister members"));
        }
        let planned = match self.gateway.registry.clone() {
            Some(registry) => {
                // While the registry cannot answer, nothing may announce that it does again.
                let change = plan(&registry)
                    .inspect_err(|error| self.summary.must_retry |= error.class == ErrorClass::Unavailable)?;
                let Some(change) = change else { return Ok(Reply::Done) };
                Some((registry, change))
            }
            None => None,
        };
        match (effects, planned) {
            // A hub on which no host has run has no registry yet, and a real run would create it.
            (Effects::DryRun(dry_run), _) => dry_run.planned.push(described()),
            (Effects::Real(_), None) => {
                return Err(Error::not_granted("the host runs with --local, and has no members"));
            }
            (Effects::Real(lease), Some((registry, change))) => {
                let hub = self.ready_cluster(&ClusterName::Hub, None)?;
                self.check_change(described).await?;
                self.wait_for_write_rate(Verb::Create, lease).await?;
                self.call_cluster(&hub, &member_clusters(), registry.carry_out(change)).await?;
            }
        }
        Ok(Reply::Done)
    }

    /// A member's health as this plugin may see it.
    pub(super) fn health_of<'a>(&self, member: &'a Member) -> Cow<'a, Health> {
        if self.revision.owner.is_tenant() {
            Cow::Owned(member.health.for_tenants())
        } else {
            Cow::Borrowed(&member.health)
        }
    }

    /// A member as the WIT shows it to plugins. None if the grant does not see it.
    fn describe(&self, member: &Member, grant: &Grant) -> Option<Value> {
        if !grant.sees(ClusterRef::Member(&member.labels)) {
            return None;
        }
        let mut shown = json!({
            "name": member.name,
            "labels": member.labels,
            "ready": member.health.ready,
            "reason": member.health.reason,
            "message": self.health_of(member).message,
            "kubernetesVersion": member.health.kubernetes_version,
            "server": member.server,
            "draining": member.is_draining,
        });
        if grant.registry {
            shown["secretRef"] = json!(member.secret_ref);
            shown["registeredBy"] = json!(member.registered_by);
        }
        Some(shown)
    }
}
