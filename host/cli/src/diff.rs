//! `oarlock diff`, which dry-runs each of a plugin's keys against the live clusters and prints what would change.

use std::path::PathBuf;

use anyhow::ensure;
use oarlock_engine::config::{ConfigFile, Flags, Policy};
use oarlock_engine::gateway::{DryReconcile, DryRunResult, PlannedChange};
use oarlock_engine::host::DryRunHost;
use oarlock_engine::rollout::KeyName;
use oarlock_kube::clusters::{ClusterOptions, hub};

use crate::arguments::{HubArguments, ScopeArguments, dns_label, owner_in};
use crate::plugin_source::PluginSource;
use crate::registry::RegistryArguments;
use crate::text::{self, print};

/// How many changed fields are named for one write whose values are withheld.
const MAX_PATHS: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// The build to try: a file, or REGISTRY/PATH:TAG
    #[arg(value_name = "PLUGIN.wasm|REF")]
    plugin: PluginSource,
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
    #[command(flatten)]
    registry: RegistryArguments,
}

/// The counts for the summary line. `unchecked` counts writes, and the others count keys.
#[derive(Default)]
struct Totals {
    keys: usize,
    changing: usize,
    failing: usize,
    unchecked: usize,
}

/// Runs the command, and returns whether anything would change.
pub async fn main(Arguments { plugin, hub, config, tenant, scope, registry }: Arguments) -> anyhow::Result<bool> {
    let layout = scope.layout(hub.chosen_namespace());
    let config =
        ConfigFile { path: config, own_namespaces: layout.own_namespaces(), ..ConfigFile::default() }.load()?;
    let owner = owner_in(&config, tenant.as_deref())?;
    let policy =
        Policy { config, flags: Flags { namespace: scope.namespace, ..Flags::default() }, ..Policy::default() };
    let bytes = plugin.read(&registry, &policy, &owner).await?;
    let hub = hub::connect(hub.find()?, ClusterOptions::default()).await?;

    let mut host = DryRunHost::start(hub, policy, &layout, &owner, &bytes).await?;
    let mut totals = Totals::default();
    host.run(|key, dry_run| print(&totals.describe(&key, dry_run))).await?;
    let Totals { keys, changing, failing, unchecked } = totals;
    let revision = &host.revision;
    print(&format!(
        "{} {} ran {keys} keys: {changing} would change something, {failing} would fail. Unchecked writes: {unchecked}.\n",
        revision.plugin, revision.manifest.version
    ))?;
    ensure!(host.problems.is_empty(), "some keys were not run:\n  {}", host.problems.join("\n  "));
    ensure!(failing == 0, "{failing} keys would fail, so they may not show all that they would change");
    Ok(changing > 0)
}

impl Totals {
    /// Adds one key's dry run to the totals, and returns its report. That is empty if the key would neither change
    /// anything nor fail.
    fn describe(&mut self, key: &KeyName, dry_run: &DryReconcile) -> String {
        let (DryReconcile { planned, outcome, .. }, has_touched_secret) =
            (dry_run, dry_run.call_log.has_touched_secret());
        let is_unchecked = |step: &&PlannedChange| {
            matches!(step.result, DryRunResult::Unchecked(_) | DryRunResult::NotRun | DryRunResult::NotSent)
        };
        self.keys += 1;
        self.changing += usize::from(
            planned.iter().any(|step| !matches!(step.result, DryRunResult::Refused(_) | DryRunResult::NotRead)),
        );
        let has_guessed = dry_run.has_guessed();
        self.failing += usize::from(outcome.error().is_some() && !has_guessed);
        self.unchecked += planned.iter().filter(is_unchecked).count();
        if planned.is_empty() && outcome.error().is_none() {
            return String::new();
        }
        let mut out = text::line(&key.to_string()) + "\n";
        for change @ PlannedChange { action, result, versions, .. } in planned {
            let remark = match result {
                DryRunResult::Checked => String::new(),
                DryRunResult::Unchecked(reason) => format!(": unchecked, because {reason}"),
                DryRunResult::NotRun => ": unchecked, because it has no dry run".into(),
                DryRunResult::NotSent => ": unchecked, because only GET and HEAD are sent".into(),
                DryRunResult::NotRead => ": not run, so what the key would do next is unknown".into(),
                DryRunResult::Refused(error) if has_touched_secret => format!(": refused, {}", error.reason),
                DryRunResult::Refused(error) => format!(": refused, {error}"),
            };
            out += &format!("  {}\n", text::line(&format!("{action}{remark}")));
            if has_touched_secret {
                let paths = change.list_fields(MAX_PATHS, |field| Some(field.to_string()));
                out.extend(paths.iter().map(|path| format!("    {}\n", text::line(path))));
            } else {
                out += &text::difference(versions, "    ");
            }
        }
        if let Some(error) = outcome.error() {
            let error = if has_touched_secret { String::new() } else { format!(": {}", text::block(error, "    ")) };
            let verdict = if has_guessed { "Without the real responses it fails" } else { "It would fail" };
            out += &format!("  {verdict} ({}){error}\n", outcome.name());
        }
        out + if has_touched_secret {
            "  Values and messages are withheld, because it used a Secret.\n\n"
        } else {
            "\n"
        }
    }
}
