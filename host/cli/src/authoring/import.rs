//! `oarlock import`, which adds `cmd/oarlock` to a controller-runtime project.
//!
//! A Go program that comes with the adapter writes `main.go`, because only Go has a parser for Go.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use oarlock_kube::api::{LabelSelector, check_dns_label};
use serde_json::{Value, json};

use super::imported_operator::{self, ImportedOperator};
use super::language::SDK_FOLDER;
use super::project_files::read_first_document;
use super::{controller_runtime, operator_roles, sdk, tools};
use crate::text::print;

pub const FOLDER: &str = "cmd/oarlock";
/// The oldest release of Go that the SDK builds with.
const GO_MINOR: u32 = 25;
const OTHER_MANIFESTS: [&str; 3] = ["config/webhook/manifests.yaml", "config/crd/bases", "config/manager/manager.yaml"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The operator's project, with its go.mod
    #[arg(value_name = "DIR")]
    project: PathBuf,
    /// Run it on each member with these labels, where "" selects all [default: on the hub]
    #[arg(long, value_name = "SELECTOR")]
    members: Option<String>,
    /// The package in DIR that makes the manager [default: the only one, or the one that a stock layout has]
    #[arg(long, value_name = "PATH")]
    main: Option<PathBuf>,
}

pub fn main(Arguments { project, members, main }: Arguments) -> anyhow::Result<()> {
    members.as_deref().map(LabelSelector::parse).transpose().context("--members is no label selector")?;
    let (shown, target) = (project.display(), project.join(FOLDER));
    ensure!(project.join("go.mod").exists(), "{shown} has no go.mod: name the root of the operator's Go module");
    ensure!(
        !target.exists(),
        "{} already exists: remove it to import again, or run `oarlock upgrade-sdk` in it for a newer adapter",
        target.display()
    );
    let go_mod = tools::run(tools::GO.command()?.current_dir(&project).args(["mod", "edit", "-json"]))?;
    let go_mod: Value = serde_json::from_slice(&go_mod)?;
    let version = controller_runtime::required_by(&go_mod);
    controller_runtime::check_version(version.with_context(|| format!("{shown} does not use controller-runtime"))?)?;

    // Beside its final place, so that relative paths hold already, and a failure leaves nothing behind.
    let had_parent = project.join("cmd").exists();
    fs::create_dir_all(project.join("cmd"))?;
    let written = tempfile::Builder::new()
        .prefix("oarlock-")
        .tempdir_in(project.join("cmd"))
        .map_err(Into::into)
        .and_then(|scratch| {
            let folder = scratch.path().canonicalize()?;
            let report = write_module(&project.canonicalize()?, &folder, &go_mod, members.as_deref(), main.as_deref())?;
            fs::set_permissions(&folder, fs::metadata(project.join("cmd"))?.permissions())?;
            fs::rename(scratch.keep(), &target)?;
            anyhow::Ok(report)
        });
    if written.is_err() && !had_parent {
        fs::remove_dir(project.join("cmd"))?;
    }
    let report = written.with_context(|| format!("cannot import {shown}"))?;
    print(&format!("Made {0}. `oarlock build {0}` makes the plugin.\n{report}", target.display()))
}

/// Writes all of the new module, and returns what its owner has to know.
fn write_module(
    project: &Path,
    folder: &Path,
    go_mod: &Value,
    members: Option<&str>,
    main: Option<&Path>,
) -> anyhow::Result<String> {
    let module = go_mod["Module"]["Path"].as_str().context("its go.mod names no module")?;
    sdk::unpack_with_adapter(&folder.join(SDK_FOLDER))?;
    fs::write(folder.join(".gitignore"), "/dist/\n")?;
    fs::write(folder.join("go.mod"), module_file(module, go_mod))?;
    if project.join("go.sum").exists() {
        fs::write(folder.join("go.sum"), fs::read(project.join("go.sum"))?)?;
    }
    let kept_by_hand = operator_roles::kept_by_hand(project)?;
    fs::write(folder.join(imported_operator::FILE), import_file(project, module, members, &kept_by_hand)?)?;
    let objects = ImportedOperator::read(folder)?.context("it has no settings")?.objects(folder)?;

    let scratch = tempfile::tempdir()?;
    sdk::unpack_importer(scratch.path())?;
    let mut importer = tools::GO.command()?;
    importer.current_dir(scratch.path()).envs([("GOWORK", "off"), ("GOFLAGS", "-buildvcs=false")]);
    importer.args(["build", "-o", "importer", "."]).env_remove("GOOS").env_remove("GOARCH");
    tools::run(&mut importer)?;
    let mut importer = std::process::Command::new(scratch.path().join("importer"));
    importer.arg("-project").arg(project).args(["-module", module]).arg("-into").arg(folder);
    importer.arg("-main").arg(main.unwrap_or(Path::new("")));
    let found: Value = serde_json::from_slice(&tools::run(&mut importer)?)?;
    ensure!(found["error"].is_null(), "{}", found["error"].as_str().unwrap_or_default());
    let lines = |name: &str| {
        Vec::from_iter(found[name].as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from))
    };
    let (mut to_fill_in, mut left_out) = (lines("fillIn"), lines("leftOut"));

    // It adds what the adapter needs to go.mod and go.sum.
    tools::run(tools::go_for_wasm(folder, true, "list")?.args(["-e", "-deps"]))?;

    let has =
        |ending: &str| objects.iter().any(|object| object["kind"].as_str().is_some_and(|kind| kind.ends_with(ending)));
    if !has("Role") {
        to_fill_in.push(format!(
            "{FOLDER}/{}: {} has no role, so add a file with the operator's ClusterRole under `manifests`",
            imported_operator::FILE,
            operator_roles::GENERATED
        ));
    }
    if has("WebhookConfiguration") && members.is_some() {
        left_out.push(
            "webhooks on members: Oarlock serves them on the hub only, so no object is defaulted or validated by them"
                .into(),
        );
    }
    for file in ["config/default/kustomization.yaml", "config/webhook/kustomization.yaml"] {
        let kustomization = read_first_document(project, file)?;
        let patches = ["patches", "patchesStrategicMerge", "patchesJson6902"]
            .iter()
            .filter_map(|key| kustomization[key].as_array())
            .flatten();
        let names = patches.map(|patch| {
            patch.as_str().or(patch["path"].as_str()).filter(|name| !name.contains('\n')).unwrap_or("one inline")
        });
        // The stock patches set up the pod's metrics and certificates.
        let is_stock = |name: &&str| {
            ["metrics_", "manager_webhook_patch", "auth_proxy", "cainjection"].iter().any(|part| name.contains(part))
        };
        let names = Vec::from_iter(names.filter(|name| !is_stock(name)));
        if !names.is_empty() {
            left_out.push(format!(
                "{file}: its patches ({}) are not applied: if they change flags, variables or webhooks, name the output of \
                 kustomize under `manifests`",
                names.join(", ")
            ));
        }
    }
    let section = |title: &str, lines: &[String]| match lines {
        [] => String::new(),
        _ => format!(
            "\n{title}\n{}",
            String::from_iter(lines.iter().map(|line| format!("  - {}\n", crate::text::line(line))))
        ),
    };
    Ok(section("Fill in before you build:", &to_fill_in)
        + &section("Check that every role in these files is the operator's:", &kept_by_hand)
        + &section("What does not carry over:", &left_out))
}

/// The new module's `go.mod`. Its path is inside the project's, so that it may import internal packages.
fn module_file(module: &str, go_mod: &Value) -> String {
    let own_release = go_mod["Go"].as_str().unwrap_or_default();
    let is_recent = own_release.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok()) >= Some(GO_MINOR);
    let release = if is_recent { own_release.into() } else { format!("1.{GO_MINOR}.0") };
    // A module whose path ends in a major version can be required only at that.
    let major = module.rsplit_once("/v").and_then(|(_, major)| major.parse::<u32>().ok()).unwrap_or(0);
    let mut text = format!(
        "module {module}/{FOLDER}\n\ngo {release}\n\n\
         require (\n\t{module} v{major}.0.0\n\toarlock.dev/sdk v0.0.0\n\toarlock.dev/sdk/controllerruntime v0.0.0\n)\n\n\
         replace (\n\t{module} => ../..\n\toarlock.dev/sdk => ./{SDK_FOLDER}/sdk/go\n\
         \toarlock.dev/sdk/controllerruntime => ./{SDK_FOLDER}/sdk/controller-runtime\n"
    );
    // Go follows only the main module's replacements.
    for replacement in go_mod["Replace"].as_array().into_iter().flatten().filter(|it| it["Old"]["Path"] != module) {
        let [old, new] = ["Old", "New"].map(|side| {
            let [path, version] = ["Path", "Version"].map(|part| replacement[side][part].as_str().unwrap_or_default());
            let path =
                if path.starts_with('.') { format!("../../{}", path.trim_start_matches("./")) } else { path.into() };
            format!("{} {version}", json!(path))
        });
        text += &format!("\t{} => {}\n", old.trim(), new.trim());
    }
    text + ")\n"
}

fn import_file(project: &Path, module: &str, members: Option<&str>, roles: &[String]) -> anyhow::Result<String> {
    let is_major_version = |part: &&str| part.strip_prefix('v').is_some_and(|major| major.parse::<u32>().is_ok());
    let last_part = module.rsplit('/').find(|part| !is_major_version(part)).unwrap_or(module);
    let value_in = |file: &str, key: &str| {
        let document = read_first_document(project, file)?;
        anyhow::Ok(document[key].as_str().filter(|value| check_dns_label(key, value).is_ok()).map(String::from))
    };
    let name = value_in("PROJECT", "projectName")?.unwrap_or_else(|| {
        let label = last_part.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        label[..label.len().min(50)].trim_matches('-').into()
    });
    let namespace = value_in("config/default/kustomization.yaml", "namespace")?.unwrap_or(format!("{name}-system"));
    let members = match members {
        Some(selector) => format!("hub: false\nmembers: {}", json!(selector)),
        None => "hub: true\n# members: env=prod".into(),
    };
    let existing = [operator_roles::GENERATED.into()].into_iter().chain(roles.iter().cloned());
    let existing = existing.chain(OTHER_MANIFESTS.map(String::from)).filter(|path| project.join(path).exists());
    let manifests = String::from_iter(existing.map(|path| format!("\n  - ../../{path}")));
    let manifests = if manifests.is_empty() { " []".into() } else { manifests };
    let [name, namespace] = [name, namespace].map(|text| json!(text));
    Ok(format!(
        "name: {name}\nversion: 0.1.0\n\
         # Where it runs: on the hub, on each member with these labels, or both.\n{members}\n\
         # Where its pod would run: the namespace of its Roles, and of a variable that refers to metadata.namespace.\n\
         namespace: {namespace}\n\
         # Files and folders with its roles, webhook configurations, CRDs and Deployment. Each build reads them.\n\
         manifests:{manifests}\n"
    ))
}
