//! The allocator's habits, in both processes.

/// Each short-lived thread would otherwise leave an arena of its own behind. And glibc
/// would move large messages into the arenas, where they stay resident after they are freed.
pub fn limit_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take only numbers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20)
    };
}

/// Returns freed memory to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes only a number.
    unsafe {
        libc::malloc_trim(0)
    };
}
