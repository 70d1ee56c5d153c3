//! The maps and the global that the daemon sees too.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, HashMap, LruHashMap, PerCpuArray, RingBuf};
use mcpfence_ebpf::types::{ChannelId, Doubt, Hold, Maker, Setup, Watched, dismissal, loss};

use crate::kernel::current_tid;
use crate::pid_namespace;

#[unsafe(no_mangle)]
pub static SETUP: Setup = Setup::UNSET;

/// One field of [`SETUP`]. The verifier treats it as a constant.
macro_rules! setup {
    ($($field:tt)+) => {
        // SAFETY: a field of a static. The read is volatile because the loader sets the value.
        unsafe { core::ptr::read_volatile(&raw const $crate::maps::SETUP.$($field)+) }
    };
}
pub(crate) use setup;

#[map]
static SCOPE: CgroupArray = CgroupArray::with_max_entries(1, 0);

/// The time up to which we may stop processes. A live daemon keeps moving it on.
#[map]
pub static LEASE: Array<u64> = Array::with_max_entries(1, 0);

/// The gate's process id. It reads MCP all day, and must never be held.
#[map]
pub static GATE_PID: Array<u32> = Array::with_max_entries(1, 0);

/// By process id.
#[map]
pub static WATCHED: HashMap<u32, Watched> = HashMap::with_max_entries(32768, 0);

/// A cache: an entry is needed only from `pipe` to the `exec` that follows.
#[map]
pub static MAKERS: LruHashMap<ChannelId, Maker> = LruHashMap::with_max_entries(8192, 0);

/// A cache of channels never to hold: those that are not MCP, and those that we feed ourselves.
#[map]
pub static DISMISSED: LruHashMap<ChannelId, u8> = LruHashMap::with_max_entries(32768, 0);

/// A cache, by process id.
#[map]
pub static DOUBTS: LruHashMap<u32, Doubt> = LruHashMap::with_max_entries(1024, 0);

/// By thread id. It outlives a crashed daemon, so that no process stays stopped.
#[map]
pub static HOLDS: HashMap<u32, Hold> = HashMap::with_max_entries(4096, 0);

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(loss::KINDS, 0);

#[inline(always)]
pub fn in_scope() -> bool {
    let is_in_cgroup = setup!(whole_host) != 0 || SCOPE.current_task_under_cgroup(0) == Ok(true);
    is_in_cgroup && (!pid_namespace::is_nested() || current_tid() != 0)
}

/// One of [`dismissal`].
#[inline(always)]
pub fn dismissal_of(channel: ChannelId) -> u8 {
    entry(DISMISSED.get_ptr_mut(channel)).map_or(dismissal::NONE, |value| *value)
}

#[inline(always)]
pub fn count_loss(kind: u32) {
    if let Some(count) = entry(LOSSES.get_ptr_mut(kind)) {
        *count += 1;
    }
}

/// A map's value, in place.
#[inline(always)]
pub fn entry<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a value's memory valid until the program returns. Another CPU may
    // write to it meanwhile, but any mix of two values is a value, since all are integers.
    found.map(|value| unsafe { &mut *value })
}
