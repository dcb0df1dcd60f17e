//! The changes that one version of a plugin would make for a key, to hold another version's against.

use std::collections::{HashMap, HashSet};

use oarlock_common::{Pacer, Quota, Reservation, Result};

use super::changed_values::ChangedValue;
use super::planned_change::{DryRunResult, Effect, PlannedChange};

/// What a field takes in the sets, with their spare room.
const FIELD_BYTES: usize = 96;
/// The work of hashing one, as a number of bytes that take as long to read.
const FIELD_COST: usize = 256;

pub struct ExpectedChanges {
    by_subject: HashMap<String, Expected>,
    dry_runs: u32,
    reservation: Reservation,
}

#[derive(Default)]
struct Expected {
    /// How many changes are not matched yet.
    left: usize,
    /// Each path with a value that a dry run gave it, and the first dry run that changed each path.
    values: HashSet<(u64, u64)>,
    paths: HashMap<u64, u32>,
    /// The paths to which a later dry run gave another value, as it does to a random name. Any value matches.
    varying: HashSet<u64>,
    /// Whether the latest dry run that planned it could not ask the server, so that its fields are not known.
    is_guess: bool,
    /// The latest dry run that planned it.
    planned_in: u32,
    /// The [`shape`] of each of its changes.
    shapes: HashSet<u64>,
}

/// A hash of all the paths in a change that has no earlier version, in which an omitted field would not show otherwise.
fn shape(change: &PlannedChange) -> u64 {
    let mut sum = 0u64;
    if change.versions[0].is_none() {
        change.for_each_field(|field| sum = sum.wrapping_add(field.path_id));
    }
    sum
}

impl ExpectedChanges {
    pub fn new(memory: &Quota) -> Self {
        Self { by_subject: HashMap::new(), dry_runs: 0, reservation: memory.empty() }
    }

    /// Takes in the changes of a dry run. Returns whether it has changed a field that none before it did, of which only
    /// another dry run can tell whether it varies.
    ///
    /// Changes that it no longer plans stay expected: it may take them for done, from a write that came before them.
    pub async fn add(&mut self, planned: &[PlannedChange]) -> Result<bool> {
        let (mut pacer, mut counts, mut has_new_path) = (Pacer::default(), HashMap::<&str, usize>::new(), false);
        self.dry_runs += 1;
        for change in planned.iter().filter(|change| change.effect != Effect::Nothing) {
            let mut fields = 0;
            change.for_each_field(|_| fields += 1);
            self.reservation.grow(size_of::<Expected>() + change.subject.len() + fields * FIELD_BYTES)?;
            let count = counts.entry(&change.subject).and_modify(|count| *count += 1).or_insert(1);
            let expected = self.by_subject.entry(change.subject.clone()).or_default();
            expected.left = expected.left.max(*count);
            expected.planned_in = self.dry_runs;
            expected.shapes.insert(shape(change));
            expected.is_guess = matches!(change.result, DryRunResult::Unchecked(_));
            change.for_each_field(|field| {
                let is_new_path = *expected.paths.entry(field.path_id).or_insert(self.dry_runs) == self.dry_runs;
                has_new_path |= is_new_path;
                if expected.values.insert((field.path_id, field.value_id())) && !is_new_path {
                    expected.varying.insert(field.path_id);
                }
            });
            pacer.spend(fields * FIELD_COST).await;
        }
        Ok(has_new_path)
    }

    /// Has any value match wherever it does in `other`.
    pub fn vary_as(&mut self, other: &Self) {
        for (subject, expected) in &mut self.by_subject {
            expected.varying.extend(other.by_subject.get(subject).into_iter().flat_map(|other| &other.varying));
        }
    }

    pub fn has_field(&self, change: &PlannedChange, field: &ChangedValue) -> bool {
        self.by_subject.get(&change.subject).is_some_and(|Expected { values, varying, .. }| {
            values.contains(&(field.path_id, field.value_id())) || varying.contains(&field.path_id)
        })
    }

    /// Whether a change is expected. Each of a dry run's changes matches only one.
    pub fn take(&mut self, change: &PlannedChange) -> bool {
        let mut has_all_fields = true;
        change.for_each_field(|field| has_all_fields &= self.has_field(change, field));
        self.take_if(change, |expected| has_all_fields && expected.shapes.contains(&shape(change)))
    }

    /// Like [`take`](Self::take), for a change whose values cannot be confirmed: the dry runs could only guess it, or
    /// the latest one takes it for done.
    pub fn take_unconfirmed(&mut self, change: &PlannedChange) -> bool {
        let latest = self.dry_runs;
        self.take_if(change, |expected| {
            let mut has_all_paths = expected.shapes.contains(&shape(change));
            change.for_each_field(|field| has_all_paths &= expected.paths.contains_key(&field.path_id));
            expected.is_guess || (expected.planned_in < latest && has_all_paths)
        })
    }

    fn take_if(&mut self, change: &PlannedChange, fits: impl Fn(&Expected) -> bool) -> bool {
        let found = self.by_subject.get_mut(&change.subject).filter(|expected| expected.left > 0 && fits(expected));
        found.map(|expected| expected.left -= 1).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn write(subject: &str, content: Value) -> PlannedChange {
        PlannedChange::left_out(subject.into(), Effect::Write, DryRunResult::Checked, Some(content))
    }

    #[tokio::test]
    async fn a_change_matches_once_and_only_with_its_values_unless_those_vary() {
        let mut expected = ExpectedChanges::new(&Quota::default());
        expected.add(&[write("a", json!({"size": 1, "time": 1}))]).await.unwrap();
        assert!(!expected.take(&write("a", json!({"size": 1, "time": 2}))));
        expected.add(&[write("a", json!({"size": 1, "time": 3}))]).await.unwrap();
        for unexpected in [write("b", json!({"size": 1})), write("a", json!({"size": 2})), write("a", json!({"x": 1}))]
        {
            assert!(!expected.take(&unexpected));
        }
        let later = write("a", json!({"size": 1, "time": 2}));
        assert_eq!([expected.take(&later), expected.take(&later)], [true, false]);
    }

    #[tokio::test]
    async fn a_field_varies_only_once_it_has_had_two_values_and_a_later_dry_run_takes_nothing_back() {
        let mut expected = ExpectedChanges::new(&Quota::default());
        assert!(expected.add(&[write("a", json!({"at": "2030-01-01T00:00:00Z"}))]).await.unwrap());
        assert!(expected.add(&[write("b", json!({"size": 3}))]).await.unwrap());
        assert!(!expected.add(&[write("b", json!({"size": 3}))]).await.unwrap());
        assert!(!expected.take(&write("b", json!({"size": 0}))));
        assert!(!expected.take_unconfirmed(&write("b", json!({"size": 0}))));
        assert!(expected.take(&write("a", json!({"at": "2030-01-01T00:00:01Z"}))));
    }

    #[tokio::test]
    async fn a_change_that_a_later_dry_run_takes_for_done_matches_by_its_paths_and_none_may_be_left_out() {
        let mut expected = ExpectedChanges::new(&Quota::default());
        expected.add(&[write("a", json!({"size": 1, "rest": "57s"}))]).await.unwrap();
        assert!(!expected.take(&write("a", json!({"size": 1}))));
        expected.add(&[]).await.unwrap();
        assert!(!expected.take_unconfirmed(&write("a", json!({"size": 1}))));
        assert!(expected.take_unconfirmed(&write("a", json!({"size": 1, "rest": "56s"}))));
    }
}
