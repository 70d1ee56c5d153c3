//! A system call that is about to return.

use crate::kernel::member;
use crate::maps::setup;

const MSG_PEEK: u64 = 2;

pub struct Syscall {
    pub registers: u64,
    pub number: u32,
    pub result: u64,
}

impl Syscall {
    #[inline(always)]
    pub fn new(registers: u64, result: u64) -> Self {
        Self {
            registers,
            number: member(registers, setup!(registers.syscall)),
            result,
        }
    }

    #[inline(always)]
    pub fn arg<const INDEX: usize>(&self) -> u64 {
        member(self.registers, setup!(registers.args[INDEX]))
    }

    /// One of the first four.
    #[inline(always)]
    pub fn arg_at(&self, position: u8) -> u64 {
        member(
            self.registers,
            setup!(registers.args[usize::from(position & 3)]),
        )
    }

    #[inline(always)]
    pub fn pc(&self) -> u64 {
        member(self.registers, setup!(registers.pc))
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        member(self.registers, setup!(registers.sp))
    }

    /// Whether it took bytes out of a descriptor.
    #[inline(always)]
    pub fn is_read(&self) -> bool {
        let number = self.number;
        self.result > 0
            && (number == setup!(syscalls.read)
                || number == setup!(syscalls.readv)
                || number == setup!(syscalls.preadv2)
                || number == setup!(syscalls.recvfrom) && self.arg::<3>() & MSG_PEEK == 0
                || number == setup!(syscalls.recvmsg) && self.arg::<2>() & MSG_PEEK == 0)
    }

    /// Whether it put bytes into a descriptor.
    #[inline(always)]
    pub fn is_write(&self) -> bool {
        let number = self.number;
        self.result > 0
            && (number == setup!(syscalls.write)
                || number == setup!(syscalls.writev)
                || number == setup!(syscalls.sendto)
                || number == setup!(syscalls.sendmsg))
    }

    /// Whether its second argument is a `struct msghdr *`.
    #[inline(always)]
    pub fn has_message_header(&self) -> bool {
        self.number == setup!(syscalls.recvmsg) || self.number == setup!(syscalls.sendmsg)
    }

    /// Whether its second and third arguments are an array of `iovec` and their count.
    #[inline(always)]
    pub fn is_vectored(&self) -> bool {
        self.number == setup!(syscalls.readv)
            || self.number == setup!(syscalls.preadv2)
            || self.number == setup!(syscalls.writev)
    }

    /// A 32-bit task numbers its calls differently, so nothing else here holds for it.
    #[inline(always)]
    pub fn is_native(&self) -> bool {
        let mode: u32 = member(self.registers, setup!(registers.mode));
        mode & setup!(registers.mode_mask) == setup!(registers.mode_native)
    }
}
