//! Reading the registry once, for commands that need no running host.

use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;

use super::{MemberCluster, member_clusters};
use crate::api::{Object, ObjectName, Resource, Route};
use crate::cache::list::Reader;
use crate::clusters::{Cluster, CredentialCommand, Credentials, SecretRef};
use crate::fault::{Answer, Fault};

/// Each member's name and Secret. A hub on which the host has never run has none.
pub async fn members(hub: &Cluster, namespace: &str) -> Answer<Vec<(String, SecretRef)>> {
    let (resource, mut members) = (member_clusters(), Vec::new());
    let served = match hub.served(&resource).await {
        Err(fault) if fault.reason == Fault::KIND_MISSING => return Ok(members),
        served => served?,
    };
    let collect = |object: Object| {
        members.push((object.name.name().into(), object.decode::<MemberCluster>()?.secret_ref()));
        Ok(())
    };
    Reader::new(hub, &resource, &served, Cluster::TIMEOUT)
        .list(&Route::collection(&resource, namespace)?, collect)
        .await?;
    Ok(members)
}

pub async fn connect(
    hub: &Cluster,
    member: &str,
    secret_ref: &SecretRef,
    commands: &[CredentialCommand],
) -> anyhow::Result<Arc<Cluster>> {
    let (secrets, name) = (Resource::known("v1", "secrets"), ObjectName::new(&secret_ref.namespace, &secret_ref.name));
    let secret = Reader::new(hub, &secrets, &*hub.served(&secrets).await?, Cluster::TIMEOUT).get(&name).await?;
    let secret: Secret = secret.with_context(|| format!("the Secret {name} does not exist"))?.decode()?;
    let kubeconfig = secret_ref.kubeconfig_in(secret).with_context(|| format!("cannot use the Secret {name}"))?;
    Ok(Cluster::new(
        member.into(),
        Credentials::from_kubeconfig(&kubeconfig, commands).await?.connect().await?,
        hub.pace,
    ))
}
