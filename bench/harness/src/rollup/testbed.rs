//! A hub with Clusters and their BundleDeployments, and the stream of changes to those.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use oarlock_localfleet::{Fleet, Server, loose_crd, until_within};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::objects::{self, API_VERSION, GIT_REPOS, WORKSPACE};
use crate::contestant::{PreparedContestant, install_crds};
use crate::running::Running;
use crate::stopwatch::{Stopwatch, longest};

/// How many threads send the changes: enough that a slow reply does not delay the next change.
const AGENTS: usize = 10;
/// How often etcd reports watch progress. It stands in for a current etcd, which does so as soon as the API server
/// asks.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
pub const PATIENCE: Duration = Duration::from_secs(900);

/// The size of a roll-up workload.
#[derive(Clone, Copy)]
pub struct Shape {
    /// A multiple of ten.
    pub clusters: usize,
    /// For each Cluster.
    pub deployments: usize,
    /// Whether each deployment also has a random value, such as a certificate, which does not compress.
    pub has_random_values: bool,
    /// Whether Go returns its garbage before the changes. That lowers its memory, but costs it CPU afterwards.
    pub is_for_memory: bool,
    /// A multiple of twenty.
    pub changes: usize,
    pub change_interval: Duration,
}

impl Shape {
    /// Clusters with 20 deployments each, of which 50 change in a second.
    pub fn usual(clusters: usize, changes: usize) -> Self {
        Self {
            clusters,
            deployments: 20,
            has_random_values: false,
            is_for_memory: false,
            changes,
            change_interval: Duration::from_millis(20),
        }
    }
}

/// The hub that every contestant runs against.
pub struct Testbed {
    pub hub: Server,
    pub shape: Shape,
    /// The `managedFields` that the server gave a Cluster and a BundleDeployment.
    managed_fields: [Value; 2],
    /// The cluster and position of each deployment that is not ready.
    unready: Mutex<BTreeSet<(usize, usize)>>,
}

pub fn collection(plural: &str, namespace: &str) -> String {
    format!("/apis/{API_VERSION}/namespaces/{namespace}/{plural}")
}

pub fn deployment_path(cluster: usize, position: usize) -> String {
    format!("{}/{}", collection("bundledeployments", &objects::namespace_name(cluster)), objects::bundle(position))
}

impl Testbed {
    pub fn new(shape: Shape) -> Result<Self> {
        let [hub] = Fleet::with_progress_every(PROGRESS_INTERVAL)?.add(["hub"])?;
        install_crds(&hub)?;
        let kinds = ["Cluster", "BundleDeployment", "GitRepo", "HelmOp"];
        hub.install_crds(
            &kinds.map(|kind| loose_crd(API_VERSION, kind, &format!("{}s", kind.to_lowercase()), true, true)),
        )?;
        hub.create_namespace(WORKSPACE)?;
        hub.create("/api/v1/namespaces", &objects::namespace(0))?;
        for number in 0..GIT_REPOS {
            hub.create(&collection("gitrepos", WORKSPACE), &objects::git_repo(number))?;
        }
        let create = |plural: &str, object: Value| {
            let [namespace, name] =
                ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
            let path = collection(plural, namespace);
            hub.create(&format!("{path}?fieldManager=fleetcontroller"), &object)?;
            let status = json!({"status": object["status"]});
            let mut stored = hub.patch(&format!("{path}/{name}/status?fieldManager=fleetagent"), &status)?;
            anyhow::Ok(stored["metadata"]["managedFields"].take())
        };
        let first_deployment = objects::deployment(0, 0, shape.has_random_values);
        let managed_fields = [create("clusters", objects::cluster(0))?, create("bundledeployments", first_deployment)?];
        hub.seed("namespaces", (1..shape.clusters).map(objects::namespace))?;
        let of_cluster = |cluster| (0..shape.deployments).map(move |position| (cluster, position));
        let unready = Mutex::new((0..shape.clusters).flat_map(of_cluster).collect());
        Ok(Self { hub, shape, managed_fields, unready })
    }

    /// Makes every deployment ready and every Cluster's status stale, and waits until the server's cache has that.
    pub fn reset(&self) -> Result<()> {
        let mut deployments = std::mem::take(&mut *self.unready.lock());
        deployments.insert((0, 0));
        let ready = |(cluster, position)| objects::deployment(cluster, position, self.shape.has_random_values);
        let deployments = deployments.into_iter().rev().map(ready);
        self.seed("bundledeployments", &self.managed_fields[1], deployments, &deployment_path(0, 0))?;
        let first = format!("{}/{}", collection("clusters", WORKSPACE), objects::cluster_name(0));
        self.seed("clusters", &self.managed_fields[0], (0..self.shape.clusters).rev().map(objects::cluster), &first)
    }

    /// Writes objects straight into etcd, and waits until the server's cache has the last one, whose path is `last`.
    fn seed(&self, plural: &str, managed_fields: &Value, all: impl Iterator<Item = Value>, last: &str) -> Result<()> {
        let managed = all.map(|mut object| {
            object["metadata"]["managedFields"] = managed_fields.clone();
            object
        });
        self.hub.seed(&format!("fleet.cattle.io/{plural}"), managed)?;
        let stored = self.hub.get(last)?;
        let is_cached = || self.hub.get(&format!("{last}?resourceVersion=0")).is_ok_and(|cached| cached == stored);
        until_within(PATIENCE, "the server's cache", || Ok(is_cached().then_some(())))
    }

    /// What the stopwatch waits for: a Cluster's status with this many bundles that are not ready.
    fn expect(&self, cluster: usize, unready: usize) -> (String, Value) {
        let all = self.shape.deployments;
        (format!("{WORKSPACE}/{}", objects::cluster_name(cluster)), format!("{}/{all}", all - unready).into())
    }

    /// Starts a contestant, and waits until every Cluster's status is current. Also returns how many seconds that took.
    pub fn cold_start(&self, prepared: PreparedContestant) -> Result<(Running, Stopwatch, f64)> {
        self.reset()?;
        let mut stopwatch = Stopwatch::default();
        stopwatch.follow(&self.hub, &collection("clusters", WORKSPACE), "/status/display/readyBundles")?;
        let all: Vec<_> = (0..self.shape.clusters).map(|cluster| self.expect(cluster, 0)).collect();
        let mut running = stopwatch.time(&all, || prepared.start())?;
        let seconds = longest(&stopwatch.finish(|| running.check())?);
        Ok((running, stopwatch, seconds))
    }

    /// Flips deployments' readiness at a steady rate, however slow the replies, and returns each flip's latency.
    ///
    /// Each flip changes a Cluster's status.
    pub fn stream(&self, running: &mut Running, stopwatch: &Stopwatch) -> Result<Vec<Duration>> {
        let Shape { clusters, deployments, changes, change_interval, .. } = self.shape;
        let started = Instant::now();
        let flip = |change: usize| {
            std::thread::sleep((started + change_interval * change as u32).saturating_duration_since(Instant::now()));
            // The pattern is the same at every size: the second half of the stream visits the same Clusters as the
            // first, and every other one then recovers.
            let lap = change / (changes / 2);
            let place = change % (changes / 2);
            let cluster = place * 7 % clusters;
            let position = (place * 3 + lap * (place % 2)) % deployments;
            let (is_ready, unready) = {
                let mut unready = self.unready.lock();
                let is_ready = !unready.insert((cluster, position)) && unready.remove(&(cluster, position));
                (is_ready, unready.range((cluster, 0)..(cluster + 1, 0)).count())
            };
            let expected = self.expect(cluster, unready);
            let status = objects::readiness(cluster, position, is_ready);
            let path = format!("{}/status?fieldManager=fleetagent", deployment_path(cluster, position));
            stopwatch.until_done(&expected.0)?;
            stopwatch.time(&[expected], || self.hub.patch(&path, &json!({"status": status}))).map(drop)
        };
        // The number of Clusters is a multiple of the agents', so each Cluster has one agent.
        std::thread::scope(|scope| {
            let agent = |first| scope.spawn(move || (first..changes).step_by(AGENTS).try_for_each(flip));
            let agents: Vec<_> = (0..AGENTS).map(agent).collect();
            agents
                .into_iter()
                .try_for_each(|agent| agent.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        stopwatch.finish(|| running.check())
    }

    /// The size of the cached objects without `managedFields`, going by one Cluster and what belongs to it.
    pub fn json_mebibytes(&self) -> Result<f64> {
        let namespace = objects::namespace_name(0);
        let mut cached = self.hub.list(&collection("bundledeployments", &namespace))?;
        cached.push(self.hub.get(&format!("/api/v1/namespaces/{namespace}"))?);
        cached.push(self.hub.get(&format!("{}/{}", collection("clusters", WORKSPACE), objects::cluster_name(0)))?);
        let size = |mut object: Value| {
            object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
            object.to_string().len()
        };
        Ok((cached.into_iter().map(size).sum::<usize>() * self.shape.clusters) as f64 / f64::from(1 << 20))
    }
}
