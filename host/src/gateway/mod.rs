//! The one door. Every host call is a [`Call`], and passes [`Session::call`].

mod budget;
mod call;
mod describe;
mod door;
mod events;
mod fleet;
mod listing;
mod options;
mod playback;
mod read;
mod rehearsal;
mod runtime;
mod session;
mod tape;
mod write;
mod write_body;

use std::sync::Arc;

pub use budget::{Account, Accounts};
pub use call::{Call, Collection, HelmAction, Level, Verb};
pub use events::RecentEvents;
pub use playback::{Divergence, Playback};
pub use rehearsal::{Forecast, Planned};
pub use session::Session;
pub use tape::{Gap, Step, Tape};

use crate::cache::{Cache, Charge};
use crate::clusters::Clusters;
use crate::config::LivePolicy;
use crate::fault::{Answer, Fault};
use crate::helm::Helm;
use crate::history::History;
use crate::metrics::Metrics;
use crate::plugins::{Plugin, Terms};
use crate::registry::Registry;
use crate::replicas::{Shards, Term};
use crate::tracking::{Applies, Cause, Chain, Key, Tracker};
use rehearsal::Rehearsal;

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
    pub history: History,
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
    pub causes: Vec<Cause>,
    pub trace: Trace,
    /// Set for `oarlock diff`, in which nothing may change.
    pub rehearsal: Option<Box<Rehearsal>>,
}

/// What a reconcile's calls mean for the next one.
#[derive(Default)]
pub struct Trace {
    /// A call failed for a cause whose end may not be announced.
    pub must_retry: bool,
    /// A Helm job is running, and will wake the key.
    pub awaits_job: bool,
    /// The latest write was not sent, because it changes nothing.
    pub skipped_write: bool,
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
        Self { services, plugin, key, account, term, causes, trace, rehearsal: None }
    }

    pub fn rehearsing(self) -> Self {
        Self { rehearsal: Some(Box::default()), ..self }
    }

    fn term(&self) -> Answer<&Arc<Term>> {
        let term = self.term.as_ref().ok_or_else(|| Fault::not_granted("admission may read, but change nothing"))?;
        term.check().map(|()| term)
    }

    fn terms(&self) -> Arc<Terms> {
        self.plugin.terms()
    }
}
