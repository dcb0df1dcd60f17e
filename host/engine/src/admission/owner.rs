//! The ClusterRole that owns the webhook configurations, so that the garbage collector deletes them with it.

use std::sync::Arc;

use oarlock_common::{LogOnce, Reason, Result};
use oarlock_kube::api::{ObjectName, Resource};
use oarlock_kube::cache::{Watch, WatchSpec};
use serde_json::{Value, json};

use super::context::Admission;

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub struct OwningRole {
    watch: Arc<Watch>,
    name: ObjectName,
    /// It outlasts the role, so that what the host writes during an uninstall is deleted too.
    last_seen: Option<Value>,
    problem: LogOnce<String>,
}

impl OwningRole {
    pub fn watch(admission: &Admission, name: &str) -> Result<Self> {
        let watch = admission.cache.watch(
            &admission.hub,
            &Resource::known(API_VERSION, "clusterroles"),
            WatchSpec::object("", name),
        )?;
        Ok(Self { watch, name: ObjectName::new("", name), last_seen: None, problem: LogOnce::default() })
    }

    /// The entry for `ownerReferences`. None until the role has been read.
    pub fn reference(&mut self) -> Option<Value> {
        let found = {
            let contents = self.watch.read();
            contents.check_synced().map(|_| contents.get(&self.name).cloned())
        };
        let error = match found {
            Ok(Some(role)) => {
                let reference = json!({"apiVersion": API_VERSION, "kind": "ClusterRole", "name": self.name.name(), "uid": role.uid()});
                return Some(self.last_seen.insert(reference).clone());
            }
            Ok(None) => "it does not exist".into(),
            Err(error) if error.reason == Reason::NotSynced => return self.last_seen.clone(),
            Err(error) => error.message,
        };
        if self.last_seen.is_none() && self.problem.is_new(error.clone()) {
            tracing::warn!(error, "cannot read the ClusterRole of --webhook-owner; the webhooks will outlast it");
        }
        self.last_seen.clone()
    }
}
