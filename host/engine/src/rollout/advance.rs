//! Decides from the replicas' progress whether a step is over. Whichever replica writes the status does this.

use jiff::Timestamp;

use super::annotations::Annotations;
use super::spec::{RolloutSpec, Step, StepKind};
use super::status::{Phase, Progress, RolloutReason, RolloutStatus, StepKeys};

/// Why a step is not over.
type Wait = (RolloutReason, String);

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
        return status.roll_back(RolloutReason::Aborted, "it was aborted".into(), generation);
    }
    loop {
        let wait = check_step(status, spec, annotations, reports, now).err();
        if annotations.pauses(status) {
            return status.set(Phase::Paused, RolloutReason::Paused, "paused until `oarlock rollout resume`".into());
        }
        match wait {
            Some((reason @ RolloutReason::AwaitingApproval, message)) => {
                return status.set(Phase::Paused, reason, message);
            }
            Some((reason, message)) => return status.set(Phase::Progressing, reason, message),
            None => status.hold_started_at = None,
        }
        if status.step == spec.steps.len() {
            status.ended_at_generation = Some(generation);
            return status.set(
                Phase::Complete,
                RolloutReason::Complete,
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
    status.step = status.step_under(spec);
    let digests = Vec::from_iter(spec.up_to(status.step).iter().map(Step::digest));
    if status.internal.steps != digests {
        (status.internal.steps, status.hold_started_at, status.internal.hold_stopped_at) = (digests, None, None);
    }
    let (step, is_approved) = (spec.step(status.step), annotations.approves(status));
    if step.kind == StepKind::Approve && !is_approved {
        return Err((RolloutReason::AwaitingApproval, "waiting for `oarlock rollout approve`".into()));
    }

    let percent = status.internal.share.percent;
    let is_current =
        |report: &&Progress| (report.attempt, report.step, report.percent) == (status.attempt, status.step, percent);
    let reports = reports.filter(|reports| reports.iter().all(is_current));
    let histograms: Option<Vec<_>> = reports.and_then(|all| all.iter().map(|it| it.histogram.as_ref()).collect());
    let has_share = status.internal.share.seek(spec.percent_at(status.step), histograms.as_deref());
    let Some(reports) = reports.filter(|_| has_share && status.internal.share.percent == percent) else {
        return Err((RolloutReason::Running, "waiting for every replica to start this step".into()));
    };

    let sum =
        |count: fn(&Progress) -> u64| reports.iter().fold(0, |sum: u64, report| sum.saturating_add(count(report)));
    status.keys = StepKeys { selected: sum(|report| report.keys.selected), done: sum(|report| report.keys.done) };
    status.differing = status.differing.max(sum(|report| report.differing));
    if let Some(unreachable) = reports.iter().find_map(|report| report.unreachable.as_ref()).filter(|_| !is_approved) {
        status.internal.hold_stopped_at = status.internal.hold_stopped_at.or(status.hold_started_at.and(Some(now)));
        return Err((RolloutReason::Unreachable, format!("waiting for {unreachable}")));
    }
    if let Some(pending) = reports.iter().find_map(|report| report.pending.as_ref()) {
        return Err((RolloutReason::Running, format!("waiting for {pending}")));
    }
    let needs_keys = matches!(step.kind, StepKind::Members(_) | StepKind::Objects(_)) && !is_approved;
    if needs_keys && status.keys.selected == 0 {
        return Err((RolloutReason::NoKeys, format!("this step selects no key: check its labels ({})", step.kind)));
    }
    let started_at = *status.hold_started_at.get_or_insert(now);
    if let Some(stopped_at) = status.internal.hold_stopped_at.take() {
        status.hold_started_at = started_at.checked_add(now.duration_since(stopped_at)).ok();
    }
    if !step.hold.is_zero() && !reports.iter().all(|report| report.held_until == status.holds_until(spec)) {
        return Err((RolloutReason::Holding, format!("holding until {:.0}", status.holds_until(spec).unwrap_or(now))));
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
        now: Timestamp,
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    impl Rollout {
        fn of(steps: &str) -> Self {
            let to = Release { digest: "new".into(), ..Release::default() };
            Self {
                status: RolloutStatus::begin(Release::default(), to, 7, Timestamp::UNIX_EPOCH),
                spec: RolloutSpec::parse(&format!(r#"{{"steps": {steps}}}"#)).unwrap(),
                annotations: Annotations::default(),
                now: at(0),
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
            let Self { status, spec, annotations, now } = self;
            advance(status, spec, annotations, Some(&reports.each_ref()), 7, *now);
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
        let held = Progress { held_until: Some(at(60)), ..done.clone() };
        let empty = Progress { keys: StepKeys::default(), ..held.clone() };
        assert_eq!(rollout.after([empty.clone(), empty.clone()]), "1 Progressing NoKeys");
        for (other, expected) in [
            (Progress { attempt: 6, ..held.clone() }, "1 Progressing Running"),
            (Progress { pending: Some(String::new()), ..held.clone() }, "1 Progressing Running"),
            (Progress { unreachable: Some(String::new()), ..held.clone() }, "1 Progressing Unreachable"),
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
    fn a_hold_stands_still_while_a_canary_cannot_be_reached() {
        let mut rollout = Rollout::of(r#"[{"members": {}, "hold": "1m"}]"#);
        rollout.after_all_are_done();
        let held = Progress { held_until: Some(at(60)), ..rollout.done() };
        for second in [5, 50] {
            rollout.now = at(second);
            rollout.after([rollout.done(), Progress { unreachable: Some(String::new()), ..rollout.done() }]);
        }
        rollout.now = at(1005);
        assert_eq!(rollout.after([held.clone(), held]), "1 Progressing Holding");
        assert_eq!(rollout.status.holds_until(&rollout.spec), Some(at(1060)));
    }

    #[test]
    fn removing_a_step_that_has_passed_skips_no_later_one() {
        let mut rollout = Rollout::of(r#"[{"members": {}}, {"approve": true}, {"objects": {}}]"#);
        assert_eq!(rollout.after_all_are_done(), "2 Paused AwaitingApproval");
        rollout.spec = Rollout::of(r#"[{"approve": true}, {"objects": {}}]"#).spec;
        assert_eq!(rollout.after_all_are_done(), "1 Paused AwaitingApproval");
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
