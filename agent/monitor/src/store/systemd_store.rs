//! What the next daemon needs to resume a session: its descriptors in systemd's store, and a file
//! that describes it. The names of both are part of the handover format.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use mcpfence_link::channel::{Channel, Direction};
use mcpfence_link::session::Toward;

use crate::sys::systemd;

/// Four descriptors each must fit in the unit's `FileDescriptorStoreMax=`.
const STORED_SESSIONS: usize = 2400;

/// The source and the sink towards the server, and then those towards the client.
pub(crate) type Ends = [Option<Channel>; 4];

pub(super) struct SystemdStore {
    dir: PathBuf,
}

impl SystemdStore {
    /// `None` without systemd.
    pub fn open(runtime_dir: &Path) -> io::Result<Option<Self>> {
        if !systemd::is_service() {
            return Ok(None);
        }
        let dir = runtime_dir.join("sessions");
        fs::create_dir_all(&dir)?;
        Ok(Some(Self { dir }))
    }

    /// Keeps what the file holds.
    pub fn cells(&self) -> io::Result<File> {
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .create(true)
            .open(self.dir.join("cells"))
    }

    /// Each session that the last daemon left: its slot, its description and its descriptors.
    pub fn take_back(&self) -> io::Result<Vec<(usize, Vec<u8>, Ends)>> {
        let mut stored = systemd::take_stored()?;
        let mut sessions = Vec::new();
        for file in fs::read_dir(&self.dir)?.flatten() {
            let Some(slot) = file.file_name().to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            let fds = std::array::from_fn(|index| stored.remove(&name(slot, index)));
            sessions.push((
                slot,
                fs::read(file.path()).unwrap_or_default(),
                checked(fds),
            ));
        }
        for name in stored.keys() {
            systemd::unstore(name);
        }
        Ok(sessions)
    }

    pub fn file(&self, slot: usize) -> Option<PathBuf> {
        if slot < STORED_SESSIONS {
            Some(self.dir.join(slot.to_string()))
        } else {
            None
        }
    }

    /// Returns whether they are stored.
    pub fn add_ends(&self, slot: usize, ends: &Ends) -> bool {
        if slot >= STORED_SESSIONS {
            return false;
        }
        for (index, end) in ends.iter().enumerate() {
            if let Some(end) = end
                && let Err(error) = systemd::store(&name(slot, index), end.as_fd())
            {
                tracing::warn!("a session will not survive a crash: {error}");
                self.remove(slot);
                return false;
            }
        }
        true
    }

    pub fn write_description(&self, slot: usize, description: &[u8]) -> io::Result<()> {
        let file = self.dir.join(slot.to_string());
        let draft = file.with_extension("new");
        fs::write(&draft, description)?;
        fs::rename(draft, file)
    }

    pub fn ends_of(way: Toward) -> [usize; 2] {
        match way {
            Toward::Server => [0, 1],
            Toward::Client => [2, 3],
        }
    }

    pub fn remove_end(slot: usize, index: usize) {
        systemd::unstore(&name(slot, index));
    }

    pub fn remove(&self, slot: usize) {
        let _ = fs::remove_file(self.dir.join(slot.to_string()));
        for index in 0..4 {
            Self::remove_end(slot, index);
        }
    }

    pub fn remove_files(&self) {
        let _ = fs::remove_dir_all(&self.dir);
    }
}

/// Leaves out any descriptor that root may not use.
pub(super) fn checked(fds: [Option<OwnedFd>; 4]) -> Ends {
    let [from_client, to_server, from_server, to_client] = fds;
    [
        (from_client, Direction::Read),
        (to_server, Direction::Write),
        (from_server, Direction::Read),
        (to_client, Direction::Write),
    ]
    .map(|(fd, direction)| Channel::new(fd?, direction).ok())
}

/// All names share one environment variable, so they are short.
fn name(slot: usize, index: usize) -> String {
    format!("{slot:x}-{index}")
}
