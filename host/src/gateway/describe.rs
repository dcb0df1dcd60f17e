//! Calls in words.

use std::fmt;

use super::{Call, Collection, HelmAction, Level};
use crate::api::ObjectName;
use crate::clusters::display_name;
use crate::helm::Release;

fn object(at: &Collection, name: &str) -> String {
    format!("{} {} on {}", at.kind(), ObjectName::new(&at.namespace, name), display_name(&at.cluster))
}

/// The options that say what a call is about.
fn qualifiers(options: &[u8]) -> String {
    let options: serde_json::Value = serde_json::from_slice(options).unwrap_or_default();
    let texts = ["subresource", "labelSelector", "fieldSelector"].into_iter().filter_map(|name| options[name].as_str());
    let flags = ["live", "dryRun"].into_iter().filter(|name| options[name] == true);
    let all: Vec<&str> = texts.chain(flags).filter(|text| !text.is_empty()).collect();
    if all.is_empty() { String::new() } else { format!(" ({})", all.join(", ")) }
}

impl Call {
    /// A create has its name in the body.
    pub fn written_name(name: &str, body: &[u8]) -> String {
        if !name.is_empty() {
            return name.into();
        }
        let body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        ["name", "generateName"].iter().find_map(|field| body["metadata"][field].as_str()).unwrap_or_default().into()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Get { at, name, options } => write!(f, "get {}{}", object(at, name), qualifiers(options)),
            Self::List { at, options, .. } => {
                let inside = if at.namespace.is_empty() { "" } else { " in " };
                write!(
                    f,
                    "list {}{inside}{} on {}{}",
                    at.kind(),
                    at.namespace,
                    display_name(&at.cluster),
                    qualifiers(options)
                )
            }
            Self::NextPage { .. } => f.write_str("read a page of a list"),
            Self::Write { verb, at, name, body, options } => {
                write!(f, "{} {}{}", verb.name(), object(at, &Self::written_name(name, body)), qualifiers(options))
            }
            Self::Emit { at, name, .. } => write!(f, "emit an Event about {}", object(at, name)),
            Self::Members { options } => write!(f, "list the members{}", qualifiers(options)),
            Self::Member { name } => write!(f, "get the member {name}"),
            Self::Register { name, .. } => write!(f, "register the member {name}"),
            Self::Unregister { name } => write!(f, "unregister the member {name}"),
            Self::Helm { action, release: Release { cluster, namespace, name }, .. } => {
                let action = match action {
                    HelmAction::Inspect => "inspect",
                    HelmAction::Install => "install",
                    HelmAction::Uninstall => "uninstall",
                };
                write!(f, "{action} the Helm release {namespace}/{name} on {cluster}")
            }
            Self::Log { level, .. } => f.write_str(match level {
                Level::Debug => "debug",
                Level::Info => "info",
                Level::Warn => "warn",
                Level::Error => "error",
            }),
            Self::Now | Self::Clock { .. } => f.write_str("read the clock"),
            Self::Random { count } => write!(f, "get {count} random bytes"),
            Self::Settings => f.write_str("read the settings"),
            Self::Panic { .. } => f.write_str("panic"),
        }
    }
}
