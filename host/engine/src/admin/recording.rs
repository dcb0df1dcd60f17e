//! Serves one reconcile from the history as a file that can be replayed.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};

use super::inspector::Inspector;
use super::view::KeyQuery;
use crate::history::Recording;
use crate::tracking::Key;

impl Inspector {
    /// A reconcile whose key the query does not match, its kind aside, is not found.
    pub(crate) fn recording(&self, id: u64, query: &KeyQuery) -> Response {
        let is_meant = |key: &Key| {
            query.plugin.as_ref().is_none_or(|plugin| plugin == key.plugin())
                && query.fits_cluster(key.cluster())
                && query.fits_name(&key.name)
        };
        let Some(record) = self.history.all().into_iter().find(|record| record.id == id && is_meant(&record.key))
        else {
            return (StatusCode::NOT_FOUND, format!("reconcile {id} is no longer in the history")).into_response();
        };
        match Recording::of(&record) {
            Ok(recording) => {
                let disposition = format!("attachment; filename=\"reconcile-{id}.json\"");
                let text = serde_json::to_string_pretty(&recording).unwrap_or_default() + "\n";
                ([(CONTENT_TYPE, "application/json".into()), (CONTENT_DISPOSITION, disposition)], text).into_response()
            }
            Err(reason) => {
                (StatusCode::CONFLICT, format!("reconcile {id} cannot be replayed: {reason}")).into_response()
            }
        }
    }
}
