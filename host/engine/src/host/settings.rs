//! Reads plugins' settings from the ConfigMap of `--settings-name`.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use oarlock_common::{Error, Result, json};
use oarlock_kube::api::ObjectName;
use oarlock_kube::cache::Watch;

use crate::config::{LivePolicy, StoredSettings, read_settings};

/// Copies the ConfigMap's settings into the policy each time that it changes.
///
/// While the ConfigMap cannot be read, and after a bad edit of a key, the previous settings stay.
pub async fn follow(watch: Arc<Watch>, name: ObjectName, policy: LivePolicy) {
    let mut changes = watch.changes();
    let mut texts = BTreeMap::new();
    let mut settings = StoredSettings::new();
    loop {
        let found = {
            let contents = watch.read();
            contents
                .check_synced()
                .map(|_| contents.get(&name).and_then(|object| object.decode::<ConfigMap>().ok()?.data))
        };
        if let Ok(data) = found {
            let old_texts = std::mem::replace(&mut texts, data.unwrap_or_default());
            settings.retain(|key, _| texts.contains_key(key));
            let place = |key: &str| format!("ConfigMap {name}, key {key}");
            for key in old_texts.keys().filter(|key| !texts.contains_key(*key)) {
                policy.set_refusal(place(key), None);
            }
            for (key, text) in texts.iter().filter(|(key, text)| old_texts.get(*key) != Some(text)) {
                let parsed = parse(&name, key, text)
                    .inspect_err(|error| tracing::error!(error = error.message, "settings refused"));
                policy.set_refusal(place(key), parsed.as_ref().err().map(ToString::to_string));
                if parsed.is_ok() || settings.get(key).is_none_or(Result::is_err) {
                    settings.insert(key.clone(), parsed);
                }
            }
            policy.set_settings(settings.clone());
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

/// Converts one key's YAML object to JSON. An empty text is an empty object.
fn parse(name: &ObjectName, key: &str, text: &str) -> Result<Vec<u8>> {
    let settings = read_settings(text).map_err(|error| {
        Error::invalid(format!("the key {key} of the ConfigMap {name} must hold a YAML object: {error:#}"))
    })?;
    Ok(json::encode(&settings))
}
