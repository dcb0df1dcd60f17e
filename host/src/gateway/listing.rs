//! A list that a plugin reads page by page.

use std::sync::Arc;

use super::Collection;
use crate::api::{Object, Projection};
use crate::fault::{Answer, Fault};

/// Small enough for a guest with a garbage collector, large enough that calls cost nothing.
const PAGE_BYTES: usize = 256 << 10;
/// Each open listing pins its objects in the host.
const MAX_OPEN: usize = 32;

pub struct Listing {
    pub at: Collection,
    objects: std::vec::IntoIter<Arc<Object>>,
    fields: Projection,
}

impl Listing {
    pub fn new(at: Collection, objects: Vec<Arc<Object>>, fields: Projection) -> Self {
        Self { at, objects: objects.into_iter(), fields }
    }

    pub fn check_room(open: usize) -> Answer<()> {
        if open < MAX_OPEN {
            return Ok(());
        }
        Err(Fault::invalid(format!("at most {MAX_OPEN} listings may be open at once: drop those that are read")))
    }

    pub fn next_page(&mut self) -> Option<Vec<u8>> {
        let mut page = String::new();
        while page.len() < PAGE_BYTES
            && let Some(object) = self.objects.next()
        {
            page.push(if page.is_empty() { '[' } else { ',' });
            self.fields.write(&object, &mut page);
        }
        (!page.is_empty()).then(|| (page + "]").into_bytes())
    }
}
