//! Checking what a write says before anything is sent.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::Method;
use oarlock_common::{Error, Quota, Reservation, Result, Size, json};
use oarlock_kube::api::json::{is_same_value, merge_changes_nothing};
use oarlock_kube::api::{Object, RequestPath, Resource, parse_value, to_apply_body, tree_size};
use oarlock_kube::clusters::ApiRequest;
use oarlock_sandbox::{PatchType, Verb, WriteOptions};
use serde_json::{Value, json};

use crate::config::check_field_manager;

/// The API server's own limit.
const MAX_BODY: Size = Size::mebibytes(3);
/// The letters that the API server adds to a `generateName`, how many it adds, and how much of the prefix it keeps.
const NAME_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const MAX_PREFIX_BYTES: usize = 58;

/// A plugin's write, parsed and checked.
#[derive(Clone)]
pub struct Write {
    pub verb: Verb,
    pub name: String,
    pub options: WriteOptions,
    /// The name was made up here, so a clash is no error of the plugin's.
    pub has_generated_name: bool,
    /// Parsed and encoded again, so that the server reads exactly what was checked.
    body: Value,
}

impl Write {
    /// The memory that a write takes with this body: its tree, one copy of that, and the text that is sent. It is zero
    /// if the quota does not count.
    pub fn memory_for(body: &[u8], quota: &Quota) -> usize {
        if quota.is_counted() { 2 * tree_size(body) } else { 0 }
    }

    /// Checks a body's size, and reserves its memory.
    pub fn reserve(body: &[u8], quota: &Quota) -> Result<Reservation> {
        if body.len() > MAX_BODY.0 {
            return Err(Error::invalid(format!("the body is larger than the {MAX_BODY} that Kubernetes accepts")));
        }
        quota.reserve(Self::memory_for(body, quota))
    }

    /// Parses and checks a write. Call [`reserve`](Self::reserve) first.
    pub fn parse(verb: Verb, namespace: &str, name: String, body: &[u8], options: WriteOptions) -> Result<Self> {
        check_options(verb, &options)?;

        let body = match verb {
            Verb::Delete => json!({
                "preconditions": {"uid": options.uid, "resourceVersion": options.resource_version},
                "propagationPolicy": options.propagation_policy,
                "gracePeriodSeconds": options.grace_period_seconds,
            }),
            _ => parse_value(body).map_err(|error| Error::invalid(format!("the body is not JSON: {error}")))?,
        };
        let mut write = Self { verb, name, options, body, has_generated_name: false };
        if verb == Verb::Create {
            write.name = write.meta("name").into();
            write.has_generated_name = write.name.is_empty() && !write.meta("generateName").is_empty();
            write.generate_name();
        }
        write.check_body(namespace)?;
        Ok(if write.options.dry_run { write.into_dry_run() } else { write })
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    /// Whether the server only checks it: a dry run, or a review such as SubjectAccessReview, which has no name.
    pub fn stores_nothing(&self) -> bool {
        self.options.dry_run || self.name.is_empty()
    }

    /// Whether its body and response are the object. Subresources other than `status` have a kind of their own.
    pub fn is_of_the_object(&self) -> bool {
        matches!(self.options.subresource.as_str(), "" | "status")
    }

    pub fn into_dry_run(mut self) -> Self {
        self.options.dry_run = true;
        if self.verb == Verb::Delete {
            // The server ignores the query of a delete that has a body.
            self.body["dryRun"] = json!(["All"]);
        }
        self
    }

    /// The host picks the name that the server would, so that a create with an unknown outcome can be looked up.
    pub fn generate_name(&mut self) {
        if !self.has_generated_name {
            return;
        }
        let prefix = self.meta("generateName");
        let mut name = prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)].to_owned();
        for _ in 0..SUFFIX_LENGTH {
            let letter = NAME_LETTERS[fastrand::usize(..NAME_LETTERS.len())];
            name.push(char::from(letter));
        }
        self.body["metadata"]["name"] = name.as_str().into();
        self.name = name;
    }

    /// Makes the write fail unless the object with this UID still exists.
    pub fn require_uid(&mut self, uid: &str) {
        json_patch::merge(&mut self.body, &json!({"metadata": {"uid": uid}}));
    }

    fn check_body(&self, namespace: &str) -> Result<()> {
        let is_json_patch = self.options.patch_type == Some(PatchType::Json);
        let has_right_shape = if is_json_patch { self.body.is_array() } else { self.body.is_object() };
        if !has_right_shape {
            return Err(Error::invalid("the body must be a JSON object or, for a JSON patch, an array"));
        }
        for (field, expected) in [("namespace", namespace), ("name", &self.name)] {
            if !self.meta(field).is_empty() && self.meta(field) != expected {
                return Err(Error::invalid(format!("metadata.{field} in the body differs from the call's")));
            }
        }
        // Writing managedFields, or all of the metadata, would let a plugin pose as another field manager.
        // The server skips whatever comes before a path's first slash.
        let is_managed =
            |path: &str| !path.starts_with('/') || path == "/metadata" || path.starts_with("/metadata/managedFields");
        let changes_managed = |operation: &Value| {
            let moved_from = operation.get("from").filter(|_| operation["op"] == "move");
            [&operation["path"]].into_iter().chain(moved_from).filter_map(Value::as_str).any(is_managed)
        };
        // A strategic merge patch names the field after a directive, as in `$deleteFromPrimitiveList/managedFields`.
        let mut metadata = self.body["metadata"].as_object().into_iter().flatten();
        if metadata.any(|(name, _)| name.rsplit('/').next() == Some("managedFields"))
            || self.operations().any(changes_managed)
        {
            return Err(Error::invalid("a write may not set metadata.managedFields: leave that to the server"));
        }
        Ok(())
    }

    /// The RBAC verbs that the write needs.
    pub fn verbs(&self) -> &'static [&'static str] {
        // The server creates nothing from a body with a UID.
        let may_create = self.options.subresource.is_empty() && self.meta("uid").is_empty();
        match self.verb {
            Verb::Create => &["create"],
            Verb::Update if may_create => &["update", "create"],
            Verb::Update => &["update"],
            Verb::Patch => &["patch"],
            Verb::Apply if may_create => &["patch", "create", "get"],
            Verb::Apply => &["patch", "get"],
            Verb::Delete => &["delete"],
        }
    }

    pub fn request(&self, resource: &Resource, namespace: &str) -> Result<ApiRequest> {
        let route = match self.verb {
            Verb::Create if self.options.subresource.is_empty() => RequestPath::collection(resource, namespace)?,
            _ => RequestPath::object(resource, namespace, &self.name, &self.options.subresource)?,
        };
        let route = route.with("dryRun", if self.options.dry_run { "All" } else { "" });
        let route = route.with("force", if self.options.force == Some(true) { "true" } else { "" });
        let route = route.with("fieldValidation", self.options.field_validation.as_deref().unwrap_or_default());
        let (method, content_type) = match (self.verb, self.options.patch_type) {
            (Verb::Create, _) => (Method::POST, "application/json"),
            (Verb::Update, _) => (Method::PUT, "application/json"),
            (Verb::Delete, _) => (Method::DELETE, "application/json"),
            (Verb::Apply, _) => (Method::PATCH, ApiRequest::APPLY_PATCH),
            (Verb::Patch, None | Some(PatchType::Merge)) => (Method::PATCH, ApiRequest::MERGE_PATCH),
            (Verb::Patch, Some(PatchType::Json)) => (Method::PATCH, ApiRequest::JSON_PATCH),
            (Verb::Patch, Some(PatchType::Strategic)) => (Method::PATCH, "application/strategic-merge-patch+json"),
        };
        let body = match self.verb {
            Verb::Apply => to_apply_body(&self.body).into_bytes(),
            _ => json::encode(&self.body),
        };
        Ok(ApiRequest { content_type, ..ApiRequest::new(method, route, body) })
    }

    /// The version on which the write is conditional.
    pub fn precondition(&self) -> Option<u64> {
        let guard = self.operations().find(|operation| operation["path"] == "/metadata/resourceVersion");
        let guarded_version = guard.and_then(|guard| guard["value"].as_str());
        let version = guarded_version.unwrap_or(self.meta("resourceVersion"));
        version.parse().ok().filter(|&version| version > 0)
    }

    /// Whether `current` already holds everything that an update or a merge patch says. False for any other write.
    pub fn is_contained_in(&self, current: &Object) -> bool {
        match (self.verb, self.options.patch_type) {
            (Verb::Update, _) => is_same_value(&current.json(), &self.body),
            (Verb::Patch, None | Some(PatchType::Merge)) => merge_changes_nothing(&current.json(), &self.body),
            _ => false,
        }
    }

    /// Roughly what the server would make of an object: no defaults, no merged lists, and no JSON patch.
    pub fn guess_result(&self, before: Option<Value>) -> Option<Value> {
        match self.verb {
            Verb::Delete => None,
            Verb::Create | Verb::Update => Some(self.body.clone()),
            _ if self.body.is_array() => before,
            Verb::Patch | Verb::Apply => {
                let mut after = before.unwrap_or_default();
                json_patch::merge(&mut after, &self.body);
                Some(after)
            }
        }
    }

    /// Equal for two writes that say the same about different versions of an object.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        if self.verb == Verb::Delete {
            // Its body holds only preconditions and options.
            return hasher.finish();
        }
        for field in self.body.as_object().into_iter().flatten() {
            if field.0 != "metadata" {
                field.hash(&mut hasher);
            }
        }
        for field in self.body["metadata"].as_object().into_iter().flatten() {
            if !matches!(field.0.as_str(), "resourceVersion" | "generation") {
                field.hash(&mut hasher);
            }
        }
        for operation in self.operations().filter(|operation| operation["op"] != "test") {
            operation.hash(&mut hasher);
        }
        hasher.finish()
    }

    fn meta(&self, field: &str) -> &str {
        self.body["metadata"][field].as_str().unwrap_or_default()
    }

    fn operations(&self) -> impl Iterator<Item = &Value> {
        self.body.as_array().into_iter().flatten()
    }
}

/// Refuses an option that belongs to another verb.
fn check_options(verb: Verb, options: &WriteOptions) -> Result<()> {
    options
        .field_manager
        .as_deref()
        .map(check_field_manager)
        .transpose()
        .map_err(|error| Error::invalid(error.to_string()))?;
    if !matches!(options.field_validation.as_deref(), None | Some("Ignore" | "Warn" | "Strict")) {
        return Err(Error::invalid("the option `fieldValidation` must be Ignore, Warn or Strict"));
    }
    let verb_options = [
        ("force", Verb::Apply, options.force.is_some()),
        ("type", Verb::Patch, options.patch_type.is_some()),
        ("uid", Verb::Delete, options.uid.is_some()),
        ("resourceVersion", Verb::Delete, options.resource_version.is_some()),
        ("propagationPolicy", Verb::Delete, options.propagation_policy.is_some()),
        ("gracePeriodSeconds", Verb::Delete, options.grace_period_seconds.is_some()),
    ];
    for (option, its_verb, is_set) in verb_options {
        if is_set && verb != its_verb {
            return Err(Error::invalid(format!("the option `{option}` does not apply to {verb}")));
        }
    }
    Ok(())
}
