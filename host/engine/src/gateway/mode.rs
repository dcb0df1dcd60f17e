//! Why a plugin is run, and so what its calls may do.

use std::sync::Arc;

use oarlock_common::{Error, Result};

use super::client::KeyClient;
use super::dry_run::{DryRun, Effects};
use crate::history::Playback;
use crate::replicas::LeaseGuard;

pub enum Mode {
    /// It gives its manifest. It has no grant yet, so it gets only clocks and WASI's randomness.
    Describe,
    /// It reconciles a key. It may write for as long as this replica holds the lease.
    Reconcile(KeyClient, Arc<LeaseGuard>),
    /// It decides an admission request. It may only read.
    Admit(KeyClient),
    /// It reconciles a key for `oarlock diff`, or for a rollout to compare. Its writes are only checked and noted.
    DryRun(KeyClient, DryRun),
    /// It runs for `oarlock replay`. A recording answers every call.
    Replay(Box<Playback>),
}

impl Mode {
    pub fn client(&self) -> Option<&KeyClient> {
        match self {
            Self::Reconcile(client, _) | Self::Admit(client) | Self::DryRun(client, _) => Some(client),
            Self::Describe | Self::Replay(_) => None,
        }
    }

    /// Makes the mode for one call that runs beside others. See [`KeyClient::fork`].
    pub(super) fn fork(&self) -> Self {
        match self {
            Self::Reconcile(client, lease) => Self::Reconcile(client.fork(), lease.clone()),
            Self::Admit(client) => Self::Admit(client.fork()),
            Self::DryRun(client, dry_run) => Self::DryRun(client.fork(), dry_run.fork()),
            Self::Describe | Self::Replay(_) => Self::Describe,
        }
    }

    /// Takes in what the call of a fork has left in it.
    pub(super) fn join(&mut self, fork: Self) {
        match (self, fork) {
            (Self::Reconcile(client, _), Self::Reconcile(fork, _)) | (Self::Admit(client), Self::Admit(fork)) => {
                client.join(fork)
            }
            (Self::DryRun(client, dry_run), Self::DryRun(fork, forked_dry_run)) => {
                client.join(fork);
                dry_run.planned.extend(forked_dry_run.planned);
            }
            _ => {}
        }
    }

    /// The client for a call that reads, and the dry run whose writes that call must see.
    pub(super) fn for_reading(&mut self) -> Result<(&mut KeyClient, Option<&DryRun>)> {
        match self {
            Self::Reconcile(client, _) | Self::Admit(client) => Ok((client, None)),
            Self::DryRun(client, dry_run) => Ok((client, Some(dry_run))),
            Self::Describe | Self::Replay(_) => Err(has_no_grant()),
        }
    }

    /// The client for a call that may change something, and where that change goes.
    pub(super) fn for_writing(&mut self) -> Result<(&mut KeyClient, Effects<'_>)> {
        match self {
            Self::Reconcile(client, lease) => Ok((client, Effects::Real(lease))),
            Self::DryRun(client, dry_run) => Ok((client, Effects::DryRun(dry_run))),
            Self::Admit(_) => Err(Error::not_granted("admission may read, but change nothing")),
            Self::Describe | Self::Replay(_) => Err(has_no_grant()),
        }
    }
}

fn has_no_grant() -> Error {
    Error::not_granted("a plugin that is describing itself has no grant")
}
