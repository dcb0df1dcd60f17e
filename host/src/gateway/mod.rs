//! The one door. Every host call is a [`Call`], and passes [`Session::call`].

mod budget;
mod call;
mod door;
mod events;
mod fleet;
mod listing;
mod options;
mod read;
mod runtime;
mod write;
mod write_body;

use std::collections::HashMap;
use std::sync::Arc;

pub use budget::{Account, Accounts};
pub use call::{Call, Collection, HelmAction, Level, Verb};
pub use events::RecentEvents;

use crate::cache::{Cache, Charge};
use crate::clusters::Clusters;
use crate::config::{Limits, LivePolicy};
use crate::fault::{Answer, Class, Fault, shorten};
use crate::helm::Helm;
use crate::metrics::Metrics;
use crate::plugins::{Plugin, Terms};
use crate::registry::Registry;
use crate::replicas::{Shards, Term};
use crate::tracking::{Applies, Chain, Key, Tracker, Version};
use budget::Spending;
use listing::Listing;

/// Everything behind the door.
pub struct Services {
    pub clusters: Arc<Clusters>,
    pub cache: Arc<Cache>,
    pub tracker: Arc<Tracker>,
    /// None with `--local`.
    pub registry: Option<Arc<Registry>>,
    pub shards: Arc<Shards>,
    pub helm: Arc<Helm<Key>>,
    pub policy: LivePolicy,
    pub metrics: Arc<Metrics>,
    pub accounts: Accounts,
    pub events: RecentEvents,
}

/// One instance's use of the host.
pub struct Session {
    pub limits: Limits,
    /// None while a plugin describes itself.
    pub run: Option<Run>,
    pub panic: Option<String>,
    spent: Spending,
    listings: HashMap<u32, Listing>,
}

/// One reconcile of one key.
pub struct Run {
    services: Arc<Services>,
    plugin: Arc<Plugin>,
    key: Key,
    account: Arc<Account>,
    /// The right to change anything. None in admission, which only reads.
    term: Option<Arc<Term>>,
    /// What woke the key.
    pub causes: Vec<Option<Version>>,
    pub trace: Trace,
}

/// What a reconcile's calls mean for the next one.
#[derive(Default)]
pub struct Trace {
    /// A call failed for a cause whose end may not be announced.
    pub must_retry: bool,
    /// A Helm job is running, and will wake the key.
    pub awaits_job: bool,
    pub last_fault: Option<Fault>,
    /// The deepest chain of writes that this reconcile added to.
    pub chain: Chain,
    pub applies: Applies,
    pub charge: Option<Charge>,
}

impl Run {
    pub fn new(services: Arc<Services>, plugin: Arc<Plugin>, key: Key, term: Option<Arc<Term>>) -> Self {
        let account = services.accounts.of(&plugin);
        let causes = services.tracker.with_notes(&key, |notes| std::mem::take(&mut notes.causes));
        let trace = Trace { charge: account.quota.clone().map(Charge::new), ..Trace::default() };
        Self { services, plugin, key, account, term, causes, trace }
    }

    fn term(&self) -> Answer<&Arc<Term>> {
        let term = self.term.as_ref().ok_or_else(|| Fault::not_granted("admission may read, but change nothing"))?;
        term.check().map(|()| term)
    }

    fn terms(&self) -> Arc<Terms> {
        self.plugin.terms()
    }
}

impl Session {
    pub fn reconciling(run: Run) -> Self {
        Self { limits: run.terms().limits.clone(), run: Some(run), ..Self::describing(Limits::TENANT) }
    }

    pub fn describing(limits: Limits) -> Self {
        Self { limits, run: None, panic: None, spent: Spending::default(), listings: HashMap::new() }
    }

    /// The outer error is a spent budget of this reconcile, which ends it. The inner one is for the plugin.
    pub async fn call(&mut self, call: Call) -> Result<Answer<Option<Vec<u8>>>, Fault> {
        self.spent.charge(&call, &self.limits)?;
        let charge = self.run.as_mut().and_then(|run| run.trace.charge.as_mut());
        charge.map_or(Ok(()), |charge| charge.add(call.tracked_size()))?;
        let answer = self.dispatch(call).await;
        match (&answer, &mut self.run) {
            (Ok(Some(bytes)), _) => self.spent.charge_bytes(bytes.len(), &self.limits)?,
            (Err(fault), Some(run)) => {
                run.services.metrics.count_fault(run.key.plugin(), fault.class);
                run.trace.must_retry |= fault.class == Class::Exhausted;
                run.trace.last_fault = Some(fault.clone());
            }
            _ => {}
        }
        Ok(answer)
    }

    pub fn is_of_tenant(&self) -> bool {
        self.run.as_ref().is_some_and(|run| !run.plugin.tenant.is_empty())
    }

    pub fn close_listing(&mut self, listing: u32) {
        self.listings.remove(&listing);
    }

    async fn dispatch(&mut self, call: Call) -> Answer<Option<Vec<u8>>> {
        let run =
            self.run.as_mut().ok_or_else(|| Fault::not_granted("a plugin that is describing itself has no grant"));
        match call {
            Call::Log { level, message, fields } => run.iter().for_each(|run| run.log(level, &message, &fields)),
            Call::Panic { message } => self.panic = Some(shorten(message, runtime::MAX_LINE_BYTES)),
            Call::Now => return Ok(Some(runtime::now())),
            Call::Random { count } => return run.and_then(|_| runtime::random(count)).map(Some),
            Call::Settings => return run?.settings().map(Some),
            Call::Get { at, name, options } => return run?.get(&at, &name, &options).await,
            Call::List { at, options, listing } => {
                let run = run?;
                Listing::check_room(self.listings.len())?;
                self.listings.insert(listing, run.list(at, &options).await?);
            }
            Call::NextPage { listing } => {
                let listing = self.listings.get_mut(&listing).ok_or_else(|| Fault::invalid("no such listing"))?;
                run?.check_may_list(&listing.at)?;
                return Ok(listing.next_page());
            }
            Call::Write { verb, at, name, body, options } => return run?.write(verb, &at, name, &body, &options).await,
            Call::Emit { at, name, event } => run?.emit(&at, &name, &event).await?,
            Call::Members { options } => return run?.members(&options).map(Some),
            Call::Member { name } => return run?.member(&name),
            Call::Register { name, registration } => run?.register(&name, &registration).await?,
            Call::Unregister { name } => run?.unregister(&name).await?,
            Call::Helm { action, release, argument } => return run?.helm(action, release, &argument),
        }
        Ok(None)
    }
}
