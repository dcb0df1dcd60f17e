//! A Kubernetes object, kept as compact JSON text.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use oarlock_common::{Error, Reason, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::compression::{Compressor, Text};
use super::json::{self, FieldPath, JsonFields};
use super::object_fields::ObjectFields;
use super::ownership::{OwnedFields, Ownership};
use super::scan::{Cursor, as_text};
use super::spans::Spans;

/// A namespace and a name in one shared allocation. Sorts by namespace, then name.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectName(Arc<str>);

impl ObjectName {
    /// Stands between the namespace and the name. It sorts before every character of a namespace.
    const SEPARATOR: &str = "\0";

    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, Self::SEPARATOR, name].concat().into())
    }

    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// Whether it is in this namespace. The empty namespace stands for all, as in Kubernetes.
    pub fn is_in(&self, namespace: &str) -> bool {
        namespace.is_empty() || self.namespace() == namespace
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once('\0').unwrap_or_default()
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            ("", name) => f.write_str(name),
            (namespace, name) => write!(f, "{namespace}/{name}"),
        }
    }
}

impl fmt::Debug for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A Kubernetes object of any kind, whose fields are read from its JSON text on demand.
///
/// It does not implement `Debug`, so that a Secret cannot slip into a log.
pub struct Object {
    pub name: ObjectName,
    /// The `resourceVersion`, or 0 if the server's is not a number.
    pub version: u64,
    text: Text,
    /// Where the value of `metadata` is in the uncompressed text.
    metadata: Range<u32>,
    ownership: Option<Arc<Ownership>>,
    /// The ID of the projection that last read it, and where its fields are in the uncompressed text.
    pub(super) kept_spans: Mutex<Option<(u64, Spans)>>,
}

impl Object {
    /// The work of visiting an object without reading it, as a number of bytes that take as long to read.
    pub const VISIT_COST: usize = 128;

    /// Parses an object from the server, and drops its `managedFields`.
    ///
    /// `apiVersion` and `kind` are added where they are missing, as in the items of a built-in kind's list. The stored
    /// text always begins with `apiVersion`, `kind` and `metadata`, in that order.
    pub fn parse(text: &str, api_version: &str, kind: &str) -> Result<Self> {
        Self::from_fields(serde_json::from_str(text).map_err(|_| malformed(kind))?, api_version, kind)
    }

    /// As [`parse`](Self::parse), for an object that was split while the JSON around it was parsed.
    pub fn from_fields(split: ObjectFields, api_version: &str, kind: &str) -> Result<Self> {
        let fields = split.others;
        let meta = split.metadata.ok_or_else(|| malformed(kind))?;

        let size: usize = fields.0.iter().chain(&meta.0).map(|(name, value)| name.len() + value.len() + 4).sum();
        let mut out = String::with_capacity(size + api_version.len() + kind.len() + 64);
        out.push('{');
        for (name, default) in [("apiVersion", api_version), ("kind", kind)] {
            json::push_name(&mut out, name);
            match fields.get(name) {
                Some(value) => out.push_str(value),
                None => out.push_str(&serde_json::Value::from(default).to_string()),
            }
        }
        out.push_str(",\"metadata\":");
        let start = out.len();
        out.push('{');
        push_except(&mut out, &meta, &["managedFields"]);
        out.push('}');
        let metadata = u32::try_from(start).and_then(|start| Ok(start..u32::try_from(out.len())?));
        push_except(&mut out, &fields, &["apiVersion", "kind"]);
        out.push('}');

        let field = |name| meta.get(name).and_then(as_text).unwrap_or_default();
        Ok(Self {
            name: ObjectName::new(&field("namespace"), &field("name")),
            version: field("resourceVersion").parse().unwrap_or(0),
            text: Text::Plain(out.as_str().into()),
            metadata: metadata.map_err(|_| malformed(kind))?,
            ownership: meta.get("managedFields").and_then(|managed| Ownership::of(&out, managed)),
            kept_spans: Mutex::default(),
        })
    }

    /// Makes the object smaller, and each read of it a microsecond slower. `watch_bytes` is the size of its watch.
    #[must_use]
    pub fn compressed(mut self, compressor: &mut Compressor, watch_bytes: usize) -> Self {
        compressor.compress(&mut self.text, watch_bytes);
        self
    }

    pub fn json(&self) -> Cow<'_, str> {
        self.text.read()
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// The most memory that it takes, with its name and its place in a collection.
    pub fn footprint(&self) -> usize {
        self.size() + 256
    }

    /// Deserializes the object into a type. The error never quotes the object, which may be a Secret.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.json())
            .map_err(|_| Error::invalid(format!("{} does not have the expected fields", self.name)))
    }

    /// The value of a field as selectors compare it, or `None` if it is missing or null.
    pub fn field(&self, path: &FieldPath) -> Option<Cow<'_, str>> {
        self.text_at(|json| match path.0.split_first() {
            Some((first, rest)) if first == "metadata" => Cursor::new(self.metadata(json)).find(rest),
            _ => Cursor::new(json).find(&path.0),
        })
    }

    pub fn kind(&self) -> Cow<'_, str> {
        // It comes just before the metadata, so the rest of the text need not be read.
        let end = self.metadata.start as usize - ",\"metadata\":".len();
        self.text_at(|json| Some(json[..end].rsplit_once(':')?.1)).unwrap_or_default()
    }

    pub fn uid(&self) -> Cow<'_, str> {
        self.meta("uid").unwrap_or_default()
    }

    pub fn finalizers(&self) -> Vec<String> {
        self.meta("finalizers").and_then(|list| serde_json::from_str(&list).ok()).unwrap_or_default()
    }

    /// Whether one of its owner references has this UID.
    pub fn has_owner(&self, uid: &str) -> bool {
        let references: Vec<serde_json::Value> =
            self.meta("ownerReferences").and_then(|list| serde_json::from_str(&list).ok()).unwrap_or_default();
        references.iter().any(|reference| reference["uid"] == uid)
    }

    pub fn is_deleting(&self) -> bool {
        self.meta("deletionTimestamp").is_some()
    }

    /// A digest of the fields that a plugin's applies own, and of their values. While it stays the same, repeating
    /// the last apply changes nothing. None if the server has recorded no such fields.
    pub fn owned_fields(&self, manager: &str, subresource: &str) -> Option<&OwnedFields> {
        self.ownership.as_ref()?.fields(manager, subresource)
    }

    /// Whether an apply's body is exactly the part of this object that the manager owns, so that it changes nothing.
    pub fn matches_apply(&self, manager: &str, subresource: &str, body: &serde_json::Value) -> bool {
        let api_version = self.text_at(|json| Cursor::new(json).find(&["apiVersion"]));
        body["apiVersion"].as_str() == api_version.as_deref()
            && body["kind"].as_str() == Some(&*self.kind())
            && body["metadata"]["uid"].as_str().is_none_or(|uid| uid == self.uid())
            && Ownership::is_exactly(self.ownership.as_deref(), manager, subresource, body)
    }

    /// Whether both have the same `resourceVersion` and the same JSON.
    pub fn is_same_version(&self, other: &Self) -> bool {
        self.version == other.version && self.json() == other.json()
    }

    fn metadata<'a>(&self, json: &'a str) -> &'a str {
        &json[self.metadata.start as usize..self.metadata.end as usize]
    }

    /// The value of a field directly under `metadata`.
    fn meta(&self, name: &str) -> Option<Cow<'_, str>> {
        self.text_at(|json| Cursor::new(self.metadata(json)).find(&[name]))
    }

    /// Picks a value out of the JSON with `find`, and returns it as text. It is copied if the object is compressed.
    fn text_at(&self, find: impl FnOnce(&str) -> Option<&str>) -> Option<Cow<'_, str>> {
        match self.json() {
            Cow::Borrowed(json) => as_text(find(json)?),
            Cow::Owned(json) => Some(as_text(find(&json)?)?.into_owned().into()),
        }
    }

    #[cfg(test)]
    pub fn from_value(value: &serde_json::Value) -> Arc<Self> {
        Arc::new(Self::parse(&value.to_string(), "v1", "Thing").unwrap())
    }
}

fn malformed(kind: &str) -> Error {
    Error::unavailable(Reason::ServerError, format!("the server sent a malformed {kind}"))
}

/// Appends all fields but the skipped ones to a JSON object under construction.
fn push_except(out: &mut String, fields: &JsonFields, skipped: &[&str]) {
    for (name, value) in fields.0.iter().filter(|(name, _)| !skipped.contains(&&**name)) {
        json::push_name(out, name);
        out.push_str(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn keeps_everything_but_managed_fields() {
        let metadata = json!({"name": "n", "namespace": "ns", "resourceVersion": "7", "uid": "u"});
        let mut sent = json!({"data": {"k\"": "é"}, "metadata": metadata});
        sent["metadata"]["managedFields"] = json!([{"manager": "m"}]);
        let object = Object::from_value(&sent);
        let expected = json!({"apiVersion": "v1", "kind": "Thing", "metadata": metadata, "data": {"k\"": "é"}});
        assert_eq!(object.decode::<Value>().unwrap(), expected);
        assert_eq!((object.name.to_string(), object.version, &*object.uid()), ("ns/n".into(), 7, "u"));
    }

    #[test]
    fn refuses_what_is_not_an_object() {
        for text in ["", "[]", "{}", r#"{"metadata": 3}"#, r#"{"metadata": {"#] {
            assert!(Object::parse(text, "v1", "Thing").is_err(), "{text}");
        }
    }

    #[test]
    fn names_sort_by_namespace_first() {
        assert!(ObjectName::new("a", "z") < ObjectName::new("a-b", "a"));
    }
}
