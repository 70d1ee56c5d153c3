//! Follows the listeners in the scope, and who connects to them from this host.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, LruHashMap};
use aya_ebpf::programs::RawTracePointContext;
use mcpfence_ebpf::http::{Flow, Listener, Owner, is_forwarder, quiet_key, steering};
use mcpfence_ebpf::types::{Event, Hold, loss, traffic};

use super::{
    DIALERS, LEFT_BEHIND, LISTENERS, PORTS, PUBLISHED, QUIET, STAND_INS, STEERING, listener_at,
    topic,
};
use crate::kernel::{Task, current_pid, member};
use crate::maps::{EVENTS, count_loss, entry, in_scope, setup};
use crate::socket::{CLOSE, ESTABLISHED, LISTEN, SYN_RECEIVED, SYN_SENT, Socket, TCP};

/// By socket, from `connect` to the end of the handshake: only then is its port known.
#[map]
static CONNECTING: LruHashMap<u64, Owner> = LruHashMap::with_max_entries(4096, 0);

/// Nonzero from a [`traffic::LISTENING`] event until the daemon looks, so that none can flood the ring.
#[map]
static LISTENING_REPORTED: Array<u32> = Array::with_max_entries(1, 0);

/// A connection that may lead into another network namespace.
#[repr(C)]
struct Departure {
    owner: Owner,
    /// The inode of the client's socket.
    socket: u64,
}

/// By the client's port and its first sequence number, which both outlast a translation of
/// addresses. An entry is needed only until the handshake's last packet has arrived.
#[map]
static DEPARTURES: LruHashMap<[u32; 2], Departure> = LruHashMap::with_max_entries(4096, 0);

/// It runs before a new listener can be reached, so a named port is never open unsteered. In
/// another network namespace, requests are held until the daemon steers there.
#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
pub fn on_socket_state(context: RawTracePointContext) -> i32 {
    let socket = Socket(context.arg(0));
    match (context.arg(1), context.arg(2)) {
        (LISTEN, LISTEN) => {}
        (_, LISTEN) if in_scope() && is_tcp(socket) => began_listening(socket),
        (_, SYN_SENT) if in_scope() && is_tcp(socket) => {
            let _ = CONNECTING.insert(socket.0, current_owner(socket), 0);
        }
        // An accepted socket starts as a copy of its listener, and so leaves this state too.
        (LISTEN, CLOSE) if is_tcp(socket) => stopped_listening(socket),
        (SYN_SENT, state) if is_tcp(socket) => stopped_connecting(socket, state),
        (SYN_RECEIVED, ESTABLISHED) if is_tcp(socket) && !socket.is_in_own_namespace() => {
            arrived(socket);
        }
        _ => {}
    }
    0
}

#[inline(always)]
fn is_tcp(socket: Socket) -> bool {
    socket.protocol() == TCP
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
    // Under a cgroup's scope, the container behind a forwarder is out of reach.
    let forwards =
        setup!(whole_host) != 0 && is_forwarder(member(Task::current().name_address(), 0));
    if forwards {
        let _ = STEERING.insert(listener.id, steering::FORWARDER, 0);
    }
    if LISTENERS.insert(bound, listener, 0).is_err() {
        return count_loss(loss::WATCH);
    }
    if PORTS.get_ptr(bound.port).is_none() {
        return;
    }
    if forwards {
        let _ = PUBLISHED.set(0, 1, 0);
    } else if !socket.is_in_own_namespace() {
        report_listening();
    }
}

/// If the event finds no room, the listener's first request has it steered.
#[inline(always)]
fn report_listening() {
    let Some(is_reported) = entry(LISTENING_REPORTED.get_ptr_mut(0)).filter(|it| **it == 0) else {
        return;
    };
    let Some(mut slot) = EVENTS.reserve::<Event>(0) else {
        return;
    };
    *is_reported = 1;
    let event = slot.as_mut_ptr();
    // SAFETY: these are fields of the slot.
    unsafe {
        (*event).hold = Hold::default();
        (*event).hold.traffic = traffic::LISTENING;
        (*event).window_length = 0;
    }
    slot.submit(0);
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
fn stopped_connecting(socket: Socket, state: i32) {
    let mut owner = Owner {
        uid: socket.uid(),
        ..Owner::default()
    };
    if let Some(known) = entry(CONNECTING.get_ptr_mut(socket.0)) {
        if known.uid == owner.uid {
            owner = *known;
        }
        let _ = CONNECTING.remove(socket.0);
    }
    if state != ESTABLISHED {
        return;
    }
    let flow = Flow {
        client: socket.local(),
        server: socket.remote(),
    };
    if STAND_INS.get_ptr(flow).is_some() {
        let _ = LEFT_BEHIND.remove(flow);
        return;
    }
    if owner.pid != 0 {
        let departure = Departure {
            owner,
            socket: socket.inode(),
        };
        let key = [flow.client.port, socket.first_unacknowledged()];
        let _ = DEPARTURES.insert(key, departure, 0);
    }
    if listener_at(&flow.server).is_some() {
        let _ = LEFT_BEHIND.remove(flow);
        let _ = DIALERS.insert(flow, owner, 0);
    }
}

/// A connection has reached a server in another network namespace than the daemon's.
#[inline(always)]
fn arrived(socket: Socket) {
    let flow = Flow {
        client: socket.remote(),
        server: socket.local(),
    };
    if listener_at(&flow.server).is_none() {
        return;
    }
    let key = [flow.client.port, socket.next_expected()];
    if let Some(departure) = entry(DEPARTURES.get_ptr_mut(key)) {
        let _ = LEFT_BEHIND.remove(flow);
        let _ = DIALERS.insert(flow, departure.owner, 0);
        let _ = QUIET.insert(quiet_key(departure.socket, topic::CROSSED), 1, 0);
        let _ = DEPARTURES.remove(key);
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
