//! Budgets: those of one reconcile, and the rates that a tenant's reconciles share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Call, Verb};
use crate::cache::Quota;
use crate::config::Limits;
use crate::fault::{Answer, Fault};
use crate::plugins::Plugin;
use crate::scheduler::Group;

/// What the host adds to each line that a plugin logs.
pub const LOG_LINE_OVERHEAD: usize = 200;
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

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
        spend(&mut self.calls, 1, limits.host_calls, "hostCalls", limits.host_calls)?;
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

/// A token bucket that holds one period's worth. The rate is passed in, because it can be reconfigured.
#[derive(Default)]
pub struct Bucket(Mutex<Level>);

#[derive(Default)]
struct Level {
    /// When the bucket will be full again.
    full_at: Option<Instant>,
    noticed_at: Option<Instant>,
}

impl Bucket {
    /// Takes `amount` of `rate` for each `period`, or says how long until that is possible.
    pub fn take(&self, amount: usize, rate: usize, period: Duration) -> Result<(), Duration> {
        if amount > rate {
            return Err(period);
        }
        let (mut level, now) = (self.0.lock(), Instant::now());
        let full_at = level.full_at.map_or(now, |at| at.max(now)) + period.mul_f64(amount as f64 / rate.max(1) as f64);
        // The slack absorbs rounding, so that exactly `rate` fits.
        match (full_at - now).checked_sub(period + Duration::from_micros(1)) {
            Some(wait) => Err(wait),
            None => {
                level.full_at = Some(full_at);
                Ok(())
            }
        }
    }

    /// True at most once a minute, for telling people that the bucket ran dry.
    pub fn is_notice_due(&self) -> bool {
        let mut level = self.0.lock();
        let is_due = level.noticed_at.is_none_or(|at| at.elapsed() >= NOTICE_INTERVAL);
        if is_due {
            level.noticed_at = Some(Instant::now());
        }
        is_due
    }
}

/// What all the plugins of one tenant share. Each of the operator's plugins has its own.
#[derive(Default)]
pub struct Account {
    pub writes: Bucket,
    pub deletes: Bucket,
    pub log: Bucket,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bucket_allows_a_burst_and_then_the_rate() {
        let (bucket, second) = (Bucket::default(), Duration::from_secs(1));
        let taken = || std::iter::repeat_with(|| bucket.take(1, 30, second)).take_while(Result::is_ok).count();
        assert_eq!(taken(), 30);
        tokio::time::advance(second / 2).await;
        assert_eq!(taken(), 15);
        tokio::time::advance(second * 100).await;
        assert_eq!(taken(), 30);
        assert!(Bucket::default().take(1, 0, second).is_err());
    }
}
