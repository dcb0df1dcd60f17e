//! Reports what the operator asked for and does not get, once each.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::plugins::Loader;

pub async fn follow(loader: Arc<Loader>, serves_webhooks: bool) {
    let (mut plugins, mut policies, mut reported) = (loader.roster.changes(), loader.policy.changes(), BTreeSet::new());
    loop {
        let (running, policy) = (loader.roster.all(), loader.policy.current());
        let flagged = policy.flags.enabled.names().map(|name| ("--enable-controllers", name));
        let configured = policy.config.plugins.keys().map(|name| ("the configuration", name.as_str()));
        // Tenants' files may still be loading.
        let is_of_a_tenant =
            |name: &str| name.split_once('/').is_some_and(|(tenant, _)| policy.config.tenants.contains_key(tenant));
        let unknown =
            flagged.chain(configured).filter(|(_, name)| !running.contains_key(*name) && !is_of_a_tenant(name));
        let mut problems: BTreeSet<_> = unknown
            .map(|(place, name)| (name.to_owned(), format!("{place} names a plugin that is not loaded")))
            .collect();
        for plugin in running.values().filter(|plugin| !serves_webhooks && !plugin.manifest.admission.is_empty()) {
            problems.insert((
                plugin.id.to_string(),
                "the plugin's webhooks are not served: pass --webhook-server-port".into(),
            ));
        }
        for (plugin, problem) in problems.difference(&reported) {
            tracing::warn!(plugin, "{problem}");
        }
        reported = problems;
        drop(running);
        tokio::select! {
            _ = plugins.changed() => {}
            _ = policies.changed() => {}
        }
    }
}
