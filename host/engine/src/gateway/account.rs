//! The rates and quotas that outlast a reconcile.

use std::sync::Arc;

use foldhash::HashMap;
use oarlock_common::{Owner, Quota, Size, TokenBucket};
use parking_lot::Mutex;

use super::kind_polls::KindPolls;
use super::queries::QueryCache;
use super::tenant_memory::TenantMemory;
use crate::config::{Limits, LivePolicy, Policy};
use crate::plugins::Revision;

/// What all the plugins of one tenant share. Each of the operator's plugins has an account of its own.
pub struct Account {
    pub memory: TenantMemory,
    pub(super) writes: TokenBucket,
    /// A rollout's dry runs of writes. They have the rate of writes, and take nothing from it.
    pub(super) dry_runs: TokenBucket,
    /// Held by a reconcile while it has the old version dry-run.
    pub(super) second_instance: tokio::sync::Mutex<()>,
    pub(super) deletes: TokenBucket,
    pub(super) log: TokenBucket,
    pub(super) requests: TokenBucket,
    /// It counts series, and not bytes.
    pub(super) metric_series: Quota,
    pub(super) queries: QueryCache,
    pub(super) kind_polls: KindPolls,
}

impl Account {
    fn new(memory: TenantMemory, limits: &Limits) -> Arc<Self> {
        let account = Self {
            memory,
            writes: TokenBucket::default(),
            dry_runs: TokenBucket::default(),
            second_instance: Default::default(),
            deletes: TokenBucket::default(),
            log: TokenBucket::default(),
            requests: TokenBucket::default(),
            metric_series: Quota::new("metricSeries", "the series that there are"),
            queries: QueryCache::default(),
            kind_polls: KindPolls::default(),
        };
        account.set_limits(limits);
        Arc::new(account)
    }

    fn set_limits(&self, limits: &Limits) {
        self.memory.set_limits(limits);
        self.metric_series.set_limit(Size(limits.metric_series), limits.metric_series);
    }
}

#[derive(Default)]
struct Open {
    tenants: HashMap<Arc<str>, Arc<Account>>,
    operator_plugins: HashMap<Arc<str>, Arc<Account>>,
}

pub struct Accounts {
    open: Mutex<Open>,
    policy: LivePolicy,
}

impl Accounts {
    pub fn new(policy: LivePolicy) -> Self {
        Self { open: Mutex::default(), policy }
    }

    /// The account that a plugin spends from.
    pub fn of(&self, revision: &Revision) -> Arc<Account> {
        match &revision.owner {
            Owner::Operator => {
                let open = || Account::new(TenantMemory::default(), &revision.config().limits);
                self.open.lock().operator_plugins.entry(revision.plugin.clone()).or_insert_with(open).clone()
            }
            Owner::Tenant(tenant) => self.of_tenant(tenant),
        }
    }

    /// The account that loading an owner's files spends from, with the limits that hold now.
    pub fn for_loading(&self, owner: &Owner) -> Arc<Account> {
        let limits = self.policy.current().limits(owner);
        let Owner::Tenant(tenant) = owner else { return Account::new(TenantMemory::default(), &limits) };
        let account = self.of_tenant(tenant);
        account.set_limits(&limits);
        account
    }

    /// A tenant's account is opened on first use, with the limits that hold then.
    fn of_tenant(&self, tenant: &Arc<str>) -> Arc<Account> {
        let open = || {
            let owner = Owner::Tenant(tenant.clone());
            Account::new(TenantMemory::new(owner.clone()), &self.policy.current().limits(&owner))
        };
        self.open.lock().tenants.entry(tenant.clone()).or_insert_with(open).clone()
    }

    /// Every tenant's name and account.
    pub fn tenants(&self) -> Vec<(Arc<str>, Arc<Account>)> {
        self.open.lock().tenants.iter().map(|(name, account)| (name.clone(), account.clone())).collect()
    }

    pub(super) fn all(&self) -> Vec<Arc<Account>> {
        let open = self.open.lock();
        open.tenants.values().chain(open.operator_plugins.values()).cloned().collect()
    }

    /// Applies the policy's limits, and closes the accounts that nobody can spend from any more.
    pub fn sync(&self, revisions: &[Arc<Revision>], policy: &Policy) {
        let Open { tenants, operator_plugins } = &mut *self.open.lock();
        operator_plugins.retain(|id, _| revisions.iter().any(|revision| revision.plugin == *id));
        // An account outlives the tenant's plugins, or removing a file would reset the tenant's rates.
        tenants.retain(|name, _| policy.config.tenants.contains_key(&**name));
        for (name, account) in tenants {
            account.set_limits(&policy.limits(&Owner::Tenant(name.clone())));
        }
        for revision in revisions {
            if let Some(account) = operator_plugins.get(&revision.plugin) {
                account.set_limits(&revision.config().limits);
            }
        }
    }
}
