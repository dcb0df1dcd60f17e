//! Merges one replica's report into a Plugin's status. Merging the same reports again, in any order, changes nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::rollout;
use crate::plugin_objects::{Condition, Failing, PluginObject, ShardReport, Status};

pub const READY: &str = "Ready";
/// How many failing keys, failing watches and clusters with missing RBAC are shown.
pub const MAX_KEYS: usize = 10;
pub const MAX_WATCHES: usize = 5;
const MAX_RBAC_CLUSTERS: usize = 4;

/// The reason of the condition `Ready`. Where replicas differ, the earlier one counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
pub enum State {
    Refused,
    PullFailed,
    RolledBack,
    Pulling,
    Compiling,
    Pending,
    #[strum(serialize = "MissingRBAC")]
    MissingRbac,
    Paused,
    RollingOut,
    Running,
}

impl State {
    pub fn of(reason: &str) -> Self {
        reason.parse().unwrap_or(Self::Pending)
    }

    pub fn is_ready(self) -> bool {
        matches!(self, Self::Paused | Self::RollingOut | Self::Running)
    }

    pub fn is_fault(self) -> bool {
        matches!(self, Self::Refused | Self::PullFailed | Self::RolledBack | Self::MissingRbac)
    }

    fn runs_spec(self) -> bool {
        self >= Self::MissingRbac
    }
}

impl Status {
    pub fn ready(&self) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == READY)
    }
}

/// Returns the object's status with this replica's report in it. `now` is for a condition that changes.
pub fn merge(object: &PluginObject, own: ShardReport, of_rollout: &rollout::Own, now: Timestamp) -> Status {
    let mut status = object.status.clone();
    let count = own.of;
    let mut reports = status.shards.take().unwrap_or_default();
    for report in &mut reports {
        report.held.retain(|shard| !own.held.contains(shard));
    }
    reports.retain(|report| report.of == count && !report.held.is_empty());
    reports.push(own);
    reports.sort_by(|a, b| a.held.cmp(&b.held));

    status.resolved = status.resolved.filter(|resolved| resolved.image == object.spec.image);
    status.observed_generation = object.metadata.generation;
    advance_version(object, &reports, &mut status);
    let is_whole = reports.iter().all(|report| report.observed_generation == object.metadata.generation)
        && reports.iter().map(|report| report.held.len()).sum::<usize>() == count as usize;
    rollout::merge(object, &mut status, of_rollout, is_whole.then_some(&reports), now);
    let keys = reports.iter().flat_map(|report| report.failing.keys.iter().flatten());
    let watches = reports.iter().flat_map(|report| report.failing.watches.iter().flatten());
    status.failing = Failing {
        count: reports.iter().fold(0, |count: u32, report| count.saturating_add(report.failing.count)),
        keys: first(keys.cloned(), MAX_KEYS),
        watches: first(watches.cloned(), MAX_WATCHES),
    };
    status.missing_rbac = first(reports.iter().flat_map(|report| &report.missing_rbac).cloned(), MAX_RBAC_CLUSTERS);

    let (state, message) = least_ready(&reports, count, object.metadata.generation);
    let is_ready = if state.is_ready() { "True" } else { "False" };
    let since = status.ready().filter(|old| old.status == is_ready).and_then(|old| old.last_transition_time.clone());
    let ready = Condition {
        r#type: READY.into(),
        status: is_ready.into(),
        reason: state.to_string(),
        message,
        last_transition_time: since.or(Some(now.strftime("%FT%TZ").to_string())),
        observed_generation: object.metadata.generation,
    };
    match status.conditions.iter_mut().find(|condition| condition.r#type == READY) {
        Some(old) => *old = ready,
        None => status.conditions.push(ready),
    }
    status.shards = (count > 1).then_some(reports);
    status
}

/// The first few different items, in order. None if there are none.
pub fn first<T: Ord>(items: impl IntoIterator<Item = T>, max: usize) -> Option<Vec<T>> {
    let mut kept = BTreeSet::new();
    for item in items {
        kept.insert(item);
        if kept.len() > max {
            kept.pop_last();
        }
    }
    (!kept.is_empty()).then(|| kept.into_iter().collect())
}

/// Makes the latest version that any replica runs the last good one. It never goes back, nor is it cleared.
fn advance_version(object: &PluginObject, reports: &[ShardReport], status: &mut Status) {
    let order = |report: &ShardReport| {
        let running = report.running.as_ref()?;
        let is_current = report.observed_generation == object.metadata.generation
            && State::of(&report.reason).runs_spec()
            && object.wanted_digest().is_none_or(|wanted| wanted.to_string() == running.digest);
        Some((is_current, object.order_of(running.generation)))
    };
    let latest = reports.iter().max_by_key(|report| order(report));
    let Some((running, (is_current, generation))) =
        latest.and_then(|report| report.running.as_ref().zip(order(report)))
    else {
        return;
    };
    let is_later = is_current || status.image_generation.is_none_or(|shown| object.order_of(shown) < generation);
    if is_later && status.image.as_ref() != Some(&running.image) {
        status.version = Some(running.version.clone());
        status.image = Some(running.image.clone());
        status.digest = Some(running.digest.clone());
        status.image_generation = Some(generation);
    }
}

fn least_ready(reports: &[ShardReport], count: u32, generation: i64) -> (State, String) {
    let current = || reports.iter().filter(|report| report.observed_generation == generation);
    let covered = BTreeSet::from_iter(current().flat_map(|report| &report.held));
    let unreported = (0..count).find(|shard| !covered.contains(shard));
    let waiting = unreported.map(|shard| (State::Pending, format!("waiting for the replica that holds shard {shard}")));
    let states = current().map(|report| (State::of(&report.reason), report.message.clone()));
    states.chain(waiting).min_by_key(|(state, _)| *state).unwrap_or((State::Pending, String::new()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin_objects::{FailingKey, Running};

    fn at_generation(generation: i64) -> PluginObject {
        let mut object = PluginObject::default();
        object.metadata.generation = generation;
        object
    }

    fn report(held: &[u32], of: u32, state: State, generation: i64, running: Option<i64>) -> ShardReport {
        let running =
            running.map(|generation| Running { image: format!("v{generation}"), generation, ..Running::default() });
        let reason = state.to_string();
        ShardReport {
            held: held.into(),
            of,
            observed_generation: generation,
            reason,
            running,
            ..ShardReport::default()
        }
    }

    fn shown(object: &mut PluginObject, own: ShardReport) -> (String, Option<&str>) {
        object.status = merge(object, own, &Default::default(), Timestamp::now());
        (object.status.ready().unwrap().reason.clone(), object.status.image.as_deref())
    }

    #[test]
    fn it_is_ready_only_once_every_shard_runs_this_generation() {
        let mut object = at_generation(1);
        assert_eq!(shown(&mut object, report(&[0], 2, State::Running, 1, Some(1))), ("Pending".into(), Some("v1")));
        assert_eq!(shown(&mut object, report(&[1], 2, State::Running, 1, Some(1))).0, "Running");
        object.metadata.generation = 2;
        assert_eq!(shown(&mut object, report(&[1], 2, State::Running, 2, Some(2))), ("Pending".into(), Some("v2")));
        assert_eq!(
            shown(&mut object, report(&[0], 2, State::PullFailed, 2, Some(1))),
            ("PullFailed".into(), Some("v2"))
        );
        assert_eq!(
            shown(&mut object, report(&[0, 1], 2, State::PullFailed, 2, None)),
            ("PullFailed".into(), Some("v2"))
        );
        assert_eq!(shown(&mut object, report(&[0], 1, State::Refused, 2, Some(1))), ("Refused".into(), Some("v2")));
        assert_eq!(object.status.shards, None);
    }

    #[test]
    fn the_status_settles_on_the_same_keys_whatever_shards_the_replicas_held_before() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut object = at_generation(1);
            let mut reports = Vec::new();
            for _ in 0..random.usize(1..4) {
                let count = random.u32(1..8);
                let mut held = [Vec::new(), Vec::new(), Vec::new()];
                (0..count).for_each(|shard| held[random.usize(..3)].push(shard));
                let with_keys = |held: &Vec<u32>| {
                    let key =
                        |shard: &u32, number| FailingKey { key: format!("{number}-{shard}"), ..FailingKey::default() };
                    let keys = held.iter().flat_map(|shard| (0..3).map(move |number| key(shard, number)));
                    let failing = Failing { count: 3 * held.len() as u32, keys: first(keys, MAX_KEYS), watches: None };
                    ShardReport { failing, ..report(held, count, State::Running, 1, Some(1)) }
                };
                reports = held.iter().filter(|held| !held.is_empty()).map(with_keys).collect();
                random.shuffle(&mut reports);
                reports
                    .iter()
                    .for_each(|own| object.status = merge(&object, own.clone(), &Default::default(), Timestamp::MIN));
            }
            let count = reports[0].of;
            let expected = (0..3).flat_map(|number| (0..count).map(move |shard| format!("{number}-{shard}")));
            let keys = object.status.failing.keys.iter().flatten().map(|key| key.key.clone());
            assert_eq!(Vec::from_iter(keys), Vec::from_iter(expected.take(MAX_KEYS)), "seed {seed}");
            assert_eq!(object.status.failing.count, 3 * count, "seed {seed}");
            assert!(
                reports
                    .into_iter()
                    .all(|own| merge(&object, own, &Default::default(), Timestamp::MAX) == object.status),
                "seed {seed}"
            );
        }
    }
}
