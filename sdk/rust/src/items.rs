//! Decodes a list, one page at a time.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::bindings::objects;
use crate::error::decode_object;
use crate::{Result, Type};

/// The objects of [`Api::items`](crate::Api::items).
pub struct Items<T> {
    pages: Pages,
    page: std::vec::IntoIter<Result<T>>,
}

/// The pages of [`Api::pages`](crate::Api::pages).
pub struct Pages {
    kind: Type,
    listing: objects::Listing,
}

/// Some objects of a list, as JSON.
pub struct Page {
    kind: Type,
    json: Vec<u8>,
}

impl<T> Items<T> {
    pub(crate) fn new(pages: Pages) -> Self {
        Self { pages, page: Vec::new().into_iter() }
    }
}

impl Pages {
    pub(crate) fn new(kind: Type, listing: objects::Listing) -> Self {
        Self { kind, listing }
    }
}

impl Page {
    /// Decodes the objects as a type that may borrow from the page, as one with [`Str`](crate::Str) fields does.
    ///
    /// An object that cannot be decoded fails alone.
    pub fn items<'a, T: Deserialize<'a>>(&'a self) -> impl Iterator<Item = Result<T>> + use<T> {
        decode_page(self.kind, &self.json).into_iter()
    }
}

/// An object that cannot be decoded fails alone.
pub(crate) fn decode_page<'a, T: Deserialize<'a>>(kind: Type, page: &'a [u8]) -> Vec<Result<T>> {
    // Checking the whole page for UTF-8 is quicker than checking each string.
    if let Ok(Ok(objects)) = str::from_utf8(page).map(serde_json::from_str::<Vec<T>>) {
        return objects.into_iter().map(Ok).collect();
    }
    let decode_one = |object: &'a RawValue| decode_object(object.get().as_bytes(), kind.kind);
    match serde_json::from_slice::<Vec<&RawValue>>(page) {
        Ok(objects) => objects.into_iter().map(decode_one).collect(),
        Err(error) => vec![Err(error.into())],
    }
}

impl Iterator for Pages {
    type Item = Page;

    fn next(&mut self) -> Option<Page> {
        Some(Page { kind: self.kind, json: self.listing.next_page()? })
    }
}

impl<T: DeserializeOwned> Iterator for Items<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(object) = self.page.next() {
                return Some(object);
            }
            let Page { kind, json } = self.pages.next()?;
            self.page = decode_page(kind, &json).into_iter();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Str;

    #[test]
    fn a_borrowed_object_that_cannot_be_decoded_fails_alone() {
        #[derive(Debug, Deserialize)]
        struct Note<'a> {
            #[serde(borrow)]
            text: Str<'a>,
        }
        let json = br#"[{"text":"a"},{"metadata":{"name":"b"},"text":7},{"text":"c\n"}]"#.into();
        let page = Page { kind: Type::new("v1", "Note", "notes"), json };
        let notes: Vec<Result<Note>> = page.items().collect();
        assert_eq!([&*notes[0].as_ref().unwrap().text, &notes[2].as_ref().unwrap().text], ["a", "c\n"]);
        assert!(notes[1].as_ref().unwrap_err().to_string().contains("cannot decode Note b at `text`"));
    }
}
