//! Answers the gate's asks. Each socket has a thread, since a path can lead to a dead mount.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use mcpfence_ebpf::types::ChannelId;
use mcpfence_link::ipc::{self, MAX_MESSAGE_BYTES};
use mcpfence_link::message::{Ask, MonitorStatus};
use mcpfence_link::policy_files::PolicyFiles;
use mcpfence_link::process::ProcessKey;
use mcpfence_link::thread::spawn_vital;
use parking_lot::Mutex;
use serde::Serialize;

use super::reclaim::reclaim;
use crate::capture::restrict;
use crate::confine::{self, OpenLayers};
use crate::container::{self, mounts};
use crate::host::paths::{self, Root};
use crate::host::visit::Visit;
use crate::host::{code, facts, homes, relations};
use crate::offers::Role;
use crate::shared::MonitorShared;
use crate::sys::{cgroup, procfs};

const MAX_SOCKETS: usize = 2048;
const ASK_BUFFER_BYTES: usize = 1024;
const MAX_SETTINGS_FILE_BYTES: u64 = 16 << 20;

/// The policy as it was last read. A gate that replaces another must not load edits that nobody
/// has asked for.
pub(super) type PolicyCache = Mutex<Option<PolicyFiles>>;

/// Answers one gate. Each of its threads has a reference, which is how they are counted.
pub(super) struct Answerer {
    shared: Arc<MonitorShared>,
    policy: Arc<PolicyCache>,
    main_socket: Arc<UnixStream>,
}

/// An encoded answer, and the descriptor that goes with it.
type EncodedAnswer = io::Result<(Vec<u8>, Option<OwnedFd>)>;

impl Answerer {
    pub fn new(
        shared: Arc<MonitorShared>,
        policy: Arc<PolicyCache>,
        main_socket: Arc<UnixStream>,
    ) -> Arc<Self> {
        Arc::new(Self {
            shared,
            policy,
            main_socket,
        })
    }

    /// The gate's end of a new socket for asks.
    pub fn open_socket(self: &Arc<Self>) -> io::Result<OwnedFd> {
        if Arc::strong_count(self) > MAX_SOCKETS {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let (ours, theirs) = UnixStream::pair()?;
        let answerer = self.clone();
        spawn_vital("asks", move || {
            if let Err(error) = answerer.serve(&ours)
                && error.kind() == ErrorKind::InvalidData
            {
                tracing::error!("the gate sent {error}, and is replaced");
                let _ = answerer.main_socket.shutdown(Shutdown::Both);
            }
        })?;
        Ok(theirs.into())
    }

    fn serve(self: &Arc<Self>, socket: &UnixStream) -> io::Result<()> {
        let mut asks = BufReader::with_capacity(ASK_BUFFER_BYTES, socket);
        let mut visit = None;
        loop {
            // A thread that waits in a read is woken for nothing when the gate takes its answer.
            if asks.buffer().is_empty() {
                ipc::is_readable_within(socket, Duration::MAX);
            }
            let ask = ipc::receive_bounded(&mut asks, MAX_MESSAGE_BYTES)?;
            let (answer, fd) = self.answer(ask, &mut visit)?;
            ipc::send_bytes(socket, &answer, fd.as_ref().map(AsFd::as_fd).as_slice())?;
        }
    }

    fn answer(self: &Arc<Self>, ask: Ask, visit: &mut Option<Visit>) -> EncodedAnswer {
        // Effects are fetched between most calls, and that opens no file.
        if !matches!(
            ask,
            Ask::Resolve(..)
                | Ask::ResolveAll(..)
                | Ask::Stamps(..)
                | Ask::Exists(..)
                | Ask::Effects
        ) {
            *visit = None;
        }
        let shared = &*self.shared;
        let http = &shared.http;
        let scope = &shared.settings.scope;
        match ask {
            Ask::OpenSocket => with_descriptor((), self.open_socket().ok()),
            Ask::Describe(key) => plain(self.about(key, |key| facts::of(shared, key))),
            Ask::Cgroup(key) => plain(self.about(key, facts::cgroup)),
            Ask::Parent(key) => plain(self.about(key, |key| facts::parent(shared, key))),
            Ask::Ancestors(key) => plain(self.about(key, relations::ancestors)),
            Ask::SocketPeers(key) => plain(self.about_server(key, relations::socket_peers)),
            Ask::IsBusy(key) => plain(self.about(key, procfs::is_busy)),
            Ask::Directory(key) => plain(self.about(key, paths::working_directory)),
            Ask::RealPath(key, path) => plain(self.about(key, |key| {
                if !scope.contains(key.pid) {
                    return None;
                }
                paths::as_process(key, |root| root.real_path(&path))
            })),
            Ask::Resolve(key, path) => {
                plain(self.as_server(key, visit, |root| root.resolve(&path)))
            }
            Ask::ResolveAll(key, paths) => {
                plain(self.as_server(key, visit, |root| Some(root.resolve_all(&paths))))
            }
            Ask::Stamps(key, folders) => plain(self.as_server(key, visit, |root| {
                let stamps = folders.iter().map(|it| root.stamp(Path::new(it)).ok());
                Some(Vec::from_iter(stamps))
            })),
            Ask::Exists(key, path) => {
                plain(self.as_server(key, visit, |root| Some(root.has(&path))))
            }
            Ask::Container(key) => plain(self.about(key, |key| container::describe(scope, key))),
            Ask::Mounts(key) => plain(self.about_server(key, |key| mounts::of(scope, key))),
            Ask::Code(key, question) => {
                plain(self.try_on_server(key, |key| Ok(code::examine(shared, key, question)?)))
            }
            Ask::Follow { server, is_watched } => {
                plain(self.try_on_server(server, |key| shared.confinements.follow(key, is_watched)))
            }
            Ask::Effects => plain(shared.effects.take()),
            Ask::Setup(key) => plain(self.about_server(key, confine::setup::of)),
            Ask::OpenLayers {
                server,
                baseline,
                layers,
            } => plain(self.try_on_server(server, |key| {
                let layers = OpenLayers::open(key, &baseline, layers)?;
                shared.confinements.keep_open(key, layers);
                Ok(())
            })),
            Ask::Restrict(key) => {
                plain(self.try_on_server(key, |key| Ok(restrict::running(shared, key)?)))
            }
            Ask::LimitNetwork(key, rules) => {
                plain(self.try_on_server(key, |key| shared.confinements.limit_network(key, rules)))
            }
            Ask::Dismiss(key) => {
                if let Some(input) = self.input_of(key) {
                    shared.dismiss(key.pid, input);
                }
                plain(())
            }
            Ask::Unwatch(key) => {
                if let Some(input) = self.input_of(key) {
                    shared.unwatch(key.pid, input);
                }
                plain(())
            }
            Ask::Reclaim {
                id,
                server,
                client,
                engine_client,
                server_input,
            } => {
                reclaim(shared, id, server, client, engine_client, server_input);
                plain(())
            }
            Ask::Listeners => plain(http.live_listeners()),
            Ask::Server(listener) => {
                let server = http.server_of(listener);
                plain(server.map(|process| facts::of(shared, process?)))
            }
            Ask::BoundTo(listener) => plain(http.bound_to(listener)),
            Ask::Steer(listener, is_steered) => {
                http.steer(listener, is_steered);
                plain(())
            }
            Ask::Ignore(listener, route) => {
                http.ignore(listener, route);
                plain(())
            }
            Ask::Dial(connection) => {
                let (dial, socket) = http.dial(connection).ok().unzip();
                with_descriptor(dial, socket)
            }
            Ask::FindDialer(connection) => plain(http.find_dialer(connection)),
            Ask::Policy { is_reload } => plain(self.policy(is_reload)),
            Ask::Overlay(path) if shared.root_requests.take_naming(&path) => {
                plain(Some(PolicyFiles::read(&path)))
            }
            Ask::Overlay(_) => plain(None::<PolicyFiles>),
            Ask::SettingsFile(path) => {
                plain(self.settings_file(&path).map_err(|it| it.to_string()))
            }
            Ask::CgroupMount => plain(cgroup::mount().ok()),
            Ask::ExemptPaths => plain(self.exempt_paths()),
            Ask::FleetSocket => match self.fleet_socket() {
                Ok(socket) => with_descriptor(Ok::<(), String>(()), Some(socket.into())),
                Err(error) => plain(Err::<(), _>(error.to_string())),
            },
            Ask::ClientSettings { only_uid } => plain(homes::read(&shared.settings, only_uid)),
            Ask::Status => plain(self.status()),
        }
    }

    fn about<T: Default>(&self, key: ProcessKey, look: impl FnOnce(ProcessKey) -> T) -> T {
        if self.shared.offers.has(key, Role::Client) {
            look(key)
        } else {
            T::default()
        }
    }

    fn about_server<T: Default>(&self, key: ProcessKey, look: impl FnOnce(ProcessKey) -> T) -> T {
        if self.shared.offers.has(key, Role::Server) {
            look(key)
        } else {
            T::default()
        }
    }

    fn try_on_server<T>(
        &self,
        key: ProcessKey,
        work: impl FnOnce(ProcessKey) -> anyhow::Result<T>,
    ) -> Option<Result<T, String>> {
        self.about_server(key, |key| Some(work(key).map_err(|it| format!("{it:#}"))))
    }

    fn as_server<T>(
        &self,
        key: ProcessKey,
        visit: &mut Option<Visit>,
        look: impl FnOnce(&Root) -> Option<T>,
    ) -> Option<T> {
        self.about_server(key, |key| Visit::look(visit, key, look))
    }

    fn input_of(&self, key: ProcessKey) -> Option<ChannelId> {
        self.about_server(key, |key| {
            procfs::Stat::again(key).ok()?;
            Some(self.shared.tables.watched(key.pid)?.input)
        })
    }

    fn policy(&self, is_reload: bool) -> PolicyFiles {
        if !is_reload && let Some(files) = &*self.policy.lock() {
            return files.clone();
        }
        let path = self.shared.settings.policy.as_deref();
        let absolute = path.and_then(|path| std::path::absolute(path).ok());
        let files = absolute
            .as_deref()
            .or(path)
            .map(PolicyFiles::read)
            .unwrap_or_default();
        self.policy.lock().insert(files).clone()
    }

    fn settings_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let files = &self.shared.settings.files;
        let path = files
            .iter()
            .find(|named| *named == path)
            .ok_or(ErrorKind::PermissionDenied)?;
        let mut bytes = Vec::new();
        File::open(path)?
            .take(MAX_SETTINGS_FILE_BYTES)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn exempt_paths(&self) -> Vec<PathBuf> {
        let entries = self.shared.settings.exempt.iter();
        let paths = entries.filter(|entry| entry.starts_with('/'));
        let real = paths.flat_map(fs::canonicalize);
        real.filter(|path| path.to_str().is_some()).collect()
    }

    fn fleet_socket(&self) -> io::Result<UnixStream> {
        let path = self.shared.settings.fleet_socket.as_ref();
        UnixStream::connect(path.ok_or(ErrorKind::PermissionDenied)?)
    }

    fn status(&self) -> MonitorStatus {
        let shared = &self.shared;
        let guardian = shared.guardian.as_ref();
        MonitorStatus {
            holds_open: shared.tables.holds.all().len() as u64,
            watched: shared.tables.watched_count() as u64,
            dismissed_channels: shared.tables.dismissed_count() as u64,
            dismissed: shared.dismissed.load(Ordering::Relaxed),
            losses: shared.tables.losses(),
            has_guardian: guardian.is_some_and(|it| !it.ends_within(Duration::ZERO)),
            gate_restarts: shared.gate_restarts.load(Ordering::Relaxed),
            lost_contacts: shared.tables.lost_contacts(),
            lost_children: shared.tables.lost_children(),
            hosted_error: shared
                .hosted
                .as_ref()
                .and_then(|it| it.as_ref().err().cloned()),
        }
    }
}

fn plain(answer: impl Serialize) -> EncodedAnswer {
    with_descriptor(answer, None)
}

fn with_descriptor(answer: impl Serialize, fd: Option<OwnedFd>) -> EncodedAnswer {
    Ok((ipc::encode(&answer)?, fd))
}
