//! What belongs to one instance: its session, its memory limit and where it runs.

use wasmtime::ResourceLimiter;

use super::background::Switch;
use super::wasi::Wasi;
use crate::fault::{Answer, Fault};
use crate::gateway::{Call, Level, Session};

const FOREGROUND_TICKS: u32 = 2;

pub struct Guest {
    pub session: Session,
    pub listings_made: u32,
    pub switch: Switch,
    /// Since its last call, because others' ticks also pass while it waits in one.
    ticks: u32,
    memory_bytes: usize,
    /// Made on first use, because most plugins import no WASI.
    pub wasi: Option<Box<Wasi>>,
}

impl Guest {
    pub fn new(session: Session) -> Self {
        Self { session, listings_made: 0, switch: Switch::default(), ticks: 0, memory_bytes: 0, wasi: None }
    }

    /// A tenant that computes for long gets only idle cores, until it would risk its wall time.
    pub fn note_tick(&mut self) {
        self.ticks = self.ticks.saturating_add(1);
        let has_time = self.session.started.elapsed() < self.session.limits.wall_time.0 / 2;
        self.switch.set(self.session.is_of_tenant() && self.ticks > FOREGROUND_TICKS && has_time);
    }

    pub async fn call(&mut self, call: Call) -> Result<Answer<Option<Vec<u8>>>, Fault> {
        if !call.is_ambient() {
            self.ticks = 0;
            self.switch.come_back().await;
        }
        self.session.call(call).await
    }

    /// Logs what the instance printed.
    pub async fn finish(mut self) -> Session {
        let printed = self.wasi.map(|wasi| wasi.output.contents()).unwrap_or_default();
        for line in String::from_utf8_lossy(&printed).lines() {
            if self
                .session
                .call(Call::Log { level: Level::Info, message: line.into(), fields: Vec::new() })
                .await
                .is_err()
            {
                break;
            }
        }
        self.session
    }
}

impl ResourceLimiter for Guest {
    /// Traps instead of refusing, so that the report names the limit and not the guest's reaction.
    fn memory_growing(&mut self, current: usize, desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        let limit = self.session.limits.memory;
        self.memory_bytes = self.memory_bytes.saturating_add(desired - current);
        if self.memory_bytes > limit.0 { Err(Fault::exhausted("memory", limit).into()) } else { Ok(true) }
    }

    /// The pool bounds each table.
    fn table_growing(&mut self, _current: usize, _desired: usize, _maximum: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}
