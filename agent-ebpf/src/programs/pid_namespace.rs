//! Process ids as the daemon sees them, when it runs in a PID namespace.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::kernel::member;
use crate::maps::{entry, setup};

/// How deep the daemon's namespace is nested. No process can find that out, so it is learnt from
/// the first system call that is made in there. Until then it is zero.
#[map]
static PID_LEVEL: Array<u32> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn is_nested() -> bool {
    setup!(pid_namespace) != 0
}

/// The number of a `struct pid *` in the daemon's namespace, or zero if it has none there.
#[inline(always)]
pub fn number(pid: u64) -> u32 {
    let Some(known_level) = entry(PID_LEVEL.get_ptr_mut(0)) else {
        return 0;
    };
    let own_level: u32 = member(pid, setup!(offsets.pid_level));
    let level = if *known_level == 0 {
        own_level
    } else {
        *known_level
    };
    // A `struct upid`: the number, and then the namespace that it is for.
    let id = pid + u64::from(setup!(offsets.pid_numbers)) + 16 * u64::from(level);
    let namespace: u32 = member(member(id, 8), setup!(offsets.pid_namespace_inode));
    if level > own_level || namespace != setup!(pid_namespace) {
        return 0;
    }
    if *known_level == 0 {
        *known_level = level;
    }
    member(id, 0)
}
