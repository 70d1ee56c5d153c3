//! Takes a held server's new channels, judges the held bytes, and has the monitor swap the channels.

use std::io;
use std::os::fd::OwnedFd;

use mcpfence_core::identity::{MissReason, SessionInfo};
use mcpfence_core::session::{StdioSession, Trial};
use mcpfence_link::hold::{HoldAsk, HoldError, NewChannels};

use super::confirm::{self, Shape};
use super::context::Capture;
use super::socket::{HoldSocket, failure};
use crate::relay::stdio::{self, ChannelPair, RelayedSession, SessionFlow};

/// A rewound read that finds nothing kills servers that polled first. Every JSON parser skips
/// this, while some complain of a blank line.
const FILLER: &[u8] = b" ";

pub(super) struct Spliced {
    pub session: RelayedSession,
    /// What was missed all the same.
    pub flaw: Option<(MissReason, String)>,
}

/// `trial` is what the process was fed, if it is not known to be a server. `is_certain` says that
/// more than the mere start of a message shows MCP. After an error the process is as it was.
pub(super) fn splice(
    capture: &Capture,
    socket: &HoldSocket,
    mut info: SessionInfo,
    trial: Option<Shape>,
    is_certain: bool,
) -> Result<Spliced, HoldError> {
    let (mut new, fds): (NewChannels, _) = socket.ask(&HoldAsk::MakeChannels)?;
    let Some((to_server, to_client)) = directions(fds) else {
        socket.abandon();
        return Err(failure(io::Error::other("the gate is out of descriptors")));
    };
    new.reads.mid_line |= new.is_first_seen && confirm::starts_inside_a_message(&new.reads.bytes);
    info.adopted = new.has_past;
    let flow = judge_held_bytes(capture, &info, trial, &new);

    // A blocking read can wait for the rest of a line, which then arrives with nothing added.
    let can_wait = flow.is_mid_line() && new.is_blocking;
    let needs_filler = new.has_reader && !can_wait && !flow.has_bytes_for_server();
    // A filler would corrupt a bystander, so a trial first gets the rest of its line.
    let is_unsorted = flow.has_unsorted_line();
    let slot = capture.store.slot(new.id, new.slot);
    let mut session = RelayedSession::new(slot, info, new.server_input, to_server, to_client, flow);
    session.fill(if needs_filler && !is_unsorted {
        FILLER
    } else {
        b""
    });

    let flaw = match socket.ask::<Option<String>>(&stdio::swap_ask(&mut session)) {
        Err(error) => {
            session.end();
            return Err(error);
        }
        Ok((Some(why), _)) => Some((MissReason::SpliceFailed, why)),
        Ok(_) if new.escaped || new.reads.mid_line => {
            let detail = "it ran on with bytes that were not judged; its later requests are";
            Some((MissReason::Escaped, detail.to_owned()))
        }
        Ok(_) => None,
    };
    if is_unsorted && needs_filler {
        let is_sorted = session.read_first_line(confirm::PATIENCE);
        session.fill(if is_sorted || is_certain { FILLER } else { b"" });
    }
    Ok(Spliced { session, flaw })
}

fn directions(fds: Vec<OwnedFd>) -> Option<(ChannelPair, ChannelPair)> {
    let [from_client, to_server, from_server, to_client] = fds.try_into().ok()?;
    ChannelPair::new(from_client, to_server).zip(ChannelPair::new(from_server, to_client))
}

fn judge_held_bytes(
    capture: &Capture,
    info: &SessionInfo,
    trial: Option<Shape>,
    new: &NewChannels,
) -> SessionFlow {
    let mut state = StdioSession::new(capture.settings.limits(), new.has_past);
    if new.reads.mid_line {
        state.skip_line();
    }
    let trial = trial.map(|shape| Trial::new(&state, shape == Shape::Awaited));
    let judge = match trial {
        // A miss has put it on record already.
        Some(_) if !new.escaped => capture.judges.open_on_trial(info.clone()),
        _ => capture.judges.open(info.clone()),
    };
    let mut flow = SessionFlow::governed(state, judge, trial);
    if !new.unwritten.is_empty() {
        flow.server_sent(&new.unwritten);
    }
    if !new.reads.bytes.is_empty() {
        flow.client_sent(&new.reads.bytes);
    }
    flow
}
