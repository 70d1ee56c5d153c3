//! The first bytes of a read or a write, copied out of the process's memory.

use core::ffi::c_void;

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use mcpfence_ebpf::matcher::Matcher;
use mcpfence_ebpf::types::{Event, WINDOW, WINDOW_PIECES};

use crate::kernel::user;
use crate::maps::entry;
use crate::repeat::{LoopBody, repeat};
use crate::syscall::Syscall;

/// Too large for a program's 512 bytes of stack.
#[repr(C)]
pub struct Scratch {
    pub event: Event,
    /// The verifier bounds a copy's offset and length separately, so it wants room for both.
    _overrun: [u8; WINDOW],
    /// Kept in a map, where the verifier does not follow its many states.
    pub matcher: Matcher,
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// Where a read put its bytes, or a write took them from.
#[derive(Clone, Copy)]
pub struct Buffer {
    /// The bytes themselves, or an array of `iovec` if `pieces` is not zero.
    address: u64,
    pieces: u64,
    length: u64,
}

impl Buffer {
    #[inline(always)]
    pub fn of(call: &Syscall) -> Self {
        /// Where `msg_iov` and `msg_iovlen` are in a `struct msghdr`.
        const MSG_IOV: u64 = 16;
        let [address, pieces] = if call.is_vectored() {
            [call.arg::<1>(), call.arg::<2>()]
        } else if call.has_message_header() {
            user(call.arg::<1>() + MSG_IOV)
        } else {
            [call.arg::<1>(), 0]
        };
        Self {
            address,
            pieces,
            length: call.result,
        }
    }

    /// The byte at `position`, or `otherwise` if it lies past the pieces that we look at. An
    /// `Option` would leave a register unset, which the verifier rejects.
    #[inline(always)]
    pub fn byte_or(self, mut position: u64, otherwise: u8) -> u8 {
        for index in 0..WINDOW_PIECES as u64 {
            let [start, length] = self.piece(index);
            if position < length {
                return user(start + position);
            }
            position -= length;
        }
        otherwise
    }

    /// Its address and its length, which is zero past the last one.
    #[inline(always)]
    pub fn piece(self, index: u64) -> [u64; 2] {
        match self.pieces {
            0 if index == 0 => [self.address, self.length],
            pieces if index < pieces => user(self.address + 16 * index),
            _ => [0, 0],
        }
    }
}

impl Scratch {
    /// This CPU's scratch space.
    #[inline(always)]
    pub fn get() -> Option<&'static mut Self> {
        entry(SCRATCH.get_ptr_mut(0))
    }

    /// The same, with the start of `buffer` in its event.
    #[inline(always)]
    pub fn with(buffer: Buffer) -> Option<&'static mut Self> {
        let scratch = Self::get()?;
        scratch.event.window_length = 0;
        for index in 0..WINDOW_PIECES as u64 {
            let [start, length] = buffer.piece(index);
            scratch.append(start, length, buffer.length);
        }
        Some(scratch)
    }

    /// Runs the matcher over the window. `length` is that of the whole read.
    #[inline(always)]
    pub fn could_be_request(&mut self, length: u64) -> bool {
        repeat(&mut &mut *self);
        self.matcher
            .could_be_request(length > self.event.window_length)
    }

    #[inline(always)]
    fn append(&mut self, start: u64, available: u64, total: u64) {
        let filled = self.event.window_length;
        let count = available.min(total.min(WINDOW as u64).saturating_sub(filled));
        if count == 0 {
            return;
        }
        // The masks change nothing, but they show the verifier the bounds.
        let offset = opaque(filled) as usize & (WINDOW - 1);
        let size = (opaque(count - 1) as u32 & (WINDOW as u32 - 1)) + 1;
        // SAFETY: offset + size is at most the window and the overrun after it.
        let failed = unsafe {
            let target = self.event.window.as_mut_ptr().add(offset);
            generated::bpf_probe_read_user(target.cast(), size, start as *const c_void)
        };
        if failed == 0 {
            self.event.window_length = filled + count;
        }
    }
}

impl LoopBody for &mut Scratch {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let byte = self.event.window[index as usize & (WINDOW - 1)];
        u64::from(index) >= self.event.window_length || self.matcher.feed(byte)
    }
}

/// Keeps the compiler from dropping a mask that it can prove needless.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: a read of a local.
    unsafe { core::ptr::read_volatile(&raw const value) }
}
