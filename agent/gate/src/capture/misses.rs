//! Records the misses that come with no hold.

use std::net::SocketAddr;

use mcpfence_core::identity::{Miss, MissReason, ServerName, Transport};
use mcpfence_link::message::{Ask, MonitorMiss, MonitorMissCause};
use mcpfence_link::process::{ProcessFacts, ProcessKey};

use super::context::Capture;
use super::doubts::FRAMED;
use crate::accounts;
use crate::monitor::id_of;

/// Takes a write of a doubted process. If it is an answer, the next request is governed.
pub(crate) fn bystander_wrote(capture: &Capture, process: ProcessKey, bytes: &[u8]) {
    let Some((info, is_framed)) = capture.doubts.wrote(id_of(process), bytes) else {
        return;
    };
    let mut miss = Miss::of_late_answer(&info);
    if is_framed {
        capture.monitor.ask::<()>(&Ask::Dismiss(process));
        miss.reason = MissReason::Unreadable;
        miss.detail = FRAMED.to_owned();
    }
    if capture.attachments.has_client(id_of(process)) {
        miss.detail = "the server in its container could not be held; its later requests are \
                       judged at the engine's client"
            .to_owned();
    }
    capture.judges.answered(&info);
    capture.judges.missed(miss);
}

/// A client in the scope has called a server that we may not touch.
pub(crate) fn called_outside(
    capture: &Capture,
    client: Option<&ProcessFacts>,
    uid: u32,
    address: SocketAddr,
) {
    let cure = if address.ip().is_loopback() {
        "start the server inside it"
    } else {
        "reach the server through a stdio bridge"
    };
    capture.judges.missed(Miss {
        reason: MissReason::OutOfScope,
        transport: Transport::Http,
        server: Some(ServerName::new(&format!("url:{address}"))),
        server_process: None,
        caller: match client {
            Some(client) if client.uid == Some(uid) => accounts::caller(client),
            _ => accounts::user(uid),
        },
        killed: false,
        detail: format!("its calls leave the scope unjudged; {cure}"),
    });
}

pub(crate) fn reported_by_monitor(capture: &Capture, miss: MonitorMiss) {
    capture.judges.missed(Miss {
        reason: match miss.cause {
            MonitorMissCause::Escaped => MissReason::Escaped,
            MonitorMissCause::SpliceFailed => MissReason::SpliceFailed,
            MonitorMissCause::OverLimit => MissReason::OverLimit,
            MonitorMissCause::EventLost => MissReason::EventLost,
        },
        transport: if miss.is_http {
            Transport::Http
        } else {
            Transport::Stdio
        },
        server: server_name(capture, &miss),
        server_process: miss.process.map(id_of),
        caller: miss.uid.map(accounts::user).unwrap_or_default(),
        killed: miss.killed,
        detail: miss.detail,
    });
}

fn server_name(capture: &Capture, miss: &MonitorMiss) -> Option<ServerName> {
    let process = miss.process?;
    let running = capture.identifier.describe(id_of(process));
    let at_exec = running
        .and_then(|facts| facts.program)
        .map(|program| program.at_exec);
    // A process that has ended and is not yet reaped has no program.
    let invocation = at_exec
        .filter(|it| !it.program.is_empty())
        .or(miss.invocation.clone())?;
    Some(capture.identifier.name(process, miss.uid, &invocation))
}
