//! Puts us between a frozen stdio server and its client.

use std::io;
use std::time::Duration;

use mcpfence_core::identity::{Caller, MissReason, Transport};
use mcpfence_core::session::{StdioSession, Trial};
use mcpfence_ebpf::types::{ChannelId, Watched};
use rustix::fs::OFlags;
use rustix::process::Signal;

use super::confirm::Shape;
use super::held::Held;
use super::inspect::{Descriptors, Uses};
use super::rewind::{self, Taken};
use super::step::Step;
use super::surgery::{Patient, Surgery};
use super::{Capture, confirm};
use crate::relay::Server;
use crate::relay::stdio::{self, ChannelPair, RelayedSession, SessionFlow, StoreSlot};
use crate::sys::channel::{Channel, Direction};
use crate::sys::process::Memory;
use crate::sys::ptrace::is_gone;

/// A rewound read that finds nothing kills servers that polled first. Every JSON parser skips
/// this, while some complain of a blank line.
const FILLER: &[u8] = b" ";

/// How long a process that seems to have been killed gets to prove it.
pub const DEATH_PATIENCE: Duration = Duration::from_secs(1);

/// What the threads of a frozen process have read and not yet acted on.
#[derive(Default)]
pub struct Reads {
    taken: Taken,
    count: usize,
    /// The bytes continue a line of which the process has the start.
    mid_line: bool,
    /// A thread has run on with other bytes.
    escaped: bool,
}

impl Reads {
    pub fn of(held: &Held<'_>) -> io::Result<Self> {
        let frozen = held.frozen.as_ref().ok_or(rustix::io::Errno::SRCH)?;
        let memory = Memory::of(held.hold.pid)?;
        let mut reads = Self::default();
        for hold in held.holds() {
            let read = match frozen.thread(hold.tid) {
                Ok(thread) => rewind::held_read(thread, &memory, &hold)?,
                Err(_) => None,
            };
            reads.escaped |= hold.escaped != 0 || read.is_none();
            if let Some(read) = read {
                reads.mid_line |= reads.count == 0 && hold.mid_line != 0;
                reads.count += 1;
                if !reads.taken.append(read) {
                    return Err(rewind::too_much());
                }
            }
        }
        Ok(reads)
    }

    /// The bytes, and whether they start in the middle of a line.
    pub fn start(&self) -> (&[u8], bool) {
        (&self.taken.bytes, self.mid_line)
    }
}

/// A session that is about to be governed.
pub struct Session {
    pub server: Server,
    pub caller: Caller,
    pub slot: StoreSlot,
    pub input: Channel,
    pub output: Channel,
    /// What it was fed, if it is not known to be a server.
    pub trial: Option<Shape>,
    /// More than the mere start of a message says that this is MCP.
    pub is_certain: bool,
}

pub struct Spliced {
    pub relayed: RelayedSession,
    /// What was missed all the same.
    pub flaw: Option<(MissReason, String)>,
}

/// After an error the process is as it was.
pub fn splice(
    capture: &Capture,
    held: &Held<'_>,
    descriptors: &Descriptors,
    mut reads: Reads,
    session: Session,
) -> io::Result<Spliced> {
    let (hold, process) = (&held.hold, &held.process);
    let watched: Watched = capture.tables.watched(hold.pid).unwrap_or_default();
    let frozen = held.frozen.as_ref().ok_or(rustix::io::Errno::SRCH)?;
    let memory = &Memory::of(hold.pid)?;
    let input = descriptors.uses(session.input.id(), Direction::Read, Some(hold.fd()))?;
    let output = descriptors.uses(session.output.id(), Direction::Write, None)?;
    if reads.count == 0 {
        reads.mid_line = watched.mid_line != 0;
    }
    let is_first_seen = watched.scanned != 0 && usize::from(watched.reads) <= reads.count;
    reads.mid_line |= is_first_seen && confirm::starts_inside_a_message(&reads.taken.bytes);
    let has_past = watched.scanned != 0 || usize::from(watched.reads) > reads.count;
    let mut unwritten = Taken::default();
    for &thread in frozen.threads() {
        match rewind::short_write(thread, memory, &output) {
            Ok(Some(rest)) => _ = unwritten.append(rest),
            Ok(None) => {}
            Err(error) if is_gone(&error) => {}
            Err(error) => return Err(error),
        }
    }

    let patient = Patient {
        process,
        frozen,
        memory,
    };
    let (dir, file) = (&capture.runtime_dir, session.slot.file());
    let mut surgery = Surgery::begin(patient, hold, descriptors, dir, file)?;
    let (server_input, to_server, from_server) = new_channels(&mut surgery, &input, &output)?;
    to_server.size_like(&session.input);
    from_server.size_like(&session.output);
    Step::ChannelsMade.reach();

    let mut info = session
        .server
        .new_session(Transport::Stdio, session.caller)?;
    info.adopted = has_past;
    let mut state = StdioSession::new(capture.settings.limits(), has_past);
    if reads.mid_line {
        state.skip_line();
    }
    let trial = session
        .trial
        .map(|shape| Trial::new(&state, shape == Shape::Awaited));
    let judge = match trial {
        // A miss has put it on record already.
        Some(_) if !reads.escaped => capture.judges.open_on_trial(info.clone()),
        _ => capture.judges.open(info.clone()),
    };
    let mut flow = SessionFlow::governed(state, judge, trial);
    if !unwritten.bytes.is_empty() {
        flow.server_sent(&unwritten.bytes);
    }
    if !reads.taken.bytes.is_empty() {
        flow.client_sent(&reads.taken.bytes);
    }
    // A blocking read can wait for the rest of a line, which then arrives with nothing added.
    let is_blocking = |alias: &super::inspect::Alias| !alias.flags.contains(OFlags::NONBLOCK);
    let can_wait = flow.is_mid_line() && input.aliases.first().is_some_and(is_blocking);
    let filler = if reads.count == 0 || can_wait || flow.has_bytes_for_server() {
        b""
    } else {
        FILLER
    };
    // A filler would corrupt a bystander, so a trial first gets the rest of its line.
    let is_unsorted = flow.has_unsorted_line();
    let to_server = ChannelPair::new(session.input, to_server);
    let to_client = ChannelPair::new(from_server, session.output);
    let mut relayed =
        RelayedSession::new(session.slot, info, server_input, to_server, to_client, flow);
    relayed.attachment = Some(Box::new(capture.tables.feed(server_input)));
    relayed.fill(if is_unsorted { b"" } else { filler });

    let fixes = [reads.taken.fixes, unwritten.fixes].concat();
    stdio::store(&mut relayed);
    Step::Stored.reach();
    if let Err(error) = surgery.commit(fixes) {
        relayed.end();
        return Err(error);
    }
    let flaw = match surgery.finish() {
        Err(error) if is_gone(&error) && process.dies_within(DEATH_PATIENCE) => None,
        // With only some of its descriptors swapped, it would share the client's bytes with us.
        Err(error) => {
            process.signal(Signal::KILL);
            Some((MissReason::SpliceFailed, error.to_string()))
        }
        _ if reads.escaped || reads.mid_line => {
            let detail = "it ran on with bytes that were not judged; its later requests are";
            Some((MissReason::Escaped, detail.to_owned()))
        }
        _ => None,
    };
    if is_unsorted && !filler.is_empty() {
        let is_sorted = relayed.read_first_line(confirm::PATIENCE);
        relayed.fill(if is_sorted || session.is_certain {
            filler
        } else {
            b""
        });
    }
    Ok(Spliced { relayed, flaw })
}

/// The server's new input, and our ends of its new input and output.
fn new_channels(
    surgery: &mut Surgery<'_>,
    input: &Uses,
    output: &Uses,
) -> io::Result<(ChannelId, Channel, Channel)> {
    let new_input = surgery.replace(input)?;
    let from_server = match output.channel == input.channel {
        true => new_input.ours.try_clone()?,
        false => surgery.replace(output)?.ours,
    };
    Ok((
        new_input.theirs,
        Channel::new(new_input.ours, Direction::Write)?,
        Channel::new(from_server, Direction::Read)?,
    ))
}
