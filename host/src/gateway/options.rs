//! Read options. A plugin passes the same few again and again, so each is parsed once and its readers share it.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::api::{Projection, Selection, Selector, json};
use crate::fault::{Answer, Fault};
use crate::tracking::Query;

const MAX_REMEMBERED: usize = 128;
const MAX_REMEMBERED_BYTES: usize = 1024;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    live: bool,
    fields: Projection,
    label_selector: Option<Selector>,
    field_selector: Option<String>,
}

#[derive(Clone)]
pub struct ReadOptions {
    pub live: bool,
    pub query: Arc<Query>,
    has_selector: bool,
}

#[derive(Default)]
pub struct KnownOptions(Mutex<HashMap<Box<[u8]>, ReadOptions>>);

impl KnownOptions {
    pub fn of_get(&self, text: &[u8]) -> Answer<ReadOptions> {
        let options = self.of_list(text)?;
        if options.has_selector {
            Err(Fault::invalid("bad read options: only a list takes selectors"))
        } else {
            Ok(options)
        }
    }

    pub fn of_list(&self, text: &[u8]) -> Answer<ReadOptions> {
        if let Some(known) = self.0.lock().get(text) {
            return Ok(known.clone());
        }
        let Written { live, fields, label_selector, field_selector } = json::argument(text, "read options")?;
        let has_selector = label_selector.is_some() || field_selector.is_some();
        let selection = Selection::new(label_selector.unwrap_or_default(), &field_selector.unwrap_or_default())?;
        let options = ReadOptions { live, query: Arc::new(Query { selection, fields }), has_selector };
        if text.len() <= MAX_REMEMBERED_BYTES {
            let mut known = self.0.lock();
            if known.len() == MAX_REMEMBERED {
                known.clear();
            }
            known.insert(text.into(), options.clone());
        }
        Ok(options)
    }
}
