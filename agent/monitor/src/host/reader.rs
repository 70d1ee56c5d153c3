//! A copy of ourselves that reads a user's files with that user's rights, and answers once.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use mcpfence_link::homes::MAX_FINDINGS_BYTES;
use mcpfence_link::ipc;
use mcpfence_link::thread::spawn_vital;
use serde::Serialize;

use crate::sys::launch;

/// For one message to pass, once it has begun.
const MESSAGE_PATIENCE: Duration = Duration::from_secs(5);

/// It is killed when this is dropped.
pub(super) struct Reader {
    child: Option<Child>,
    socket: UnixStream,
}

impl Reader {
    pub fn start(
        subcommand: &str,
        order: &impl Serialize,
        enclosed: &[BorrowedFd<'_>],
    ) -> io::Result<Self> {
        let mut command = Command::new(launch::own_program());
        command.arg0("mcpfence").arg(subcommand);
        command.env_clear().stderr(Stdio::null());
        let (child, socket) = launch::companion(command)?;
        let reader = Self {
            child: Some(child),
            socket,
        };
        reader.socket.set_write_timeout(Some(MESSAGE_PATIENCE))?;
        ipc::send(&reader.socket, order, enclosed)?;
        Ok(reader)
    }

    pub fn findings(self, deadline: Instant) -> io::Result<Vec<u8>> {
        let patience = deadline.saturating_duration_since(Instant::now());
        if !ipc::is_readable_within(&self.socket, patience) {
            return Err(io::Error::other("it took too long"));
        }
        self.socket.set_read_timeout(Some(MESSAGE_PATIENCE))?;
        match ipc::receive_bounded(&self.socket, MAX_FINDINGS_BYTES) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(io::Error::other("its reader failed"))
            }
            result => result,
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            // On a dead mount even a killed process can take long to end.
            let _ = spawn_vital("reaper", move || child.wait());
        }
    }
}
