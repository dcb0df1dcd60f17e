//! Formats the samples as the tables of `docs/performance.md`.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::chart;
use crate::results::{Results, median};
use crate::rows::{Listing, Row, Table};

pub const SAMPLES: &str = "samples.json";

/// Writes the samples, the tables and the chart into a folder.
pub fn write(results: &Results, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join(SAMPLES), serde_json::to_vec_pretty(results)?)?;
    fs::write(folder.join("tables.md"), tables(results))?;
    Ok(fs::write(folder.join("performance.svg"), chart::draw(&results.targets()))?)
}

/// Formats all tables that have a row as Markdown.
pub fn tables(results: &Results) -> String {
    let mut text = String::new();
    for Table { title, columns: [ours, theirs], rows } in results.tables().iter().filter(|table| !table.rows.is_empty())
    {
        let _ = writeln!(text, "## {title}\n\n| Figure | {ours} | {theirs} | Ratio |\n|---|--:|--:|--:|");
        for row in rows {
            let _ = writeln!(
                text,
                "| {} | {} | {} | {} |",
                row.label,
                spread(&row.ours),
                spread(&row.theirs),
                verdict(row)
            );
        }
        text.push('\n');
    }
    for Listing { columns, mut rows } in [results.operator(), results.load_costs()] {
        rows.retain(|(_, samples)| samples.iter().any(|samples| !samples.is_empty()));
        if rows.is_empty() {
            continue;
        }
        let _ = writeln!(text, "| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
        for (label, samples) in rows {
            let cells: Vec<_> = samples.iter().map(|samples| spread(samples)).collect();
            let _ = writeln!(text, "| {label} | {} |", cells.join(" | "));
        }
        text.push('\n');
    }
    text
}

/// Formats the ratio of the medians with its target, and marks a missed one.
fn verdict(row: &Row) -> String {
    match (row.ratio(), row.target) {
        (None, _) => String::new(),
        (Some(ratio), None) => format!("{ratio:.2}"),
        (Some(ratio), Some(target)) if ratio > target => format!("**{ratio:.2}, misses {target}**"),
        (Some(ratio), Some(target)) => format!("{ratio:.2}, meets {target}"),
    }
}

/// Formats the samples' median, and their range if they differ.
fn spread(samples: &[f64]) -> String {
    let Some(middle) = median(samples) else { return String::new() };
    let [least, most] = [f64::min, f64::max].map(|pick| rounded(samples.iter().copied().fold(middle, pick)));
    if least == most { least } else { format!("{} ({least}–{most})", rounded(middle)) }
}

/// Formats a number with about three significant digits. It keeps every digit before the point, and at most two after.
fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Contestant::{Oarlock, TrimmedGo};

    #[test]
    fn a_row_has_medians_their_range_and_an_outcome() {
        let mut results = Results::default();
        let mut figures = results.for_workload("rollup-small", Path::new(""));
        for (ours, theirs) in [(0.5, 1.0), (0.7, 1.2), (0.9, 1.1)] {
            for (figure, factor) in [("CPU ms", 1.0), ("p50 ms", 10.0)] {
                figures.note(Oarlock, figure, ours * factor);
                figures.note(TrimmedGo, figure, theirs * factor);
            }
        }
        let tables = tables(&results);
        assert!(tables.contains("second, ms | 0.70 (0.50–0.90) | 1.10 (1–1.20) | **0.64, misses 0.6** |"), "{tables}");
        assert!(tables.contains("p50, ms | 7 (5–9) | 11 (10–12) | 0.64, meets 1 |"), "{tables}");
        assert!(!tables.contains("saturated"), "{tables}");
    }
}
