//! A fight over one field is slowed down whatever else the two writers write, and a busy key is not.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use oarlock_common::ClusterName;
use oarlock_sandbox::{Call, CallHandler, Collection, Outcome, ReconcileRequest, Verb};
use serde_json::{Value, json};

use super::harness::{Harness, NativeReconciler, run_paused, until_idle};
use super::model_storage::Storage;

const WIDGETS: &str = "widgets";
/// The stand-in writer acts this often, with a pause before each turn. That makes about ten seconds.
const TURNS: u32 = 200;
const PAUSE: Duration = Duration::from_millis(50);

/// Sets its Widget's `state` and, as in a condition, the time. It also reads a ConfigMap, and writes any `child`.
struct Reporter {
    verb: Verb,
    clock: AtomicU32,
    /// The state that a Widget with this data should have.
    wanted: fn(&Value) -> Value,
}

fn collection(resource: &str) -> Collection {
    Collection {
        cluster: ClusterName::Hub,
        api_version: "v1".into(),
        resource: resource.into(),
        namespace: "default".into(),
    }
}

impl NativeReconciler for Reporter {
    async fn reconcile(&self, handler: &mut dyn CallHandler, request: ReconcileRequest) -> Outcome {
        let mut widget: Value = serde_json::from_slice(&request.object.unwrap()).unwrap();
        let read = Call::Get { at: collection("configmaps"), name: "input".into(), options: Vec::new().into() };
        let _ = handler.call(read).await;
        let state = (self.wanted)(&widget["data"]);
        if widget["data"]["state"] == state {
            return Outcome::Done;
        }
        let time = self.clock.fetch_add(1, Ordering::Relaxed).to_string();
        if let Some(child) = widget["data"]["child"].as_str() {
            let body = json!({"data": {"state": format!("child {time}")}}).to_string().into();
            let (at, options) = (collection("configmaps"), Vec::new().into());
            let _ = handler.call(Call::Write { verb: Verb::Apply, at, name: child.into(), body, options }).await;
        }
        let mut body = json!({"data": {"state": state, "time": time}});
        if self.verb == Verb::Update {
            json_patch::merge(&mut widget, &body);
            body = widget;
        }
        let write = Call::Write {
            verb: self.verb,
            at: collection(WIDGETS),
            name: "w".into(),
            body: body.to_string().into(),
            options: Vec::new().into(),
        };
        let _ = handler.call(write).await;
        Outcome::Done
    }
}

fn set(storage: &mut Storage, plural: &str, name: &str, field: &str, value: &str) {
    let before = storage.get(plural, name).map(|object| object.content.clone()).unwrap_or_default();
    let mut data = before.data.clone();
    data.insert(field.into(), value.into());
    storage.put(plural, name, before.updated(&json!({"data": data})));
}

/// How many writes the plugin sends beside a stand-in writer, which is given the number of its turn.
fn writes_beside(verb: Verb, wanted: fn(&Value) -> Value, stand_in: impl Fn(&mut Storage, &str)) -> usize {
    run_paused(0, async {
        let mut harness = Harness::start(false).await;
        harness.host.start_workers(&mut harness.tasks);
        let hub = json!({"hub": true});
        let source = json!({"clusters": hub, "apiVersion": "v1", "resource": WIDGETS});
        let rule = json!({"clusters": hub, "apiGroups": [""], "resources": [WIDGETS, "configmaps"], "verbs": ["*"]});
        harness.install(
            &json!({"name": "reporter", "version": "1.0.0", "reconciles": [source], "permissions": [rule]}),
            Reporter { verb, clock: AtomicU32::new(0), wanted },
        );
        let mut random = fastrand::Rng::with_seed(0);
        for turn in 0..TURNS {
            tokio::time::sleep(PAUSE).await;
            stand_in(&mut harness.cluster.lock().storage, &turn.to_string());
            loop {
                until_idle().await;
                if !harness.cluster.lock().step(&mut random) {
                    break;
                }
            }
        }
        harness.cluster.lock().writes_received
    })
}

#[test]
fn a_fight_over_a_field_is_slowed_down_although_no_two_writes_are_alike() {
    for verb in [Verb::Update, Verb::Patch, Verb::Apply] {
        for has_other_causes in [false, true] {
            let stand_in = |storage: &mut Storage, turn: &str| {
                set(storage, WIDGETS, "w", "state", "True");
                if has_other_causes {
                    set(storage, "configmaps", "input", "turn", turn);
                }
            };
            let writes = writes_beside(verb, |_| json!("False"), stand_in);
            assert!((12..40).contains(&writes), "{verb}, other causes {has_other_causes}: {writes} writes");
        }
    }
}

#[test]
fn a_key_that_follows_another_writers_field_is_not_slowed_down() {
    for verb in [Verb::Update, Verb::Patch, Verb::Apply] {
        let stand_in = |storage: &mut Storage, turn: &str| set(storage, WIDGETS, "w", "size", turn);
        let writes = writes_beside(verb, |data| data["size"].clone(), stand_in);
        assert!(writes >= 150, "{verb}: {writes} writes");
    }
}

#[test]
fn a_child_with_its_parents_name_is_another_object() {
    let stand_in = |storage: &mut Storage, turn: &str| {
        set(storage, WIDGETS, "w", "child", "w");
        set(storage, WIDGETS, "w", "size", turn);
    };
    let writes = writes_beside(Verb::Apply, |data| data["size"].clone(), stand_in);
    assert!(writes >= 300, "{writes} writes");
}
