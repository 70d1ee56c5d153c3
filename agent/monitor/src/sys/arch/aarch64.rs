//! arm64. Register numbers index `struct user_pt_regs`.

use super::layout::{KernelRegisters, SignalFrame};

/// `svc #0`.
pub const SYSCALL_INSTRUCTION: &[u8] = &[0x01, 0x00, 0x00, 0xd4];
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// There is no plain `pipe`.
pub const SYS_PIPE: i64 = libc::SYS_pipe2;

pub const WORDS: usize = 34;
pub(super) const PC: usize = 32;
pub(super) const SP: usize = 31;
pub(super) const NUMBER: usize = 8;
pub(super) const RESULT: usize = 0;
pub(super) const ARGS: [usize; 6] = [0, 1, 2, 3, 4, 5];
/// The kernel forgets the call before it reports a stop.
pub(super) const CURRENT_CALL: Option<usize> = None;

pub const KERNEL_REGISTERS: KernelRegisters = KernelRegisters {
    syscall: ("syscallno", 0),
    args: [("orig_x0", 0), ("regs", 1), ("regs", 2), ("regs", 3)],
    pc: ("pc", 0),
    sp: ("sp", 0),
    mode: ("pstate", 0),
    mode_mask: 0x10,
    mode_native: 0,
};

/// Past the `siginfo`, the head of the `ucontext` and the fault address.
const X0: u64 = 128 + 176 + 8;

pub const SIGNAL_FRAME: SignalFrame = SignalFrame {
    result: X0,
    sp: X0 + 31 * 8,
    pc: X0 + 32 * 8,
};
