//! The benchmark's workloads other than the roll-up. The harness writes one's name into each copy of the binary.

use std::hint::black_box;
use std::time::Duration;

use oarlock_sdk::k8s::api::core::v1::ConfigMap;
use oarlock_sdk::prelude::*;

/// `fanout`, `spin` or `small-NUMBER`.
static NAME: [u8; 16] = *b"<workload>      ";

const MEMBER: Type = Type::new("oarlock.dev/v1alpha1", "MemberCluster", "memberclusters");
const ORIGINAL: &str = "settings";
/// Under a tenant's CPU limit, so that the host never stops the plugin or backs off.
const SPIN: Duration = Duration::from_secs(1);

fn name() -> &'static str {
    str::from_utf8(black_box(&NAME)).unwrap_or_default().trim_end()
}

struct Workloads;

impl Plugin for Workloads {
    fn manifest() -> Manifest {
        let (manifest, maps) = (Manifest::new(name(), env!("CARGO_PKG_VERSION")), [ConfigMap::TYPE]);
        match name().split_once('-') {
            Some((_, number)) => manifest
                .reconcile(Source::hub(ConfigMap::TYPE).namespaces(&["apps"]).labels(&format!("app={number}")))
                .allow(Rule::hub(maps, [Verb::Patch])),
            None if name() == "spin" => manifest.reconcile(Source::hub(ConfigMap::TYPE)),
            // A key for each member, so that they are written side by side.
            None => manifest
                .reconcile(Source::hub(MEMBER).namespaces(&["oarlock-system"]).fields(&["metadata.name"]))
                .allow(Rule::hub(maps, [Verb::Get]))
                .allow(Rule::members("", maps, [Verb::Get, Verb::Create, Verb::Replace])),
        }
    }

    fn reconcile(cx: &Context, request: &Request) -> Result<Action> {
        match name().split_once('-') {
            Some((_, number)) => weigh(cx, request, number.parse()?),
            None if name() == "spin" => spin(cx, request),
            None => copy(cx, request.name()),
        }
    }
}

fn weigh(cx: &Context, request: &Request, number: usize) -> Result<Action> {
    if let Some(map) = request.object::<ConfigMap>()? {
        let size: usize = map.data.iter().flatten().map(|(_, value)| value.len()).sum();
        cx.hub().api().update(&map, |map| map.set_annotation("weight", &(size * (number + 1)).to_string()))?;
    }
    Ok(Action::Done)
}

fn copy(cx: &Context, member: &str) -> Result<Action> {
    let Some(original) = cx.hub().api::<ConfigMap>().namespace("fanout").get(ORIGINAL)? else {
        return Ok(Action::Done);
    };
    let copies = cx.cluster(member).api::<ConfigMap>().namespace(member);
    match copies.get(ORIGINAL)? {
        Some(held) if held.data == original.data => return Ok(Action::Done),
        Some(held) => copies.lazy().replace(&ConfigMap { data: original.data, ..held })?,
        None => copies.lazy().create(&json!({"metadata": {"name": ORIGINAL}, "data": original.data}))?,
    };
    Ok(Action::Done)
}

fn spin(cx: &Context, request: &Request) -> Result<Action> {
    if request.object::<ConfigMap>()?.is_none() {
        return Ok(Action::Done);
    }
    let end = cx.now() + SPIN;
    while cx.now() < end {
        (0..5_000_000).for_each(|step| _ = black_box(step));
    }
    Ok(Action::Again(Duration::from_millis(10)))
}

#[global_allocator]
static ALLOCATOR: oarlock_sdk::Allocator = oarlock_sdk::Allocator::new();

export!(Workloads);
