//! The host's allocator. glibc's took an eighth of a busy host's CPU, and mimalloc takes about half of that.

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;
