//! Takes the protobuf decoders of Kubernetes' types out of an imported operator.
//!
//! They are a fifth of its code, and so of the time to compile it. The host speaks only JSON, but Go's linker keeps
//! them, because client-go could call them through an interface.

use std::collections::HashSet;

use wasm_encoder::{CodeSection, Function, RawSection};
use wasmparser::{CodeSectionReader, KnownCustom, Name, Parser, Payload, TypeRef};

/// Go's linker writes `_` for each `/`, `(`, `*` and `)` in a name.
const PACKAGES: [&str; 2] = ["k8s.io_api_", "k8s.io_apiextensions_apiserver_pkg_apis_"];
const METHOD: &str = "_.Unmarshal";
/// The adapter's function that says what is missing, and how to get it back.
const REPLACEMENT: &str = "oarlock.dev_sdk_controllerruntime_internal_plugin.refuseProtobuf";

/// Returns the module with a call of the replacement for each decoder, and without the names that this needs.
pub fn remove(module: &[u8]) -> anyhow::Result<Vec<u8>> {
    let (mut imported, mut decoders, mut replacement) = (0, HashSet::new(), None);
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(imports) => {
                for import in imports.into_imports() {
                    imported += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::CustomSection(section) => {
                for (index, name) in function_names(section.as_known())? {
                    if name == REPLACEMENT {
                        replacement = Some(index);
                    } else if name.ends_with(METHOD) && PACKAGES.iter().any(|package| name.starts_with(package)) {
                        decoders.insert(index);
                    }
                }
            }
            _ => {}
        }
    }

    let mut rewritten = wasm_encoder::Module::new();
    for payload in Parser::new(0).parse_all(module) {
        let payload = payload?;
        let Some((id, range)) = payload.as_section() else { continue };
        match (payload, replacement) {
            (Payload::CustomSection(section), _) if section.name() == "name" => {}
            (Payload::CodeSectionStart { .. }, Some(replacement)) => {
                let mut code = CodeSection::new();
                let bodies = CodeSectionReader::new(wasmparser::BinaryReader::new(&module[range], 0))?;
                for (index, body) in (imported..).zip(bodies) {
                    match decoders.contains(&index) {
                        true => code.function(&jump_to(replacement)),
                        false => code.raw(body?.as_bytes()),
                    };
                }
                rewritten.section(&code);
            }
            _ => _ = rewritten.section(&RawSection { id, data: &module[range] }),
        }
    }
    Ok(rewritten.finish())
}

fn function_names(section: KnownCustom<'_>) -> anyhow::Result<Vec<(u32, &str)>> {
    let KnownCustom::Name(subsections) = section else { return Ok(Vec::new()) };
    for subsection in subsections {
        if let Name::Function(names) = subsection? {
            return names.into_iter().map(|naming| Ok(naming.map(|it| (it.index, it.name))?)).collect();
        }
    }
    Ok(Vec::new())
}

/// Go keeps its stack in memory. Each function takes only the block at which to start, and says whether it was suspended.
fn jump_to(target: u32) -> Function {
    let mut function = Function::new([]);
    function.instructions().i32_const(0).call(target).end();
    function
}
