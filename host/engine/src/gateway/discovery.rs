//! `resolve`, which finds the resource and the scope of a kind, and `document`.

use std::sync::Arc;

use oarlock_common::{ClusterName, Error, Reason, Result, json};
use oarlock_kube::api::{Object, RequestPath, Resource, parse_value};
use oarlock_kube::clusters::{self, ApiRequest};
use oarlock_sandbox::Reply;
use serde_json::{Value, json};

use super::client::KeyClient;
use super::dry_run::DryRun;
use crate::tracking::{ChangeFilter, Dependency, KindName};

/// In lowercase, a kind is a DNS label.
const MAX_KIND_BYTES: usize = 63;

impl KeyClient {
    pub(super) async fn resolve(
        &mut self,
        cluster_name: &ClusterName,
        api_version: &str,
        kind: &str,
        dry_run: Option<&DryRun>,
    ) -> Result<Reply> {
        let version = Resource::any_in(api_version)?;
        if !(1..=MAX_KIND_BYTES).contains(&kind.len())
            || !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(Error::invalid("that is no kind: give a name such as Deployment"));
        }
        let ((), member) = self.decide_for_cluster(cluster_name, |grant, cluster| {
            if grant.reaches_group(cluster, version.group()) {
                Ok(())
            } else {
                Err(format!("discover the kinds of {api_version}"))
            }
        })?;
        let cluster = self.ready_cluster(cluster_name, member)?;
        let planned_crds = dry_run.map(|dry_run| dry_run.crds_on(cluster_name)).unwrap_or_default();
        if let Some(described) = planned_crds.iter().find_map(|crd| describe_from_crd(crd, api_version, kind)) {
            return Ok(Reply::Json(json::encode(&described)));
        }

        let found = self.call_cluster(&cluster, &version, cluster.discover_kind(&version, kind, None)).await?;
        let name = Arc::new(KindName {
            cluster: cluster.id,
            cluster_name: cluster_name.clone(),
            api_version: api_version.into(),
            kind: kind.into(),
        });
        // Only a group with a dot in its name can come from a CRD. Others change only when the server is replaced.
        if self.key.webhook().is_none() && !self.is_for_comparing && (found.is_none() || version.group().contains('.'))
        {
            self.account.kind_polls.check_room(&name, &self.revision.owner)?;
            let tracker = &self.gateway.tracker;
            self.account.kind_polls.follow(&name, &cluster, &found, tracker, || {
                self.depend(Dependency::Kind(name.clone()), ChangeFilter::Always);
            });
        }
        let Some((resource, served)) = found else {
            let missing = async { Ok(cluster.kind_missing(&version, clusters::KindName::Kind(kind)).await) };
            return Err(self.call_cluster(&cluster, &version, missing).await?);
        };
        Ok(Reply::Json(json::encode(&describe(api_version, kind, &resource, served.namespaced, &served.subresources))))
    }

    pub(super) async fn document(&mut self, cluster_name: &ClusterName, path: &str) -> Result<Reply> {
        let (route, version) = document_route(path)?;
        let ((), member) = self.decide_for_cluster(cluster_name, |grant, cluster| {
            if grant.reaches(cluster) { Ok(()) } else { Err("read discovery".into()) }
        })?;
        let cluster = self.ready_cluster(cluster_name, member)?;
        let request = ApiRequest { caller: self.caller(), ..ApiRequest::get(route) };
        let timeout = self.request_timeout();
        let reading = async {
            match cluster.get_bytes(&request, timeout).await {
                Ok((bytes, _)) if bytes.len() <= Reply::MAX_BODY.0 => Ok(Reply::Json(bytes)),
                Ok(_) => Err(Error::invalid(format!("{path} is larger than {}", Reply::MAX_BODY))),
                // That is what a 404 which names no object means.
                Err(error) if error.reason == Reason::KindMissing => Ok(Reply::Absent),
                Err(error) => Err(error),
            }
        };
        self.call_cluster(&cluster, &version, reading).await
    }
}

/// Checks that a path is a discovery document's. Gives it with the API version whose share of the workers it takes.
fn document_route(path: &str) -> Result<(RequestPath, Resource)> {
    if let Some(fixed) = ["/version", "/api", "/apis"].into_iter().find(|fixed| *fixed == path) {
        return Ok((RequestPath::fixed(fixed), Resource::any_in("v1")?));
    }
    let api_version = path.strip_prefix("/apis/").or(path.strip_prefix("/api/"));
    let version = api_version.and_then(|api_version| Resource::any_in(api_version).ok());
    let found = version.map(|version| (RequestPath::discovery(&version), version));
    found
        .filter(|(route, _)| route.as_str() == path)
        .ok_or_else(|| Error::invalid("discovery has only /version, /api, /api/VERSION, /apis and /apis/GROUP/VERSION"))
}

fn describe(api_version: &str, kind: &str, resource: &str, is_namespaced: bool, subresources: &[String]) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "resource": resource, "namespaced": is_namespaced, "subresources": subresources})
}

/// What discovery would say about a kind if this CRD were installed. None if it defines another.
fn describe_from_crd(crd: &Object, api_version: &str, kind: &str) -> Option<Value> {
    let spec = parse_value(crd.json().as_bytes()).ok()?.get_mut("spec")?.take();
    let (group, version) = api_version.split_once('/')?;
    let served =
        spec["versions"].as_array()?.iter().find(|served| served["name"] == version && served["served"] == true)?;
    let subresources: Vec<String> =
        served["subresources"].as_object().into_iter().flat_map(|all| all.keys().cloned()).collect();
    let resource = spec["names"]["plural"].as_str()?;
    (spec["group"] == group && spec["names"]["kind"] == kind)
        .then(|| describe(api_version, kind, resource, spec["scope"] == "Namespaced", &subresources))
}
