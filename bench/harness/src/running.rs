//! Measures a contestant's running processes.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use oarlock_localfleet::{Process, until, with_peak};
use rustix::process::Signal;

use crate::contestant::{Contestant, PreparedContestant};
use crate::usage;

/// A contestant's running processes. Each measurement is the sum over them and their children.
pub struct Running {
    processes: Vec<Process>,
    sampled_peak: f64,
    pub prepared: PreparedContestant,
}

/// What a contestant has spent since it started.
#[derive(Clone, Copy)]
pub struct Work {
    pub cpu_milliseconds: f64,
    pub context_switches: f64,
}

impl PreparedContestant {
    pub fn start(mut self) -> Result<Running> {
        Ok(Running { processes: self.start_processes()?, sampled_peak: 0.0, prepared: self })
    }
}

impl Drop for Running {
    /// Lets a single process end by itself, because only then does a build that gathers a profile write it.
    fn drop(&mut self) {
        if let [process] = &mut self.processes[..] {
            let _ = process.signal(Signal::TERM).and_then(|()| process.wait());
        }
    }
}

impl Running {
    pub fn contestant(&self) -> Contestant {
        self.prepared.contestant
    }

    /// Fails if a process has ended. It also samples the memory, so that the peak includes short-lived children.
    pub fn check(&mut self) -> Result<()> {
        self.sampled_peak = self.sampled_peak.max(self.resident_mebibytes());
        self.processes.iter_mut().try_for_each(Process::check_running)
    }

    /// Has Go collect and return the garbage of its start, so that its steady memory is not overstated.
    pub fn settle(&mut self) -> Result<()> {
        if !self.contestant().collects_on_signal() {
            return Ok(());
        }
        for process in &mut self.processes {
            process.signal(Signal::USR1)?;
            until("a collection", || {
                Ok(fs::read_to_string(&process.log)?.contains("garbage collected").then_some(()))
            })?;
        }
        Ok(())
    }

    /// Waits for half a second in which the processes take less than a tenth of a core.
    pub fn until_idle(&self) -> Result<()> {
        const SPAN: Duration = Duration::from_millis(500);
        until("the contestant to be idle", || {
            let before = self.work()?.cpu_milliseconds;
            std::thread::sleep(SPAN);
            Ok((self.work()?.cpu_milliseconds - before < SPAN.as_millis() as f64 / 10.0).then_some(()))
        })
    }

    pub fn work(&self) -> Result<Work> {
        let family = self.family();
        Ok(Work {
            cpu_milliseconds: family.iter().map(|&id| Ok(usage::cpu_seconds(id)? * 1e3)).sum::<Result<f64>>()?,
            context_switches: family.into_iter().map(usage::context_switches).sum(),
        })
    }

    /// The proportional set size, in which a page that processes share is divided between them.
    pub fn mebibytes(&self) -> f64 {
        self.family().into_iter().map(usage::proportional_mebibytes).sum()
    }

    /// The memory that no file stands behind, and that the kernel therefore cannot take back.
    pub fn anonymous_mebibytes(&self) -> f64 {
        self.family().into_iter().map(usage::anonymous_mebibytes).sum()
    }

    pub fn resident_mebibytes(&self) -> f64 {
        self.family().into_iter().map(usage::resident_mebibytes).sum()
    }

    pub fn peak_mebibytes(&self) -> f64 {
        self.sampled_peak.max(self.family().into_iter().map(usage::peak_mebibytes).sum())
    }

    /// Runs `work`, and also returns the most anonymous memory that the processes had meanwhile.
    ///
    /// The kernel keeps no record of that peak, so a thread samples it, less often the more processes there are.
    pub fn with_anonymous_peak<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, f64)> {
        let family = self.family();
        let interval = Duration::from_millis(10 * family.len() as u64);
        let sample = || family.iter().copied().map(usage::resident_anonymous_mebibytes).sum();
        with_peak(interval, sample, || work(self))
    }

    /// Resets the peak memory, so that it covers only what follows.
    pub fn forget_peak(&mut self) -> Result<()> {
        self.sampled_peak = 0.0;
        self.family().into_iter().try_for_each(usage::forget_peak)
    }

    /// What the processes have logged.
    pub fn log(&self) -> String {
        self.processes.iter().filter_map(|process| fs::read_to_string(&process.log).ok()).collect()
    }

    /// The IDs of the processes and all their descendants.
    fn family(&self) -> Vec<u32> {
        usage::with_children(&self.processes.iter().map(Process::id).collect::<Vec<_>>())
    }
}
