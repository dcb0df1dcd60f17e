//! Helm releases on members.
//!
//! A call returns [`Progress::Running`] while the host runs Helm. Return from the reconcile: the key
//! runs again when the job ends, and the same call then gives the result.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::bindings::{helm, types};
use crate::error::decode;
use crate::{Error, Result};

/// A release, from [`Cluster::release`](crate::Cluster::release).
#[derive(Clone, Debug)]
pub struct Release(helm::Release);

/// The state of a Helm job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress<T> {
    /// Helm is still at work.
    Running,
    /// The result.
    Done(T),
}

/// What Helm knows about a release.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReleaseState {
    /// Such as `deployed`, `failed` or `pending-install`.
    pub status: String,
    /// Counts the installs, upgrades and rollbacks.
    pub revision: u64,
    /// The chart's name.
    pub chart: String,
    /// The chart's version.
    pub version: String,
    /// The chart's `appVersion`.
    pub app_version: String,
    /// The values that were supplied, without the chart's defaults.
    pub values: Value,
}

impl Release {
    pub(crate) fn new(cluster: &str, namespace: &str, name: &str) -> Self {
        Self(helm::Release { cluster: cluster.into(), namespace: namespace.into(), name: name.into() })
    }

    /// The release's state, or none if there is no such release. This read is not tracked.
    pub fn inspect(&self) -> Result<Progress<Option<ReleaseState>>> {
        progress(helm::inspect(&self.0, &[]))
    }

    /// Installs or upgrades to a chart that the [manifest](crate::Manifest::chart) names. The values
    /// replace all earlier ones.
    pub fn install(&self, chart: &str, version: &str, values: &Value) -> Result<Progress<ReleaseState>> {
        let chart = serde_json::to_vec(&json!({"name": chart, "version": version, "values": values}))?;
        progress(helm::install(&self.0, &chart))
    }

    /// Uninstalls the release. It is fine if there is none.
    pub fn uninstall(&self) -> Result<Progress<()>> {
        progress(helm::uninstall(&self.0, &[]))
    }
}

fn progress<T: DeserializeOwned>(reply: Result<helm::Progress, types::Error>) -> Result<Progress<T>> {
    match reply.map_err(Error::from_host)? {
        helm::Progress::Running => Ok(Progress::Running),
        helm::Progress::Done(json) => decode(&json, "Helm's result").map(Progress::Done),
    }
}
