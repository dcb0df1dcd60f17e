//! Builds a Go project into a core module with the plugin interface's WIT embedded.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, anyhow};

use super::imported_operator::ImportedOperator;
use super::{componentize, controller_runtime, protobuf_decoders, tools};

/// The file in its package `host` by which an SDK is known to support snapshots.
const SNAPSHOT_SUPPORT: &str = "snapshot_wasip1.go";
/// Packages with a random generator, and the tag with which the SDK seeds or checks each after a snapshot.
const GENERATORS: [(&str, &str); 2] =
    [("crypto/rand", "oarlock_cryptorand"), ("k8s.io/apimachinery/pkg/util/rand", "oarlock_apimachineryrand")];

pub fn build(
    folder: &Path,
    operator: Option<&ImportedOperator>,
    sdk: &Path,
    wants_snapshot: bool,
    scratch: &Path,
) -> anyhow::Result<Vec<u8>> {
    let go = |subcommand| tools::go_for_wasm(folder, operator.is_some(), subcommand);
    // A `-tags` argument replaces the one in GOFLAGS, so that is carried over.
    let flags = std::env::var("GOFLAGS").unwrap_or_default();
    let own_tags =
        flags.split_whitespace().filter_map(|flag| flag.trim_start_matches('-').strip_prefix("tags=")).next_back();
    // A plugin has no files, so it carries the time zones.
    let mut tags = vec![own_tags.unwrap_or_default(), "timetzdata"];
    let removes_decoders = operator.is_some_and(|operator| !operator.decodes_protobuf);
    // `-s` leaves out the functions' names.
    let mut linker_flags = vec![format!("-s={}", !removes_decoders)];
    if let Some(operator) = operator {
        tags.extend(controller_runtime::build_tags(folder)?);
        linker_flags.push(operator.linker_flag(folder)?);
    }

    // The SDK hooks into net/http, and so links it, unless the plugin has no other use for it.
    let packages = tools::run(go("list")?.args(["-deps", &format!("-tags={},oarlock_nohttp", tags.join(","))]))?;
    let packages: Vec<&str> = str::from_utf8(&packages)?.lines().collect();
    if !packages.contains(&"net/http") {
        tags.push("oarlock_nohttp");
    }
    let takes_snapshot = wants_snapshot && has_snapshot_support(&mut go("list")?)?;
    if takes_snapshot {
        tags.push("oarlock_snapshot");
        tags.extend(GENERATORS.iter().filter(|(package, _)| packages.contains(package)).map(|(_, tag)| tag));
    }
    if takes_snapshot || operator.is_some() {
        linker_flags.push("-checklinkname=0".into());
    }

    let output = scratch.join("module.wasm");
    let mut build = go("build")?;
    build.args(["-buildmode=c-shared", "-trimpath", "-o"]).arg(&output);
    let built =
        tools::run(build.args([format!("-ldflags={}", linker_flags.join(" ")), format!("-tags={}", tags.join(","))]));
    built.map_err(|error| {
        let hints = [
            (
                operator.is_some(),
                "If a dependency does not compile for WebAssembly, upgrade it with `go get` in this folder.",
            ),
            (takes_snapshot, "If the linker misses a symbol of the runtime, this release of Go needs --no-snapshot."),
        ];
        let hints = hints.into_iter().filter(|(applies, _)| *applies).map(|(_, hint)| format!("\n{hint}"));
        anyhow!("{error:#}{}", String::from_iter(hints))
    })?;
    let mut module = fs::read(output)?;
    if removes_decoders {
        module = protobuf_decoders::remove(&module)?;
    }
    if takes_snapshot {
        let initialized = oarlock_sandbox::snapshot::take(&module);
        module = initialized.context("cannot take a snapshot (--no-snapshot builds without one)")?;
    }
    componentize::with_interface(module, sdk)
}

/// Whether the SDK that the project's `go.mod` names can start from a snapshot.
fn has_snapshot_support(list: &mut Command) -> anyhow::Result<bool> {
    let folder = tools::run(list.args(["-e", "-find", "-f", "{{.Dir}}", "oarlock.dev/sdk/internal/host"]))?;
    Ok(Path::new(str::from_utf8(&folder)?.trim()).join(SNAPSHOT_SUPPORT).exists())
}
