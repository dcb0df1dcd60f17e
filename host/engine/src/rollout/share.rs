//! Finds the keys of a `percent` step.
//!
//! Each key has a fixed position, from the hash of its name, and those below a cutoff are in the share. No replica knows
//! all keys, so they search for the cutoff together: each counts its keys in parts of a range, and the part in which
//! the sum reaches the share is the next range.

use serde::{Deserialize, Serialize};

/// Every position is below this.
pub const POSITIONS: u64 = 1 << 32;
const PARTS: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    /// What the cutoff was found for.
    pub percent: u32,
    pub cutoff: u64,
    /// Where the cutoff for another percentage lies, while that is searched for.
    pub search: Option<Range>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    start: u64,
    width: u64,
}

/// How many of one replica's keys lie in each part of a range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    range: Range,
    total: u64,
    below: u64,
    parts: [u64; PARTS as usize],
}

impl Range {
    const ALL: Self = Self { start: 0, width: POSITIONS };

    fn part_width(self) -> u64 {
        (self.width / PARTS).max(1)
    }
}

impl Histogram {
    pub fn new(range: Range) -> Self {
        Self { range, total: 0, below: 0, parts: Default::default() }
    }

    pub fn add(&mut self, position: u64) {
        self.total += 1;
        match position.checked_sub(self.range.start) {
            None => self.below += 1,
            Some(offset) => {
                if let Some(count) = self.parts.get_mut((offset / self.range.part_width()) as usize) {
                    *count += 1;
                }
            }
        }
    }
}

impl Share {
    /// Goes on with the search for a percentage, given each replica's histogram. Returns whether it has ended.
    pub fn seek(&mut self, percent: u32, histograms: Option<&[&Histogram]>) -> bool {
        if percent == self.percent {
            self.search = None;
            return true;
        }
        let range = *self.search.get_or_insert(Range::ALL);
        let histograms = histograms.filter(|all| all.iter().all(|histogram| histogram.range == range));
        let next = match (percent, histograms) {
            (0 | 100, _) => Ok(POSITIONS * u64::from(percent) / 100),
            (_, Some(histograms)) => narrow(range, percent, histograms),
            (_, None) => return false,
        };
        match next {
            // Keys may have come since the last step, and a larger share must take none away.
            Ok(cutoff) if percent > self.percent => {
                *self = Self { percent, cutoff: cutoff.max(self.cutoff), search: None }
            }
            Ok(cutoff) => *self = Self { percent, cutoff, search: None },
            Err(narrower) => self.search = Some(narrower),
        }
        self.search.is_none()
    }
}

/// The cutoff, or else the part of the range in which it lies.
fn narrow(range: Range, percent: u32, histograms: &[&Histogram]) -> Result<u64, Range> {
    let sum =
        |count: &dyn Fn(&Histogram) -> u64| histograms.iter().fold(0, |sum: u64, it| sum.saturating_add(count(it)));
    let wanted = sum(&|histogram| histogram.total).saturating_mul(percent.into()).div_ceil(100);
    if wanted == 0 {
        return Ok(POSITIONS * u64::from(percent) / 100);
    }
    let (mut count, mut start, width) = (sum(&|histogram| histogram.below), range.start, range.part_width());
    for part in 0..PARTS as usize {
        if count >= wanted {
            break;
        }
        count = count.saturating_add(sum(&|histogram| histogram.parts[part]));
        if count > wanted && width > 1 {
            return Err(Range { start, width });
        }
        start = start.saturating_add(width);
    }
    Ok(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_find_the_share_rounded_up_and_a_larger_one_takes_no_key_away() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let most = [3, 20, 2000][random.usize(..3)];
            let mut keys = || Vec::from_iter((0..random.usize(..most)).map(|_| random.u64(..POSITIONS)));
            let replicas = [keys(), keys(), keys()];
            let mut share = Share::default();
            for percent in [random.u32(1..50), random.u32(50..=100)] {
                let cutoff_before = share.cutoff;
                share.seek(percent, None);
                for _ in 0..8 {
                    let Some(range) = share.search else { break };
                    let histograms = replicas.each_ref().map(|keys| {
                        let mut histogram = Histogram::new(range);
                        keys.iter().for_each(|position| histogram.add(*position));
                        histogram
                    });
                    share.seek(percent, Some(&histograms.each_ref()));
                }
                let all = replicas.concat();
                let chosen = all.iter().filter(|position| **position < share.cutoff).count();
                assert_eq!((share.search, chosen), (None, (all.len() * percent as usize).div_ceil(100)), "seed {seed}");
                assert!(share.cutoff >= cutoff_before, "seed {seed}");
            }
        }
    }
}
