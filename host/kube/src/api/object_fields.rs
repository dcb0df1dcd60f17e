//! Splits an object's JSON into its fields and those of its metadata, in one pass.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json::JsonFields;
use super::scan::JsonString;

/// The fields of a Kubernetes object, each with its value still as text.
pub struct ObjectFields<'a> {
    pub(super) metadata: Option<JsonFields<'a>>,
    /// All but `metadata`.
    pub(super) others: JsonFields<'a>,
}

impl<'de> Deserialize<'de> for ObjectFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Collect)
    }
}

struct Collect;

impl<'de> Visitor<'de> for Collect {
    type Value = ObjectFields<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut metadata = None;
        let mut others = Vec::new();
        while let Some(JsonString(name)) = map.next_key()? {
            if name == "metadata" {
                metadata = map.next_value()?;
            } else {
                others.push((name, map.next_value::<&RawValue>()?.get()));
            }
        }
        Ok(ObjectFields { metadata, others: JsonFields(others) })
    }
}
