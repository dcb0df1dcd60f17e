//! The metrics of all loaded plugins.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use oarlock_common::{LogOnce, Owner};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::family::Family;
use super::spec::{MetricKind, MetricSpec};

#[derive(Default)]
struct Declared {
    by_plugin: HashMap<Arc<str>, Vec<Arc<Family>>>,
    /// Those that are shown, by the name of their family. Plugins share a name if they agree on the type.
    by_name: BTreeMap<String, Vec<Arc<Family>>>,
    /// The plugin and the name of each metric that is not shown.
    clashes: LogOnce<BTreeSet<(Arc<str>, String)>>,
}

#[derive(Clone, Default)]
pub struct PluginMetrics(Arc<Mutex<Declared>>);

impl PluginMetrics {
    /// Sets which metrics there are. One that is declared just as before keeps its values.
    pub fn declare<'a>(&self, plugins: impl Iterator<Item = (&'a Arc<str>, &'a Owner, &'a [MetricSpec])>) {
        let Declared { by_plugin, by_name, clashes } = &mut *self.0.lock();
        let old = std::mem::take(by_plugin);
        by_name.clear();
        let mut claimed = HashMap::new();
        let mut left_out = BTreeSet::new();
        for (plugin, owner, specs) in plugins {
            for spec in specs {
                let kept = old.get(plugin).into_iter().flatten().find(|family| family.spec == *spec).cloned();
                let family = kept.unwrap_or_else(|| Arc::new(Family::new(spec.clone(), plugin.clone(), owner.clone())));
                by_plugin.entry(plugin.clone()).or_default().push(family.clone());
                // Prometheus would refuse the whole scrape if one name had two types.
                let (identity, names) = ((spec.family_name(&family.owner), spec.kind), spec.claimed_names(owner));
                if names.iter().any(|name| claimed.get(name).is_some_and(|other| *other != identity)) {
                    left_out.insert((plugin.clone(), spec.name.clone()));
                    continue;
                }
                claimed.extend(names.into_iter().map(|name| (name, identity.clone())));
                by_name.entry(identity.0).or_default().push(family);
            }
        }
        for (plugin, metric) in clashes.new_among(left_out) {
            tracing::error!(
                plugin = &*plugin,
                tenant = Owner::tenant_in(&plugin),
                metric,
                "metric not shown: another plugin has its name with another type"
            );
        }
    }

    /// A plugin's metric, if it is declared like this.
    pub fn family(&self, plugin: &str, spec: &MetricSpec) -> Option<Arc<Family>> {
        self.0.lock().by_plugin.get(plugin)?.iter().find(|family| family.spec == *spec).cloned()
    }
}

impl fmt::Debug for PluginMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PluginMetrics")
    }
}

impl Collector for PluginMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let by_name = self.0.lock().by_name.clone();
        for (name, families) in &by_name {
            let spec = &families[0].spec;
            let kind = match spec.kind {
                MetricKind::Counter => MetricType::Counter,
                MetricKind::Gauge => MetricType::Gauge,
                MetricKind::Histogram => MetricType::Histogram,
            };
            // The encoder escapes label values, but not this.
            let help = spec.help.replace('\\', "\\\\");
            let mut series = encoder.encode_descriptor(name, &help, None, kind)?;
            families.iter().try_for_each(|family| family.encode(&mut series))?;
        }
        Ok(())
    }
}
