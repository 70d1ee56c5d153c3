//! Docker's containers. Its client talks to dockerd, so only its requests show which it is
//! attached to.

use std::path::PathBuf;

use mcpfence_ebpf::types::DockerRequests;
use mcpfence_link::container::{ContainerFacts, StreamsId};
use mcpfence_link::process::ProcessKey;
use serde::Deserialize;

use super::cgroup::is_id;
use super::keeper::{Keeper, is_native, read_json};
use crate::host::paths;
use crate::host::relations::{self, UnixSocket};
use crate::sys::procfs::{self, Stat, Status};

const DEFAULT_DATA_ROOT: &str = "/var/lib/docker";
/// containerd's name for a container's first process. An `exec` goes by its id.
const MAIN: &str = "init";

/// Of `config.v2.json`, whose other members hold the container's secrets.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredContainer {
    name: String,
    /// The image's id.
    image: Option<String>,
    config: StoredConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredConfig {
    image: String,
    tty: bool,
}

/// Of `hostconfig.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredHostConfig {
    runtime: String,
}

/// Where one dockerd keeps its containers, and a process that may read there.
struct DataRoot {
    path: String,
    reader: ProcessKey,
}

impl DataRoot {
    /// The settings can name any folder, and dockerd always has this file in it open.
    fn of(daemon: ProcessKey) -> Option<Self> {
        for (fd, _) in procfs::descriptors(daemon.pid).ok()? {
            let file = procfs::link(daemon.pid, &format!("fd/{fd}")).unwrap_or_default();
            if let Some(path) = file.to_string_lossy().strip_suffix("/volumes/metadata.db") {
                return Some(Self {
                    path: path.to_owned(),
                    reader: daemon,
                });
            }
        }
        None
    }

    fn container(&self, id: &str) -> Option<StoredContainer> {
        let path = format!("{}/containers/{id}/config.v2.json", self.path);
        read_json(self.reader, &path)
    }

    fn runtime(&self, id: &str) -> Option<String> {
        let path = format!("{}/containers/{id}/hostconfig.json", self.path);
        read_json::<StoredHostConfig>(self.reader, &path).map(|config| config.runtime)
    }

    /// As Docker reads a reference: an id, else a name, else the start of an id.
    fn id_of(&self, reference: &str) -> Option<String> {
        if is_id(reference) {
            return Some(reference.to_owned());
        }
        let folder = format!("{}/containers", self.path);
        let ids = paths::as_process(self.reader, |root| root.list(&folder))?;
        let name = format!("/{reference}");
        let named = ids
            .iter()
            .find(|id| self.container(id).is_some_and(|it| it.name == name));
        named
            .or_else(|| ids.iter().find(|id| id.starts_with(reference)))
            .cloned()
    }
}

/// `child` is the shim's child that the process descends from.
pub(super) fn complete(facts: &mut ContainerFacts, shim: &Keeper, child: &Stat, may_scan: bool) {
    facts.is_main = process_name(shim, child).as_deref() == Some(MAIN);
    if shim.option("-namespace") != Some("moby") {
        return;
    }
    let mut root = DataRoot {
        path: DEFAULT_DATA_ROOT.to_owned(),
        reader: shim.process,
    };
    let mut stored = root.container(&facts.id);
    if stored.is_none() && may_scan {
        stored = daemons_for(shim.process).find_map(|daemon| {
            root.path = DataRoot::of(daemon.id)?.path;
            root.container(&facts.id)
        });
    }
    if let Some(stored) = stored {
        facts.name = Some(stored.name.trim_start_matches('/').to_owned());
        facts.image = Some(stored.config.image);
        facts.image_id = stored.image;
    }
}

/// The streams that a shim holds for its child.
pub(super) fn streams(shim: &Keeper, child: &Stat) -> Option<StreamsId> {
    let process = process_name(shim, child)?;
    streams_id(shim.process, shim.container_id()?, &process)
}

/// The streams that a client is attached to, if a server would read them from a pipe, on this kernel.
pub(super) fn attached_to(client: ProcessKey, requests: &DockerRequests) -> Option<StreamsId> {
    let (reference, verb) = subject_and_verb(&requests.container)?;
    let sockets = relations::unix_sockets(client);
    let daemon = daemons_for(client)
        .find(|daemon| is_connected(&sockets, daemon))?
        .id;
    let root = DataRoot::of(daemon)?;
    let id = root.id_of(reference)?;
    if !is_native(&root.runtime(&id)?) {
        return None;
    }
    match verb {
        "exec" => streams_id(daemon, &id, subject_and_verb(&requests.exec)?.0),
        _ if root.container(&id)?.config.tty => None,
        _ => streams_id(daemon, &id, MAIN),
    }
}

/// With the engine's user in it, nobody can pose as the keeper of another's container.
fn streams_id(engine: ProcessKey, container: &str, process: &str) -> Option<StreamsId> {
    let uid = uid_of(engine)?;
    Some(StreamsId(format!("{uid}/{container}/{process}")))
}

/// Of the start of a path such as `containers/ID/attach?stdin=1`, which any bytes may follow.
fn subject_and_verb(bytes: &[u8]) -> Option<(&str, &str)> {
    let path = bytes.split(|byte| b" ?".contains(byte)).next()?;
    match str::from_utf8(path).ok()?.split('/').collect::<Vec<_>>()[..] {
        [_, subject, verb] if !subject.is_empty() => Some((subject, verb)),
        _ => None,
    }
}

/// A shim works in a folder that has a file with the pid of each of its children.
fn process_name(shim: &Keeper, child: &Stat) -> Option<String> {
    // The shim may be in a PID namespace of its own, as with Docker in Docker.
    let depth = Status::of(shim.process.pid).ok()?.pids.len();
    let child_pids = Status::of(child.id.pid).ok()?.pids;
    let pid = child_pids.get(depth.checked_sub(1)?)?.to_string();
    let folder = paths::working_directory(shim.process)?;
    paths::as_process(shim.process, |root| {
        root.list(&folder)?.iter().find_map(|file| {
            let name = file.strip_suffix(".pid")?;
            let text = root.read(&format!("{folder}/{file}"), 16)?;
            Some(name.to_owned()).filter(|_| text.trim_ascii() == pid.as_bytes())
        })
    })
}

/// Root's, and those of the process's own user: anyone can give a program that name.
fn daemons_for(process: ProcessKey) -> impl Iterator<Item = Stat> {
    let user = uid_of(process);
    let all = procfs::processes().unwrap_or_default().into_iter();
    let named = all.flat_map(Stat::of).filter(|it| it.name == "dockerd");
    named.filter(move |daemon| uid_of(daemon.id).is_some_and(|uid| uid == 0 || Some(uid) == user))
}

fn uid_of(process: ProcessKey) -> Option<u32> {
    Some(Status::of(process.pid).ok()?.uid)
}

/// A connection shows that the client may use this engine, and that it does not use another.
fn is_connected(sockets: &[UnixSocket], daemon: &Stat) -> bool {
    let own_sockets = relations::unix_sockets(daemon.id).into_iter();
    let paths: Vec<PathBuf> = own_sockets.filter_map(|socket| socket.path).collect();
    sockets.iter().any(|socket| {
        // systemd may have made the listener.
        let is_its_listener = [daemon.id.pid, daemon.parent].contains(&socket.peer_pid);
        is_its_listener
            && socket
                .peer_path
                .as_ref()
                .is_some_and(|it| paths.contains(it))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_path_names_a_container() {
        for (bytes, expected) in [
            (
                &b"containers/4f/attach?stdin=1&stream=1 HTTP"[..],
                Some(("4f", "attach")),
            ),
            (
                b"containers/web.1/exec HTTP/1.1\r\nHost: a/b\xff",
                Some(("web.1", "exec")),
            ),
            (b"exec/9c/start HTTP/1.1", Some(("9c", "start"))),
            (b"containers/create?name=a/b HTTP/1.1", None),
            (b"containers/a-name-that-was-cut", None),
            (b"containers//attach HTTP/1.1", None),
            (&[0; 8], None),
        ] {
            assert_eq!(subject_and_verb(bytes), expected);
        }
    }
}
