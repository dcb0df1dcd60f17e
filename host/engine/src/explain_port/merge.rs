//! Joins the replicas' explanations of one object.

use crate::admin::MAX_EXPLAINED_KEYS;
use crate::admin::view::{Explanation, KeyStatus};

fn is_same_key(a: &KeyStatus, b: &KeyStatus) -> bool {
    (&a.controller, &a.cluster, &a.object) == (&b.controller, &b.cluster, &b.object)
}

/// A key's state is that of the replica which holds it. Its reconciles are those of all that have run it.
pub fn merge(all: &mut Explanation, other: Explanation) {
    let left_out = all.total.saturating_sub(all.keys.len()).max(other.total.saturating_sub(other.keys.len()));
    for mut history in other.keys {
        let Some(known) = all.keys.iter_mut().find(|known| is_same_key(&known.key, &history.key)) else {
            all.keys.push(history);
            continue;
        };
        if known.key.is_elsewhere && !history.key.is_elsewhere {
            std::mem::swap(known, &mut history);
        }
        known.reconciles.append(&mut history.reconciles);
        known.reconciles.sort_by(|a, b| b.at.cmp(&a.at));
    }
    all.keys.sort_by_key(|history| history.key.failure.is_none());
    all.total = all.keys.len() + left_out;
    all.keys.truncate(MAX_EXPLAINED_KEYS);
    all.written_by.extend(other.written_by);
    let mut writers: Vec<KeyStatus> = Vec::new();
    for writer in std::mem::take(&mut all.written_by) {
        let is_known = |known: &KeyStatus| is_same_key(known, &writer);
        if !writers.iter().chain(all.keys.iter().map(|history| &history.key)).any(is_known) {
            writers.push(writer);
        }
    }
    all.written_by = writers;
}
