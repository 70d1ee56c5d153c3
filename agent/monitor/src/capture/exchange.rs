//! The monitor's side of the exchange with the gate about one hold.

use std::io::ErrorKind;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mcpfence_link::hold::HoldAsk;
use mcpfence_link::ipc::{self, MAX_MESSAGE_BYTES};
use mcpfence_link::message::{LEASE, Notice};
use serde::Serialize;

use crate::shared::Shared;

const TICK: Duration = Duration::from_millis(100);
/// A gate that beats and never answers cannot hold a process for longer than this.
const MAX_TICKS: u32 = 900;
const MAX_ASKS: u32 = 256;
/// The bytes may be what kills the gate, and each death closes the sessions that are busy.
const MAX_ATTEMPTS: u32 = 3;

/// Why the gate did not see a hold through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum NoVerdict {
    #[error("the gate died while it examined this process")]
    Died,
    #[error("the gate did not answer in time")]
    Silent,
}

pub(super) struct Exchange<'a> {
    shared: &'a Shared,
    socket: UnixStream,
    ticks: u32,
    asks: u32,
}

impl<'a> Exchange<'a> {
    /// Tells the gate of a hold and lets `serve` answer it. If the gate dies, the next is told.
    pub fn run<T>(
        shared: &'a Shared,
        notice: &Notice,
        mut serve: impl FnMut(&mut Self) -> Result<T, NoVerdict>,
    ) -> Result<(T, Self), NoVerdict> {
        for _ in 0..MAX_ATTEMPTS {
            let mut exchange = Self::open(shared, notice).ok_or(NoVerdict::Silent)?;
            match serve(&mut exchange) {
                Err(NoVerdict::Died) => {}
                result => return Ok((result?, exchange)),
            }
        }
        Err(NoVerdict::Died)
    }

    fn open(shared: &'a Shared, notice: &Notice) -> Option<Self> {
        let (socket, theirs) = UnixStream::pair().ok()?;
        socket.set_read_timeout(Some(LEASE)).ok()?;
        socket.set_write_timeout(Some(LEASE)).ok()?;
        if !shared.notices.send(notice.clone(), vec![theirs.into()]) {
            return None;
        }
        Some(Self {
            shared,
            socket,
            ticks: 0,
            asks: 0,
        })
    }

    /// Waits for as long as the lease runs.
    pub fn next(&mut self) -> Result<HoldAsk, NoVerdict> {
        let mut ticks_after_lapse = 0;
        while !ipc::is_readable_within(&self.socket, TICK) {
            self.ticks += 1;
            // After a pause of the whole daemon, the gate's next beat is a moment away.
            ticks_after_lapse += u32::from(self.shared.tables.lease.has_lapsed());
            if ticks_after_lapse > 1 || self.ticks > MAX_TICKS || self.shared.notices.is_closed() {
                return Err(NoVerdict::Silent);
            }
        }
        self.asks += 1;
        match ipc::receive_bounded(&self.socket, MAX_MESSAGE_BYTES) {
            Ok(_) if self.asks > MAX_ASKS => Err(self.reject("too many asks about one hold")),
            Ok(ask) => Ok(ask),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(self.reject(&error.to_string()))
            }
            Err(error) => Err(broken(&error)),
        }
    }

    pub fn answer(&self, answer: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<(), NoVerdict> {
        ipc::send(&self.socket, answer, fds).map_err(|error| broken(&error))
    }

    pub fn reject_out_of_turn(&self) -> NoVerdict {
        self.reject("an ask out of turn")
    }

    fn reject(&self, what: &str) -> NoVerdict {
        self.shared.notices.reject_gate(what);
        NoVerdict::Died
    }
}

fn broken(error: &std::io::Error) -> NoVerdict {
    match error.kind() {
        ErrorKind::WouldBlock => NoVerdict::Silent,
        _ => NoVerdict::Died,
    }
}
