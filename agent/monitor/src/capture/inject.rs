//! Makes system calls on a stopped thread of another process.

use std::io;
use std::os::fd::RawFd;

use serde::{Deserialize, Serialize};

use super::plan::InjectedCall;
use crate::sys::arch::{self, Registers, SYSCALL_INSTRUCTION};
use crate::sys::process::Memory;
use crate::sys::procfs::Status;
use crate::sys::ptrace::{Stop, Tracee};

/// Borrowed at the stack pointer, where memory is sure to be. Below it, a Go stack may end.
const SCRATCH_BYTES: usize = 32;

/// All that it takes to give a thread back as it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Borrowed {
    pub tid: u32,
    registers: Registers,
    signal_mask: u64,
    scratch: [u8; SCRATCH_BYTES],
    /// The address of a system call instruction.
    gate: u64,
}

impl Borrowed {
    /// Changes nothing yet. `after_call` is an address to which a system call has returned.
    pub fn new(thread: Tracee, memory: &Memory, after_call: u64) -> io::Result<Self> {
        let gate = after_call.wrapping_sub(SYSCALL_INSTRUCTION.len() as u64);
        if memory.read(gate, SYSCALL_INSTRUCTION.len())? != SYSCALL_INSTRUCTION {
            return Err(io::Error::other("its code has changed since the read"));
        }
        let mut registers = thread.registers()?;
        if let Some(handler) = abort_handler(thread, memory, registers.pc()) {
            registers = registers.at(handler);
        }
        let mut scratch = [0; SCRATCH_BYTES];
        scratch.copy_from_slice(&memory.read(registers.sp(), SCRATCH_BYTES)?);
        Ok(Self {
            tid: thread.tid(),
            registers,
            signal_mask: thread.signal_mask()?,
            scratch,
            gate,
        })
    }

    /// Whether the thread is still where we left it. Our calls never move its stack.
    pub fn is_unmoved(&self, thread: Tracee) -> io::Result<bool> {
        Ok(thread.registers()?.sp() == self.registers.sp())
    }

    pub fn restore_signal_mask(&self, thread: Tracee) -> io::Result<()> {
        thread.set_signal_mask(self.signal_mask)
    }
}

/// A thread that stops within a restartable sequence, as in tcmalloc, must go on from that one's
/// handler. The kernel would see to that, but forgets the sequence once our call has run.
fn abort_handler(thread: Tracee, memory: &Memory, pc: u64) -> Option<u64> {
    let field = |base: u64, index: u64| memory.word(base.checked_add(index * 8)?).ok();
    let sequence = field(thread.rseq_address()?, 1).filter(|it| *it != 0)?;
    let is_within = pc.wrapping_sub(field(sequence, 1)?) < field(sequence, 2)?;
    field(sequence, 3).filter(|_| is_within)
}

pub struct Injector<'a> {
    thread: Tracee,
    memory: &'a Memory,
    borrowed: Borrowed,
    has_seccomp: bool,
}

impl<'a> Injector<'a> {
    pub fn new(thread: Tracee, memory: &'a Memory, borrowed: Borrowed) -> io::Result<Self> {
        let status = Status::of(thread.tid())?;
        // It was not when it was held, but may have called `exec` since.
        if status.is_setid {
            return Err(io::Error::other("it is setuid or setgid"));
        }
        let injector = Self {
            thread,
            memory,
            borrowed,
            has_seccomp: status.has_seccomp,
        };
        injector.set_options(0).map_err(|error| {
            io::Error::other(format!(
                "cannot suspend its seccomp filter ({error}): that takes CAP_SYS_ADMIN, and no \
                 filter on the daemon"
            ))
        })?;
        Ok(injector)
    }

    /// Our death then ends the process, which beats its running on our registers.
    pub fn kill_if_we_die(&self) -> io::Result<()> {
        self.set_options(libc::PTRACE_O_EXITKILL)
    }

    /// The first change to the thread. Signals wait, and are delivered once the mask is back.
    pub fn block_signals(&self) -> io::Result<()> {
        self.thread.set_signal_mask(u64::MAX)
    }

    /// Returns the end to read and the end to write.
    pub fn pipe(&self) -> io::Result<[RawFd; 2]> {
        self.syscall(libc::SYS_pipe2, &[self.scratch(), libc::O_CLOEXEC as u64])?;
        self.descriptor_pair()
    }

    pub fn socket_pair(&self) -> io::Result<[RawFd; 2]> {
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
        let args = [libc::AF_UNIX as u64, kind as u64, 0, self.scratch()];
        self.syscall(libc::SYS_socketpair, &args)?;
        self.descriptor_pair()
    }

    /// Opens a pipe's end again, so that it can have flags of its own.
    pub fn reopen(&self, fd: RawFd, flags: u32) -> io::Result<RawFd> {
        // Another process could change the path under us, and open what the filter forbids.
        if self.has_seccomp {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let path = format!("/proc/self/fd/{fd}\0");
        self.memory.write(self.scratch(), path.as_bytes())?;
        let args = [libc::AT_FDCWD as u64, self.scratch(), flags.into()];
        Ok(self.syscall(libc::SYS_openat, &args)? as RawFd)
    }

    /// Returns its descriptor. `handled` are the rights that it refuses unless a rule allows them.
    pub fn create_ruleset(&self, handled: u64) -> io::Result<RawFd> {
        let attributes = handled.to_ne_bytes();
        self.memory.write(self.scratch(), &attributes)?;
        let args = [self.scratch(), attributes.len() as u64, 0];
        Ok(self.syscall(libc::SYS_landlock_create_ruleset, &args)? as RawFd)
    }

    /// Landlock demands this of a thread, so that no setuid program is run in its box.
    pub fn forbid_new_privileges(&self) -> io::Result<()> {
        let args = [libc::PR_SET_NO_NEW_PRIVS as u64, 1, 0, 0, 0];
        self.syscall(libc::SYS_prctl, &args).map(drop)
    }

    pub fn restrict(&self, ruleset: RawFd) -> io::Result<()> {
        let args = [ruleset as u64, 0];
        self.syscall(libc::SYS_landlock_restrict_self, &args)
            .map(drop)
    }

    pub fn make(&self, call: InjectedCall) -> io::Result<()> {
        let control = |operation: i32, epoll: RawFd, fd: RawFd| {
            let args = [epoll as u64, operation as u64, fd as u64, self.scratch()];
            self.syscall(libc::SYS_epoll_ctl, &args)
        };
        let result = match call {
            InjectedCall::Unregister { epoll, fd } => control(libc::EPOLL_CTL_DEL, epoll, fd),
            InjectedCall::Duplicate { from, to, flags } => {
                self.syscall(libc::SYS_dup3, &[from as u64, to as u64, flags.into()])
            }
            InjectedCall::Register {
                epoll,
                fd,
                events,
                data,
            } => {
                let event = arch::epoll_event(events, data);
                self.memory.write(self.scratch(), &event)?;
                control(libc::EPOLL_CTL_ADD, epoll, fd)
            }
            InjectedCall::Close { fd } => self.syscall(libc::SYS_close, &[fd as u64]),
        };
        result.map(drop)
    }

    pub fn close_range(&self, first: RawFd, last: RawFd) -> io::Result<()> {
        self.syscall(libc::SYS_close_range, &[first as u64, last as u64, 0])
            .map(drop)
    }

    /// Puts back the thread's registers, stack and signal mask. It stays stopped.
    pub fn restore(&self) -> io::Result<()> {
        // Only at this kind of stop does the kernel go on to restart an interrupted call.
        loop {
            self.thread.interrupt()?;
            self.thread.resume(0)?;
            if matches!(self.wait()?, Stop::Group | Stop::Interrupt) {
                break;
            }
        }
        self.thread.set_registers(self.borrowed.registers.clone())?;
        self.memory.write(self.scratch(), &self.borrowed.scratch)?;
        self.borrowed.restore_signal_mask(self.thread)
    }

    fn set_options(&self, options: i32) -> io::Result<()> {
        let seccomp = libc::PTRACE_O_SUSPEND_SECCOMP * i32::from(self.has_seccomp);
        self.thread.set_options(options | seccomp)
    }

    fn syscall(&self, number: i64, args: &[u64]) -> io::Result<u64> {
        let at_gate = self.borrowed.registers.clone().at(self.borrowed.gate);
        self.thread.set_registers(at_gate.calling(number, args))?;
        self.run_to_syscall_stop()?;
        self.verify(number, args)?;
        self.run_to_syscall_stop()?;
        match self.thread.registers()?.result() as i64 {
            errno @ -4095..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
            result => Ok(result as u64),
        }
    }

    /// Another process may share the code at the gate and rewrite it, to get a call of its own
    /// past a filter that we have suspended.
    fn verify(&self, number: i64, args: &[u64]) -> io::Result<()> {
        let call = self.thread.entering()?;
        let after_gate = self.borrowed.gate + SYSCALL_INSTRUCTION.len() as u64;
        if call.arch == arch::AUDIT_ARCH && call.pc == after_gate && call.args.starts_with(args) {
            // arm64 takes our call for the restart of a sleep that was cut short at the gate.
            let is_restart = call.number == libc::SYS_restart_syscall;
            if call.number == number || is_restart && self.thread.set_syscall(number as i32).is_ok()
            {
                return Ok(());
            }
        }
        self.thread.kill();
        Err(io::Error::other(
            "it made another call than ours, and was killed",
        ))
    }

    fn run_to_syscall_stop(&self) -> io::Result<()> {
        let mut signal = 0;
        loop {
            self.thread.resume_until_syscall(signal)?;
            signal = match self.wait()? {
                Stop::Syscall => return Ok(()),
                Stop::Group | Stop::Interrupt => 0,
                Stop::Signal(libc::SIGSTOP) => libc::SIGSTOP,
                // Every other signal is blocked, so we have caused this one.
                Stop::Signal(fault) => {
                    return Err(io::Error::other(format!("our call raised signal {fault}")));
                }
            };
        }
    }

    /// With no deadline: a thread that has our registers cannot be given up.
    fn wait(&self) -> io::Result<Stop> {
        loop {
            match self.thread.wait() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    fn descriptor_pair(&self) -> io::Result<[RawFd; 2]> {
        let both = self.memory.word(self.scratch())?;
        Ok([both as RawFd, (both >> 32) as RawFd])
    }

    fn scratch(&self) -> u64 {
        self.borrowed.registers.sp()
    }
}
