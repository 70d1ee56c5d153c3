//! Takes the monitor's notices. Whatever may wait gets a thread, so that it delays no other.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use mcpfence_core::record::{Event, GapRecord, Recorder};
use mcpfence_link::ipc;
use mcpfence_link::message::{GateReport, Notice, StopReason};
use mcpfence_link::thread::JobThreads;

use super::parts::{Gate, resume};
use crate::capture::{self, misses};
use crate::control::Peer;
use crate::relay::http::Start;
use crate::relay::stdio;

/// A hold can hang on a dead mount or a directory service, and the sessions must still be saved.
const STOP_PATIENCE: Duration = Duration::from_secs(2);

/// Returns once the monitor says to stop, and the earlier notices are dealt with.
pub(super) fn take(gate: &Arc<Gate>, socket: &UnixStream) -> io::Result<StopReason> {
    // Each thread has a sender, so the channel closes when the last has ended.
    let (running, ended) = mpsc::channel::<()>();
    let mut threads = JobThreads::new("hold");
    loop {
        match ipc::receive(socket)? {
            (Notice::Stop(reason), _) => {
                drop(running);
                let _ = ended.recv_timeout(STOP_PATIENCE);
                return Ok(reason);
            }
            (notice, fds) if may_wait(&notice) => {
                let gate = gate.clone();
                let running = running.clone();
                let started = threads.run(move || {
                    handle(&gate, notice, fds);
                    drop(running);
                });
                // A hold's socket then closes, and the monitor tries again.
                if let Err(error) = started {
                    tracing::error!("cannot start a thread: {error}");
                }
            }
            (notice, fds) => handle(gate, notice, fds),
        }
    }
}

/// The others are handled in order. A bystander's answer must be noted before its next hold, and a
/// command's call to the outside before `run` asks for the trail.
fn may_wait(notice: &Notice) -> bool {
    matches!(
        notice,
        Notice::HeldInput(_)
            | Notice::HeldRequest(_)
            | Notice::HeldHello(_)
            | Notice::Missed(..)
            | Notice::Contacted { .. }
            | Notice::Resumed(_)
            | Notice::Reload
    )
}

fn handle(gate: &Gate, notice: Notice, mut fds: Vec<OwnedFd>) {
    let capture = &*gate.capture;
    match notice {
        Notice::HeldInput(held) => {
            if let Some(socket) = fds.pop() {
                capture::stdio::handle(capture, &held, socket.into());
            }
        }
        Notice::HeldRequest(held) => {
            if let Some(socket) = fds.pop() {
                capture::http::handle(capture, &held, socket.into());
            }
        }
        Notice::HeldHello(held) => {
            if let Some(socket) = fds.pop() {
                capture::hello::handle(capture, &gate.hosted, &held, socket.into());
            }
        }
        Notice::Wrote { process, bytes } => misses::bystander_wrote(capture, process, &bytes),
        Notice::CalledOutside {
            client,
            uid,
            address,
        } => {
            misses::called_outside(capture, client.as_deref(), uid, address);
        }
        Notice::Missed(number, miss) => {
            misses::reported_by_monitor(capture, *miss);
            capture.monitor.report(&GateReport::Recorded(number));
        }
        Notice::Contacted { client, host } => {
            let caller = capture.identifier.caller(&client);
            gate.engine.contacted(&host, &caller);
        }
        Notice::Connection(facts) => capture.http.adopt(facts, fds.pop(), Start::Steered),
        Notice::ControlConnection { uid, gids } => {
            if let Some(socket) = fds.pop() {
                // If the server has failed, it has said so.
                let _ = gate.control.send((Peer { uid, gids }, socket));
            }
        }
        Notice::Resumed(stored) => resume(capture, stdio::recover(&capture.store, stored, fds)),
        Notice::Stalled { since } => gate.trail.record_soon(Event::Gap(GapRecord {
            since: since.try_into().ok(),
            reason: "stalled".to_owned(),
            ..GapRecord::default()
        })),
        Notice::Reload => {
            if let Err(error) = gate.engine.reload("SIGHUP") {
                tracing::error!("the last good policy stays in force: {error:#}");
            }
        }
        Notice::Stop(_) => {}
    }
}
