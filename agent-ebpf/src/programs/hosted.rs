//! Notices TLS connections to known MCP hosts. It changes no packet.
//!
//! Packets leave with no task of their own. Their scope is the table of openings, to which only a
//! task in the scope can add.

use core::ffi::c_void;

use aya_ebpf::bindings::{__sk_buff, BPF_F_NO_PREALLOC};
use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_loop, generated};
use aya_ebpf::macros::{cgroup_skb, map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, LruHashMap, RingBuf};
use aya_ebpf::programs::{RawTracePointContext, SkBuffContext};
use mcpfence_ebpf::hosted::{HANDSHAKE, HelloReader, HelloStep, HostContact, MAX_HOSTS};
use mcpfence_ebpf::http::Owner;
use mcpfence_ebpf::types::loss;

use crate::kernel::{Task, current_pid, current_uid};
use crate::maps::{count_loss, entry, in_scope};
use crate::socket::{CLOSE, SYN_SENT, Socket, TCP};

const PASS: i32 = 1;
/// A client may log in to a proxy for this many packets before its hello.
const MAX_PROXY_PACKETS: u32 = 8;
/// Enough for the headers of 180 extensions and the longest name.
const MAX_BYTES_READ: u32 = 1024;
const REPORT_AGAIN_AFTER_NS: u64 = 3_600_000_000_000;

#[map]
static HOSTS: HashMap<u64, u32> = HashMap::with_max_entries(MAX_HOSTS, BPF_F_NO_PREALLOC);

/// By socket, from `connect` until its first bytes have shown what it is for.
#[map]
static OPENINGS: HashMap<u64, Opening> = HashMap::with_max_entries(32768, BPF_F_NO_PREALLOC);

/// A cache of when each process was last reported for each host.
#[map]
static REPORTED: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(1024, 0);

/// Apart from the holds' events, so that a flood of connections can cost no hold.
#[map]
static CONTACTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);

#[repr(C)]
struct Opening {
    contact: HostContact,
    reader: HelloReader,
    /// The sequence number of the hello's first byte, once `has_hello`.
    hello_start: u32,
    has_hello: u32,
    proxy_packets: u32,
    step: u32,
}

#[raw_tracepoint(tracepoint = "inet_sock_set_state")]
pub fn on_connection_state(context: RawTracePointContext) -> i32 {
    let socket = Socket(context.arg(0));
    match context.arg(2) {
        SYN_SENT if in_scope() && socket.protocol() == TCP => began_connecting(socket),
        // A removal takes a lock, and a lookup does not.
        CLOSE if OPENINGS.get_ptr(socket.0).is_some() => {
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
            host: 0,
        },
        reader: HelloReader::START,
        hello_start: 0,
        has_hello: 0,
        proxy_packets: 0,
        step: 0,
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
    if let Some(opening) = entry(OPENINGS.get_ptr_mut(socket))
        && let Some(payload) = Payload::of(packet)
    {
        let step = opening.take(payload);
        if step == HelloStep::Named as u32 {
            report(opening);
        }
        if step != HelloStep::NeedMore as u32 {
            let _ = OPENINGS.remove(socket);
        }
    }
    PASS
}

/// The data in a TCP packet.
#[derive(Clone, Copy)]
struct Payload {
    packet: *mut __sk_buff,
    /// Its offset in the packet.
    start: u32,
    length: u32,
    sequence: u32,
}

impl Payload {
    /// `None` if there is no data, or the packet is a tunnel's wrapping of the socket's own.
    #[inline(always)]
    fn of(packet: *mut __sk_buff) -> Option<Self> {
        const SYN: u8 = 2;
        let ip: [u8; 10] = load(packet, 0)?;
        let (protocol, tcp_start) = match ip[0] >> 4 {
            4 => (ip[9], u32::from(ip[0] & 0xf) * 4),
            _ => (ip[6], 40),
        };
        if u16::from(protocol) != TCP {
            return None;
        }
        let tcp: [u8; 14] = load(packet, tcp_start)?;
        let start = tcp_start + u32::from(tcp[12] >> 4) * 4;
        // SAFETY: a field of the program's context, which the verifier checks.
        let end = unsafe { core::ptr::read_volatile(&raw const (*packet).len) };
        if start >= end {
            return None;
        }
        let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
        Some(Self {
            packet,
            start,
            length: end - start,
            // With TCP Fast Open a SYN has data, and takes the first number for itself.
            sequence: sequence.wrapping_add((tcp[13] & SYN != 0).into()),
        })
    }

    #[inline(always)]
    fn byte(&self, index: u32) -> Option<u8> {
        if index >= self.length {
            return None;
        }
        let [byte] = load(self.packet, self.start + index)?;
        Some(byte)
    }
}

#[inline(always)]
fn load<const N: usize>(packet: *mut __sk_buff, offset: u32) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let to = bytes.as_mut_ptr().cast();
    // SAFETY: the size is that of the array.
    match unsafe { generated::bpf_skb_load_bytes(packet.cast(), offset, to, N as u32) } {
        0 => Some(bytes),
        _ => None,
    }
}

struct Reading<'a> {
    opening: &'a mut Opening,
    payload: Payload,
}

impl Opening {
    /// Returns a [`HelloStep`].
    #[inline(always)]
    fn take(&mut self, payload: Payload) -> u32 {
        if self.has_hello == 0 {
            let first = payload.byte(0).unwrap_or(0);
            if first != HANDSHAKE {
                return self.take_before_hello(first) as u32;
            }
            self.has_hello = 1;
            self.hello_start = payload.sequence;
        }
        self.step = HelloStep::NeedMore as u32;
        let mut reading = Reading {
            opening: self,
            payload,
        };
        let body = feed_reader as *mut c_void;
        // SAFETY: `feed_reader` has the signature that the helper calls, and gets the context it expects.
        unsafe { bpf_loop(MAX_BYTES_READ, body, (&raw mut reading).cast(), 0) };
        self.step
    }

    #[inline(always)]
    fn take_before_hello(&mut self, first_byte: u8) -> HelloStep {
        // `CONNECT`, or a version of SOCKS.
        let is_proxied = self.proxy_packets > 0 || matches!(first_byte, b'C' | 4 | 5);
        self.proxy_packets += 1;
        if is_proxied && self.proxy_packets <= MAX_PROXY_PACKETS {
            HelloStep::NeedMore
        } else {
            HelloStep::Nameless
        }
    }
}

/// The body of the `bpf_loop`: returning 1 ends it. A packet that is sent again, or out of order,
/// does not have the byte that the reader wants.
extern "C" fn feed_reader(_: u64, reading: &mut Reading<'_>) -> u64 {
    let opening = &mut *reading.opening;
    let wanted = opening.hello_start.wrapping_add(opening.reader.offset);
    let index = wanted.wrapping_sub(reading.payload.sequence);
    let Some(byte) = reading.payload.byte(index) else {
        return 1;
    };
    let step = opening.reader.feed(byte);
    opening.step = step as u32;
    (step != HelloStep::NeedMore).into()
}

/// The hash of any other site's name goes no further.
#[inline(always)]
fn report(opening: &mut Opening) {
    let Some(host) = entry(HOSTS.get_ptr_mut(opening.reader.hash)) else {
        return;
    };
    let contact = &mut opening.contact;
    contact.host = (*host).into();
    let key = [
        contact.client.process_start,
        u64::from(contact.client.pid) << 32 | contact.host,
    ];
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    let reported = entry(REPORTED.get_ptr_mut(key));
    if reported.is_some_and(|then| now.wrapping_sub(*then) < REPORT_AGAIN_AFTER_NS) {
        return;
    }
    if CONTACTS.output::<HostContact>(&*contact, 0).is_ok() {
        let _ = REPORTED.insert(key, now, 0);
    } else {
        count_loss(loss::CONTACT);
    }
}
