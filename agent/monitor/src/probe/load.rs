//! Loads and attaches the programs for stdio.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::CgroupArray;
use aya::programs::{BtfTracePoint, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use parking_lot::Mutex;

use super::events::Events;
use super::object::{OBJECT, READ_HOOK, find, rejection};
use super::tables::Tables;
use super::{old_kernel, setup};
use crate::sys::cgroup::Scope;
use crate::sys::process::Process;
use crate::sys::{Plain, procfs};

/// Exits first, so that no process is watched whose end would be missed.
const TRACEPOINTS: [(&str, &str); 3] = [
    ("on_exit", "sched_process_exit"),
    ("on_fork", "sched_process_fork"),
    ("on_exec", "sched_process_exec"),
];

/// The attached programs. They stop nothing until the lease is set, and detach when this drops.
pub struct Probe {
    pub(super) ebpf: Arc<Mutex<Ebpf>>,
    pub tables: Arc<Tables>,
}

impl Probe {
    pub fn attach(scope: &Scope, holds_per_second: u32) -> Result<(Self, Events)> {
        let setup = Plain(setup::for_this_kernel(scope, holds_per_second)?);
        let mut loader = EbpfLoader::new();
        let mut object = Cow::Borrowed(OBJECT);
        if old_kernel::is_running() {
            object = old_kernel::preallocated(OBJECT)?.into();
            loader.map_max_entries("EXECS", old_kernel::MAX_EXECS);
        }
        let mut ebpf = loader
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("SETUP", &setup, true)
            .load(&object)
            .context("cannot create the eBPF maps")?;
        if let Some(cgroup) = scope.cgroup() {
            let map = ebpf.map_mut("SCOPE").context("the object has no SCOPE")?;
            CgroupArray::try_from(map)?.set(0, File::open(&cgroup.dir)?, 0)?;
        }
        for (name, tracepoint) in TRACEPOINTS {
            let program: &mut RawTracePoint = find(&mut ebpf, name)?.try_into()?;
            program.load().map_err(|error| rejection(name, &error))?;
            program
                .attach(tracepoint)
                .with_context(|| format!("cannot attach to {tracepoint}"))?;
        }
        attach_read_hook(&mut ebpf)?;
        let events = Events::new(&mut ebpf)?;
        let tables = Arc::new(Tables::new(&mut ebpf)?);
        Ok((
            Self {
                ebpf: Arc::new(ebpf.into()),
                tables,
            },
            events,
        ))
    }
}

fn attach_read_hook(ebpf: &mut Ebpf) -> Result<()> {
    const NEEDS: &str = "cannot attach to sys_exit: the kernel needs CONFIG_FTRACE_SYSCALLS";
    let program: &mut BtfTracePoint = find(ebpf, READ_HOOK)?.try_into()?;
    match program.load("sys_exit", &aya::Btf::from_sys_fs()?) {
        Err(error @ ProgramError::Btf(_)) => return Err(error).context(NEEDS),
        loaded => loaded.map_err(|error| rejection(READ_HOOK, &error))?,
    }
    program.attach().map(drop).context(NEEDS)
}

/// Copies of the descriptors that keep our programs attached. aya does not give those out.
pub(crate) fn attachments() -> io::Result<Vec<OwnedFd>> {
    copies_of(&attachment_numbers()?)
}

pub(super) fn attachment_numbers() -> io::Result<Vec<RawFd>> {
    let pid = std::process::id();
    let mut numbers = Vec::new();
    for (fd, _) in procfs::descriptors(pid)? {
        let target = procfs::link(pid, &format!("fd/{fd}")).unwrap_or_default();
        if target.as_os_str() == "anon_inode:bpf_link" {
            numbers.push(fd);
        }
    }
    Ok(numbers)
}

pub(super) fn copies_of(numbers: &[RawFd]) -> io::Result<Vec<OwnedFd>> {
    let ourselves = Process::by_pid(std::process::id())?;
    let copies = numbers.iter().map(|&fd| ourselves.copy_descriptor(fd));
    copies.collect()
}
