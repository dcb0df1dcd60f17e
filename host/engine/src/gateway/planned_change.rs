//! One thing that a dry run would do.

use oarlock_common::{Error, Reservation, shorten};
use serde_json::Value;

use super::changed_values::{ChangedValue, for_each_changed_value};

const MAX_ACTION_BYTES: usize = 400;
const MAX_FIELD_BYTES: usize = 250;

pub struct PlannedChange {
    /// In words.
    pub action: String,
    /// Equal for two changes that do the same kind of thing to the same object, whatever their verbs.
    pub subject: String,
    pub effect: Effect,
    pub result: DryRunResult,
    /// The object before and after, where there is one.
    pub versions: [Option<Value>; 2],
    /// What a tenant pays for the versions.
    pub(super) _reservation: Reservation,
}

/// What a change counts as in a rollout.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// An Event, a read, or a write that was refused.
    Nothing,
    Write,
    Delete,
}

/// How sure a planned change is.
pub enum DryRunResult {
    /// The server accepted it as a dry run.
    Checked,
    /// The server could not be asked, for this reason, so the result is a guess.
    Unchecked(&'static str),
    Refused(Error),
    /// It has no dry run, as an Event or a Helm job.
    NotRun,
    /// An HTTP request that may change something. The plugin gets an empty success in place of its response.
    NotSent,
    /// A read that needs a program to run, so that what follows from it is unknown.
    NotRead,
}

impl PlannedChange {
    /// An action that cannot be tried out. `content` is what it would send.
    pub(super) fn left_out(action: String, effect: Effect, result: DryRunResult, content: Option<Value>) -> Self {
        let (subject, versions) = (action.clone(), [None, content]);
        Self { action, subject, effect, result, versions, _reservation: Reservation::default() }
    }

    /// Visits the fields that it changes. A deletion has none: its subject says it all.
    pub(super) fn for_each_field(&self, visit: impl FnMut(&ChangedValue)) {
        if self.effect == Effect::Write {
            for_each_changed_value(&self.versions, visit);
        }
    }

    /// The first `max` of the fields that `show` puts into words, and the number of the others.
    pub fn list_fields(&self, max: usize, show: impl Fn(&ChangedValue) -> Option<String>) -> Vec<String> {
        let (mut shown, mut more) = (Vec::new(), 0);
        self.for_each_field(|field| match shown.len() < max {
            true => shown.extend(show(field).map(|text| shorten(text, MAX_FIELD_BYTES))),
            false => more += usize::from(show(field).is_some()),
        });
        shown.extend((more > 0).then(|| format!("and {more} more")));
        shown
    }

    /// The action and a few fields, on one line.
    pub(crate) fn describe(&self, show: impl Fn(&ChangedValue) -> Option<String>) -> String {
        let (action, fields) = (shorten(self.action.clone(), MAX_ACTION_BYTES), self.list_fields(3, show));
        if fields.is_empty() { action } else { format!("{action}: {}", fields.join(", ")) }
    }
}
