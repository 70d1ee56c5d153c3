//! The tables of the HTTP programs.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, MapData, SockHash};
use mcpfence_ebpf::http::{Endpoint, Flow, Listener, Owner, quiet_key, steering};
use parking_lot::Mutex;

use crate::probe::load::Probe;
use crate::probe::object::take_map;
use crate::probe::tables::{OldTables, fd_of};
use crate::sys::Plain;
use crate::sys::cgroup::Scope;

type KernelTable<K, V> = Mutex<HashMap<MapData, K, V>>;

pub struct HttpProbe {
    /// Weak, so that all programs detach with the probe that owns them.
    pub(super) ebpf: Weak<Mutex<Ebpf>>,
    pub scope: Scope,
    mode: Mutex<Array<MapData, u32>>,
    pub(super) listeners: KernelTable<Plain<Endpoint>, Plain<Listener>>,
    steering: KernelTable<u64, u8>,
    ports: KernelTable<u32, u8>,
    pub(super) dialers: KernelTable<Plain<Flow>, Plain<Owner>>,
    stand_ins: KernelTable<Plain<Flow>, Plain<Endpoint>>,
    left_behind: KernelTable<Plain<Flow>, Plain<Endpoint>>,
    quiet: KernelTable<u64, u8>,
    listening_reported: Mutex<Array<MapData, u32>>,
    published: Mutex<Array<MapData, u32>>,
    pub(super) landing: Mutex<SockHash<MapData, [u32; 2]>>,
}

impl HttpProbe {
    /// Attaches nothing yet.
    pub fn new(probe: &Probe, scope: &Scope) -> Result<Self> {
        let ebpf = &mut *probe.ebpf.lock();
        Ok(Self {
            ebpf: Arc::downgrade(&probe.ebpf),
            scope: scope.clone(),
            mode: Mutex::new(take_map(ebpf, "HTTP_MODE")?.try_into()?),
            listeners: Mutex::new(take_map(ebpf, "LISTENERS")?.try_into()?),
            steering: Mutex::new(take_map(ebpf, "STEERING")?.try_into()?),
            ports: Mutex::new(take_map(ebpf, "PORTS")?.try_into()?),
            dialers: Mutex::new(take_map(ebpf, "DIALERS")?.try_into()?),
            stand_ins: Mutex::new(take_map(ebpf, "STAND_INS")?.try_into()?),
            left_behind: Mutex::new(take_map(ebpf, "LEFT_BEHIND")?.try_into()?),
            quiet: Mutex::new(take_map(ebpf, "QUIET")?.try_into()?),
            landing: Mutex::new(take_map(ebpf, "DOORS")?.try_into()?),
            listening_reported: Mutex::new(take_map(ebpf, "LISTENING_REPORTED")?.try_into()?),
            published: Mutex::new(take_map(ebpf, "PUBLISHED")?.try_into()?),
        })
    }

    /// One of [`mcpfence_ebpf::http::mode`].
    pub fn set_mode(&self, mode: u32) {
        let _ = self.mode.lock().set(0, mode, 0);
    }

    pub fn declare(&self, port: u16) -> Result<()> {
        Ok(self.ports.lock().insert(u32::from(port), 1, 0)?)
    }

    /// The tables that the program for `sk_lookup` reads.
    pub(super) fn lookup_tables(&self) -> BTreeMap<&'static str, RawFd> {
        BTreeMap::from([
            ("LISTENERS", raw_fd(self.listeners.lock().map())),
            ("STEERING", raw_fd(self.steering.lock().map())),
            ("PORTS", raw_fd(self.ports.lock().map())),
            ("STAND_INS", raw_fd(self.stand_ins.lock().map())),
            ("DOORS", raw_fd(self.landing.lock().map())),
        ])
    }

    pub fn listener_at(&self, endpoint: Endpoint) -> Option<Listener> {
        let table = self.listeners.lock();
        endpoint.listener(|bound| Some(table.get(&Plain(*bound), 0).ok()?.0))
    }

    /// Where that listener is bound.
    pub fn bound_for(&self, endpoint: Endpoint) -> Option<Endpoint> {
        let id = self.listener_at(endpoint)?.id;
        let table = self.listeners.lock();
        let mut entries = table.iter().flatten();
        Some(entries.find(|(_, listener)| listener.0.id == id)?.0.0)
    }

    /// Where each listener is bound.
    pub fn listeners(&self) -> Vec<Endpoint> {
        let table = self.listeners.lock();
        table.keys().flatten().map(|bound| bound.0).collect()
    }

    /// Where those on named ports are bound. The next one in another network namespace is reported.
    pub fn declared_listeners(&self) -> Vec<Endpoint> {
        let _ = self.listening_reported.lock().set(0, 0, 0);
        let mut listeners = self.listeners();
        listeners.retain(|bound| self.is_declared(bound.port));
        listeners
    }

    fn is_declared(&self, port: u32) -> bool {
        self.ports.lock().get(&port, 0).is_ok()
    }

    pub fn is_forwarder(&self, listener: u64) -> bool {
        self.steering.lock().get(&listener, 0).ok() == Some(steering::FORWARDER)
    }

    /// Does what the kernel programs do when a forwarder begins to listen.
    pub(super) fn add_forwarder(&self, listener: u64, port: u32) {
        let _ = self
            .steering
            .lock()
            .insert(listener, steering::FORWARDER, 0);
        if self.is_declared(port) {
            let _ = self.published.lock().set(0, 1, 0);
        }
    }

    pub fn steer(&self, listener: u64, steered: bool) {
        let mut table = self.steering.lock();
        let _ = if steered {
            table.insert(listener, steering::ON, 0)
        } else {
            table.remove(&listener)
        };
    }

    pub fn never_steer(&self, listener: u64) {
        let _ = self.steering.lock().insert(listener, steering::NEVER, 0);
    }

    pub fn ignore(&self, listener: u64, route: u64) {
        let _ = self.quiet.lock().insert(quiet_key(listener, route), 1, 0);
    }

    pub fn dialer(&self, flow: Flow) -> Option<Owner> {
        Some(self.dialers.lock().get(&Plain(flow), 0).ok()?.0)
    }

    /// The entry is used up, so that it cannot speak for a later connection.
    pub fn take_dialer(&self, flow: Flow) -> Option<Owner> {
        let owner = self.dialer(flow)?;
        let _ = self.dialers.lock().remove(&Plain(flow));
        Some(owner)
    }

    pub fn dialers_fd(&self) -> io::Result<OwnedFd> {
        fd_of(self.dialers.lock().map())
    }

    /// The old programs knew the processes of which our census found only the users.
    pub fn copy_dialers(&self, old: &OldTables) {
        for (flow, owner) in old.dialers.iter().flat_map(HashMap::iter).flatten() {
            let _ = self.dialers.lock().insert(flow, owner, 0);
        }
    }

    pub fn stand_in(&self, ours: Flow, client: Endpoint) -> io::Result<()> {
        self.stand_ins
            .lock()
            .insert(Plain(ours), Plain(client), 0)
            .map_err(io::Error::other)
    }

    pub fn stand_down(&self, ours: Flow, left_behind: Option<Endpoint>) {
        if let Some(client) = left_behind {
            let _ = self
                .left_behind
                .lock()
                .insert(Plain(ours), Plain(client), 0);
        }
        let _ = self.stand_ins.lock().remove(&Plain(ours));
    }
}

fn raw_fd(table: &MapData) -> RawFd {
    table.fd().as_fd().as_raw_fd()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_gate_computes_routes_as_the_kernel_does() {
        for path in [&b""[..], b"/mcp", b"/\xff/a?b"] {
            let in_kernel = mcpfence_ebpf::http::route(b"POST", path);
            assert_eq!(mcpfence_link::http::route(b"POST", path), in_kernel);
        }
    }
}
