//! Finds the files of a controller-runtime project that give its operator permissions.

use std::fs;
use std::path::Path;

use oarlock_engine::config::{read_yaml, read_yaml_documents};
use serde_json::Value;

/// The file that controller-gen writes from the project's markers.
pub const GENERATED: &str = "config/rbac/role.yaml";
const FOLDER: &str = "config/rbac";
/// In the names of the stock roles for leader election and for the metrics endpoint, which are the host's jobs.
const ROLES_OF_THE_POD: [&str; 4] = ["leader-election", "leaderelection", "metrics-auth", "proxy-role"];

/// Each other file in the kustomization that has a role which is bound.
///
/// Some projects keep their real role by hand, beside stale markers. The editor and viewer roles, which are for people,
/// have no binding.
pub fn kept_by_hand(project: &Path) -> Vec<String> {
    let kustomization = fs::read(project.join(FOLDER).join("kustomization.yaml")).ok();
    let kustomization = kustomization.and_then(|bytes| read_yaml::<Value>(&bytes).ok()?).unwrap_or_default();
    let resources = kustomization["resources"].as_array().into_iter().flatten().filter_map(Value::as_str);
    // A resource may also be a folder or a URL.
    let read = |file: String| Some((read_yaml_documents(&fs::read(project.join(&file)).ok()?).ok()?, file));
    let listed: Vec<(Vec<Value>, String)> = resources.filter_map(|name| read(format!("{FOLDER}/{name}"))).collect();
    let is_for_the_operator = |object: &Value| {
        let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
        let mut references = listed.iter().flat_map(|(objects, _)| objects).map(|other| &other["roleRef"]);
        name.as_str().is_some_and(|name| !ROLES_OF_THE_POD.iter().any(|part| name.contains(part)))
            && references.any(|role| role["kind"] == *kind && role["name"] == *name)
    };
    let others = listed.iter().filter(|(objects, file)| file != GENERATED && objects.iter().any(is_for_the_operator));
    others.map(|(_, file)| file.clone()).collect()
}
