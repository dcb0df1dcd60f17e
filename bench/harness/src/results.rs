//! Collects the samples of one run, and computes their statistics.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::contestant::{Contestant, PreparedContestant};
use crate::running::{Running, Work};

/// All samples of a run, by workload, figure and contestant. Each round adds one.
#[derive(Default, Serialize, Deserialize)]
pub struct Results(BTreeMap<String, BTreeMap<String, BTreeMap<Contestant, Vec<f64>>>>);

/// Records one workload's samples in the run's [`Results`], and compares its contestants' end states.
pub struct WorkloadResults<'a> {
    results: &'a mut Results,
    workload: &'a str,
    /// Where the contestants' logs go.
    folder: PathBuf,
    end_state: Option<(Contestant, Vec<Value>)>,
}

impl Results {
    /// Drops the samples that an earlier run has left of a workload.
    pub fn forget(&mut self, workload: &str) {
        self.0.remove(workload);
    }

    /// Adds to a workload's samples. Its logs go into a folder in `output`.
    pub fn for_workload<'a>(&'a mut self, workload: &'a str, output: &Path) -> WorkloadResults<'a> {
        WorkloadResults { results: self, workload, folder: output.join("logs"), end_state: None }
    }

    pub fn samples(&self, workload: &str, figure: &str, contestant: Contestant) -> Vec<f64> {
        let samples = self.0.get(workload).and_then(|figures| figures.get(figure)?.get(&contestant));
        samples.cloned().unwrap_or_default()
    }
}

impl WorkloadResults<'_> {
    /// Records one sample, and prints it as progress.
    pub fn note(&mut self, contestant: Contestant, figure: &'static str, value: f64) {
        eprintln!("{:<16} {:<16} {figure:<22} {value:>10.3}", self.workload, format!("{contestant:?}"));
        let figures = self.results.0.entry(self.workload.into()).or_default();
        figures.entry(figure.into()).or_default().entry(contestant).or_default().push(value);
    }

    /// Records what a contestant has spent on each of this many changes since `before`.
    pub fn note_work(&mut self, running: &Running, before: Work, changes: usize) -> Result<()> {
        let now = running.work()?;
        let each = |spent: f64| spent / changes as f64;
        self.note(running.contestant(), "CPU ms", each(now.cpu_milliseconds - before.cpu_milliseconds));
        self.note(running.contestant(), "context switches", each(now.context_switches - before.context_switches));
        Ok(())
    }

    pub fn note_memory(&mut self, running: &Running) {
        self.note(running.contestant(), "steady MiB", running.mebibytes());
        self.note(running.contestant(), "anonymous MiB", running.anonymous_mebibytes());
        self.note(running.contestant(), "peak MiB", running.peak_mebibytes());
    }

    /// Records the time and the peak memory of Oarlock's first start, if this turn had one.
    pub fn note_first_start(&mut self, prepared: &PreparedContestant) {
        if let Some(first_start) = prepared.first_start {
            self.note(prepared.contestant, "first start s", first_start.seconds);
            self.note(prepared.contestant, "first start MiB", first_start.peak_mebibytes);
        }
    }

    /// Keeps the log of a contestant's latest turn, so that anybody can check that it ran well.
    pub fn keep_log(&self, running: &Running) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        Ok(fs::write(self.folder.join(format!("{}-{:?}.log", self.workload, running.contestant())), running.log())?)
    }

    /// Fails unless every turn ends with the objects that the first one did.
    pub fn check_end_state(&mut self, contestant: Contestant, objects: Vec<Value>) -> Result<()> {
        let (first, expected) = self.end_state.get_or_insert_with(|| (contestant, objects.clone()));
        ensure!(
            !objects.is_empty() && objects.len() == expected.len(),
            "{contestant:?} left other objects than {first:?}"
        );
        for (object, expected) in objects.iter().zip(expected) {
            ensure!(object == expected, "{contestant:?} left\n{object}\nwhere {first:?} left\n{expected}");
        }
        Ok(())
    }
}

/// A percentile of the latencies by nearest rank, in milliseconds. `share` is between 0 and 1.
pub fn percentile(latencies: &[Duration], share: f64) -> f64 {
    let mut sorted = latencies.to_vec();
    sorted.sort();
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).map_or(f64::NAN, |latency| latency.as_secs_f64() * 1e3)
}

pub fn median(samples: &[f64]) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    Some(f64::midpoint(*sorted.get(sorted.len() / 2)?, sorted[(sorted.len() - 1) / 2]))
}

/// Text that stands for a hash or an ID, and is the same in every run.
pub fn digits(seed: impl std::fmt::Display, count: usize) -> String {
    hex::encode(Sha256::digest(seed.to_string()))[..count].into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn percentiles_and_medians_are_the_usual_ones() {
        let latencies: Vec<_> = (1..=200).rev().map(Duration::from_millis).collect();
        assert_eq!([0.5, 0.99].map(|share| percentile(&latencies, share).round()), [100.0, 198.0]);
        assert_eq!([median(&[3.0, 1.0, 9.0]), median(&[4.0, 1.0]), median(&[])], [Some(3.0), Some(2.5), None]);
    }

    #[test]
    fn another_end_state_fails_the_run() {
        let mut results = Results::default();
        let mut figures = results.for_workload("any", Path::new(""));
        figures.check_end_state(Contestant::Oarlock, vec![json!(1)]).unwrap();
        figures.check_end_state(Contestant::Go, vec![json!(1)]).unwrap();
        assert!(figures.check_end_state(Contestant::KubeRs, vec![json!(2)]).is_err());
        assert!(figures.check_end_state(Contestant::KubeRs, vec![json!(1), json!(1)]).is_err());
    }
}
