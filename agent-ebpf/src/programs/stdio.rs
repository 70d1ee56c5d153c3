//! Looks at what watched processes read from their input.

use mcpfence_ebpf::matcher::{Matcher, could_start};
use mcpfence_ebpf::types::{Watched, action, dismissal, traffic};

use crate::hold;
use crate::kernel::{Task, current_pid, current_tid};
use crate::maps::{HOLDS, WATCHED, dismissal_of, entry};
use crate::syscall::Syscall;
use crate::window::{Buffer, Scratch};

/// A process's first reads are searched for a request on any line, and later ones only if they
/// start like JSON. Searching them all would slow every pipeline.
const SEARCHED_READS: u8 = 2;

#[inline(always)]
pub fn read_completed(call: &Syscall) {
    let Some(watched) = entry(WATCHED.get_ptr_mut(current_pid())) else {
        return;
    };
    if Task::current().channel(call.arg::<0>() as u32) == watched.input && call.is_native() {
        input_read(call, watched);
    }
}

#[inline(always)]
fn input_read(call: &Syscall, watched: &mut Watched) {
    let buffer = Buffer::of(call);
    let plausible = could_start(buffer.byte_or(0, b'{'));
    let joined_mid_line = watched.scanned != 0 && watched.reads == 0 && !plausible;
    let mid_line = watched.mid_line != 0 || joined_mid_line;
    let searched = watched.reads < SEARCHED_READS || plausible && !mid_line;
    watched.reads = watched.reads.saturating_add(1);
    watched.mid_line = (buffer.byte_or(call.result - 1, b'\n') != b'\n').into();

    // Until the swap ends, another thread may take the next bytes, whatever they look like.
    let open = entry(HOLDS.get_ptr_mut(watched.holder))
        .filter(|open| open.channel == watched.input)
        .map_or(0, |open| open.action);
    if open == 0 && !searched {
        return;
    }
    let dismissed = dismissal_of(watched.input);
    if dismissed == dismissal::FOR_GOOD {
        return;
    }
    let Some(scratch) = Scratch::with(buffer) else {
        return;
    };
    scratch.matcher = Matcher::new(mid_line, dismissed == dismissal::UNTIL_MCP);
    if open == 0 && !scratch.could_be_request(call.result) {
        if scratch.matcher.is_blank() {
            watched.mid_line = 0;
        }
        return;
    }
    if !hold::is_leased() {
        return;
    }
    let chosen = if open == 0 { hold::choose() } else { open };
    if chosen == action::STOPPED || chosen == action::RUNNING {
        watched.holder = current_tid();
    } else if core::mem::replace(&mut watched.reported, dismissed + 1) == dismissed + 1 {
        return;
    }
    let event = &mut scratch.event;
    hold::describe(&mut event.hold, call, watched.input, traffic::STDIO);
    event.hold.mid_line = mid_line.into();
    hold::place(event, chosen);
}
