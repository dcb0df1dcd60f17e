//! Each example passes its own fixtures.

use crate::support::commands::Printed;
use crate::support::*;

fn passes(name: &str) -> Result<()> {
    let (folder, plugin) = (format!("examples/{name}"), format!("--plugin=target/plugins/{name}.wasm"));
    Printed::of(oarlock().current_dir(repository()).args(["test", &folder, &plugin, "--timeout=75"]))?
        .assert(0, &["ok "]);
    Ok(())
}

#[test]
fn namespace_baseline() -> Result<()> {
    passes("namespace-baseline")
}

#[test]
fn secret_fanout() -> Result<()> {
    passes("secret-fanout")
}

#[test]
fn image_policy() -> Result<()> {
    passes("image-policy")
}
