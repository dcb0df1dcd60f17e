//! The member's side: no copy of ours runs on without its parent.

use oarlock_chaos_common::{Chaos, Maker, hub_identity, maker};
use oarlock_sdk::prelude::*;

pub fn remove_if_orphaned(cx: &Context, kind: Type, member: &Cluster, copy: &Chaos) -> Result<()> {
    // A stock copy with no parent here may have one on another hub.
    let Maker::ThisHub(parent_uid) = maker(copy, &hub_identity(cx)?) else { return Ok(()) };
    let parents = cx.hub().api_of::<Chaos>(kind).namespace(copy.namespace()).fields(&["metadata.uid"]);
    let has_parent = |parents: &Api<Chaos>| {
        parents.get(copy.name()).map(|found| found.is_some_and(|parent| parent.uid() == parent_uid))
    };
    if copy.is_deleting() || has_parent(&parents)? || has_parent(&parents.live())? {
        return Ok(());
    }
    cx.info("deleting a copy whose parent is gone");
    member.api_of::<Chaos>(kind).delete(copy)
}
