//! A reply that is decoded only if it is used.

use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Result;
use crate::error::decode_object;

/// The JSON of a `T`, which has not been decoded yet. [`Api::lazy`](crate::Api::lazy) gives these.
pub struct Lazy<T> {
    json: Box<RawValue>,
    decoded_as: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Lazy<T> {
    /// Decodes the object.
    pub fn decode(&self) -> Result<T> {
        decode_object(self.json.get().as_bytes(), "the object")
    }
}

impl<'de, T> Deserialize<'de> for Lazy<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self { json: Deserialize::deserialize(input)?, decoded_as: PhantomData })
    }
}

/// It leaves the JSON out, which may be a Secret.
impl<T> fmt::Debug for Lazy<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lazy").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::error::decode;

    #[test]
    fn a_wrong_type_shows_only_when_it_is_decoded() {
        let right: Lazy<Vec<u8>> = decode(b"[1, 2]", "it").unwrap();
        assert_eq!(right.decode().unwrap(), [1, 2]);
        let wrong: Lazy<BTreeMap<String, u8>> = decode(br#"{"metadata": {"name": "a"}}"#, "it").unwrap();
        assert!(wrong.decode().unwrap_err().to_string().contains("cannot decode the object a at `metadata`"));
    }
}
