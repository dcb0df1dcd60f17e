//! A BundleDeployment: its state, and how its problems are worded.

use std::ops::Deref;

use oarlock_sdk::prelude::*;
use serde::Deserialize;

pub const TYPE: Type = crate::fleet("BundleDeployment", "bundledeployments");

pub const FIELDS: [&str; 13] = [
    "metadata.deletionTimestamp",
    r"metadata.labels.fleet\.cattle\.io/bundle-namespace",
    r"metadata.labels.fleet\.cattle\.io/fleet-helm-name",
    r"metadata.labels.fleet\.cattle\.io/repo-name",
    "spec.deploymentID",
    "spec.stagedDeploymentID",
    "status.appliedDeploymentID",
    "status.conditions",
    "status.ready",
    "status.nonModified",
    "status.modifiedStatus",
    "status.nonReadyStatus",
    "status.resourceCounts",
];

/// What a deployment's strings are decoded as: `Str` to borrow them from a page, or `String` to keep them.
pub trait Text: Deref<Target = str> + Default {}

impl<T: Deref<Target = str> + Default> Text for T {}

/// The [`FIELDS`] of a deployment. Most are nullable in the CRD, and null means the same as absent.
#[derive(Default, Deserialize)]
#[serde(default, bound = "T: Text + Deserialize<'de>")]
pub struct Deployment<T> {
    pub metadata: Metadata<T>,
    pub spec: Spec<T>,
    pub status: Status<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "T: Text + Deserialize<'de>")]
pub struct Metadata<T> {
    pub name: T,
    pub deletion_timestamp: Option<T>,
    pub labels: Labels<T>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Labels<T> {
    #[serde(rename = "fleet.cattle.io/bundle-namespace")]
    pub bundle_namespace: T,
    #[serde(rename = "fleet.cattle.io/repo-name")]
    pub git_repo: T,
    #[serde(rename = "fleet.cattle.io/fleet-helm-name")]
    pub helm_op: T,
}

#[derive(Clone, Default, Deserialize)]
pub struct Spec<T> {
    #[serde(rename = "deploymentID")]
    wanted_id: Option<T>,
    #[serde(rename = "stagedDeploymentID")]
    staged_id: Option<T>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "T: Text + Deserialize<'de>")]
pub struct Status<T> {
    #[serde(rename = "appliedDeploymentID")]
    applied_id: Option<T>,
    conditions: Option<Vec<Condition<T>>>,
    ready: bool,
    non_modified: bool,
    pub modified_status: Option<Vec<Value>>,
    pub non_ready_status: Option<Vec<Value>>,
    pub resource_counts: crate::rollup::ResourceCounts,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Condition<T> {
    r#type: T,
    status: T,
    message: T,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Ready,
    NotReady,
    OutOfSync,
    Modified,
    WaitApplied,
    ErrApplied,
}

impl State {
    /// The state's name, and that of its counter in the summary.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Ready => ("Ready", "ready"),
            Self::NotReady => ("NotReady", "notReady"),
            Self::OutOfSync => ("OutOfSync", "outOfSync"),
            Self::Modified => ("Modified", "modified"),
            Self::WaitApplied => ("WaitApplied", "waitApplied"),
            Self::ErrApplied => ("ErrApplied", "errApplied"),
        }
    }
}

fn text(field: &Option<impl Text>) -> &str {
    field.as_deref().unwrap_or_default()
}

fn is_applied(deployment: &Deployment<impl Text>) -> bool {
    text(&deployment.status.applied_id) == text(&deployment.spec.wanted_id)
}

fn condition<'a, T: Text>(deployment: &'a Deployment<T>, kind: &str) -> Option<&'a Condition<T>> {
    deployment.status.conditions.iter().flatten().find(|condition| &*condition.r#type == kind)
}

pub fn state(deployment: &Deployment<impl Text>) -> State {
    let Deployment { spec, status, .. } = deployment;
    if !is_applied(deployment) {
        let has_failed = condition(deployment, "Deployed").is_some_and(|condition| &*condition.status == "False");
        if has_failed { State::ErrApplied } else { State::WaitApplied }
    } else if !status.ready {
        State::NotReady
    } else if text(&spec.wanted_id) != text(&spec.staged_id) {
        State::OutOfSync
    } else if !status.non_modified {
        State::Modified
    } else {
        State::Ready
    }
}

pub fn message(deployment: &Deployment<impl Text>) -> &str {
    let kinds = ["Deployed", "Installed", "Monitored"]
        .into_iter()
        .filter(|&kind| kind != "Installed" || is_applied(deployment));
    let mut messages = kinds.filter_map(|kind| condition(deployment, kind)).map(|condition| &*condition.message);
    messages.find(|message| !message.is_empty()).unwrap_or_default()
}

pub fn describe_modified(item: &Value) -> String {
    let suffix = match ["missing", "exist", "delete"].map(|flag| item[flag] == true) {
        [true, true, _] => "is not owned by us".into(),
        [true, _, _] => "missing".into(),
        [_, _, true] => "extra".into(),
        _ => format!("modified {}", item["patch"].as_str().unwrap_or_default()),
    };
    format!("{} {suffix}", identify(item))
}

/// Fleet leaves out the opening bracket of `[error]`.
pub fn describe_non_ready(item: &Value, is_fleet_compatible: bool) -> String {
    let summary = &item["summary"];
    let flags = match ["transitioning", "error"].map(|flag| summary[flag] == true) {
        [true, true] => "[progressing,error]",
        [true, false] => "[progressing]",
        [false, true] if is_fleet_compatible => "error]",
        [false, true] => "[error]",
        [false, false] => return format!("{} {}", identify(item), summary["state"].as_str().unwrap_or_default()),
    };
    let messages: Vec<&str> = summary["message"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let separator = if messages.is_empty() { "" } else { " " };
    format!("{} {flags}{separator}{}", identify(item), messages.join(", "))
}

/// Fleet takes the API version up to its first slash for the group, so core kinds get `.v1`.
fn identify(item: &Value) -> String {
    let [kind, api_version, namespace, name] =
        ["kind", "apiVersion", "namespace", "name"].map(|field| item[field].as_str().unwrap_or_default());
    let group = api_version.split('/').next().unwrap_or_default();
    let (dot, slash) = (if group.is_empty() { "" } else { "." }, if namespace.is_empty() { "" } else { "/" });
    format!("{}{dot}{group} {namespace}{slash}{name}", kind.to_lowercase())
}
