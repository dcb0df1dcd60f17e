//! What the tracker knows, for people who ask.

use std::sync::Arc;

use super::{Failure, Key, Source, Tracker};

impl Tracker {
    pub fn sources(&self) -> Vec<Arc<Source>> {
        self.state.lock().sources_by_origin.values().flatten().cloned().collect()
    }

    pub fn source_of(&self, key: &Key) -> Option<Arc<Source>> {
        super::source_of(&self.state.lock().sources_by_origin, key).cloned()
    }

    /// The keys whose latest reconcile failed.
    pub fn failures(&self) -> Vec<(Key, Arc<Failure>)> {
        self.state.lock().notes.iter().filter_map(|(key, notes)| Some((key.clone(), notes.failure.clone()?))).collect()
    }

    pub fn failure_of(&self, key: &Key) -> Option<Arc<Failure>> {
        self.state.lock().notes.get(key)?.failure.clone()
    }

    /// Each read that would wake the key, in words.
    pub fn waits_of(&self, key: &Key) -> Vec<String> {
        let reads: Vec<_> =
            self.state.lock().reads.of(key).map(|(topic, filter)| (topic.clone(), filter.clone())).collect();
        reads.iter().map(|(topic, filter)| topic.describe(filter)).collect()
    }
}
