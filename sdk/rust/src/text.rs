//! A string for types that borrow from a page.

use std::borrow::{Borrow, Cow};
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// A string that borrows from the [`Page`](crate::Page) that it was decoded from, unless its JSON has an escape.
///
/// A `&str` would fail to decode then, and serde copies every `Cow` that is inside an `Option` or a `Vec`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Str<'_> {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Str<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq<str> for Str<'_> {
    fn eq(&self, other: &str) -> bool {
        **self == *other
    }
}

impl PartialEq<&str> for Str<'_> {
    fn eq(&self, other: &&str) -> bool {
        **self == **other
    }
}

impl<'a> From<&'a str> for Str<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

impl From<Str<'_>> for String {
    fn from(text: Str<'_>) -> Self {
        text.0.into_owned()
    }
}

impl fmt::Display for Str<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_copied_only_if_it_has_an_escape() {
        let texts: Vec<Option<Str>> = serde_json::from_str(r#"["plain", "a \u003c b"]"#).unwrap();
        assert!(matches!(texts[0], Some(Str(Cow::Borrowed("plain")))));
        assert_eq!(texts[1].as_deref(), Some("a < b"));
    }

    #[test]
    fn a_map_with_such_keys_is_read_by_str() {
        let labels: std::collections::HashMap<Str, Str> = serde_json::from_str(r#"{"a\u0070p": "web"}"#).unwrap();
        assert_eq!(labels["app"], "web");
    }
}
