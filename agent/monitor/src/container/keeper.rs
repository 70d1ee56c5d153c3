//! The process that an engine leaves beside a container, to hold its standard streams.

use mcpfence_link::process::ProcessKey;
use serde::de::DeserializeOwned;

use super::cgroup::is_id;
use crate::host::paths;
use crate::sys::procfs::{self, Stat};

/// A shell in an editor in a container has many.
const MAX_ANCESTORS: usize = 64;
/// Podman keeps all containers in one file.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// Runtimes that run a container's programs on this kernel, unlike gVisor or Kata.
const NATIVE_RUNTIMES: [&str; 6] = [
    "runc",
    "crun",
    "youki",
    "nvidia",
    "sysbox-runc",
    "io.containerd.runc.v2",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KeeperKind {
    /// containerd's: one for a container and all of its `exec`s.
    Shim,
    /// Podman's: one for a container, and another for each `exec`.
    Conmon,
}

pub(super) struct Keeper {
    pub kind: KeeperKind,
    pub process: ProcessKey,
    command_line: Vec<String>,
}

impl Keeper {
    pub fn new(process: &Stat) -> Option<Self> {
        let kind = match process.name.as_str() {
            "containerd-shim" => KeeperKind::Shim,
            "conmon" => KeeperKind::Conmon,
            _ => return None,
        };
        Some(Self {
            kind,
            process: process.id,
            command_line: procfs::invocation(process.id.pid).command_line,
        })
    }

    /// The nearest one above a process, and its child on the way there.
    pub fn above(process: &Stat, is_in_scope: impl Fn(u32) -> bool) -> Option<(Self, Stat)> {
        let mut child = process.clone();
        for _ in 0..MAX_ANCESTORS {
            if !is_in_scope(child.parent) {
                break;
            }
            let parent = Stat::of(child.parent).ok()?;
            if let Some(keeper) = Self::new(&parent) {
                return Some((keeper, child));
            }
            child = parent;
        }
        None
    }

    pub fn container_id(&self) -> Option<&str> {
        let option = match self.kind {
            KeeperKind::Shim => "-id",
            KeeperKind::Conmon => "-c",
        };
        self.option(option).filter(|id| is_id(id))
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        let mut words = self.own_words().skip_while(|word| *word != name);
        words.nth(1)
    }

    pub fn has_switch(&self, name: &str) -> bool {
        self.own_words().any(|word| word == name)
    }

    /// The rest of conmon's command line is Podman's, for cleaning up.
    fn own_words(&self) -> impl Iterator<Item = &str> {
        let words = self.command_line.iter().map(String::as_str);
        words.take_while(|word| *word != "--exit-command")
    }
}

/// `runtime` is a name or a path.
pub(super) fn is_native(runtime: &str) -> bool {
    NATIVE_RUNTIMES.contains(&runtime.rsplit('/').next().unwrap_or(runtime))
}

/// One of an engine's files, read with the rights of one of its processes: a user may have chosen
/// the path.
pub(super) fn read_json<T: DeserializeOwned>(process: ProcessKey, path: &str) -> Option<T> {
    let bytes = paths::as_process(process, |root| root.read(path, MAX_FILE_BYTES))?;
    serde_json::from_slice(&bytes).ok()
}
