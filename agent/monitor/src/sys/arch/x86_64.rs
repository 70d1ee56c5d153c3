//! x86-64. Register numbers index `struct user_regs_struct`.

use super::layout::{KernelRegisters, SignalFrame};

pub const SYSCALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];
pub const AUDIT_ARCH: u32 = 0xc000_003e;
pub const SYS_PIPE: i64 = libc::SYS_pipe;

pub const WORDS: usize = 27;
pub(super) const PC: usize = 16;
pub(super) const SP: usize = 19;
pub(super) const NUMBER: usize = 10;
pub(super) const RESULT: usize = 10;
pub(super) const ARGS: [usize; 6] = [14, 13, 12, 7, 9, 8];
pub(super) const CURRENT_CALL: Option<usize> = Some(15);

pub const KERNEL_REGISTERS: KernelRegisters = KernelRegisters {
    syscall: ("orig_ax", 0),
    args: [("di", 0), ("si", 0), ("dx", 0), ("r10", 0)],
    pc: ("ip", 0),
    sp: ("sp", 0),
    mode: ("cs", 0),
    mode_mask: 0xffff,
    mode_native: 0x33,
};

/// Past the return address and the head of the `ucontext`.
const SIGCONTEXT: u64 = 8 + 40;

pub const SIGNAL_FRAME: SignalFrame = SignalFrame {
    result: SIGCONTEXT + 13 * 8,
    sp: SIGCONTEXT + 15 * 8,
    pc: SIGCONTEXT + 16 * 8,
};
