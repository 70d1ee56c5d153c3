//! Sends a governed listener's connections to the daemon, and shows the server the real client.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::sk_action::SK_PASS;
use aya_ebpf::helpers::bpf_get_netns_cookie;
use aya_ebpf::macros::{cgroup_sock_addr, map, sk_lookup};
use aya_ebpf::maps::{Array, SockHash};
use aya_ebpf::programs::{SkLookupContext, SockAddrContext};
use mcpfence_ebpf::http::{Endpoint, Flow, door, steering};

use super::{STAND_INS, listener_at, real_client, steering_of};
use crate::context::{get, get_v6, port_of, set};
use crate::socket::TCP;

const AF_INET: u32 = 2;
const SOCK_STREAM: u32 = 1;
const PROCEED: i32 = 1;

/// By network namespace and [`door`].
#[map]
static DOORS: SockHash<[u32; 2]> = SockHash::with_max_entries(256, 0);

/// The network namespace that [`on_lookup`] is attached to. No helper tells it that, so the daemon
/// loads it for each namespace with another array here.
#[map]
static LOOKUP_NAMESPACE: Array<u32> = Array::with_max_entries(1, 0);

#[sk_lookup]
pub fn on_lookup(context: SkLookupContext) -> u32 {
    let lookup = context.lookup;
    if get!(lookup, protocol) != u32::from(TCP) {
        return SK_PASS;
    }
    // All are read before any branch, where the compiler would pick between pointers into the
    // context. The verifier forbids that.
    let server_port = get!(lookup, local_port);
    let client_port = u16::from_be(get!(lookup, remote_port)).into();
    let (client_v4, server_v4) = (get!(lookup, remote_ip4), get!(lookup, local_ip4));
    let (client_v6, server_v6) = (get_v6!(lookup, remote_ip6), get_v6!(lookup, local_ip6));
    let is_v4 = get!(lookup, family) == AF_INET;
    let Some(&namespace) = LOOKUP_NAMESPACE.get(0) else {
        return SK_PASS;
    };
    let flow = if is_v4 {
        Flow {
            client: Endpoint::v4(client_v4, client_port).within(namespace),
            server: Endpoint::v4(server_v4, server_port).within(namespace),
        }
    } else {
        Flow {
            client: Endpoint::v6(client_v6, client_port).within(namespace),
            server: Endpoint::v6(server_v6, server_port).within(namespace),
        }
    };
    if let Some(listener) = listener_at(&flow.server)
        && steering_of(listener, server_port) == steering::ON
        && STAND_INS.get_ptr(flow).is_none()
    {
        let door = if is_v4 { door::V4 } else { door::V6 };
        let _ = DOORS.redirect_sk_lookup(&context, [namespace, door], 0);
    }
    SK_PASS
}

/// Both hooks are attached to the scope's cgroup, and `accept` runs them too.
#[cgroup_sock_addr(getpeername4)]
pub fn on_peer_name_v4(context: SockAddrContext) -> i32 {
    let (name, socket) = (
        context.sock_addr,
        get!(context.sock_addr, __bindgen_anon_1.sk),
    );
    let flow = Flow {
        client: Endpoint::v4(get!(name, user_ip4), port_of(&context)),
        server: Endpoint::v4(get!(socket, src_ip4), get!(socket, src_port)),
    };
    if let Some(client) = stood_in_for(&context, &flow) {
        set!(name, client.address[3], user_ip4);
        set!(name, (client.port as u16).to_be().into(), user_port);
    }
    PROCEED
}

#[cgroup_sock_addr(getpeername6)]
pub fn on_peer_name_v6(context: SockAddrContext) -> i32 {
    let (name, socket) = (
        context.sock_addr,
        get!(context.sock_addr, __bindgen_anon_1.sk),
    );
    let flow = Flow {
        client: Endpoint::v6(get_v6!(name, user_ip6), port_of(&context)),
        server: Endpoint::v6(get_v6!(socket, src_ip6), get!(socket, src_port)),
    };
    if let Some(client) = stood_in_for(&context, &flow) {
        set!(name, client.address[0], user_ip6[0]);
        set!(name, client.address[1], user_ip6[1]);
        set!(name, client.address[2], user_ip6[2]);
        set!(name, client.address[3], user_ip6[3]);
        set!(name, (client.port as u16).to_be().into(), user_port);
    }
    PROCEED
}

#[inline(always)]
fn stood_in_for(context: &SockAddrContext, flow: &Flow) -> Option<&'static mut Endpoint> {
    // SAFETY: the helper takes the program's context.
    let namespace = unsafe { bpf_get_netns_cookie(context.as_ptr()) } as u32;
    if get!(context.sock_addr, type_) != SOCK_STREAM {
        return None;
    }
    real_client(&Flow {
        client: flow.client.within(namespace),
        server: flow.server.within(namespace),
    })
}
