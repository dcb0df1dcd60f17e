//! Writes a greeting into labelled ConfigMaps on every member.
//!
//! The feature `second` builds its next version, and `faulty` one that deletes the ConfigMaps instead.

use oarlock_sdk::k8s::api::core::v1::ConfigMap;
use oarlock_sdk::prelude::*;

const IS_FAULTY: bool = cfg!(feature = "faulty");
const VERSION_AND_GREETING: (&str, &str) = match (cfg!(feature = "second"), IS_FAULTY) {
    (_, true) => ("3.0.0", "Ahoy"),
    (true, _) => ("2.0.0", "Ahoy"),
    _ => ("1.0.0", "Hello"),
};

struct Greeter;

impl Plugin for Greeter {
    fn manifest() -> Manifest {
        Manifest::new("greeter", VERSION_AND_GREETING.0)
            .reconcile(Source::members("", ConfigMap::TYPE).labels("greet=true"))
            .allow(Rule::members("", [ConfigMap::TYPE], [Verb::Patch, Verb::Delete]))
    }

    fn reconcile(_: &Context, request: &Request) -> Result<Action> {
        if let Some(map) = request.object::<ConfigMap>()? {
            let cluster = request.cluster();
            if IS_FAULTY {
                return cluster.api::<ConfigMap>().delete(&map).map(|()| Action::Done);
            }
            let greeting = format!("{}, {}!", VERSION_AND_GREETING.1, cluster.name());
            cluster.api().update(&map, |map| map.data = Some([("greeting".into(), greeting)].into()))?;
        }
        Ok(Action::Done)
    }
}

export!(Greeter);
