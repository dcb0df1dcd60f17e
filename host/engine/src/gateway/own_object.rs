//! Makes the request with which a reconcile starts.

use std::sync::Arc;

use oarlock_common::{ErrorClass, Result};
use oarlock_kube::api::Object;
use oarlock_sandbox::{Collection, ReconcileRequest};

use super::authorize::Action;
use super::client::KeyClient;
use crate::tracking::Source;

impl KeyClient {
    /// Reads the object that the key stands for, and returns it with the request that hands it to the plugin.
    ///
    /// The read is not tracked, because the source wakes the key. `previous` is the JSON of its earlier versions.
    pub(crate) async fn read_own_object(
        &mut self,
        source: &Source,
        previous: &[u8],
    ) -> Result<(Option<Arc<Object>>, ReconcileRequest)> {
        self.wake_on = source.wake_on;
        let name = self.key.name.clone();
        let at = Collection {
            cluster: self.key.cluster().clone(),
            api_version: source.watch.resource.api_version().into(),
            resource: source.watch.resource.plural().into(),
            namespace: name.namespace().into(),
        };
        self.authorize(&at, Action::get(name.name()))?;
        let object = match self.get_untracked(&source.watch, &name).await {
            // A key that was enqueued may have a name that no object of its kind can have.
            Err(error)
                if error.class == ErrorClass::Invalid
                    && self.key.controller_name().is_some()
                    && source.scope_problem().is_none() =>
            {
                None
            }
            found => found?.filter(|object| source.retain.matches(object)),
        };
        self.shared.seen.lock().set_own(&source.watch.cluster, object.as_ref());

        let is_selected = object.as_ref().is_some_and(|object| source.selects(object));
        let mut context = format!(r#"{{"selected":{is_selected}"#).into_bytes();
        // It is a DNS label, and so needs no escape.
        if let Some(controller) = self.key.controller_name() {
            context.extend(format!(r#","controller":"{controller}""#).bytes());
        }
        if source.gives_previous {
            context.extend([br#","previous":"#, previous].concat());
        }
        context.push(b'}');
        let given = object.as_ref().map(|object| source.fields.of(object).into_bytes());
        Ok((object, ReconcileRequest { at, name: name.name().into(), object: given, context }))
    }
}
