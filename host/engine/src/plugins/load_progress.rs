//! How far the loading of one file or object has got, for `oarlock status` and a Plugin's status.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// `/api/v1/status` shows a variant's name, so none may be renamed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LoadStage {
    /// It waits for its turn.
    Waiting,
    Pulling,
    Compiling,
    /// The plugin is describing itself.
    Starting,
}

pub struct LoadProgress {
    pub file: String,
    /// Every stage so far, with the current one last.
    stages: Mutex<Vec<LoadStage>>,
    started: Instant,
}

impl LoadProgress {
    pub fn new(file: String) -> Self {
        Self { file, stages: Mutex::default(), started: Instant::now() }
    }

    pub fn stage(&self) -> LoadStage {
        self.stages.lock().last().copied().unwrap_or(LoadStage::Waiting)
    }

    pub fn has_reached(&self, stage: LoadStage) -> bool {
        self.stages.lock().contains(&stage)
    }

    pub fn set(&self, stage: LoadStage) {
        self.stages.lock().push(stage);
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}
