//! The gate's side of the wall: asks and reports to the monitor.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use mcpfence_core::identity::ProcessId;
use mcpfence_link::ipc::{self, MAX_MESSAGE_BYTES};
use mcpfence_link::message::{Ask, GateReport};
use mcpfence_link::process::ProcessKey;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::lent_thread;

const PATIENCE: Duration = Duration::from_secs(30);
/// Each socket has a thread in the monitor.
const KEPT_SOCKETS: usize = 1;
/// A dead mount costs the monitor a thread for each try, so a user with this many stuck gets no more.
const MAX_OVERDUE: usize = 8;

pub(crate) struct MonitorClient {
    main_socket: Mutex<UnixStream>,
    /// Only for asking for more sockets, which cannot hang.
    opener: Mutex<UnixStream>,
    idle: Mutex<Vec<UnixStream>>,
    /// The sockets whose answers are late, by user.
    overdue: Mutex<HashMap<Option<u32>, Vec<UnixStream>>>,
}

impl MonitorClient {
    pub fn new(main_socket: UnixStream, opener: UnixStream) -> Self {
        Self {
            main_socket: main_socket.into(),
            opener: opener.into(),
            idle: Mutex::default(),
            overdue: Mutex::default(),
        }
    }

    /// This fails only if the monitor has died, which ends us too.
    pub fn report(&self, report: &GateReport) {
        let _ = ipc::send(&self.main_socket.lock(), report, &[]);
    }

    /// With no answer, the result is what the monitor says of things that it does not know.
    pub fn ask<T: DeserializeOwned + Default>(&self, ask: &Ask) -> T {
        self.try_ask(ask).unwrap_or_else(|error| {
            tracing::warn!("the monitor did not answer: {error}");
            T::default()
        })
    }

    pub fn try_ask<T: DeserializeOwned>(&self, ask: &Ask) -> io::Result<T> {
        Ok(self.ask_for_socket(ask, PATIENCE)?.0)
    }

    pub fn ask_for_socket<T: DeserializeOwned>(
        &self,
        ask: &Ask,
        patience: Duration,
    ) -> io::Result<(T, Option<OwnedFd>)> {
        let socket = self.send(ask)?;
        if !lent_thread::wait_to_read(&socket, patience) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.receive(socket)
    }

    /// For what can hang on a user's mount. The error is `TimedOut` past the deadline.
    pub fn ask_by<T: DeserializeOwned>(
        &self,
        ask: &Ask,
        user: Option<u32>,
        deadline: Instant,
    ) -> io::Result<T> {
        let patience = deadline.saturating_duration_since(Instant::now());
        if patience.is_zero() || self.overdue_of(user) >= MAX_OVERDUE {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let socket = self.send(ask)?;
        if !lent_thread::wait_to_read(&socket, patience) {
            self.overdue.lock().entry(user).or_default().push(socket);
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok(self.receive(socket)?.0)
    }

    /// The same, for an ask whose answer is a result. The error is for a person.
    pub fn ask_about_server<T: DeserializeOwned>(
        &self,
        ask: &Ask,
        user: Option<u32>,
        deadline: Instant,
    ) -> Result<T, String> {
        let answer: io::Result<Option<_>> = self.ask_by(ask, user, deadline);
        answer
            .map_err(|it| it.to_string())?
            .ok_or("its process had ended")?
    }

    /// A key or a certificate that the settings name.
    pub fn read_file(&self, path: &Path) -> anyhow::Result<Vec<u8>> {
        let read: Result<Vec<u8>, String> = self.try_ask(&Ask::SettingsFile(path.to_owned()))?;
        read.map_err(|why| anyhow!(why))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// Lets the monitor's idle threads end.
    pub fn close_idle_sockets(&self) {
        self.idle.lock().truncate(KEPT_SOCKETS);
        self.overdue
            .lock()
            .retain(|_, sockets| still_overdue(sockets) > 0);
    }

    fn overdue_of(&self, user: Option<u32>) -> usize {
        self.overdue.lock().get_mut(&user).map_or(0, still_overdue)
    }

    fn send(&self, ask: &Ask) -> io::Result<UnixStream> {
        let message = ipc::encode(ask)?;
        // A path from the wire can be of any length, and the monitor would take it for an attack.
        if message.len() > MAX_MESSAGE_BYTES {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let idle = self.idle.lock().pop();
        let socket = match idle {
            Some(socket) => socket,
            None => self.open_socket()?,
        };
        ipc::send_bytes(&socket, &message, &[])?;
        Ok(socket)
    }

    fn receive<T: DeserializeOwned>(&self, socket: UnixStream) -> io::Result<(T, Option<OwnedFd>)> {
        let (answer, mut fds) = ipc::receive(&socket)?;
        self.idle.lock().push(socket);
        Ok((answer, fds.pop()))
    }

    fn open_socket(&self) -> io::Result<UnixStream> {
        let opener = self.opener.lock();
        ipc::send(&opener, &Ask::OpenSocket, &[])?;
        let ((), mut fds) = ipc::receive(&opener)?;
        Ok(fds.pop().ok_or(io::ErrorKind::QuotaExceeded)?.into())
    }
}

/// Closes those whose answer has come after all, and counts the others.
fn still_overdue(sockets: &mut Vec<UnixStream>) -> usize {
    sockets.retain(|socket| !ipc::is_readable_within(socket, Duration::ZERO));
    sockets.len()
}

pub(crate) fn key_of(process: ProcessId) -> ProcessKey {
    ProcessKey {
        pid: process.pid,
        start: process.start,
    }
}

pub(crate) fn id_of(process: ProcessKey) -> ProcessId {
    ProcessId {
        pid: process.pid,
        start: process.start,
    }
}

/// Needs no right to the process, so it also works for one that an earlier daemon saw. It is false
/// when in doubt, as when another process has the pid by now.
pub(crate) fn has_ended(process: ProcessId) -> bool {
    let Some(pid) = rustix::process::Pid::from_raw(process.pid.try_into().unwrap_or(0)) else {
        return true;
    };
    match rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()) {
        Ok(pidfd) => ipc::is_readable_within(&pidfd, Duration::ZERO),
        Err(error) => error == rustix::io::Errno::SRCH,
    }
}

#[cfg(test)]
impl MonitorClient {
    /// Each ask gets the encoded answer that `answer` gives.
    pub fn fake(answer: impl Fn(Ask) -> Vec<u8> + Clone + Send + 'static) -> std::sync::Arc<Self> {
        fn serve(socket: UnixStream, answer: impl Fn(Ask) -> Vec<u8> + Clone + Send + 'static) {
            use std::os::fd::AsFd;
            std::thread::spawn(move || {
                while let Ok((ask, _)) = ipc::receive(&socket) {
                    if let Ask::OpenSocket = ask {
                        let (ours, theirs) = UnixStream::pair().unwrap();
                        serve(ours, answer.clone());
                        let _ = ipc::send(&socket, &(), &[theirs.as_fd()]);
                    } else {
                        let _ = ipc::send_bytes(&socket, &answer(ask), &[]);
                    }
                }
            });
        }
        let (opener, served) = UnixStream::pair().unwrap();
        serve(served, answer);
        Self::new(UnixStream::pair().unwrap().0, opener).into()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_user_whose_paths_hang_is_cut_off_and_others_are_not() {
        let dead_mount = Arc::new(Mutex::new(()));
        let mount = dead_mount.clone();
        let monitor = MonitorClient::fake(move |ask| {
            if matches!(ask, Ask::Resolve(..)) {
                drop(mount.lock());
            }
            ipc::encode(&true).unwrap()
        });
        let hanging = Ask::Resolve(ProcessKey::default(), String::new());
        let within = |millis| Instant::now() + Duration::from_millis(millis);
        let stuck = dead_mount.lock();
        while monitor.overdue_of(Some(1)) < MAX_OVERDUE {
            assert!(
                monitor
                    .ask_by::<bool>(&hanging, Some(1), within(5))
                    .is_err()
            );
        }
        assert!(
            monitor
                .ask_by::<bool>(&Ask::Status, Some(1), within(60_000))
                .is_err()
        );
        assert!(
            monitor
                .ask_by::<bool>(&Ask::Status, Some(2), within(60_000))
                .unwrap()
        );

        drop(stuck);
        let give_up = within(60_000);
        while monitor
            .ask_by::<bool>(&Ask::Status, Some(1), give_up)
            .is_err()
        {
            assert!(Instant::now() < give_up, "the user never recovered");
            std::thread::yield_now();
        }
    }
}
