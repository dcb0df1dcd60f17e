//! Tells whether a server-side apply would change an object, from its `managedFields`.
//!
//! The shape of the applied body cannot tell. It does not say which maps and lists are atomic, what the server
//! defaults, or how it normalises values. But whoever changes or removes a field takes it away from its owner. That
//! gives two proofs that an apply changes nothing:
//!
//! - It repeats an earlier one, and its manager owns the same fields with the same values as right after that.
//! - Its body is exactly the part of the object that its manager owns. This needs no memory of an earlier apply, but
//!   fails where the server has rewritten or completed a value.
//!
//! The cache drops `managedFields`, and keeps only the hashes that these proofs need.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Weak};

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::quality::RandomState;
use parking_lot::{Mutex, RwLock};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::value::{parse_for_comparing, parse_value};

/// How a plugin's own field manager starts. Only what plugins' managers own is kept.
pub const PLUGIN_MANAGER_PREFIX: &str = "oarlock/";
/// Nothing is proved of an object with more entries in `managedFields`, because each applier is compared with all.
const MAX_MANAGERS: usize = 64;

/// The other field managers that plugins have been given. It is global because objects are parsed in many places, and
/// keeping what a needless manager owns only costs time.
static ADOPTED_MANAGERS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Has objects that are parsed from now on keep what this field manager owns, because a plugin writes as it.
pub fn adopt_field_manager(manager: &str) {
    if !is_of_a_plugin(manager) {
        ADOPTED_MANAGERS.write().push(manager.into());
    }
}

fn is_of_a_plugin(manager: &str) -> bool {
    manager.starts_with(PLUGIN_MANAGER_PREFIX) || ADOPTED_MANAGERS.read().iter().any(|adopted| adopted == manager)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFieldsEntry {
    manager: String,
    operation: String,
    subresource: String,
    fields_v1: Value,
}

/// A digest of the fields that one manager's applies own in an object, and of their values.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnedFields {
    /// A hash of the set of fields, and of the values that are strings, numbers or booleans.
    scalars: u64,
    /// A hash of each other value that is owned with nothing named inside it.
    ///
    /// Such a value is either atomic, and so owned whole, or was applied empty and is open to others. Only another
    /// manager's field inside it tells the two apart. It is then None, because its content is not this manager's.
    containers: Box<[Option<u64>]>,
}

impl OwnedFields {
    /// The memory that it takes beside its own fields.
    pub fn size(&self) -> usize {
        size_of_val(&*self.containers)
    }

    /// Whether nothing that the manager owns differs from an earlier version of the object.
    pub fn is_unchanged_since(&self, earlier: &Self) -> bool {
        let mut pairs = self.containers.iter().zip(earlier.containers.iter());
        self.scalars == earlier.scalars && pairs.all(|(now, then)| now.is_none() || then.is_none() || now == then)
    }
}

/// What one manager's applies to one subresource own.
struct Applier {
    /// A hash of the manager and the subresource.
    id: u64,
    fields: OwnedFields,
    /// A hash of the owned part of the object, in the form of an apply's body.
    content: u64,
}

/// What the plugins' applies own in one object.
pub struct Ownership {
    /// None if `managedFields` could not be read, so that nothing is proved from it.
    appliers: Option<Box<[Applier]>>,
}

/// Several times the writes that are in flight to a large fleet.
const RECENT_SLOTS: usize = 1024;

/// What was worked out lately, by a hash of the object. An applied object arrives twice: as the reply to the write, and
/// as a watch event.
static RECENT: LazyLock<Recent> = LazyLock::new(|| Recent {
    hasher: RandomState::default(),
    slots: (0..RECENT_SLOTS).map(|_| Slot::default()).collect(),
});

struct Recent {
    hasher: RandomState,
    slots: Vec<Slot>,
}

/// It is weak, so that it keeps nothing which is charged to nobody.
type Slot = Mutex<Option<(u64, Weak<Ownership>)>>;

impl Ownership {
    /// Works it out from an object's JSON and that of its `managedFields`. None if no plugin has applied the object.
    pub fn of(object: &str, managed_fields: &str) -> Option<Arc<Self>> {
        // Most objects end here, without being parsed.
        let may_name_a_plugin = managed_fields.contains(PLUGIN_MANAGER_PREFIX)
            || ADOPTED_MANAGERS.read().iter().any(|adopted| managed_fields.contains(adopted));
        if !may_name_a_plugin || !managed_fields.contains("\"Apply\"") {
            return None;
        }
        let hash = RECENT.hasher.hash_one((object, managed_fields));
        let slot = &RECENT.slots[hash as usize % RECENT_SLOTS];
        let known = slot.lock().as_ref().filter(|(known, _)| *known == hash).and_then(|(_, known)| known.upgrade());
        known.or_else(|| {
            let ownership = Arc::new(Self { appliers: read_appliers(object, managed_fields) });
            *slot.lock() = Some((hash, Arc::downgrade(&ownership)));
            Some(ownership)
        })
    }

    pub fn fields(&self, manager: &str, subresource: &str) -> Option<&OwnedFields> {
        self.applier(manager, subresource).map(|applier| &applier.fields)
    }

    /// Whether an apply's body says exactly what the manager owns: no field more or less, and the stored values.
    pub fn is_exactly(ownership: Option<&Self>, manager: &str, subresource: &str, body: &Value) -> bool {
        if ownership.is_some_and(|ownership| ownership.appliers.is_none()) {
            return false;
        }
        // The server lists no manager that owns nothing.
        let applier = ownership.and_then(|ownership| ownership.applier(manager, subresource));
        // The object may have been parsed before this manager was adopted.
        if applier.is_none() && !manager.starts_with(PLUGIN_MANAGER_PREFIX) {
            return false;
        }
        let owned = applier.map_or_else(|| hash_of(json!({})), |applier| applier.content);
        owned == hash_of(without_identity(body.clone()))
    }

    fn applier(&self, manager: &str, subresource: &str) -> Option<&Applier> {
        let id = hash_of((manager, subresource));
        self.appliers.as_ref()?.iter().find(|applier| applier.id == id)
    }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn read_appliers(object: &str, managed_fields: &str) -> Option<Box<[Applier]>> {
    let entries: Vec<ManagedFieldsEntry> = serde_json::from_value(parse_for_comparing(managed_fields)?).ok()?;
    if entries.len() > MAX_MANAGERS {
        return None;
    }
    let mut object = parse_for_comparing(object)?;
    restore_string_data(&mut object);
    let mut appliers = Vec::new();
    for entry in &entries {
        if entry.operation != "Apply" || !is_of_a_plugin(&entry.manager) {
            continue;
        }
        let others: Vec<&Value> =
            entries.iter().filter(|other| !std::ptr::eq(*other, entry)).map(|other| &other.fields_v1).collect();
        let mut walk = Walk::default();
        entry.fields_v1.hash(&mut walk.scalars);
        let content = walk.extract(&object, &entry.fields_v1, &others);
        appliers.push(Applier {
            id: hash_of((entry.manager.as_str(), entry.subresource.as_str())),
            fields: OwnedFields { scalars: walk.scalars.finish(), containers: walk.containers.into() },
            content: hash_of(content),
        });
    }
    Some(appliers.into())
}

/// Gives a Secret its `stringData` back. That is owned under this name, but stored in `data`, where it has no owner.
fn restore_string_data(object: &mut Value) {
    if object["apiVersion"] != "v1" || object["kind"] != "Secret" {
        return;
    }
    let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
    let data = object["data"].as_object().into_iter().flatten();
    let texts: Map<String, Value> = data.map(|(key, value)| (key.clone(), json!(decode(value)))).collect();
    object["stringData"] = Value::Object(texts);
}

/// An apply's body without the fields that only say which object it is for. Nobody owns those.
fn without_identity(mut body: Value) -> Value {
    if let Some(fields) = body.as_object_mut() {
        if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
            // Go's types send a null `creationTimestamp`.
            metadata.retain(|name, _| !matches!(name.as_str(), "name" | "namespace" | "uid" | "creationTimestamp"));
        }
        fields.retain(|name, value| match name.as_str() {
            "apiVersion" | "kind" => false,
            "metadata" => *value != json!({}),
            _ => true,
        });
    }
    body
}

/// One pass over the fields that a manager owns, which collects its [`OwnedFields`].
#[derive(Default)]
struct Walk {
    scalars: DefaultHasher,
    containers: Vec<Option<u64>>,
}

impl Walk {
    /// Returns the part of `value` that the set `owned` names. `others` are the other managers' sets at the same place.
    ///
    /// A set is in the format FieldsV1: `f:NAME` for a field, `k:KEYS` or `v:VALUE` for an item of a list, `.` for the
    /// value itself, and `{}` for a value with nothing named inside it.
    fn extract(&mut self, value: &Value, owned: &Value, others: &[&Value]) -> Value {
        let Some(children) = owned.as_object().filter(|children| !children.is_empty()) else {
            return self.extract_leaf(value, others);
        };
        let others_at = |key: &str| others.iter().filter_map(|set| set.get(key)).collect::<Vec<_>>();
        match value {
            Value::Object(_) => {
                let mut part = Map::new();
                for (key, inner) in children {
                    if let Some(name) = key.strip_prefix("f:") {
                        part.insert(name.into(), self.extract(&value[name], inner, &others_at(key)));
                    }
                }
                Value::Object(part)
            }
            // In the list's own order, because an apply also puts the items back in order.
            Value::Array(items) => {
                let index = ItemIndex::of(children);
                let mut part = Vec::new();
                for item in items {
                    if let Some(key) = index.find(item) {
                        key.hash(&mut self.scalars);
                        part.push(self.extract(item, &owned[key], &others_at(key)));
                    }
                }
                Value::Array(part)
            }
            _ => {
                value.hash(&mut self.scalars);
                value.clone()
            }
        }
    }

    /// As [`extract`](Self::extract), for a value that is owned with nothing named inside it.
    fn extract_leaf(&mut self, value: &Value, others: &[&Value]) -> Value {
        let is_scalar = matches!(value, Value::Bool(_) | Value::Number(_) | Value::String(_));
        is_scalar.then_some(value).hash(&mut self.scalars);
        if is_scalar {
            return value.clone();
        }
        let is_shared = others.iter().filter_map(|set| set.as_object()).flat_map(Map::keys).any(|key| key != ".");
        self.containers.push(if is_shared { None } else { Some(hash_of(value)) });
        match value {
            _ if !is_shared => value.clone(),
            Value::Object(_) => json!({}),
            _ => Value::Null,
        }
    }
}

/// Finds the key by which a set in FieldsV1 names an item of a list.
#[derive(Default)]
struct ItemIndex<'a> {
    /// By the names of the key fields, such as a container's `name`, and then by their values.
    by_fields: BTreeMap<Vec<String>, HashMap<Vec<Value>, &'a str>>,
    /// By the whole value, in a list that is a set.
    by_value: HashMap<Value, &'a str>,
}

impl<'a> ItemIndex<'a> {
    fn of(set: &'a Map<String, Value>) -> Self {
        let mut index = Self::default();
        for key in set.keys() {
            let Some((prefix, json)) = key.split_once(':') else { continue };
            match (prefix, parse_value(json.as_bytes())) {
                ("k", Ok(Value::Object(fields))) => {
                    let (names, values): (Vec<String>, Vec<Value>) = fields.into_iter().unzip();
                    index.by_fields.entry(names).or_default().insert(values, key.as_str());
                }
                ("v", Ok(value)) => {
                    index.by_value.insert(value, key.as_str());
                }
                _ => {}
            }
        }
        index
    }

    fn find(&self, item: &Value) -> Option<&'a str> {
        let by_fields = self.by_fields.iter().filter_map(|(names, keys)| {
            let values: Vec<Value> = names.iter().map(|name| item[name].clone()).collect();
            keys.get(&values)
        });
        by_fields.chain(self.by_value.get(item)).min().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MANAGER: &str = "oarlock/test";

    /// An object with this `spec`, in which the plugin owns `ours` and somebody else `theirs`.
    fn ownership(spec: Value, ours: &Value, theirs: Value) -> Arc<Ownership> {
        let managed = json!([
            {"manager": MANAGER, "operation": "Apply", "fieldsV1": {"f:spec": ours}},
            {"manager": "kubectl", "operation": "Update", "fieldsV1": {"f:spec": theirs}},
        ]);
        Ownership::of(&json!({"spec": spec}).to_string(), &managed.to_string()).unwrap()
    }

    #[test]
    fn only_the_same_text_shares_what_was_worked_out() {
        let ours = json!({"f:shared": {}});
        let of = |value: u32| ownership(json!({"shared": value}), &ours, json!({}));
        let held: Vec<_> = (0..3 * RECENT_SLOTS as u32).map(of).collect();
        let digests: std::collections::HashSet<_> =
            held.iter().map(|ownership| ownership.fields(MANAGER, "").unwrap().scalars).collect();
        assert_eq!(digests.len(), held.len());
        // Another test may take the slot in between, but not every time.
        assert!((0..10).any(|value| Arc::ptr_eq(&of(value), &of(value))));
    }

    fn is_unchanged(before: &Ownership, after: &Ownership) -> bool {
        after.fields(MANAGER, "").unwrap().is_unchanged_since(before.fields(MANAGER, "").unwrap())
    }

    #[test]
    fn the_content_of_an_owned_map_counts_until_another_manager_has_a_field_in_it() {
        let ours = json!({"f:map": {}});
        let applied = ownership(json!({"map": {"default": 1}}), &ours, json!({}));
        let replaced = ownership(json!({"map": {"default": 2}}), &ours, json!({}));
        let shared = ownership(json!({"map": {"default": 2}}), &ours, json!({"f:map": {"f:default": {}}}));
        assert!(!is_unchanged(&applied, &replaced));
        assert!(is_unchanged(&applied, &shared));
    }

    #[test]
    fn a_body_matches_only_with_the_same_fields_values_and_order() {
        let ours = json!({"f:a": {}, "f:set": {"v:1": {}, "v:2": {}}});
        let stored = ownership(json!({"a": "x", "b": "y", "set": [1, 3, 2]}), &ours, json!({"f:b": {}}));
        for (spec, expected) in [
            (json!({"a": "x", "set": [1, 2]}), true),
            (json!({"a": "z", "set": [1, 2]}), false),
            (json!({"a": "x", "set": [2, 1]}), false),
            (json!({"a": "x", "b": "y", "set": [1, 2]}), false),
            (json!({"set": [1, 2]}), false),
        ] {
            let body = json!({"kind": "Thing", "metadata": {"name": "n"}, "spec": spec});
            assert_eq!(Ownership::is_exactly(Some(&stored), MANAGER, "", &body), expected, "{spec}");
        }
    }

    #[test]
    fn unreadable_managed_fields_prove_nothing() {
        let body = json!({"metadata": {"name": "n"}});
        let unreadable = Ownership::of("{}", r#"{"oarlock/test": "Apply"}"#);
        assert!(Ownership::is_exactly(None, MANAGER, "", &body));
        assert!(!Ownership::is_exactly(unreadable.as_deref(), MANAGER, "", &body));
    }

    #[test]
    fn the_owned_items_of_a_long_list_are_found_by_their_keys() {
        let item = |port: usize| json!({"port": port, "protocol": "TCP"});
        let owned = || (0..20_000).step_by(2).map(item);
        let ours: Value = owned().map(|item| (format!("k:{item}"), json!({"f:port": {}, "f:protocol": {}}))).collect();
        let stored = ownership((0..20_000).map(item).collect(), &ours, json!({}));
        assert!(Ownership::is_exactly(Some(&stored), MANAGER, "", &json!({"spec": owned().collect::<Value>()})));
    }

    #[test]
    fn an_object_of_more_than_128_levels_is_read() {
        let nested = |name: &str, leaf: Value| {
            (0..135).fold(leaf, |inner, _| Value::Object(Map::from_iter([(name.to_owned(), inner)])))
        };
        let stored = ownership(nested("a", json!(1)), &nested("f:a", json!({})), json!({}));
        assert!(Ownership::is_exactly(Some(&stored), MANAGER, "", &json!({"spec": nested("a", json!(1))})));
    }
}
