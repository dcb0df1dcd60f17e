//! Which values the chart takes and refuses, on both Helms, and that its schema agrees with the host.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::charts::Helm;
use crate::support::commands::Printed;
use crate::support::*;

fn render(helm: Helm, chart: &Path, values: &str) -> Result<Printed> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, values)?;
    Printed::of(
        Command::new(helm.program())
            .args(["template", "oarlock", "--namespace", SYSTEM, "--values"])
            .arg(file.path())
            .arg(chart),
    )
}

fn chart() -> std::path::PathBuf {
    repository().join("deploy/chart")
}

/// What the host says of a configuration.
fn verdict(config: &str) -> Result<Printed> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, config)?;
    Printed::of(oarlock().arg("rbac").arg("--config").arg(file.path()))
}

#[test]
fn the_released_values_render_what_they_did_also_without_todays_defaults() -> Result<()> {
    let released = fs::read_to_string(repository().join("tests/chart-values-0.1.0.yaml"))?;
    // `helm upgrade --reuse-values` takes the earlier chart's defaults in place of the new one's.
    let reused = tempfile::tempdir()?;
    oarlock_localfleet::run(Command::new("cp").arg("-r").arg(chart().join(".")).arg(reused.path()), "")?;
    fs::write(reused.path().join("values.yaml"), &released)?;
    for helm in [Helm::Three, Helm::Four] {
        let defaults = render(helm, &chart(), "")?;
        let kinds = Vec::from_iter(defaults.text.lines().filter_map(|line| line.strip_prefix("kind: "))).join(" ");
        assert_eq!(
            kinds,
            "PodDisruptionBudget ServiceAccount ConfigMap ClusterRole ClusterRoleBinding Role RoleBinding Service Deployment"
        );
        assert_eq!(
            [render(helm, &chart(), &released)?.text, render(helm, reused.path(), "")?.text],
            [&*defaults.text; 2]
        );
    }
    Ok(())
}

#[test]
fn the_chart_refuses_the_configurations_that_the_host_refuses_and_no_others() -> Result<()> {
    let tenant = "clusters: {hub: true}, namespaces: [a], rules: [], impersonate: a";
    let good = [
        "{limits: {cpu: 1m30s, memory: 1.5Gi, hostCalls: 1000000, writes: '5', wallTime: 2 minutes}, history: 0}"
            .to_owned(),
        "{plugins: {a: null, b: {settings: {any: [1]}, rules: null, namespaces: [123], paused: yes}}, helm: null}"
            .into(),
        "{endpoints: {a: {url: 'https://example.com/a', headers: {A: b, B: {secretRef: {name: a, key: b}}}}}}".into(),
        "{ociRegistries: [{prefix: 'example.com:5000', allowUnsigned: true, allowedHosts: ['*.example.com']}]}".into(),
        format!(
            "{{tenants: {{a: {{pluginNamespace: a, images: [example.com/a/], limits: {{watches: 1}}, {tenant}}}}}}}"
        ),
    ];
    let bad = [
        "{limts: {}}".to_owned(),
        "{limits: {cpu: 2}}".into(),
        "{limits: {memory: 64MB}}".into(),
        "{limits: {watches: 1}}".into(),
        "{requestTimeout: 1d}".into(),
        "{workers: {total: 0}}".into(),
        "{plugins: {A: {}}}".into(),
        "{plugins: {a: {limits: {fileSize: 1Mi}}}}".into(),
        "{plugins: {a: {endpoints: [none]}}}".into(),
        "{plugins: {a: {rules: [{apiGroups: [''], resources: [pods], verbs: [read]}]}}}".into(),
        "{endpoints: {a: {url: example.com}}}".into(),
        "{ociRegistries: [{prefix: 'https://example.com'}]}".into(),
        "{ociRegistries: [{prefix: example.com, publicKeys: [missing.pub]}]}".into(),
        format!("{{tenants: {{a: {{{tenant}}}}}}}"),
        format!("{{tenants: {{a: {{pluginNamespace: {SYSTEM}, {tenant}}}}}}}"),
        format!("{{tenants: {{a: {{pluginNamespace: a, {tenant}}}, b: {{pluginNamespace: a, {tenant}}}}}}}"),
    ];
    for (config, code) in good.iter().map(|config| (config, 0)).chain(bad.iter().map(|config| (config, 1))) {
        let rendered = [Helm::Three, Helm::Four].map(|helm| render(helm, &chart(), &format!("config: {config}")));
        for printed in rendered.into_iter().chain([verdict(config)]) {
            let printed = printed?;
            assert_eq!(printed.code, code, "{config}: {:.500}", printed.text);
        }
    }
    render(Helm::Four, &chart(), "replicaCount: 1")?.assert(1, &["replicaCount"]);
    render(Helm::Four, &chart(), "webhooks: {enable: true}")?.assert(1, &["enable"]);
    render(Helm::Four, &chart(), "explain: {enabled: true}")?.assert(1, &["needs explain.certificateSecret"]);
    Ok(())
}

/// Puts an unknown key into each object of the schema, and compares the keys that the host then lists.
fn compare_keys(
    definitions: &Value,
    schema: &Value,
    place: &dyn Fn(Value) -> Value,
    compared: &mut usize,
) -> Result<()> {
    if let Some(name) = schema["$ref"].as_str() {
        return compare_keys(definitions, &definitions[name.rsplit('/').next().unwrap()], place, compared);
    }
    if let Some(properties) = schema["properties"].as_object().filter(|_| schema["additionalProperties"] == false) {
        let config = place(json!({"unknown": 1}));
        let said = verdict(&config.to_string())?.text;
        let listed = said
            .split_once("expected")
            .with_context(|| format!("{config}: {said}"))?
            .1
            .split(" at line")
            .next()
            .unwrap();
        let words = listed.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "one", "of", "or"].contains(word));
        assert_eq!(BTreeSet::from_iter(words), properties.keys().map(String::as_str).collect(), "{config}");
        *compared += 1;
        for (name, property) in properties {
            compare_keys(definitions, property, &|value| place(json!({name: value})), compared)?;
        }
    }
    let inner: [(&Value, &dyn Fn(Value) -> Value); 3] = [
        (&schema["allOf"][0], place),
        (&schema["items"], &|value| place(json!([value]))),
        (&schema["additionalProperties"], &|value| place(json!({"a": value}))),
    ];
    inner
        .into_iter()
        .filter(|(schema, _)| schema.is_object())
        .try_for_each(|(schema, place)| compare_keys(definitions, schema, place, compared))
}

#[test]
fn the_schema_has_exactly_the_keys_of_the_hosts_configuration() -> Result<()> {
    let schema: Value = serde_json::from_slice(&fs::read(chart().join("values.schema.json"))?)?;
    let mut compared = 0;
    compare_keys(&schema["definitions"], &schema["properties"]["config"], &|config| config, &mut compared)?;
    assert!(compared >= 20, "{compared}");
    Ok(())
}
