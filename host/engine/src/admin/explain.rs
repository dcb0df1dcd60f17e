//! Builds the answer to `oarlock explain`: an object's recent reconciles, and what its keys wait on.

use std::collections::HashSet;
use std::sync::Arc;

use oarlock_kube::api::ObjectName;
use oarlock_kube::clusters::{Cluster, Clusters};
use oarlock_sandbox::Call;

use super::inspector::Inspector;
use super::{steps, view};
use crate::history::{LoggedCall, Record};
use crate::scheduler::QueueStatus;
use crate::tracking::Key;

/// The most keys that an explanation shows. One name can be a key on every cluster.
pub const MAX_EXPLAINED_KEYS: usize = 20;
const MAX_WAITS: usize = 200;

impl Inspector {
    /// Explains the keys that match a query, and lists the other keys that wrote their objects.
    ///
    /// With `only_plugin`, the history of every other plugin stays hidden.
    pub(crate) fn explain(&self, query: &view::KeyQuery, only_plugin: Option<&str>) -> view::Explanation {
        let mut history = self.history.all();
        history.retain(|record| only_plugin.is_none_or(|plugin| plugin == record.key.plugin()));
        let mut keys = self.find(query, history.iter().map(|record| record.key.clone()));
        let reviewers: HashSet<_> = history
            .iter()
            .filter(|record| is_review_of(record, query, &self.clusters))
            .map(|record| &record.key)
            .collect();
        keys.extend(reviewers.into_iter().cloned());
        let mut known: HashSet<&Key> = keys.iter().collect();
        let writers = history
            .iter()
            .filter(|record| !record.is_dry_run)
            .filter(|record| record.call_log.calls().iter().any(|step| is_write_to(step, query, &self.clusters)));
        let writers = writers.map(|record| &record.key).filter(|key| known.insert(key));
        view::Explanation {
            total: keys.len(),
            silent_replicas: 0,
            written_by: writers.take(MAX_EXPLAINED_KEYS).map(|key| self.state_of(key)).collect(),
            keys: keys.iter().take(MAX_EXPLAINED_KEYS).map(|key| self.history_of(key, &history)).collect(),
        }
    }

    fn history_of(&self, key: &Key, history: &[Arc<Record>]) -> view::KeyHistory {
        let mut records = history.iter().filter(|record| record.key == *key).peekable();
        let mut waits_on = self.tracker.describe_dependencies(key);
        if waits_on.len() > MAX_WAITS {
            let more = waits_on.drain(MAX_WAITS..).count();
            waits_on.push(format!("and {more} more"));
        }
        if records.peek().is_some_and(|latest| latest.awaits_job) {
            waits_on.push("a Helm job".into());
        }
        let is_only_enqueued = self.tracker.source_of(key).is_some_and(|source| !source.wake_on.object);
        let first = match key.webhook() {
            Some(_) => "a write of the object",
            None if is_only_enqueued => "another key of the plugin, to enqueue it",
            None => "the object itself",
        };
        waits_on.insert(0, first.into());
        view::KeyHistory {
            key: self.state_of(key),
            waits_on,
            reconciles: records.map(|record| describe_reconcile(record)).collect(),
        }
    }
}

/// Whether the query names a kind, given as `PLURAL.GROUP`, by any name that kubectl takes. A regular singular
/// works even if the cluster was never asked about the kind.
fn names_kind(query: &view::KeyQuery, kind: &str, cluster: Option<Arc<Cluster>>) -> bool {
    let wanted = query.kind.as_deref().unwrap_or_default().to_lowercase();
    let plural = kind.split('.').next().unwrap_or_default();
    let endings = [("", "s"), ("", "es"), ("y", "ies")];
    let is_singular = endings
        .iter()
        .any(|(one, many)| wanted.strip_suffix(one).is_some_and(|stem| plural.strip_suffix(many) == Some(stem)));
    is_singular || query.fits_kind(kind, cluster.and_then(|cluster| cluster.known_resource(kind)).as_deref())
}

/// Whether a record is an admission review of an object that the query matches. Without a kind, `find` has its key.
fn is_review_of(record: &Record, query: &view::KeyQuery, clusters: &Clusters) -> bool {
    query.kind.is_some()
        && record
            .review
            .as_ref()
            .is_some_and(|review| names_kind(query, &review.kind, clusters.get(record.key.cluster())))
        && query.plugin.as_ref().is_none_or(|plugin| plugin == record.key.plugin())
        && query.fits_cluster(record.key.cluster())
        && query.fits_name(&record.key.name)
}

/// Whether a logged call is a successful write, and no dry run, to an object that the query matches.
fn is_write_to(step: &LoggedCall, query: &view::KeyQuery, clusters: &Clusters) -> bool {
    let Call::Write { at, name, body, options, .. } = &*step.call else { return false };
    matches!(step.result, Some(Ok(_)))
        && query.fits_cluster(&at.cluster)
        && names_kind(query, &at.kind(), clusters.get(&at.cluster))
        && query.fits_name(&ObjectName::new(&at.namespace, &Call::written_name(name, body)))
        && !options.parsed().is_ok_and(|options| options.dry_run)
}

fn describe_reconcile(record: &Record) -> view::Reconcile {
    let mut woken_by: Vec<String> = record.causes.iter().map(ToString::to_string).collect();
    woken_by.dedup();
    match record.queue_status {
        QueueStatus { is_timed: true, failures: 0, .. } => woken_by.insert(0, "its own request to run again".into()),
        QueueStatus { is_timed: true, failures, .. } => woken_by = vec![format!("retry {failures}")],
        _ if woken_by.is_empty() => {
            woken_by.push("a start: of the plugin, its grant, its watch or this replica's shard".into())
        }
        _ => {}
    }
    view::Reconcile {
        id: record.id,
        at: format!("{:.3}", record.at),
        version: record.version.to_string(),
        digest: record.digest.clone(),
        woken_by,
        dry_run: record.is_dry_run,
        milliseconds: record.duration.as_secs_f64() * 1e3,
        outcome: record.review.as_ref().map_or(record.outcome.name(), |review| review.result).into(),
        error: record.outcome.error().map(Into::into),
        steps: steps::describe(record.call_log.calls()),
        omitted_steps: record.call_log.omitted(),
        not_replayable: record.why_not_replayable().map(Into::into),
    }
}
