//! Our own memory: the allocator's habits, and bytes that outlive a crash.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};

use memmap2::MmapRaw;

/// Each short-lived splice thread would otherwise leave an arena of its own behind. And glibc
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

/// A mapped file of one-byte cells. Setting one costs no system call, yet survives SIGKILL.
pub struct Cells(MmapRaw);

impl Cells {
    /// Keeps what the file holds.
    pub fn open(path: &Path, count: usize) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(path)?;
        // With its blocks in place, a full disk cannot turn a store into SIGBUS.
        rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, count as u64)?;
        Ok(Self(MmapRaw::map_raw(&file)?))
    }

    pub fn get(&self, index: usize) -> Option<u8> {
        Some(self.cells().get(index)?.load(Ordering::Acquire))
    }

    pub fn set(&self, index: usize, value: u8) {
        if let Some(cell) = self.cells().get(index) {
            cell.store(value, Ordering::Release);
        }
    }

    fn cells(&self) -> &[AtomicU8] {
        // SAFETY: the mapping lives as long as `self`, and is only ever reached as atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len()) }
    }
}
