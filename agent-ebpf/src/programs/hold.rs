//! Stops a process on the bytes that it has just read, and tells the daemon.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_EXIST;
use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_send_signal_thread, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use mcpfence_ebpf::types::{ChannelId, Event, Hold, action, loss};

use crate::exec;
use crate::kernel::{Task, current_pid, current_tid, current_uid};
use crate::maps::{EVENTS, GATE_PID, HOLDS, LEASE, count_loss, entry, setup};
use crate::syscall::Syscall;

const SIGSTOP: u32 = 19;
const SECOND: u64 = 1_000_000_000;

#[repr(C)]
struct Rate {
    since: u64,
    holds: u64,
}

/// By user id.
#[map]
static RATES: LruHashMap<u32, Rate> = LruHashMap::with_max_entries(1024, 0);

/// Whether a live daemon stands ready to undo a stop, and this process is neither it nor exempt.
#[inline(always)]
pub fn is_allowed() -> bool {
    has_lease() && !is_spared()
}

#[inline(always)]
pub fn has_lease() -> bool {
    LEASE.get(0).is_some_and(|&until| now() < until)
}

/// Whether this process is the daemon, or is exempt.
#[inline(always)]
pub fn is_spared() -> bool {
    let pid = current_pid();
    pid == setup!(own_pid) || GATE_PID.get(0).is_none_or(|&gate| pid == gate) || exec::is_exempt()
}

/// What may be done to the current process: one of [`action`].
#[inline(always)]
pub fn choose() -> u8 {
    let (task, uid) = (Task::current(), current_uid());
    if current_pid() == 1 || task.is_setuid(uid) {
        action::PRIVILEGED
    } else if task.is_traced() {
        action::TRACED
    } else if is_over_rate(uid) {
        action::OVER_LIMIT
    } else if task.is_shell_job() {
        action::RUNNING
    } else {
        action::STOPPED
    }
}

#[inline(always)]
pub fn describe(hold: &mut Hold, call: &Syscall, channel: ChannelId, traffic: u8) {
    hold.time = now();
    hold.process_start = Task::current().process_start();
    hold.channel = channel;
    hold.syscall = call.number.into();
    hold.args = [call.arg::<0>(), call.arg::<1>(), call.arg::<2>()];
    hold.length = call.result;
    (hold.pc, hold.sp) = (call.pc(), call.sp());
    (hold.pid, hold.tid, hold.uid) = (current_pid(), current_tid(), current_uid());
    (hold.traffic, hold.escaped, hold.mid_line) = (traffic, 0, 0);
}

/// Carries out `chosen`. A process is stopped only once its event and its hold both have a place.
#[inline(always)]
pub fn place(event: &mut Event, chosen: u8) {
    let tid = event.hold.tid;
    event.hold.action = chosen;
    let open = entry(HOLDS.get_ptr_mut(tid)).map(|open| open.channel);
    event.hold.escaped = open.is_some().into();
    let hold = &event.hold;
    // The daemon has an event for this thread already, and there is no further stop to undo.
    if chosen == action::RUNNING
        && open == Some(event.hold.channel)
        && HOLDS.insert(tid, hold, BPF_EXIST.into()).is_ok()
    {
        return;
    }
    let Some(mut slot) = EVENTS.reserve::<Event>(0) else {
        return count_loss(loss::HOLD);
    };
    let is_hold = chosen == action::STOPPED || chosen == action::RUNNING;
    if is_hold && HOLDS.insert(tid, hold, 0).is_err() {
        slot.discard(0);
        return count_loss(loss::HOLD);
    }
    if chosen == action::STOPPED {
        // If this fails, the daemon sees from the registers that the thread ran on.
        // SAFETY: the helper takes no pointers.
        unsafe { bpf_send_signal_thread(SIGSTOP) };
    }
    let source = core::ptr::from_ref(event).cast::<c_void>();
    // SAFETY: both are whole events. The helper copies far faster than a loop here would.
    unsafe {
        generated::bpf_probe_read_kernel(
            slot.as_mut_ptr().cast(),
            size_of::<Event>() as u32,
            source,
        )
    };
    slot.submit(0);
}

/// Counts a hold against its user. Two CPUs may lose a count between them, which a cap can bear.
#[inline(always)]
fn is_over_rate(uid: u32) -> bool {
    let since = now();
    match entry(RATES.get_ptr_mut(uid)) {
        Some(rate) if since < rate.since + SECOND => {
            rate.holds += 1;
            rate.holds > u64::from(setup!(holds_per_second))
        }
        _ => {
            let _ = RATES.insert(uid, Rate { since, holds: 1 }, 0);
            false
        }
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}
