//! Which kinds a cluster serves. Each API version is asked for alone, so a broken one harms no other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Cluster, Request};
use crate::api::{Resource, Route};
use crate::fault::{Answer, Fault};

/// A missing kind or a failure is believed for this long, so that its askers share one request.
const NEGATIVE_LIFETIME: Duration = Duration::from_secs(1);
/// A CRD can gain or lose a subresource with no error to give that away.
const LIFETIME: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Served {
    pub kind: String,
    pub short_names: Vec<String>,
    pub namespaced: bool,
    pub watchable: bool,
    pub subresources: Vec<String>,
}

impl Served {
    /// `is_optional` is for lists, where no namespace means all of them.
    pub fn check_namespace(&self, namespace: &str, is_optional: bool) -> Answer<()> {
        match (self.namespaced, namespace.is_empty()) {
            (false, false) => Err(Fault::invalid(format!("{} is cluster-scoped: give no namespace", self.kind))),
            (true, true) if !is_optional => Err(Fault::invalid(format!("{} needs a namespace", self.kind))),
            _ => Ok(()),
        }
    }
}

type Kinds = HashMap<String, Arc<Served>>;
type Slot = Arc<tokio::sync::Mutex<Option<(Instant, Answer<Kinds>)>>>;

#[derive(Default)]
pub struct Discovery {
    by_api_version: Mutex<HashMap<String, Slot>>,
    doubted_at: Mutex<Option<Instant>>,
}

impl Discovery {
    /// Has everything known so far asked for again, once it is no longer brand new.
    pub fn doubt(&self) {
        *self.doubted_at.lock() = Some(Instant::now());
    }

    pub async fn resolve(&self, cluster: &Cluster, resource: &Resource) -> Answer<Arc<Served>> {
        let slot = self.slot(resource.api_version());
        let mut known = slot.lock().await;
        if let Some((at, kinds)) = &*known {
            let found = find(cluster, kinds, resource);
            let is_trusted = found.is_ok() && self.doubted_at.lock().is_none_or(|doubted| doubted < *at);
            if at.elapsed() < if is_trusted { LIFETIME } else { NEGATIVE_LIFETIME } {
                return found;
            }
        }
        let kinds = fetch(cluster, resource).await;
        find(cluster, &known.insert((Instant::now(), kinds)).1, resource)
    }

    fn slot(&self, api_version: &str) -> Slot {
        /// Far more API versions than a cluster has; only made-up ones get there.
        const MAX_SLOTS: usize = 4096;
        let mut slots = self.by_api_version.lock();
        if let Some(slot) = slots.get(api_version) {
            return slot.clone();
        }
        if slots.len() >= MAX_SLOTS {
            slots.clear();
        }
        slots.entry(api_version.into()).or_default().clone()
    }
}

fn find(cluster: &Cluster, kinds: &Answer<Kinds>, resource: &Resource) -> Answer<Arc<Served>> {
    kinds.as_ref().map_err(Clone::clone)?.get(resource.plural()).cloned().ok_or_else(|| {
        let (plural, api_version) = (resource.plural(), resource.api_version());
        let message = format!("cluster {cluster:?} does not serve {plural} in {api_version}: waiting for its CRD");
        Fault::unavailable(Fault::KIND_MISSING, message)
    })
}

/// Every API version that a cluster serves, each group's preferred one first.
pub async fn api_versions(cluster: &Cluster) -> Answer<Vec<String>> {
    let groups: APIGroupList =
        decode(&cluster.send(&Request::get(Route::fixed("/apis")), None, Cluster::TIMEOUT).await?.body)?;
    let versions = groups.groups.into_iter().flat_map(|group| group.versions).map(|version| version.group_version);
    Ok(["v1".into()].into_iter().chain(versions).collect())
}

fn decode<T: DeserializeOwned>(body: &str) -> Answer<T> {
    serde_json::from_str(body)
        .map_err(|error| Fault::unavailable("ServerError", format!("malformed discovery: {error}")))
}

/// The kinds in the API version of `resource`, by plural.
pub async fn fetch(cluster: &Cluster, resource: &Resource) -> Answer<Kinds> {
    let body = match cluster.send(&Request::get(Route::discovery(resource)), None, Cluster::TIMEOUT).await {
        Err(fault) if fault.reason == Fault::KIND_MISSING => return Ok(Kinds::new()),
        other => other?.body,
    };
    let listed = decode::<APIResourceList>(&body)?.resources;
    let mut kinds: HashMap<&str, Served> = HashMap::new();
    for entry in listed.iter().filter(|entry| !entry.name.contains('/')) {
        let watchable = entry.verbs.iter().any(|verb| verb == "watch");
        let served = Served {
            kind: entry.kind.clone(),
            short_names: entry.short_names.clone().unwrap_or_default(),
            namespaced: entry.namespaced,
            watchable,
            subresources: vec![],
        };
        kinds.insert(&entry.name, served);
    }
    for (plural, subresource) in listed.iter().filter_map(|entry| entry.name.split_once('/')) {
        if let Some(served) = kinds.get_mut(plural) {
            served.subresources.push(subresource.into());
        }
    }
    Ok(kinds.into_iter().map(|(plural, served)| (plural.into(), Arc::new(served))).collect())
}
