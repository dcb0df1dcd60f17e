//! Ending the hub's experiments on a member before its Chaos Mesh is removed.

use std::collections::BTreeMap;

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
    let by_name: BTreeMap<_, _> = parents.iter().map(|parent| ((parent.namespace(), parent.name()), parent)).collect();
    let mut remaining = Vec::new();
    for copy in list(&copies.labels(COPY_SELECTOR))? {
        let parent = by_name.get(&(copy.namespace(), copy.name())).filter(|parent| is_copy_of(&copy, parent, hub));
        // Two RemoteClusters may lead to one server, and the other's experiments go on.
        let is_ours = match parent {
            Some(parent) => {
                Record::of(parent).map_or(wanted_cluster(parent) == cluster, |record| record.cluster == cluster)
            }
            None => matches!(maker(&copy, hub), Maker::ThisHub(_)),
        };
        if is_ours {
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
