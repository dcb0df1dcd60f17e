/// A reconcile makes thousands of small allocations, on which glibc spent a seventh of the host's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    oarlock::cli::main()
}
