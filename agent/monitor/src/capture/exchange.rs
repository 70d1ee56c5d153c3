//! The monitor's side of the exchange with the gate about one hold.

use std::io::{self, ErrorKind, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use mcpfence_link::hold::HoldAsk;
use mcpfence_link::ipc::{self, MAX_MESSAGE_BYTES};
use mcpfence_link::message::{LEASE, Notice};
use serde::Serialize;

use crate::shared::MonitorShared;

const TICK: Duration = Duration::from_millis(100);
/// A gate that beats and never answers cannot hold a process for longer than this.
const PATIENCE: Duration = Duration::from_secs(90);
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

pub(super) struct HoldExchange<'a> {
    shared: &'a MonitorShared,
    socket: UnixStream,
    deadline: Instant,
    asks: u32,
}

impl<'a> HoldExchange<'a> {
    /// Tells the gate of a hold and lets `serve` answer it. If the gate dies, the next is told.
    pub fn run<T>(
        shared: &'a MonitorShared,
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

    fn open(shared: &'a MonitorShared, notice: &Notice) -> Option<Self> {
        let (socket, theirs) = UnixStream::pair().ok()?;
        socket.set_write_timeout(Some(LEASE)).ok()?;
        if !shared.notices.send(notice.clone(), vec![theirs.into()]) {
            return None;
        }
        Some(Self {
            shared,
            socket,
            deadline: Instant::now() + PATIENCE,
            asks: 0,
        })
    }

    /// Waits for as long as the lease runs.
    pub fn next(&mut self) -> Result<HoldAsk, NoVerdict> {
        let mut ticks_after_lapse = 0;
        while !ipc::is_readable_within(&self.socket, TICK) {
            // After a pause of the whole daemon, the gate's next beat is a moment away.
            ticks_after_lapse += u32::from(self.shared.tables.lease.has_lapsed());
            if ticks_after_lapse > 1
                || Instant::now() > self.deadline
                || self.shared.notices.is_closed()
            {
                return Err(NoVerdict::Silent);
            }
        }
        self.asks += 1;
        let message = UntilDeadline(&self.socket, self.deadline);
        match ipc::receive_bounded(message, MAX_MESSAGE_BYTES) {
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

/// A socket's own timeout starts again with each byte.
struct UntilDeadline<'a>(&'a UnixStream, Instant);

impl Read for UntilDeadline<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !ipc::is_readable_within(self.0, self.1.saturating_duration_since(Instant::now())) {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.0.read(buffer)
    }
}

fn broken(error: &io::Error) -> NoVerdict {
    match error.kind() {
        ErrorKind::WouldBlock => NoVerdict::Silent,
        _ => NoVerdict::Died,
    }
}
