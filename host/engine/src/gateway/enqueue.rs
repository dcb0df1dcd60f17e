//! `enqueue`, by which a key wakes the keys of its plugin's controllers.

use std::sync::Arc;

use oarlock_common::{Error, Result, Size, json, shorten};
use oarlock_kube::api::{ObjectName, check_segment};
use oarlock_sandbox::Reply;
use serde::Deserialize;

use super::client::KeyClient;
use super::dry_run::Effects;
use crate::tracking::{ControllerId, Key};

const MAX_KEYS: usize = 4096;
/// Room for that many keys with the longest names.
const MAX_REQUEST: Size = Size::mebibytes(2);
/// The work of waking a key, as a number of bytes that take as long to read.
const KEY_COST: usize = 1024;
/// What a dry run keeps for a key beside its name.
const KEY_BYTES: usize = 512;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    keys: Vec<Wanted>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    controller: String,
    #[serde(default)]
    namespace: String,
    name: String,
}

impl KeyClient {
    pub(super) async fn enqueue(&mut self, request: &[u8], mut effects: Effects<'_>) -> Result<Reply> {
        if !self.key.controller.name.is_empty() {
            return Err(Error::not_granted("a controller's key may not enqueue keys: ask to run again instead"));
        }
        let too_many = || Error::invalid(format!("one call takes at most {MAX_KEYS} keys, of {MAX_REQUEST} together"));
        if request.len() > MAX_REQUEST.0 {
            return Err(too_many());
        }
        let _parsed = self.memory.reserve(request.len() * 8)?;
        let Request { keys } = json::argument(request, "keys")?;
        if keys.len() > MAX_KEYS {
            return Err(too_many());
        }
        let mut result = Ok(Reply::Done);
        for wanted in keys {
            self.pacer.spend(KEY_COST).await;
            let woken = self.key_for(wanted).and_then(|key| match &mut effects {
                Effects::Real(_) => self.gateway.tracker.enqueue(&key, &self.summary.causes),
                Effects::DryRun(dry_run) => {
                    let reservation = self.memory.reserve(KEY_BYTES + key.name.to_string().len())?;
                    dry_run.enqueued.push((key, reservation));
                    Ok(())
                }
            });
            result = result.and_then(|reply| woken.map(|()| reply));
        }
        result
    }

    fn key_for(&self, Wanted { controller, namespace, name }: Wanted) -> Result<Key> {
        let own = &self.key.controller;
        let entry = self.revision.manifest.controller(&controller, own.flow.cluster.is_hub()).ok_or_else(|| {
            let controller = shorten(controller.clone(), 100);
            self.denial(&format!("enqueue for the controller {controller:?} on cluster {}", own.flow.cluster))
        })?;
        // A controller that has one key for everything often leaves both empty.
        [&namespace, &name].into_iter().filter(|part| !part.is_empty()).try_for_each(|part| check_segment(part))?;
        let kind = entry.resource.to_string();
        let controller = ControllerId { flow: own.flow.clone(), cluster: own.cluster, kind, name: controller };
        Ok(Key { controller: Arc::new(controller), name: ObjectName::new(&namespace, &name) })
    }
}
