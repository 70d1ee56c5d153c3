//! Keeps the table of processes whose standard input and output are both channels.

use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use mcpfence_ebpf::types::{ChannelId, Maker, Watched, dismissal, loss};

use crate::kernel::{Task, current_pid, user};
use crate::maps::{DOUBTS, MAKERS, WATCHED, count_loss, dismissal_of, entry};
use crate::syscall::Syscall;

/// Servers move their descriptors later, so this is the moment to learn which are which.
#[inline(always)]
pub fn executed(context: &RawTracePointContext) {
    let (task, pid) = (Task::current(), current_pid());
    let (input, output) = (task.local_channel(0), task.local_channel(1));
    if output != ChannelId::NONE && !output.is_socket() {
        let maker = Maker {
            is_output: 1,
            ..maker_of(output)
        };
        let _ = MAKERS.insert(output, maker, 0);
    }
    if input == ChannelId::NONE
        || output == ChannelId::NONE
        || dismissal_of(input) == dismissal::FOR_GOOD
    {
        let _ = WATCHED.remove(pid);
        return;
    }
    // A wrapper passes its channels on, and their makers may have left the cache since.
    if let Some(old) = entry(WATCHED.get_ptr_mut(pid))
        && old.scanned == 0
        && old.input == input
        && old.output == output
    {
        // What the wrapper read says nothing of the program that it starts.
        old.fed_other = 0;
        return;
    }
    let watched = Watched {
        input,
        output,
        input_maker: maker_of(input),
        output_maker: maker_of(output),
        ..Watched::default()
    };
    if WATCHED.insert(pid, watched, 0).is_err() {
        count_loss(loss::WATCH);
        debug!(context, "no room to watch process {}", pid);
    }
}

/// A child may do the reading without ever calling `exec`.
#[inline(always)]
pub fn forked(child: Task) {
    let pid = current_pid();
    let Some(parent) = entry(WATCHED.get_ptr_mut(pid)) else {
        return;
    };
    let inherited = Watched {
        holder: 0,
        reported: 0,
        ..*parent
    };
    if child.pid() != pid && WATCHED.insert(child.pid(), inherited, 0).is_err() {
        count_loss(loss::WATCH);
    }
}

#[inline(always)]
pub fn exited() {
    if WATCHED.remove(current_pid()).is_ok() {
        let _ = DOUBTS.remove(current_pid());
    }
}

/// A client may close its end before the server reads, and is then known only as the maker.
#[inline(always)]
pub fn pipe_made(call: &Syscall) {
    let [read_fd, write_fd] = user(call.arg::<0>());
    let maker = Maker {
        pid: current_pid(),
        read_fd,
        write_fd,
        is_output: 0,
    };
    if call.is_native() {
        let _ = MAKERS.insert(Task::current().channel(read_fd), maker, 0);
    }
}

#[inline(always)]
fn maker_of(channel: ChannelId) -> Maker {
    entry(MAKERS.get_ptr_mut(channel)).map_or_else(Maker::default, |maker| *maker)
}
