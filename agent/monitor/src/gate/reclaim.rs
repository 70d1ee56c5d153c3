//! Offers the ends of a session that an earlier daemon left. Only the gate can read who they were,
//! so its word is checked against who holds the session's channels.

use mcpfence_ebpf::types::ChannelId;
use mcpfence_link::channel::Channel;
use mcpfence_link::process::ProcessKey;
use mcpfence_link::session::SessionId;

use crate::container;
use crate::offers::Role;
use crate::shared::MonitorShared;
use crate::sys::procfs::{self, Stat, Status, Target};

/// One of a session's channels, without its descriptor.
struct End {
    inode: u64,
    /// Who made it, if it is a socket pair.
    maker: Option<u32>,
}

pub(super) fn reclaim(
    shared: &MonitorShared,
    id: SessionId,
    server: Option<ProcessKey>,
    client: Option<ProcessKey>,
    engine_client: Option<ProcessKey>,
    server_input: u64,
) {
    let fed = ChannelId(server_input);
    let Some(ends) = shared
        .store
        .reclaim(id, || shared.tables.feed(fed), End::of)
    else {
        return;
    };
    let [from_client, to_server, from_server, to_client] = ends;
    let Some(server) = server.filter(|key| shared.settings.scope.contains(key.pid)) else {
        return;
    };
    let Ok(server) = Stat::again(server) else {
        return;
    };
    if !holds_any(server.id.pid, [to_server, from_server]) {
        return;
    }
    shared.offers.offer(server.id, Role::Server);
    if let Some(client) = engine_client
        && shared.settings.scope.contains(client.pid)
        && container::may_be_in_one(server.id.pid, procfs::cgroup(server.id.pid).ok().as_deref())
        && container::is_engine_client(client.pid)
    {
        shared.offers.offer(client, Role::Server);
    }
    let mut user = server.id;
    if let Some(client) = client
        && (server.ancestors().any(|above| above.id == client)
            || shared.settings.scope.contains(client.pid)
                && holds_any(client.pid, [from_client, to_client]))
    {
        shared.offers.offer(client, Role::Client);
        user = client;
    }
    if let Ok(status) = Status::of(user.pid) {
        shared.store.set_user(id, status.uid);
    }
}

impl End {
    fn of(channel: &Channel) -> Self {
        Self {
            inode: channel.inode(),
            maker: channel.maker(),
        }
    }
}

/// systemd and we ourselves hold every channel, only to keep it.
fn holds_any(pid: u32, ends: [Option<End>; 2]) -> bool {
    if pid == 1 || pid == std::process::id() {
        return false;
    }
    let open = procfs::descriptors(pid).unwrap_or_default();
    ends.iter().flatten().any(|end| {
        let pipe = Target::Channel(ChannelId::pipe(end.inode));
        end.maker == Some(pid) || open.iter().any(|(_, target)| *target == pipe)
    })
}
