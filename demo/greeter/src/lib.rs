//! Writes a greeting into labelled ConfigMaps on every member. The feature `second` builds its next version.

use oarlock_sdk::k8s::api::core::v1::ConfigMap;
use oarlock_sdk::prelude::*;

const VERSION_AND_GREETING: (&str, &str) =
    if cfg!(feature = "second") { ("2.0.0", "Ahoy") } else { ("1.0.0", "Hello") };

struct Greeter;

impl Plugin for Greeter {
    fn manifest() -> Manifest {
        Manifest::new("greeter", VERSION_AND_GREETING.0)
            .reconcile(Source::members("", ConfigMap::TYPE).labels("greet=true"))
            .allow(Rule::members("", [ConfigMap::TYPE], [Verb::Patch]))
    }

    fn reconcile(_: &Context, request: &Request) -> Result<Action> {
        if let Some(map) = request.object::<ConfigMap>()? {
            let cluster = request.cluster();
            let greeting = format!("{}, {}!", VERSION_AND_GREETING.1, cluster.name());
            cluster.api().update(&map, |map| map.data = Some([("greeting".into(), greeting)].into()))?;
        }
        Ok(Action::Done)
    }
}

export!(Greeter);
