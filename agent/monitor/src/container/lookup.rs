//! The questions about containers, whichever engine runs them.

use mcpfence_ebpf::types::Watched;
use mcpfence_link::container::{ContainerFacts, StreamsId};
use mcpfence_link::process::ProcessKey;

use super::keeper::{Keeper, KeeperKind};
use super::{cgroup, docker, podman};
use crate::host::relations;
use crate::shared::MonitorShared;
use crate::sys::cgroup::Scope;
use crate::sys::procfs::{self, Stat, Target};

const ENGINE_CLIENTS: [&str; 5] = [
    "docker",
    "docker-compose",
    "podman",
    "podman-remote",
    "nerdctl",
];

/// Without systemd's help, Podman gives a user's container no cgroup of its own.
pub(crate) fn may_be_in_one(pid: u32, cgroup: Option<&str>) -> bool {
    cgroup.and_then(cgroup::container_id).is_some() || !procfs::shares_namespace(pid, "pid")
}

pub(crate) fn is_engine_client(pid: u32) -> bool {
    let program = procfs::link(pid, "exe").unwrap_or_default();
    ENGINE_CLIENTS.iter().any(|name| program.ends_with(name))
}

/// This can hang on a dead mount.
pub(crate) fn describe(scope: &Scope, key: ProcessKey) -> Option<ContainerFacts> {
    let process = Stat::again(key).ok().filter(|_| scope.contains(key.pid))?;
    let cgroup = procfs::cgroup(key.pid).unwrap_or_default();
    let kept = Keeper::above(&process, |pid| scope.contains(pid));
    // One shim serves all containers of a pod, so there only the cgroup tells them apart.
    let pod = cgroup::pod(&cgroup);
    let in_cgroup = cgroup::container_id(&cgroup);
    let by_keeper = kept.as_ref().and_then(|(keeper, _)| keeper.container_id());
    let id = in_cgroup.filter(|_| pod.is_some());
    let mut facts = ContainerFacts {
        id: id.or(by_keeper).or(in_cgroup)?.to_owned(),
        pod,
        ..ContainerFacts::default()
    };
    if let Some((keeper, child)) = &kept {
        match keeper.kind {
            KeeperKind::Shim => docker::complete(&mut facts, keeper, child, *scope == Scope::Host),
            KeeperKind::Conmon => podman::complete(&mut facts, keeper),
        }
    }
    Some(facts)
}

/// The streams of a container that a process reads or writes, if `peer` is their keeper.
pub(crate) fn streams_behind(
    scope: &Scope,
    process: &Stat,
    watched: &Watched,
    peer: &Stat,
) -> Option<StreamsId> {
    Keeper::new(peer).filter(|_| *scope == Scope::Host)?;
    let (keeper, child) = Keeper::above(process, |_| true)?;
    // An orphan of an `exec` descends from the container's first process, and has other streams.
    let has_its_streams = child.id == process.id
        || Target::of(child.id.pid, 0) == Target::Channel(watched.input)
        || Target::of(child.id.pid, 1) == Target::Channel(watched.output);
    match keeper.kind {
        _ if keeper.process != peer.id || !has_its_streams => None,
        KeeperKind::Shim => docker::streams(&keeper, &child),
        KeeperKind::Conmon => Some(podman::streams(&keeper)),
    }
}

/// The streams that an engine's client is attached to. `None` unless we can hold whatever reads
/// them: a container may run on another host or kernel, and leaves a cgroup's scope.
pub(crate) fn attached_to(shared: &MonitorShared, client: ProcessKey) -> Option<StreamsId> {
    if shared.settings.scope != Scope::Host || !is_engine_client(client.pid) {
        return None;
    }
    if let Some(requests) = shared.tables.docker_requests(client) {
        return docker::attached_to(client, &requests);
    }
    let peers = relations::socket_peers(client).into_iter();
    let conmon = peers
        .filter_map(|peer| Keeper::new(&Stat::again(peer).ok()?))
        .find(|keeper| keeper.kind == KeeperKind::Conmon)?;
    Some(podman::streams(&conmon)).filter(|_| podman::can_hold_reader(&conmon))
}
