//! The Plugin objects of one namespace, as an origin of plugins.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use oarlock_common::{Backoff, Error, ErrorClass, Owner, Pacer, Quota, Reason, Size, task};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::artifact_cache::ArtifactCache;
use super::files::{self, PluginFile};
use super::load::Destination;
use super::object_watch::ObjectWatch;
use super::origin::{Entries, PluginOrigin, Wanted};
use super::pull::{Pull, Pulled};
use super::store::PluginStore;
use crate::config::{Config, ObjectSpec, OciRegistry, VerifiedImage};
use crate::oci::{Digest, Reference};
use crate::plugin_objects::{KIND, NamespaceState, ObjectState, PluginObject, Role};
use crate::plugins::{EntryState, LoadProgress, OriginId, RefusedKind};

const PULLS_AT_ONCE: usize = 8;

/// All that decides what an object loads, and whether it may.
#[derive(Clone, PartialEq)]
pub struct Stamp {
    uid: String,
    image: String,
    resolved: Option<Digest>,
    pull_secrets: Vec<String>,
    /// The entries of `ociRegistries` for its image and for its last good one, unless those are refused.
    registry: Option<OciRegistry>,
    /// Set only if that is another, so that a load is not repeated when it has become the last good one.
    earlier_registry: Option<Option<OciRegistry>>,
    /// The version that a rollout starts from.
    stable: Option<Digest>,
    is_rolled_back: bool,
}

#[derive(Default)]
struct Listed {
    objects: BTreeMap<OsString, Arc<PluginObject>>,
    excess: Option<String>,
}

pub struct Objects {
    destination: Arc<Destination>,
    owner: Owner,
    namespace: String,
    watch: ObjectWatch,
    store: PluginStore,
    cache: ArtifactCache,
    pulls: Semaphore,
    listed: Mutex<Listed>,
}

impl Objects {
    pub fn new(destination: Arc<Destination>, owner: Owner, namespace: &str) -> Self {
        let store = PluginStore::of_namespace(&destination.state, &owner, namespace);
        Self {
            watch: ObjectWatch::new(destination.clone(), owner.clone(), namespace),
            cache: ArtifactCache(store.artifacts.clone()),
            destination,
            owner,
            namespace: namespace.into(),
            store,
            pulls: Semaphore::new(PULLS_AT_ONCE),
            listed: Mutex::default(),
        }
    }

    fn stamp(&self, object: &PluginObject, config: &Config) -> Stamp {
        let entry_for = |reference: Reference| config.registry_for(&self.owner, &reference.repository).ok().cloned();
        let registry = object.spec.image.parse().ok().and_then(entry_for);
        Stamp {
            uid: object.metadata.uid.clone(),
            image: object.spec.image.clone(),
            resolved: object.resolved_digest(),
            pull_secrets: object.spec.image_pull_secrets.iter().map(|secret| secret.name.clone()).collect(),
            earlier_registry: object
                .last_good()
                .map(|(image, _)| entry_for(image))
                .filter(|earlier| *earlier != registry),
            registry,
            stable: object.stable_digest(),
            is_rolled_back: object.rolled_back().is_some(),
        }
    }

    /// The objects that are not being deleted, by name.
    async fn read_all(&self) -> anyhow::Result<Vec<PluginObject>> {
        self.watch.start_if_configured().await?;
        let Some(watch) = self.watch.get() else { return Ok(Vec::new()) };
        let cached: Vec<_> = {
            let contents = watch.read();
            match contents.check_synced() {
                // No object can run then, so the host has nothing to report.
                Err(_) if !self.watch.is_configured() => return Ok(Vec::new()),
                synced => synced.map_err(with_remedy)?,
            };
            contents.objects().cloned().collect()
        };
        let mut pacer: Pacer = watch.spec.pacer();
        let mut objects = Vec::new();
        for object in cached.iter().filter(|object| !object.is_deleting()) {
            objects.push(object.decode().with_context(|| format!("{KIND} {}", object.name))?);
            pacer.spend(object.size()).await;
        }
        Ok(objects)
    }
}

fn with_remedy(error: Error) -> anyhow::Error {
    match (&error.reason, error.class) {
        (Reason::KindMissing, _) => anyhow!("the hub lacks the Plugin CRD: run `oarlock crds | kubectl apply -f -`"),
        (_, ErrorClass::Denied) => anyhow!("{error}: `oarlock rbac --config FILE` prints what the host needs"),
        _ => error.into(),
    }
}

impl PluginOrigin for Objects {
    type Stamp = Stamp;
    type Fetched = Pulled;

    const KIND: RefusedKind = RefusedKind::Object;
    /// It ends where the kubelet's does, because registries count pulls.
    const RETRY: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(300) };

    fn id(&self) -> OriginId {
        OriginId { owner: self.owner.clone(), location: format!("{KIND} objects in {}", self.namespace) }
    }

    fn store(&self) -> &PluginStore {
        &self.store
    }

    fn label(&self, entry: &OsStr) -> String {
        format!("{KIND} {}/{}", self.namespace, entry.display())
    }

    async fn list(&self, max: usize, preferred: BTreeSet<OsString>) -> anyhow::Result<Entries<Stamp>> {
        let mut objects = self.read_all().await?;
        let name_of = |object: &PluginObject| OsString::from(&object.metadata.name);
        objects.sort_by_key(|object| object.status.digest.is_none() && !preferred.contains(&name_of(object)));
        let excess = objects.get(max).map(|first| (objects.len() - max, name_of(first)));
        objects.truncate(max);

        let policy = self.destination.loader.policy();
        let specs = objects.iter_mut().map(|PluginObject { metadata, spec, .. }| {
            let settings = spec.settings.take().map(|json| json.get().into());
            (metadata.name.clone(), ObjectSpec { settings, paused: spec.paused })
        });
        policy.set_objects(&self.owner, specs.collect());
        let config = &policy.current().config;
        let listed = objects.iter().map(|object| (name_of(object), self.stamp(object, config))).collect();
        let established = objects.iter().filter(|object| object.status.digest.is_some()).map(name_of).collect();
        *self.listed.lock() = Listed {
            objects: objects.into_iter().map(|object| (name_of(&object), Arc::new(object))).collect(),
            excess: excess
                .as_ref()
                .map(|_| format!("{}: remove another Plugin, or raise the limit", Error::exhausted("files", max))),
        };
        Ok(Entries { listed, established, excess })
    }

    /// A pull records its tag's digest, or takes the one that another replica has recorded.
    fn follows_from(earlier: &Stamp, later: &Stamp) -> bool {
        *earlier == Stamp { resolved: None, ..later.clone() }
    }

    fn restores_first(&self, entry: &OsStr) -> bool {
        let Some(object) = self.listed.lock().objects.get(entry).cloned() else { return false };
        // The keys that a rollout has given to its new version must not run in the old one first.
        let is_in_rollout = object.active_rollout().is_some() && object.wanted_digest().is_some();
        !is_in_rollout && object.last_good().is_some_and(|(last_good, _)| object.wanted_image().ok() != Some(last_good))
    }

    fn role_of(&self, entry: &OsStr, image: &VerifiedImage) -> Role {
        self.listed.lock().objects.get(entry).map_or(Role::Unwanted, |object| object.role_of(&image.reference))
    }

    fn stages_versions(&self, entry: &OsStr) -> bool {
        self.listed.lock().objects.get(entry).is_some_and(|object| object.stable_digest().is_some())
    }

    async fn fetch(
        &self,
        entry: &OsStr,
        wanted: &Wanted<Stamp>,
        running: Option<&VerifiedImage>,
        progress: &LoadProgress,
    ) -> anyhow::Result<Option<Pulled>> {
        let Some(object) = self.listed.lock().objects.get(entry).cloned() else { return Ok(None) };
        let is_ahead = |(last_good, generation): &(Reference, i64)| {
            running.is_none_or(|own| {
                let is_unproven = matches!(object.role_of(&own.reference), Role::Candidate { .. } | Role::Unwanted)
                    && object.stable_digest().is_some();
                object.order_of(own.generation) < *generation
                    || (is_unproven && own.reference.digest != last_good.digest)
            })
        };
        let (reference, generation) = match wanted {
            Wanted::Current(_) if object.rolled_back().is_some() => return Ok(None),
            Wanted::Current(_) => (object.wanted_image()?, object.metadata.generation),
            Wanted::LastGood => match object.last_good().filter(is_ahead) {
                Some(last_good) => last_good,
                None => return Ok(None),
            },
        };
        let pull = Pull {
            hub: &self.destination.hub,
            policy: self.destination.loader.policy().current(),
            owner: &self.owner,
            cache: &self.cache,
            places: &self.pulls,
            object: &object,
            progress,
        };
        pull.run(&reference, generation).await.map(Some)
    }

    async fn read(
        &self,
        _entry: &OsStr,
        pulled: &Pulled,
        max_size: Size,
        quota: Quota,
    ) -> anyhow::Result<Option<PluginFile>> {
        let path = self.cache.plugin_path(&pulled.artifact.digest);
        let digest = pulled.artifact.file_digest().to_owned();
        let reading = move || {
            let file = files::read(&path, None, max_size, &quota)?;
            if file.digest != digest {
                std::fs::remove_file(&path)?;
                return Err(std::io::Error::other("its copy in the state directory was damaged").into());
            }
            anyhow::Ok(file)
        };
        let mut file = task::blocking(reading).await?;
        file.image = Some(pulled.image.clone());
        Ok(Some(file))
    }

    /// The cache has it already, and the object's status names it.
    async fn keep_good(&self, _: &OsStr, _: &Stamp, _: &str, _: Size, _: Quota) -> anyhow::Result<()> {
        Ok(())
    }

    async fn tidy(&self, running: Vec<VerifiedImage>) {
        let mut digests = Vec::from_iter(running.into_iter().filter_map(|image| image.reference.digest));
        for object in self.listed.lock().objects.values() {
            let references = [object.wanted_image().ok(), object.last_good().map(|(reference, _)| reference)];
            digests.extend(references.into_iter().filter_map(|reference| reference?.digest));
        }
        // With every place taken, no download is under way or begins.
        let all_places = self.pulls.try_acquire_many(PULLS_AT_ONCE as u32);
        self.cache.keep_only(digests, all_places.is_err()).await;
    }

    fn report(&self, mut entries: BTreeMap<OsString, EntryState>) {
        let Some(watch) = self.watch.get() else { return };
        let listed = self.listed.lock();
        let objects = listed.objects.iter().filter_map(|(name, object)| {
            let metadata = &object.metadata;
            let state = ObjectState {
                uid: metadata.uid.clone(),
                generation: metadata.generation,
                entry: entries.remove(name)?,
            };
            Some((metadata.name.clone(), state))
        });
        let state = NamespaceState { watch, objects: objects.collect(), excess: listed.excess.clone() };
        self.destination.load_states.set(&self.owner, state);
    }

    async fn changed(&self) {
        self.watch.changed().await;
    }
}
