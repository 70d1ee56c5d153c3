//! A server has read an MCP request from a connection that did not pass the gate.

use std::os::fd::AsFd;

use mcpfence_ebpf::http::Endpoint;
use mcpfence_ebpf::types::Event;
use mcpfence_link::hold::{HeldRequest, HoldAsk, HoldError, HoldErrorCause, HoldKind, Release};
use mcpfence_link::http::ListenerId;
use mcpfence_link::message::Notice;

use super::exchange::{HoldExchange, NoVerdict};
use super::held::Held;
use super::take;
use crate::host::facts;
use crate::offers::Role;
use crate::shared::MonitorShared;
use crate::sys::process::key_from_kernel;
use crate::sys::procfs::Stat;
use crate::sys::{Plain, network};

struct HttpHold<'a> {
    shared: &'a MonitorShared,
    held: Held<'a>,
    endpoint: Endpoint,
    /// `None` unless the kernel programs found that it can be steered.
    listener: Option<ListenerId>,
    frozen: Result<(), HoldError>,
    is_open: bool,
    is_taken: bool,
}

pub(super) fn handle(shared: &MonitorShared, event: &Event) {
    let Ok(mut held) = Held::open(shared, event.hold) else {
        return;
    };
    // Before all else, since until then anyone's SIGCONT lets it run on the bytes.
    let frozen = match held.kind() {
        HoldKind::Stopped => held.freeze().map_err(|error| held.explain(&error)),
        _ => Ok(()),
    };
    let endpoint = endpoint_in(event);
    let listener = match held.kind() {
        HoldKind::Stranger
        | HoldKind::OtherNamespace
        | HoldKind::Untracked
        | HoldKind::UnixSocket => None,
        _ => shared.http.listener_at(endpoint),
    };
    let notice = Notice::HeldRequest(Box::new(HeldRequest {
        process: facts::offer(shared, &held.process.stat, Role::Server),
        uid: event.hold.uid,
        kind: held.kind(),
        address: endpoint.into(),
        listener,
    }));
    let mut hold = HttpHold {
        shared,
        held,
        endpoint,
        listener,
        frozen,
        is_open: false,
        is_taken: false,
    };
    match HoldExchange::run(shared, &notice, |exchange| hold.serve(exchange)) {
        Ok((release, exchange)) => {
            match release {
                Release::Exempt => shared
                    .tables
                    .exempt_running(event.hold.pid, event.hold.process_start),
                Release::Kill { .. } => hold.held.kill_for_gate(),
                _ => {}
            }
            // A gate that has died needs no answer.
            let _ = exchange.answer(&hold.held.release(), &[]);
        }
        Err(why) => hold.held.give_up(why),
    }
}

/// A client in the scope has called a server that we may not touch.
pub(super) fn report_outbound(shared: &MonitorShared, event: &Event) {
    let client = Stat::again(key_from_kernel(event.hold.pid, event.hold.process_start));
    let notice = Notice::CalledOutside {
        client: client.ok().map(|it| Box::new(facts::identity(&it))),
        uid: event.hold.uid,
        address: endpoint_in(event).into(),
    };
    shared.notices.send(notice, Vec::new());
}

impl HttpHold<'_> {
    fn serve(&mut self, exchange: &mut HoldExchange<'_>) -> Result<Release, NoVerdict> {
        match self.answer_asks(exchange) {
            // The connection has gone with the gate, and the server has seen none of it.
            Err(_) if self.is_taken => Ok(Release::Undecided),
            result => result,
        }
    }

    fn answer_asks(&mut self, exchange: &mut HoldExchange<'_>) -> Result<Release, NoVerdict> {
        loop {
            match (exchange.next()?, self.listener) {
                (HoldAsk::OpenListener, Some(listener)) => {
                    let opened = self.open_listener(listener);
                    self.is_open = matches!(opened, Ok(true));
                    exchange.answer(&opened, &[])?;
                }
                (HoldAsk::TakeConnection, _)
                    if self.is_open && !self.is_taken && self.held.may_be_traced() =>
                {
                    match take::connection(self.shared, &mut self.held) {
                        Ok((taken, sockets)) => {
                            self.is_taken = true;
                            let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
                            exchange.answer(&Ok::<_, HoldError>(taken), &sockets)?;
                        }
                        Err(error) => {
                            exchange.answer(&Err::<(), _>(self.held.explain(&error)), &[])?
                        }
                    }
                }
                (HoldAsk::Release(release), _) => return Ok(release),
                _ => return Err(exchange.reject_out_of_turn()),
            }
        }
    }

    fn open_listener(&self, listener: ListenerId) -> Result<bool, HoldError> {
        self.frozen.clone()?;
        let http = &self.shared.http;
        let offered = http.offer_listener(listener, self.endpoint, self.held.process.id());
        if !offered.map_err(|error| self.held.explain(&error))? {
            return Ok(false);
        }
        http.open(self.endpoint)
            .map(|()| true)
            .map_err(|error| HoldError {
                cause: HoldErrorCause::Other,
                detail: format!("{error:#}"),
            })
    }
}

/// The server's.
fn endpoint_in(event: &Event) -> Endpoint {
    let endpoint = Plain::<Endpoint>::from_bytes(&event.window).unwrap_or_default();
    // The programs of an earlier version, whose holds we take over, gave no namespace.
    if event.bytes().len() < size_of::<Endpoint>() {
        return endpoint.within(network::own().unwrap_or(0));
    }
    endpoint
}
