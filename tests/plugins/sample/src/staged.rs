//! Under the name `staged`, it keeps two ConfigMaps for each Widget. A word after its version gives it a flaw.

use oarlock_sdk::Level;
use oarlock_sdk::k8s::api::core::v1::{ConfigMap, Secret};
use oarlock_sdk::prelude::*;

use crate::{WIDGET, Widget};

pub fn reconcile(cx: &Context, request: &Request, version: &str) -> Result<Action> {
    cx.log(Level::Info, "ran", &json!({"version": version}));
    let (cluster, name) = (request.cluster(), request.name());
    let maps = cluster.api::<ConfigMap>().namespace("default");
    let flaw = version.split_once('-').map_or("", |(_, flaw)| flaw);
    let Some(widget) = request.object::<Widget>()? else {
        for map in maps.labels(&format!("widget={name}")).list()? {
            maps.delete(&map)?;
        }
        return Ok(Action::Done);
    };
    match flaw {
        "crash" => panic!("this version cannot work"),
        "west" if cluster.name() == "west" => return Err(Error::terminal("it cannot work in the west")),
        "wipe" => maps.list()?.iter().try_for_each(|map| maps.delete(map))?,
        // It always names a version that the object has long left behind.
        "conflict" => {
            maps.patch(name, &oarlock_sdk::Patch::Merge(json!({"metadata": {"resourceVersion": "1"}})))?;
        }
        _ if widget.spec.mode == "terminal" => return Err(Error::terminal("no version can work with this")),
        _ => {}
    }

    if widget.spec.mode == "fan-out" {
        let copy = json!({"metadata": {"namespace": "default", "name": name}, "data": {"flaw": flaw}});
        let copied = cx.for_each_member("", async |member| member.api::<ConfigMap>().apply(&copy).await);
        assert_ne!(flaw, "late", "this version cannot finish");
        copied?;
    }

    let mut data = json!({"size": widget.spec.size.to_string()});
    if widget.spec.mode == "secret" {
        let secret = cluster.api::<Secret>().namespace("default").get(&widget.spec.target)?.unwrap_or_default();
        let plain = String::from_iter(secret.data.iter().flatten().map(|(_, value)| String::from_utf8_lossy(&value.0)));
        data["password"] = json!(plain + flaw);
    }
    if flaw == "stamp" {
        data["stamp"] = json!("new");
    }
    let has_changed = maps.get(name)?.is_none_or(|map| json!(map.data)["size"] != data["size"]);
    let generated = maps.labels(&format!("widget={name},generated")).list()?;
    maps.apply(&json!({"metadata": {"name": name, "labels": {"widget": name}}, "data": data}))?;
    // A run that starts after that apply would not do this, and no two runs would give the same name or time.
    if has_changed && flaw == "sweep" {
        // The live read gives the apply the time to wake this key.
        maps.live().get("bystander")?.iter().try_for_each(|map| maps.delete(map))?;
    }
    if has_changed {
        maps.create(&json!({"metadata": {"generateName": "generated-", "labels": {"widget": name, "generated": ""}}}))?;
        generated.iter().try_for_each(|map| maps.delete(map))?;
    }
    if widget.status["seen"] != widget.spec.size {
        let status = json!({"seen": widget.spec.size, "at": cx.now().to_string()});
        cluster
            .api_of::<Widget>(WIDGET)
            .namespace("default")
            .status()
            .update(&widget, |it| it.status = status.clone())?;
    }
    Ok(Action::Done)
}
