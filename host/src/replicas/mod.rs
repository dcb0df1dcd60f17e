//! Which replica works on what. Keys fall into shards, and each shard has a Lease.
//!
//! Leader election is the case of one shard. A lone host holds that shard for ever, with no Lease.

mod balance;
mod elector;
mod term;

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio_util::task::task_tracker::TaskTrackerToken;

pub use elector::Elector;
pub use term::Term;

pub type Shard = u32;
pub type Held = BTreeMap<Shard, Arc<Term>>;

pub struct Shards {
    pub count: u32,
    /// The shards in which new work may start.
    held: watch::Sender<Held>,
}

/// The right to run one reconcile. Its shard is not handed over while this exists.
pub struct Pass {
    pub shard: Shard,
    pub term: Arc<Term>,
    _running: TaskTrackerToken,
}

impl Shards {
    /// Its holder also does what must be done only once, such as adopting cluster Secrets.
    pub const FIRST: Shard = 0;

    pub fn alone() -> Self {
        Self { count: 1, held: watch::Sender::new(Held::from([(Self::FIRST, Term::endless())])) }
    }

    pub fn shared(count: u32) -> Self {
        Self { count, held: watch::Sender::default() }
    }

    /// The shard of a member or an object. Replicas of different versions must agree on it.
    pub fn of(&self, name: &str) -> Shard {
        if self.count == 1 {
            return Self::FIRST;
        }
        let digest = Sha256::digest(name);
        u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]) % self.count
    }

    pub fn term(&self, shard: Shard) -> Option<Arc<Term>> {
        self.held.borrow().get(&shard).cloned()
    }

    pub fn enter(&self, shard: Shard) -> Option<Pass> {
        // Under the lock, so that a hand-over sees every pass.
        self.held.borrow().get(&shard).map(|term| Pass { shard, term: term.clone(), _running: term.delay_handover() })
    }

    pub fn changes(&self) -> watch::Receiver<Held> {
        self.held.subscribe()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shard_of_a_name_never_changes() {
        // SHA-256 of "abc" starts with ba7816bf.
        assert_eq!(super::Shards::shared(1000).of("abc"), 0xba78_16bf % 1000);
    }
}
