//! The calls that need no cluster: logs, clocks, randomness and settings.

use std::time::Duration;

use oarlock_common::{Error, ErrorClass, Reason, Result, shorten};
use oarlock_sandbox::{Level, Reply};

use super::budget::LOG_LINE_OVERHEAD;
use super::client::KeyClient;
use crate::tracking::{ChangeFilter, Dependency, log_key};

const MAX_RANDOM_BYTES: u32 = 65_536;
const MAX_LINE_BYTES: usize = 8192;

/// Makes the reply for a clock's reading, in nanoseconds.
pub fn time(reading: Duration) -> Reply {
    Reply::Time(reading.as_nanos().try_into().unwrap_or(u64::MAX))
}

/// Makes a reply of `count` random bytes from the operating system.
pub fn random(count: u32) -> Result<Reply> {
    if count > MAX_RANDOM_BYTES {
        return Err(Error::invalid(format!("one call gives at most {MAX_RANDOM_BYTES} random bytes")));
    }
    let mut bytes = vec![0; count as usize];
    getrandom::fill(&mut bytes).map_err(|error| Error::new(ErrorClass::Failed, Reason::Failed, error.to_string()))?;
    Ok(Reply::Random(bytes))
}

impl KeyClient {
    /// Returns the plugin's settings, and has the key woken when they change.
    pub(super) fn settings(&self) -> Result<Reply> {
        self.depend(Dependency::Settings(self.revision.plugin.clone()), ChangeFilter::Always);
        self.config().settings.clone().map(Reply::Json)
    }

    /// Writes a plugin's log line, if its rate limit allows.
    ///
    /// The plugin's fields stay one text value, so that they cannot pose as the host's.
    pub(super) fn log(&self, level: Level, message: &str, fields: &[u8]) {
        let message = shorten(message.into(), MAX_LINE_BYTES);
        let fields = if fields.is_empty() {
            None
        } else {
            Some(shorten(String::from_utf8_lossy(fields).into(), MAX_LINE_BYTES))
        };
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

    /// Charges a line with this much of the plugin's text to its log rate limit, and returns whether it may be written.
    pub(crate) fn may_log(&self, bytes: usize) -> bool {
        let (bucket, rate) = (&self.account.log, self.config().limits.log_bytes_per_second);
        let has_room = bucket.take(bytes + LOG_LINE_OVERHEAD, rate.0, Duration::from_secs(1)).is_ok();
        if !has_room && bucket.is_notice_due() {
            log_key!(
                warn,
                self.key,
                error = Error::exhausted("logBytesPerSecond", rate).message,
                "log lines are being dropped"
            );
        }
        has_room
    }
}
