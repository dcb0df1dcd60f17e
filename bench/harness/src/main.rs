//! Measures Oarlock beside controller-runtime and plain kube-rs. `docs/performance.md` describes the method.

mod chart;
mod contestant;
mod fanout;
mod go_plugins;
mod many;
mod member_view;
mod members;
mod operator;
mod report;
mod results;
mod rollup;
mod rows;
mod running;
mod sites;
mod stopwatch;
mod usage;
mod workers;
mod writes;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use contestant::Contestant;
use results::Results;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    RollupSmall,
    RollupSaturated,
    RollupLarge,
    RollupRandom,
    #[value(name = "list-20")]
    List20,
    #[value(name = "list-200")]
    List200,
    #[value(name = "list-2000")]
    List2000,
    FanoutSmall,
    FanoutLarge,
    FanoutFar,
    Many,
    GoPlugins,
    OperatorSmall,
    OperatorLarge,
}

/// Run it through `make bench`, which builds the contestants.
#[derive(Parser)]
pub struct Plan {
    /// A tiny run, which only shows that the benchmark works
    #[arg(long)]
    quick: bool,
    #[arg(long, default_value_t = 3, default_value_if("quick", "true", "1"))]
    rounds: usize,
    /// The workloads to run [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// The contestants that take turns [default: all]
    #[arg(long, value_delimiter = ',')]
    contestants: Vec<Contestant>,
    /// Leave out the relist, the hanging members and the spinning tenant
    #[arg(long)]
    no_faults: bool,
    /// Keep the samples of the other workloads from the run before
    #[arg(long)]
    resume: bool,
    /// Where the samples, the tables, the chart and the contestants' logs go
    #[arg(long, default_value = "target/bench")]
    output: PathBuf,
}

impl Plan {
    /// Picks a workload's full size, or its size for `--quick`.
    fn size(&self, full: usize, quick: usize) -> usize {
        if self.quick { quick } else { full }
    }

    /// The chosen contestants among `eligible`.
    fn chosen(&self, eligible: &[Contestant]) -> impl Iterator<Item = Contestant> {
        eligible
            .iter()
            .copied()
            .filter(|contestant| self.contestants.is_empty() || self.contestants.contains(contestant))
    }

    /// The order in which the chosen contestants among `eligible` run.
    fn turns(&self, eligible: &[Contestant]) -> Vec<Contestant> {
        self.rotate(&Vec::from_iter(self.chosen(eligible)))
    }

    /// Repeats `all` for each round. Each round starts with another one.
    fn rotate<T: Copy>(&self, all: &[T]) -> Vec<T> {
        (0..self.rounds).flat_map(|round| all.iter().copied().cycle().skip(round).take(all.len())).collect()
    }

    /// How many rounds run with an injected fault.
    fn fault_rounds(&self) -> usize {
        if self.no_faults { 0 } else { self.rounds }
    }

    fn run(&self, workload: Workload, results: &mut Results) -> Result<()> {
        let name = workload.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        results.forget(&name);
        let figures = &mut results.for_workload(&name, &self.output);
        match workload {
            Workload::RollupSmall => rollup::check_workers(self).and_then(|()| rollup::run_small(self, figures)),
            Workload::RollupSaturated => rollup::run_saturated(self, figures),
            Workload::RollupLarge => rollup::run_large(self, figures),
            Workload::RollupRandom => rollup::run_random(self, figures),
            Workload::List20 => rollup::run_list(self, figures, 20),
            Workload::List200 => rollup::run_list(self, figures, self.size(200, 30)),
            Workload::List2000 => rollup::run_list(self, figures, self.size(2000, 40)),
            Workload::FanoutSmall => {
                fanout::check_workers(self).and_then(|()| fanout::run(self, figures, self.size(20, 2), false))
            }
            Workload::FanoutLarge => fanout::run(self, figures, self.size(200, 10), true),
            Workload::FanoutFar => fanout::run_far(self, figures, self.size(200, 4)),
            Workload::Many => many::check_workers(self).and_then(|()| many::run(self, figures, self.size(50, 3))),
            Workload::GoPlugins => go_plugins::run(self, results),
            Workload::OperatorSmall => operator::run(self, figures, 1),
            Workload::OperatorLarge => operator::run(self, figures, self.size(200, 2)),
        }
    }

    fn run_all(&self) -> Result<()> {
        let samples = self.output.join(report::SAMPLES);
        let mut results = Results::default();
        if self.resume {
            let text = fs::read(&samples).with_context(|| format!("cannot resume from {}", samples.display()))?;
            results = serde_json::from_slice(&text)?;
        }
        for &workload in if self.workloads.is_empty() { Workload::value_variants() } else { &self.workloads } {
            self.run(workload, &mut results)?;
            report::write(&results, &self.output)?;
        }
        print!("{}", report::tables(&results));
        Ok(())
    }
}

fn main() -> Result<()> {
    let plan = Plan::parse();
    oarlock_localfleet::stop_waiting_on_signals()?;
    let ended = plan.run_all();
    contestant::forget_compiled();
    ended
}
