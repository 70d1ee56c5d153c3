//! What becomes of a process that read something like a request from its standard input.
//!
//! A name marks a server if it is a bridge or an `@modelcontextprotocol/server-*` package, or if
//! its last part ends in the word `mcp` or has both `mcp` and `server`. A process is also known if
//! a policy's `match` names it, or if it answered in MCP now or when this user last ran that
//! command.
//!
//! Any other process needs a client. One that made both channels and has closed its end counts too,
//! unless it is a shell or gave that end to another program. What the client sends then decides:
//!
//! - Prose, a response or a log's record shows a bystander. A well-known filter is always one.
//! - A harmless request passes, and a call behind it waits for the answer. An echo, the end of the
//!   output or a second of silence shows a bystander. The wait lasts up to ten seconds while the
//!   process is busy starting.
//! - An allowed first call passes, and a forbidden one is denied.
//!
//! A shell script's later output could overtake what passes through us. So a process that shares
//! its output with its shell is also a bystander if it is fed a whole conversation at once, or a
//! file of calls that are all allowed.
//!
//! LSP and ACP also open with `initialize`, and are told apart by its parameters. After a request
//! that either side could have sent, such as `ping`, only MCP's own methods are held.

use std::fmt;
use std::os::unix::net::UnixStream;

use mcpfence_core::identity::{Caller, Miss, MissReason, SessionInfo, Transport};
use mcpfence_core::session::Trial;
use mcpfence_core::wire::Sniff;
use mcpfence_link::hold::{
    FarEnd, FarEnds, HeldInput, HoldAsk, HoldError, HoldErrorCause, HoldKind, Release, Watch,
};
use mcpfence_link::message::Ask;

use super::confirm::{SeenInput, Shape};
use super::context::Capture;
use super::doubts::FRAMED;
use super::settings::OnFailure;
use super::socket::{HoldSocket, failure, obstacle};
use super::splice::{self, Spliced};
use crate::accounts;
use crate::monitor::{id_of, key_of};
use crate::relay::server::NamedServer;

enum Conclusion {
    Spliced(Box<Spliced>),
    /// It has nothing to do with MCP, or has no client.
    Unrelated,
    /// It was fed MCP requests and seems to be no server. An answer would show otherwise.
    Bystander(Watch),
    /// An engine's client, whose requests are judged in its container. If it answers before a
    /// server there was spliced, it is governed itself.
    Attached(Watch),
    /// The same, and that server has been spliced.
    GovernedInside,
    /// Its next read may tell.
    Undecided,
    /// JSON-RPC that an MCP client, an MCP server or another protocol could have sent.
    Unclear,
    Missed(MissReason, String),
    /// Its miss was recorded while this read was held.
    AlreadyMissed,
}

impl fmt::Display for Conclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spliced(_) => "governed",
            Self::Unrelated | Self::Bystander(_) => "not an MCP session",
            Self::Attached(_) | Self::GovernedInside => "judged in its container",
            Self::Undecided | Self::Unclear => "not known yet",
            Self::Missed(_, detail) => detail,
            Self::AlreadyMissed => FRAMED,
        })
    }
}

struct Examination<'a> {
    capture: &'a Capture,
    held: &'a HeldInput,
    socket: HoldSocket,
    /// The monitor is looking for the client, and its answer is the next on the socket.
    is_finding_client: bool,
    server: Option<NamedServer>,
    caller: Option<Caller>,
    /// The bytes are an MCP client's, so a failure from here on is a miss.
    is_mcp: bool,
    /// More than the mere start of a message says so.
    is_certain: bool,
}

pub(crate) fn handle(capture: &Capture, held: &HeldInput, socket: UnixStream) {
    let mut examination = Examination {
        capture,
        held,
        socket: HoldSocket(socket),
        is_finding_client: false,
        server: None,
        caller: None,
        is_mcp: false,
        is_certain: false,
    };
    let conclusion = examination
        .run()
        .unwrap_or_else(|error| examination.failed(error));
    let server = examination
        .server
        .as_ref()
        .map_or("", |it| it.name.as_str());
    tracing::debug!(
        "held process {}, {server}: {conclusion}",
        held.process.key.pid
    );
    examination.close(conclusion);
}

impl Examination<'_> {
    fn run(&mut self) -> Result<Conclusion, HoldError> {
        let capture = self.capture;
        let held = self.held;
        let mut seen = SeenInput::new(held);
        let process = id_of(held.process.key);
        if capture.identifier.is_exempt(&held.process) {
            return Ok(Conclusion::Unrelated);
        }
        if capture.attachments.is_governed_inside(process) {
            return Ok(Conclusion::GovernedInside);
        }
        // A request is never dismissed unseen, so the search can run while we name the server.
        if seen.verdict == Sniff::ClientRequest {
            self.is_finding_client = self.socket.send(&HoldAsk::FindClient).is_ok();
        }
        let mut server = capture.identifier.server(&held.process);
        let mut ends = self.find_container_ends(&mut server);
        let is_attached = ends.as_ref().is_some_and(|it| self.attach(&server, it));
        self.server = Some(server.clone());
        let mut is_known = server.is_known(&*capture.judges, Some(held.uid))
            || capture.doubts.has_answered(process);
        if let Some(FarEnd::Client(client)) = ends.as_ref().map(|it| &it.peer) {
            is_known = is_known || server.is_known(&*capture.judges, client.uid);
        }
        if let Some(conclusion) = dismissal(seen.verdict, is_known, held.was_bystander) {
            return Ok(conclusion);
        }
        self.is_mcp =
            is_known || seen.verdict == Sniff::ClientRequest && seen.shape() != Shape::Other;
        self.is_certain = self.is_mcp;

        if ends.is_none() {
            ends = self.find_client()?;
        }
        let Some(ends) = ends else {
            return Ok(Conclusion::Undecided);
        };
        if is_attached {
            match self.watch_for_answer(&server, &ends, &seen)? {
                // Nothing would show if the server inside could not be held.
                Watch::Stop => capture.attachments.detach(process),
                watch => return Ok(Conclusion::Attached(watch)),
            }
        }
        let caller = match self.caller(&ends.peer, is_known) {
            Ok(caller) => caller,
            Err(conclusion) => return Ok(conclusion),
        };
        self.caller = Some(caller.clone());
        is_known = is_known || server.is_known(&*capture.judges, caller.uid);
        let is_spared = !is_known && (held.was_bystander || server.is_filter());
        if !is_known || seen.verdict == Sniff::NeedMore || held.fed_other {
            seen.peek(&self.socket);
        }
        if !is_spared {
            seen.wait_for_verdict(&self.socket);
        }
        if let Some(conclusion) = dismissal(seen.verdict, is_known, held.was_bystander) {
            return Ok(conclusion);
        }
        let info = server
            .new_session(Transport::Stdio, caller)
            .map_err(failure)?;
        let mut trial = None;
        if !is_known {
            let shape = seen.shape();
            if is_spared || seen.is_framed() || self.is_bystander(shape, &seen, &info, &ends) {
                let mut watch = Watch::AsBefore;
                if seen.verdict == Sniff::ClientRequest || shape == Shape::LongObject {
                    watch = capture.doubts.add(info, &seen, held.consumed);
                }
                return Ok(Conclusion::Bystander(watch));
            }
            if shape == Shape::Harmless {
                return Ok(Conclusion::Undecided);
            }
            trial = Some(shape);
        }
        self.is_mcp = true;
        self.is_certain = seen.verdict == Sniff::ClientRequest || is_known;
        if capture
            .doubts
            .has_answered_in_frames(id_of(held.process.key))
        {
            return Ok(Conclusion::AlreadyMissed);
        }
        if seen.is_framed() {
            return Ok(Conclusion::Missed(
                MissReason::Unreadable,
                FRAMED.to_owned(),
            ));
        }
        if let Some((reason, detail)) = obstacle(held.kind) {
            return Ok(Conclusion::Missed(reason, detail.to_owned()));
        }
        // This cannot be undone, so what may yet prove a bystander is left until it has a call.
        if is_known || seen.may_hold_a_call() {
            let restrict = || match self.socket.ask(&HoldAsk::Restrict) {
                Ok((in_force, _)) => Ok(in_force),
                Err(error) => Err(error.detail),
            };
            capture.engine.confine_held(&info, &restrict);
        }
        let spliced = splice::splice(capture, &self.socket, info, trial, self.is_certain)?;
        Ok(Conclusion::Spliced(Box::new(spliced)))
    }

    fn find_client(&mut self) -> Result<Option<FarEnds>, HoldError> {
        if !std::mem::take(&mut self.is_finding_client) {
            self.socket.send(&HoldAsk::FindClient)?;
        }
        Ok(self.socket.answer()?.0)
    }

    /// For a process that may be at either end of a container's streams. What is at their other end
    /// decides its name, so this comes before its bytes are weighed.
    fn find_container_ends(&mut self, server: &mut NamedServer) -> Option<FarEnds> {
        if server.container.is_none() && !server.name.as_str().starts_with("oci:") {
            return None;
        }
        let mut ends = self.find_client().ok()??;
        self.capture.attachments.join(server, &mut ends);
        Some(ends)
    }

    /// Returns whether its requests are left to the server in its container.
    fn attach(&self, server: &NamedServer, ends: &FarEnds) -> bool {
        let Capture {
            attachments,
            doubts,
            ..
        } = self.capture;
        let process = &self.held.process;
        match &ends.attached_to {
            Some(streams) if ends.behind.is_none() && !doubts.has_answered(id_of(process.key)) => {
                attachments.attach(streams, process, server, &ends.peer)
            }
            _ => {
                attachments.detach(id_of(process.key));
                false
            }
        }
    }

    fn watch_for_answer(
        &self,
        server: &NamedServer,
        ends: &FarEnds,
        seen: &SeenInput,
    ) -> Result<Watch, HoldError> {
        let client = match &ends.peer {
            FarEnd::Client(it) | FarEnd::Feeder(it) | FarEnd::Onlooker(Some(it)) => it,
            FarEnd::Onlooker(None) => &self.held.process,
        };
        let info = server.new_session(Transport::Stdio, self.capture.identifier.caller(client));
        let doubts = &self.capture.doubts;
        Ok(doubts.add(info.map_err(failure)?, seen, self.held.consumed))
    }

    /// Who is at the other end, or what it means that nobody is.
    fn caller(&mut self, peer: &FarEnd, is_known: bool) -> Result<Caller, Conclusion> {
        match peer {
            FarEnd::Client(client) => Ok(self.capture.identifier.caller(client)),
            FarEnd::Feeder(client) | FarEnd::Onlooker(Some(client)) if is_known => {
                Ok(self.capture.identifier.caller(client))
            }
            FarEnd::Onlooker(None) if is_known => Ok(accounts::caller(&self.held.process)),
            FarEnd::Feeder(client) if self.is_mcp => {
                self.caller = Some(accounts::caller(client));
                let detail = "the process that sends it requests does not read its output";
                Err(Conclusion::Missed(MissReason::NoClient, detail.to_owned()))
            }
            FarEnd::Feeder(_) | FarEnd::Onlooker(_) => Err(Conclusion::Unrelated),
        }
    }

    /// For a process that is not known to be a server. Input that a client is unlikely to send
    /// gets a trial only where that can do no harm.
    fn is_bystander(
        &self,
        shape: Shape,
        seen: &SeenInput,
        info: &SessionInfo,
        ends: &FarEnds,
    ) -> bool {
        let shares_output = ends.shares_output_with_shell;
        match shape {
            Shape::Other => true,
            Shape::Conversation => obstacle(self.held.kind).is_some() || shares_output,
            Shape::LongObject => shares_output,
            Shape::Calls if shares_output => seen.batch().is_some_and(|lines| {
                let mut judge = self.capture.judges.open_on_trial(info.clone());
                Trial::is_all_free(lines, self.capture.settings.limits(), &mut *judge)
            }),
            Shape::Calls | Shape::Harmless | Shape::Awaited => false,
        }
    }

    fn failed(&self, error: HoldError) -> Conclusion {
        let reason = match error.cause {
            HoldErrorCause::UnsafeChannel if !self.is_mcp => return Conclusion::Unrelated,
            HoldErrorCause::UnsafeChannel => MissReason::UnsafeChannel,
            _ if !self.is_mcp => return Conclusion::Undecided,
            HoldErrorCause::Ended => return self.ended_early(),
            HoldErrorCause::Traced => MissReason::Traced,
            HoldErrorCause::OverLimit => MissReason::OverLimit,
            HoldErrorCause::Escaped => MissReason::Escaped,
            HoldErrorCause::Broken | HoldErrorCause::Other => MissReason::SpliceFailed,
        };
        Conclusion::Missed(reason, error.detail)
    }

    /// A process that was killed while stopped did nothing with the bytes. One that ran may have.
    fn ended_early(&self) -> Conclusion {
        if self.held.kind == HoldKind::Stopped || self.caller.is_none() {
            return Conclusion::Undecided;
        }
        let detail = "it ended before it could be caught".to_owned();
        Conclusion::Missed(MissReason::Escaped, detail)
    }

    fn close(self, conclusion: Conclusion) {
        let release = match conclusion {
            Conclusion::Unrelated | Conclusion::AlreadyMissed => Release::Dismiss,
            Conclusion::Bystander(watch) => Release::Bystander(watch),
            Conclusion::Attached(watch) => Release::Attached(watch),
            Conclusion::GovernedInside => Release::Unwatch,
            Conclusion::Undecided => Release::Undecided,
            Conclusion::Unclear => Release::UntilMcp,
            Conclusion::Spliced(spliced) => return self.carry(*spliced),
            Conclusion::Missed(reason, detail) => return self.let_go(reason, detail),
        };
        self.release(release);
    }

    fn carry(self, spliced: Spliced) {
        let info = &spliced.session.info;
        self.capture.attachments.governed(info);
        // Before the server can answer through it.
        if let Some(client) = info.engine_client() {
            self.capture
                .monitor
                .ask::<()>(&Ask::Unwatch(key_of(client)));
        }
        // In this order, or a trial would take the rest of the hold for the server's silence.
        self.release(Release::Undecided);
        self.capture.stdio.carry(spliced.session);
        if let Some((reason, detail)) = spliced.flaw {
            self.record_miss(reason, detail, reason == MissReason::SpliceFailed);
        }
    }

    fn let_go(self, reason: MissReason, detail: String) {
        let dismiss = matches!(
            reason,
            MissReason::NoClient | MissReason::UnsafeChannel | MissReason::Unreadable
        );
        let killed = self.capture.settings.on_failure == OnFailure::Kill
            && self.is_certain
            && self.held.kind != HoldKind::Privileged
            && !matches!(reason, MissReason::NoClient | MissReason::Escaped);
        let release = if killed {
            Release::Kill { dismiss }
        } else if dismiss {
            Release::Dismiss
        } else {
            Release::Undecided
        };
        if self.release(release) {
            self.record_miss(reason, detail, killed);
        }
    }

    fn release(&self, release: Release) -> bool {
        self.socket.release(release, &self.capture.hold_time)
    }

    fn record_miss(self, reason: MissReason, detail: String, killed: bool) {
        let mut caller = self.caller.unwrap_or_else(|| accounts::user(self.held.uid));
        if let Some(container) = self.server.as_ref().and_then(|it| it.container.clone()) {
            caller.container = Some(container);
        }
        self.capture.judges.missed(Miss {
            reason,
            transport: Transport::Stdio,
            server: self.server.map(|server| server.name),
            server_process: Some(id_of(self.held.process.key)),
            caller,
            killed,
            detail,
        });
    }
}

/// A known server gets the benefit of no doubt.
fn dismissal(verdict: Sniff, is_known: bool, was_bystander: bool) -> Option<Conclusion> {
    match (verdict, is_known) {
        (Sniff::Foreign, false) if was_bystander => Some(Conclusion::Bystander(Watch::AsBefore)),
        (Sniff::Foreign, false) => Some(Conclusion::Unrelated),
        (Sniff::Foreign, true) => Some(Conclusion::Undecided),
        (Sniff::Unclear, false) => Some(Conclusion::Unclear),
        _ => None,
    }
}
