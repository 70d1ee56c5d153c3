//! Loads the HTTP programs. Those that steer are attached only once there is a server to steer.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, IterableMap, Map, MapData};
use aya::programs::{CgroupAttachMode, CgroupSockAddr, RawTracePoint};
use mcpfence_ebpf::http::door;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use super::tables::HttpProbe;
use crate::probe::object::{OBJECT, find, rejection};
use crate::sys::lookup_program;
use crate::sys::network::Namespace;

const NAMESPACE_TABLE: &str = "LOOKUP_NAMESPACE";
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

    /// Shows servers their real clients. Without that a remote one would look local, so it must
    /// come before any steering.
    pub fn attach_peer_names(&self) -> Result<()> {
        let scope = self.scope.open()?;
        self.with_programs(|ebpf| {
            for name in ["on_peer_name_v4", "on_peer_name_v6"] {
                let program: &mut CgroupSockAddr = find(ebpf, name)?.try_into()?;
                program.load().map_err(|error| rejection(name, &error))?;
                program
                    .attach(&scope, CgroupAttachMode::default())
                    .context("cannot attach to getpeername: the kernel needs CONFIG_CGROUP_BPF")?;
            }
            Ok(())
        })
    }

    /// Returns the sockets on which a namespace's steered connections land, and the attachment that
    /// steers them as long as it is open.
    pub fn start_steering(&self, namespace: &Namespace) -> Result<(Vec<TcpListener>, OwnedFd)> {
        let mut listeners = Vec::new();
        let v4 = (door::V4, IpAddr::from(Ipv4Addr::LOCALHOST));
        for (door, address) in [v4, (door::V6, Ipv6Addr::LOCALHOST.into())] {
            match namespace.enter(|| listen(address)) {
                Ok(listener) => {
                    let key = [namespace.id, door];
                    self.landing.lock().insert(key, listener.as_raw_fd(), 0)?;
                    listeners.push(listener);
                }
                Err(error) if address.is_ipv6() => tracing::info!("IPv6 is not steered: {error}"),
                Err(error) => return Err(error).context("cannot listen on 127.0.0.1"),
            }
        }
        Ok((listeners, self.attach_lookup(namespace)?))
    }

    /// Loads the program over our tables, and one of its own that names the namespace.
    fn attach_lookup(&self, namespace: &Namespace) -> Result<OwnedFd> {
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let definitions = std::mem::take(&mut object.maps);
        let definition = definitions.get(NAMESPACE_TABLE).cloned();
        let table = MapData::create(definition.context("no namespace")?, NAMESPACE_TABLE, None)?;
        let mut table: Array<_, u32> = Map::Array(table).try_into()?;
        table.set(0, namespace.id, 0)?;

        let mut fds = self.lookup_tables();
        fds.insert(NAMESPACE_TABLE, table.map().fd().as_fd().as_raw_fd());
        let tables = definitions.iter().map(|(name, definition)| {
            let fd = fds.get(name.as_str()).copied().unwrap_or(-1);
            (name.as_str(), fd, definition)
        });
        let code = object.functions.keys().map(|key| key.0).collect();
        object.relocate_maps(tables, &code)?;
        object.relocate_calls(&code)?;
        let program = object.programs.get("on_lookup");
        let function = program.and_then(|it| object.functions.get(&it.function_key()));
        let instructions = &function.context("no on_lookup")?.instructions;
        lookup_program::attach(instructions, namespace.as_fd())
            .context("cannot attach to sk_lookup: that takes CAP_NET_ADMIN")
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
