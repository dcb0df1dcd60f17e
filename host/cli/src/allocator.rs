//! Has glibc's allocator give freed memory back to the kernel. Left alone, it keeps what a burst once needed, and a
//! container's limit counts that.

#[cfg(target_env = "gnu")]
pub fn return_freed_memory() -> std::io::Result<()> {
    /// Larger blocks get a mapping of their own. Setting this also stops glibc from raising it, up to 32 MiB.
    const OWN_MAPPING_BYTES: libc::c_int = 1 << 20;
    /// How much may stay free at the end of each thread's heap, which `malloc_trim` leaves alone.
    const SPARE_BYTES: libc::c_int = 128 << 10;
    const INTERVAL: std::time::Duration = std::time::Duration::from_secs(10);

    // By default there are eight heaps for each core, and each blocking thread leaves some pages in another.
    let heaps = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));

    // SAFETY: it only sets three numbers, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int);
        libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_MAPPING_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, SPARE_BYTES);
    }
    let trim = || {
        loop {
            std::thread::sleep(INTERVAL);
            // SAFETY: it may be called from any thread, and touches no block that is in use.
            unsafe { libc::malloc_trim(0) };
        }
    };
    std::thread::Builder::new().name("trim".into()).spawn(trim).map(drop)
}

/// Other allocators do it by themselves.
#[cfg(not(target_env = "gnu"))]
pub fn return_freed_memory() -> std::io::Result<()> {
    Ok(())
}
