//! What becomes of a server that read an MCP request from a connection that did not pass us.

use std::os::unix::net::UnixStream;

use mcpfence_core::identity::{Caller, Miss, MissReason, Transport};
use mcpfence_core::naming::is_known_server;
use mcpfence_link::hold::{
    HeldRequest, HoldAsk, HoldError, HoldErrorCause, HoldKind, Release, TakenConnection,
};

use super::context::Capture;
use super::settings::OnFailure;
use super::socket::{HoldSocket, obstacle};
use crate::accounts;
use crate::relay::http::Start;
use crate::relay::server::NamedServer;

pub(crate) fn handle(capture: &Capture, held: &HeldRequest, socket: UnixStream) {
    let socket = HoldSocket(socket);
    if capture.identifier.is_exempt(&held.process) {
        socket.release(Release::Exempt, &capture.hold_time);
        return;
    }
    let server = capture.identifier.http_server(&held.process);
    let missed = match govern(capture, held, &socket, &server) {
        Ok(missed) => missed,
        Err(error) if error.cause == HoldErrorCause::Ended && held.kind == HoldKind::Stopped => {
            None
        }
        Err(error) => Some((MissReason::SpliceFailed, error.detail)),
    };
    let Some((reason, detail)) = missed else {
        socket.release(Release::Undecided, &capture.hold_time);
        return;
    };
    // One request that looks like MCP is too little to end a web server for.
    let listeners = capture.http.listeners();
    let killed = capture.settings.on_failure == OnFailure::Kill
        && matches!(
            reason,
            MissReason::SpliceFailed | MissReason::Traced | MissReason::OverLimit
        )
        && !matches!(held.kind, HoldKind::Untracked | HoldKind::Privileged)
        && (is_known_server(&server.name)
            || held
                .listener
                .is_some_and(|id| listeners.has_answered_in_mcp(id)));
    let release = if killed {
        Release::Kill { dismiss: false }
    } else {
        Release::Undecided
    };
    if !socket.release(release, &capture.hold_time) {
        return;
    }
    let mut caller = if reason == MissReason::Stranger {
        Caller::default()
    } else {
        accounts::user(held.uid)
    };
    caller.container = server.container;
    capture.judges.missed(Miss {
        reason,
        transport: Transport::Http,
        server: Some(server.name),
        server_process: server.process,
        caller,
        killed,
        detail: match held.kind {
            HoldKind::UnixSocket => detail,
            _ => format!("port {}: {detail}", held.address.port()),
        },
    });
}

/// Returns what was missed.
fn govern(
    capture: &Capture,
    held: &HeldRequest,
    socket: &HoldSocket,
    server: &NamedServer,
) -> Result<Option<(MissReason, String)>, HoldError> {
    let Some(listener) = held.listener else {
        let (reason, detail) =
            obstacle(held.kind).unwrap_or((MissReason::Escaped, "it has stopped listening"));
        return Ok(Some((reason, detail.to_owned())));
    };
    // If not, the monitor has reported why.
    let (true, _) = socket.ask(&HoldAsk::OpenListener)? else {
        return Ok(None);
    };
    let listeners = capture.http.listeners();
    listeners.introduce(listener, held.address, server.clone());

    // With no way to hold it, steering is all that can govern it.
    if held.kind != HoldKind::Stopped {
        listeners.steer_on_trial(listener);
    }
    if let Some((reason, detail)) = obstacle(held.kind) {
        return Ok(Some((
            reason,
            format!("{detail}; its new connections are governed"),
        )));
    }
    let answer = socket.ask::<TakenConnection>(&HoldAsk::TakeConnection);
    let (taken, sockets) = answer.inspect_err(|_| listeners.steer_on_trial(listener))?;
    let mut sockets = sockets.into_iter();
    if let Some(connection) = taken.connection {
        let client = sockets.next();
        let start = match sockets.next() {
            Some(server) => Start::Busy(server.into()),
            None => Start::Held(taken.read),
        };
        capture.http.adopt(connection, client, start);
    }
    if taken.is_whole {
        return Ok(None);
    }
    let detail = "it ran on with a request that was not judged; its later requests are";
    Ok(Some((MissReason::Escaped, detail.to_owned())))
}
