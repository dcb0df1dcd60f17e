//! `import.yaml`, which marks a folder as an imported operator, and names the project's files that its manifest needs.
//!
//! Those files are read at each build, so that the plugin follows `make manifests`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use oarlock_engine::config::{read_yaml, read_yaml_documents};
use oarlock_kube::api::{LabelSelector, check_dns_label};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const FILE: &str = "import.yaml";
/// Where the adapter's packages are whose variables the linker fills.
const PACKAGES: &str = "oarlock.dev/sdk/controllerruntime/internal";
/// Linux takes no longer argument than 128 KiB.
const MAX_ENCODED_BYTES: usize = 120 << 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ImportedOperator {
    pub name: String,
    version: String,
    hub: bool,
    /// A label selector.
    members: Option<String>,
    /// Where the operator's own pod would run.
    namespace: String,
    #[serde(default)]
    wake_on_reads: bool,
    #[serde(default = "yes")]
    owner_indexes: bool,
    #[serde(default, skip_serializing)]
    pub decodes_protobuf: bool,
    #[serde(skip_serializing)]
    pub manifests: Vec<PathBuf>,
}

fn yes() -> bool {
    true
}

impl ImportedOperator {
    /// None if the folder is no imported operator's.
    pub fn read(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join(FILE);
        if !path.exists() || !folder.join("go.mod").exists() {
            return Ok(None);
        }
        let read = || {
            let operator: Self = read_yaml(&fs::read(&path)?)?.context("it is empty")?;
            check_dns_label("plugin name", &operator.name)?;
            ensure!(operator.hub || operator.members.is_some(), "it runs nowhere: set `hub`, or name `members`");
            check_dns_label("namespace", &operator.namespace)?;
            semver::Version::parse(&operator.version).context("`version` must be such as 1.2.0")?;
            operator.members.as_deref().map(LabelSelector::parse).transpose()?;
            anyhow::Ok(operator)
        };
        read().map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The flag that hands the adapter this file's values and the objects of its `manifests`.
    pub fn linker_flag(&self, folder: &Path) -> anyhow::Result<String> {
        let mut project = serde_json::to_value(self)?;
        let objects = self.objects(folder)?;
        let variables = objects.iter().filter_map(|object| object["variables"].as_object()).flatten();
        let texts = variables.flat_map(|(name, value)| [name.as_str(), value.as_str().unwrap_or_default()]);
        // The package that decodes this can import no decoder.
        let letters = |byte: u8| [byte >> 4, byte & 15].map(|half| char::from(b'a' + half));
        let environment = String::from_iter(texts.flat_map(|text| text.bytes().chain([0])).flat_map(letters));
        project["objects"] = objects.into();
        let project = BASE64_STANDARD.encode(project.to_string());
        let flag = format!("-X {PACKAGES}/project.encoded={project} -X {PACKAGES}/environment.encoded={environment}");
        ensure!(
            flag.len() <= MAX_ENCODED_BYTES,
            "the roles, webhooks and variables in `manifests` of {FILE} are too large"
        );
        Ok(flag)
    }

    /// What the adapter needs of each object in the manifests.
    pub fn objects(&self, folder: &Path) -> anyhow::Result<Vec<Value>> {
        let mut objects = Vec::new();
        for path in &self.manifests {
            let remedy = || format!("cannot read {}, which {FILE} names under `manifests`", path.display());
            for file in yaml_files(&folder.join(path)).with_context(remedy)? {
                let documents = fs::read(&file).map_err(Into::into).and_then(|bytes| read_yaml_documents(&bytes));
                let documents = documents.with_context(|| format!("cannot read {}", file.display()))?;
                objects.extend(documents.into_iter().filter_map(|object| self.needed_part(object)));
            }
        }
        Ok(objects)
    }

    fn needed_part(&self, object: Value) -> Option<Value> {
        let (kind, spec) = (object["kind"].as_str()?, &object["spec"]);
        match kind {
            "Role" | "ClusterRole" | "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => Some(object),
            "CustomResourceDefinition" => {
                Some(json!({"kind": kind, "group": spec["group"], "names": spec["names"], "scope": spec["scope"]}))
            }
            "Deployment" | "StatefulSet" => {
                let containers = spec["template"]["spec"]["containers"].as_array()?;
                let manager =
                    containers.iter().find(|container| container["name"] == "manager").or(containers.first())?;
                Some(self.container(manager))
            }
            _ => None,
        }
    }

    /// A container's variables and arguments, with references such as `$(NAME)` replaced as the kubelet does.
    fn container(&self, container: &Value) -> Value {
        let items = |field: &str| container[field].as_array().into_iter().flatten();
        let expand = |text: &str, variables: &BTreeMap<&str, String>| {
            let expand_part = |part: &str| {
                variables.iter().fold(part.to_owned(), |part, (name, value)| part.replace(&format!("$({name})"), value))
            };
            Vec::from_iter(text.split("$$").map(expand_part)).join("$")
        };
        let (mut variables, mut unknown) = (BTreeMap::new(), Vec::new());
        for variable in items("env") {
            let (name, from) = (variable["name"].as_str().unwrap_or_default(), &variable["valueFrom"]);
            let value = match from["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.namespace") => self.namespace.clone(),
                Some("metadata.name") => self.name.clone(),
                _ if from.is_null() => expand(variable["value"].as_str().unwrap_or_default(), &variables),
                _ => {
                    unknown.push(name);
                    continue;
                }
            };
            variables.insert(name, value);
        }
        let arguments = items("command").skip(1).chain(items("args")).filter_map(Value::as_str);
        let arguments = Vec::from_iter(arguments.map(|argument| expand(argument, &variables)));
        json!({"kind": "Container", "args": arguments, "variables": variables, "unknownVariables": unknown, "envFrom": container["envFrom"]})
    }
}

/// The file itself, or the YAML files in a folder.
pub fn yaml_files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if fs::metadata(path)?.is_file() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json"));
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_gives_its_arguments_and_the_variables_that_need_no_cluster() {
        let settings = json!({"name": "a", "version": "1.0.0", "hub": true, "namespace": "own", "manifests": []});
        let operator: ImportedOperator = serde_json::from_value(settings).unwrap();
        let env = json!([
            {"name": "NS", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
            {"name": "URL", "value": "http://a.$(NS)/$$(NS)/$(LATER)"},
            {"name": "TOKEN", "valueFrom": {"secretKeyRef": {}}},
        ]);
        let found = operator.container(&json!({"command": ["/manager", "-a"], "args": ["--in=$(NS)"], "env": env}));
        assert_eq!(found["args"], json!(["-a", "--in=own"]));
        assert_eq!(found["variables"], json!({"NS": "own", "URL": "http://a.own/$(NS)/$(LATER)"}));
        assert_eq!(found["unknownVariables"], json!(["TOKEN"]));
    }
}
