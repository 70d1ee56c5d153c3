//! Follows the listeners in the scope, and who connects to them from this host.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::RawTracePointContext;
use mcpfence_ebpf::http::{Flow, Listener, Owner};
use mcpfence_ebpf::types::loss;

use super::{DIALERS, LEFT_BEHIND, LISTENERS, STAND_INS, STEERING, listener_at};
use crate::kernel::{Task, current_pid};
use crate::maps::{count_loss, entry, in_scope, setup};
use crate::socket::{CLOSE, ESTABLISHED, LISTEN, SYN_SENT, Socket, TCP};

/// By socket, from `connect` to the end of the handshake: only then is its port known.
#[map]
static CONNECTING: LruHashMap<u64, Owner> = LruHashMap::with_max_entries(1024, 0);

/// It runs before a new listener can be reached, so a named port is never open unsteered.
#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
pub fn on_socket_state(context: RawTracePointContext) -> i32 {
    let socket = Socket(context.arg(0));
    match (context.arg(1), context.arg(2)) {
        (LISTEN, LISTEN) => {}
        (_, LISTEN) if in_scope() && is_ours(socket) => began_listening(socket),
        (_, SYN_SENT) if in_scope() && is_ours(socket) => began_connecting(socket),
        // An accepted socket starts as a copy of its listener, and so leaves this state too.
        (LISTEN, CLOSE) if is_ours(socket) => stopped_listening(socket),
        (SYN_SENT, state) if is_ours(socket) => stopped_connecting(socket, state),
        _ => {}
    }
    0
}

#[inline(always)]
fn is_ours(socket: Socket) -> bool {
    socket.is_in_own_namespace() && socket.protocol() == TCP
}

/// Steering a listener that is bound to one device would open it to all, and relaying to one of the
/// daemon's own would never end.
#[inline(always)]
fn began_listening(socket: Socket) {
    let bound = socket.local();
    if bound.port == 0 || socket.is_bound_to_device() || current_pid() == setup!(own_pid) {
        return;
    }
    if let Some(shared) = entry(LISTENERS.get_ptr_mut(bound)) {
        shared.sockets += 1;
        return;
    }
    let listener = Listener {
        id: socket.inode(),
        owner: current_owner(socket),
        sockets: 1,
        v6_only: socket.is_v6_only().into(),
    };
    if LISTENERS.insert(bound, listener, 0).is_err() {
        count_loss(loss::WATCH);
    }
}

#[inline(always)]
fn stopped_listening(socket: Socket) {
    let bound = socket.local();
    let Some(listener) = entry(LISTENERS.get_ptr_mut(bound)) else {
        return;
    };
    if socket.is_bound_to_device() {
        return;
    }
    listener.sockets = listener.sockets.saturating_sub(1);
    if listener.sockets == 0 {
        let _ = STEERING.remove(listener.id);
        let _ = LISTENERS.remove(bound);
    }
}

#[inline(always)]
fn began_connecting(socket: Socket) {
    if listener_at(&socket.remote()).is_some() {
        let _ = CONNECTING.insert(socket.0, current_owner(socket), 0);
    }
}

#[inline(always)]
fn stopped_connecting(socket: Socket, state: i32) {
    let server = socket.remote();
    if listener_at(&server).is_none() {
        return;
    }
    let mut owner = Owner {
        uid: socket.uid(),
        ..Owner::default()
    };
    if let Some(known) =
        entry(CONNECTING.get_ptr_mut(socket.0)).filter(|known| known.uid == owner.uid)
    {
        owner = *known;
    }
    let _ = CONNECTING.remove(socket.0);
    let flow = Flow {
        client: socket.local(),
        server,
    };
    if state != ESTABLISHED {
        return;
    }
    let _ = LEFT_BEHIND.remove(flow);
    if STAND_INS.get_ptr(flow).is_none() {
        let _ = DIALERS.insert(flow, owner, 0);
    }
}

#[inline(always)]
fn current_owner(socket: Socket) -> Owner {
    Owner {
        process_start: Task::current().process_start(),
        pid: current_pid(),
        uid: socket.uid(),
    }
}
