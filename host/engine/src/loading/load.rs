//! Loads one entry of an origin. The loads of one origin run side by side, and take turns at each costly step.

use std::ffi::{OsStr, OsString};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};
use oarlock_common::{Owner, Quota, Size, task};
use oarlock_kube::cache::Cache;
use oarlock_kube::clusters::Cluster;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::loader::{Lane, Loader};
use super::origin::{PluginOrigin, Wanted};
use crate::config::VerifiedImage;
use crate::gateway::Accounts;
use crate::metrics::Metrics;
use crate::plugin_objects::LoadStates;
use crate::plugins::{LoadProgress, LoadStage, LoadedPlugins, Revision};
use crate::state::StateDir;

/// How many of one origin's plugins may be describing themselves at once.
const MAX_DESCRIBING: usize = 4;
/// A plugin that takes longer to describe itself lets the next file go ahead.
const QUICK_DESCRIPTION: Duration = Duration::from_secs(1);

/// The host that plugins are loaded into.
pub struct Destination {
    pub loader: Loader,
    pub plugins: Arc<LoadedPlugins>,
    pub accounts: Arc<Accounts>,
    pub state: StateDir,
    pub metrics: Arc<Metrics>,
    pub hub: Arc<Cluster>,
    pub cache: Arc<Cache>,
    pub system_namespace: String,
    pub load_states: Arc<LoadStates>,
}

/// A revision, and the image that it came from unless that was a file.
#[derive(Clone)]
pub struct Installed {
    pub revision: Arc<Revision>,
    pub image: Option<VerifiedImage>,
}

pub enum Loaded {
    New(Installed),
    /// They are the bytes that run already, though perhaps from another image.
    Unchanged(Option<VerifiedImage>),
    /// The entry has changed again, or has no last good version.
    Nothing,
}

/// A load's place in a lane. Holding it until the result has been acted on keeps the results in order.
pub type Turn = Option<OwnedSemaphorePermit>;

pub struct Loads<O> {
    pub destination: Arc<Destination>,
    pub origin: O,
    owner: Owner,
    /// Only a load that has a lane holds a file's bytes.
    quick_lane: Arc<Semaphore>,
    slow_lane: Arc<Semaphore>,
    describing: Semaphore,
}

impl<O: PluginOrigin> Loads<O> {
    pub fn new(destination: Arc<Destination>, origin: O) -> Self {
        Self {
            owner: origin.id().owner,
            destination,
            origin,
            quick_lane: Arc::new(Semaphore::new(1)),
            slow_lane: Arc::new(Semaphore::new(1)),
            describing: Semaphore::new(MAX_DESCRIBING),
        }
    }

    /// Takes a place in the queue at once, and returns the load. `running` is what the entry runs now.
    pub fn start(
        self: Arc<Self>,
        name: OsString,
        wanted: Wanted<O::Stamp>,
        running: Option<Installed>,
        progress: Arc<LoadProgress>,
    ) -> impl Future<Output = (anyhow::Result<Loaded>, Turn)> + Send {
        // Polling it takes the place, which must not depend on when the load's task first runs.
        let mut place = Box::pin(maybe_done(tokio::task::unconstrained(self.quick_lane.clone().acquire_owned())));
        place.as_mut().now_or_never();
        async move {
            let mut turn = None;
            let loading = async {
                let image = running.as_ref().and_then(|running| running.image.as_ref());
                let mut fetching = pin!(self.origin.fetch(&name, &wanted, image, &progress));
                let fetched = match fetching.as_mut().now_or_never() {
                    Some(fetched) => fetched?,
                    // One that has to wait for a registry gives up its place, and so holds up no other.
                    None => {
                        place.set(MaybeDone::Gone);
                        let fetched = fetching.await?;
                        progress.set(LoadStage::Waiting);
                        place.set(maybe_done(tokio::task::unconstrained(self.quick_lane.clone().acquire_owned())));
                        fetched
                    }
                };
                let Some(fetched) = fetched else { return Ok(Loaded::Nothing) };
                place.as_mut().await;
                turn = place.as_mut().take_output().and_then(Result::ok);
                let running = running.as_ref().map(|running| &*running.revision.digest);
                self.load(&name, &fetched, running, &progress, &mut turn).await
            };
            let loaded = task::catch_panic(loading).await.unwrap_or_else(|error| Err(error.into()));
            (loaded, turn)
        }
    }

    async fn load(
        &self,
        name: &OsStr,
        fetched: &O::Fetched,
        running: Option<&str>,
        progress: &LoadProgress,
        turn: &mut Turn,
    ) -> anyhow::Result<Loaded> {
        let loader = &self.destination.loader;
        let mut lane = Lane::Quick;
        let (program, digest, image) = loop {
            let Some(file) = self.origin.read(name, fetched, self.max_size(), self.quota()).await? else {
                return Ok(Loaded::Nothing);
            };
            if running == Some(&file.digest) {
                return Ok(Loaded::Unchanged(file.image));
            }
            let on_compiling = || progress.set(LoadStage::Compiling);
            if let Some(program) =
                loader.program(&self.owner, &file, &self.origin.store().compiled, lane, on_compiling).await?
            {
                break (program, file.digest, file.image);
            }
            drop((file, turn.take()));
            progress.set(LoadStage::Waiting);
            *turn = Some(self.slow_lane.clone().acquire_owned().await?);
            lane = Lane::Slow;
        };

        progress.set(LoadStage::Starting);
        let _place = self.describing.acquire().await?;
        let memory = self.destination.accounts.for_loading(&self.owner).memory.instances.clone();
        let mut describing = pin!(loader.revision(&self.owner, program, digest, memory));
        let mut revision = match tokio::time::timeout(QUICK_DESCRIPTION, &mut describing).await {
            Ok(revision) => revision?,
            Err(_) => {
                *turn = None;
                describing.await?
            }
        };
        revision.is_from_object = image.is_some();
        Ok(Loaded::New(Installed { revision: Arc::new(revision), image }))
    }

    /// Saves an entry as its last good version, if it still has this digest.
    pub async fn keep_good(&self, name: &OsStr, stamp: &O::Stamp, digest: &str) -> anyhow::Result<()> {
        self.origin.keep_good(name, stamp, digest, self.max_size(), self.quota()).await
    }

    fn max_size(&self) -> Size {
        self.destination.loader.policy().current().limits(&self.owner).file_size
    }

    fn quota(&self) -> Quota {
        self.destination.accounts.for_loading(&self.owner).memory.files.clone()
    }
}
