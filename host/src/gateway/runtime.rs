//! The calls that need no cluster: logs, randomness and settings.

use std::time::Duration;

use super::budget::LOG_LINE_OVERHEAD;
use super::{Level, Run};
use crate::fault::{Answer, Class, Fault, shorten};
use crate::tracking::{Filter, Topic, log_key};

const MAX_RANDOM_BYTES: u32 = 65_536;
pub const MAX_LINE_BYTES: usize = 8192;

pub fn random(count: u32) -> Answer<Vec<u8>> {
    if count > MAX_RANDOM_BYTES {
        return Err(Fault::invalid(format!("one call gives at most {MAX_RANDOM_BYTES} random bytes")));
    }
    let mut bytes = vec![0; count as usize];
    getrandom::fill(&mut bytes).map_err(|error| Fault::new(Class::Failed, "Failed", error.to_string()))?;
    Ok(bytes)
}

impl Run {
    pub(super) fn settings(&self) -> Answer<Vec<u8>> {
        self.services.tracker.depend(&self.key, Topic::Settings(self.plugin.id.clone()), Filter::Always);
        self.terms().settings.clone()
    }

    /// A plugin's fields stay one text value, so that they cannot pose as the host's.
    pub(super) fn log(&self, level: Level, message: &str, fields: &[u8]) {
        let message = shorten(message.into(), MAX_LINE_BYTES);
        let fields = (!fields.is_empty()).then(|| shorten(String::from_utf8_lossy(fields).into(), MAX_LINE_BYTES));
        if !self.may_log(message.len() + fields.as_ref().map_or(0, String::len)) {
            return;
        }
        match level {
            Level::Debug => log_key!(debug, self.key, from = "plugin", fields, "{message}"),
            Level::Info => log_key!(info, self.key, from = "plugin", fields, "{message}"),
            Level::Warn => log_key!(warn, self.key, from = "plugin", fields, "{message}"),
            Level::Error => log_key!(error, self.key, from = "plugin", fields, "{message}"),
        }
    }

    /// Charges a line with this much of the plugin's text to its log rate.
    pub fn may_log(&self, bytes: usize) -> bool {
        let (bucket, rate) = (&self.account.log, self.terms().limits.log_bytes_per_second);
        let has_room = bucket.take(bytes + LOG_LINE_OVERHEAD, rate.0, Duration::from_secs(1)).is_ok();
        if !has_room && bucket.is_notice_due() {
            log_key!(
                warn,
                self.key,
                error = Fault::exhausted("logBytesPerSecond", rate).message,
                "log lines are being dropped"
            );
        }
        has_room
    }
}
