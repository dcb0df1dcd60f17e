//! Reading and writing the objects of one kind.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::batch::Blocking;
use crate::bindings::{events, objects, types};
use crate::change::Change;
use crate::error::decode;
use crate::items::{Items, Pages};
use crate::{Error, ErrorClass, Event, Lazy, Meta, Result, Type, received};

/// The objects of one kind on one cluster, decoded as `T`. Get one from a [`Cluster`](crate::Cluster).
///
/// Reads are tracked: the key runs again when their answer changes. Calls that take an object
/// use that object's namespace, if it has one.
///
/// One from a [`batched`](crate::Cluster::batched) cluster has the same methods, as futures.
pub struct Api<T, Mode = Blocking> {
    pub(crate) kind: Type,
    cluster: String,
    namespace: String,
    pub(crate) read: Map<String, Value>,
    selectors: Map<String, Value>,
    pub(crate) write: Map<String, Value>,
    decoded_as: PhantomData<fn() -> (T, Mode)>,
}

/// The body of [`Api::patch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Patch {
    /// A JSON merge patch.
    Merge(Value),
    /// A JSON patch: an array of operations.
    Json(Value),
    /// A strategic merge patch, for built-in kinds.
    Strategic(Value),
}

impl Patch {
    /// Its `type` option and its body.
    pub(crate) fn parts(&self) -> (&'static str, &Value) {
        match self {
            Self::Merge(body) => ("merge", body),
            Self::Json(body) => ("json", body),
            Self::Strategic(body) => ("strategic", body),
        }
    }
}

/// What happens to the dependents of a deleted object.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub enum Propagation {
    /// They are deleted afterwards.
    Background,
    /// They are deleted first.
    Foreground,
    /// They stay.
    Orphan,
}

/// The preconditions and options of [`Api::delete_named`], and the options of [`Api::delete_collection`].
#[derive(Clone, Debug, Default)]
pub struct Deletion(Map<String, Value>);

impl Deletion {
    /// Deletes only the object with this UID.
    #[must_use]
    pub fn uid(self, uid: &str) -> Self {
        Self(with(self.0, "uid", uid))
    }

    /// Deletes only this version.
    #[must_use]
    pub fn resource_version(self, version: &str) -> Self {
        Self(with(self.0, "resourceVersion", version))
    }

    /// Gives a pod this long to stop, in place of its own grace period. Zero deletes it at once.
    #[must_use]
    pub fn grace_period_seconds(self, seconds: u32) -> Self {
        Self(with(self.0, "gracePeriodSeconds", seconds))
    }

    /// Chooses what happens to dependents.
    #[must_use]
    pub fn propagation(self, policy: Propagation) -> Self {
        Self(with(self.0, "propagationPolicy", json!(policy)))
    }
}

fn with(mut options: Map<String, Value>, name: &str, value: impl Into<Value>) -> Map<String, Value> {
    options.insert(name.into(), value.into());
    options
}

pub(crate) fn encode(options: &Map<String, Value>) -> Result<Vec<u8>> {
    Ok(if options.is_empty() { Vec::new() } else { serde_json::to_vec(options)? })
}

/// The fields of a JSON object, with their values left as text. None if the JSON is no object.
fn fields_of(json: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json).ok()
}

/// Whether a delete by UID failed only because its object is gone.
pub(crate) fn is_gone(error: &Error) -> bool {
    matches!(error.class(), ErrorClass::NotFound | ErrorClass::Conflict)
}

impl<T, Mode> Clone for Api<T, Mode> {
    fn clone(&self) -> Self {
        self.decoding()
    }
}

impl<T, Mode> Api<T, Mode> {
    pub(crate) fn new(cluster: &str, kind: Type) -> Self {
        Self {
            kind,
            cluster: cluster.into(),
            namespace: String::new(),
            read: Map::new(),
            selectors: Map::new(),
            write: Map::new(),
            decoded_as: PhantomData,
        }
    }

    /// The same objects, decoded as another type.
    pub fn decoding<U>(&self) -> Api<U, Mode> {
        Api {
            namespace: self.namespace.clone(),
            read: self.read.clone(),
            selectors: self.selectors.clone(),
            write: self.write.clone(),
            ..Api::new(&self.cluster, self.kind)
        }
    }

    /// The same objects, decoded only on demand. It spares the work for a reply that is not used, as most writes' are.
    pub fn lazy(&self) -> Api<Lazy<T>, Mode> {
        self.decoding()
    }

    /// Works in one namespace.
    #[must_use]
    pub fn namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// Reads from the server instead of the cache. Such reads are not tracked.
    #[must_use]
    pub fn live(&self) -> Self {
        Self { read: with(self.read.clone(), "live", true), ..self.clone() }
    }

    /// Reads only these dotted paths, and the object's identity. Other changes do not wake the key.
    #[must_use]
    pub fn fields(&self, paths: &[&str]) -> Self {
        Self { read: with(self.read.clone(), "fields", paths), ..self.clone() }
    }

    /// Lists by a label selector, such as `app=web,tier in (a,b)`.
    #[must_use]
    pub fn labels(&self, selector: &str) -> Self {
        Self { selectors: with(self.selectors.clone(), "labelSelector", selector), ..self.clone() }
    }

    /// Lists by a selector on any fields, such as `spec.nodeName=a,status.phase!=Failed`.
    #[must_use]
    pub fn matching(&self, selector: &str) -> Self {
        Self { selectors: with(self.selectors.clone(), "fieldSelector", selector), ..self.clone() }
    }

    /// Writes to the `status` subresource.
    #[must_use]
    pub fn status(&self) -> Self {
        self.subresource("status")
    }

    /// Writes to a subresource, which a permission must name.
    #[must_use]
    pub fn subresource(&self, name: &str) -> Self {
        Self { write: with(self.write.clone(), "subresource", name), ..self.clone() }
    }

    /// Has the server check writes without storing them.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        Self { write: with(self.write.clone(), "dryRun", true), ..self.clone() }
    }

    pub(crate) fn collection(&self, namespace: &str) -> types::Collection {
        types::Collection {
            cluster: self.cluster.clone(),
            api_version: self.kind.api_version.into(),
            resource: self.kind.plural.into(),
            namespace: if namespace.is_empty() { &self.namespace } else { namespace }.into(),
        }
    }

    /// The collection, name and JSON of a body, whose `apiVersion` and `kind` are filled in.
    pub(crate) fn address(&self, body: &impl Serialize) -> Result<(types::Collection, String, Vec<u8>)> {
        let encoded = serde_json::to_string(body)?;
        let [api_version, kind] = [to_raw_value(self.kind.api_version)?, to_raw_value(self.kind.kind)?];
        let mut fields = fields_of(&encoded)
            .ok_or_else(|| Error::new(ErrorClass::Invalid, "Invalid", "the body must be a JSON object"))?;
        fields.retain(|_, value| value.get() != "null");
        fields.entry("apiVersion".into()).or_insert(&api_version);
        fields.entry("kind".into()).or_insert(&kind);
        let metadata = fields.get("metadata").and_then(|metadata| fields_of(metadata.get())).unwrap_or_default();
        let meta = |field| metadata.get(field).and_then(|value| serde_json::from_str::<String>(value.get()).ok());
        let collection = self.collection(&meta("namespace").unwrap_or_default());
        Ok((collection, meta("name").unwrap_or_default(), serde_json::to_vec(&fields)?))
    }

    /// The collection, name and JSON of a merge patch that is conditional on the object's version.
    pub(crate) fn conditional(
        &self,
        object: &impl Meta,
        mut patch: Value,
    ) -> Result<(types::Collection, String, Vec<u8>)> {
        if let Some(version) = &object.meta().resource_version {
            patch["metadata"]["resourceVersion"] = version.as_str().into();
        }
        Ok((self.collection(object.namespace()), object.name().into(), serde_json::to_vec(&patch)?))
    }

    pub(crate) fn list_options(&self) -> Map<String, Value> {
        self.read.clone().into_iter().chain(self.selectors.clone()).collect()
    }

    pub(crate) fn subresource_options(subresource: &str, parameters: &[(&str, &str)]) -> Map<String, Value> {
        let options = with(with(Map::new(), "live", true), "subresource", subresource);
        with(options, "parameters", Value::from_iter(parameters.iter().copied()))
    }

    pub(crate) fn write_options(&self, name: &str, value: impl Into<Value>) -> Map<String, Value> {
        with(self.write.clone(), name, value)
    }

    pub(crate) fn delete_options(&self, deletion: &Deletion) -> Map<String, Value> {
        self.write.clone().into_iter().chain(deletion.0.clone()).collect()
    }

    pub(crate) fn delete_collection_options(&self, deletion: &Deletion) -> Map<String, Value> {
        self.delete_options(deletion).into_iter().chain(self.selectors.clone()).collect()
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.write.contains_key("dryRun")
    }
}

impl<T: DeserializeOwned, Mode> Api<T, Mode> {
    /// Decodes the reply to a `get`.
    pub(crate) fn found(kind: Type, name: &str, json: Vec<u8>) -> Result<T> {
        let object = decode(&json, format_args!("{} {name}", kind.kind))?;
        received::add(json);
        Ok(object)
    }

    /// Decodes the reply to a write.
    pub(crate) fn written(kind: Type, is_dry_run: bool, json: Vec<u8>) -> Result<T> {
        // The write has landed, so a reply that does not decode must not look like a refusal.
        let object = decode(&json, format_args!("the written {}", kind.kind))
            .map_err(|error| Error::new(ErrorClass::OutcomeUnknown, error.reason(), error.to_string()))?;
        // A dry run's reply has the version of the stored object, but not its contents.
        if !is_dry_run {
            received::add(json);
        }
        Ok(object)
    }
}

impl<T> Api<T> {
    /// The selected objects as pages of JSON, to be decoded as a type that borrows. That is the quickest way to read a
    /// long list.
    pub fn pages(&self) -> Result<Pages> {
        let listing = objects::list(&self.collection(""), &encode(&self.list_options())?).map_err(Error::from_host)?;
        Ok(Pages::new(self.kind, listing))
    }

    /// Deletes by name. It is a [`NotFound`](ErrorClass::NotFound) error if there is no such object.
    pub fn delete_named(&self, name: &str, deletion: &Deletion) -> Result<()> {
        self.delete_in("", name, deletion)
    }

    /// Deletes this object, and never a later one of its name. It is fine if it is already gone.
    pub fn delete(&self, object: &impl Meta) -> Result<()> {
        match self.delete_in(object.namespace(), object.name(), &Deletion::default().uid(object.uid())) {
            Err(error) if is_gone(&error) => Ok(()),
            other => other,
        }
    }

    /// Deletes all the objects in the namespace that [`labels`](Self::labels) and [`matching`](Self::matching) select.
    /// The manifest needs [`Verb::DeleteCollection`](crate::Verb::DeleteCollection).
    pub fn delete_collection(&self, deletion: &Deletion) -> Result<()> {
        objects::delete_collection(&self.collection(""), &encode(&self.delete_collection_options(deletion))?)
            .map_err(Error::from_host)
    }

    /// Creates an Event about the object. The manifest needs [`Rule::events`](crate::Rule::events).
    pub fn emit(&self, object: &impl Meta, event: &Event) -> Result<()> {
        events::emit(&self.collection(object.namespace()), object.name(), &event.about(object))
            .map_err(Error::from_host)
    }

    /// Reads a subresource such as `scale`, or none if the object does not exist. It asks the server, and is not tracked.
    ///
    /// `log` decodes as a `String`, and takes parameters such as `container` and `tailLines`.
    pub fn get_subresource<U: DeserializeOwned>(
        &self,
        name: &str,
        subresource: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Option<U>> {
        let options = encode(&Self::subresource_options(subresource, parameters))?;
        let found = objects::get(&self.collection(""), name, &options).map_err(Error::from_host)?;
        found.map(|json| decode(&json, format_args!("the {subresource} of {name}"))).transpose()
    }

    fn delete_in(&self, namespace: &str, name: &str, deletion: &Deletion) -> Result<()> {
        objects::delete(&self.collection(namespace), name, &encode(&self.delete_options(deletion))?)
            .map_err(Error::from_host)
    }
}

impl<T: DeserializeOwned> Api<T> {
    /// The object, or none if it does not exist.
    pub fn get(&self, name: &str) -> Result<Option<T>> {
        let found = objects::get(&self.collection(""), name, &encode(&self.read)?).map_err(Error::from_host)?;
        found.map(|json| Self::found(self.kind, name, json)).transpose()
    }

    /// The selected objects, sorted by namespace and name.
    pub fn list(&self) -> Result<Vec<T>> {
        self.items()?.collect()
    }

    /// As [`list`](Self::list), but holds one page in memory at a time, and an object that cannot
    /// be decoded fails alone.
    pub fn items(&self) -> Result<Items<T>> {
        self.pages().map(Items::new)
    }

    /// Creates an object from a `T` or any other body, such as `json!({…})`.
    pub fn create(&self, body: &impl Serialize) -> Result<T> {
        let (collection, _, body) = self.address(body)?;
        self.reply(objects::create(&collection, &body, &encode(&self.write)?))
    }

    /// Replaces the whole object, dropping any field that the body lacks. Prefer [`update`](Self::update).
    pub fn replace(&self, body: &impl Serialize) -> Result<T> {
        let (collection, name, body) = self.address(body)?;
        self.reply(objects::update(&collection, &name, &body, &encode(&self.write)?))
    }

    /// Server-side apply, taking fields over from other managers. The object is tracked, so drift
    /// wakes the key. The manifest needs [`Verb::Apply`](crate::Verb::Apply), or `Get` and `Patch` if the object exists.
    pub fn apply(&self, body: &impl Serialize) -> Result<T> {
        self.apply_with(body, true)
    }

    /// As [`apply`](Self::apply), but a field that another manager owns is a conflict.
    pub fn apply_unforced(&self, body: &impl Serialize) -> Result<T> {
        self.apply_with(body, false)
    }

    /// Sends a patch. Unless it holds `metadata.resourceVersion`, the change wakes this key too.
    pub fn patch(&self, name: &str, patch: &Patch) -> Result<T> {
        let (format, body) = patch.parts();
        let options = encode(&self.write_options("type", format))?;
        self.reply(objects::patch(&self.collection(""), name, &serde_json::to_vec(body)?, &options))
    }

    /// Changes an object and returns the new version. Only the difference is sent, conditional on
    /// the version of `object`, and nothing if there is none. The manifest needs
    /// [`Verb::Patch`](crate::Verb::Patch).
    ///
    /// Fields that `T` lacks are left alone, also in the items of a list.
    pub fn update(&self, object: &T, change: impl FnOnce(&mut T)) -> Result<T>
    where
        T: Meta + Serialize + Clone,
    {
        let mut change = Change::new(object, change)?;
        if change.is_empty() {
            return Ok(change.changed);
        }
        if change.needs_stored() {
            change.keep_unknown(&self.patch_version(object, json!({"metadata": {}}))?)?;
        }
        Self::written(self.kind, self.is_dry_run(), self.patch_version(object, change.patch)?)
    }

    /// Sends a merge patch that is conditional on the object's version, and returns the host's reply.
    fn patch_version(&self, object: &impl Meta, patch: Value) -> Result<Vec<u8>> {
        let (collection, name, patch) = self.conditional(object, patch)?;
        objects::patch(&collection, &name, &patch, &encode(&self.write)?).map_err(Error::from_host)
    }

    fn apply_with(&self, body: &impl Serialize, force: bool) -> Result<T> {
        let (collection, name, body) = self.address(body)?;
        self.reply(objects::apply(&collection, &name, &body, &encode(&self.write_options("force", force))?))
    }

    fn reply(&self, reply: Result<Vec<u8>, types::Error>) -> Result<T> {
        Self::written(self.kind, self.is_dry_run(), reply.map_err(Error::from_host)?)
    }
}
