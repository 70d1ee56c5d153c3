//! Takes the monitor's notices. Whatever may wait gets a thread, so that it delays no other.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread::{Builder, Scope};

use mcpfence_core::record::{Event, GapRecord, Recorder};
use mcpfence_link::ipc;
use mcpfence_link::message::{Notice, Report, StopReason};
use mcpfence_link::thread::abort_on_panic;

use super::parts::{Gate, resume};
use crate::capture::{self, misses};
use crate::control::Peer;
use crate::relay::http::Start;
use crate::relay::stdio;

/// Returns once the monitor says to stop, and all earlier notices are dealt with.
pub(super) fn take(gate: &Gate, socket: &UnixStream) -> io::Result<StopReason> {
    std::thread::scope(|scope| {
        loop {
            match ipc::receive(socket)? {
                (Notice::Stop(reason), _) => return Ok(reason),
                (notice, fds) => dispatch(gate, scope, notice, fds),
            }
        }
    })
}

fn dispatch<'s>(gate: &'s Gate, scope: &'s Scope<'s, '_>, notice: Notice, mut fds: Vec<OwnedFd>) {
    let capture = &*gate.capture;
    match notice {
        Notice::HeldInput(held) => {
            if let Some(socket) = fds.pop() {
                spawn(scope, move || {
                    capture::stdio::handle(capture, &held, socket.into())
                });
            }
        }
        Notice::HeldRequest(held) => {
            if let Some(socket) = fds.pop() {
                spawn(scope, move || {
                    capture::http::handle(capture, &held, socket.into())
                });
            }
        }
        // An answer must be noted before the process's next hold is examined.
        Notice::Wrote { process, bytes } => misses::bystander_wrote(capture, process, &bytes),
        Notice::CalledOutside {
            client,
            uid,
            address,
        } => {
            spawn(scope, move || {
                misses::called_outside(capture, client.as_deref(), uid, address)
            });
        }
        Notice::Missed(number, miss) => spawn(scope, move || {
            misses::reported_by_monitor(capture, *miss);
            capture.monitor.report(&Report::Recorded(number));
        }),
        Notice::Connection(facts) => capture.http.adopt(facts, fds.pop(), Start::Steered),
        Notice::ControlConnection { uid, gids } => {
            if let Some(socket) = fds.pop() {
                // If the server has failed, it has said so.
                let _ = gate.control.send((Peer { uid, gids }, socket));
            }
        }
        Notice::Resumed(stored) => {
            spawn(scope, move || {
                resume(capture, stdio::recover(&capture.store, stored, fds))
            });
        }
        Notice::Stalled { since } => gate.trail.record_soon(Event::Gap(GapRecord {
            since: since.try_into().ok(),
            reason: "stalled".to_owned(),
            ..GapRecord::default()
        })),
        Notice::Reload => spawn(scope, move || {
            if let Err(error) = gate.engine.reload("SIGHUP") {
                tracing::error!("the last good policy stays in force: {error:#}");
            }
        }),
        Notice::Stop(_) => {}
    }
}

/// If a hold gets no thread, its socket closes, and the monitor tries again.
fn spawn<'s>(scope: &'s Scope<'s, '_>, work: impl FnOnce() + Send + 's) {
    let thread = Builder::new().name("hold".to_owned());
    if let Err(error) = thread.spawn_scoped(scope, || abort_on_panic(work)) {
        tracing::error!("cannot start a thread: {error}");
    }
}
