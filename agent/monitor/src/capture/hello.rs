//! The monitor's side of a held ClientHello: it takes the connection over, resets it or lets it
//! go, as the gate says.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use mcpfence_ebpf::hosted::{HOLD_FLAG, Opening};
use mcpfence_ebpf::types::Event;
use mcpfence_link::hold::{HeldHello, HoldAsk, HoldError, HoldErrorCause, Release};
use mcpfence_link::message::{MonitorMiss, MonitorMissCause, Notice};
use socket2::Socket;

use super::exchange::{HoldExchange, NoVerdict};
use super::freeze::Frozen;
use super::takeover::{TakenOver, take_over};
use crate::host::facts;
use crate::offers::Role;
use crate::probe::HostedProbe;
use crate::shared::MonitorShared;
use crate::sys::credentials::Credentials;
use crate::sys::process::{Process, key_from_kernel};
use crate::sys::procfs::{self, Status, Target};

/// A process that exits loses its descriptors a moment before their sockets close.
const CLOSE_PATIENCE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(10);

struct HelloHold<'a> {
    shared: &'a MonitorShared,
    probe: &'a HostedProbe,
    opening: Opening,
    process: Process,
    /// Our copy of the client's socket.
    socket: Socket,
    /// The gate has asked for the connection. It may do that once.
    is_asked_for: bool,
}

pub(super) fn handle(shared: &MonitorShared, event: &Event) {
    let Some(probe) = shared.hosted_probe() else {
        return;
    };
    let Some(opening) = probe.held(event.hold.args[0], event.hold.channel.inode()) else {
        return;
    };
    match find_socket(event) {
        Ok((process, socket)) => HelloHold {
            shared,
            probe,
            opening,
            process,
            socket,
            is_asked_for: false,
        }
        .run(),
        Err(error) => let_go_unless_closed(shared, probe, &opening, &error),
    }
}

/// The hello stays held, and is reported again.
pub(super) fn put_off(shared: &MonitorShared, event: &Event) {
    if let Some(probe) = shared.hosted_probe() {
        probe.put_off(event.hold.args[0], event.hold.channel.inode());
    }
}

fn find_socket(event: &Event) -> io::Result<(Process, Socket)> {
    let hold = &event.hold;
    let process = Process::open(key_from_kernel(hold.pid, hold.process_start))?;
    for (fd, target) in procfs::descriptors(hold.pid)? {
        if target == Target::Channel(hold.channel) {
            // The number may have gone to another file since.
            let copy = process.copy_descriptor(fd)?;
            let stat = rustix::fs::fstat(&copy)?;
            let is_socket = rustix::fs::FileType::from_raw_mode(stat.st_mode).is_socket();
            if is_socket && stat.st_ino == hold.channel.inode() {
                return Ok((process, copy.into()));
            }
        }
    }
    Err(io::Error::other(
        "the process that opened it has it no more",
    ))
}

/// It stays held if its host is denied, or if nothing may run ungoverned.
fn let_go_unless_closed(
    shared: &MonitorShared,
    probe: &HostedProbe,
    opening: &Opening,
    error: &io::Error,
) {
    let contact = &opening.contact;
    let began = Instant::now();
    while began.elapsed() < CLOSE_PATIENCE {
        if probe.held(contact.socket, contact.inode).is_none() {
            return;
        }
        std::thread::sleep(TICK);
    }
    let settings = &shared.settings;
    let host = host(shared, opening);
    let is_refused = settings.fails_closed
        || settings.kills_on_failure
        || settings.denied_hosts.iter().any(|it| it == host);
    if !is_refused {
        probe.release(contact);
    }
    report_miss(shared, opening, &error.to_string(), is_refused);
}

fn host<'a>(shared: &'a MonitorShared, opening: &Opening) -> &'a str {
    let index = opening.contact.host & !HOLD_FLAG;
    let hosts = &shared.settings.known_hosts;
    hosts.get(index as usize).map_or("", String::as_str)
}

fn report_miss(shared: &MonitorShared, opening: &Opening, why: &str, is_refused: bool) {
    let fate = if is_refused { "refused" } else { "not taken" };
    shared.notices.missed(MonitorMiss {
        cause: MonitorMissCause::SpliceFailed,
        is_http: true,
        process: None,
        invocation: None,
        uid: Some(opening.contact.client.uid),
        killed: false,
        detail: format!(
            "a connection to {} was {fate}: {why}",
            host(shared, opening)
        ),
    });
}

impl HelloHold<'_> {
    fn run(mut self) {
        let shared = self.shared;
        let contact = self.opening.contact;
        let notice = Notice::HeldHello(Box::new(HeldHello {
            client: facts::offer(shared, &self.process.stat, Role::Client),
            uid: contact.client.uid,
            host: host(shared, &self.opening).to_owned(),
            random: self.opening.reader.random.to_be_bytes(),
            is_watched: shared.tables.watched(contact.client.pid).is_some(),
        }));
        match HoldExchange::run(shared, &notice, |exchange| self.answer_asks(exchange)) {
            Ok((release, exchange)) => {
                match release {
                    Release::Reset => self.reset(),
                    _ => self.release(),
                }
                let _ = exchange.answer(&None::<Duration>, &[]);
            }
            // Its packets leave until the lease is renewed, and the next one is then held.
            Err(_) if shared.tables.lease.remaining().is_zero() => {
                self.probe.put_off(contact.socket, contact.inode);
            }
            Err(why) => {
                self.reset();
                report_miss(shared, &self.opening, &why.to_string(), true);
            }
        }
    }

    fn answer_asks(&mut self, exchange: &mut HoldExchange<'_>) -> Result<Release, NoVerdict> {
        let mut is_first = true;
        loop {
            let ask = match exchange.next() {
                // The connection has gone with the gate, and the client sees it closed.
                Err(_) if self.is_asked_for && !self.is_held() => return Ok(Release::Undecided),
                ask => ask?,
            };
            match ask {
                HoldAsk::TakeOver if is_first => {
                    self.is_asked_for = true;
                    match self.take() {
                        Ok(taken) => {
                            let fds = taken.sockets.each_ref().map(AsFd::as_fd);
                            // If the gate has died, the next ask shows that.
                            let _ = exchange.answer(&Ok::<_, HoldError>(taken.addresses), &fds);
                        }
                        Err(error) => exchange.answer(&Err::<(), _>(error), &[])?,
                    }
                }
                HoldAsk::Release(release) => return Ok(release),
                _ => return Err(exchange.reject_out_of_turn()),
            }
            is_first = false;
        }
    }

    fn is_held(&self) -> bool {
        let contact = &self.opening.contact;
        self.probe.held(contact.socket, contact.inode).is_some()
    }

    fn take(&self) -> Result<TakenOver, HoldError> {
        if self.opening.has_escaped != 0 {
            return Err(escaped());
        }
        let pid = self.process.pid();
        let status = Status::of(pid).map_err(|error| self.explain(&error))?;
        if pid == 1 || status.is_setid {
            return Err(error(
                HoldErrorCause::Other,
                "it is setuid, or the host's init",
            ));
        }
        if status.tracer != 0 {
            return Err(error(
                HoldErrorCause::Traced,
                "a debugger or tracer owns the client",
            ));
        }
        match self.take_while_paused() {
            Ok(Some(taken)) => Ok(taken),
            Ok(None) => Err(self.why_hello_left()),
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// Looks at the table again, since the lease may have lapsed during this hold.
    fn why_hello_left(&self) -> HoldError {
        let contact = &self.opening.contact;
        match self.probe.held(contact.socket, contact.inode) {
            None => error(HoldErrorCause::Ended, "it has closed"),
            Some(opening) if opening.has_escaped != 0 => escaped(),
            Some(_) => error(
                HoldErrorCause::Other,
                "part of its hello had left before the host's name, or went with TCP Fast Open",
            ),
        }
    }

    /// A client that looked at its socket meanwhile would find it unconnected.
    fn take_while_paused(&self) -> io::Result<Option<TakenOver>> {
        let user = Credentials::of(self.process.pid())?;
        let paused = Frozen::new(&self.process, self.process.pid())?;
        paused.restart_socket_calls();
        take_over(&self.socket, self.opening.contact.hello_start, &user)
    }

    fn explain(&self, failure: &io::Error) -> HoldError {
        let has_ended = failure.kind() == io::ErrorKind::NotConnected
            || self.process.dies_within(Duration::ZERO);
        let cause = if has_ended {
            HoldErrorCause::Ended
        } else if failure.kind() == io::ErrorKind::ConnectionAborted {
            HoldErrorCause::Broken
        } else {
            HoldErrorCause::Other
        };
        error(cause, &failure.to_string())
    }

    fn release(&self) {
        if !self.is_held() {
            return;
        }
        self.probe.release(&self.opening.contact);
        // Setting this option sends what waits, which TCP's own timer would do only after 200 ms.
        if let Ok(own) = self.socket.tcp_nodelay() {
            let _ = self.socket.set_tcp_nodelay(true);
            let _ = self.socket.set_tcp_nodelay(own);
        }
    }

    /// Both ends see a reset. The socket leaves the kernel's table as it closes.
    fn reset(&self) {
        if self.is_held() && rustix::net::connect_unspec(&self.socket).is_err() {
            let _ = self.socket.shutdown(std::net::Shutdown::Both);
        }
    }
}

fn escaped() -> HoldError {
    let detail = "it was opened while the daemon was away, or before its host was listed";
    error(HoldErrorCause::Escaped, detail)
}

fn error(cause: HoldErrorCause, detail: &str) -> HoldError {
    HoldError {
        cause,
        detail: detail.to_owned(),
    }
}
