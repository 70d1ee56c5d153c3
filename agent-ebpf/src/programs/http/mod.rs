//! The programs for HTTP servers.
//!
//! Sockets change state and receive connections with no task of their own. The programs for those
//! events have the table of listeners as their scope: only a task in the scope can add to it.

pub mod discover;
mod steer;
mod track;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap};
use mcpfence_ebpf::http::{Endpoint, Flow, Listener, Owner, steering};

use crate::maps::entry;

#[map]
static HTTP_MODE: Array<u32> = Array::with_max_entries(1, 0);

/// By the address that each is bound to. An entry goes when its socket stops listening.
#[map]
static LISTENERS: HashMap<Endpoint, Listener> = HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);

/// By listener.
#[map]
static STEERING: HashMap<u64, u8> = HashMap::with_max_entries(16384, BPF_F_NO_PREALLOC);

/// The ports that the configuration names.
#[map]
static PORTS: HashMap<u32, u8> = HashMap::with_max_entries(1024, BPF_F_NO_PREALLOC);

/// Nonzero once a container has been published on one of those ports. Which of its own ports that
/// leads to is not known, so any peer's MCP request then has a container's server held.
#[map]
static PUBLISHED: Array<u32> = Array::with_max_entries(1, 0);

/// A cache of what needs no further event: routes that are not MCP, and misses already reported.
#[map]
static QUIET: LruHashMap<u64, u8> = LruHashMap::with_max_entries(4096, 0);

/// Topics in `QUIET` beside routes.
mod topic {
    pub const STRANGERS: u64 = 1;
    pub const UNHELD: u64 = 2;
    pub const OUTBOUND: u64 = 3;
    pub const UNIX_SOCKET: u64 = 4;
    /// A client's socket leads to a listener in the scope, in another network namespace.
    pub const CROSSED: u64 = 5;
}

/// A cache of who made each local connection to a listener. A closed socket no longer tells.
#[map]
static DIALERS: LruHashMap<Flow, Owner> = LruHashMap::with_max_entries(8192, 0);

/// The daemon's own connections, each with the client that it stands in for.
#[map]
static STAND_INS: HashMap<Flow, Endpoint> = HashMap::with_max_entries(65536, BPF_F_NO_PREALLOC);

/// The same for those that it has closed while the server had yet to answer.
#[map]
static LEFT_BEHIND: LruHashMap<Flow, Endpoint> = LruHashMap::with_max_entries(8192, 0);

#[inline(always)]
fn listener_at(endpoint: &Endpoint) -> Option<&'static mut Listener> {
    endpoint.listener(
        #[inline(always)]
        |bound| entry(LISTENERS.get_ptr_mut(bound)),
    )
}

/// One of [`steering`], or zero.
#[inline(always)]
fn steering_of(listener: &Listener, port: u32) -> u8 {
    match entry(STEERING.get_ptr_mut(listener.id)) {
        Some(decided) => *decided,
        None if PORTS.get_ptr(port).is_some() => steering::ON,
        None => 0,
    }
}

/// The client that a connection of the daemon's stands in for.
#[inline(always)]
fn real_client(flow: &Flow) -> Option<&'static mut Endpoint> {
    match entry(STAND_INS.get_ptr_mut(flow)) {
        None => entry(LEFT_BEHIND.get_ptr_mut(flow)),
        found => found,
    }
}
