//! `oarlock diff`.

use std::path::PathBuf;

use anyhow::ensure;

use super::{HubArguments, ScopeArguments, dns_label, print, text};
use crate::clusters::{Pace, hub};
use crate::config::{ConfigFile, Flags, Policy};
use crate::gateway::{Forecast, Planned};
use crate::plugins;
use crate::runner::rehearsal::{Rehearsal, Rehearsed};

#[derive(clap::Args)]
pub struct Arguments {
    /// The build to try
    #[arg(value_name = "PLUGIN.wasm")]
    plugin: PathBuf,
    #[command(flatten)]
    hub: HubArguments,
    /// The host's configuration, for the plugin's settings, grant and limits, and for credential commands
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Run it as a plugin of this tenant of the configuration
    #[arg(long, value_name = "NAME", requires = "config", value_parser = dns_label)]
    tenant: Option<String>,
    #[command(flatten)]
    scope: ScopeArguments,
}

#[derive(Default)]
struct Totals {
    keys: usize,
    changing: usize,
    failing: usize,
    unchecked: usize,
}

/// Returns whether anything would change.
pub async fn main(Arguments { plugin, hub, config, tenant, scope }: Arguments) -> anyhow::Result<bool> {
    let (layout, tenant) = (scope.layout(hub.chosen_namespace()), tenant.unwrap_or_default());
    let config =
        ConfigFile { path: config, own_namespaces: layout.own_namespaces(), plugins_directory: None }.load()?;
    ensure!(
        tenant.is_empty() || config.tenants.contains_key(&tenant),
        "the configuration has no tenant {tenant}: correct --tenant"
    );
    let policy =
        Policy { config, flags: Flags { namespace: scope.namespace, ..Flags::default() }, ..Policy::default() };
    let bytes = plugins::read_file(&plugin, &policy.limits(&tenant))?;
    let hub = hub::connect(hub.find().await?, Pace::default()).await?;

    let (mut rehearsal, mut totals) =
        (Rehearsal::prepare(hub, policy, &layout, &tenant, &bytes).await?, Totals::default());
    rehearsal.run(|rehearsed| print(&totals.describe(&rehearsed))).await?;
    let (Totals { keys, changing, failing, unchecked }, plugin) = (totals, &rehearsal.plugin);
    print(&format!(
        "{} {} ran {keys} keys: {changing} would change something, {failing} would fail. Unchecked writes: {unchecked}.\n",
        plugin.id, plugin.manifest.version
    ))?;
    ensure!(rehearsal.problems.is_empty(), "some keys were not run:\n  {}", rehearsal.problems.join("\n  "));
    ensure!(failing == 0, "{failing} keys would fail, so they may not show all that they would change");
    Ok(changing > 0)
}

impl Totals {
    fn describe(&mut self, Rehearsed { key, planned, verdict, has_touched_secret }: &Rehearsed) -> String {
        let is_unchecked = |step: &&Planned| matches!(step.forecast, Forecast::Unchecked(_) | Forecast::NotRun);
        self.keys += 1;
        self.changing +=
            usize::from(planned.iter().any(|step| !matches!(step.forecast, Forecast::Refused(_) | Forecast::NotRead)));
        self.failing += usize::from(verdict.error().is_some());
        self.unchecked += planned.iter().filter(is_unchecked).count();
        if planned.is_empty() && verdict.error().is_none() {
            return String::new();
        }
        let mut out = text::line(&format!("{} {} on {}", key.origin.kind, key.name, key.cluster_label())) + "\n";
        for Planned { action, forecast, versions } in planned {
            let remark = match forecast {
                Forecast::Checked => String::new(),
                Forecast::Unchecked(reason) => format!(": unchecked, because {reason}"),
                Forecast::NotRun => ": unchecked, because it has no dry run".into(),
                Forecast::NotRead => ": not run, so what the key would do next is unknown".into(),
                Forecast::Refused(fault) if *has_touched_secret => format!(": refused, {}", fault.reason),
                Forecast::Refused(fault) => format!(": refused, {fault}"),
            };
            out += &format!("  {}\n", text::line(&format!("{action}{remark}")));
            out.extend((!has_touched_secret).then(|| text::difference(versions, "    ")));
        }
        if let Some(error) = verdict.error() {
            let error = if *has_touched_secret { String::new() } else { format!(": {}", text::block(error, "    ")) };
            out += &format!("  It would fail ({}){error}\n", verdict.name());
        }
        out + if *has_touched_secret {
            "  Contents and messages are withheld, because it used a Secret.\n\n"
        } else {
            "\n"
        }
    }
}
