use oarlock_sdk::k8s::api::core::v1::ConfigMap;
use oarlock_sdk::prelude::*;

struct Reconciler;

impl Plugin for Reconciler {
    fn manifest() -> Manifest {
        Manifest::new("starter", env!("CARGO_PKG_VERSION"))
            .reconcile(Source::hub(ConfigMap::TYPE).labels("starter=true"))
            .allow(Rule::hub([ConfigMap::TYPE], [Verb::Patch]))
    }

    fn reconcile(cx: &Context, request: &Request) -> Result<Action> {
        let Some(map) = request.object::<ConfigMap>()? else { return Ok(Action::Done) };
        let keys = map.data.as_ref().map_or(0, |data| data.len());
        cx.info(format_args!("counted {keys} keys"));
        cx.hub().api().update(&map, |map| map.set_annotation("keys", &keys.to_string()))?;
        Ok(Action::Done)
    }
}

#[global_allocator]
static ALLOCATOR: oarlock_sdk::Allocator = oarlock_sdk::Allocator::new();

export!(Reconciler);

#[cfg(test)]
mod tests {
    use oarlock_sdk::testing::Fake;

    use super::*;

    #[test]
    fn counts_keys_and_then_writes_no_more() -> Result<()> {
        let mut fake = Fake::strict(Reconciler::manifest());
        let metadata = json!({"namespace": "web", "name": "a", "labels": {"starter": "true"}});
        fake.add("", ConfigMap::TYPE, &json!({"metadata": metadata, "data": {"x": "1"}}));
        for _ in 0..2 {
            fake.reconcile::<Reconciler>("", ConfigMap::TYPE, "web", "a")?;
        }
        assert_eq!(fake.get("", ConfigMap::TYPE, "web", "a")["metadata"]["annotations"]["keys"], "1");
        assert_eq!(fake.writes, ["patch configmaps web/a"]);
        Ok(())
    }
}
