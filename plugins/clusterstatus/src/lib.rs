//! Gives each Rancher Fleet Cluster its namespace, and a status that follows its BundleDeployments.
//! `docs/plugins/clusterstatus.md` is its manual.

mod lifecycle;
mod names;
mod status;

use std::time::Duration;

use oarlock_fleet_rollup::{CountSource, deployment, fleet};
use oarlock_sdk::jiff::SignedDuration;
use oarlock_sdk::k8s::api::core::v1::Namespace;
use oarlock_sdk::prelude::*;
use serde::{Deserialize, Serialize};

const CLUSTER: Type = fleet("Cluster", "clusters");
const GIT_REPO: Type = fleet("GitRepo", "gitrepos");
const HELM_OP: Type = fleet("HelmOp", "helmops");
const BUNDLE: Type = fleet("Bundle", "bundles");
const REGISTRATION: Type = fleet("ClusterRegistration", "clusterregistrations");

const FINALIZER: &str = "fleet.cattle.io/cluster-finalizer";
const SHARD_LABEL: &str = "fleet.cattle.io/shard-ref";
const DEFAULT_ENQUEUE_DELAY: Duration = Duration::from_secs(15);

/// A part of an object that this plugin neither reads nor changes.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Unused {}

/// The status stays JSON, so that what other writers put into its lists survives.
type FleetCluster = Object<Unused>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    enqueue_delay: Option<Value>,
    fleet_compatible: bool,
    resource_counts: CountSource,
    shard_id: String,
}

impl Settings {
    fn read(cx: &Context) -> Result<Self> {
        let settings: Self = cx.settings()?;
        if settings.fleet_compatible && settings.resource_counts == CountSource::GitRepos {
            return Err(Error::terminal(
                "the setting `fleetCompatible` matches a Fleet that sums BundleDeployments: remove `resourceCounts`",
            ));
        }
        Ok(settings)
    }

    /// As in Fleet, a Cluster whose shard label is empty belongs to no shard, not even the default one.
    fn covers(&self, cluster: &impl Meta) -> bool {
        let shard = (!self.shard_id.is_empty()).then_some(self.shard_id.as_str());
        cluster.label(SHARD_LABEL) == shard
    }

    /// As in Fleet, a value that is no duration gives the default.
    fn enqueue_delay(&self) -> Option<Duration> {
        let parsed = self.enqueue_delay.as_ref()?.as_str().and_then(|text| text.parse::<SignedDuration>().ok());
        Some(parsed.and_then(|delay| delay.try_into().ok()).unwrap_or(DEFAULT_ENQUEUE_DELAY))
            .filter(|delay| !delay.is_zero())
    }
}

struct ClusterStatus;

impl Plugin for ClusterStatus {
    fn manifest() -> Manifest {
        Manifest::new("clusterstatus", env!("CARGO_PKG_VERSION"))
            .reconcile(Source::hub(CLUSTER).fields(&["metadata.labels", "status"]))
            .reconcile(Source::hub(Namespace::TYPE).labels(&format!("{}=true", lifecycle::MANAGED_LABEL)))
            .finalizer(FINALIZER)
            .allow(Rule::hub([CLUSTER], [Verb::Patch]))
            .allow(Rule::hub([CLUSTER], [Verb::Replace]).status())
            .allow(Rule::hub([Namespace::TYPE], [Verb::Create, Verb::Delete]))
            .allow(Rule::hub([deployment::TYPE], [Verb::List]))
            .allow(Rule::hub([GIT_REPO, HELM_OP], [Verb::Get]))
            .allow(Rule::hub([REGISTRATION], [Verb::List, Verb::Delete]))
            .allow(Rule::hub([BUNDLE], [Verb::Delete]))
            .allow(Rule::events())
    }

    fn reconcile(cx: &Context, request: &Request) -> Result<Action> {
        if request.is(Namespace::TYPE) {
            return request
                .object()?
                .map_or(Ok(()), |namespace| lifecycle::remove_if_orphaned(cx, &namespace))
                .map(|()| Action::Done);
        }
        let settings = Settings::read(cx)?;
        let is_ours = |cluster: Object<Unused, Unused>| settings.covers(&cluster);
        if !request.object()?.is_some_and(is_ours) {
            return Ok(Action::Done);
        }
        cx.hub().api_of(CLUSTER).with_finalizer(
            request,
            FINALIZER,
            |cluster| status::update(cx, &cluster, &settings),
            |cluster| lifecycle::clean_up(cx, cluster).map(|()| true),
        )
    }
}

#[global_allocator]
static ALLOCATOR: oarlock_sdk::Allocator = oarlock_sdk::Allocator::new();

export!(ClusterStatus);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_enqueue_delay_is_a_go_duration_and_off_unless_set() {
        let seconds = |enqueue_delay| {
            Settings { enqueue_delay, ..Settings::default() }.enqueue_delay().map(|delay| delay.as_secs())
        };
        assert_eq!(
            [json!("120s"), json!("1m30s"), json!("soon"), json!(7)].map(|value| seconds(Some(value))),
            [120, 90, 15, 15].map(Some)
        );
        assert_eq!([seconds(None), seconds(Some(json!("0s")))], [None, None]);
    }
}
