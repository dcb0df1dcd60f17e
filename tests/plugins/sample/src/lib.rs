//! Reconciles Widgets on every cluster, in the way that each one's `spec.mode` asks for.

mod guard;
mod staged;

use std::time::Duration;

use oarlock_sdk::k8s::api::core::v1::{ConfigMap, Secret};
use oarlock_sdk::prelude::*;
use oarlock_sdk::{Level, conditions, serde_json};
use serde::{Deserialize, Serialize};

const WIDGET: Type = Type::new("test.example.com/v1", "Widget", "widgets");
const FINALIZER: &str = "test.example.com/sample";

/// Tests overwrite this in the binary, to get plugins of other names and versions without a build.
static IDENTITY: [u8; 64] = *b"<identity>                                                      ";

type Widget = Object<Spec>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    mode: String,
    /// The cluster to work on. The hub by default.
    cluster: String,
    target: String,
    size: i64,
}

fn identity() -> (&'static str, &'static str) {
    let text = str::from_utf8(std::hint::black_box(&IDENTITY)).unwrap_or_default();
    text.trim().split_once(' ').unwrap_or(("sample", "1.0.0"))
}

struct Sample;

impl Plugin for Sample {
    fn manifest() -> Manifest {
        let all = [Verb::Apply, Verb::List, Verb::Replace, Verb::Delete];
        let manifest = Manifest::new(identity().0, identity().1)
            .reconcile(Source::hub(WIDGET).labels("skip!=true").member_field("spec.cluster"))
            .reconcile(Source::members("", WIDGET))
            .finalizer(FINALIZER)
            .allow(Rule::hub([WIDGET], [Verb::Patch]).and_members(""))
            .allow(Rule::hub([WIDGET], [Verb::Patch]).status().and_members(""))
            .allow(Rule::hub([ConfigMap::TYPE, Secret::TYPE], all).and_members(""))
            .allow(Rule::events());
        if identity().0 == "guard" { guard::manifest(identity().1) } else { manifest }
    }

    fn admit(cx: &Context, review: &oarlock_sdk::Review) -> Result<oarlock_sdk::Decision> {
        guard::admit(cx, review, identity().1)
    }

    fn reconcile(cx: &Context, request: &Request) -> Result<Action> {
        if identity().0 == "staged" {
            return staged::reconcile(cx, request, identity().1);
        }
        let Some(widget) = request.object::<Widget>()? else {
            cx.info("absent");
            return Ok(Action::Done);
        };
        cx.log(Level::Info, "ran", &json!({"version": identity().1, "size": widget.spec.size}));
        let widgets = request.cluster().api_of::<Widget>(WIDGET).namespace(widget.namespace());
        let target = cx.cluster(&widget.spec.cluster);
        let maps = target.api::<ConfigMap>().namespace(widget.namespace());
        let report =
            |seen: Value| widgets.status().update(&widget, |widget| widget.status["seen"] = seen).map(|_| Action::Done);
        let (name, data) = (&widget.spec.target, json!({"size": widget.spec.size.to_string()}));
        match widget.spec.mode.as_str() {
            "create-child" | "update-child" | "delete-child" => child(cx, &widget, &maps),
            "clock" => report(json!(cx.now().to_string())),
            "blind-clock" => {
                let patch = oarlock_sdk::Patch::Merge(json!({"status": {"seen": cx.now().to_string()}}));
                widgets.status().patch(widget.name(), &patch).map(|_| Action::Done)
            }
            "sign" => report(json!(identity().0)),
            "echo" => report(json!(widget.spec.size)),
            "settings" => report(json!([cx.settings::<Value>()?])),
            "members" => {
                report(cx.members("")?.iter().map(|member| json!([member.name, member.ready, member.labels])).collect())
            }
            "get" => report(seen(maps.fields(&["data.size"]).get(name).map(|map| json!([map.map(|map| map.data)])))?),
            "live" => report(json!([maps.live().get(name)?.map(|map| map.data)])),
            "list" => report(seen(maps.labels(name).list().map(|maps| maps.iter().map(Meta::name).collect()))?),
            "secret" => report(seen(
                target.api::<Secret>().namespace(widget.namespace()).get(name).map(|found| json!(found.is_some())),
            )?),
            // As careless with a Secret as a plugin can be.
            "leak" => {
                let secrets = target.api::<Secret>().namespace(widget.namespace());
                let secret = secrets.get(name)?.unwrap_or_default();
                let plain: String =
                    secret.data.iter().flatten().map(|(_, value)| String::from_utf8_lossy(&value.0)).collect();
                maps.labels(&format!("plain={plain}")).list()?;
                cx.log(Level::Warn, &plain, &json!(secret));
                secrets.apply(&json!({"metadata": {"name": "copy"}, "data": secret.data}))?;
                maps.apply(&json!({"metadata": {"name": "copy"}, "data": {"plain": plain}}))?;
                maps.create(&json!({"metadata": {"name": "bad", "labels": {"plain": format!("{plain}!")}}}))?;
                Ok(Action::Done)
            }
            // The live read lets a test hold the reconcile after its cached read.
            "get-then-wait" => {
                let found = maps.get(name)?;
                maps.live().get("gate")?;
                report(json!([found.map(|map| map.data)]))
            }
            "apply" => maps.apply(&json!({"metadata": {"name": name}, "data": data})).map(|_| Action::Done),
            "finalizer" => widgets.with_finalizer(
                request,
                FINALIZER,
                |_| maps.apply(&json!({"metadata": {"name": name}, "data": data})).map(|_| Action::Done),
                |_| maps.get(name)?.map_or(Ok(true), |map| maps.delete(&map).map(|()| false)),
            ),
            "create-then-read" => {
                maps.create(&json!({"metadata": {"name": name}}))?;
                report(json!({"found": maps.get(name)?.is_some(), "listed": maps.list()?.len()}))
            }
            "two-writes" => {
                maps.apply(&json!({"metadata": {"name": "first"}, "data": data}))?;
                maps.apply(&json!({"metadata": {"name": "second"}, "data": data})).map(|_| Action::Done)
            }
            "condition" => {
                let mut all = serde_json::from_value(widget.status["seen"].clone()).unwrap_or_default();
                conditions::set(&mut all, conditions::new("Ready", true, "Done", "", cx.now()));
                widgets.emit(&widget, &Event::normal("Seen", cx.random_bytes(8)?.len()))?;
                report(json!(all))
            }
            "later" => Ok(Action::Again(Duration::from_millis(widget.spec.size.unsigned_abs()))),
            "terminal" => Err(Error::terminal("this cannot work")),
            "say" => {
                cx.warn(name);
                Err(Error::terminal(name))
            }
            "panic" => panic!("the widget is {} too large", widget.spec.size),
            _ => Ok(Action::Done),
        }
    }
}

/// Turns an error into a result that the test can see, and swallows it, so that only the host wakes the key.
fn seen(read: Result<Value>) -> Result<Value> {
    read.or_else(|error| if error.is_momentary() { Err(error) } else { Ok(json!({"error": error.reason()})) })
}

/// Makes one change to its children if a list shows that it is needed, and runs again at once.
fn child(cx: &Context, widget: &Widget, maps: &Api<ConfigMap>) -> Result<Action> {
    let children = maps.labels(&format!("parent={}", widget.name())).list()?;
    match (widget.spec.mode.as_str(), children.first()) {
        ("create-child", None) => {
            let mut child = ConfigMap::default();
            child.metadata.generate_name = Some("child-".into());
            child.set_label("parent", widget.name());
            child.set_owner(WIDGET, widget);
            maps.create(&child)?;
        }
        ("update-child", Some(child)) if child.data.is_none() => {
            maps.replace(&ConfigMap { data: Some([("a".into(), "b".into())].into()), ..child.clone() })?;
        }
        ("delete-child", Some(child)) => maps.delete(child)?,
        _ => {
            cx.info(format_args!("settled {}", widget.spec.mode));
            return Ok(Action::Done);
        }
    }
    Ok(Action::Again(Duration::ZERO))
}

export!(Sample);
