//! Where the kernel keeps a thread's registers.

/// A place in the kernel's `struct pt_regs`: a member, and an index if it is an array of words.
pub type Saved = (&'static str, u32);

/// Where the kernel programs find a system call's registers.
pub struct KernelRegisters {
    pub syscall: Saved,
    pub args: [Saved; 4],
    pub pc: Saved,
    pub sp: Saved,
    /// A task is 64-bit if this word, masked with `mode_mask`, is `mode_native`.
    pub mode: Saved,
    pub mode_mask: u32,
    pub mode_native: u32,
}

/// Where a signal frame keeps the interrupted registers, in bytes from the handler's first `sp`.
pub struct SignalFrame {
    pub result: u64,
    pub sp: u64,
    pub pc: u64,
}
