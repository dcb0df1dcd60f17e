//! One instance's use of the host: each call is charged, recorded and passed on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::Spending;
use super::listing::Listing;
use super::{Call, Playback, Run, Tape, runtime};
use crate::config::Limits;
use crate::fault::{Answer, Class, Fault, shorten};

pub struct Session {
    pub limits: Limits,
    /// None while a plugin describes itself, and in a replay.
    pub run: Option<Run>,
    pub tape: Tape,
    /// Answers every call in a replay.
    pub playback: Option<Box<Playback>>,
    pub panic: Option<String>,
    pub started: Instant,
    spent: Spending,
    listings: HashMap<u32, Listing>,
}

impl Session {
    pub fn describing(limits: Limits) -> Self {
        let (tape, started, spent, listings) = (Tape::new(0), Instant::now(), Spending::default(), HashMap::new());
        Self { limits, run: None, tape, playback: None, panic: None, started, spent, listings }
    }

    pub fn reconciling(run: Run) -> Self {
        let limits = run.terms().limits.clone();
        Self { run: Some(run), ..Self::describing(limits) }
    }

    pub fn replaying(limits: Limits, playback: Playback) -> Self {
        Self { playback: Some(Box::new(playback)), ..Self::describing(limits) }
    }

    pub fn is_of_tenant(&self) -> bool {
        self.run.as_ref().is_some_and(|run| !run.plugin.tenant.is_empty())
    }

    /// The outer error ends the reconcile: a spent budget, or the end of a replay. The inner one is for the plugin.
    pub async fn call(&mut self, call: Call) -> Result<Answer<Option<Vec<u8>>>, Fault> {
        if let Call::Panic { message } = &call {
            self.panic = Some(shorten(message.clone(), runtime::MAX_LINE_BYTES));
        }
        let call = Arc::new(call);
        // Noted first, because the call that never returns is the one that people look for.
        self.tape.begin(&call, self.started.elapsed());
        self.spent.charge(&call, &self.limits)?;
        if let Some(playback) = &mut self.playback {
            return playback.answer(call);
        }
        let charge = self.run.as_mut().and_then(|run| run.trace.charge.as_mut());
        charge.map_or(Ok(()), |charge| charge.add(call.tracked_size()))?;
        let answer = self.dispatch(&call).await;
        match (&answer, &mut self.run) {
            (Ok(Some(bytes)), _) => self.spent.charge_bytes(bytes.len(), &self.limits)?,
            (Err(fault), Some(run)) => {
                run.services.metrics.count_fault(run.key.plugin(), fault);
                run.trace.must_retry |= fault.class == Class::Exhausted;
                run.trace.last_fault = Some(fault.clone());
            }
            _ => {}
        }
        self.tape.end(&answer, self.run.as_mut().is_some_and(|run| std::mem::take(&mut run.trace.skipped_write)));
        Ok(answer)
    }

    pub fn close_listing(&mut self, listing: u32) {
        self.listings.remove(&listing);
    }

    async fn dispatch(&mut self, call: &Call) -> Answer<Option<Vec<u8>>> {
        let run =
            self.run.as_mut().ok_or_else(|| Fault::not_granted("a plugin that is describing itself has no grant"));
        match call {
            Call::Log { level, message, fields } => run.iter().for_each(|run| run.log(*level, message, fields)),
            Call::Panic { .. } => {}
            Call::Now | Call::Clock { monotonic: false } => {
                return Ok(Some(nanoseconds(std::time::UNIX_EPOCH.elapsed().unwrap_or_default())));
            }
            Call::Clock { monotonic: true } => return Ok(Some(nanoseconds(self.started.elapsed()))),
            Call::Random { count } => return runtime::random(*count).map(Some),
            Call::Settings => return run?.settings().map(Some),
            Call::Get { at, name, options } => return run?.get(at, name, options).await,
            Call::List { at, options, listing } => {
                let run = run?;
                Listing::check_room(self.listings.len())?;
                self.listings.insert(*listing, run.list(at, options).await?);
            }
            Call::NextPage { listing } => {
                let listing = self.listings.get_mut(listing).ok_or_else(|| Fault::invalid("no such listing"))?;
                run?.check_may_list(&listing.at)?;
                return Ok(listing.next_page());
            }
            // Boxed, so that the many reads do not each make room for a request.
            Call::Write { verb, at, name, body, options } => {
                return Box::pin(run?.write(*verb, at, name, body, options)).await;
            }
            Call::Emit { at, name, event } => Box::pin(run?.emit(at, name, event)).await?,
            Call::Members { options } => return run?.members(options).map(Some),
            Call::Member { name } => return run?.member(name),
            Call::Register { name, registration } => Box::pin(run?.register(name, registration)).await?,
            Call::Unregister { name } => Box::pin(run?.unregister(name)).await?,
            Call::Helm { action, release, argument } => return run?.helm(*action, release.clone(), argument),
        }
        Ok(None)
    }
}

fn nanoseconds(time: Duration) -> Vec<u8> {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX).to_le_bytes().into()
}
