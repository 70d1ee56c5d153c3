//! Does to a child of ours what a splice starts with, so that we never stop a process that we
//! then cannot take hold of.

use std::io;

use anyhow::{Context, Result};

use super::freeze::Frozen;
use crate::sys::process::{Memory, Process};

pub fn rehearse(child: u32) -> Result<()> {
    let attempt = || {
        let process = Process::by_pid(child)?;
        let frozen = Frozen::new(&process, child)?;
        Memory::of(child)?.word(frozen.thread(child)?.registers()?.sp())?;
        process.copy_descriptor(2).map(drop)
    };
    attempt().context(
        "cannot ptrace our own child: let mcpfence do so in the host's security module or \
         seccomp filter, and do not run it under a debugger",
    )
}

pub fn rehearse_seccomp(child: u32) -> io::Result<()> {
    let frozen = Frozen::new(&Process::by_pid(child)?, child)?;
    let thread = frozen.thread(child)?;
    thread.set_options(libc::PTRACE_O_SUSPEND_SECCOMP)
}
