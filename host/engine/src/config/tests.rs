//! Tests of parsing and checking the configuration file.

use std::path::Path;

use oarlock_common::Size;
use serde_json::{Value, json};

use super::*;

const TENANT: &str = r#"
tenants:
  team-a:
    directory: tenants/team-a            # relative to this file
    clusters: {hub: true, members: {matchLabels: {env: staging}}}
    namespaces: [team-a]
    rules:                               # as in an RBAC Role
      - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch]}
    impersonate: system:serviceaccount:team-a:plugins
    limits: {memory: 64Mi, cpu: 500ms, writesPerSecond: 20}
"#;

fn parse(text: &str) -> Result<Config, String> {
    let file = ConfigFile {
        path: None,
        own_namespaces: ["system".into()].into(),
        own_paths: vec![("--plugins", "/etc/o/plugins".into())],
        state: Some("/etc/o/state/v1".into()),
    };
    file.parse(text.as_bytes(), Path::new("/etc/o"))
        .map(Option::unwrap_or_default)
        .map_err(|error| format!("{error:#}"))
}

#[test]
fn reads_a_tenant() {
    let tenant = &parse(TENANT).unwrap().tenants["team-a"];
    assert_eq!(tenant.directory.as_deref(), Some(Path::new("/etc/o/tenants/team-a")));
    assert_eq!(tenant.clusters.0.members.as_ref().unwrap().as_str(), "env in (staging)");
    let limits = Limits::TENANT.with(&tenant.limits);
    assert_eq!((limits.memory, limits.cpu.0.as_millis(), limits.files), (Size(64 << 20), 500, Limits::TENANT.files));
}

#[test]
fn files_as_people_save_them_give_the_same_configuration() {
    let expected = parse(TENANT).unwrap();
    let json = serde_saphyr::from_str::<Value>(TENANT).unwrap().to_string();
    for variant in [TENANT.replace('\n', "\r\n"), format!("\u{feff}{TENANT}"), format!("---{TENANT}...\n"), json] {
        assert_eq!(parse(&variant).as_ref(), Ok(&expected), "{variant}");
    }
    for empty in ["", "# nothing yet\n", "---\n", "plugins:\ntenants:\nlimits:\n"] {
        assert_eq!(parse(empty), Ok(Config::default()), "{empty}");
    }
}

#[test]
fn mistakes_are_named() {
    for (right, wrong, expected) in [
        ("namespaces:", "namespace:", "line 6"),
        ("matchLabels", "matchLabel", "matchLabel"),
        ("64Mi", "64MB", "a size such as"),
        ("500ms", "500", "a time up to"),
        ("patch]", "pach]", "pach"),
        ("[team-a]", "[system]", "system namespace"),
        ("env: staging", "env: 'a,b'", "not a label"),
        ("tenants/team-a ", "state ", "holds --state-dir"),
        ("tenants/team-a ", "state/v1/plugins ", "is inside --state-dir"),
        ("tenants/team-a ", "plugins ", "holds --plugins"),
        ("    impersonate:", "    # impersonate:", "impersonate"),
        ("tenants:", "limits: {watches: 1}\ntenants:", "only to tenants"),
        ("tenants:", "workers: {hub: 0}\ntenants:", "from 1 to"),
        ("    limits:", "    namespaces: [b]\n    limits:", "duplicate"),
    ] {
        let error = parse(&TENANT.replace(right, wrong)).unwrap_err();
        assert!(error.contains(expected), "{wrong}: {error}");
    }
}

#[test]
fn an_emptied_narrowing_allows_nothing() {
    let plugin = &parse("plugins:\n  a:\n    namespaces:\n    rules:\n").unwrap().plugins["a"];
    assert_eq!((&plugin.namespaces, &plugin.rules, &plugin.clusters), (&Some(vec![]), &Some(vec![]), &None));
}

#[test]
fn a_key_with_nothing_under_it_is_empty() {
    let config = parse("plugins:\n  a:\n  b:\n    paused:\n    admission:\nhelm:\n  charts:\n---\n").unwrap();
    assert_eq!(Vec::from_iter(config.plugins.into_values()), [PluginConfig::default(), PluginConfig::default()]);
    let config = parse(&format!("{TENANT}    plugins:\n      a:\n")).unwrap();
    assert_eq!(config.tenants["team-a"].plugins["a"], TenantPlugin::default());
}

#[test]
fn a_number_may_be_written_as_helm_writes_it() {
    let with = |number: &str| {
        parse(&format!(
            "limits: {{hostCalls: {number}, logBytes: {number}}}\nhelm: {{jobs: {number}}}\nhistory: {number}"
        ))
    };
    let expected = with("1000000").unwrap();
    assert_eq!((Limits::OPERATOR.with(&expected.limits).host_calls, expected.history), (1_000_000, Size(1_000_000)));
    for number in ["1e+06", "1.0e6", "'1e+06'", "'1000000'", "1_000_000", "0xF4240"] {
        assert_eq!(with(number).as_ref(), Ok(&expected), "{number}");
    }
    for number in ["1.5", "-1", "1e+30", "many"] {
        let error = parse(&format!("workers: {{hub: {number}}}")).unwrap_err();
        assert!(error.contains("a whole number"), "{number}: {error}");
    }
}

#[test]
fn a_size_may_be_a_tebibyte() {
    assert_eq!(parse("history: 1Ti"), parse("history: 1024Gi"));
    assert_eq!(parse("history: 1Ti").unwrap().history, Size(1 << 40));
}

#[test]
fn settings_read_the_same_from_the_file_and_from_a_text_of_their_own() {
    let text = "{mode: 0755, large: [1e+06], whole: 1.0, huge: 1e+30, switch: yes, quoted: '0755'}";
    let expected =
        json!({"mode": 493, "large": [1_000_000], "whole": 1.0, "huge": 1e30, "switch": true, "quoted": "0755"});
    let config = parse(&format!("plugins: {{a: {{settings: {text}}}}}")).unwrap();
    assert_eq!(json!(config.plugins["a"].settings), expected);
    assert_eq!(json!(read_settings(text).unwrap()), expected);
}

#[test]
fn errors_are_in_the_authors_words() {
    for (text, expected) in [
        ("limits: {cpu: 2}", "not cores"),
        ("limits: {cpu: 0.5}", "not cores"),
        ("limits: {cpu: 2000m}", "not cores"),
        ("limits: {memory: 500m}", "a size such as 64Mi"),
        ("plugins: [a]", "expected keys with values at line 1"),
        ("plugins: {a: {namespaces: web}}", "expected a list"),
        ("plugins: {a: {paused: maybe}}", "expected true or false"),
        ("history: 1Mi\nhistory: 2Mi", "duplicate mapping key `history`"),
        ("admission: {exemptNamespaces: [kube-*]}", "admission.exemptNamespaces"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_value_that_is_probably_in_the_wrong_unit_keeps_its_meaning_and_gets_a_warning() {
    let millicores = TENANT.replace("500ms", "500m");
    assert_eq!(Limits::TENANT.with(&parse(&millicores).unwrap().tenants["team-a"].limits).cpu.0.as_secs(), 30_000);
    for (text, key, remedy) in [
        (millicores.as_str(), "tenants.team-a.limits.cpu", "write 500ms"),
        ("limits: {cpu: 100m, wallTime: 2h}", "limits.cpu", "write 100ms"),
        ("plugins: {a: {limits: {cpu: 5m}}}", "plugins.a.limits.cpu", "or 300s"),
        ("limits: {memory: 512}", "limits.memory", "512Mi"),
        ("history: 100", "history", "100Mi"),
    ] {
        let warnings = parse(text).unwrap().warnings();
        assert!(warnings.len() == 1 && warnings[0].starts_with(key) && warnings[0].contains(remedy), "{warnings:?}");
    }
    for text in [TENANT, "limits: {cpu: 2m, wallTime: 5m}", "limits: {cpu: 600s, memory: 1G}", "history: 0"] {
        assert_eq!(parse(text).unwrap().warnings(), [] as [String; 0], "{text}");
    }
}

#[test]
fn mistakes_in_endpoints_and_field_managers_are_named() {
    const GOOD: &str = "endpoints: {dns: {url: 'https://a.test/z/', methods: [get], headers: {A: b}}}\nplugins: {p: {endpoints: [dns]}}";
    assert_eq!(parse(GOOD).unwrap().endpoints["dns"].describe(), "https://a.test/z/ for GET");
    for (right, wrong, expected) in [
        ("https://a.test", "a.test", "does not start with https://"),
        ("https://", "https://ann:pw@", "has a login"),
        ("/z/", "/z/?a", "remove its query"),
        ("[get]", "[TRACE]", "cannot be in `methods`"),
        ("A: b", "Host: b", "headers.Host: the host writes this header itself"),
        ("A: b", "A: {secretRef: {name: a}}", "secretRef: {name: NAME, key: KEY}"),
        ("methods: [get]", "caFile: none.pem", "cannot read the caFile /etc/o/none.pem"),
        ("[dns]", "[dsn]", "plugins.p.endpoints names \"dsn\""),
        ("endpoints: [dns]", "fieldManager: ''", "must have 1 to 128"),
    ] {
        let error = parse(&GOOD.replace(right, wrong)).unwrap_err();
        assert!(error.contains(expected), "{wrong}: {error}");
    }
}
