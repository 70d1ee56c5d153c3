//! The file system as a server sees it, through the monitor. Any of it can hang on a dead mount.

use std::cell::Cell;
use std::io;
use std::time::Instant;

use mcpfence_core::identity::ProcessId;
use mcpfence_core::policy::Mount;
use mcpfence_link::container::MountFacts;
use mcpfence_link::message::Ask;
use mcpfence_link::process::{ProcessFacts, ProcessKey, ProgramFacts};
use serde::de::DeserializeOwned;

use crate::monitor::{MonitorClient, key_of};

pub trait Files {
    /// Where an absolute path leads, also if the file is yet to be made.
    fn resolve(&self, path: &str) -> Option<String>;
    /// Whether an absolute path exists. A link at its end is not followed.
    fn has(&self, path: &str) -> bool;
}

pub(crate) struct ServerFiles<'a> {
    pub monitor: &'a MonitorClient,
    pub server: ProcessKey,
    pub user: Option<u32>,
    pub deadline: Instant,
    /// Some ask has had no answer, so whatever was built on the answers is wrong.
    pub is_late: Cell<bool>,
}

impl ServerFiles<'_> {
    pub fn program(&self) -> Option<ProgramFacts> {
        self.ask::<ProcessFacts>(&Ask::Describe(self.server))?
            .program
    }

    /// The same, as another process sees it.
    pub fn with<T>(&self, process: ProcessId, look: impl FnOnce(&Self) -> T) -> T {
        let other = Self {
            server: key_of(process),
            is_late: self.is_late.clone(),
            ..*self
        };
        let seen = look(&other);
        self.is_late.set(other.is_late.get());
        seen
    }

    pub fn mounts(&self) -> Option<Vec<Mount>> {
        let mounts: Vec<MountFacts> = self.ask(&Ask::Mounts(self.server))?;
        let mounts = mounts.into_iter();
        Some(Vec::from_iter(mounts.map(
            |MountFacts { inside, outside }| Mount { inside, outside },
        )))
    }

    pub fn directory_of(&self, process: ProcessId) -> Option<String> {
        self.ask(&Ask::Directory(key_of(process)))
    }

    pub fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> Option<T> {
        if self.is_late.get() {
            return None;
        }
        match self.monitor.ask_by(ask, self.user, self.deadline) {
            Ok(answer) => answer,
            // A path that is too long to ask about leads nowhere.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => None,
            Err(_) => {
                self.is_late.set(true);
                None
            }
        }
    }
}

impl Files for ServerFiles<'_> {
    fn resolve(&self, path: &str) -> Option<String> {
        self.ask(&Ask::Resolve(self.server, path.to_owned()))
    }

    fn has(&self, path: &str) -> bool {
        self.ask(&Ask::Exists(self.server, path.to_owned())) == Some(true)
    }
}
