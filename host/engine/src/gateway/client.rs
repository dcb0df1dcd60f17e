//! One key's access to the clusters, for the length of one run.

use std::sync::Arc;
use std::time::Duration;

use oarlock_common::{ClusterName, Error, ErrorClass, Pacer, Quota, Reason, Reservation};
use oarlock_kube::clusters::Caller;
use oarlock_sandbox::Outcome;
use parking_lot::Mutex;

use super::account::Account;
use super::change_guard::ChangeGuard;
use super::owners::SeenObjects;
use super::shared::Gateway;
use super::waiting::Waits;
use crate::manifest::WakeOn;
use crate::plugin_metrics::GaugeValue;
use crate::plugins::{EffectiveConfig, Revision};
use crate::tracking::{Cause, ChangeFilter, Dependency, Key, WriteChain};

/// How long after a watch starts its readers wait for it. Later ones fail at once, and are woken when it syncs.
const SYNC_TIMEOUT: Duration = Duration::from_secs(3);
/// The longest that a plugin's request waits when the server throttles it. A request that must wait longer fails, so
/// that it holds no worker meanwhile, and its key is retried.
const MAX_THROTTLING: Duration = Duration::from_millis(2500);

/// What a reconciler's client is in controller-runtime, except that it also records what the key reads and writes.
pub struct KeyClient {
    pub(super) gateway: Arc<Gateway>,
    pub(super) revision: Arc<Revision>,
    pub(super) key: Key,
    pub(super) account: Arc<Account>,
    /// What this run's bodies, replies and listings count against.
    pub(super) memory: Quota,
    pub(super) pacer: Pacer,
    pub(super) shared: Arc<SharedByForks>,
    pub(super) is_fork: bool,
    /// Set for a rollout's dry run, whose reads wake nothing, and whose plugin's log lines are dropped.
    pub(super) is_for_comparing: bool,
    /// Set if the revision is a candidate, and the run is real.
    pub(super) guard: Option<Arc<ChangeGuard>>,
    pub(super) sync_timeout: Duration,
    pub(super) wake_on: WakeOn,
    pub(super) summary: RunSummary,

    /// What the server warned of in the call under way. The session takes them when the call ends.
    pub(super) warnings: Vec<String>,
}

/// What a client and its forks have in common.
#[derive(Default)]
pub struct SharedByForks {
    pub waits: Waits,
    pub seen: Mutex<SeenObjects>,
    /// Held while waiting for the write rate, so that a batch waits for it as one writer and not as hundreds.
    pub rate_turn: tokio::sync::Mutex<()>,
}

/// What a run's calls mean for the key's next run.
#[derive(Default)]
pub struct RunSummary {
    /// What woke the key.
    pub causes: Vec<Cause>,
    /// A call failed for a cause whose end may not be announced, so only a retry is sure to run the key again.
    pub must_retry: bool,
    /// A Helm job is running, and will wake the key.
    pub awaits_job: bool,
    pub last_error: Option<Error>,
    pub outage: Outage,
    /// A call was invalid or not allowed. An Event does not count, since a dry run sends none.
    pub was_refused: bool,
    /// The first cluster that has forbidden a call.
    pub forbidden_on: Option<ClusterName>,
    /// The deepest chain of writes that this run added to.
    pub chain: WriteChain,
    /// What a tenant pays for this run's tracked reads.
    pub charge: Reservation,
    /// The values that this run has given to gauges.
    pub gauges: Vec<GaugeValue>,
}

/// Whether a run's calls have failed for a cause that no version of a plugin is to blame for. The later one wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    #[default]
    None,
    /// Another run would meet the same.
    OfUnreadyMember,
    /// Another run may well not.
    Other,
}

impl RunSummary {
    /// `is_known_down` says that the call was for a member which is not ready.
    pub(crate) fn note_error(&mut self, error: &Error, is_known_down: bool) {
        use Reason::*;
        // Nothing announces that a rate or a quota has room again.
        self.must_retry |= error.class == ErrorClass::Exhausted;
        let is_outage = matches!(
            error.reason,
            ClusterBusy
                | ClusterConnecting
                | ClusterUnreachable
                | CredentialUnavailable
                | EndpointBusy
                | EndpointUnreachable
                | Expired
                | LeaseLost
                | NotSynced
                | ServerError
                | Throttled
                | Unauthorized
                | WebhookUnavailable
        );
        if is_known_down && error.class == ErrorClass::Unavailable {
            self.note_outage(Outage::OfUnreadyMember);
        } else if is_outage {
            self.note_outage(Outage::Other);
        }
        self.last_error = Some(error.clone());
    }

    pub(super) fn note_outage(&mut self, outage: Outage) {
        self.outage = self.outage.max(outage);
    }

    /// Whether the run has only failed over something that passes within moments, such as a conflict.
    pub(crate) fn has_lost_race(&self, outcome: &Outcome) -> bool {
        matches!(outcome, Outcome::Retry(_)) && self.last_error.as_ref().is_some_and(Error::is_momentary)
    }
}

impl KeyClient {
    pub(crate) fn new(gateway: Arc<Gateway>, revision: Arc<Revision>, key: Key) -> Self {
        let mut client = Self::comparing(gateway, revision, key);
        client.is_for_comparing = false;
        client.summary.causes = client.gateway.tracker.with_key(&client.key, |state| state.take_causes());
        client
    }

    /// Makes a client for a rollout's dry runs.
    pub(crate) fn comparing(gateway: Arc<Gateway>, revision: Arc<Revision>, key: Key) -> Self {
        let account = gateway.accounts.of(&revision);
        let summary = RunSummary { charge: account.memory.reads.empty(), ..RunSummary::default() };
        Self {
            memory: account.memory.for_reconcile(&revision.config().limits),
            pacer: Pacer::default(),
            shared: Arc::default(),
            is_fork: false,
            is_for_comparing: true,
            guard: None,
            gateway,
            revision,
            key,
            account,
            sync_timeout: SYNC_TIMEOUT,
            wake_on: WakeOn::default(),
            summary,

            warnings: Vec::new(),
        }
    }

    /// Makes a client for a rollout's dry run of this key. It spends from this run's memory.
    pub(crate) fn for_comparing(&self, revision: &Arc<Revision>) -> Self {
        Self {
            memory: self.memory.clone(),
            ..Self::comparing(self.gateway.clone(), revision.clone(), self.key.clone())
        }
    }

    /// Makes a client for one call that runs beside others of this run. Pass it to [`join`](Self::join) afterwards.
    pub(super) fn fork(&self) -> Self {
        Self {
            gateway: self.gateway.clone(),
            revision: self.revision.clone(),
            key: self.key.clone(),
            account: self.account.clone(),
            memory: self.memory.clone(),
            pacer: Pacer::default(),
            shared: self.shared.clone(),
            is_fork: true,
            is_for_comparing: self.is_for_comparing,
            guard: self.guard.clone(),
            sync_timeout: self.sync_timeout,
            wake_on: self.wake_on,
            summary: RunSummary { causes: self.summary.causes.clone(), ..RunSummary::default() },
            warnings: Vec::new(),
        }
    }

    /// Takes in what a fork's call means for the key's next run, and its warnings.
    pub(super) fn join(&mut self, Self { summary, warnings, .. }: Self) {
        self.summary.must_retry |= summary.must_retry;
        self.summary.note_outage(summary.outage);
        if summary.chain.depth > self.summary.chain.depth {
            self.summary.chain = summary.chain;
        }
        self.warnings.extend(warnings);
    }

    /// Has reads wait for new watches as long as the plugin may run, for a key that will get no second run.
    pub(crate) fn waiting_for_watches(self) -> Self {
        Self { sync_timeout: self.config().limits.wall_time.0, ..self }
    }

    /// Has the key woken when something changes.
    pub(super) fn depend(&self, dependency: Dependency, filter: ChangeFilter) {
        if !self.is_for_comparing {
            self.gateway.tracker.depend(&self.key, dependency, filter);
        }
    }

    pub(crate) fn memory(&self) -> &Quota {
        &self.memory
    }

    pub(crate) fn summary(&self) -> &RunSummary {
        &self.summary
    }

    pub(crate) fn into_summary(self) -> RunSummary {
        self.summary
    }

    /// The plugin's grant, limits and settings as they are at this moment.
    pub(super) fn config(&self) -> Arc<EffectiveConfig> {
        self.revision.config()
    }

    /// On whose behalf the plugin's requests are sent: its tenant's user, if it has a tenant.
    pub(super) fn caller(&self) -> Caller {
        Caller { user: self.config().user.clone(), memory: self.memory.clone(), max_throttling: Some(MAX_THROTTLING) }
    }

    pub(super) fn request_timeout(&self) -> Duration {
        self.gateway.policy.current().config.request_timeout.0
    }
}
