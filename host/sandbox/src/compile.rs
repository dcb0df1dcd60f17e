//! Compiles plugins in a child process, where limits can stop the compiler and its memory does not stay behind.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus, Stdio};

use oarlock_common::{Size, TimeSpan, child, files, shorten, task};
use rustix::process::{Resource, Rlimit, Signal, nice, setrlimit};
use tokio::io::AsyncWriteExt;
use wasmtime::Engine;

use crate::compiled_code::CompiledCode;
use crate::engine_config::engine_config;

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "compile";
const MAX_ERROR_BYTES: usize = 500;

/// The time and memory that compiling one plugin may take.
#[derive(Clone, Copy)]
pub struct CompileLimits {
    pub time: TimeSpan,
    pub memory: Size,
}

/// The child's exit codes.
const INVALID: u8 = 1;
const OUT_OF_MEMORY: u8 = 2;
const CANNOT_WRITE: u8 = 3;

/// Why a plugin was not compiled.
#[derive(Debug)]
pub enum CompileFailure {
    /// What the compiler finds wrong with the plugin.
    Invalid(String),
    TimedOut,
    OutOfMemory(ExitStatus),
    /// A fault of the machine's that may pass, such as a full disk.
    Io(io::Error),
}

fn io_failure(what: String) -> impl FnOnce(io::Error) -> CompileFailure {
    move |error| CompileFailure::Io(io::Error::new(error.kind(), format!("{what}: {error}")))
}

/// Compiles a plugin and stores the result, in a child process that runs [`serve`].
pub(crate) async fn in_child(bytes: &[u8], code: CompiledCode, limits: CompileLimits) -> Result<(), CompileFailure> {
    let folder = code.folder.clone();
    let unwritable = io_failure(format!("cannot write to the state directory {}", folder.display()));
    let output = match task::blocking(move || files::scratch_file(&folder)).await {
        Ok(output) => output,
        Err(error) => return Err(unwritable(error)),
    };
    // This path still works after an upgrade has replaced the program's file.
    let mut command = child::command("/proc/self/exe");
    command.args([SUBCOMMAND, &limits.memory.0.to_string()]).arg(output.path()).env_clear();
    // The allocator would make a gigabyte writable at once, and the limit on memory counts all that is writable.
    command.env("MIMALLOC_ARENA_EAGER_COMMIT", "0");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let running = async {
        let mut child = command.spawn()?;
        if let Some(mut input) = child.stdin.take() {
            // If the child ends early, its status says why.
            let _ = input.write_all(bytes).await;
        }
        child.wait_with_output().await
    };
    let ended = tokio::time::timeout(limits.time.0, running).await.map_err(|_| CompileFailure::TimedOut)?;
    let ended = ended.map_err(io_failure("cannot start the compiler".into()))?;
    let complaint = shorten(String::from_utf8_lossy(&ended.stdout).into(), MAX_ERROR_BYTES);
    match ended.status.code().map(|code| code as u8) {
        Some(0) => task::blocking(move || code.store(output)).await.map_err(unwritable),
        Some(INVALID) => Err(CompileFailure::Invalid(complaint)),
        Some(CANNOT_WRITE) => Err(unwritable(io::Error::other(complaint))),
        None if ended.status.signal() == Some(Signal::KILL.as_raw()) => {
            Err(CompileFailure::Io(io::Error::other("the compiler was killed, as when the machine runs out of memory")))
        }
        // A failed allocation aborts the child, or makes it panic if the memory was for a thread's stack.
        _ => Err(CompileFailure::OutOfMemory(ended.status)),
    }
}

/// Compiles standard input to `output`. This is the main function of the child process.
///
/// An error goes to standard output, and the exit code says what kind it is.
pub fn serve(max_memory: u64, output: &Path) -> ExitCode {
    let compile = || {
        let limit = |amount| Rlimit { current: Some(amount), maximum: Some(amount) };
        // If the machine runs out of memory all the same, the kernel picks this process and not the host.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        setrlimit(Resource::Data, limit(max_memory))?;
        setrlimit(Resource::Core, limit(0))?;
        nice(5)?;
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        bytes.shrink_to_fit();
        anyhow::Ok(Engine::new(&engine_config())?.precompile_component(&bytes)?)
    };
    let (code, cause) = match compile().map(|compiled| std::fs::write(output, compiled)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (CANNOT_WRITE, error.to_string()),
        Err(error) => {
            let cause = error.root_cause().to_string();
            (if cause.contains("out of memory") { OUT_OF_MEMORY } else { INVALID }, cause)
        }
    };
    let _ = io::stdout().write_all(cause.as_bytes());
    code.into()
}
