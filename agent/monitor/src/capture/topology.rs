//! Tells a session from a pipeline by who is at the other ends of a process's channels.

use mcpfence_ebpf::SHELLS;
use mcpfence_ebpf::types::{Maker, Watched};

use super::inspect::{Descriptors, channel_id};
use crate::sys::procfs::{self, Stat, Target};
use mcpfence_link::channel::{Channel, Direction};

pub enum FarProcess {
    /// Writes the input and reads the output.
    Client(Stat),
    /// Writes the input, while the output goes elsewhere.
    Feeder(Stat),
    /// Reads the output of a pipeline, or is merely the parent.
    Onlooker(Option<Stat>),
}

impl FarProcess {
    pub fn process(&self) -> Option<&Stat> {
        match self {
            Self::Client(process) | Self::Feeder(process) => Some(process),
            Self::Onlooker(process) => process.as_ref(),
        }
    }
}

/// The far end of one of the process's channels.
struct OtherEnd<'a> {
    channel: &'a Channel,
    direction: Direction,
    maker: Maker,
}

impl<'a> OtherEnd<'a> {
    fn new(channel: &'a Channel, direction: Direction, mut maker: Maker) -> Self {
        if channel.is_socket() {
            maker.pid = channel.maker().unwrap_or(0);
        }
        Self {
            channel,
            direction,
            maker,
        }
    }

    fn is_with(&self, pid: u32) -> bool {
        let id = channel_id(self.channel);
        // A socket's far end has an inode of its own, so we go by who made the pair. Some shells
        // build their pipelines of socket pairs.
        if id.is_socket() {
            return self.maker.pid == pid && !is_shell(pid);
        }
        let fd = match self.direction {
            Direction::Read => self.maker.read_fd,
            Direction::Write => self.maker.write_fd,
        };
        // Listing an editor's descriptors is slow, and its end is usually where it was made.
        let is_in_place = self.maker.pid == pid
            && Target::of(pid, fd as i32) == Target::Channel(id)
            && procfs::descriptor_flags(pid, fd as i32)
                .is_ok_and(|flags| flags & rustix::fs::OFlags::ACCMODE == self.direction.mode());
        is_in_place
            || Descriptors::of(pid).is_ok_and(|all| !all.aliases(id, self.direction).is_empty())
    }
}

/// `is_piped` says that another program's output is this one's input.
pub fn peer(
    process: &Stat,
    watched: &Watched,
    channels: [&Channel; 2],
    is_piped: bool,
) -> FarProcess {
    let input = OtherEnd::new(channels[0], Direction::Write, watched.input_maker);
    let output = OtherEnd::new(channels[1], Direction::Read, watched.output_maker);
    let reader = candidates(process, output.maker.pid).find(|it| output.is_with(it.id.pid));
    if let Some(reader) = &reader {
        let pid = reader.id.pid;
        // A client may have closed its end already. With no maker known, both channels came from
        // outside the scope.
        let made_both = input.maker.pid == output.maker.pid
            && (input.maker.pid == pid || input.maker.pid == 0 && watched.scanned == 0);
        if input.is_with(pid) || made_both && !is_piped && !is_shell(pid) {
            return FarProcess::Client(reader.clone());
        }
    }
    let feeds = |it: &Stat| !is_piped && !is_shell(it.id.pid) && input.is_with(it.id.pid);
    match candidates(process, input.maker.pid).find(feeds) {
        Some(feeder) => FarProcess::Feeder(feeder),
        None => FarProcess::Onlooker(reader.or_else(|| process.ancestors().next())),
    }
}

/// Whether the process's parent is a shell that can write to the same output after it. What passes
/// through us could then be overtaken.
pub fn shares_output_with_shell(process: &Stat, watched: &Watched) -> bool {
    Target::of(process.parent, 1) == Target::Channel(watched.output) && is_shell(process.parent)
}

/// A channel's maker, and the ancestors that could have inherited it.
fn candidates(process: &Stat, maker: u32) -> impl Iterator<Item = Stat> {
    let is_older = |it: &Stat| it.id != process.id && it.id.start <= process.id.start;
    let below_maker = process.ancestors().take_while(move |it| it.id.pid != maker);
    let maker = Stat::of(maker).ok().filter(is_older);
    maker.into_iter().chain(below_maker)
}

/// By its program, since a script's process is named after the script.
fn is_shell(pid: u32) -> bool {
    let program = procfs::link(pid, "exe").unwrap_or_default();
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    SHELLS.contains(&&*name) || name == "busybox"
}
