//! The calls that inspect, install and uninstall Helm releases.

use oarlock_common::{ErrorClass, Result, json};
use oarlock_kube::api::parse_value;
use oarlock_sandbox::{Call, HelmAction, Release, Reply};
use serde::Deserialize;
use serde_json::json;

use super::client::KeyClient;
use super::dry_run::Effects;
use super::planned_change::{DryRunResult, Effect, PlannedChange};
use crate::helm::{Chart, Job, JobState, check_release};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoOptions {}

impl KeyClient {
    /// Starts a job or joins the one that runs, or gives the result of one that has ended.
    pub(super) async fn helm(
        &mut self,
        action: HelmAction,
        release: &Release,
        argument: &[u8],
        effects: Effects<'_>,
    ) -> Result<Reply> {
        let ((), member) = self.decide_for_cluster(&release.cluster, |grant, cluster| {
            if grant.allows_helm(cluster, &release.namespace) { Ok(()) } else { Err("use Helm".into()) }
        })?;
        check_release(release)?;
        let job = self.parse_job(action, argument)?;
        let cluster = self.ready_cluster(&release.cluster, member)?;
        let planned = || {
            let (effect, result, content) = match &job {
                Job::Inspect => (Effect::Nothing, DryRunResult::NotRead, None),
                Job::Install(_, source) => {
                    let content = json!({"chart": parse_value(argument).ok(), "source": format!("{source:?}")});
                    (Effect::Write, DryRunResult::NotRun, Some(content))
                }
                Job::Uninstall => (Effect::Delete, DryRunResult::NotRun, None),
            };
            let action = Call::Helm { action, release: release.clone(), argument: Vec::new() }.to_string();
            PlannedChange::left_out(action, effect, result, content)
        };
        let known = self.gateway.helm.look_up(&self.key, &cluster, release, &job, matches!(effects, Effects::Real(_)));
        let lease = match (effects, known) {
            (_, JobState::Ended(result)) => return self.helm_reply(Some(result)),
            (Effects::Real(_), JobState::Running) => return self.helm_reply(None),
            (Effects::Real(lease), JobState::NotStarted) => self.check_change(planned).await.map(|()| lease)?,
            (Effects::DryRun(dry_run), _) => {
                dry_run.planned.push(planned());
                return Ok(Reply::Running);
            }
        };
        lease.check()?;
        let result = self.gateway.helm.start_or_join(&self.key, lease.clone(), cluster, release.clone(), job);
        self.helm_reply(result)
    }

    fn helm_reply(&mut self, result: Option<Result<Vec<u8>>>) -> Result<Reply> {
        match result {
            None => {
                self.summary.awaits_job = true;
                Ok(Reply::Running)
            }
            Some(Ok(state)) => Ok(Reply::Json(state)),
            Some(Err(error)) => {
                self.summary.must_retry |= error.class == ErrorClass::Unavailable;
                Err(error)
            }
        }
    }

    fn parse_job(&self, action: HelmAction, argument: &[u8]) -> Result<Job> {
        match action {
            HelmAction::Inspect => json::argument(argument, "options").map(|NoOptions {}| Job::Inspect),
            HelmAction::Uninstall => json::argument(argument, "options").map(|NoOptions {}| Job::Uninstall),
            HelmAction::Install => {
                let chart: Chart = json::argument(argument, "chart")?;
                chart.check()?;
                let source = self.revision.manifest.helm.as_ref().and_then(|helm| helm.charts.get(&chart.name));
                let source = source.ok_or_else(|| self.denial(&format!("install the chart {}", chart.name)))?;
                Ok(Job::Install(chart, Box::new(source.clone())))
            }
        }
    }
}
