//! The compiled programs, and their parts by name.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use aya::programs::Program;

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/mcpfence.o");

pub(super) const READ_HOOK: &str = "on_syscall_exit";

pub(super) fn take_map(ebpf: &mut Ebpf, name: &str) -> Result<Map> {
    let map = ebpf.take_map(name);
    map.with_context(|| format!("the object has no {name}"))
}

pub(super) fn find<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    ebpf.program_mut(name)
        .with_context(|| format!("the object has no {name}"))
}

/// The verifier's log runs to thousands of lines, and its last few say why.
pub(super) fn rejection(program: &str, error: &aya::programs::ProgramError) -> anyhow::Error {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().collect();
    let ending = lines[lines.len().saturating_sub(3)..].join("; ");
    anyhow::anyhow!(
        "the kernel rejected the eBPF program {program}; mcpfence needs Linux 5.15 or later: {ending}"
    )
}
