//! One byte for each session, in a file that outlives the gate.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU8, Ordering};

use memmap2::MmapRaw;

/// Setting a cell costs no system call, yet survives SIGKILL. The monitor makes the file and
/// never maps it, since the gate could shrink it.
pub struct Cells(MmapRaw);

impl Cells {
    pub fn map(file: &OwnedFd) -> io::Result<Self> {
        MmapRaw::map_raw(file).map(Self)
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
