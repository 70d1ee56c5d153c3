//! Keeps a tree to the addresses that its policy names. The hooks are attached to the scope's cgroup.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::{cgroup_sock, cgroup_sock_addr, map};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::{SockAddrContext, SockContext};
use mcpfence_ebpf::http::Endpoint;
use mcpfence_ebpf::tree::{MAX_NESTING, MAX_RULES, Member, NetworkLimit};

use crate::context::{get, get_v6, port_of};
use crate::effects;
use crate::kernel::Task;
use crate::maps::entry;
use crate::repeat::{LoopBody, repeat};
use crate::socket::TCP;
use crate::tree::membership;
use crate::window::opaque;

const REFUSE: i32 = 0;
const PROCEED: i32 = 1;
const SOCK_STREAM: u32 = 1;
const SOCK_DGRAM: u32 = 2;
const UDP: u32 = 17;

/// By tree.
#[map]
static NETWORK_LIMITS: HashMap<u64, NetworkLimit> =
    HashMap::with_max_entries(512, BPF_F_NO_PREALLOC);

#[cgroup_sock_addr(connect4)]
pub fn on_connect_v4(context: SockAddrContext) -> i32 {
    decide(v4(&context))
}

#[cgroup_sock_addr(connect6)]
pub fn on_connect_v6(context: SockAddrContext) -> i32 {
    decide(v6(&context))
}

#[cgroup_sock_addr(sendmsg4)]
pub fn on_send_v4(context: SockAddrContext) -> i32 {
    decide(v4(&context))
}

#[cgroup_sock_addr(sendmsg6)]
pub fn on_send_v6(context: SockAddrContext) -> i32 {
    decide(v6(&context))
}

/// The hooks above miss other protocols, so a tree with a limit gets no socket for those.
#[cgroup_sock(sock_create)]
pub fn on_socket_made(context: SockContext) -> i32 {
    let kind = (get!(context.sock, type_), get!(context.sock, protocol));
    if kind == (SOCK_STREAM, TCP.into()) || kind == (SOCK_DGRAM, UDP) {
        return PROCEED;
    }
    if current().is_some_and(|member| any_limit(member.tree, |_| true)) {
        return REFUSE;
    }
    PROCEED
}

#[inline(always)]
fn v4(context: &SockAddrContext) -> Endpoint {
    Endpoint::v4(get!(context.sock_addr, user_ip4), port_of(context))
}

#[inline(always)]
fn v6(context: &SockAddrContext) -> Endpoint {
    Endpoint::v6(get_v6!(context.sock_addr, user_ip6), port_of(context))
}

#[inline(always)]
fn current() -> Option<Member> {
    membership(Task::current().pid())
}

#[inline(always)]
fn decide(to: Endpoint) -> i32 {
    let Some(member) = current() else {
        return PROCEED;
    };
    let [a, b, c, d] = to.address.map(u64::from);
    let is_refused = any_limit(member.tree, |tree| {
        tree_allows(tree, a | b << 32, c | d << 32, to.port.into()) == 0
    });
    // The C library connects to port 0 to learn its own address, and sends nothing.
    if member.is_watched != 0 && to.port != 0 {
        effects::connecting(member.tree, to, is_refused);
    }
    if is_refused { REFUSE } else { PROCEED }
}

/// Of this tree and of those around it.
#[inline(always)]
fn any_limit(mut tree: u64, test: impl Fn(u64) -> bool) -> bool {
    for _ in 0..MAX_NESTING {
        let Some(limit) = entry(NETWORK_LIMITS.get_ptr_mut(tree)) else {
            return false;
        };
        if limit.is_limited != 0 && test(tree) {
            return true;
        }
        tree = limit.outer;
    }
    false
}

/// Exported, so that the verifier checks its loop only once. Such a function takes only numbers.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn tree_allows(tree: u64, first_half: u64, second_half: u64, port: u64) -> u32 {
    let Some(limit) = entry(NETWORK_LIMITS.get_ptr_mut(tree)) else {
        return 0;
    };
    let address = [first_half, first_half >> 32, second_half, second_half >> 32];
    let mut search = Search {
        limit,
        to: Endpoint::v6(address.map(|it| it as u32), port as _),
        is_allowed: 0,
    };
    repeat(&mut search);
    u32::from(search.is_allowed != 0)
}

struct Search<'a> {
    limit: &'a NetworkLimit,
    to: Endpoint,
    is_allowed: u64,
}

impl LoopBody for Search<'_> {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        if index >= self.limit.count {
            return true;
        }
        let rule = &self.limit.rules[opaque(index.into()) as usize % MAX_RULES];
        self.is_allowed = rule.allows(&self.to.address, self.to.port).into();
        self.is_allowed != 0
    }
}
