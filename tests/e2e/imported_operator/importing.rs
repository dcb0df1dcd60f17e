//! `oarlock import` itself. It compiles nothing of the project.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::commands::Printed;
use crate::support::*;

fn copy_of_example() -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let example = repository().join("examples/site-operator/.");
    oarlock_localfleet::run(Command::new("cp").arg("-r").arg(example).arg(folder.path()), "")?;
    Ok(folder)
}

fn import(project: &Path, more: &[&str]) -> Result<Printed> {
    Printed::of(oarlock().env_remove("XDG_CACHE_HOME").arg("import").arg(project).args(more))
}

/// The names of the files that differ from the example's.
fn changes(project: &Path) -> Result<String> {
    let example = repository().join("examples/site-operator");
    Ok(Printed::of(Command::new("diff").arg("-rq").arg(example).arg(".").current_dir(project))?.text)
}

#[test]
fn it_adds_one_folder_and_says_what_does_not_carry_over() -> Result<()> {
    let project = copy_of_example()?;
    let printed = import(project.path(), &["--members", "env=prod"])?;
    printed.assert(0, &["oarlock build", "What does not carry over", "webhooks on members"]);
    assert_eq!(printed.text.matches("  - ").count(), 1, "{}", printed.text);
    assert_eq!(changes(project.path())?, "Only in ./cmd: oarlock\n");
    let main = fs::read_to_string(project.path().join("cmd/oarlock/main.go"))?;
    assert!(main.lines().count() < 80 && !main.contains("healthz") && !main.contains("webhookOptions"), "{main}");
    import(project.path(), &[])?.assert(1, &["already exists"]);
    Ok(())
}

#[test]
fn a_role_that_is_kept_by_hand_counts_if_it_is_bound() -> Result<()> {
    let project = copy_of_example()?;
    let role = |name: &str| json!({"kind": "ClusterRole", "metadata": {"name": name}});
    let binding = |name: &str| json!({"kind": "ClusterRoleBinding", "roleRef": {"kind": "ClusterRole", "name": name}});
    let files = [
        ("by_hand.yaml", format!("{}\n---\n{}", role("by-hand"), binding("by-hand"))),
        ("editor.yaml", role("editor").to_string()),
        ("election.yaml", format!("{}\n---\n{}", role("leader-election-role"), binding("leader-election-role"))),
        ("kustomization.yaml", "resources: [role.yaml, by_hand.yaml, editor.yaml, election.yaml, ../other]".into()),
    ];
    for (name, content) in files {
        fs::write(project.path().join("config/rbac").join(name), content)?;
    }
    import(project.path(), &[])?.assert(0, &["Check that every role", "config/rbac/by_hand.yaml"]);
    let written = fs::read_to_string(project.path().join("cmd/oarlock/import.yaml"))?;
    let roles = Vec::from_iter(written.lines().filter_map(|line| line.strip_prefix("  - ../../config/rbac/")));
    assert_eq!(roles, ["role.yaml", "by_hand.yaml"]);
    Ok(())
}

#[test]
fn a_project_that_cannot_be_imported_is_left_as_it_was() -> Result<()> {
    let project = copy_of_example()?;
    import(project.path(), &["--members", "a b"])?.assert(1, &["--members is no label selector"]);
    import(&project.path().join("cmd"), &[])?.assert(1, &["has no go.mod"]);
    import(project.path(), &["--main", "api"])?.assert(1, &["no function in api has", "NewManager"]);
    assert_eq!(changes(project.path())?, "");

    // A kustomization that cannot be read must not pass for one without roles or patches.
    for file in ["config/default/kustomization.yaml", "config/rbac/kustomization.yaml"] {
        let path = project.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, "resources: ["))?;
        import(project.path(), &[])?.assert(1, &["cannot read", file]);
        fs::write(&path, "")?;
    }
    fs::write(project.path().join("config/rbac/role.yaml"), "rules: [")?;
    import(project.path(), &[])?.assert(1, &["cannot read", "config/rbac/role.yaml"]);
    let go_mod = project.path().join("go.mod");
    fs::write(
        &go_mod,
        fs::read_to_string(&go_mod)?.replace("controller-runtime v0.25.3", "controller-runtime v0.14.6"),
    )?;
    import(project.path(), &[])?.assert(1, &["controller-runtime v0.14.6", "v0.15 to v0.25"]);
    assert!(!changes(project.path())?.contains("Only in ./cmd"));
    Ok(())
}
