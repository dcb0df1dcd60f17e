//! Budgets: those of one reconcile, and the rates that a tenant's reconciles share.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::options::KnownOptions;
use super::{Call, Verb};
use crate::cache::Quota;
use crate::config::Limits;
use crate::fault::{Answer, Fault};
use crate::plugins::Plugin;
use crate::rate::Bucket;
use crate::scheduler::Group;

/// What the host adds to each line that a plugin logs.
pub const LOG_LINE_OVERHEAD: usize = 200;

#[derive(Default)]
pub struct Spending {
    calls: usize,
    bytes: usize,
    writes: usize,
    deletes: usize,
    log_bytes: usize,
}

fn spend(spent: &mut usize, amount: usize, max: usize, name: &str, shown: impl std::fmt::Display) -> Answer<()> {
    *spent = spent.saturating_add(amount);
    if *spent > max { Err(Fault::exhausted(name, shown)) } else { Ok(()) }
}

impl Spending {
    pub fn charge(&mut self, call: &Call, limits: &Limits) -> Answer<()> {
        // Language runtimes read the clock all the time, and the CPU limit bounds that.
        spend(
            &mut self.calls,
            usize::from(!matches!(call, Call::Clock { .. })),
            limits.host_calls,
            "hostCalls",
            limits.host_calls,
        )?;
        self.charge_bytes(call.size(), limits)?;
        if let Call::Write { verb: Verb::Delete, .. } = call {
            spend(&mut self.deletes, 1, limits.deletes, "deletes", limits.deletes)?;
        }
        match call {
            Call::Write { .. } | Call::Emit { .. } | Call::Register { .. } | Call::Unregister { .. } => {
                spend(&mut self.writes, 1, limits.writes, "writes", limits.writes)
            }
            Call::Log { .. } => spend(
                &mut self.log_bytes,
                call.size() + LOG_LINE_OVERHEAD,
                limits.log_bytes.0,
                "logBytes",
                limits.log_bytes,
            ),
            _ => Ok(()),
        }
    }

    pub fn charge_bytes(&mut self, bytes: usize, limits: &Limits) -> Answer<()> {
        spend(&mut self.bytes, bytes, limits.host_call_bytes.0, "hostCallBytes", limits.host_call_bytes)
    }
}

/// What all the plugins of one tenant share. Each of the operator's plugins has its own.
#[derive(Default)]
pub struct Account {
    pub writes: Bucket,
    pub deletes: Bucket,
    pub log: Bucket,
    pub(super) options: KnownOptions,
    /// Only tenants pay for their watches.
    pub quota: Option<Arc<Quota>>,
}

#[derive(Default)]
pub struct Accounts(Mutex<HashMap<Group, Arc<Account>>>);

impl Accounts {
    /// Whose budgets a plugin spends.
    pub fn holder(plugin: &Plugin) -> Group {
        if plugin.tenant.is_empty() { Group::Plugin(plugin.id.clone()) } else { Group::Tenant(plugin.tenant.clone()) }
    }

    pub fn of(&self, plugin: &Plugin) -> Arc<Account> {
        let open = || Arc::new(Account { quota: (!plugin.tenant.is_empty()).then(Arc::default), ..Account::default() });
        self.0.lock().entry(Self::holder(plugin)).or_insert_with(open).clone()
    }

    pub fn retain(&self, is_needed: impl Fn(&Group) -> bool) {
        self.0.lock().retain(|holder, _| is_needed(holder));
    }
}
