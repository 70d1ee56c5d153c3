//! Puts the gate between a frozen stdio server and its client.

use std::io;
use std::os::fd::AsFd;

use mcpfence_ebpf::types::ChannelId;
use mcpfence_link::channel::{Channel, Direction};
use mcpfence_link::hold::{HoldAsk, HoldError, InputBytes, NewChannels};
use rustix::fs::OFlags;
use rustix::process::Signal;

use super::exchange::{HoldExchange, NoVerdict};
use super::held::Held;
use super::inspect::{Descriptors, Uses, channel_id};
use super::rewind::{self, Fix, Taken};
use super::step::SpliceStep;
use super::surgery::{Patient, Surgery};
use crate::shared::MonitorShared;
use crate::store::Reservation;
use crate::sys::process::Memory;
use crate::sys::ptrace::is_gone;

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

    pub fn bytes(&self) -> InputBytes {
        InputBytes {
            bytes: self.taken.bytes.clone(),
            mid_line: self.mid_line,
        }
    }
}

/// The client's side of a session that is about to be governed.
pub(super) struct ClientSide {
    pub input: Channel,
    pub output: Channel,
    pub user: Option<u32>,
    /// The server's, among which those two were found.
    pub descriptors: Descriptors,
}

/// New channels that the server has made and does not use yet. Dropping this undoes that.
struct Prepared<'a> {
    surgery: Surgery<'a>,
    session: Reservation,
    channels: NewChannels,
    /// The source and the sink towards the server, and then those towards the client.
    ends: [Channel; 4],
    fixes: Vec<Fix>,
}

/// Answers `MakeChannels` and then `SwapChannels`. Unless this returns a session, the process is as
/// it was.
pub(super) fn splice(
    shared: &MonitorShared,
    held: &Held<'_>,
    reads: &Reads,
    client: ClientSide,
    exchange: &mut HoldExchange<'_>,
) -> Result<Option<Reservation>, NoVerdict> {
    let memory = Memory::of(held.hold.pid);
    let prepared = match &memory {
        Ok(memory) => {
            prepare(shared, held, memory, reads, client).map_err(|error| held.explain(&error))
        }
        Err(error) => Err(held.explain(error)),
    };
    let prepared = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return exchange.answer(&Err::<(), _>(error), &[]).map(|()| None),
    };
    let ends = prepared.ends.each_ref().map(AsFd::as_fd);
    exchange.answer(&Ok::<_, HoldError>(&prepared.channels), &ends)?;

    let HoldAsk::SwapChannels {
        description,
        is_whole,
    } = exchange.next()?
    else {
        return Err(exchange.reject_out_of_turn());
    };
    match swap(shared, held, prepared, description, is_whole) {
        Ok((session, flaw)) => {
            // If this gate has died, the next one gets the session.
            let _ = exchange.answer(&Ok::<_, HoldError>(flaw), &[]);
            Ok(Some(session))
        }
        Err(error) => exchange
            .answer(&Err::<(), _>(held.explain(&error)), &[])
            .map(|()| None),
    }
}

fn prepare<'a>(
    shared: &MonitorShared,
    held: &'a Held<'_>,
    memory: &'a Memory,
    reads: &Reads,
    client: ClientSide,
) -> io::Result<Prepared<'a>> {
    let limit = shared.settings.sessions_per_user;
    let Some(session) = shared.store.reserve(client.user, limit) else {
        let detail = format!("its user has {limit} sessions already");
        return Err(io::Error::new(io::ErrorKind::QuotaExceeded, detail));
    };
    let hold = &held.hold;
    let frozen = held.frozen.as_ref().ok_or(rustix::io::Errno::SRCH)?;
    let descriptors = &client.descriptors;
    let input = descriptors.uses(channel_id(&client.input), Direction::Read, Some(hold.fd()))?;
    let output = descriptors.uses(channel_id(&client.output), Direction::Write, None)?;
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
        process: &held.process,
        frozen,
        memory,
    };
    let mut surgery = Surgery::begin(
        patient,
        hold,
        descriptors,
        &shared.runtime_dir,
        session.file(),
    )?;
    let (server_input, to_server, from_server) = new_channels(&mut surgery, &input, &output)?;
    to_server.size_like(&client.input);
    from_server.size_like(&client.output);
    SpliceStep::ChannelsMade.reach();

    let watched = shared.tables.watched(hold.pid).unwrap_or_default();
    let has_unheld_reads = usize::from(watched.reads) > reads.count;
    let mut bytes = reads.bytes();
    if reads.count == 0 {
        bytes.mid_line = watched.mid_line != 0;
    }
    let channels = NewChannels {
        id: session.id,
        slot: session.slot,
        server_input: server_input.0,
        reads: bytes,
        has_reader: reads.count > 0,
        escaped: reads.escaped,
        is_first_seen: watched.scanned != 0 && !has_unheld_reads,
        has_past: watched.scanned != 0 || has_unheld_reads,
        is_blocking: input
            .aliases
            .first()
            .is_some_and(|it| !it.flags.contains(OFlags::NONBLOCK)),
        unwritten: unwritten.bytes,
    };
    Ok(Prepared {
        surgery,
        session,
        channels,
        ends: [client.input, to_server, from_server, client.output],
        fixes: [reads.taken.fixes.clone(), unwritten.fixes].concat(),
    })
}

/// Also returns why the swap failed halfway, if it did.
fn swap(
    shared: &MonitorShared,
    held: &Held<'_>,
    mut prepared: Prepared<'_>,
    description: Vec<u8>,
    is_whole: bool,
) -> io::Result<(Reservation, Option<String>)> {
    let fed = shared
        .tables
        .feed(ChannelId(prepared.channels.server_input));
    prepared
        .session
        .keep(prepared.ends.map(Some), description, is_whole, Some(fed));
    SpliceStep::Stored.reach();
    prepared.surgery.commit(prepared.fixes)?;
    let flaw = match prepared.surgery.finish() {
        Ok(()) => None,
        Err(error) if is_gone(&error) && held.has_died_of(&error) => None,
        // With only some of its descriptors swapped, it would share the client's bytes with us.
        Err(error) => {
            held.process.signal(Signal::KILL);
            Some(error.to_string())
        }
    };
    Ok((prepared.session, flaw))
}

/// The server's new input, and our ends of its new input and output.
fn new_channels(
    surgery: &mut Surgery<'_>,
    input: &Uses,
    output: &Uses,
) -> io::Result<(ChannelId, Channel, Channel)> {
    let new_input = surgery.replace(input)?;
    let from_server = if output.channel == input.channel {
        new_input.ours.try_clone()?
    } else {
        surgery.replace(output)?.ours
    };
    Ok((
        new_input.theirs,
        Channel::new(new_input.ours, Direction::Write)?,
        Channel::new(from_server, Direction::Read)?,
    ))
}
