//! Starts an installer for each origin of the operator, and of each tenant that the configuration names.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use oarlock_common::{Owner, task};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::directory::Directory;
use super::installer::Installer;
use super::load::Destination;
use super::objects::Objects;
use super::origin::PluginOrigin;
use crate::plugins::OriginId;

/// Follows the operator's origins. The token is cancelled once each entry that they had at first has been tried.
pub fn follow_operator(
    destination: &Arc<Destination>,
    directory: Option<PathBuf>,
    tasks: &mut JoinSet<()>,
) -> CancellationToken {
    let loaded = CancellationToken::new();
    let pending = Arc::new(loaded.clone().drop_guard());
    let objects = Objects::new(destination.clone(), Owner::Operator, &destination.system_namespace);
    let objects = Installer::new(destination.clone(), objects);
    if let Some(path) = directory {
        let (directory, pending) = (Directory::new(&destination.state, Owner::Operator, &path), pending.clone());
        tasks.spawn(Installer::new(destination.clone(), directory).follow(move || drop(pending)));
    }
    tasks.spawn(objects.follow(move || drop(pending)));
    loaded
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    Directory(PathBuf),
    Namespace(String),
}

/// Keeps one task running for each origin of each tenant, so that no tenant's plugins hold up another's.
pub async fn follow_tenants(destination: Arc<Destination>) {
    let mut changes = destination.loader.policy().changes();
    let mut followed: HashMap<(Owner, Place), (OriginId, AbortOnDropHandle<()>)> = HashMap::new();
    loop {
        let mut wanted = Vec::new();
        for (name, tenant) in &changes.borrow_and_update().config.tenants {
            let places =
                [tenant.directory.clone().map(Place::Directory), tenant.plugin_namespace.clone().map(Place::Namespace)];
            wanted.extend(places.into_iter().flatten().map(|place| (Owner::Tenant(name.as_str().into()), place)));
        }
        let outdated: Vec<_> = followed.extract_if(|key, _| !wanted.contains(key)).collect();
        for ((owner, place), (origin, task)) in outdated {
            task.abort();
            let _ = task.await;
            destination.plugins.remove_origin(&origin);
            if matches!(place, Place::Namespace(_)) {
                destination.load_states.remove(&owner);
                destination.loader.policy().set_objects(&owner, Default::default());
            }
        }
        // All are made before any runs, so that each knows of the others that may want a plugin's name.
        let new = wanted.into_iter().filter(|key| !followed.contains_key(key)).map(|(owner, place)| {
            let installer = match &place {
                Place::Directory(path) => {
                    installer(&destination, Directory::new(&destination.state, owner.clone(), path))
                }
                Place::Namespace(name) => {
                    installer(&destination, Objects::new(destination.clone(), owner.clone(), name))
                }
            };
            ((owner, place), installer)
        });
        for (key, (origin, following)) in Vec::from_iter(new) {
            followed.insert(key, (origin, AbortOnDropHandle::new(task::spawn_essential(following))));
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

fn installer(
    destination: &Arc<Destination>,
    origin: impl PluginOrigin,
) -> (OriginId, futures::future::BoxFuture<'static, ()>) {
    (origin.id(), Box::pin(Installer::new(destination.clone(), origin).follow(|| {})))
}
