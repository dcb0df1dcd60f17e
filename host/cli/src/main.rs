//! The `oarlock` command, which is the host's only public interface. Plugins use an SDK.

mod allocator;
mod arguments;
mod authoring;
mod client;
mod cluster;
mod dashboard;
mod diff;
mod explain;
mod explain_client;
mod finalizers;
mod inspect;
mod log_queue;
mod logging;
mod manifests;
mod plugin_source;
mod push;
mod rbac;
mod registry;
mod replay;
mod rollout;
mod run;
mod runtime;
mod status;
mod text;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use oarlock_sandbox::compile;

use crate::arguments::{DEFAULT_NAMESPACE, dns_label};
use crate::log_queue::LogQueue;
use crate::runtime::block_on;
use crate::text::print;

/// Runs WebAssembly reconcilers against a fleet of Kubernetes clusters.
#[derive(Parser)]
#[command(
    name = "oarlock",
    version,
    after_help = "Examples:\n  oarlock run --kubeconfig hub.yaml --plugins plugins\n  oarlock new stamp --lang go && cd stamp && oarlock test"
)]
enum Command {
    /// Run the plugins in a directory, and those that Plugin objects name
    #[command(after_help = "Example:\n  oarlock run --kubeconfig hub.yaml --plugins dist/plugins")]
    Run(Box<run::Arguments>),
    /// Show a running host's plugins by clusters, and what it has refused
    #[command(
        after_help = "Examples:\n  oarlock status\n  oarlock status -o json\n  oarlock status --check || echo unwell"
    )]
    Status(status::Arguments),
    /// Show an object's latest reconciles: what woke each, what it read and wrote, and how it ended
    #[command(after_help = "Examples:\n  oarlock explain configmap/settings -n web\n  \
                            oarlock explain widget/a --cluster east --save failure.json")]
    Explain(Box<explain::Arguments>),
    /// Run a saved reconcile with no cluster, and show where a build diverges from it
    #[command(after_help = "Example:\n  oarlock replay failure.json copier.wasm\n\n\
                            It exits with 0 if the build does the same, 1 if it diverges, and 2 on an error.")]
    Replay(replay::Arguments),
    /// Run each of a plugin's keys once against the live clusters, and print what it would change
    #[command(after_help = "Example:\n  oarlock diff copier.wasm --kubeconfig hub.yaml\n\n\
                            It exits with 0 if nothing would change, 1 if something would, and 2 on an error or a failing key.")]
    Diff(Box<diff::Arguments>),
    /// Follow, approve, pause, abort or undo the rollout of a Plugin's new version
    #[command(
        subcommand,
        after_help = "Examples:\n  oarlock rollout status copier --watch\n  oarlock rollout approve copier"
    )]
    Rollout(rollout::Arguments),
    /// Add and remove members by hand
    #[command(
        subcommand,
        after_help = "Examples:\n  oarlock cluster add east --from-kubeconfig east.yaml\n  oarlock cluster remove east"
    )]
    Cluster(cluster::Arguments),
    /// Print the host's namespace and CRDs, for a hub where the host may not create them
    #[command(after_help = "Example:\n  oarlock crds | kubectl apply -f -")]
    Crds {
        /// The namespace of the host's own objects
        #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = dns_label)]
        system_namespace: String,
    },
    /// Print a service account with the least RBAC that a directory of plugins needs
    #[command(after_help = "Examples:\n  oarlock rbac --plugins dist/plugins | kubectl apply -f -\n  \
                            oarlock rbac --plugins dist/plugins --for member | kubectl --context member apply -f -")]
    Rbac(rbac::Arguments),
    /// List the objects whose deletion waits for a finalizer, and release one that no plugin will
    #[command(
        after_help = "Examples:\n  oarlock finalizers\n  oarlock finalizers --finalizer example.com/copier --release"
    )]
    Finalizers(finalizers::Arguments),
    /// Make a plugin's project, with tests and a copy of the SDK
    #[command(after_help = "Example:\n  oarlock new stamp --lang go")]
    New(authoring::new::Arguments),
    /// Add cmd/oarlock to a controller-runtime operator's project, from which `build` makes it a plugin
    #[command(
        after_help = "Example:\n  oarlock import my-operator --members env=prod && oarlock build my-operator/cmd/oarlock"
    )]
    Import(authoring::import::Arguments),
    /// Replace a project's copy of the SDK with this release's
    #[command(after_help = "Example:\n  oarlock upgrade-sdk stamp")]
    UpgradeSdk(authoring::sdk::Arguments),
    /// Build a project in Rust, Go or Python into a plugin
    #[command(after_help = "Examples:\n  oarlock build\n  oarlock build stamp -o /srv/oarlock/plugins")]
    Build(authoring::build::Arguments),
    /// Build a project, and run its fixtures on a throw-away fleet of real API servers
    #[command(after_help = "Examples:\n  oarlock test\n  oarlock test --plugin stamp.wasm --case counts-keys")]
    Test(authoring::test::Arguments),
    /// Keep such a fleet up, and rebuild and reload the plugin at each save
    #[command(after_help = "Examples:\n  oarlock dev --members east,west\n  oarlock dev --case counts-keys")]
    Dev(authoring::dev::Arguments),
    /// Print a plugin's manifest, interface version and permissions, and whether a tenant may load it
    #[command(
        after_help = "Examples:\n  oarlock inspect stamp.wasm\n  oarlock inspect stamp.wasm --config config.yaml --tenant team-a"
    )]
    Inspect(inspect::Arguments),
    /// Push a plugin to an OCI registry as a Wasm artifact, and print its reference with the digest
    #[command(
        after_help = "Example:\n  cosign sign --key cosign.key $(oarlock push stamp.wasm registry.example.com/platform/stamp:1.0.0)"
    )]
    Push(push::Arguments),
    /// Print what a release of a plugin needs in Git: its Plugin object by digest, its CRDs and its RBAC
    #[command(after_help = "Examples:\n  oarlock manifests registry.example.com/platform/stamp:1.0.0 >stamp.yaml\n  \
                            oarlock manifests registry.example.com/team-a/stamp:1.0.0 --plugin-namespace team-a")]
    Manifests(manifests::Arguments),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(oarlock completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Turn a core module into a plugin, for builds that `oarlock build` does not cover
    #[command(
        after_help = "Example:\n  oarlock componentize target/wasm32-unknown-unknown/release/copier.wasm -o plugins/copier.wasm"
    )]
    Componentize(authoring::componentize::Arguments),
    #[command(name = compile::SUBCOMMAND, hide = true)]
    Compile { max_memory: u64, output: PathBuf },
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(arguments) => block_on(run::main(*arguments)),
        Command::Cluster(arguments) => block_on(cluster::main(arguments)),
        Command::Rollout(arguments) => block_on(rollout::main(arguments)),
        Command::Crds { system_namespace } => print(&oarlock_engine::members::setup::as_yaml(&system_namespace)),
        Command::Rbac(arguments) => block_on(rbac::main(arguments)),
        Command::Finalizers(arguments) => block_on(finalizers::main(arguments)),
        Command::Componentize(arguments) => authoring::componentize::main(arguments),
        Command::UpgradeSdk(arguments) => authoring::sdk::upgrade(arguments),
        Command::New(arguments) => authoring::new::main(arguments),
        Command::Import(arguments) => authoring::import::main(arguments),
        Command::Build(arguments) => authoring::build::main(arguments),
        Command::Test(arguments) => authoring::test::main(arguments),
        Command::Dev(arguments) => authoring::dev::main(arguments),
        Command::Inspect(arguments) => block_on(inspect::main(arguments)),
        Command::Push(arguments) => block_on(push::main(arguments)),
        Command::Manifests(arguments) => block_on(manifests::main(arguments)),
        Command::Completions { shell } => completions(shell),
        Command::Status(arguments) => block_on(status::main(arguments)),
        Command::Explain(arguments) => block_on(explain::main(*arguments)),
        Command::Replay(arguments) => return exit_as_diff(block_on(replay::main(arguments))),
        Command::Diff(arguments) => return exit_as_diff(block_on(diff::main(*arguments))),
        Command::Compile { max_memory, output } => return compile::serve(max_memory, &output),
    };
    let code = result.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS);
    let _ = LogQueue.flush();
    code
}

/// Chooses the exit code as `diff` and `kubectl diff` do: 0 for no difference, 1 for a difference, 2 for an error.
fn exit_as_diff(differs: anyhow::Result<bool>) -> ExitCode {
    differs.map_or_else(|error| fail(&error, 2), |differs| u8::from(differs).into())
}

/// Prints an error to standard error, and returns `code` as the exit code.
fn fail(error: &anyhow::Error, code: u8) -> ExitCode {
    let _ = LogQueue.write_all(format!("error: {}\n", text::block(&format!("{error:#}"), "")).as_bytes());
    code.into()
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "oarlock", &mut script);
    print(&String::from_utf8(script)?)
}
