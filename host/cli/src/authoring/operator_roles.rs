//! Finds the files of a controller-runtime project that give its operator permissions.

use std::path::Path;

use serde_json::Value;

use super::project_files::{read_documents, read_first_document};

/// The file that controller-gen writes from the project's markers.
pub const GENERATED: &str = "config/rbac/role.yaml";
const FOLDER: &str = "config/rbac";
/// In the names of the stock roles for leader election and for the metrics endpoint, which are the host's jobs.
const ROLES_OF_THE_POD: [&str; 4] = ["leader-election", "leaderelection", "metrics-auth", "proxy-role"];

/// Each other file in the kustomization that has a role which is bound.
///
/// Some projects keep their real role by hand, beside stale markers. The editor and viewer roles, which are for people,
/// have no binding.
pub fn kept_by_hand(project: &Path) -> anyhow::Result<Vec<String>> {
    let kustomization = read_first_document(project, &format!("{FOLDER}/kustomization.yaml"))?;
    let resources = kustomization["resources"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let read = |file: String| Ok((read_documents(project, &file)?, file));
    let listed = resources.map(|name| read(format!("{FOLDER}/{name}"))).collect::<anyhow::Result<Vec<_>>>()?;
    let is_for_the_operator = |object: &Value| {
        let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
        let mut references = listed.iter().flat_map(|(objects, _)| objects).map(|other| &other["roleRef"]);
        name.as_str().is_some_and(|name| !ROLES_OF_THE_POD.iter().any(|part| name.contains(part)))
            && references.any(|role| role["kind"] == *kind && role["name"] == *name)
    };
    let others = listed.iter().filter(|(objects, file)| file != GENERATED && objects.iter().any(is_for_the_operator));
    Ok(others.map(|(_, file)| file.clone()).collect())
}
