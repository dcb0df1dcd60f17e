//! Says which finalizers stay on users' objects when a plugin's own object is deleted.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use oarlock_common::Pacer;

use crate::plugins::Revision;
use crate::tracking::Source;

const OBJECTS_NAMED: usize = 3;
const FINALIZERS_NAMED: usize = 8;

/// The warning, if the plugin leaves any finalizer in this replica's shards, or may do so.
pub async fn describe(revision: &Revision, sources: &[Arc<Source>]) -> Option<String> {
    let declared = &revision.manifest.finalizers;
    // An imported operator declares none, so any but Kubernetes' own may be its.
    let may_be_own = |finalizer: &String| match &declared[..] {
        [] => revision.manifest.has_controllers() && !is_built_in(finalizer),
        declared => declared.contains(finalizer),
    };
    let (mut finalizers, mut holders) = (BTreeSet::new(), HashSet::new());
    let mut pacer = Pacer::default();
    for source in sources {
        let objects = Vec::from_iter(source.watch.read().objects().cloned());
        for object in objects {
            pacer.spend(object.footprint()).await;
            let held = Vec::from_iter(object.finalizers().into_iter().filter(may_be_own));
            if !held.is_empty() && source.shards.guard(source.shard(&object.name, Some(&object))).is_some() {
                finalizers.extend(held);
                holders.insert(format!(
                    "{} {} on {}",
                    source.controller.kind, object.name, source.controller.flow.cluster
                ));
            }
        }
    }
    let remedy = "They cannot be deleted until the plugin is back, or `oarlock finalizers --release` has removed it";
    let is_unwatched = sources.is_empty() || sources.iter().any(|source| source.watch.read().check_synced().is_err());
    if holders.is_empty() {
        let names = declared.join(", ");
        return (is_unwatched && !declared.is_empty())
            .then(|| format!("objects may still hold the finalizer {names}. {remedy}"));
    }
    let count = holders.len();
    let names = Vec::from_iter(finalizers.into_iter().take(FINALIZERS_NAMED)).join(", ");
    let examples = super::summary::first(holders, OBJECTS_NAMED)?.join(", ");
    Some(format!("objects that still hold the finalizer {names}: {count}, such as {examples}. {remedy}"))
}

fn is_built_in(finalizer: &str) -> bool {
    let domain = finalizer.split('/').next().unwrap_or_default();
    matches!(domain, "foregroundDeletion" | "orphan" | "kubernetes") || domain.ends_with("kubernetes.io")
}
