//! Reads and writes JSON text without building a tree of it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use oarlock_common::{Error, Result};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::scan::{Cursor, JsonString, as_text};
use super::value::parse_for_comparing;

/// The most names in a field path. It is deeper than any real field, and shallow enough to recurse on.
const MAX_PATH_DEPTH: usize = 32;

/// The names that lead to a field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldPath(pub Vec<String>);

impl FieldPath {
    /// Reads `a.b.c`. A backslash makes the punctuation after it part of a name, as in `example\.com`.
    pub fn parse(text: &str) -> Result<Self> {
        let names = split_unescaped(text, '.');
        let is_path = mask_escapes(text).is_some_and(|masked| !is_other_syntax(&masked));
        if !is_path || names.contains(&"") || names.len() > MAX_PATH_DEPTH {
            return Err(Error::invalid(format!(
                "{text:?} is not a field path: write at most {MAX_PATH_DEPTH} names with dots between and no brackets, \
                 as in spec.containers.image, and a backslash before punctuation that is part of a name"
            )));
        }
        Ok(Self(names.into_iter().map(unescape).collect()))
    }

    /// The path of the label with this key.
    pub fn label(key: &str) -> Self {
        Self(vec!["metadata".into(), "labels".into(), key.into()])
    }
}

/// Replaces each escape with `_`. Returns `None` if a backslash is last, or comes before a letter or a digit.
pub(super) fn mask_escapes(text: &str) -> Option<String> {
    let mut masked = String::new();
    let mut characters = text.chars();
    while let Some(c) = characters.next() {
        if c == '\\' && characters.next()?.is_ascii_alphanumeric() {
            return None;
        }
        masked.push(if c == '\\' { '_' } else { c });
    }
    Some(masked)
}

/// Whether a path is JSONPath or a JSON pointer, and would find nothing. Its escapes must be masked.
fn is_other_syntax(masked: &str) -> bool {
    let is_subscript = |inside: &str| {
        let after_number = inside.trim_start_matches('-').trim_start_matches(|c: char| c.is_ascii_digit());
        after_number.starts_with(']') || ["*]", "?(", "\"", "'"].iter().any(|&start| inside.starts_with(start))
    };
    masked.starts_with(['/', '"', '\'', '{', '!'])
        || masked.split('.').next() == Some("$")
        || masked.split('.').any(|name| name == "*")
        || masked.split('[').skip(1).any(is_subscript)
}

/// Splits at each separator that has no backslash before it. The parts keep their escapes.
pub fn split_unescaped(text: &str, separator: char) -> Vec<&str> {
    let mut escaped = false;
    text.split(|c| {
        let splits = c == separator && !escaped;
        escaped = c == '\\' && !escaped;
        splits
    })
    .collect()
}

/// Removes each backslash that escapes the character after it.
pub fn unescape(text: &str) -> String {
    let mut escaped = false;
    text.chars()
        .filter(|&c| {
            escaped = c == '\\' && !escaped;
            !escaped
        })
        .collect()
}

/// The fields of a JSON object in order, each with its value still as text.
pub struct JsonFields<'a>(pub Vec<(Cow<'a, str>, &'a str)>);

impl<'a> JsonFields<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(candidate, _)| candidate == name).map(|&(_, value)| value)
    }
}

impl<'de> Deserialize<'de> for JsonFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;

        impl<'de> Visitor<'de> for Collect {
            type Value = JsonFields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::with_capacity(8);
                while let Some((JsonString(name), value)) = map.next_entry::<JsonString, &RawValue>()? {
                    fields.push((name, value.get()));
                }
                Ok(JsonFields(fields))
            }
        }

        deserializer.deserialize_map(Collect)
    }
}

/// Appends `"name":` to an object under construction, after a comma unless it is the first field.
pub fn push_name(out: &mut String, name: &str) {
    if !out.ends_with('{') {
        out.push(',');
    }
    if name.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        out.extend(["\"", name, "\":"]);
    } else {
        out.extend([&Value::from(name).to_string(), ":"]);
    }
}

/// Whether valid JSON stands for this value. It builds a tree of the JSON only if that looks the same.
pub fn is_same_value(json: &str, value: &Value) -> bool {
    looks_same(&mut Cursor::new(json), value) && parse_for_comparing(json).is_some_and(|found| found == *value)
}

/// Compares the JSON at the cursor with a value, up to the first difference. It misses fields that the JSON lacks, and
/// any difference in a list or a number.
fn looks_same(cursor: &mut Cursor, value: &Value) -> bool {
    match value {
        Value::Object(fields) if cursor.enter() => {
            while let Some(name) = cursor.name() {
                if !fields.get(&*name).is_some_and(|field| looks_same(cursor, field)) {
                    return false;
                }
            }
            true
        }
        Value::String(text) => as_text(cursor.value()).is_none_or(|found| found == **text),
        _ => !cursor.value().is_empty(),
    }
}

/// Whether applying a JSON merge patch would leave `target`, which must be valid JSON, as it is.
pub fn merge_changes_nothing(target: &str, patch: &Value) -> bool {
    // Unless both are JSON objects, the patch replaces the target.
    let is_equal = || is_same_value(target, patch) && !has_null_field(patch);
    let Some(changes) = patch.as_object() else { return is_equal() };
    let mut cursor = Cursor::new(target);
    if !cursor.enter() {
        return is_equal();
    }
    // Each field that the patch sets must be in the target already, and none that it removes with a null may be.
    let mut missing =
        BTreeSet::from_iter(changes.iter().filter(|(_, change)| !change.is_null()).map(|(name, _)| &**name));
    while let Some(name) = cursor.name() {
        match (cursor.value(), changes.get(&*name)) {
            (_, None) => {}
            (value, Some(change)) if !change.is_null() && merge_changes_nothing(value, change) => {
                missing.remove(&*name);
            }
            _ => return false,
        }
    }
    missing.is_empty()
}

/// Whether any map in the value has a null field. The server drops those from a merge patch, even inside a list.
fn has_null_field(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(|field| field.is_null() || has_null_field(field)),
        Value::Array(items) => items.iter().any(has_null_field),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_path_may_hold_escaped_dots() {
        assert_eq!(FieldPath::parse(r"metadata.labels.a\.b/c").unwrap(), FieldPath::label("a.b/c"));
        for bad in ["", "a..b", ".a", &["a"; 33].join(".")] {
            assert!(FieldPath::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_the_shapes_of_other_syntaxes_are_refused() {
        for key in ["/api", "/api/*", "$", "~a", "a*", "v[0-9]", "[::1]", "\"b\"", "{a}", "a=b", "a>", " a"] {
            assert_eq!(FieldPath::parse(&format!("spec.{key}")).unwrap().0, ["spec", key]);
        }
        assert_eq!(FieldPath::parse(r"spec.\*.a\[0]").unwrap().0, ["spec", "*", "a[0]"]);
        for bad in ["$.a", "/a/b", "{.a}", "a.*", "a[0].b", "a[-1]", "a[]", "a[*]", "a['b']", "a[?(@.b)]", r"a\b"] {
            assert!(FieldPath::parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn looks_values_up_by_path() {
        let json = r#"{"a": {"b\"": "x\ny", "n": 3, "z": null}, "list": [1]}"#;
        let text = |path: &str| Cursor::new(json).find(&FieldPath::parse(path).unwrap().0).and_then(as_text);
        assert_eq!(text("a.b\"").as_deref(), Some("x\ny"));
        assert_eq!(text("a.n").as_deref(), Some("3"));
        assert_eq!([text("a.z"), text("a.missing"), text("list.0")], [None, None, None]);
    }

    #[test]
    fn text_is_the_same_as_only_its_own_value() {
        let inner = [json!(null), json!("1"), json!(1), json!("a\n"), json!([1]), json!({}), json!({"a": null})];
        let outer = inner.iter().flat_map(|value| [json!({"a": value}), json!({"a": value, "b": {"c": value}})]);
        let values: Vec<Value> = outer.chain(inner.clone()).collect();
        for (first, second) in values.iter().flat_map(|first| values.iter().map(move |second| (first, second))) {
            assert_eq!(is_same_value(&format!("{first:#}"), second), first == second, "{first} and {second}");
        }
    }

    /// The server keeps the text of some fields as it was sent, such as a ControllerRevision's `data`.
    #[test]
    fn a_repeated_field_does_not_stand_for_a_missing_one() {
        let (stored, wanted) = (r#"{"a":1,"a":1}"#, json!({"a": 1, "b": 2}));
        assert!(!is_same_value(stored, &wanted));
        assert!(!merge_changes_nothing(stored, &wanted));
    }

    #[test]
    fn knows_a_merge_patch_that_changes_nothing() {
        let target = json!({"a": {"b": 1, "list": [1, 2]}, "null": null}).to_string();
        assert!(merge_changes_nothing(&target, &json!({"a": {"b": 1, "gone": null}})));
        for patch in [json!({"a": {"b": null}}), json!({"a": {"list": [1]}}), json!({"c": {}}), json!({"null": null})] {
            assert!(!merge_changes_nothing(&target, &patch), "{patch}");
        }
        for (same, is_kept) in [(json!({"list": [null, {}]}), true), (json!({"list": [{"a": null}]}), false)] {
            assert_eq!(merge_changes_nothing(&same.to_string(), &same), is_kept, "{same}");
        }
    }
}
