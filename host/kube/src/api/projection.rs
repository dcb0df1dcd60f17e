//! The part of an object that a reader asked for.

use oarlock_common::{Error, Result};
use serde::Deserialize;

use super::json::FieldPath;
use super::object::Object;
use super::scan::Cursor;
use super::unpacked::Unpacked;

const MAX_FIELDS: usize = 256;
const MAX_FIELDS_BYTES: usize = 8192;

/// The fields that every projection includes, because they identify the object and its version.
const IDENTITY: [&[&str]; 6] = [
    &["apiVersion"],
    &["kind"],
    &["metadata", "name"],
    &["metadata", "namespace"],
    &["metadata", "uid"],
    &["metadata", "resourceVersion"],
];

/// A tree of wanted fields. The default wants everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Projection {
    /// Whether only the children are wanted, and not the whole value.
    is_partial: bool,
    /// A value that is wanted whole keeps its children, since `tls` and its child `crt` may spell the key `tls.crt`.
    ///
    /// They are sorted by name. A map would take hundreds of bytes for each name of a path.
    children: Vec<(String, Projection)>,
}

impl TryFrom<Vec<String>> for Projection {
    type Error = Error;

    fn try_from(fields: Vec<String>) -> Result<Self> {
        if fields.len() > MAX_FIELDS || fields.iter().map(String::len).sum::<usize>() > MAX_FIELDS_BYTES {
            return Err(Error::invalid(format!(
                "`fields` may name at most {MAX_FIELDS} paths, in {MAX_FIELDS_BYTES} bytes"
            )));
        }
        let mut root = Self { is_partial: !fields.is_empty(), children: Vec::new() };
        for field in &fields {
            root.insert(&FieldPath::parse(field)?.0);
        }
        if !fields.is_empty() {
            for path in IDENTITY {
                root.insert(path);
            }
        }
        Ok(root)
    }
}

impl Projection {
    /// Adds a path to the tree. A field that is wanted whole takes in every path below it, in either order.
    fn insert(&mut self, path: &[impl AsRef<str>]) {
        let Some((first, rest)) = path.split_first() else {
            self.is_partial = false;
            return;
        };
        let position = self.position_of(first.as_ref()).unwrap_or_else(|position| {
            self.children.reserve_exact(1);
            self.children.insert(position, (first.as_ref().into(), Self { is_partial: true, children: Vec::new() }));
            position
        });
        self.children[position].1.insert(rest);
    }

    fn position_of(&self, name: &str) -> Result<usize, usize> {
        self.children.binary_search_by(|(child, _)| child.as_str().cmp(name))
    }

    /// What is wanted of the value under a key. A key with dots is also found by the names between its dots.
    fn child(&self, key: &str) -> Option<&Self> {
        let named = |name: &str| Some(&self.children[self.position_of(name).ok()?].1);
        named(key).or_else(|| key.match_indices('.').find_map(|(dot, _)| named(&key[..dot])?.child(&key[dot + 1..])))
    }

    /// Makes sure that the projection includes this field.
    pub fn include(&mut self, path: &[&str]) {
        if !self.is_whole() {
            self.insert(path);
        }
    }

    /// Whether the whole value is wanted, with no field left out.
    pub fn is_whole(&self) -> bool {
        !self.is_partial
    }

    /// Appends the wanted part of the object.
    pub fn write(&self, object: &Object, out: &mut String) {
        let json = object.json();
        if self.is_whole() { out.push_str(&json) } else { self.write_value(&mut Cursor::new(&json), out) }
    }

    /// Returns the wanted part of the object, as JSON.
    pub fn of(&self, object: &Object) -> String {
        let mut out = String::with_capacity(object.size());
        self.write(object, &mut out);
        out
    }

    /// Like [`of`](Self::of), for an object that may be unpacked already.
    pub fn of_unpacked(&self, object: &mut Unpacked) -> String {
        let mut out = String::new();
        self.write_value(&mut Cursor::new(object.read()), &mut out);
        out
    }

    /// Appends the wanted part of the value at the cursor. A value that is not a JSON object is appended whole.
    ///
    /// That includes a list that a path goes through. A patch replaces a list, so a plugin that changed one with
    /// partial items would erase their other fields.
    fn write_value(&self, cursor: &mut Cursor, out: &mut String) {
        if self.is_whole() || !cursor.enter() {
            return out.push_str(cursor.value());
        }
        out.push('{');
        while let Some((name, quoted_name)) = cursor.name() {
            let Some(child) = self.child(&name) else {
                cursor.value();
                continue;
            };
            let separator = if out.ends_with('{') { "" } else { "," };
            out.extend([separator, quoted_name, ":"]);
            child.write_value(cursor, out);
        }
        out.push('}');
    }

    /// Whether two versions differ in a wanted field other than `resourceVersion`.
    ///
    /// A projection of the whole object sees every change.
    pub fn sees_change(&self, old: &mut Unpacked, new: &mut Unpacked) -> bool {
        if self.is_whole() {
            return true;
        }
        let without_version = |object: &mut Unpacked| {
            self.of_unpacked(object).replacen(&format!("\"resourceVersion\":\"{}\"", object.object.version), "", 1)
        };
        without_version(old) != without_version(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn projection(fields: &[&str]) -> Projection {
        serde_json::from_value(json!(fields)).unwrap()
    }

    fn object(version: u64, a: u32, b: u32) -> std::sync::Arc<Object> {
        let metadata = json!({"name": "n", "uid": "u", "resourceVersion": version.to_string(), "generation": version});
        Object::from_value(&json!({"metadata": metadata, "spec": {"a": a, "b": b}}))
    }

    #[test]
    fn keeps_the_named_fields_and_the_identity() {
        let shown: Value = serde_json::from_str(&projection(&["spec.a", "status.x"]).of(&object(1, 2, 3))).unwrap();
        let metadata = json!({"name": "n", "uid": "u", "resourceVersion": "1"});
        assert_eq!(shown, json!({"apiVersion": "v1", "kind": "Thing", "metadata": metadata, "spec": {"a": 2}}));
    }

    #[test]
    fn a_whole_subtree_wins_in_either_order() {
        assert_eq!(projection(&["spec.a", "spec"]), projection(&["spec", "spec.a"]));
        assert!(projection(&["spec.a", "spec"]).of(&object(1, 2, 3)).contains(r#""b":3"#));
    }

    #[test]
    fn keeps_a_key_with_dots_however_it_is_written_and_a_list_whole() {
        let data = json!({"tls": "1", "tls.crt": "2", "tls.key": "3", "a.b.c": "4"});
        let ports = json!([{"name": "web", "port": 80}]);
        let object = Object::from_value(&json!({"metadata": {"name": "n"}, "data": data, "ports": ports}));
        let shown = |fields: &[&str]| serde_json::from_str::<Value>(&projection(fields).of(&object)).unwrap();
        assert_eq!(shown(&["data.tls"])["data"], json!({"tls": "1"}));
        assert_eq!(shown(&["data.tls", "data.tls.crt"])["data"], json!({"tls": "1", "tls.crt": "2"}));
        assert_eq!(shown(&[r"data.tls\.key", r"data.a\.b.c"])["data"], json!({"tls.key": "3", "a.b.c": "4"}));
        assert_eq!(shown(&["ports.port"])["ports"], ports);
    }

    #[test]
    fn sees_only_changes_to_its_fields() {
        let before = object(1, 0, 0);
        let a_changed = object(2, 1, 0);
        let b_changed = object(3, 0, 1);
        let sees =
            |fields, after| projection(fields).sees_change(&mut Unpacked::new(&before), &mut Unpacked::new(after));
        assert!(sees(&["spec.a"], &a_changed));
        assert!(!sees(&["spec.a"], &b_changed));
        assert!(sees(&[], &b_changed));
    }
}
