//! Sets Wasmtime up, and turns a plugin's file into a program.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use oarlock_common::task;
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig};

use crate::compile::{self, CompileFailure, CompileLimits};
use crate::compiled_code::CompiledCode;
use crate::engine_config::engine_config;
use crate::guest::Guest;
use crate::meter::Ticker;
use crate::wasm_program::WasmProgram;
use crate::{bindings, interface, wasi};

const MEMORIES_PER_PLUGIN: u32 = 2;
const TABLES_PER_PLUGIN: u32 = 8;
const MODULES_PER_PLUGIN: u32 = 128;
const MAX_TABLE_ELEMENTS: usize = 200_000;
/// For what Wasmtime keeps of each function in a table. An imported operator has about 35,000, of 32 bytes each.
const MAX_INSTANCE_BYTES: usize = 8 << 20;
/// How many idle instances in the pool stay set up for the plugin that last used them.
const WARM_INSTANCES: u32 = 16;
/// The most that an idle instance keeps resident of each memory. The pool keeps that for as many instances as have ever
/// run at once, and gives none of it back. It covers the stack, the data and the heap of a usual reconcile in Rust.
const RESIDENT_MEMORY_BYTES: usize = 192 << 10;
/// Likewise of each table.
const RESIDENT_TABLE_BYTES: usize = 64 << 10;
/// Likewise of each stack. Otherwise a stack keeps all that its deepest call ever touched.
const RESIDENT_STACK_BYTES: usize = 32 << 10;

/// One Wasmtime engine, with a pool of memory for the instances of all its programs.
#[derive(Clone)]
pub struct Sandbox {
    engine: Engine,
    linker: Arc<Linker<Guest>>,
    ticker: Arc<Ticker>,
}

impl Sandbox {
    /// Sets the engine up, and reserves address space for the most instances that may exist at once.
    pub fn new(instances: usize) -> anyhow::Result<Self> {
        let instances = u32::try_from(instances)?;
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(instances)
            .total_stacks(instances)
            .async_stack_keep_resident(RESIDENT_STACK_BYTES)
            .max_core_instances_per_component(MODULES_PER_PLUGIN)
            .total_core_instances(instances * MODULES_PER_PLUGIN)
            .max_memories_per_component(MEMORIES_PER_PLUGIN)
            .total_memories(instances * MEMORIES_PER_PLUGIN)
            .max_tables_per_component(TABLES_PER_PLUGIN)
            .max_tables_per_module(TABLES_PER_PLUGIN)
            .total_tables(instances * TABLES_PER_PLUGIN)
            .table_elements(MAX_TABLE_ELEMENTS)
            .max_core_instance_size(MAX_INSTANCE_BYTES)
            .max_component_instance_size(MAX_INSTANCE_BYTES)
            .max_unused_warm_slots(WARM_INSTANCES);
        // Resetting just the pages that an instance wrote is quicker than faulting them in again.
        if PoolingAllocationConfig::is_pagemap_scan_available() {
            pool.pagemap_scan(Enabled::Auto)
                .linear_memory_keep_resident(RESIDENT_MEMORY_BYTES)
                .table_keep_resident(RESIDENT_TABLE_BYTES);
        }
        let mut config = engine_config();
        config.async_stack_zeroing(true).allocation_strategy(InstanceAllocationStrategy::Pooling(pool));
        let engine = Engine::new(&config)
            .map_err(anyhow::Error::from)
            .context("cannot reserve address space for the sandbox: lift `ulimit -v`, or lower workers.total")?;
        let mut linker = Linker::new(&engine);
        bindings::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        wasi::add_to_linker(&mut linker)?;
        Ok(Self { ticker: Arc::new(Ticker::start(&engine)?), engine, linker: Arc::new(linker) })
    }

    /// Compiles a plugin's file into the folder `cache`, from where [`load`](Self::load) takes it.
    pub async fn compile(
        &self,
        bytes: &[u8],
        digest: &str,
        cache: &Path,
        limits: CompileLimits,
    ) -> Result<(), CompileFailure> {
        compile::in_child(bytes, CompiledCode::new(&self.engine, cache, digest), limits).await
    }

    /// Makes a program of the compiled code in the folder `cache`. Returns `None` if that is missing or damaged.
    pub async fn load(&self, digest: &str, cache: &Path) -> anyhow::Result<Option<WasmProgram>> {
        let (sandbox, code) = (self.clone(), CompiledCode::new(&self.engine, cache, digest));
        task::blocking(move || sandbox.link(&code)).await
    }

    fn link(&self, code: &CompiledCode) -> anyhow::Result<Option<WasmProgram>> {
        let Some(component) = code.load(&self.engine).context("it needs more than the sandbox offers")? else {
            return Ok(None);
        };
        let interface = interface::check(&self.engine, &component)?;
        let linked =
            self.linker.instantiate_pre(&component).and_then(bindings::PluginPre::new).map_err(anyhow::Error::from);
        let admission = component.get_export_index(None, "oarlock:plugin/admission@1.1.0");
        let admit = admission.and_then(|export| component.get_export_index(Some(&export), "admit"));
        Ok(Some(WasmProgram {
            ticker: self.ticker.clone(),
            plugin: linked.context("it does not fit the plugin interface (build it with the Oarlock SDK)")?,
            admit,
            interface,
        }))
    }
}
