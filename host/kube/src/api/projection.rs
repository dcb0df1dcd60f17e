//! The part of an object that a reader asked for.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};

use oarlock_common::{Error, Result};
use serde::Deserialize;

use super::json::FieldPath;
use super::object::Object;
use super::scan::Cursor;
use super::spans::SpansBuilder;
use super::unpacked::Unpacked;

const MAX_FIELDS: usize = 256;
const MAX_FIELDS_BYTES: usize = 8192;
/// An object keeps spans only if they add little to its memory.
const MIN_BYTES_FOR_A_SPAN_BYTE: usize = 32;

/// The fields that every projection includes, because they identify the object and its version.
const IDENTITY: [&[&str]; 6] = [
    &["apiVersion"],
    &["kind"],
    &["metadata", "name"],
    &["metadata", "namespace"],
    &["metadata", "uid"],
    &["metadata", "resourceVersion"],
];

/// The fields that a reader wants. The default wants everything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Projection {
    root: Node,
    /// Tells an object whether the spans that it keeps are this projection's. Only clones have the same.
    id: u64,
}

/// What is wanted of one value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Node {
    /// Whether only the children are wanted, and not the whole value.
    is_partial: bool,
    /// A value that is wanted whole keeps its children, since `tls` and its child `crt` may spell the key `tls.crt`.
    ///
    /// They are sorted by the length of their name, and then by name. A map would take hundreds of bytes for each name
    /// of a path.
    children: Vec<(String, Node)>,
}

impl PartialEq for Projection {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id || self.root == other.root
    }
}

impl Eq for Projection {}

impl Hash for Projection {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.root.hash(state);
    }
}

fn new_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

impl TryFrom<Vec<String>> for Projection {
    type Error = Error;

    fn try_from(fields: Vec<String>) -> Result<Self> {
        if fields.len() > MAX_FIELDS || fields.iter().map(String::len).sum::<usize>() > MAX_FIELDS_BYTES {
            return Err(Error::invalid(format!(
                "`fields` may name at most {MAX_FIELDS} paths, in {MAX_FIELDS_BYTES} bytes"
            )));
        }
        if fields.is_empty() {
            return Ok(Self::default());
        }
        let mut root = Node { is_partial: true, children: Vec::new() };
        for field in &fields {
            root.insert(&FieldPath::parse(field)?.0);
        }
        for path in IDENTITY {
            root.insert(path);
        }
        Ok(Self { root, id: new_id() })
    }
}

impl Node {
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
        self.children.binary_search_by(|(child, _)| child.len().cmp(&name.len()).then_with(|| child.as_str().cmp(name)))
    }

    /// What is wanted of the value under a key. A key with dots is also found by the names between its dots.
    fn child(&self, key: &str) -> Option<&Self> {
        let named = |name: &str| Some(&self.children[self.position_of(name).ok()?].1);
        let mut dots = (0..key.len()).filter(|&position| key.as_bytes()[position] == b'.');
        named(key).or_else(|| dots.find_map(|dot| named(&key[..dot])?.child(&key[dot + 1..])))
    }

    /// Finds the wanted part of the value at the cursor. A value that is not a JSON object is kept whole.
    ///
    /// That includes a list that a path goes through. A patch replaces a list, so a plugin that changed one with
    /// partial items would erase their other fields.
    fn find(&self, cursor: &mut Cursor, spans: &mut SpansBuilder) {
        let start = cursor.next_position();
        if !self.is_partial || !cursor.enter() {
            cursor.value();
            return spans.keep(start..cursor.position());
        }
        spans.keep(start..cursor.position());
        let mut is_first = true;
        loop {
            let with_comma = cursor.position();
            let without_comma = cursor.next_position();
            let Some(name) = cursor.name() else { return spans.keep(without_comma..cursor.position()) };
            let Some(child) = self.child(&name) else {
                cursor.value();
                continue;
            };
            spans.keep(if is_first { without_comma } else { with_comma }..cursor.next_position());
            child.find(cursor, spans);
            is_first = false;
        }
    }
}

impl Projection {
    /// Makes sure that the projection includes this field.
    pub fn include(&mut self, path: &[&str]) {
        if !self.is_whole() {
            self.root.insert(path);
            self.id = new_id();
        }
    }

    /// Whether the whole value is wanted, with no field left out.
    pub fn is_whole(&self) -> bool {
        !self.root.is_partial
    }

    /// Appends the wanted part of the object.
    pub fn write(&self, object: &Object, out: &mut String) {
        self.write_from(object, &object.json(), out);
    }

    /// Returns the wanted part of the object, as JSON.
    pub fn of(&self, object: &Object) -> String {
        if self.is_whole() {
            return object.json().into_owned();
        }
        let mut out = String::with_capacity(object.size());
        self.write(object, &mut out);
        out
    }

    /// Like [`of`](Self::of), for an object that may be unpacked already.
    pub fn of_unpacked(&self, object: &mut Unpacked) -> String {
        let mut out = String::new();
        self.write_from(object.object, object.read(), &mut out);
        out
    }

    /// Appends the wanted part of an object whose JSON this is.
    ///
    /// The object keeps where that part lies for its latest reader. So reading a list again searches only the objects
    /// that have changed.
    fn write_from(&self, object: &Object, json: &str, out: &mut String) {
        if self.is_whole() {
            return out.push_str(json);
        }
        if let Some((_, spans)) = object.kept_spans.lock().as_ref().filter(|(id, _)| *id == self.id) {
            return spans.copy(json, out);
        }
        let mut builder = SpansBuilder::default();
        self.root.find(&mut Cursor::new(json), &mut builder);
        let spans = builder.finish();
        spans.copy(json, out);
        if spans.size() <= json.len() / MIN_BYTES_FOR_A_SPAN_BYTE {
            *object.kept_spans.lock() = Some((self.id, spans));
        }
    }

    /// Whether two versions differ in a wanted field other than `resourceVersion`.
    ///
    /// A projection of the whole object sees every change.
    pub fn sees_change(&self, old: &mut Unpacked, new: &mut Unpacked) -> bool {
        if self.is_whole() {
            return true;
        }
        let without_version = |object: &mut Unpacked| {
            let mut json = self.of_unpacked(object);
            let version = format!("\"resourceVersion\":\"{}\"", object.object.version);
            if let Some(start) = memchr::memmem::find(json.as_bytes(), version.as_bytes()) {
                json.replace_range(start..start + version.len(), "");
            }
            json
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

    /// A tree of maps with few names, so that random paths meet them.
    fn random_value(random: &mut fastrand::Rng, depth: usize) -> Value {
        match random.u8(..4) {
            0 | 1 if depth < 3 => {
                (0..random.usize(..5)).map(|_| (random.char('a'..'e'), random_value(random, depth + 1))).collect()
            }
            2 => json!([1, {"a": "}"}]),
            _ => json!("é\",\\".repeat(random.usize(..200))),
        }
    }

    /// What the paths, which have names of one letter, pick from a value.
    fn picked(value: &Value, paths: &[&str]) -> Value {
        let Some(fields) = value.as_object().filter(|_| !paths.contains(&"")) else { return value.clone() };
        let pick = |(name, field): (&String, &Value)| {
            let below = paths.iter().filter_map(|path| path.strip_prefix('.')?.strip_prefix(name.as_str()));
            let below = Vec::from_iter(below);
            (!below.is_empty()).then(|| (name.clone(), picked(field, &below)))
        };
        fields.iter().filter_map(pick).collect()
    }

    #[test]
    fn each_reader_gets_its_own_fields_whoever_read_the_object_before() {
        let mut kept = 0;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let spec: Value = ('a'..'e').map(|name| (name, random_value(&mut random, 1))).collect();
            let whole = json!({"metadata": {"name": "n"}, "spec": spec});
            let text = if seed % 2 == 0 { format!("{whole}") } else { format!("{whole:#}") };
            let object = Object::parse(&text, "v1", "Thing").unwrap();
            let readers = [(); 2].map(|()| {
                let mut path = || String::from_iter((0..random.usize(1..4)).flat_map(|_| ['.', random.char('a'..'e')]));
                let paths = [path(), path(), path()];
                let fields = paths.each_ref().map(|path| format!("spec{path}"));
                let expected = picked(&spec, &paths.each_ref().map(String::as_str));
                (projection(&fields.each_ref().map(String::as_str)), expected)
            });
            for _ in 0..6 {
                let (fields, expected) = &readers[random.usize(..2)];
                let shown: Value = serde_json::from_str(&fields.of(&object)).unwrap();
                assert_eq!(shown["spec"], *expected, "seed {seed}");
            }
            kept += usize::from(object.kept_spans.lock().is_some());
        }
        assert!(kept > 250, "only {kept} objects kept their spans");
    }

    #[test]
    fn a_name_that_is_no_text_is_skipped() {
        let object = Object::parse(r#"{"metadata":{},"data":{"\ud800":1,"a":2}}"#, "v1", "Thing").unwrap();
        assert!(projection(&["data.a"]).of(&object).ends_with(r#""data":{"a":2}}"#));
    }

    #[test]
    fn a_field_that_is_included_later_is_shown() {
        let object = Object::from_value(&json!({"metadata": {"name": "n"}, "a": 1, "b": 2, "c": "x".repeat(2000)}));
        let mut fields = projection(&["a"]);
        assert!(!fields.of(&object).contains(r#""b":2"#));
        fields.include(&["b"]);
        assert!(fields.of(&object).contains(r#""b":2"#));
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
