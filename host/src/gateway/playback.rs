//! Answers a plugin from a recording.
//!
//! Writes must come in the recorded order. Between two of them, another build may log what it likes, and
//! reorder, repeat or leave out reads.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::{Call, Step};
use crate::fault::{Answer, Class, Fault};

/// How far the clock moves at each reading beyond the recorded ones, so that a wait for it ends.
const CLOCK_STEP_NANOSECONDS: u64 = 1000;

/// A call that the recording cannot answer.
pub struct Divergence {
    pub call: Arc<Call>,
    /// The recorded call that comes closest.
    pub recorded: Option<Arc<Call>>,
}

pub struct Playback {
    steps: Vec<Step>,
    /// The steps after the last write that was made, up to the next write.
    window: Range<usize>,
    /// The positions of the window's reads, by their canonical form. The last one stays to be repeated.
    reads: HashMap<String, VecDeque<usize>>,
    pages: HashMap<u32, Vec<usize>>,
    /// For each of the plugin's listings: the recorded one, and the pages that it has read.
    listings: HashMap<u32, (u32, usize)>,
    /// The recorded readings and the last one given, of the wall clock and of the monotonic one.
    clocks: [(VecDeque<u64>, u64); 2],
    random: VecDeque<u8>,
    /// The call that got no answer, and how often it is still to be made until then.
    stop: Option<(Arc<Call>, usize)>,
    /// The calls that were answered.
    pub made: Vec<Step>,
    pub divergence: Option<Divergence>,
    /// Whether it got to the call in which the recorded reconcile was stopped.
    pub has_reached_the_stop: bool,
}

/// Equal for calls that differ only in the layout of their JSON.
fn canonical(call: &Call) -> String {
    let mut call = call.clone();
    for json in call.arguments_mut() {
        let parsed = serde_json::from_slice::<Value>(if json.is_empty() { b"{}" } else { json });
        *json = parsed.map_or(json.clone(), |value| value.to_string().into());
    }
    if let Call::List { listing, .. } = &mut call {
        *listing = 0;
    }
    serde_json::json!(call).to_string()
}

impl Playback {
    /// `started` is the wall clock when the reconcile began, in nanoseconds.
    pub fn new(steps: Vec<Step>, started: u64) -> Self {
        let (mut clocks, mut random) = ([(VecDeque::new(), started), (VecDeque::new(), 0)], VecDeque::new());
        let mut pages = HashMap::<_, Vec<_>>::new();
        for (position, step) in steps.iter().enumerate() {
            let bytes = step.answer.iter().flatten().flatten().next().map_or(&[][..], Vec::as_slice);
            let reading = bytes.try_into().map(u64::from_le_bytes);
            match *step.call {
                Call::Now | Call::Clock { monotonic: false } => clocks[0].0.extend(reading),
                Call::Clock { monotonic: true } => clocks[1].0.extend(reading),
                Call::Random { .. } => random.extend(bytes),
                Call::NextPage { listing } => pages.entry(listing).or_default().push(position),
                _ => {}
            }
        }
        let stopped = steps.iter().find(|step| step.answer.is_none()).map(|step| &step.call);
        let stop = stopped.map(|call| (call.clone(), steps.iter().filter(|step| step.call == *call).count()));
        let (reads, listings, made) = Default::default();
        let mut playback = Self {
            steps,
            window: 0..0,
            reads,
            pages,
            listings,
            clocks,
            random,
            stop,
            made,
            divergence: None,
            has_reached_the_stop: false,
        };
        playback.open_window(0);
        playback
    }

    /// The first recorded write that has not been made.
    pub fn next_write(&self) -> Option<&Arc<Call>> {
        self.steps.get(self.window.end).map(|step| &step.call)
    }

    pub(super) fn answer(&mut self, call: Arc<Call>) -> Result<Answer<Option<Vec<u8>>>, Fault> {
        let stop = || Fault::new(Class::Failed, "ReplayEnded", "the recording has no answer");
        let step = match &*call {
            _ if self.is_the_stop(&call) => Step {
                at: self.steps.last().map_or_else(Default::default, |last| last.at),
                call,
                answer: None,
                was_skipped: false,
            },
            Call::Now | Call::Clock { .. } => {
                let (readings, last) = &mut self.clocks[usize::from(*call == Call::Clock { monotonic: true })];
                *last = readings.pop_front().unwrap_or(last.saturating_add(CLOCK_STEP_NANOSECONDS));
                return Ok(Ok(Some(last.to_le_bytes().into())));
            }
            &Call::Random { count } if count as usize <= self.random.len() => {
                return Ok(Ok(Some(self.random.drain(..count as usize).collect())));
            }
            Call::Log { .. } | Call::Panic { .. } => Step {
                at: self.made.last().map_or_else(Default::default, |last| last.at),
                call,
                answer: Some(Ok(None)),
                was_skipped: false,
            },
            _ => match self.find(&call) {
                Some(position) => self.steps[position].clone(),
                None => {
                    self.divergence = Some(Divergence { recorded: self.closest(&call), call });
                    return Err(stop());
                }
            },
        };
        self.has_reached_the_stop |= step.answer.is_none() && self.has_made_all_writes();
        self.made.push(step.clone());
        step.answer.ok_or_else(stop)
    }

    /// But for one in which the recorded reconcile was stopped.
    fn has_made_all_writes(&self) -> bool {
        self.steps.get(self.window.end).is_none_or(|write| write.answer.is_none())
    }

    /// A limit can stop a reconcile in any call, even one that needs no answer from the recording.
    fn is_the_stop(&mut self, call: &Call) -> bool {
        let has_made_all_writes = self.has_made_all_writes();
        let Some((_, repeats)) = self.stop.as_mut().filter(|(stopped, _)| **stopped == *call) else {
            return false;
        };
        *repeats = repeats.saturating_sub(1);
        *repeats == 0 && has_made_all_writes
    }

    fn find(&mut self, call: &Call) -> Option<usize> {
        if let Call::NextPage { listing } = call {
            let (recorded, read) = self.listings.get_mut(listing)?;
            *read += 1;
            return self.pages.get(recorded)?.get(*read - 1).copied();
        }
        if call.is_write() {
            let position = Some(self.window.end)
                .filter(|_| self.next_write().is_some_and(|next| canonical(next) == canonical(call)))?;
            self.open_window(position + 1);
            return Some(position);
        }
        let positions = self.reads.get_mut(&canonical(call))?;
        let position = if positions.len() > 1 { positions.pop_front() } else { positions.front().copied() }?;
        if let (Call::List { listing, .. }, Call::List { listing: recorded, .. }) = (call, &*self.steps[position].call)
        {
            self.listings.insert(*listing, (*recorded, 0));
        }
        Some(position)
    }

    fn open_window(&mut self, start: usize) {
        let length = self.steps[start..].iter().take_while(|step| !step.call.is_write()).count();
        self.window = start..start + length;
        self.reads.clear();
        for position in self.window.clone() {
            self.reads.entry(canonical(&self.steps[position].call)).or_default().push_back(position);
        }
    }

    /// For a read, one of the same object with other options.
    fn closest(&self, call: &Call) -> Option<Arc<Call>> {
        let is_alike = |recorded: &&Arc<Call>| match (call, &***recorded) {
            (Call::Get { at, name, .. }, Call::Get { at: other, name: other_name, .. }) => {
                (at, name) == (other, other_name)
            }
            (Call::List { at, .. }, Call::List { at: other, .. }) => at == other,
            _ => false,
        };
        let mut reads = self.steps[self.window.clone()].iter().map(|step| &step.call);
        if call.is_write() { self.next_write() } else { reads.find(is_alike) }.cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(name: &str) -> Call {
        Call::Member { name: name.into() }
    }

    fn write(json: &str) -> Call {
        Call::Register { name: "w".into(), registration: json.into() }
    }

    /// Each answer is its position, and `!` stands for the divergence.
    fn play(calls: impl IntoIterator<Item = Call>) -> String {
        let recorded = [member("a"), member("b"), write(r#"{"x":1,"y":2}"#), member("a"), write("{}")];
        let step = |(call, digit)| Step {
            at: Default::default(),
            call: Arc::new(call),
            answer: Some(Ok(Some(vec![digit]))),
            was_skipped: false,
        };
        let mut playback = Playback::new(recorded.into_iter().zip(b'0'..).map(step).collect(), 0);
        let answer = |call| playback.answer(Arc::new(call)).map_or('!', |answer| answer.unwrap().unwrap()[0].into());
        calls.into_iter().map(answer).collect()
    }

    #[test]
    fn a_build_reaches_the_recorded_stop_only_after_all_earlier_writes() {
        let printed = Call::Log { level: crate::gateway::Level::Info, message: String::new(), fields: Vec::new() };
        let step = |(call, answer)| Step { at: Default::default(), call: Arc::new(call), answer, was_skipped: false };
        let steps = [(write("{}"), Some(Ok(None))), (member("a"), None), (printed, Some(Ok(None)))].map(step);
        for skipped in [0, 1] {
            let mut playback = Playback::new(steps.to_vec(), 0);
            steps[skipped..].iter().for_each(|step| drop(playback.answer(step.call.clone())));
            assert_eq!(playback.has_reached_the_stop, skipped == 0);
        }
    }

    #[test]
    fn reads_may_move_between_two_writes_but_not_past_one() {
        assert_eq!(
            play([member("b"), member("a"), member("b"), write(r#"{ "y":2, "x":1 }"#), member("a"), write("")]),
            "101234"
        );
        assert_eq!(play([write(r#"{"x":1,"y":2}"#), member("b")]), "2!");
        assert_eq!(play([member("c")]), "!");
        assert_eq!(play([write("{}")]), "!");
    }
}
