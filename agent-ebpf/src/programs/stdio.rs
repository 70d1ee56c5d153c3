//! Looks at what watched processes read from their input, and at what doubted ones answer.

use mcpfence_ebpf::matcher::{Matcher, could_start};
use mcpfence_ebpf::types::{Watched, action, dismissal, traffic};

use crate::hold;
use crate::kernel::{Task, current_pid, current_tid};
use crate::maps::{DOUBTS, HOLDS, WATCHED, dismissal_of, entry};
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
    let first_byte = buffer.byte_or(0, b'{');
    let plausible = could_start(first_byte);
    let joined_mid_line = watched.scanned != 0 && watched.reads == 0 && !plausible;
    let mid_line = watched.mid_line != 0 || joined_mid_line;
    let searched = watched.reads < SEARCHED_READS || plausible && !mid_line;
    watched.reads = watched.reads.saturating_add(1);
    watched.consumed = watched.consumed.saturating_add(call.result as u32);
    // A `Content-Length` header follows a body that has no line ending.
    if !plausible && (!mid_line || first_byte == b'C') {
        watched.fed_other = 1;
    }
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
    scratch.matcher = Matcher::new(mid_line, dismissed != dismissal::NONE);
    if open == 0 && !scratch.could_be_request(call.result) {
        if scratch.matcher.is_blank() {
            watched.mid_line = 0;
        } else if !mid_line {
            // A server that was running already may have asked for the reply that it reads.
            let is_new = watched.scanned == 0 && dismissed == dismissal::NONE;
            watched.fed_other |= u32::from(is_new || scratch.matcher.saw_other_line());
        }
        return;
    }
    if !hold::is_allowed() {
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

/// Reports what a process that was taken for a bystander writes, if that could be an answer.
#[inline(always)]
pub fn write_completed(call: &Syscall) -> Option<()> {
    let doubt = entry(DOUBTS.get_ptr_mut(current_pid()))?;
    let watched = entry(WATCHED.get_ptr_mut(current_pid()))?;
    if doubt.reports_left == 0 || watched.consumed > doubt.consumed || !call.is_native() {
        return None;
    }
    let buffer = Buffer::of(call);
    let is_output = Task::current().channel(call.arg::<0>() as u32) == watched.output;
    if !is_output || !matches!(buffer.byte_or(0, 0), b'{' | b'[' | b'C' | b'c') {
        return None;
    }
    doubt.reports_left -= 1;
    let event = &mut Scratch::with(buffer)?.event;
    hold::describe(&mut event.hold, call, watched.input, traffic::ANSWER);
    hold::place(event, action::WRITTEN);
    Some(())
}
