//! What /proc says of the processes at the two ends of a session.

use std::fs;

use mcpfence_core::identity::ProcessId;

pub(super) fn is_alive(process: ProcessId) -> bool {
    with_parent(process.pid).is_some_and(|(found, _)| found == process)
}

/// The process that has this pid now, and its parent's pid.
fn with_parent(pid: u32) -> Option<(ProcessId, u32)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let parent = fields.nth(1)?.parse().ok()?;
    let start = fields.nth(17)?.parse().ok()?;
    Some((ProcessId { pid, start }, parent))
}
