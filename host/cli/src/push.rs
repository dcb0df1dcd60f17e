//! `oarlock push`, which writes a plugin to an OCI registry.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use oarlock_common::Size;
use oarlock_engine::config::Limits;
use oarlock_engine::loading;
use oarlock_engine::oci::{self, Interfaces, Reference};
use wasmparser::{Parser, Payload};

use crate::registry::RegistryArguments;
use crate::text::print;

/// Above every host's default `fileSize`, because a host may have a higher one.
const MAX_SIZE: Size = Size::mebibytes(1024);

#[derive(clap::Args)]
pub struct Arguments {
    /// A built plugin
    file: PathBuf,
    /// Where it goes, as REGISTRY/PATH:TAG
    #[arg(value_name = "REF")]
    reference: Reference,
    #[command(flatten)]
    registry: RegistryArguments,
}

pub async fn main(Arguments { file, reference, registry }: Arguments) -> anyhow::Result<()> {
    ensure!(
        reference.digest.is_none(),
        "the digest follows from the file: name a tag, as in {}:1.0.0",
        reference.repository
    );
    let bytes = loading::read_file(&file, &Limits { file_size: MAX_SIZE, ..Limits::OPERATOR })?;
    let interfaces = interfaces_of(&bytes).with_context(|| format!("cannot push {}", file.display()))?;
    let options = registry.options(&reference.repository, None)?;
    let digest = oci::push(&reference, options, bytes.into(), &interfaces)
        .await
        .with_context(|| format!("cannot push to {reference}"))?;
    print(&format!("{}\n", reference.with_digest(digest)))
}

/// Fails unless the bytes are a plugin. That takes no compile.
fn interfaces_of(bytes: &[u8]) -> anyhow::Result<Interfaces> {
    oarlock_sandbox::check_header(bytes)?;
    let mut interfaces = Interfaces::default();
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(bytes) {
        match payload.context("it is cut short or damaged: build it again")? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(imports) if depth == 1 => {
                imports
                    .into_iter()
                    .try_for_each(|import| import.map(|import| interfaces.imports.push(import.name.name.into())))?;
            }
            Payload::ComponentExportSection(exports) if depth == 1 => {
                exports
                    .into_iter()
                    .try_for_each(|export| export.map(|export| interfaces.exports.push(export.name.name.into())))?;
            }
            _ => {}
        }
    }
    let is_plugin = interfaces.exports.iter().any(|name| name.starts_with("oarlock:plugin/reconciler@"));
    ensure!(is_plugin, "it is a component of another world: build it with the Oarlock SDK");
    Ok(interfaces)
}
