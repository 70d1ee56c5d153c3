//! The tables of the HTTP programs.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, MapData, SockMap};
use aya::programs::sk_lookup::SkLookupLink;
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
    pub(super) landing: Mutex<SockMap<MapData>>,
    pub(super) lookup: Mutex<Option<SkLookupLink>>,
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
            lookup: Mutex::default(),
        })
    }

    /// One of [`mcpfence_ebpf::http::mode`].
    pub fn set_mode(&self, mode: u32) {
        let _ = self.mode.lock().set(0, mode, 0);
    }

    pub fn declare(&self, port: u16) -> Result<()> {
        Ok(self.ports.lock().insert(u32::from(port), 1, 0)?)
    }

    pub fn listener_at(&self, address: SocketAddr) -> Option<Listener> {
        let table = self.listeners.lock();
        Endpoint::from(address).listener(|bound| Some(table.get(&Plain(*bound), 0).ok()?.0))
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

    /// The entry is used up, so that it cannot speak for a later connection.
    pub fn take_dialer(&self, from: SocketAddr, to: SocketAddr) -> Option<Owner> {
        let mut table = self.dialers.lock();
        let flow = flow(from, to);
        let owner = table.get(&flow, 0).ok()?.0;
        let _ = table.remove(&flow);
        Some(owner)
    }

    pub fn dialers_fd(&self) -> io::Result<OwnedFd> {
        fd_of(self.dialers.lock().map())
    }

    /// The old programs knew the processes of which our census found only the users.
    pub fn copy_dialers(&self, old: &OldTables) {
        for (flow, owner) in old.dialers.iter().flatten() {
            let _ = self.dialers.lock().insert(flow, owner, 0);
        }
    }

    pub fn stand_in(&self, from: SocketAddr, to: SocketAddr, client: SocketAddr) -> io::Result<()> {
        self.stand_ins
            .lock()
            .insert(flow(from, to), Plain(client.into()), 0)
            .map_err(io::Error::other)
    }

    pub fn stand_down(&self, from: SocketAddr, to: SocketAddr, left_behind: Option<SocketAddr>) {
        if let Some(client) = left_behind {
            let _ = self
                .left_behind
                .lock()
                .insert(flow(from, to), Plain(client.into()), 0);
        }
        let _ = self.stand_ins.lock().remove(&flow(from, to));
    }
}

pub(super) fn flow(client: SocketAddr, server: SocketAddr) -> Plain<Flow> {
    Plain(Flow {
        client: client.into(),
        server: server.into(),
    })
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
