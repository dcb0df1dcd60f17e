//! Decides from the replicas' progress whether a step is over. Whichever replica writes the status does this.

use jiff::Timestamp;
use oarlock_common::files;

use super::annotations::Annotations;
use super::spec::{RolloutSpec, StepKind};
use super::status::{Phase, Progress, Reason, RolloutStatus, StepKeys};

/// Why a step is not over.
type Wait = (Reason, String);

/// Brings an active rollout up to date. `reports` has one entry for each replica, and is None unless those cover every
/// shard at this generation.
pub fn advance(
    status: &mut RolloutStatus,
    spec: &RolloutSpec,
    annotations: &Annotations,
    reports: Option<&[&Progress]>,
    generation: i64,
    now: Timestamp,
) {
    if annotations.aborts(status) {
        return status.roll_back(Reason::Aborted, "it was aborted".into(), generation);
    }
    loop {
        let wait = check_step(status, spec, annotations, reports, now).err();
        if annotations.pauses(status) {
            return status.set(Phase::Paused, Reason::Paused, "paused until `oarlock rollout resume`".into());
        }
        match wait {
            Some((reason @ Reason::AwaitingApproval, message)) => return status.set(Phase::Paused, reason, message),
            Some((reason, message)) => return status.set(Phase::Progressing, reason, message),
            None => status.hold_started_at = None,
        }
        if status.step == spec.steps.len() {
            status.ended_at_generation = Some(generation);
            return status.set(
                Phase::Complete,
                Reason::Complete,
                format!("version {} runs every key", status.to.version),
            );
        }
        status.step += 1;
        status.keys = StepKeys::default();
    }
}

/// Notes how far the current step is, and fails unless it is over.
fn check_step(
    status: &mut RolloutStatus,
    spec: &RolloutSpec,
    annotations: &Annotations,
    reports: Option<&[&Progress]>,
    now: Timestamp,
) -> Result<(), Wait> {
    let steps = spec.up_to(status.step);
    status.step = steps.len();
    let digest = files::digest(String::from_iter(steps.iter().map(|step| format!("{}\n", step.kind))).as_bytes());
    if status.internal.steps_digest != digest[..12] {
        (status.internal.steps_digest, status.hold_started_at) = (digest[..12].into(), None);
    }
    let (step, is_approved) = (spec.step(status.step), annotations.approves(status));
    if step.kind == StepKind::Approve && !is_approved {
        return Err((Reason::AwaitingApproval, "waiting for `oarlock rollout approve`".into()));
    }

    let percent = status.internal.share.percent;
    let is_current =
        |report: &&Progress| (report.attempt, report.step, report.percent) == (status.attempt, status.step, percent);
    let reports = reports.filter(|reports| reports.iter().all(is_current));
    let histograms: Option<Vec<_>> = reports.and_then(|all| all.iter().map(|it| it.histogram.as_ref()).collect());
    let has_share = status.internal.share.seek(spec.percent_at(status.step), histograms.as_deref());
    let Some(reports) = reports.filter(|_| has_share && status.internal.share.percent == percent) else {
        return Err((Reason::Running, "waiting for every replica to start this step".into()));
    };

    let sum =
        |count: fn(&Progress) -> u64| reports.iter().fold(0, |sum: u64, report| sum.saturating_add(count(report)));
    status.keys = StepKeys { selected: sum(|report| report.keys.selected), done: sum(|report| report.keys.done) };
    status.differing = status.differing.max(sum(|report| report.differing));
    if let Some(unreachable) = reports.iter().find_map(|report| report.unreachable.as_ref()).filter(|_| !is_approved) {
        return Err((Reason::Unreachable, format!("waiting for {unreachable}")));
    }
    if let Some(pending) = reports.iter().find_map(|report| report.pending.as_ref()) {
        return Err((Reason::Running, format!("waiting for {pending}")));
    }
    let needs_keys = matches!(step.kind, StepKind::Members(_) | StepKind::Objects(_)) && !is_approved;
    if needs_keys && status.keys.selected == 0 {
        return Err((Reason::NoKeys, format!("this step selects no key: check its labels ({})", step.kind)));
    }
    let has_just_begun = status.hold_started_at.is_none();
    status.hold_started_at.get_or_insert(now);
    if !step.hold.is_zero() && (has_just_begun || !reports.iter().all(|report| report.has_held)) {
        return Err((Reason::Holding, format!("holding until {:.0}", status.holds_until(spec).unwrap_or(now))));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::status::Release;
    use super::*;

    struct Rollout {
        status: RolloutStatus,
        spec: RolloutSpec,
        annotations: Annotations,
    }

    impl Rollout {
        fn of(steps: &str) -> Self {
            let to = Release { digest: "new".into(), ..Release::default() };
            Self {
                status: RolloutStatus::begin(Release::default(), to, 7, Timestamp::UNIX_EPOCH),
                spec: RolloutSpec::parse(&format!(r#"{{"steps": {steps}}}"#)).unwrap(),
                annotations: Annotations::default(),
            }
        }

        /// The report of a replica whose one key has run.
        fn done(&self) -> Progress {
            Progress {
                attempt: 7,
                step: self.status.step,
                keys: StepKeys { selected: 1, done: 1 },
                ..Progress::default()
            }
        }

        fn after(&mut self, reports: [Progress; 2]) -> String {
            let Self { status, spec, annotations } = self;
            advance(status, spec, annotations, Some(&reports.each_ref()), 7, Timestamp::UNIX_EPOCH);
            format!("{} {} {}", status.step, status.phase, status.reason)
        }

        fn after_all_are_done(&mut self) -> String {
            self.after([self.done(), self.done()])
        }
    }

    #[test]
    fn a_step_ends_only_when_every_replica_has_run_its_keys_and_seen_the_hold_pass() {
        let mut rollout = Rollout::of(r#"[{"members": {}, "hold": "1m"}]"#);
        let done = rollout.done();
        let held = Progress { has_held: true, ..done.clone() };
        let empty = Progress { keys: StepKeys::default(), ..held.clone() };
        assert_eq!(rollout.after([empty.clone(), empty.clone()]), "1 Progressing NoKeys");
        for (other, expected) in [
            (Progress { attempt: 6, ..held.clone() }, "1 Progressing Running"),
            (Progress { pending: Some(String::new()), ..held.clone() }, "1 Progressing Running"),
            (Progress { unreachable: Some(String::new()), ..held.clone() }, "1 Progressing Unreachable"),
            (held.clone(), "1 Progressing Holding"),
            (done, "1 Progressing Holding"),
            (Progress { unreachable: Some(String::new()), ..held.clone() }, "1 Progressing Unreachable"),
            (empty, "2 Progressing Running"),
            (held.clone(), "2 Progressing Running"),
        ] {
            assert_eq!(rollout.after([held.clone(), other.clone()]), expected, "{other:?}");
        }
        assert_eq!(rollout.after_all_are_done(), "2 Complete Complete");
    }

    #[test]
    fn an_annotation_counts_only_for_the_digest_and_the_step_that_it_names() {
        let mut rollout = Rollout::of(r#"[{"approve": true}, {"approve": true}]"#);
        for stale in ["old/1", "new/2", "new"] {
            rollout.annotations.approve = Some(stale.into());
            assert_eq!(rollout.after_all_are_done(), "1 Paused AwaitingApproval");
        }
        let [approve, pause, abort] = ["new/1\n", "new", "new/6"].map(|value| Some(value.into()));
        rollout.annotations = Annotations { approve, pause, abort };
        assert_eq!(rollout.after_all_are_done(), "1 Paused Paused");
        rollout.annotations.pause = Some("old".into());
        assert_eq!(rollout.after_all_are_done(), "2 Paused AwaitingApproval");
        rollout.annotations.abort = Some("new/7".into());
        assert_eq!(rollout.after_all_are_done(), "2 RolledBack Aborted");
    }

    #[test]
    fn an_edit_of_a_steps_keys_starts_its_hold_again_and_an_edit_of_its_hold_does_not() {
        let mut rollout = Rollout::of(r#"[{"members": {}, "hold": "1h"}]"#);
        rollout.after_all_are_done();
        let unreported = |rollout: &mut Rollout, steps: &str| {
            rollout.spec = Rollout::of(steps).spec;
            rollout.after([Progress::default(), Progress::default()]);
            rollout.status.hold_started_at
        };
        assert!(unreported(&mut rollout, r#"[{"members": {}, "hold": "1m"}, {"percent": 5}]"#).is_some());
        assert!(unreported(&mut rollout, r#"[{"objects": {}, "hold": "1m"}]"#).is_none());
    }
}
