//! Finds what a plugin's grant allows and a cluster's RBAC does not.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use oarlock_common::{Backoff, ClusterName, Result, files, task};
use oarlock_kube::clusters::{Cluster, Clusters};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::grant::{Access, ClusterRef, Grant, Permission, Rule};
use crate::plugin_objects::MissingRbac;
use crate::plugins::{EffectiveConfig, Revision};
use crate::rbac::{self, ClusterType, RbacRules, Subject};

/// How soon it looks again while something is missing or forbidden.
const REPEAT: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(30) };
/// Members mostly have the same roles, so a few stand for all.
const MAX_MEMBERS: usize = 3;
const RIGHTS_NAMED: usize = 3;
const MAX_MANIFESTS_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct Finding {
    pub missing: MissingRbac,
    /// It follows "but".
    pub summary: String,
}

#[derive(Clone, Default)]
struct Checked {
    findings: Vec<Finding>,
    /// A cluster could not be asked. What was found there before still counts.
    is_incomplete: bool,
}

/// Checks one plugin in the background: on the hub after each change of its grant, and wherever a request is forbidden.
#[derive(Default)]
pub struct RbacCheck {
    /// What the latest check was for, and when it began.
    latest: Option<(Arc<Revision>, Arc<EffectiveConfig>, Instant)>,
    /// How often it has been repeated for a doubt that lasts.
    repeats: u32,
    task: Option<AbortOnDropHandle<()>>,
    checked: Arc<Mutex<Option<Checked>>>,
}

impl RbacCheck {
    /// Starts a check if one is due. Returns the latest findings, which are None until this revision has been checked.
    pub fn update(
        &mut self,
        clusters: &Arc<Clusters>,
        revision: &Arc<Revision>,
        forbidding: BTreeSet<ClusterName>,
    ) -> Option<Vec<Finding>> {
        let config = revision.config();
        if self.latest.as_ref().is_none_or(|(checked, ..)| !Arc::ptr_eq(checked, revision)) {
            *self = Self::default();
        }
        let known = self.checked.lock().clone();
        let is_in_doubt = !forbidding.is_empty()
            || known.as_ref().is_some_and(|known| known.is_incomplete || !known.findings.is_empty());
        let is_changed = self.latest.as_ref().is_none_or(|(_, checked, _)| !checked.has_same_rights(&config));
        if is_changed || !is_in_doubt {
            self.repeats = 0;
        }
        let is_repeat =
            is_in_doubt && self.latest.as_ref().is_some_and(|(.., at)| at.elapsed() >= REPEAT.delay(self.repeats));
        if (is_changed || is_repeat) && self.task.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            self.repeats = self.repeats.saturating_add(is_repeat.into());
            self.latest = Some((revision.clone(), config, Instant::now()));
            let (clusters, revision, checked) = (clusters.clone(), revision.clone(), self.checked.clone());
            let before = known.clone().unwrap_or_default().findings;
            let checking = async move {
                let found = check_all(&clusters, &revision, forbidding, before).await;
                *checked.lock() = Some(found);
            };
            self.task = Some(AbortOnDropHandle::new(task::spawn_essential(checking)));
        }
        known.map(|known| known.findings)
    }
}

async fn check_all(
    clusters: &Clusters,
    revision: &Revision,
    forbidding: BTreeSet<ClusterName>,
    before: Vec<Finding>,
) -> Checked {
    let members = Vec::from_iter(forbidding.iter().filter_map(|name| clusters.member(name.as_wit())).take(MAX_MEMBERS));
    let members =
        members.iter().filter_map(|member| Some((member.cluster.as_ref()?, ClusterRef::Member(&member.labels))));
    let each = Vec::from_iter([(&clusters.hub, ClusterRef::Hub)].into_iter().chain(members));
    let results =
        join_all(Vec::from_iter(each.iter().map(|(cluster, cluster_ref)| check(cluster, *cluster_ref, revision))))
            .await;
    let mut checked = Checked::default();
    for ((cluster, _), result) in each.into_iter().zip(results) {
        checked.is_incomplete |= result.is_err();
        let earlier = |_| before.iter().find(|finding| finding.missing.cluster == cluster.name.label()).cloned();
        checked.findings.extend(result.unwrap_or_else(earlier));
    }
    checked
}

async fn check(cluster: &Cluster, cluster_ref: ClusterRef<'_>, revision: &Revision) -> Result<Option<Finding>> {
    let config = revision.config();
    if !config.grant.is_in_bounds(cluster_ref) {
        return Ok(None);
    }
    let side = if cluster.name.is_hub() { ClusterType::Hub } else { ClusterType::Member };
    let grant = granted_on(&config.grant, cluster_ref);
    let mut of_host = RbacRules::default();
    of_host.add_grant(side, &grant, config.user.as_deref().filter(|_| !grant.permissions.is_empty()));
    let mut lacking = Vec::new();
    let missing = rbac::lacking(cluster, None, &of_host).await?;
    if missing.accesses().next().is_some() {
        lacking.push(("the host".to_owned(), rbac::own_user(cluster).await?, missing));
    }
    // That fails while the host may not impersonate, which is then a finding already.
    if let Some(user) = &config.user
        && let Ok(missing) = rbac::lacking(cluster, Some(user), &writes_in(&grant, side)).await
        && missing.accesses().next().is_some()
    {
        lacking.push((user.to_string(), user.to_string(), missing));
    }
    let Some((who, _, rights)) = lacking.first() else { return Ok(None) };
    let named = Vec::from_iter(rights.accesses().take(RIGHTS_NAMED).map(|access| describe(&access))).join(", ");
    let more = if rights.accesses().count() > RIGHTS_NAMED || lacking.len() > 1 { ", and more" } else { "" };
    let summary =
        format!("on {} {who} may not {named}{more}. Apply the manifests in status.missingRBAC there", cluster.name);
    let mut manifests = String::new();
    for (_, user, rights) in &lacking {
        // The name differs with the rules, so that applying these never replaces those that were applied before.
        let unnamed = serde_json::Value::from(rights.to_objects("", Subject::named(user))).to_string();
        let name =
            format!("oarlock-plugin-{}-{:.8}", revision.plugin.replace('/', "."), files::digest(unnamed.as_bytes()));
        for role_and_binding in rights.to_objects(&name, Subject::named(user)).chunks(2) {
            let yaml = rbac::as_yaml(role_and_binding).unwrap_or_default();
            if manifests.len() + yaml.len() <= MAX_MANIFESTS_BYTES {
                manifests += &yaml;
            }
        }
    }
    Ok(Some(Finding { missing: MissingRbac { cluster: cluster.name.to_string(), manifests }, summary }))
}

/// The grant with only the permissions for this cluster, less what the configuration's `rules` take away.
fn granted_on(grant: &Grant, cluster: ClusterRef) -> Grant {
    let mut permissions = Vec::new();
    for permission in grant.permissions.iter().filter(|permission| permission.clusters.includes(cluster)) {
        let Some(ceiling) = &grant.bounds.rules else {
            permissions.push(permission.clone());
            continue;
        };
        let requested = &permission.rule;
        for (group, resource) in
            requested.api_groups.iter().flat_map(|group| requested.resources.iter().map(move |it| (group, it)))
        {
            let mut rule =
                Rule { api_groups: vec![group.clone()], resources: vec![resource.clone()], ..requested.clone() };
            let beyond = rule.beyond(ceiling);
            rule.verbs.retain(|verb| beyond.iter().all(|denied| !denied.verbs.contains(verb)));
            permissions.push(Permission { rule, ..permission.clone() });
        }
    }
    Grant { permissions, ..grant.clone() }
}

/// What a tenant's user needs. Its reads are left out, because the host's own watches answer nearly all of them.
fn writes_in(grant: &Grant, side: ClusterType) -> RbacRules {
    let mut writes = RbacRules::default();
    for permission in &grant.permissions {
        let mut rule = permission.rule.clone();
        rule.verbs.retain(|verb| !matches!(verb.as_str(), "get" | "list" | "watch"));
        for namespace in grant.narrow(side == ClusterType::Hub, &permission.namespaces) {
            writes.add(&namespace, &rule);
        }
    }
    writes
}

/// A right in words, such as "patch deployments.apps/status in web".
fn describe(Access { verb, group, plural, subresource, namespace, name }: &Access) -> String {
    let part = |before: &str, text: &str| if text.is_empty() { String::new() } else { format!("{before}{text}") };
    format!(
        "{verb} {plural}{}{}{}{}",
        part(".", group),
        part("/", subresource),
        part(" ", name),
        part(" in ", namespace)
    )
}
