//! Reads the YAML files that an operator's project may or may not have.

use std::fs;
use std::path::Path;

use anyhow::Context;
use oarlock_engine::config::read_yaml_documents;
use serde_json::Value;

/// Empty if there is no such file, as for a folder or a URL in a kustomization. One that cannot be read is an error.
pub fn read_documents(project: &Path, file: &str) -> anyhow::Result<Vec<Value>> {
    let path = project.join(file);
    if !path.is_file() {
        return Ok(Vec::new());
    }
    let read = || read_yaml_documents(&fs::read(&path)?);
    read().with_context(|| format!("cannot read {file}: correct it, and import again"))
}

/// Null if there is no such file.
pub fn read_first_document(project: &Path, file: &str) -> anyhow::Result<Value> {
    Ok(read_documents(project, file)?.into_iter().next().unwrap_or_default())
}
