//! Checks from the replicas' logs that no key has run twice at once.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::*;

/// The replicas share this machine's clock, so their logs can be laid side by side. Returns how often a key moved.
pub fn assert_no_overlap<'a>(replicas: impl Iterator<Item = &'a Replica>, plugin: &str, seed: u64) -> Result<usize> {
    let mut spans_by_key = BTreeMap::<String, Vec<(Timestamp, Timestamp, usize)>>::new();
    for (replica, host) in replicas.enumerate() {
        let mut open = BTreeMap::new();
        for line in host.lines(|line| line["key"].is_string() && line["plugin"] == plugin) {
            let (key, time): (_, Timestamp) =
                (format!("{} {}", line["cluster"], line["key"]), text(&line["timestamp"]).parse()?);
            let spans = spans_by_key.entry(key.clone()).or_default();
            if line["message"] == "ran" {
                let earlier = open.insert(key.clone(), spans.len());
                assert!(earlier.is_none(), "seed {seed}: {key} ran twice at once in one replica");
                spans.push((time, time + SignedDuration::from_micros(1), replica));
            } else if let Some(span) = open.remove(&key) {
                spans[span].1 = time;
            }
        }
    }
    let mut handovers = 0;
    for (key, spans) in &mut spans_by_key {
        spans.sort();
        assert!(spans.windows(2).all(|pair| pair[0].1 <= pair[1].0), "seed {seed}: {key} ran twice at once");
        handovers += spans.windows(2).filter(|pair| pair[0].2 != pair[1].2).count();
    }
    Ok(handovers)
}
