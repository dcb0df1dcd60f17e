//! Prometheus metrics. Labels are plugins, tenants, clusters and fixed words, never objects.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cache::Status;
use crate::clusters::display_name;
use crate::fault::Class;
use crate::gateway::Services;
use crate::plugins::Roster;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Counter {
    name: &'static str,
    help: &'static str,
    label: Option<&'static str>,
}

const RECONCILES: Counter =
    Counter { name: "reconciles", help: "Reconciles, by how they ended.", label: Some("outcome") };
const WRITES: Counter = Counter { name: "writes", help: "Writes that a cluster accepted.", label: Some("verb") };
const FAULTS: Counter =
    Counter { name: "host_call_errors", help: "Host calls that returned an error.", label: Some("class") };
const SLOWED: Counter =
    Counter { name: "slowed", help: "Reconciles after which a looping key had to rest.", label: None };

struct PluginCounts {
    counters: HashMap<(&'static str, &'static str), u64>,
    durations: Histogram,
}

/// What is counted as it happens. A plugin's series go when it does.
#[derive(Default)]
pub struct Metrics {
    plugins: Mutex<BTreeMap<String, PluginCounts>>,
    loads: Mutex<BTreeMap<(String, &'static str), u64>>,
}

impl Metrics {
    pub fn count_reconcile(&self, plugin: &str, outcome: &'static str, duration: Duration) {
        self.count(plugin, RECONCILES, outcome, Some(duration));
    }

    pub fn count_write(&self, plugin: &str, verb: &'static str) {
        self.count(plugin, WRITES, verb, None);
    }

    pub fn count_fault(&self, plugin: &str, class: Class) {
        self.count(plugin, FAULTS, class.name(), None);
    }

    pub fn count_slowed(&self, plugin: &str) {
        self.count(plugin, SLOWED, "", None);
    }

    pub fn count_load(&self, tenant: &str, result: &'static str) {
        *self.loads.lock().entry((tenant.into(), result)).or_default() += 1;
    }

    /// Counting for any other plugin has no effect, so one that is draining leaves nothing behind.
    pub fn set_plugins<'a>(&self, ids: impl Iterator<Item = &'a str>) {
        let mut plugins = self.plugins.lock();
        let mut old = std::mem::take(&mut *plugins);
        let new = || PluginCounts {
            counters: HashMap::new(),
            durations: Histogram::new(exponential_buckets(0.0001, 4.0, 10)),
        };
        plugins.extend(ids.map(|id| (id.into(), old.remove(id).unwrap_or_else(new))));
    }

    fn count(&self, plugin: &str, counter: Counter, value: &'static str, duration: Option<Duration>) {
        if let Some(counts) = self.plugins.lock().get_mut(plugin) {
            *counts.counters.entry((counter.name, value)).or_default() += 1;
            duration.inspect(|duration| counts.durations.observe(duration.as_secs_f64()));
        }
    }

    fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let plugins = self.plugins.lock();
        for counter in [RECONCILES, WRITES, FAULTS, SLOWED] {
            let series = plugins.iter().flat_map(|(plugin, counts)| {
                let own = counts.counters.iter().filter(move |((name, _), _)| *name == counter.name);
                own.map(move |((_, value), count)| {
                    (
                        [("plugin", plugin.as_str())]
                            .into_iter()
                            .chain(counter.label.map(|label| (label, *value)))
                            .collect(),
                        *count,
                    )
                })
            });
            family(encoder, MetricType::Counter, counter.name, counter.help, series)?;
        }
        let help = "How long reconciles took.";
        let mut durations =
            encoder.encode_descriptor("reconcile_duration_seconds", help, None, MetricType::Histogram)?;
        for (plugin, counts) in plugins.iter() {
            counts.durations.encode(durations.encode_family(&[("plugin", plugin.as_str())])?)?;
        }
        let loads = self.loads.lock();
        let series = loads
            .iter()
            .map(|((tenant, result), count)| (vec![("tenant", tenant.as_str()), ("result", *result)], *count));
        family(encoder, MetricType::Counter, "plugin_loads", "Plugin files that were loaded or refused.", series)
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn family<'a>(
    encoder: &mut DescriptorEncoder,
    kind: MetricType,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (Labels<'a>, u64)>,
) -> fmt::Result {
    let is_counter = matches!(kind, MetricType::Counter);
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    series.into_iter().try_for_each(|(labels, value)| {
        let mut metric = family.encode_family(&labels)?;
        if is_counter { metric.encode_counter::<Labels, _, u64>(&value, None) } else { metric.encode_gauge(&value) }
    })
}

/// Gauges that share one label. Each has a name and a help text, and a column of `rows`.
fn table(
    encoder: &mut DescriptorEncoder,
    label: &'static str,
    gauges: [(&str, &str); 2],
    rows: &BTreeMap<&str, [u64; 2]>,
) -> fmt::Result {
    gauges.into_iter().enumerate().try_for_each(|(column, (name, help))| {
        family(
            encoder,
            MetricType::Gauge,
            name,
            help,
            rows.iter().map(|(value, row)| (vec![(label, *value)], row[column])),
        )
    })
}

/// Reads the gauges at each scrape, so nothing that is gone leaves a series.
struct Scrape {
    services: Arc<Services>,
    roster: Roster,
}

pub fn registry(services: Arc<Services>, roster: Roster) -> Registry {
    let mut registry = Registry::with_prefix("oarlock");
    registry.register_collector(Box::new(Scrape { services, roster }));
    registry
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.services.metrics.encode(&mut encoder)?;
        self.encode_plugins(&mut encoder)?;
        self.encode_clusters(&mut encoder)
    }
}

impl Scrape {
    fn encode_plugins(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let running = self.roster.all();
        let versions: Vec<_> =
            running.values().map(|plugin| (&*plugin.id, plugin.manifest.version.to_string())).collect();
        let series = versions.iter().map(|(id, version)| (vec![("plugin", *id), ("version", version.as_str())], 1));
        family(encoder, MetricType::Gauge, "plugin_info", "The plugins that are loaded.", series)?;

        let mut keys: BTreeMap<&str, [u64; 2]> = running.keys().map(|id| (&**id, [0; 2])).collect();
        self.services.tracker.queue.survey(|key, is_queued, is_failing| {
            if let Some([queued, failing]) = keys.get_mut(key.plugin()) {
                *queued += u64::from(is_queued);
                *failing += u64::from(is_failing);
            }
        });
        let gauges = [
            ("queue_depth", "Keys that are waiting to run, or running."),
            ("failing_keys", "Keys that are in backoff."),
        ];
        table(encoder, "plugin", gauges, &keys)
    }

    fn encode_clusters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let Services { clusters, cache, .. } = &*self.services;
        let held = self.services.shards.changes().borrow().keys().map(ToString::to_string).collect::<Vec<_>>();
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
        let (mut watches, mut held) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, [u64; 2]>::new());
        for store in stores.iter().filter(|store| !store.cluster.closed.is_cancelled()) {
            let (cluster, contents) = (display_name(&store.cluster.name), store.read());
            let state = match &contents.status {
                Status::Synced => "Synced".into(),
                Status::Syncing(_) => "Syncing".into(),
                Status::Failed(fault) => fault.reason.clone(),
            };
            *watches.entry((cluster, state)).or_default() += 1;
            let [objects, bytes] = held.entry(cluster).or_default();
            *objects += contents.objects().len() as u64;
            *bytes += contents.bytes as u64;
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
        table(encoder, "cluster", gauges, &held)
    }
}
