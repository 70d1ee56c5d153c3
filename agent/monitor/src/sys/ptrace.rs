//! The ptrace requests that a splice needs. All but `seize` work only on the thread that seized.

use std::io;
use std::mem::MaybeUninit;

use super::arch::{Registers, WORDS};
use mcpfence_link::spin::spin_for;

/// Why a traced thread is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Its process is stopped by a signal, and stays so even if we die.
    Group,
    /// We asked for it.
    Interrupt,
    /// It is entering or leaving a system call.
    Syscall,
    /// It is about to take this signal.
    Signal(i32),
}

/// A system call that a thread is about to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entering {
    pub arch: u32,
    /// Just past the instruction.
    pub pc: u64,
    pub number: i64,
    pub args: [u64; 6],
}

/// One traced thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee(u32);

impl Tracee {
    pub fn seize(tid: u32) -> io::Result<Self> {
        let tracee = Self(tid);
        tracee.request(libc::PTRACE_SEIZE, libc::PTRACE_O_TRACESYSGOOD)?;
        Ok(tracee)
    }

    pub fn tid(self) -> u32 {
        self.0
    }

    /// Adds `PTRACE_O_*` options. They end with the trace.
    pub fn set_options(self, options: i32) -> io::Result<()> {
        let options = options | libc::PTRACE_O_TRACESYSGOOD;
        self.request(libc::PTRACE_SETOPTIONS, options)
    }

    pub fn interrupt(self) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0)
    }

    /// `signal` is delivered, unless it is zero.
    pub fn resume(self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_CONT, signal)
    }

    pub fn resume_until_syscall(self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_SYSCALL, signal)
    }

    pub fn detach(self) -> io::Result<()> {
        self.detach_with(0)
    }

    pub fn detach_with(self, signal: i32) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH, signal)
    }

    /// Fails with ESRCH if the thread has ended, and with EINTR if we get a signal. Nothing is
    /// reaped, since the process may be our own child.
    pub fn wait(self) -> io::Result<Stop> {
        let soon = spin_for(|| self.wait_with(libc::WNOHANG).transpose());
        let stop = soon.or_else(|| self.wait_with(0).transpose());
        stop.unwrap_or(Err(io::ErrorKind::Interrupted.into()))
    }

    fn wait_with(self, flags: i32) -> io::Result<Option<Stop>> {
        const SYSCALL: i32 = libc::SIGTRAP | 0x80;
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        let flags = flags | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL;
        // SAFETY: `info` is a whole `siginfo_t`.
        if unsafe { libc::waitid(libc::P_PID, self.0, info.as_mut_ptr(), flags) } < 0 {
            let error = io::Error::last_os_error();
            return Err(match error.raw_os_error() {
                Some(libc::ECHILD) => io::Error::from_raw_os_error(libc::ESRCH),
                _ => error,
            });
        }
        // SAFETY: it is zeroed, or waitid has filled it in with a status.
        let status = unsafe { info.assume_init().si_status() };
        Ok(Some(match (status >> 8, status & 0xff) {
            (0, 0) => return Ok(None),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
            (_, SYSCALL) => Stop::Syscall,
            (_, signal) => Stop::Signal(signal),
        }))
    }

    pub fn registers(self) -> io::Result<Registers> {
        let mut registers = Registers([0; WORDS]);
        self.transfer_registers(libc::PTRACE_GETREGSET, &mut registers)?;
        Ok(registers)
    }

    pub fn set_registers(self, mut registers: Registers) -> io::Result<()> {
        self.transfer_registers(libc::PTRACE_SETREGSET, &mut registers)
    }

    /// At the stop on entry to a system call.
    pub fn entering(self) -> io::Result<Entering> {
        const GET_SYSCALL_INFO: i64 = 0x420e;
        let mut info = [0_u64; 10];
        // SAFETY: the kernel writes at most the size given.
        unsafe { self.raw(GET_SYSCALL_INFO, size_of_val(&info), &raw mut info as usize) }?;
        let [head, pc, _sp, number, args @ ..] = info;
        Ok(Entering {
            arch: (head >> 32) as u32,
            pc,
            number: number as i64,
            args,
        })
    }

    /// Where the thread keeps its `struct rseq`, if it has one.
    pub fn rseq_address(self) -> Option<u64> {
        const GET_RSEQ_CONFIGURATION: i64 = 0x420f;
        let mut found = [0_u64; 3];
        // SAFETY: the kernel writes at most the size given.
        unsafe {
            self.raw(
                GET_RSEQ_CONFIGURATION,
                size_of_val(&found),
                &raw mut found as usize,
            )
        }
        .ok()?;
        Some(found[0]).filter(|address| *address != 0)
    }

    /// Changes the call that the thread is entering. Only arm64 has this request.
    pub fn set_syscall(self, mut number: i32) -> io::Result<()> {
        const NT_ARM_SYSTEM_CALL: usize = 0x404;
        let mut buffer = libc::iovec {
            iov_base: (&raw mut number).cast(),
            iov_len: size_of_val(&number),
        };
        let data = &raw mut buffer as usize;
        // SAFETY: the kernel stays within the buffer.
        unsafe { self.raw(libc::PTRACE_SETREGSET, NT_ARM_SYSTEM_CALL, data) }
    }

    /// Ends its whole process. A seized thread's id cannot have been reused.
    pub fn kill(self) {
        let tid = nix::unistd::Pid::from_raw(self.0 as i32);
        let _ = nix::sys::signal::kill(tid, nix::sys::signal::Signal::SIGKILL);
    }

    pub fn signal_mask(self) -> io::Result<u64> {
        self.transfer_mask(libc::PTRACE_GETSIGMASK, 0)
    }

    pub fn set_signal_mask(self, mask: u64) -> io::Result<()> {
        self.transfer_mask(libc::PTRACE_SETSIGMASK, mask).map(drop)
    }

    fn transfer_mask(self, request: impl Into<i64>, mut mask: u64) -> io::Result<u64> {
        // SAFETY: the kernel reads or writes one mask of the size given.
        unsafe { self.raw(request, size_of::<u64>(), &raw mut mask as usize) }?;
        Ok(mask)
    }

    fn transfer_registers(self, request: impl Into<i64>, set: &mut Registers) -> io::Result<()> {
        let mut buffer = libc::iovec {
            iov_base: set.0.as_mut_ptr().cast(),
            iov_len: size_of_val(&set.0),
        };
        let kind = libc::NT_PRSTATUS as usize;
        // SAFETY: the kernel stays within the buffer, and any words are valid registers.
        unsafe { self.raw(request, kind, &raw mut buffer as usize) }?;
        if buffer.iov_len != size_of_val(&set.0) {
            return Err(io::Error::other("it is not a 64-bit process"));
        }
        Ok(())
    }

    fn request(self, request: impl Into<i64>, number: i32) -> io::Result<()> {
        // SAFETY: every request that comes here takes a number, not a pointer.
        unsafe { self.raw(request, 0, number as usize) }
    }

    /// # Safety
    /// If the request takes `data` for a pointer, it must be valid for that request.
    unsafe fn raw(self, request: impl Into<i64>, address: usize, data: usize) -> io::Result<()> {
        let request = request.into();
        let tid = i64::from(self.0);
        // SAFETY: the caller's promise.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) } {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Whether the error only says that the process or thread has ended.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENOENT))
}
