//! The changes that one version of a plugin would make for a key, to hold another version's against.

use std::collections::{HashMap, HashSet};

use oarlock_common::{Pacer, Quota, Reservation, Result};

use super::changed_values::ChangedValue;
use super::planned_change::{Effect, PlannedChange};

/// What a field takes in the sets, with their spare room.
const FIELD_BYTES: usize = 64;
/// The work of hashing one, as a number of bytes that take as long to read.
const FIELD_COST: usize = 256;

pub struct ExpectedChanges {
    by_subject: HashMap<String, Expected>,
    dry_runs: u32,
    reservation: Reservation,
}

#[derive(Default)]
struct Expected {
    /// How many changes of the latest dry run are not matched yet.
    left: usize,
    /// Each path with a value that a dry run gave it.
    values: HashSet<(u64, u64)>,
    /// The paths to which a later dry run gave a new value, as it does to a time or a random name. Any value matches.
    varying: HashSet<u64>,
}

impl ExpectedChanges {
    pub fn new(memory: &Quota) -> Self {
        Self { by_subject: HashMap::new(), dry_runs: 0, reservation: memory.empty() }
    }

    /// Takes in the changes of a dry run.
    pub async fn add(&mut self, planned: &[PlannedChange]) -> Result<()> {
        let mut pacer = Pacer::default();
        self.by_subject.values_mut().for_each(|expected| expected.left = 0);
        for change in planned.iter().filter(|change| change.effect != Effect::Nothing) {
            let mut fields = 0;
            change.for_each_field(|_| fields += 1);
            self.reservation.grow(size_of::<Expected>() + change.subject.len() + fields * FIELD_BYTES)?;
            let expected = self.by_subject.entry(change.subject.clone()).or_default();
            expected.left += 1;
            change.for_each_field(|field| {
                if expected.values.insert((field.path_id, field.value_id())) && self.dry_runs > 0 {
                    expected.varying.insert(field.path_id);
                }
            });
            pacer.spend(fields * FIELD_COST).await;
        }
        self.dry_runs += 1;
        Ok(())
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
        let found = self.by_subject.get_mut(&change.subject).filter(|expected| has_all_fields && expected.left > 0);
        found.map(|expected| expected.left -= 1).is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::planned_change::DryRunResult;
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
}
