//! Warns of what the operator asked for and does not get, or gets and hardly wants.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_common::{LogOnce, Owner};
use tokio::sync::watch;

use crate::admin::view::Warning;
use crate::admission;
use crate::config::{LivePolicy, Policy};
use crate::plugins::LoadedPlugins;

/// Logs each warning once, and keeps those that still hold in `shown`, for `oarlock status`.
pub async fn follow(
    plugins: Arc<LoadedPlugins>,
    policy: LivePolicy,
    serves_webhooks: bool,
    shown: watch::Sender<Vec<Warning>>,
) {
    let mut plugin_changes = plugins.changes();
    let mut policy_changes = policy.changes();
    let mut warned = LogOnce::default();
    loop {
        let warnings = find_warnings(&plugins, &policy.current(), serves_webhooks);
        shown.send_replace(warnings.iter().cloned().collect());
        for Warning { plugin, message } in warned.new_among(warnings) {
            tracing::warn!(
                plugin = plugin.as_deref(),
                tenant = plugin.as_deref().and_then(Owner::tenant_in),
                "{message}"
            );
        }
        tokio::select! {
            _ = plugin_changes.changed() => {}
            _ = policy_changes.changed() => {}
        }
    }
}

fn find_warnings(plugins: &LoadedPlugins, policy: &Policy, serves_webhooks: bool) -> BTreeSet<Warning> {
    let about = |plugin: &str, message: String| Warning { plugin: Some(plugin.into()), message };
    let of_file = policy.config.warnings().into_iter().map(|message| Warning { plugin: None, message });
    let mut warnings: BTreeSet<Warning> = of_file.collect();
    let in_flags = policy.flags.enabled.names().map(|name| ("--enable-controllers", name));
    let in_config = policy.config.plugins.keys().map(|name| ("the configuration", name.as_str()));
    for (place, name) in in_flags.chain(in_config) {
        // A tenant's files may still be loading.
        let is_of_a_tenant = name.split_once('/').is_some_and(|(tenant, _)| policy.config.tenants.contains_key(tenant));
        if plugins.current(name).is_none() && !is_of_a_tenant {
            warnings.insert(about(name, format!("{place} names a plugin that is not loaded")));
        }
    }
    for revision in plugins.revisions() {
        // Every imported operator requests HTTP, whether it uses it or not.
        if revision.manifest.http && !revision.manifest.has_controllers() && revision.config().endpoints.is_empty() {
            let section = revision
                .owner
                .tenant()
                .map_or(format!("plugins.{}", revision.plugin), |tenant| format!("tenants.{tenant}"));
            let message = format!("the plugin requests HTTP, and has no endpoint: name one in {section}.endpoints");
            warnings.insert(about(&revision.plugin, message));
        }
        if serves_webhooks {
            let messages = admission::lockout_warnings(&revision, &policy.config);
            warnings.extend(messages.into_iter().map(|message| about(&revision.plugin, message)));
        } else if !revision.manifest.admission.is_empty() {
            let message = "the plugin's webhooks are not served: pass --webhook-server-port";
            warnings.insert(about(&revision.plugin, message.into()));
        }
    }
    warnings
}
