//! Shows the rollouts of Plugin objects.

use std::collections::HashMap;
use std::sync::Arc;

use oarlock_kube::api::ObjectName;

use super::inspector::Inspector;
use super::view;
use crate::plugin_objects::PluginObject;

impl view::Rollout {
    /// None if the object has had none, or its `spec.rollout` has a mistake.
    pub fn of(object: &PluginObject) -> Option<Self> {
        let (status, spec) = (object.status.rollout.clone()?, object.rollout_spec()?.ok()?);
        let steps = spec
            .steps
            .iter()
            .map(|step| view::RolloutStep { description: step.kind.to_string(), hold: step.hold_in_words() });
        Some(Self { holds_until: status.holds_until(&spec), status, steps: steps.collect(), tolerate: spec.tolerate })
    }
}

impl Inspector {
    /// By the plugin's ID.
    pub(super) fn rollouts(&self) -> HashMap<Arc<str>, view::Rollout> {
        let mut rollouts = HashMap::new();
        for namespace in self.load_states.all().values() {
            let watch = &namespace.watch;
            rollouts.extend(namespace.objects.iter().filter_map(|(name, state)| {
                let cached = watch.read().get(&ObjectName::new(&watch.spec.namespace, name)).cloned()?;
                Some((state.entry.running.as_ref()?.plugin.clone(), view::Rollout::of(&cached.decode().ok()?)?))
            }));
        }
        rollouts
    }
}
