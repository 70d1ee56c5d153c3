//! Loads the HTTP programs. Those that steer are attached only once there is a server to steer.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::{CgroupAttachMode, CgroupSockAddr, RawTracePoint, SkLookup};
use mcpfence_ebpf::http::door;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::tables::HttpProbe;
use crate::probe::object::{find, rejection};

/// After this much silence we ask whether a client's host is still there.
const KEEPALIVE: Duration = Duration::from_secs(120);
const BACKLOG: i32 = 4096;

impl HttpProbe {
    /// Follows listeners and their callers from now on, and takes stock of those that exist.
    pub fn track(&self) -> Result<()> {
        const NAME: &str = "on_socket_state";
        self.with_programs(|ebpf| {
            let program: &mut RawTracePoint = find(ebpf, NAME)?.try_into()?;
            program.load().map_err(|error| rejection(NAME, &error))?;
            Ok(program.attach("inet_sock_set_state").map(drop)?)
        })?;
        if let Err(error) = self.take_census() {
            tracing::error!("HTTP servers that are running already stay ungoverned: {error}");
        }
        Ok(())
    }

    /// Attaches the steering, and returns the sockets on which steered connections land.
    pub fn start_steering(&self) -> Result<Vec<TcpListener>> {
        let mut listeners = Vec::new();
        let v4 = (door::V4, IpAddr::from(Ipv4Addr::LOCALHOST));
        for (index, address) in [v4, (door::V6, Ipv6Addr::LOCALHOST.into())] {
            match listen(address) {
                Ok(listener) => {
                    self.landing.lock().set(index, &listener, 0)?;
                    listeners.push(listener);
                }
                Err(error) if address.is_ipv6() => tracing::info!("IPv6 is not steered: {error}"),
                Err(error) => return Err(error).context("cannot listen on 127.0.0.1"),
            }
        }
        let scope = self.scope.open()?;
        self.with_programs(|ebpf| {
            // These come first: without them a remote client would look local to the server.
            for name in ["on_peer_name_v4", "on_peer_name_v6"] {
                let program: &mut CgroupSockAddr = find(ebpf, name)?.try_into()?;
                program.load().map_err(|error| rejection(name, &error))?;
                program
                    .attach(&scope, CgroupAttachMode::default())
                    .context("cannot attach to getpeername: the kernel needs CONFIG_CGROUP_BPF")?;
            }
            let program: &mut SkLookup = find(ebpf, "on_lookup")?.try_into()?;
            program
                .load()
                .map_err(|error| rejection("on_lookup", &error))?;
            let link = program
                .attach(File::open("/proc/self/ns/net")?)
                .context("cannot attach to sk_lookup: that takes CAP_NET_ADMIN")?;
            *self.lookup.lock() = Some(program.take_link(link)?);
            Ok(listeners)
        })
    }

    /// New connections reach their servers directly again.
    pub fn stop_steering(&self) {
        self.lookup.lock().take();
    }

    fn with_programs<T>(&self, job: impl FnOnce(&mut Ebpf) -> Result<T>) -> Result<T> {
        job(&mut self
            .ebpf
            .upgrade()
            .context("the daemon is stopping")?
            .lock())
    }
}

/// Accepted sockets inherit these options.
fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let address = SocketAddr::new(address, 0);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.bind(&address.into())?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    socket.listen(BACKLOG)?;
    // They take the server's port, and must not keep it from binding that again after a restart.
    socket.set_reuse_address(true)?;
    Ok(socket.into())
}
