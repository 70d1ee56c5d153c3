//! Loads the kernel programs, and reads their events and tables. The only user of aya.

mod btf;
mod events;
pub mod http;
mod requirements;
mod scan;
mod setup;
mod tables;

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::maps::{CgroupArray, Map};
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use parking_lot::Mutex;

pub use events::Events;
pub use requirements::{REQUIREMENTS, Requirement, check_requirements};
pub use scan::Scanner;
pub use tables::{Fed, Holds, Lease, Losses, Tables, now};

use crate::sys::Plain;
use crate::sys::cgroup::Scope;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/mcpfence.o");

const READ_HOOK: &str = "on_syscall_exit";

/// Exits first, so that no process is watched whose end would be missed.
const TRACEPOINTS: [(&str, &str); 4] = [
    ("on_exit", "sched_process_exit"),
    ("on_fork", "sched_process_fork"),
    ("on_exec", "sched_process_exec"),
    (READ_HOOK, "sys_exit"),
];

/// The attached programs. They stop nothing until the lease is set, and detach when this drops.
pub struct Probe {
    ebpf: Arc<Mutex<Ebpf>>,
    pub tables: Arc<Tables>,
}

impl Probe {
    pub fn attach(scope: &Scope, holds_per_second: u32) -> Result<(Self, Events)> {
        let setup = Plain(setup::for_this_kernel(scope, holds_per_second)?);
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(VerifierLogLevel::DEBUG)
            .override_global("SETUP", &setup, true)
            .load(OBJECT)
            .context("cannot create the eBPF maps")?;
        if let Some(cgroup) = scope.cgroup() {
            let map = ebpf.map_mut("SCOPE").context("the object has no SCOPE")?;
            CgroupArray::try_from(map)?.set(0, File::open(&cgroup.dir)?, 0)?;
        }
        for (name, tracepoint) in TRACEPOINTS {
            let program = ebpf.program_mut(name);
            let program = program.with_context(|| format!("the object has no {name}"))?;
            let program: &mut RawTracePoint = program.try_into()?;
            program.load().map_err(|error| rejection(name, &error))?;
            program.attach(tracepoint).with_context(|| {
                format!("cannot attach to {tracepoint}: the kernel needs CONFIG_FTRACE_SYSCALLS")
            })?;
        }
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

fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    let map = ebpf.take_map(name);
    map.with_context(|| format!("the object has no {name}"))
}

/// The verifier's log runs to thousands of lines, and its last few say why.
fn rejection(program: &str, error: &aya::programs::ProgramError) -> anyhow::Error {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().collect();
    let ending = lines[lines.len().saturating_sub(3)..].join("; ");
    anyhow::anyhow!(
        "the kernel rejected the eBPF program {program}; mcpfence needs Linux 6.1 or later: {ending}"
    )
}
