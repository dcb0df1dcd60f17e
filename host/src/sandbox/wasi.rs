//! WASI 0.2 with no files, sockets or environment. Clocks, randomness and output pass the gateway.

use std::time::Instant;

use wasmtime::component::{ComponentNamedList, Linker, Lower, ResourceTable};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::p2::bindings::clocks::wall_clock::Datetime;
use wasmtime_wasi::p2::pipe::MemoryOutputPipe;
use wasmtime_wasi::{HostMonotonicClock, WasiCtx, WasiCtxView, WasiView};

use super::guest::Guest;
use crate::gateway::Call;

/// The version under which wasmtime-wasi defines its interfaces. Every 0.2 release links to it.
const VERSION: &str = "0.2.12";
/// Open streams and timers. Language runtimes need a handful.
const MAX_HANDLES: usize = 1024;

pub struct Wasi {
    context: WasiCtx,
    handles: ResourceTable,
    pub output: MemoryOutputPipe,
}

/// For timers, which must agree with what the gateway says has elapsed.
struct Since(Instant);

impl HostMonotonicClock for Since {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        self.0.elapsed().as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let wasi = self.wasi.get_or_insert_with(|| {
            let (output, mut handles) = (MemoryOutputPipe::new(self.session.limits.log_bytes.0), ResourceTable::new());
            handles.set_max_capacity(MAX_HANDLES);
            let context = WasiCtx::builder()
                // Go's klog, which k8s.io/api brings, panics without a program name.
                .arg("plugin")
                .stdout(output.clone())
                .stderr(output.clone())
                .monotonic_clock(Since(self.session.started))
                .allow_tcp(false)
                .allow_udp(false)
                .allow_ip_name_lookup(false)
                .build();
            Box::new(Wasi { context, handles, output })
        });
        WasiCtxView { ctx: &mut wasi.context, table: &mut wasi.handles }
    }
}

pub fn add_to_linker(linker: &mut Linker<Guest>) -> Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    linker.allow_shadowing(true);
    let datetime = |[nanoseconds]: [u64; 1]| {
        (Datetime { seconds: nanoseconds / 1_000_000_000, nanoseconds: (nanoseconds % 1_000_000_000) as u32 },)
    };
    redirect(linker, "clocks/wall-clock", "now", Call::Clock { monotonic: false }, datetime)?;
    redirect(linker, "clocks/monotonic-clock", "now", Call::Clock { monotonic: true }, |[number]| (number,))?;
    redirect(linker, "random/insecure-seed", "insecure-seed", Call::Random { count: 16 }, |[a, b]| ((a, b),))?;
    for (interface, prefix) in [("random/random", "get-random"), ("random/insecure", "get-insecure-random")] {
        redirect(linker, interface, &format!("{prefix}-u64"), Call::Random { count: 8 }, |[number]| (number,))?;
        let mut instance = linker.instance(&format!("wasi:{interface}@{VERSION}"))?;
        instance.func_wrap_async(
            &format!("{prefix}-bytes"),
            |mut store: StoreContextMut<Guest>, (count,): (u64,)| {
                let call = Call::Random { count: count.try_into().unwrap_or(u32::MAX) };
                Box::new(async move { Ok((store.data_mut().insist(call).await?.unwrap_or_default(),)) })
            },
        )?;
    }
    Ok(())
}

/// Defines a function without arguments by a call that gives `N` numbers.
fn redirect<const N: usize, T: ComponentNamedList + Lower + Send + Sync + 'static>(
    linker: &mut Linker<Guest>,
    interface: &str,
    function: &str,
    call: Call,
    convert: fn([u64; N]) -> T,
) -> Result<()> {
    let mut instance = linker.instance(&format!("wasi:{interface}@{VERSION}"))?;
    instance.func_wrap_async(function, move |mut store: StoreContextMut<Guest>, (): ()| {
        let call = call.clone();
        Box::new(async move {
            let bytes = store.data_mut().insist(call).await?.unwrap_or_default();
            Ok(convert(<[[u8; 8]; N]>::try_from(bytes.as_chunks().0)?.map(u64::from_le_bytes)))
        })
    })
}
