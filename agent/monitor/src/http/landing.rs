//! Our own listeners, on which steered connections land, in each network namespace that needs them.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcpfence_ebpf::http::Endpoint;

use crate::poller::Poller;
use crate::probe::HttpProbe;
use crate::sys::network::Namespace;

/// Of root's, and as many of users'. Each has three descriptors, and one message takes them all to a
/// standby.
const MAX_NAMESPACES: usize = 36;

/// Empty until there is something to steer. A host with no HTTP server is spared it.
#[derive(Default)]
pub(super) struct Landings {
    by_namespace: BTreeMap<u32, Landing>,
    /// Whether servers are shown their real clients, once that has been tried.
    peer_names: Option<Result<(), String>>,
    is_stopping: bool,
}

struct Landing {
    /// First, so that it is detached before the listeners close.
    _steering: OwnedFd,
    acceptors: Vec<Poller>,
    listeners: Vec<TcpListener>,
    namespace: Arc<Namespace>,
}

impl Landings {
    /// Gets ready to steer where `endpoint` is, unless that is done. `accept` is given each listener.
    pub fn open(
        &mut self,
        probe: &HttpProbe,
        endpoint: Endpoint,
        accept: impl Fn(OwnedFd) -> io::Result<Poller>,
    ) -> Result<()> {
        if self.is_stopping {
            bail!("the daemon is stopping");
        }
        if self.by_namespace.contains_key(&endpoint.namespace) {
            return Ok(());
        }
        let attach = || probe.attach_peer_names().map_err(|it| format!("{it:#}"));
        let attached = self.peer_names.get_or_insert_with(attach);
        attached.clone().map_err(|why| anyhow!(why))?;

        let namespace = find_namespace(probe, endpoint)?;
        self.check_room(&namespace)?;
        let (listeners, steering) = probe.start_steering(&namespace)?;
        let mut acceptors = Vec::new();
        for listener in &listeners {
            listener.set_nonblocking(true)?;
            acceptors.push(accept(listener.try_clone()?.into())?);
        }
        let landing = Landing {
            _steering: steering,
            acceptors,
            listeners,
            namespace: Arc::new(namespace),
        };
        self.by_namespace.insert(endpoint.namespace, landing);
        Ok(())
    }

    /// Users can make namespaces at will, and must leave room for root's.
    fn check_room(&self, new: &Namespace) -> Result<()> {
        let open = self.by_namespace.values().map(|landing| &landing.namespace);
        let alike = open.filter(|it| !it.is_own && it.is_unprivileged == new.is_unprivileged);
        ensure!(
            new.is_own || alike.count() < MAX_NAMESPACES,
            "servers in {MAX_NAMESPACES} such network namespaces are governed already"
        );
        Ok(())
    }

    pub fn namespace(&self, id: u32) -> Option<Arc<Namespace>> {
        Some(self.by_namespace.get(&id)?.namespace.clone())
    }

    /// Removes those of other namespaces in which nothing listens, since each keeps its namespace and
    /// that one's devices alive. Dropping what this returns waits for their threads.
    pub fn remove_unused(&mut self, probe: &HttpProbe, own: u32) -> impl Sized + use<> {
        let mut listeners = Vec::new();
        if self.by_namespace.keys().any(|&id| id != own) && !self.is_stopping {
            listeners = probe.listeners();
        }
        let is_unused = |&id: &u32, _: &mut Landing| {
            id != own && !self.is_stopping && listeners.iter().all(|it| it.namespace != id)
        };
        Vec::from_iter(self.by_namespace.extract_if(.., is_unused))
    }

    /// Dropping what this returns ends the steering, and waits for its threads.
    pub fn close(&mut self) -> impl Sized + use<> {
        self.is_stopping = true;
        std::mem::take(&mut self.by_namespace)
    }

    /// Returns copies of the listeners, and their threads. Once those are dropped, connections wait.
    pub fn pause(&mut self) -> (io::Result<Vec<OwnedFd>>, Vec<Poller>) {
        self.is_stopping = true;
        let mut acceptors = Vec::new();
        for landing in self.by_namespace.values_mut() {
            acceptors.append(&mut landing.acceptors);
        }
        let listeners = self.by_namespace.values().flat_map(|it| &it.listeners);
        let copies = listeners.map(|it| Ok(it.try_clone()?.into()));
        (copies.collect(), acceptors)
    }
}

/// Only a process can lead us to one, and the listener's maker is the likeliest.
pub(super) fn find_namespace(probe: &HttpProbe, endpoint: Endpoint) -> Result<Namespace> {
    let maker = probe.listener_at(endpoint).map(|it| it.owner.pid);
    let all = std::iter::once_with(|| probe.scope.processes().unwrap_or_default());
    let in_scope = maker.filter(|&pid| probe.scope.contains(pid));
    Namespace::of_processes(in_scope.into_iter().chain(all.flatten()))
        .find(|namespace| namespace.id == endpoint.namespace)
        .context(
            "cannot enter its network namespace: that takes CAP_SYS_ADMIN, and a process in it",
        )
}
