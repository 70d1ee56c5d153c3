//! Takes back what a stop has cut short: a read whose bytes must be judged first, and a write of
//! which only a part was done.

use std::io;

use mcpfence_ebpf::types::Hold;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::freeze::Frozen;
use super::inspect::Uses;
use crate::sys::arch::{self, Registers, SIGNAL_FRAME, SYSCALL_INSTRUCTION};
use crate::sys::process::Memory;
use crate::sys::ptrace::Tracee;

/// The most that we copy out of a process for all its reads, and again for all its writes.
const MAX_BYTES: u64 = 16 << 20;
/// The kernel's `UIO_MAXIOV`.
const MAX_PIECES: u64 = 1024;
/// One for each signal that can be delivered before SIGSTOP.
const MAX_SIGNAL_FRAMES: usize = 64;

/// A change to a stopped process. Making it twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "fix", rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a splice has only a few")]
pub enum Fix {
    Registers { tid: u32, registers: Registers },
    Word { address: u64, value: u64 },
    Zero { address: u64, length: u64 },
}

impl Fix {
    pub fn apply(&self, frozen: &Frozen, memory: &Memory) -> io::Result<()> {
        match *self {
            Self::Registers { tid, ref registers } => {
                frozen.thread(tid)?.set_registers(registers.clone())
            }
            Self::Word { address, value } => memory.write(address, &value.to_ne_bytes()),
            Self::Zero { address, length } => memory.write(address, &vec![0; length as usize]),
        }
    }
}

/// Bytes that we take over from a process, and the changes after which it is none the wiser.
#[derive(Default)]
pub struct Taken {
    pub bytes: Vec<u8>,
    pub fixes: Vec<Fix>,
}

impl Taken {
    /// Returns false, having added nothing, if that would make too many bytes.
    pub fn append(&mut self, other: Self) -> bool {
        let fits = (self.bytes.len() + other.bytes.len()) as u64 <= MAX_BYTES;
        if fits {
            self.bytes.extend(other.bytes);
            self.fixes.extend(other.fixes);
        }
        fits
    }
}

/// The bytes of a held read, and the fixes that make the thread read again.
/// `None` if it has run on since.
pub fn held_read(thread: Tracee, memory: &Memory, hold: &Hold) -> io::Result<Option<Taken>> {
    let Some(fixes) = restart(thread, memory, hold)? else {
        return Ok(None);
    };
    let mut taken = Taken {
        bytes: Vec::new(),
        fixes,
    };
    let buffer = Buffer::of(hold.syscall as i64, hold.args[1], hold.args[2], memory)?;
    for (address, length) in buffer.range(0, hold.length)? {
        taken.bytes.extend(memory.read(address, length as usize)?);
        // A reader that looks past what its next read returns must not find a denied call there.
        taken.fixes.push(Fix::Zero { address, length });
    }
    Ok(Some(taken))
}

/// The rest of a blocking write to the output that our stop cut short, and the fix that reports
/// it as whole. Not every writer checks the count.
pub fn short_write(thread: Tracee, memory: &Memory, output: &Uses) -> io::Result<Option<Taken>> {
    const WRITES: [i64; 5] = [
        libc::SYS_pwritev2,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_sendto,
        libc::SYS_sendmsg,
    ];
    let registers = thread.registers()?;
    let (Some(call), [Some(fd), Some(first), Some(second)]) = (
        registers.current_call(),
        [0, 1, 2].map(|index| registers.arg(index)),
    ) else {
        return Ok(None);
    };
    let is_blocking_output = output.aliases.iter().any(|alias| {
        alias.fd as u64 == fd & u64::from(u32::MAX) && !alias.flags.contains(OFlags::NONBLOCK)
    });
    // The call's own flags can ask for it not to block.
    let (flags, no_wait) = match call {
        libc::SYS_pwritev2 => (registers.arg(5), libc::RWF_NOWAIT),
        libc::SYS_sendto => (registers.arg(3), libc::MSG_DONTWAIT),
        libc::SYS_sendmsg => (registers.arg(2), libc::MSG_DONTWAIT),
        _ => (None, 0),
    };
    let is_blocking_output = is_blocking_output && flags.unwrap_or(0) & no_wait as u64 == 0;
    let written = registers.result();
    if !WRITES.contains(&call) || !is_blocking_output || written as i64 <= 0 {
        return Ok(None);
    }
    let buffer = Buffer::of(call, first, second, memory)?;
    // Too much to take over: the writer is left to notice the short count.
    let Ok(rest) = buffer.range(written, u64::MAX) else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    for (address, length) in rest {
        bytes.extend(memory.read(address, length as usize)?);
    }
    let fixes = vec![Fix::Registers {
        tid: thread.tid(),
        registers: registers.with_result(written + bytes.len() as u64),
    }];
    if bytes.is_empty() {
        return Ok(None);
    }
    Ok(Some(Taken { bytes, fixes }))
}

pub fn too_much() -> io::Error {
    io::Error::other("it read more than 16 MiB at once")
}

fn restart(thread: Tracee, memory: &Memory, hold: &Hold) -> io::Result<Option<Vec<Fix>>> {
    let held_at = [hold.pc, hold.sp, hold.length];
    let call = hold.pc.wrapping_sub(SYSCALL_INSTRUCTION.len() as u64);
    let before = arch::before_result(hold.syscall, hold.args[0]);
    let registers = thread.registers()?;
    let same_args = (0..3).all(|n| registers.arg(n).is_none_or(|arg| arg == hold.args[n]));
    if [registers.pc(), registers.sp(), registers.result()] == held_at && same_args {
        let tid = thread.tid();
        let registers = registers.at(call).with_result(before);
        return Ok(Some(vec![Fix::Registers { tid, registers }]));
    }
    // A signal overtook the stop, so the thread stands at a handler's first instruction, and the
    // registers that it will return to are in the frame on its stack.
    let mut frame = registers.sp();
    for _ in 0..MAX_SIGNAL_FRAMES {
        let places = [SIGNAL_FRAME.pc, SIGNAL_FRAME.sp, SIGNAL_FRAME.result];
        let places = places.map(|offset| frame.wrapping_add(offset));
        let [Ok(pc), Ok(sp), Ok(result)] = places.map(|address| memory.word(address)) else {
            break;
        };
        if [pc, sp, result] == held_at {
            let word = |address, value| Fix::Word { address, value };
            return Ok(Some(vec![word(places[0], call), word(places[2], before)]));
        }
        frame = sp;
    }
    Ok(None)
}

/// The pieces of memory that a call reads or writes, as address and length.
struct Buffer(Vec<(u64, u64)>);

impl Buffer {
    /// From a call's second and third arguments.
    fn of(call: i64, pointer: u64, count: u64, memory: &Memory) -> io::Result<Self> {
        let pair = |at: u64| io::Result::Ok((memory.word(at)?, memory.word(at.wrapping_add(8))?));
        let (vectors, count) = match call {
            libc::SYS_readv | libc::SYS_preadv2 | libc::SYS_writev | libc::SYS_pwritev2 => {
                (pointer, count)
            }
            libc::SYS_recvmsg | libc::SYS_sendmsg => {
                pair(pointer.wrapping_add(std::mem::offset_of!(libc::msghdr, msg_iov) as u64))?
            }
            _ => return Ok(Self(vec![(pointer, count)])),
        };
        let pieces = (0..count.min(MAX_PIECES)).map(|n| pair(vectors.wrapping_add(16 * n)));
        pieces.collect::<io::Result<_>>().map(Self)
    }

    /// The pieces that hold up to `count` bytes, after the first `skip`.
    fn range(&self, mut skip: u64, count: u64) -> io::Result<Vec<(u64, u64)>> {
        let mut pieces = Vec::new();
        let mut total = 0;
        for &(address, length) in &self.0 {
            let skipped = skip.min(length);
            let taken = (length - skipped).min(count - total);
            (skip, total) = (skip - skipped, total + taken);
            if taken > 0 {
                pieces.push((address.wrapping_add(skipped), taken));
            }
        }
        if total > MAX_BYTES {
            return Err(too_much());
        }
        Ok(pieces)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_spans_pieces_and_has_a_bound() {
        let buffer = Buffer(vec![(100, 4), (200, 0), (300, 10)]);
        assert_eq!(buffer.range(0, 6).unwrap(), [(100, 4), (300, 2)]);
        assert_eq!(buffer.range(5, u64::MAX).unwrap(), [(301, 9)]);
        let huge = Buffer(vec![(0, u64::MAX), (0, u64::MAX)]);
        assert!(huge.range(0, u64::MAX).is_err());
    }
}
