//! What becomes of a process that read something like a request from its standard input.

use std::{fmt, io};

use mcpfence_core::identity::{Caller, Miss, MissReason, ServerName, SessionInfo, Transport};
use mcpfence_core::naming::is_known_filter;
use mcpfence_core::session::Trial;
use mcpfence_core::wire::Sniff;
use mcpfence_ebpf::types::{Event, Watched, action};
use rustix::process::Signal;

use super::confirm::{Seen, Shape};
use super::doubts::FRAMED;
use super::held::Held;
use super::inspect::Descriptors;
use super::splice::{self, Reads, Session, Spliced};
use super::step::Step;
use super::topology::{self, Peer};
use super::{Capture, OnFailure};
use crate::sys::accounts;
use crate::sys::channel::{Channel, Direction, UnsafeChannel};
use crate::sys::procfs::Status;
use crate::sys::ptrace::is_gone;

/// How often a channel may be held in vain before it is dismissed.
const STRIKES: u8 = 64;

enum Outcome {
    Spliced(Box<Spliced>),
    /// It has nothing to do with MCP, or has no client.
    Unrelated,
    /// It was fed MCP requests and seems to be no server. An answer would show otherwise.
    Bystander,
    /// Its next read may tell.
    Undecided,
    /// JSON-RPC that an MCP client, an MCP server or another protocol could have sent.
    Unclear,
    Missed(MissReason, String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spliced(_) => "governed",
            Self::Unrelated | Self::Bystander => "not an MCP session",
            Self::Undecided | Self::Unclear => "not known yet",
            Self::Missed(_, detail) => detail,
        })
    }
}

struct Case<'a> {
    capture: &'a Capture,
    event: &'a Event,
    held: Held<'a>,
    watched: Watched,
    server: Option<ServerName>,
    caller: Option<Caller>,
    /// The bytes are an MCP client's, so a failure from here on is a miss.
    is_mcp: bool,
    /// More than the mere start of a message says so.
    is_certain: bool,
}

pub fn handle(capture: &Capture, event: &Event) {
    let Ok(held) = Held::open(capture, event.hold) else {
        return;
    };
    // Otherwise another thread's event has settled the matter.
    let watched = capture.tables.watched(event.hold.pid);
    let Some(watched) = watched.filter(|watched| watched.input == event.hold.channel) else {
        return;
    };
    Step::Held.reach();
    let mut case = Case {
        capture,
        event,
        held,
        watched,
        server: None,
        caller: None,
        is_mcp: false,
        is_certain: false,
    };
    let outcome = case.examine().unwrap_or_else(|error| case.failed(error));
    let server = case.server.as_ref().map_or("", ServerName::as_str);
    tracing::debug!("held process {}, {server}: {outcome}", event.hold.pid);
    case.close(outcome);
}

impl Case<'_> {
    fn examine(&mut self) -> io::Result<Outcome> {
        let (hold, pid) = (self.event.hold, self.event.hold.pid);
        // Before all else, since until then anyone's SIGCONT lets it run on the bytes.
        let reads = match hold.action {
            action::STOPPED => self.held.freeze().and_then(|()| Reads::of(&self.held)),
            _ => Ok(Reads::default()),
        };
        let (bytes, mid_line) = reads.as_ref().map_or((&[][..], false), Reads::start);
        let mut seen = Seen::new(self.event, bytes, mid_line, self.watched.fed_other != 0);
        let (capture, process) = (self.capture, self.held.process.id());
        if capture.identifier.is_exempt(process) {
            return Ok(Outcome::Unrelated);
        }
        let server = capture.identifier.server(process);
        self.server = Some(server.name.clone());
        let mut is_known = server.is_known(&*capture.judges, Some(hold.uid))
            || capture.doubts.has_answered(process);
        let was_bystander = capture.tables.is_bystander(hold.channel);
        if let Some(outcome) = dismissal(seen.verdict, is_known, was_bystander) {
            return Ok(outcome);
        }
        self.is_mcp =
            is_known || seen.verdict == Sniff::ClientRequest && seen.shape() != Shape::Other;
        self.is_certain = self.is_mcp;

        let descriptors = Descriptors::of(pid)?;
        let Some([input, output]) = self.client_ends(&descriptors)? else {
            return match descriptors.open.is_empty() {
                true => Err(rustix::io::Errno::SRCH.into()),
                false => Ok(Outcome::Undecided),
            };
        };
        let caller = match self.caller([&input, &output], is_known) {
            Ok(caller) => caller,
            Err(outcome) => return Ok(outcome),
        };
        self.caller = Some(caller.clone());
        is_known = is_known || server.is_known(&*capture.judges, caller.uid);
        let is_spared = !is_known && (was_bystander || is_known_filter(&server.name));
        if !is_known || seen.verdict == Sniff::NeedMore || self.watched.fed_other != 0 {
            seen.peek(&input);
        }
        if !is_spared {
            seen.wait_for_verdict(&input);
        }
        if let Some(outcome) = dismissal(seen.verdict, is_known, was_bystander) {
            return Ok(outcome);
        }
        let mut trial = None;
        if !is_known {
            let shape = seen.shape();
            let info = server.new_session(Transport::Stdio, caller.clone())?;
            if is_spared || seen.is_framed() || self.is_bystander(shape, &seen, &info) {
                if seen.verdict == Sniff::ClientRequest || shape == Shape::LongObject {
                    capture.doubt(info, &seen, &self.watched);
                }
                return Ok(Outcome::Bystander);
            }
            if shape == Shape::Harmless {
                return Ok(Outcome::Undecided);
            }
            trial = Some(shape);
        }
        self.is_mcp = true;
        self.is_certain = seen.verdict == Sniff::ClientRequest || is_known;
        if seen.is_framed() {
            return Ok(Outcome::Missed(MissReason::Unreadable, FRAMED.to_owned()));
        }
        if let Some((reason, detail)) = obstacle(hold.action) {
            return Ok(Outcome::Missed(reason, detail.to_owned()));
        }

        let (mut reads, mut descriptors) = (reads?, descriptors);
        if hold.action == action::RUNNING {
            self.held.freeze()?;
            (reads, descriptors) = (Reads::of(&self.held)?, Descriptors::of(pid)?);
        }
        let limit = capture.settings.sessions_per_user;
        let Some(slot) = capture.store.take_slot(caller.uid, limit) else {
            let detail = format!("its user has {limit} sessions already");
            return Ok(Outcome::Missed(MissReason::OverLimit, detail));
        };
        let session = Session {
            server,
            caller,
            slot,
            input,
            output,
            trial,
            is_certain: self.is_certain,
        };
        let spliced = splice::splice(capture, &self.held, &descriptors, reads, session)?;
        Ok(Outcome::Spliced(Box::new(spliced)))
    }

    /// Who is at the other end, or what it means that nobody is.
    fn caller(&mut self, channels: [&Channel; 2], is_known: bool) -> Result<Caller, Outcome> {
        let is_piped = self.capture.tables.is_output(self.watched.input);
        let process = &self.held.process.stat;
        let uid = self.event.hold.uid;
        let client = match topology::peer(process, &self.watched, channels, is_piped) {
            Peer::Client(client) => Some(client),
            Peer::Feeder(client) if is_known => Some(client),
            // Anyone can have root's init for a parent, and must not pass for root by it.
            Peer::Onlooker(client) if is_known => {
                client.filter(|it| Status::of(it.id.pid).is_ok_and(|status| status.uid == uid))
            }
            Peer::Feeder(client) if self.is_mcp => {
                self.caller = Some(accounts::caller(&client));
                let detail = "the process that sends it requests does not read its output";
                return Err(Outcome::Missed(MissReason::NoClient, detail.to_owned()));
            }
            Peer::Feeder(_) | Peer::Onlooker(_) => return Err(Outcome::Unrelated),
        };
        Ok(match &client {
            Some(client) => self.capture.identifier.caller(client),
            None => accounts::caller(process),
        })
    }

    /// For a process that is not known to be a server. Input that a client is unlikely to send
    /// gets a trial only where that can do no harm.
    fn is_bystander(&self, shape: Shape, seen: &Seen, info: &SessionInfo) -> bool {
        match shape {
            Shape::Other => true,
            Shape::Conversation => {
                obstacle(self.event.hold.action).is_some() || self.shares_output()
            }
            Shape::LongObject => self.shares_output(),
            Shape::Calls => seen.batch().is_some_and(|lines| {
                let (judges, limits) = (&self.capture.judges, self.capture.settings.limits());
                self.shares_output()
                    && Trial::is_all_free(lines, limits, &mut *judges.open_on_trial(info.clone()))
            }),
            Shape::Harmless | Shape::Awaited => false,
        }
    }

    fn shares_output(&self) -> bool {
        topology::shares_output_with_shell(&self.held.process.stat, &self.watched)
    }

    /// Our own checked copies of the input and the output. `None` if it has closed either.
    fn client_ends(&self, descriptors: &Descriptors) -> io::Result<Option<[Channel; 2]>> {
        let copy = |id, direction| {
            let Some(alias) = descriptors.aliases(id, direction).into_iter().next() else {
                return Ok(None);
            };
            let channel = Channel::new(self.held.process.copy_descriptor(alias.fd)?, direction)?;
            io::Result::Ok((channel.id() == id).then_some(channel))
        };
        let input = copy(self.watched.input, Direction::Read)?;
        let output = copy(self.watched.output, Direction::Write)?;
        Ok(input.zip(output).map(Into::into))
    }

    fn failed(&self, error: io::Error) -> Outcome {
        let is_unsafe = error.get_ref().is_some_and(|it| it.is::<UnsafeChannel>());
        let is_traced = || {
            let status = Status::of(self.event.hold.tid);
            self.held.frozen.is_none() && status.is_ok_and(|status| status.tracer != 0)
        };
        let patience = splice::DEATH_PATIENCE * u32::from(is_gone(&error));
        let reason = match () {
            () if is_unsafe && !self.is_mcp => return Outcome::Unrelated,
            () if is_unsafe => MissReason::UnsafeChannel,
            () if !self.is_mcp => return Outcome::Undecided,
            () if self.held.process.dies_within(patience) => {
                return self.ended_early();
            }
            () if error.raw_os_error() == Some(libc::EPERM) && is_traced() => MissReason::Traced,
            () => MissReason::SpliceFailed,
        };
        Outcome::Missed(reason, error.to_string())
    }

    /// A process that was killed while stopped did nothing with the bytes. One that ran may have.
    fn ended_early(&self) -> Outcome {
        if self.event.hold.action == action::STOPPED || self.caller.is_none() {
            return Outcome::Undecided;
        }
        let detail = "it ended before it could be caught".to_owned();
        Outcome::Missed(MissReason::Escaped, detail)
    }

    fn close(self, outcome: Outcome) {
        let (capture, hold) = (self.capture, self.event.hold);
        let dismiss = || capture.dismiss(&hold);
        let strike = || {
            if capture.strike(hold.channel) >= STRIKES {
                dismiss();
            }
        };
        let mut miss = Miss {
            reason: MissReason::Escaped,
            transport: Transport::Stdio,
            server: self.server,
            server_process: Some(self.held.process.id()),
            caller: Caller::default(),
            killed: false,
            detail: String::new(),
        };
        match outcome {
            Outcome::Unrelated => return dismiss(),
            Outcome::Bystander => {
                capture.tables.dismiss_as_bystander(hold.channel);
                return strike();
            }
            Outcome::Undecided => return strike(),
            Outcome::Unclear => {
                capture.tables.dismiss_until_mcp(hold.channel);
                return strike();
            }
            Outcome::Spliced(spliced) => {
                // The old channel stays armed, for whatever server a wrapper starts on it next.
                capture.tables.unwatch(hold.pid);
                drop(self.held);
                Step::Released.reach();
                capture.relay.carry(spliced.relayed);
                let Some(flaw) = spliced.flaw else {
                    return;
                };
                (miss.reason, miss.detail) = flaw;
                miss.killed = miss.reason == MissReason::SpliceFailed;
            }
            Outcome::Missed(reason, detail) => {
                (miss.reason, miss.detail) = (reason, detail);
                match reason {
                    MissReason::NoClient | MissReason::UnsafeChannel | MissReason::Unreadable => {
                        dismiss()
                    }
                    _ => strike(),
                }
                miss.killed = capture.settings.on_failure == OnFailure::Kill
                    && self.is_certain
                    && !matches!(
                        reason,
                        MissReason::NoClient | MissReason::Privileged | MissReason::Escaped
                    );
                if miss.killed {
                    self.held.process.signal(Signal::KILL);
                }
                drop(self.held);
            }
        }
        miss.caller = self.caller.unwrap_or_else(|| accounts::user(hold.uid));
        capture.judges.missed(miss);
    }
}

/// A known server gets the benefit of no doubt.
fn dismissal(verdict: Sniff, is_known: bool, was_bystander: bool) -> Option<Outcome> {
    match (verdict, is_known) {
        (Sniff::Foreign, false) if was_bystander => Some(Outcome::Bystander),
        (Sniff::Foreign, false) => Some(Outcome::Unrelated),
        (Sniff::Foreign, true) => Some(Outcome::Undecided),
        (Sniff::Unclear, false) => Some(Outcome::Unclear),
        _ => None,
    }
}

/// Why the kernel programs did not hold the process.
pub fn obstacle(action: u8) -> Option<(MissReason, &'static str)> {
    Some(match action {
        action::TRACED => (MissReason::Traced, "a debugger or tracer owns it"),
        action::PRIVILEGED => (MissReason::Privileged, "it is setuid, or the host's init"),
        action::OVER_LIMIT => (MissReason::OverLimit, "its user is over holds_per_second"),
        _ => return None,
    })
}
