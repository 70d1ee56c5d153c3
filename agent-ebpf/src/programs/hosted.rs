//! Notices TLS connections to known MCP hosts, and holds back the hello to those that are listed.
//!
//! Packets leave with no task of their own. Their scope is the table of openings, to which only a
//! task in the scope can add.

use aya_ebpf::bindings::{__sk_buff, BPF_F_NO_PREALLOC};
use aya_ebpf::helpers::bpf_get_socket_cookie;
use aya_ebpf::macros::{cgroup_skb, map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, LruHashMap, RingBuf};
use aya_ebpf::programs::{RawTracePointContext, SkBuffContext};
use mcpfence_ebpf::hosted::{
    HANDSHAKE, HOLD_FLAG, HelloReader, HelloStep, HostContact, MAX_HOSTS, Opening, phase,
};
use mcpfence_ebpf::http::Owner;
use mcpfence_ebpf::types::loss;

use crate::hold;
use crate::kernel::{Task, current_pid, current_uid};
use crate::maps::{count_loss, entry, in_scope};
use crate::packet::Payload;
use crate::repeat::{LoopBody, repeat};
use crate::socket::{CLOSE, FIN_WAIT, SYN_SENT, Socket, TCP};

const DROP: i32 = 0;
const PASS: i32 = 1;
/// A client may log in to a proxy for this many packets before its hello.
const MAX_PROXY_PACKETS: u32 = 8;
/// Enough for the headers of 180 extensions and the longest name.
const MAX_BYTES_READ: u32 = 1024;
const REPORT_AGAIN_AFTER_NS: u64 = 3_600_000_000_000;

#[map]
static HOSTS: HashMap<u64, u32> = HashMap::with_max_entries(MAX_HOSTS, BPF_F_NO_PREALLOC);

/// By the address of the socket.
#[map]
static OPENINGS: HashMap<u64, Opening> = HashMap::with_max_entries(32768, BPF_F_NO_PREALLOC);

/// A cache of when each process was last reported for each host that is not held.
#[map]
static REPORTED: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(1024, 0);

/// Apart from the holds' events, so that a flood of connections can cost no hold.
#[map]
static CONTACTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
pub fn on_connection_state(context: RawTracePointContext) -> i32 {
    let socket = Socket(context.arg(0));
    match context.arg(2) {
        SYN_SENT if in_scope() && socket.protocol() == TCP && !hold::is_spared() => {
            began_connecting(socket);
        }
        // After either, the client can send nothing new. A lookup takes no lock, unlike a removal.
        FIN_WAIT | CLOSE if OPENINGS.get_ptr(socket.0).is_some() => {
            let _ = OPENINGS.remove(socket.0);
        }
        _ => {}
    }
    0
}

#[inline(always)]
fn began_connecting(socket: Socket) {
    let task = Task::current();
    let opening = Opening {
        contact: HostContact {
            client: Owner {
                process_start: task.process_start(),
                pid: current_pid(),
                uid: current_uid(),
            },
            name: task.process_name(),
            socket: socket.0,
            inode: socket.inode(),
            host: 0,
            hello_start: 0,
        },
        reader: HelloReader::START,
        cookie: 0,
        phase: phase::BEFORE_HELLO,
        proxy_packets: 0,
        step: 0,
        is_reported: 0,
        has_escaped: 0,
    };
    if OPENINGS.insert(socket.0, opening, 0).is_err() {
        count_loss(loss::CONTACT);
    }
}

/// This runs for every packet that leaves the scope, and nearly all end at the lookup.
#[cgroup_skb(egress)]
pub fn on_packet_out(context: SkBuffContext) -> i32 {
    let packet = context.skb.skb;
    // SAFETY: a field of the program's context, which the verifier checks.
    let socket = unsafe { core::ptr::read_volatile(&raw const (*packet).__bindgen_anon_2.sk) };
    let socket = socket as u64;
    let Some(opening) = entry(OPENINGS.get_ptr_mut(socket)) else {
        return PASS;
    };
    let Some(payload) = Payload::of(packet) else {
        return PASS;
    };
    if opening.phase < phase::HELD {
        let step = read(opening, payload);
        if step == HelloStep::NeedMore as u32 {
            return PASS;
        }
        if step == HelloStep::Named as u32 {
            look_up_name(opening, packet);
        }
    }
    if opening.phase == phase::SEEN {
        return PASS;
    }
    // The cookie differs if an entry has outlived its socket, and another has got that address.
    if opening.phase == phase::HELD && opening.cookie == cookie(packet) {
        return hold_back(opening);
    }
    let _ = OPENINGS.remove(socket);
    PASS
}

#[inline(always)]
fn cookie(packet: *mut __sk_buff) -> u64 {
    // SAFETY: the helper takes the program's context.
    unsafe { bpf_get_socket_cookie(packet.cast()) }
}

/// Returns a [`HelloStep`].
#[inline(always)]
fn read(opening: &mut Opening, payload: Payload) -> u32 {
    if opening.phase == phase::BEFORE_HELLO {
        let first_byte = payload.byte(0).unwrap_or(0);
        if first_byte != HANDSHAKE {
            return wait_for_hello(opening, first_byte) as u32;
        }
        opening.phase = phase::IN_HELLO;
        opening.contact.hello_start = payload.sequence;
    }
    opening.step = HelloStep::NeedMore as u32;
    repeat(&mut Reading { opening, payload });
    opening.step
}

#[inline(always)]
fn wait_for_hello(opening: &mut Opening, first_byte: u8) -> HelloStep {
    // `CONNECT`, or a version of SOCKS.
    let is_proxied = opening.proxy_packets > 0 || matches!(first_byte, b'C' | 4 | 5);
    opening.proxy_packets += 1;
    if is_proxied && opening.proxy_packets <= MAX_PROXY_PACKETS {
        HelloStep::NeedMore
    } else {
        HelloStep::Nameless
    }
}

struct Reading<'a> {
    opening: &'a mut Opening,
    payload: Payload,
}

impl LoopBody for Reading<'_> {
    /// A packet that is sent again, or out of order, does not have the byte that the reader wants.
    #[inline(always)]
    fn step(&mut self, bytes_read: u32) -> bool {
        let opening = &mut *self.opening;
        let wanted = opening
            .contact
            .hello_start
            .wrapping_add(opening.reader.offset);
        let index = wanted.wrapping_sub(self.payload.sequence);
        let Some(byte) = self.payload.byte(index) else {
            return true;
        };
        let step = opening.reader.feed(byte);
        opening.step = step as u32;
        step != HelloStep::NeedMore || bytes_read + 1 >= MAX_BYTES_READ
    }
}

/// The hash of any other site's name goes no further.
#[inline(always)]
fn look_up_name(opening: &mut Opening, packet: *mut __sk_buff) {
    let Some(host) = entry(HOSTS.get_ptr_mut(opening.reader.hash)) else {
        return;
    };
    opening.contact.host = *host;
    opening.cookie = cookie(packet);
    if *host & HOLD_FLAG == 0 {
        opening.phase = phase::SEEN;
        report_now_and_then(&opening.contact);
    } else {
        opening.phase = phase::HELD;
    }
}

#[inline(always)]
fn report_now_and_then(contact: &HostContact) {
    let key = [
        contact.client.process_start,
        u64::from(contact.client.pid) << 32 | u64::from(contact.host),
    ];
    let now = hold::now();
    let reported = entry(REPORTED.get_ptr_mut(key));
    if reported.is_some_and(|then| now.wrapping_sub(*then) < REPORT_AGAIN_AFTER_NS) {
        return;
    }
    if CONTACTS.output::<HostContact>(contact, 0).is_ok() {
        let _ = REPORTED.insert(key, now, 0);
    } else {
        count_loss(loss::CONTACT);
    }
}

/// A connection that got through while the daemon was away is stopped at its next packet. If the
/// report finds no room, it is tried again when TCP sends the packet again.
#[inline(always)]
fn hold_back(opening: &mut Opening) -> i32 {
    if !hold::has_lease() {
        opening.has_escaped = 1;
        opening.is_reported = 0;
        return PASS;
    }
    if opening.is_reported == 0 {
        // First, since the daemon may clear it as soon as it has the report.
        opening.is_reported = 1;
        if CONTACTS.output::<HostContact>(&opening.contact, 0).is_err() {
            opening.is_reported = 0;
        }
    }
    DROP
}
