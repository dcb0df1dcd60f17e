//! Parses a Plugin's `spec.rollout`.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jiff::SignedDuration;
use oarlock_common::files;
use oarlock_kube::api::{LabelSelector, Selection};
use serde::{Deserialize, Serialize};

use crate::config::StructuredSelector;

const MAX_STEPS: usize = 50;
const MAX_HOLD: Duration = Duration::from_secs(30 * 24 * 3600);
/// The status names each key that has been counted, so that none is counted twice.
const MAX_NEW_FAILURES: u64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct RolloutSpec {
    /// The last is always [`StepKind::Rest`].
    pub steps: Vec<Step>,
    pub tolerate: Tolerate,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub kind: StepKind,
    pub hold: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StepKind {
    Shadow,
    Members(LabelSelector),
    Objects(Selection),
    Percent(u32),
    Approve,
    /// It has only a `hold`.
    Wait,
    /// The host's own last step, so that every key is judged before the old version goes.
    Rest,
}

/// None is unlimited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Tolerate {
    pub new_failures: u64,
    pub writes: Option<u64>,
    pub deletes: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawSpec {
    steps: Vec<RawStep>,
    tolerate: Tolerate,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RawStep {
    shadow: bool,
    members: Option<StructuredSelector>,
    objects: Option<StructuredSelector>,
    percent: Option<u32>,
    approve: bool,
    hold: Option<String>,
}

impl RolloutSpec {
    pub fn parse(json: &str) -> anyhow::Result<Self> {
        let RawSpec { steps, tolerate } = serde_json::from_str(json).context("`spec.rollout` is not valid")?;
        ensure!(steps.len() <= MAX_STEPS, "`spec.rollout` may have at most {MAX_STEPS} steps");
        ensure!(tolerate.new_failures <= MAX_NEW_FAILURES, "`tolerate.newFailures` may be at most {MAX_NEW_FAILURES}");
        let parse =
            |(step, number): (RawStep, u32)| step.parse().with_context(|| format!("step {number} of the rollout"));
        let mut steps = steps.into_iter().zip(1..).map(parse).collect::<anyhow::Result<Vec<_>>>()?;
        steps.push(Step { kind: StepKind::Rest, hold: Duration::ZERO });
        Ok(Self { steps, tolerate })
    }

    /// The steps up to the one with this number, which counts from 1. After an edit, there may be fewer.
    pub fn up_to(&self, number: usize) -> &[Step] {
        &self.steps[..number.clamp(1, self.steps.len())]
    }

    pub fn step(&self, number: usize) -> &Step {
        &self.steps[self.up_to(number).len() - 1]
    }

    /// The largest `percent` so far, or zero.
    pub(super) fn percent_at(&self, number: usize) -> u32 {
        let percent = |step: &Step| if let StepKind::Percent(percent) = step.kind { percent } else { 0 };
        self.up_to(number).iter().map(percent).max().unwrap_or_default()
    }
}

impl RawStep {
    fn parse(self) -> anyhow::Result<Step> {
        let Self { shadow, members, objects, percent, approve, hold } = self;
        let labels = |selector: Option<StructuredSelector>| {
            selector.map(StructuredSelector::parse).transpose().map_err(|error| anyhow!(error))
        };
        ensure!(percent.is_none_or(|percent| (1..=100).contains(&percent)), "`percent` must be from 1 to 100");
        let kinds = [
            shadow.then_some(StepKind::Shadow),
            labels(members)?.map(StepKind::Members),
            labels(objects)?.map(|labels| Selection::new(labels, "")).transpose()?.map(StepKind::Objects),
            percent.map(StepKind::Percent),
            approve.then_some(StepKind::Approve),
        ];
        let mut kinds = Vec::from_iter(kinds.into_iter().flatten());
        ensure!(
            kinds.len() == 1 || (kinds.is_empty() && hold.is_some()),
            "give it one of shadow, members, objects, percent and approve, or only a hold"
        );
        let hold = hold.as_deref().map_or(Ok(Duration::ZERO), parse_hold)?;
        Ok(Step { kind: kinds.pop().unwrap_or(StepKind::Wait), hold })
    }
}

fn parse_hold(text: &str) -> anyhow::Result<Duration> {
    let hold = text.parse::<SignedDuration>().ok().and_then(|hold| Duration::try_from(hold).ok());
    hold.filter(|hold| *hold <= MAX_HOLD)
        .with_context(|| format!("{text:?} is no `hold`: write a time such as 30s or 1h30m, of at most 720h"))
}

impl Step {
    pub(super) fn digest(&self) -> String {
        files::digest(self.kind.to_string().as_bytes())[..12].into()
    }

    /// As in `1h 30m`. None without a hold.
    pub fn hold_in_words(&self) -> Option<String> {
        SignedDuration::try_from(self.hold).ok().filter(|hold| !hold.is_zero()).map(|hold| format!("{hold:#}"))
    }
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut selected = |what: &str, labels: &LabelSelector| match labels.as_str() {
            "" => write!(f, "all {what}"),
            labels => write!(f, "{what} with {labels}"),
        };
        match self {
            Self::Members(labels) => selected("members", labels),
            Self::Objects(selection) => selected("objects", &selection.labels),
            Self::Shadow => f.write_str("shadow"),
            Self::Percent(percent) => write!(f, "{percent}% of the keys"),
            Self::Approve => f.write_str("approval"),
            Self::Wait => f.write_str("hold"),
            Self::Rest => f.write_str("all remaining keys"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_is_read_and_the_remaining_keys_come_last() {
        let json = r#"{"steps": [{"shadow": true, "hold": "1h30m"}, {"members": {"matchLabels": {"ring": "canary"}}},
            {"objects": {}, "hold": "0s"}, {"approve": true}, {"percent": 25}, {"hold": "48h"}]}"#;
        let spec = RolloutSpec::parse(json).unwrap();
        let shown = |step: &Step| format!("{} {}", step.kind, step.hold_in_words().unwrap_or_default());
        assert_eq!(
            Vec::from_iter(spec.steps.iter().map(shown)).join("|"),
            "shadow 1h 30m|members with ring in (canary) |all objects |approval |25% of the keys |hold 48h|all remaining keys "
        );
        assert_eq!(spec.tolerate, Tolerate { new_failures: 0, writes: None, deletes: None });
    }

    #[test]
    fn a_mistake_names_its_step_and_its_remedy() {
        for (step, part) in [
            ("{}", "give it one of"),
            (r#"{"shadow": true, "percent": 5}"#, "give it one of"),
            (r#"{"percent": 0}"#, "from 1 to 100"),
            (r#"{"hold": "10"}"#, "such as 30s"),
            (r#"{"hold": "-1s"}"#, "such as 30s"),
            (r#"{"members": {"matchLabels": {"a b": "c"}}}"#, "not a label's key"),
        ] {
            let error = RolloutSpec::parse(&format!(r#"{{"steps": [{{"shadow": true}}, {step}]}}"#)).unwrap_err();
            let error = format!("{error:#}");
            assert!(error.contains("step 2") && error.contains(part), "{error}");
        }
    }
}
