//! What becomes of a server that read an MCP request from a connection that did not pass us.

mod host;
mod take;

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use mcpfence_core::identity::{Caller, Miss, MissReason, ServerName, Transport};
use mcpfence_core::judge::Judges;
use mcpfence_core::naming::is_known_server;
use mcpfence_core::session::Limits;
use mcpfence_ebpf::http::{Endpoint, Listener, mode};
use mcpfence_ebpf::types::{Event, action};
use rustix::process::Signal;

use super::held::Held;
use super::{Capture, Identifier, OnFailure, stdio};
use crate::probe::http::HttpProbe;
use crate::relay::Server;
use crate::relay::http::{HttpRelay, HttpSettings};
use crate::sys::process::id_from_kernel;
use crate::sys::procfs::Stat;
use crate::sys::ptrace::is_gone;
use crate::sys::{Plain, accounts};

const SAVED_FILE: &str = "http.json";

#[derive(Clone)]
pub struct Http {
    pub relay: Arc<HttpRelay>,
    host: Arc<host::ThisHost>,
}

impl Http {
    /// Call this inside a runtime.
    pub fn start(
        probe: HttpProbe,
        judges: Arc<dyn Judges>,
        identifier: Arc<Identifier>,
        settings: &HttpSettings,
        limits: Limits,
        state_dir: &Path,
    ) -> Result<Self> {
        let host = Arc::new(host::ThisHost {
            probe,
            judges: judges.clone(),
            identifier,
        });
        let relay = HttpRelay::new(
            host.clone(),
            judges,
            settings,
            limits,
            state_dir.join(SAVED_FILE),
        );
        if settings.discover || !settings.ports.is_empty() {
            host.probe.track()?;
            relay.restore();
            host.probe.set_mode(if settings.discover {
                mode::DISCOVER
            } else {
                mode::DECLARED
            });
        }
        for port in &settings.ports {
            relay.open().context("cannot govern the ports in [http]")?;
            host.probe
                .declare(port.get())
                .context("[http] names more than 1024 ports")?;
        }
        Ok(Self { relay, host })
    }

    /// Lets the calls under way end. New connections go straight to their servers from now on.
    pub async fn stop(&self) {
        self.host.probe.set_mode(mode::OFF);
        self.host.probe.close_doors();
        self.relay.stop().await;
    }
}

pub fn handle(capture: &Capture, event: &Event) {
    let Ok(mut held) = Held::open(capture, event.hold) else {
        return;
    };
    // Before all else, since until then anyone's SIGCONT lets it run on the bytes.
    let frozen = if event.hold.action == action::STOPPED {
        held.freeze()
    } else {
        Ok(())
    };
    let address = server_address(event);
    if capture.identifier.is_exempt(held.process.id()) {
        return capture
            .tables
            .exempt_running(event.hold.pid, event.hold.process_start);
    }
    let server = capture.identifier.server(held.process.id());
    let (reason, detail) = match frozen.and_then(|()| govern(capture, &mut held, address, &server))
    {
        Ok(None) => return,
        Ok(Some(miss)) => miss,
        Err(error) if is_gone(&error) && event.hold.action == action::STOPPED => return,
        Err(error) => (MissReason::SpliceFailed, error.to_string()),
    };
    // One request that looks like MCP is too little to end a web server for.
    let Http { relay, host } = &capture.http;
    let has_answered = |listener: Listener| relay.listeners().has_answered_in_mcp(listener.id);
    let killed = capture.settings.on_failure == OnFailure::Kill
        && matches!(
            reason,
            MissReason::SpliceFailed | MissReason::Traced | MissReason::OverLimit
        )
        && event.hold.action != action::UNTRACKED
        && (is_known_server(&server.name)
            || host.probe.listener_at(address).is_some_and(has_answered));
    if killed {
        held.process.signal(Signal::KILL);
    }
    drop(held);
    capture.judges.missed(Miss {
        reason,
        transport: Transport::Http,
        server: Some(server.name),
        server_process: server.process,
        caller: if reason == MissReason::Stranger {
            Caller::default()
        } else {
            accounts::user(event.hold.uid)
        },
        killed,
        detail: format!("port {}: {detail}", address.port()),
    });
}

/// A client in the scope has called a server that we may not touch.
pub fn report_outbound(capture: &Capture, event: &Event) {
    let address = server_address(event);
    let client = Stat::again(id_from_kernel(event.hold.pid, event.hold.process_start));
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
            Ok(client) => accounts::process_of(&client, event.hold.uid),
            Err(_) => accounts::user(event.hold.uid),
        },
        killed: false,
        detail: format!("its calls leave the scope unjudged; {cure}"),
    });
}

fn server_address(event: &Event) -> SocketAddr {
    SocketAddr::from(Plain::<Endpoint>::from_bytes(event.bytes()).unwrap_or_default())
}

/// Returns what was missed.
fn govern(
    capture: &Capture,
    held: &mut Held<'_>,
    address: SocketAddr,
    server: &Server,
) -> io::Result<Option<(MissReason, String)>> {
    let missed = |reason, detail: &str| Ok(Some((reason, detail.to_owned())));
    match held.hold.action {
        action::OTHER_NAMESPACE => {
            return missed(
                MissReason::OtherNamespace,
                "it listens in another network namespace",
            );
        }
        action::STRANGER => {
            return missed(
                MissReason::Stranger,
                "another user or host calls it; name the port in [http] ports to govern it",
            );
        }
        action::UNTRACKED => {
            return missed(
                MissReason::SpliceFailed,
                "its listener is closed, bound to a device, or was made outside the scope",
            );
        }
        _ => {}
    }
    let Http { relay, host } = &capture.http;
    let Some(listener) = host.probe.listener_at(address).map(|listener| listener.id) else {
        return missed(MissReason::Escaped, "it has stopped listening");
    };
    if !relay.listeners().knows(listener) && !host.may_relay(listener, address, server)? {
        return Ok(None);
    }
    relay
        .open()
        .map_err(|error| io::Error::other(format!("{error:#}")))?;
    relay
        .listeners()
        .introduce(listener, address, server.clone());

    // With no way to hold it, steering is all that can govern it.
    let steer = || relay.listeners().steer_on_trial(listener);
    if held.hold.action != action::STOPPED {
        steer();
    }
    if let Some((reason, detail)) = stdio::obstacle(held.hold.action) {
        return missed(
            reason,
            &format!("{detail}; its new connections are governed"),
        );
    }
    if take::connection(capture, held).inspect_err(|_| steer())? {
        return Ok(None);
    }
    missed(
        MissReason::Escaped,
        "it ran on with a request that was not judged; its later requests are",
    )
}
