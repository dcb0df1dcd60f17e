//! Checks that each contestant really runs as many workers as `docs/performance.md` states.
//!
//! A setting can be ignored without a word, so this counts from the outside. Proxies hold every write, and each
//! worker therefore stops in its first one. The number of held writes is the number of workers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oarlock_localfleet::{Action, Gate, Proxy, Seen, until_within};

use crate::contestant::{Contestant, PreparedContestant};

/// How many workers each contestant must run: as many as Oarlock gives one plugin on the hub by default.
pub const WORKERS: usize = 24;
/// How many keys a check needs, so that a contestant with too many workers fails it too.
pub const KEYS: usize = WORKERS + 6;
/// How long the workers get to send their first writes. It is shorter than any contestant's request timeout, after
/// which a worker would send a second write.
const START_TIMEOUT: Duration = Duration::from_secs(12);
/// How long a surplus worker gets to show itself.
const SURPLUS_WAIT: Duration = Duration::from_millis(500);

/// Starts the contestant, which must reach the objects of `resource` through the proxies, and counts its workers.
pub fn check(
    contestant: Contestant,
    prepared: PreparedContestant,
    proxies: &[Proxy],
    resource: &'static str,
) -> Result<()> {
    let is_held = move |seen: &Seen| seen.is_write() && seen.path.split('/').any(|part| part == resource);
    for proxy in proxies {
        proxy.forget_requests();
        proxy.intercept(move |seen| if is_held(seen) { Action::Hold(Gate::new()) } else { Action::Pass });
    }
    let held_writes = || proxies.iter().map(|proxy| proxy.requests(is_held).len()).sum::<usize>();
    let mismatch = || format!("{contestant:?} runs {} workers on {resource}, not {WORKERS}", held_writes());

    let mut running = prepared.start()?;
    until_within(START_TIMEOUT, "every worker to write", || {
        running.check()?;
        Ok((held_writes() >= WORKERS).then_some(()))
    })
    .with_context(mismatch)?;
    std::thread::sleep(SURPLUS_WAIT);
    ensure!(held_writes() == WORKERS, mismatch());
    eprintln!("{contestant:?} runs {WORKERS} workers on {resource}");
    Ok(())
}
