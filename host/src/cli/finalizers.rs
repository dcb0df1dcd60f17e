//! `oarlock finalizers`. It asks the clusters themselves, so it works after a plugin's file is long gone.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use futures::StreamExt;

use serde_json::json;

use super::{HubArguments, dns_label, print, text};
use crate::api::{Object, Resource, Route};
use crate::cache::list::{PAGE_TIMEOUT, Reader};
use crate::clusters::{Cluster, HUB, Pace, Request, Served, discovery, display_name, hub};
use crate::config::ConfigFile;
use crate::fault::Answer;
use crate::registry::once;

const CLUSTERS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this finalizer
    #[arg(long, value_name = "NAME")]
    finalizer: Option<String>,
    /// Remove that finalizer from the listed objects, without the clean-up that it stands for
    #[arg(long, requires = "finalizer")]
    release: bool,
    /// Only this member, or "(hub)" [default: the hub and every member]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only objects in this namespace
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// Only objects of this name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    #[command(flatten)]
    hub: HubArguments,
    /// The host's configuration, for its credential commands
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Default)]
struct Findings {
    rows: Vec<[String; 4]>,
    problems: Vec<String>,
}

pub async fn main(mut arguments: Arguments) -> anyhow::Result<()> {
    arguments.cluster = arguments.cluster.map(|name| if name == display_name(HUB) { HUB.into() } else { name });
    let system_namespace = arguments.hub.system_namespace();
    let config =
        ConfigFile { path: arguments.config.clone(), own_namespaces: BTreeSet::new(), plugins_directory: None }
            .load()?;
    let hub = hub::connect(arguments.hub.find().await?, Pace::default()).await?;
    let mut clusters = vec![(HUB.to_owned(), None)];
    if arguments.cluster.as_deref() != Some(HUB) {
        let members = once::members(&hub, &system_namespace).await.context("cannot list the members")?;
        if members.is_empty() {
            eprintln!("The namespace {system_namespace} holds no members; --system-namespace names another.");
        }
        clusters.extend(members.into_iter().map(|(name, secret_ref)| (name, Some(secret_ref))));
    }
    clusters.retain(|(name, _)| arguments.cluster.as_ref().is_none_or(|wanted| wanted == name));
    ensure!(!clusters.is_empty(), "no member has that name: see `kubectl get memberclusters -n {system_namespace}`");

    let visit = async |(name, secret_ref): &(String, Option<_>)| {
        let searching = async {
            let cluster = match secret_ref {
                Some(secret_ref) => once::connect(&hub, name, secret_ref, &config.credential_commands).await?,
                None => hub.clone(),
            };
            anyhow::Ok(search(&cluster, &arguments).await?)
        };
        let failure =
            |error| Findings { problems: vec![format!("{}: {error:#}", display_name(name))], ..Findings::default() };
        searching.await.unwrap_or_else(failure)
    };
    let findings: Vec<Findings> =
        futures::stream::iter(&clusters).map(visit).buffered(CLUSTERS_AT_ONCE).collect().await;
    let last_heading = if arguments.release { "RELEASED" } else { "WAITING FOR" };
    let heading = ["CLUSTER", "KIND", "OBJECT", last_heading];
    print(&text::table(heading, findings.iter().flat_map(|found| found.rows.clone())))?;
    let problems: Vec<&str> = findings.iter().flat_map(|found| &found.problems).map(String::as_str).collect();
    ensure!(problems.is_empty(), "the list may be incomplete:\n  {}", problems.join("\n  "));
    Ok(())
}

async fn search(cluster: &Cluster, arguments: &Arguments) -> Answer<Findings> {
    let (mut findings, mut visited) = (Findings::default(), HashSet::new());
    for api_version in discovery::api_versions(cluster).await? {
        let kinds = discovery::fetch(cluster, &Resource::new(&api_version, "any")?).await;
        let kinds = kinds.inspect_err(|fault| findings.problems.push(format!("{cluster:?}: {api_version}: {fault}")));
        for (plural, served) in kinds.unwrap_or_default() {
            let resource = Resource::new(&api_version, &plural)?;
            let is_wanted = served.watchable && (served.namespaced || arguments.namespace.is_none());
            if is_wanted && visited.insert(resource.to_string()) {
                let searched = search_kind(cluster, &resource, &served, arguments, &mut findings.rows).await;
                findings.problems.extend(searched.err().map(|fault| format!("{cluster:?}: {resource}: {fault}")));
            }
        }
    }
    findings.rows.sort();
    Ok(findings)
}

async fn search_kind(
    cluster: &Cluster,
    resource: &Resource,
    served: &Served,
    arguments: &Arguments,
    rows: &mut Vec<[String; 4]>,
) -> Answer<()> {
    let mut blocked = Vec::new();
    let keep = |object: Object| {
        let is_wanted = object.is_deleting() && arguments.name.as_ref().is_none_or(|name| name == object.name.name());
        blocked.extend(is_wanted.then_some(object));
        Ok(())
    };
    let route = Route::collection(resource, arguments.namespace.as_deref().unwrap_or_default())?;
    Reader { is_metadata_only: true, ..Reader::new(cluster, resource, served, PAGE_TIMEOUT) }
        .list(&route, keep)
        .await?;
    for object in blocked {
        let is_wanted = |(_, held): &(usize, String)| arguments.finalizer.as_ref().is_none_or(|wanted| wanted == held);
        // From the back, so that releasing one does not move the next.
        for (position, finalizer) in object.finalizers().into_iter().enumerate().rev().filter(is_wanted) {
            if arguments.release {
                release(cluster, resource, &object, position, &finalizer).await?;
            }
            rows.push([format!("{cluster:?}"), resource.to_string(), object.name.to_string(), finalizer]);
        }
    }
    Ok(())
}

/// The patch fails if the object or its list has changed, so it can remove nothing else.
async fn release(
    cluster: &Cluster,
    resource: &Resource,
    object: &Object,
    position: usize,
    finalizer: &str,
) -> Answer<()> {
    let path = format!("/metadata/finalizers/{position}");
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": object.uid()},
        {"op": "test", "path": path, "value": finalizer},
        {"op": "remove", "path": path},
    ]);
    let route = Route::object(resource, object.name.namespace(), object.name.name(), "")?;
    cluster.send(&Request::json_patch(route, &patch), Some(resource), Cluster::TIMEOUT).await.map(drop)
}
