//! This file tunes glibc's allocator for a server that is busy in bursts. With another C library
//! it does nothing.

/// Has the allocator keep freed buffers, because getting fresh pages from the kernel for each hit
/// costs more than filling them.
///
/// The numbers are small because `release_memory` cannot shrink the arena of another thread. An
/// idle server may keep the trim threshold once for each arena.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        (nix::libc::M_MMAP_THRESHOLD, 1 << 20),
        (nix::libc::M_TRIM_THRESHOLD, 2 << 20),
        (nix::libc::M_ARENA_MAX, 8),
    ] {
        // SAFETY: The call only sets a number, and there are no other threads yet.
        unsafe { nix::libc::mallopt(parameter, value) };
    }
}

/// Under a limit on memory, has all threads share one arena. Each further arena would take 64 MB of
/// address space.
pub fn spare_address_space() {
    #[cfg(target_env = "gnu")]
    if crate::base::os::has_memory_limit() {
        // SAFETY: The call only sets a number, and there are no other threads yet.
        unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1) };
    }
}

/// Returns free pages to the kernel.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: The call touches no memory that is in use.
    unsafe {
        nix::libc::malloc_trim(0)
    };
}
