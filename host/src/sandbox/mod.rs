//! Wasmtime, its limits and the WIT types. Each call gets a fresh instance.

mod background;
pub mod compile;
mod guest;
mod imports;
mod interface;
mod meter;
mod wasi;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use wasmtime::component::{Component, ComponentExportIndex, HasSelf, Linker};
use wasmtime::{
    Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig, Store, Trap, UpdateDeadline,
};

pub use interface::{VERSION as INTERFACE_VERSION, componentize};

use crate::config::Limits;
use crate::fault::{Fault, shorten};
use crate::gateway::{Collection, Session};
use bindings::exports::oarlock::plugin::reconciler;
use guest::Guest;
use meter::Ticker;

mod bindings {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "plugin",
        imports: { default: async | trappable },
        exports: { default: async },
    });
}

/// Instances beside the workers', for plugins that are describing themselves.
const SPARE_INSTANCES: usize = 4;
const MEMORIES_PER_PLUGIN: u32 = 2;
const TABLES_PER_PLUGIN: u32 = 8;
const MODULES_PER_PLUGIN: u32 = 128;
const MAX_TABLE_ELEMENTS: usize = 200_000;
/// Idle places in the pool that stay set up for the plugin that used them, and the most that each keeps of its pages.
const WARM_INSTANCES: u32 = 16;
const RESIDENT_BYTES: usize = 512 << 10;
/// The most that a plugin can pass in one call or return. It exceeds the largest object body.
const MAX_TRANSFER_BYTES: usize = 8 << 20;
const MAX_MESSAGE_BYTES: usize = 4096;

/// The settings that compiled code depends on.
fn engine_config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true);
    // No report shows a guest's stack, so the tables for that are left out.
    config.wasm_backtrace_max_frames(None).generate_address_map(false).native_unwind_info(false);
    config
}

pub struct Sandbox {
    engine: Engine,
    linker: Linker<Guest>,
    ticker: Arc<Ticker>,
}

/// A compiled and linked plugin.
pub struct Program {
    pub interface: semver::Version,
    plugin: bindings::PluginPre<Guest>,
    admit: Option<ComponentExportIndex>,
}

impl Program {
    pub fn admits(&self) -> bool {
        self.admit.is_some()
    }
}

#[derive(Clone)]
pub struct Request {
    pub at: Collection,
    pub name: String,
    pub object: Option<Vec<u8>>,
    pub context: Vec<u8>,
}

/// How a reconcile ended. The names are part of the format of recordings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", content = "detail", rename_all = "camelCase")]
pub enum Verdict {
    Done,
    /// In milliseconds.
    Again(u64),
    Retry(String),
    Terminal(String),
    Crash(String),
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Again(_) => "again",
            Self::Retry(_) => "retry",
            Self::Terminal(_) => "terminal",
            Self::Crash(_) => "crash",
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Done | Self::Again(_) => None,
            Self::Retry(error) | Self::Terminal(error) | Self::Crash(error) => Some(error),
        }
    }

    /// A plugin that has seen a Secret may quote it.
    pub fn withhold_error(&mut self) {
        if let Self::Retry(error) | Self::Terminal(error) | Self::Crash(error) = self {
            *error = "withheld, because the reconcile used a Secret; the host's log has it".into();
        }
    }
}

/// Why an instance was stopped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Crash(pub String);

impl Sandbox {
    pub fn new(workers: usize) -> anyhow::Result<Self> {
        let instances = u32::try_from(workers + SPARE_INSTANCES)?;
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(instances)
            .total_stacks(instances)
            .max_core_instances_per_component(MODULES_PER_PLUGIN)
            .total_core_instances(instances * MODULES_PER_PLUGIN)
            .max_memories_per_component(MEMORIES_PER_PLUGIN)
            .total_memories(instances * MEMORIES_PER_PLUGIN)
            .max_tables_per_component(TABLES_PER_PLUGIN)
            .max_tables_per_module(TABLES_PER_PLUGIN)
            .total_tables(instances * TABLES_PER_PLUGIN)
            .table_elements(MAX_TABLE_ELEMENTS)
            .max_unused_warm_slots(WARM_INSTANCES);
        // Resetting just the pages that an instance wrote is quicker than faulting them in again.
        if PoolingAllocationConfig::is_pagemap_scan_available() {
            pool.pagemap_scan(Enabled::Auto)
                .linear_memory_keep_resident(RESIDENT_BYTES)
                .table_keep_resident(RESIDENT_BYTES);
        }
        let engine = Engine::new(engine_config().allocation_strategy(InstanceAllocationStrategy::Pooling(pool)))
            .map_err(anyhow::Error::from)
            .context("cannot reserve address space for the sandbox: lift `ulimit -v`, or lower workers.total")?;
        let mut linker = Linker::new(&engine);
        bindings::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        wasi::add_to_linker(&mut linker)?;
        Ok(Self { ticker: Arc::new(Ticker::start(&engine)?), engine, linker })
    }

    /// Maps the compiled code from `cache`, after compiling it if it is not there.
    pub async fn load(&self, bytes: &[u8], digest: &str, cache: &Path, limits: &Limits) -> anyhow::Result<Program> {
        interface::check_header(bytes)?;
        let path = cache.join(compile::file_name(&self.engine, digest));
        // SAFETY: only this host's compiler writes to the cache, which is private, and it never changes a file in place.
        let map = || unsafe { Component::deserialize_file(&self.engine, &path) }.map_err(anyhow::Error::from);
        let component = match map() {
            Ok(component) => component,
            Err(_) => {
                compile::in_child(bytes, &path, limits).await?;
                map().context("it needs more than the sandbox offers")?
            }
        };
        let interface = interface::check(&self.engine, &component)?;
        let linked =
            self.linker.instantiate_pre(&component).and_then(bindings::PluginPre::new).map_err(anyhow::Error::from);
        let admission = component.get_export_index(None, "oarlock:plugin/admission@1.0.0");
        let admit = admission.and_then(|export| component.get_export_index(Some(&export), "admit"));
        Ok(Program {
            plugin: linked.context("it does not fit the plugin interface (build it with the Oarlock SDK)")?,
            admit,
            interface,
        })
    }

    pub async fn manifest(&self, program: &Program, session: Session) -> Result<Vec<u8>, Crash> {
        let mut store = self.store(session);
        let limits = store.data().session.limits.clone();
        let calling = async {
            let plugin = program.plugin.instantiate_async(&mut store).await?;
            plugin.oarlock_plugin_reconciler().call_manifest(&mut store).await
        };
        let result = self.ticker.within(&limits, calling).await;
        // There is no log yet, and a runtime that cannot start says why on its output.
        let printed = store.data().wasi.as_ref().map(|wasi| wasi.output.contents()).unwrap_or_default();
        let printed =
            (!printed.is_empty()).then(|| format!("; it printed: {}", String::from_utf8_lossy(&printed).trim()));
        let explain = |Crash(cause)| Crash(shorten(cause + &printed.unwrap_or_default(), MAX_MESSAGE_BYTES));
        result.map_err(|error| explain(crash(&error, &store.data().session)))
    }

    pub async fn reconcile(&self, program: &Program, session: Session, request: Request) -> (Verdict, Session) {
        let Request { at: Collection { cluster, api_version, resource, namespace }, name, object, context } = request;
        let collection = reconciler::Collection { cluster, api_version, resource, namespace };
        let request = reconciler::Request { collection, name, object, context };
        let mut store = self.store(session);
        let limits = store.data().session.limits.clone();
        let (prepared, ticker, switch) = (program.plugin.clone(), self.ticker.clone(), store.data().switch.clone());
        let running = async move {
            let calling = async {
                let plugin = prepared.instantiate_async(&mut store).await?;
                plugin.oarlock_plugin_reconciler().call_reconcile(&mut store, &request).await
            };
            (ticker.within(&limits, calling).await, store)
        };
        let (result, store) = switch.run(running, || self.ticker.begin_computing()).await;
        let session = store.into_data().finish().await;
        let verdict = match result {
            Ok(reconciler::Outcome::Done) => Verdict::Done,
            Ok(reconciler::Outcome::Again(milliseconds)) => Verdict::Again(milliseconds),
            Ok(reconciler::Outcome::Retry(message)) => Verdict::Retry(shorten(message, MAX_MESSAGE_BYTES)),
            Ok(reconciler::Outcome::Terminal(message)) => Verdict::Terminal(shorten(message, MAX_MESSAGE_BYTES)),
            Err(error) => Verdict::Crash(crash(&error, &session).0),
        };
        (verdict, session)
    }

    pub async fn admit(
        &self,
        program: &Program,
        session: Session,
        webhook: &str,
        request: &[u8],
    ) -> Result<Vec<u8>, Crash> {
        let admit = program.admit.as_ref().ok_or_else(|| Crash("it exports no admission".into()))?;
        let mut store = self.store(session);
        let limits = store.data().session.limits.clone();
        let calling = async {
            let instance = program.plugin.instance_pre().instantiate_async(&mut store).await?;
            let function = instance.get_typed_func::<(&str, &[u8]), (Vec<u8>,)>(&mut store, admit)?;
            Ok(function.call_async(&mut store, (webhook, request)).await?.0)
        };
        let result = self.ticker.within(&limits, calling).await;
        let session = store.into_data().finish().await;
        result.map_err(|error| crash(&error, &session))
    }

    fn store(&self, session: Session) -> Store<Guest> {
        let mut store = Store::new(&self.engine, Guest::new(session));
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(MAX_TRANSFER_BYTES);
        // Yielding at each tick lets other tasks run, and lets the meter look at the clock.
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().note_tick();
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        store.set_epoch_deadline(1);
        store
    }
}

fn crash(error: &wasmtime::Error, session: &Session) -> Crash {
    let cause = error.root_cause().to_string();
    let text = match (error.downcast_ref::<Fault>(), error.downcast_ref::<Trap>(), &session.panic) {
        (Some(fault), _, _) => fault.message.clone(),
        (_, _, Some(panic)) => panic.clone(),
        (_, Some(Trap::StackOverflow), _) => "its call stack overflowed".into(),
        _ if cause.contains("hostcalls") => {
            format!("it passed or returned more than {} MiB at once", MAX_TRANSFER_BYTES >> 20)
        }
        _ => cause,
    };
    Crash(shorten(text, MAX_MESSAGE_BYTES))
}
