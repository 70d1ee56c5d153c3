//! The gate's side of the exchange with the monitor about one hold.

use std::io;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mcpfence_core::histogram::Histogram;
use mcpfence_core::identity::MissReason;
use mcpfence_link::hold::{HoldAsk, HoldError, HoldErrorCause, HoldKind, Peeked, Release};
use mcpfence_link::ipc;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub(super) struct HoldSocket(pub UnixStream);

impl HoldSocket {
    pub fn ask<T: DeserializeOwned>(&self, ask: &HoldAsk) -> Result<(T, Vec<OwnedFd>), HoldError> {
        self.send(ask)?;
        self.answer()
    }

    /// The first half of [`Self::ask`], for a caller that has work to do meanwhile.
    pub fn send(&self, ask: &HoldAsk) -> Result<(), HoldError> {
        ipc::send(&self.0, ask, &[]).map_err(failure)
    }

    pub fn answer<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>), HoldError> {
        let (answer, fds): (Result<T, HoldError>, _) = ipc::receive(&self.0).map_err(failure)?;
        Ok((answer?, fds))
    }

    pub fn peek(&self) -> Peeked {
        self.exchange(&HoldAsk::Peek)
            .map(|(peeked, _)| peeked)
            .unwrap_or_default()
    }

    /// Returns false if the monitor has stopped waiting for us. It then records the miss itself.
    pub fn release(&self, release: Release, hold_time: &Mutex<Histogram>) -> bool {
        let answer = self.exchange::<Option<Duration>>(&HoldAsk::Release(release));
        if let Ok((Some(length), _)) = answer {
            hold_time.lock().observe(length);
        }
        answer.is_ok()
    }

    /// Has the monitor undo what it has begun, and tell us of the hold again.
    pub fn abandon(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    fn exchange<T: DeserializeOwned>(&self, ask: &HoldAsk) -> io::Result<(T, Vec<OwnedFd>)> {
        ipc::send(&self.0, ask, &[])?;
        ipc::receive(&self.0)
    }
}

pub(super) fn failure(error: io::Error) -> HoldError {
    HoldError {
        cause: HoldErrorCause::Other,
        detail: error.to_string(),
    }
}

/// Why the kernel programs did not hold the process.
pub(super) fn obstacle(kind: HoldKind) -> Option<(MissReason, &'static str)> {
    Some(match kind {
        HoldKind::Stopped | HoldKind::Running => return None,
        HoldKind::Traced => (MissReason::Traced, "a debugger or tracer owns it"),
        HoldKind::Privileged => (MissReason::Privileged, "it is setuid, or the host's init"),
        HoldKind::OverLimit => (MissReason::OverLimit, "its user is over holds_per_second"),
        HoldKind::OtherNamespace => (
            MissReason::OtherNamespace,
            "it listens in another network namespace",
        ),
        HoldKind::UnixSocket => (
            MissReason::Unreadable,
            "it serves MCP over HTTP on a Unix socket, which is not read; have it listen on a port",
        ),
        HoldKind::Stranger => (
            MissReason::Stranger,
            "another user or host calls it; name the port in [http] ports to govern it",
        ),
        HoldKind::Untracked => (
            MissReason::SpliceFailed,
            "its listener is closed, bound to a device, or was made outside the scope",
        ),
    })
}
