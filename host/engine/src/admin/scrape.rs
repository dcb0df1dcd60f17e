//! The metrics that are read from the host at each scrape.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use oarlock_kube::cache::WatchStatus;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::inspector::Inspector;
use super::process::ProcessMetrics;
use super::view::RefusedKind;
use crate::metrics::{family, histograms};
use crate::rollout::RolloutStatus;

/// Encodes two gauges that share one label. Each has a name and a help text, and a column of `rows`.
fn table(
    encoder: &mut DescriptorEncoder,
    label: &'static str,
    gauges: [(&str, &str); 2],
    rows: &BTreeMap<&str, [u64; 2]>,
) -> fmt::Result {
    for (column, (name, help)) in gauges.into_iter().enumerate() {
        let series = rows.iter().map(|(value, row)| (vec![(label, *value)], row[column]));
        family(encoder, MetricType::Gauge, name, help, series)?;
    }
    Ok(())
}

/// Reads the gauges at each scrape, so nothing that is gone leaves a series.
struct Scrape(Arc<Inspector>);

/// Builds the Prometheus registry with everything that `/metrics` shows.
pub fn prometheus_registry(host: Arc<Inspector>) -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(host.metrics.of_plugins.clone()));
    registry.register_collector(Box::new(ProcessMetrics));
    registry.sub_registry_with_prefix("oarlock").register_collector(Box::new(Scrape(host)));
    registry
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.0.metrics.encode(&mut encoder)?;
        self.0.encode_plugins(&mut encoder)?;
        self.0.encode_faults(&mut encoder)?;
        self.0.encode_clusters(&mut encoder)?;
        self.0.encode_traffic(&mut encoder)?;
        self.0.encode_tenants(&mut encoder)?;
        let history = encoder.encode_descriptor("history_bytes", "What the history holds.", None, MetricType::Gauge)?;
        ConstGauge::new(self.0.history.bytes() as u64).encode(history)
    }
}

impl Inspector {
    /// Encodes which plugins are loaded, and the state of their keys in the work queue.
    fn encode_plugins(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let running = self.plugins.revisions();
        let versions: Vec<_> =
            running.iter().map(|revision| (&*revision.plugin, revision.manifest.version.to_string())).collect();
        let series = versions.iter().map(|(id, version)| (vec![("plugin", *id), ("version", version.as_str())], 1));
        family(encoder, MetricType::Gauge, "plugin_info", "The plugins that are loaded.", series)?;

        let rollouts = self.rollouts();
        let series = rollouts.iter().map(|(id, rollout)| {
            let RolloutStatus { phase, reason, to, step, .. } = &rollout.status;
            (
                vec![("plugin", &**id), ("version", &to.version), ("phase", phase.into()), ("reason", reason)],
                *step as u64,
            )
        });
        family(
            encoder,
            MetricType::Gauge,
            "rollout_step",
            "The step that each plugin's latest rollout has reached.",
            series,
        )?;

        let mut keys: BTreeMap<&str, [u64; 2]> = running.iter().map(|revision| (&*revision.plugin, [0; 2])).collect();
        let mut oldest: BTreeMap<&str, f64> = running.iter().map(|revision| (&*revision.plugin, 0.0)).collect();
        self.tracker.queue.inspect(|key, queue_status| {
            if let Some(([queued, failing], oldest)) = keys.get_mut(key.plugin()).zip(oldest.get_mut(key.plugin())) {
                *queued += u64::from(queue_status.is_wanted || queue_status.is_running);
                *failing += u64::from(queue_status.failures > 0);
                *oldest = oldest.max(queue_status.waited.as_secs_f64());
            }
        });
        let help = "How long ago the oldest key that waits or runs was woken.";
        let mut ages = encoder.encode_descriptor("queue_oldest_seconds", help, None, MetricType::Gauge)?;
        for (plugin, seconds) in oldest {
            ages.encode_family(&[("plugin", plugin)])?.encode_gauge(&seconds)?;
        }
        let gauges = [
            ("queue_depth", "Keys that are waiting to run, or running."),
            ("failing_keys", "Keys that are in backoff."),
        ];
        table(encoder, "plugin", gauges, &keys)
    }

    /// Encodes what is refused, and the keys that fail on each cluster.
    fn encode_faults(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let refusals = self.refusals();
        let kinds = [RefusedKind::Configuration, RefusedKind::File, RefusedKind::Object];
        let mut refused = BTreeMap::from(kinds.map(|kind| (("", kind), 0)));
        for (owner, refusal) in &refusals {
            *refused.entry((owner.tenant().unwrap_or_default(), refusal.kind)).or_default() += 1;
        }
        let series =
            refused.iter().map(|(&(tenant, kind), count)| (vec![("tenant", tenant), ("kind", kind.into())], *count));
        family(
            encoder,
            MetricType::Gauge,
            "refused",
            "Configurations, files and objects that are refused now.",
            series,
        )?;

        let failures = self.tracker.failures();
        let mut failing = BTreeMap::<_, u64>::new();
        for (key, failure) in &failures {
            *failing.entry((key.plugin(), key.cluster().label(), failure.outcome)).or_default() += 1;
        }
        let series = failing.iter().map(|(&(plugin, cluster, outcome), count)| {
            (vec![("plugin", plugin), ("cluster", cluster), ("outcome", outcome)], *count)
        });
        family(encoder, MetricType::Gauge, "cluster_failing_keys", "Keys whose latest reconcile failed.", series)
    }

    /// Encodes each part of each tenant's account.
    fn encode_tenants(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let tenants = self.accounts.tenants();
        let series = tenants.iter().flat_map(|(tenant, account)| {
            let parts = account.memory.parts().into_iter().chain([("history", self.history.bytes_of_tenant(tenant))]);
            parts.map(move |(part, bytes)| (vec![("tenant", &**tenant), ("part", part)], bytes as u64))
        });
        family(encoder, MetricType::Gauge, "tenant_memory_bytes", "What the host holds for each tenant.", series)
    }

    /// Encodes the requests to each cluster, and the lists and events of its watches.
    fn encode_traffic(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let members = self.clusters.members();
        let connected = members.iter().filter_map(|member| member.cluster.as_ref()).chain([&self.clusters.hub]);
        let metrics: Vec<_> = connected.map(|cluster| (cluster.name.label(), &cluster.metrics)).collect();
        let mut requests = Vec::new();
        for (cluster, metrics) in &metrics {
            for (&(method, code), &count) in metrics.requests.lock().iter() {
                requests.push((*cluster, method, code.map_or("none".into(), |code| code.to_string()), count));
            }
        }
        let series = requests.iter().map(|(cluster, method, code, count)| {
            (vec![("cluster", *cluster), ("method", method), ("code", code)], *count)
        });
        family(encoder, MetricType::Counter, "api_requests", "Requests to clusters, without health probes.", series)?;
        let series = metrics.iter().map(|&(cluster, metrics)| (cluster, &metrics.durations));
        histograms(encoder, "api_request_duration_seconds", "How long answers took to begin.", "cluster", series)?;
        let series =
            metrics.iter().map(|&(cluster, metrics)| (vec![("cluster", cluster)], metrics.lists.load(Relaxed)));
        family(encoder, MetricType::Counter, "watch_lists", "Full lists that watches began.", series)?;
        let series =
            metrics.iter().map(|&(cluster, metrics)| (vec![("cluster", cluster)], metrics.events.load(Relaxed)));
        family(encoder, MetricType::Counter, "watch_events", "Events that watches received.", series)
    }

    /// Encodes the held shards, the members' readiness, and what the cache holds for each cluster.
    fn encode_clusters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Self { clusters, cache, .. } = self;
        let held = self.shards.changes().borrow().keys().map(ToString::to_string).collect::<Vec<_>>();
        family(
            encoder,
            MetricType::Gauge,
            "shard_held",
            "The shards that this replica works on.",
            held.iter().map(|shard| (vec![("shard", shard.as_str())], 1)),
        )?;
        let members = clusters.members();
        let series = members.iter().map(|member| (vec![("cluster", &*member.name)], member.health.ready.into()));
        family(encoder, MetricType::Gauge, "member_ready", "Whether a member answers.", series)?;

        let stores = cache.stores();
        let mut watches = BTreeMap::<_, u64>::new();
        let mut cached = BTreeMap::<_, [u64; 2]>::new();
        for store in stores.iter().filter(|store| !store.cluster.closed.is_cancelled()) {
            let cluster = store.cluster.name.label();
            let contents = store.read();
            let state = match &contents.status {
                WatchStatus::Synced => "Synced".to_owned(),
                WatchStatus::Syncing(_) => "Syncing".into(),
                WatchStatus::Failed(error) => error.reason.to_string(),
            };
            *watches.entry((cluster, state)).or_default() += 1;
            let [objects, bytes] = cached.entry(cluster).or_default();
            *objects += contents.objects().len() as u64;
            *bytes += contents.bytes() as u64;
        }
        let series =
            watches.iter().map(|((cluster, state), count)| (vec![("cluster", *cluster), ("state", &**state)], *count));
        family(
            encoder,
            MetricType::Gauge,
            "watches",
            "Running watches, by state or by the reason why they fail.",
            series,
        )?;
        let gauges =
            [("cached_objects", "Objects in the watches."), ("cached_bytes", "The size of those objects as JSON.")];
        table(encoder, "cluster", gauges, &cached)
    }
}
