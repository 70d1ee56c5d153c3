//! Follows the process trees of governed servers. Only the daemon begins one.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use mcpfence_ebpf::tree::Member;
use mcpfence_ebpf::types::loss;

use crate::kernel::{Task, current_pid};
use crate::maps::{count_loss, entry, setup};

/// By process id.
#[map]
static MEMBERS: HashMap<u32, Member> = HashMap::with_max_entries(32768, BPF_F_NO_PREALLOC);

/// `pid` is the current process's.
#[inline(always)]
pub fn membership(pid: u32) -> Option<Member> {
    let member = *entry(MEMBERS.get_ptr_mut(pid))?;
    Some(member).filter(|it| it.start == start_of(Task::current()))
}

#[inline(always)]
pub fn forked(child: Task) {
    let parent = current_pid();
    let Some(mut member) = membership(parent) else {
        return;
    };
    member.start = start_of(child);
    if child.pid() != parent && MEMBERS.insert(child.pid(), member, 0).is_err() {
        count_loss(loss::MEMBER);
    }
}

#[inline(always)]
pub fn exited() {
    let _ = MEMBERS.remove(current_pid());
}

#[inline(always)]
fn start_of(task: Task) -> u64 {
    task.process_start() / u64::from(setup!(nanos_per_tick).max(1))
}
