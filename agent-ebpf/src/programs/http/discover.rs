//! Catches a request that reaches a server without having passed the daemon.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::{bpf_loop, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use mcpfence_ebpf::http::{Endpoint, Flow, HEAD_WINDOW, HeadMatcher, mode, quiet_key, steering};
use mcpfence_ebpf::types::{action, traffic};

use super::socket::{MPTCP, Socket, TCP};
use super::{DIALERS, HTTP_MODE, listener_at, real_client, steering_of};
use crate::hold;
use crate::kernel::{Task, current_uid, user};
use crate::maps::entry;
use crate::syscall::Syscall;
use crate::window::{Buffer, Scratch, opaque};

/// No request line is shorter.
const SHORTEST_REQUEST: u64 = 14;

// Topics in `QUIET` beside routes.
const STRANGERS: u64 = 1;
const UNHELD: u64 = 2;

/// A cache of what needs no further event: routes that are not MCP, and misses already reported.
#[map]
static QUIET: LruHashMap<u64, u8> = LruHashMap::with_max_entries(4096, 0);

#[repr(C)]
struct Head {
    bytes: [u8; HEAD_WINDOW],
    matcher: HeadMatcher,
    flow: Flow,
    case: Case,
}

#[map]
static HEAD: PerCpuArray<Head> = PerCpuArray::with_max_entries(1, 0);

/// This runs for every read in the scope, so it starts with the cheapest test that nearly all fail.
#[inline(always)]
pub fn read_completed(call: &Syscall) -> Option<()> {
    if call.result < SHORTEST_REQUEST {
        return None;
    }
    let buffer = Buffer::of(call);
    let [start, room] = buffer.piece(0);
    let first_bytes = user(start);
    if !HeadMatcher::could_start(first_bytes) {
        return None;
    }
    let head = entry(HEAD.get_ptr_mut(0))?;
    head.matcher = HeadMatcher::new(first_bytes);

    let (task, fd) = (Task::current(), call.arg::<0>() as u32);
    let (mode, channel) = (*HTTP_MODE.get(0)?, task.channel(fd));
    let socket = Socket(task.sock(fd));
    if mode == mode::OFF || !channel.is_socket() || !matches!(socket.protocol(), TCP | MPTCP) {
        return None;
    }
    if !call.is_native() || !hold::is_leased() {
        return None;
    }
    head.flow = Flow {
        client: socket.remote(),
        server: socket.local(),
    };
    let case = &mut head.case;
    case.examine(socket, &head.flow, mode)?;
    if case.obstacle != 0 && QUIET.get_ptr(case.topic).is_some() {
        return None;
    }

    let is_mcp = head.looks_like_mcp(start, room.min(call.result), call.result);
    let case = &head.case;
    let is_ignored = QUIET
        .get_ptr(quiet_key(case.listener, head.matcher.route))
        .is_some();
    // On a governed listener the relay tells which POSTs are MCP, which it does better.
    if !(case.is_steered && head.matcher.is_post() || is_mcp && !is_ignored) {
        return None;
    }
    let (chosen, topic) = match case.obstacle {
        0 => (hold::choose(), quiet_key(channel.inode(), UNHELD)),
        obstacle => (obstacle, case.topic),
    };
    // Unless the server is stopped, only a request that looks like a call is worth a miss.
    if chosen != action::STOPPED && !(is_mcp && head.matcher.is_post()) {
        return None;
    }
    if chosen != action::STOPPED && chosen != action::RUNNING {
        QUIET.insert(topic, 1, BPF_NOEXIST.into()).ok()?;
    }
    // The event carries the server's address in place of the bytes, which hold credentials.
    let event = &mut Scratch::with(buffer)?.event;
    event.window_length = size_of::<Endpoint>() as u64;
    // SAFETY: the window is aligned as the words before it, and larger than an endpoint.
    unsafe {
        event
            .window
            .as_mut_ptr()
            .cast::<Endpoint>()
            .write(head.flow.server)
    };
    hold::describe(&mut event.hold, call, channel, traffic::HTTP);
    hold::place(event, chosen);
    Some(())
}

struct Case {
    listener: u64,
    is_steered: bool,
    /// One of [`action`] if the server may not be held, and the key under which that is reported.
    obstacle: u8,
    topic: u64,
}

impl Case {
    /// `None` if the connection is no concern of ours.
    #[inline(always)]
    fn examine(&mut self, socket: Socket, flow: &Flow, mode: u32) -> Option<()> {
        let is_near = socket.is_in_own_namespace();
        if is_near && real_client(flow).is_some() {
            return None;
        }
        let Some(listener) = listener_at(&flow.server).filter(|_| is_near) else {
            let topic = quiet_key(socket.namespace().into(), u64::from(flow.server.port) << 32);
            let obstacle = if is_near {
                action::UNTRACKED
            } else {
                action::OTHER_NAMESPACE
            };
            *self = Self {
                listener: 0,
                is_steered: false,
                obstacle,
                topic,
            };
            return Some(());
        };
        let steering = steering_of(listener, flow.server.port);
        let is_steered = steering == steering::ON;
        if steering == steering::NEVER || !is_steered && mode != mode::DISCOVER {
            return None;
        }
        // Nobody can open a new connection past the steering, so those holds are few.
        let may_hold = is_steered
            || entry(DIALERS.get_ptr_mut(flow))
                .is_some_and(|dialer| dialer.uid == 0 || dialer.uid == current_uid());
        let obstacle = if may_hold { 0 } else { action::STRANGER };
        *self = Self {
            listener: listener.id,
            is_steered,
            obstacle,
            topic: quiet_key(listener.id, STRANGERS),
        };
        Some(())
    }
}

impl Head {
    /// `length` bytes lie at `start`, of a read of `total`.
    #[inline(always)]
    fn looks_like_mcp(&mut self, start: u64, length: u64, total: u64) -> bool {
        // The mask changes nothing, but it shows the verifier the bounds.
        let size =
            (opaque(length.clamp(1, HEAD_WINDOW as u64) - 1) as u32 & (HEAD_WINDOW as u32 - 1)) + 1;
        // SAFETY: the size is at most that of the array.
        if unsafe {
            generated::bpf_probe_read_user(
                self.bytes.as_mut_ptr().cast(),
                size,
                start as *const c_void,
            )
        } != 0
        {
            return false;
        }
        let mut context: *mut Self = self;
        // SAFETY: `feed_head` has the signature that the helper calls, and gets the context it expects.
        unsafe { bpf_loop(size, feed_head as *mut c_void, (&raw mut context).cast(), 0) };
        self.matcher.looks_like_mcp(total > size.into())
    }
}

/// The body of the `bpf_loop`: returning 1 ends it.
extern "C" fn feed_head(index: u64, head: &mut &mut Head) -> u64 {
    let byte = head.bytes[index as usize & (HEAD_WINDOW - 1)];
    head.matcher.feed(byte).into()
}
