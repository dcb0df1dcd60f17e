//! Ending the hub's experiments on a member before its Chaos Mesh is removed.

use oarlock_chaos_common::{
    COPY_SELECTOR, Chaos, FINALIZERS, KINDS, Maker, Record, hub_identity, is_copy_of, maker, wanted_cluster,
};
use oarlock_sdk::prelude::*;

/// Deletes the copies. Returns what is still in the way, if anything; its going wakes the key.
pub fn drain(cx: &Context, member: &Cluster) -> Result<Option<String>> {
    let hub = hub_identity(cx)?;
    // The caches say when to look again, and the servers have the last word.
    for is_live in [false, true] {
        let mut remaining = Vec::new();
        for kind in KINDS {
            let reading = |api: Api<Chaos>| if is_live { api.live() } else { api };
            let (parents, copies) = (reading(cx.hub().api_of(kind)), reading(member.api_of(kind)));
            remaining.extend(drain_kind(kind, &parents, &copies, member.name(), &hub)?);
        }
        if let Some(first) = remaining.first() {
            return Ok(Some(format!("{first} ({} in all)", remaining.len())));
        }
    }
    Ok(None)
}

fn drain_kind(kind: Type, parents: &Api<Chaos>, copies: &Api<Chaos>, cluster: &str, hub: &str) -> Result<Vec<String>> {
    // Parents first: an intent is on its parent before the copy exists.
    let parents = list(&parents.matching("spec.remoteCluster!="))?;
    let describe =
        |role: &str, object: &Chaos| format!("the {role} {} {}/{}", kind.kind, object.namespace(), object.name());
    let mut remaining = Vec::new();
    for copy in list(&copies.labels(COPY_SELECTOR))? {
        let has_parent = || {
            let mut namesakes =
                parents.iter().filter(|parent| (parent.namespace(), parent.name()) == (copy.namespace(), copy.name()));
            namesakes.any(|parent| wanted_cluster(parent) == cluster && is_copy_of(&copy, parent, hub))
        };
        if matches!(maker(&copy, hub), Maker::ThisHub(_)) || has_parent() {
            if !copy.is_deleting() {
                copies.delete(&copy)?;
            }
            remaining.push(describe("copy", &copy));
        }
    }
    // chaosmonitor releases these, and needs the member to confirm that their copies are gone.
    let is_waiting = |parent: &&Chaos| {
        let is_released = parent.is_deleting() && !FINALIZERS.iter().any(|finalizer| parent.has_finalizer(finalizer));
        !is_released && Record::of(parent).is_some_and(|record| record.cluster == cluster)
    };
    remaining.extend(parents.iter().filter(is_waiting).map(|parent| describe("parent", parent)));
    Ok(remaining)
}

/// A kind that a cluster does not have has no objects there.
fn list(api: &Api<Chaos>) -> Result<Vec<Chaos>> {
    api.list().or_else(|error| if error.reason() == "KindMissing" { Ok(Vec::new()) } else { Err(error) })
}
