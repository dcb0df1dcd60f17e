//! Finds the fields in which two versions of an object differ.

use std::fmt::{self, Write};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use oarlock_common::shorten;
use serde_json::Value;

const MAX_NAME_BYTES: usize = 100;
const MAX_VALUE_BYTES: usize = 60;

#[derive(Clone, Copy, Hash)]
enum Segment<'a> {
    Name(&'a str),
    Index(usize),
}

/// A field that holds no others, with its value before and after. It is displayed as its path.
pub struct ChangedValue<'a> {
    path: &'a [Segment<'a>],
    /// A hash of the path. Paths themselves could together be far larger than their object.
    pub path_id: u64,
    values: [Option<&'a Value>; 2],
}

impl ChangedValue<'_> {
    /// A hash of the value that it gets. It is the same for all times, which no two runs need agree on.
    pub fn value_id(&self) -> u64 {
        let is_time =
            self.values[1].and_then(Value::as_str).is_some_and(|text| text.parse::<jiff::Timestamp>().is_ok());
        if is_time { 0 } else { hash(self.values[1]) }
    }

    /// The path and both values, shortened.
    pub fn with_values(&self) -> String {
        let shown =
            |value: Option<&Value>| value.map_or("(none)".into(), |it| shorten(it.to_string(), MAX_VALUE_BYTES));
        format!("{self} {} -> {}", shown(self.values[0]), shown(self.values[1]))
    }
}

impl fmt::Display for ChangedValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.path.iter().enumerate() {
            match *segment {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Name(name) => {
                    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
                    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
                        write!(f, "[{name:?}]")?;
                        continue;
                    }
                    if position > 0 {
                        f.write_char('.')?;
                    }
                    f.write_str(name)?;
                }
            }
        }
        Ok(())
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

pub fn for_each_changed_value(versions: &[Option<Value>; 2], mut visit: impl FnMut(&ChangedValue)) {
    walk(&mut Vec::new(), 0, versions.each_ref().map(Option::as_ref), &mut visit);
}

fn walk<'a>(
    path: &mut Vec<Segment<'a>>,
    path_id: u64,
    values: [Option<&'a Value>; 2],
    visit: &mut dyn FnMut(&ChangedValue),
) {
    let present = || values.into_iter().flatten();
    let children = if present().all(Value::is_object) {
        let mut names = Vec::from_iter(present().filter_map(Value::as_object).flat_map(|map| map.keys()));
        names.sort();
        names.dedup();
        Vec::from_iter(names.into_iter().map(|name| Segment::Name(name)))
    } else if present().all(Value::is_array) {
        Vec::from_iter((0..present().filter_map(Value::as_array).map(Vec::len).max().unwrap_or(0)).map(Segment::Index))
    } else {
        Vec::new()
    };
    if children.is_empty() && values[0] != values[1] {
        visit(&ChangedValue { path, path_id, values });
    }
    for segment in children {
        let child = |value: Option<&'a Value>| match segment {
            Segment::Name(name) => value?.get(name),
            Segment::Index(index) => value?.get(index),
        };
        path.push(segment);
        walk(path, hash((path_id, segment)), values.map(child), visit);
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_changed_field_is_found_by_its_path() {
        let before = json!({"same": [1], "list": [1, {"a": 1}], "gone": {"b": 2}, "type": {"c": 3}});
        let after = json!({"same": [1], "list": [1, {"a": 2}, 3], "new": {"x.y/z": {}}, "type": "text"});
        let mut found = Vec::new();
        for_each_changed_value(&[Some(before), Some(after)], |changed| found.push(changed.with_values()));
        let expected = [
            "gone.b 2 -> (none)",
            "list[1].a 1 -> 2",
            "list[2] (none) -> 3",
            r#"new["x.y/z"] (none) -> {}"#,
            r#"type {"c":3} -> "text""#,
        ];
        assert_eq!(found, expected);
    }
}
