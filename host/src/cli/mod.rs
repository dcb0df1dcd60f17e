//! The command line.

mod authoring;
mod client;
mod cluster;
mod diff;
mod explain;
mod finalizers;
mod inspect;
mod logging;
mod rbac;
mod replay;
mod run;
mod status;
mod text;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{CommandFactory, Parser};

use crate::api::ObjectName;
use crate::clusters::hub;
use crate::runner::Layout;
use crate::sandbox::{self, compile};

const DEFAULT_NAMESPACE: &str = "oarlock-system";

/// Runs WebAssembly reconcilers against a fleet of Kubernetes clusters.
#[derive(Parser)]
#[command(
    name = "oarlock",
    version,
    after_help = "Examples:\n  oarlock run --kubeconfig hub.yaml --plugins plugins\n  oarlock new stamp --lang go && cd stamp && oarlock test"
)]
enum Command {
    /// Run the plugins in a directory
    #[command(after_help = "Example:\n  oarlock run --kubeconfig hub.yaml --plugins dist/plugins")]
    Run(Box<run::Arguments>),
    /// Show a running host's plugins by clusters, and the files that it refused
    #[command(after_help = "Examples:\n  oarlock status\n  oarlock status -o json")]
    Status(client::Arguments),
    /// Show an object's latest reconciles: what woke each, what it read and wrote, and how it ended
    #[command(after_help = "Examples:\n  oarlock explain configmap/settings -n web\n  \
                            oarlock explain widget/a --cluster east --save failure.json")]
    Explain(explain::Arguments),
    /// Run a saved reconcile with no cluster, and show where a build diverges from it
    #[command(after_help = "Example:\n  oarlock replay failure.json copier.wasm\n\n\
                            It exits with 0 if the build does the same, 1 if it diverges, and 2 on an error.")]
    Replay(replay::Arguments),
    /// Run each of a plugin's keys once against the live clusters, and print what it would change
    #[command(after_help = "Example:\n  oarlock diff copier.wasm --kubeconfig hub.yaml\n\n\
                            It exits with 0 if nothing would change, 1 if something would, and 2 on an error or a failing key.")]
    Diff(Box<diff::Arguments>),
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
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(oarlock completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Turn a core module into a plugin, for builds that `oarlock build` does not cover
    #[command(
        after_help = "Example:\n  oarlock componentize target/wasm32-unknown-unknown/release/copier.wasm -o plugins/copier.wasm"
    )]
    Componentize {
        /// The module that cargo built
        module: PathBuf,
        /// Where to write the plugin
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    #[command(name = compile::SUBCOMMAND, hide = true)]
    Compile { max_memory: u64, output: PathBuf },
}

/// How to reach the hub.
#[derive(clap::Args)]
struct HubArguments {
    /// The hub's kubeconfig [default: KUBECONFIG, the pod's service account, ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The hub's context in the kubeconfig [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of the host's own objects [default: the pod's, else oarlock-system]
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    system_namespace: Option<String>,
}

impl HubArguments {
    async fn find(&self) -> anyhow::Result<kube::Config> {
        hub::find(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    fn system_namespace(&self) -> String {
        self.chosen_namespace().unwrap_or(DEFAULT_NAMESPACE.into())
    }

    fn chosen_namespace(&self) -> Option<String> {
        self.system_namespace.clone().or_else(hub::pod_namespace)
    }
}

/// Where on the hub the host looks, which also decides the RBAC that it needs.
#[derive(clap::Args)]
struct ScopeArguments {
    /// Work in this namespace of the hub alone, with namespaced RBAC. Outside a pod it is also the system namespace
    #[arg(short, long, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,
    /// Also adopt the cluster Secrets in these namespaces. Whoever can write a Secret there can add a cluster
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = dns_label)]
    cluster_secret_namespaces: Vec<String>,
    /// A ConfigMap with a key for each plugin, whose YAML replaces that plugin's settings; applied live
    #[arg(long, value_name = "NAME", value_parser = cluster::object_name)]
    settings_name: Option<String>,
    /// That ConfigMap's namespace [default: the system namespace]
    #[arg(long, value_name = "NAME", requires = "settings_name", value_parser = dns_label)]
    settings_namespace: Option<String>,
}

impl ScopeArguments {
    fn layout(&self, system_namespace: Option<String>) -> Layout {
        let system_namespace = system_namespace.or(self.namespace.clone()).unwrap_or(DEFAULT_NAMESPACE.into());
        let named = self.cluster_secret_namespaces.iter().chain(&self.namespace).chain([&system_namespace]);
        let settings_namespace = self.settings_namespace.as_ref().unwrap_or(&system_namespace);
        Layout {
            secret_namespaces: named.cloned().collect(),
            settings: self.settings_name.as_ref().map(|name| ObjectName::new(settings_namespace, name)),
            system_namespace,
        }
    }
}

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(arguments) => block_on(run::main(*arguments)),
        Command::Cluster(arguments) => block_on(cluster::main(arguments)),
        Command::Crds { system_namespace } => print(&crate::registry::setup::as_yaml(&system_namespace)),
        Command::Rbac(arguments) => block_on(rbac::main(arguments)),
        Command::Finalizers(arguments) => block_on(finalizers::main(arguments)),
        Command::Componentize { module, output } => componentize(&module, &output),
        Command::New(arguments) => authoring::new::main(arguments),
        Command::Build(arguments) => authoring::build::main(arguments),
        Command::Test(arguments) => authoring::test::main(arguments),
        Command::Dev(arguments) => authoring::dev::main(arguments),
        Command::Inspect(arguments) => block_on(inspect::main(arguments)),
        Command::Completions { shell } => completions(shell),
        Command::Status(arguments) => block_on(status::main(arguments)),
        Command::Explain(arguments) => block_on(explain::main(arguments)),
        Command::Replay(arguments) => return exit_as_diff(block_on(replay::main(arguments))),
        Command::Diff(arguments) => return exit_as_diff(block_on(diff::main(*arguments))),
        Command::Compile { max_memory, output } => return compile::serve(max_memory, &output),
    };
    result.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS)
}

/// As `diff` and `kubectl diff` do.
fn exit_as_diff(differs: anyhow::Result<bool>) -> ExitCode {
    differs.map_or_else(|error| fail(&error, 2), |differs| u8::from(differs).into())
}

fn fail(error: &anyhow::Error, code: u8) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {}", text::block(&format!("{error:#}"), ""));
    code.into()
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    // Dropping the tasks ends Helm's runs and removes their folders. A stuck name lookup must not delay the exit.
    runtime.shutdown_timeout(Duration::from_secs(2));
    result
}

fn print(text: &str) -> anyhow::Result<()> {
    std::io::stdout().write_all(text.as_bytes()).context("cannot write the output")
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "oarlock", &mut script);
    print(&String::from_utf8(script)?)
}

fn dns_label(text: &str) -> Result<String, String> {
    crate::api::check_dns_label("name", text).map(|()| text.into()).map_err(|fault| fault.message)
}

fn componentize(module: &Path, output: &Path) -> anyhow::Result<()> {
    let bytes = std::fs::read(module).with_context(|| format!("cannot read {}", module.display()))?;
    let component = sandbox::componentize(bytes).with_context(|| format!("cannot wrap {}", module.display()))?;
    std::fs::write(output, component).with_context(|| format!("cannot write {}", output.display()))
}
