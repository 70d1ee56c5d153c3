//! Catches a request that does not pass the daemon: where a server reads it, or else where a
//! client writes it.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use mcpfence_ebpf::http::{Endpoint, Flow, HEAD_WINDOW, HeadMatcher, mode, quiet_key, steering};
use mcpfence_ebpf::types::{ChannelId, action, traffic};

use super::{
    DIALERS, HTTP_MODE, PORTS, PUBLISHED, QUIET, listener_at, real_client, steering_of, topic,
};
use crate::kernel::{Task, current_pid, current_uid, user};
use crate::maps::entry;
use crate::repeat::{LoopBody, repeat};
use crate::socket::{MPTCP, Socket, TCP};
use crate::syscall::Syscall;
use crate::window::{Buffer, Scratch, opaque};
use crate::{docker, hold};

/// No request line is shorter.
pub const SHORTEST_REQUEST: u64 = 14;

#[repr(C)]
struct Head {
    bytes: [u8; HEAD_WINDOW],
    length: u32,
    matcher: HeadMatcher,
    flow: Flow,
    case: Case,
}

#[map]
static HEAD: PerCpuArray<Head> = PerCpuArray::with_max_entries(1, 0);

/// The start of an HTTP request that a system call has moved through a socket.
struct Request {
    head: &'static mut Head,
    socket: Socket,
    channel: ChannelId,
    mode: u32,
    /// Where its first piece lies.
    start: u64,
    length: u64,
}

#[inline(always)]
fn request_in(call: &Syscall) -> Option<Request> {
    if call.result < SHORTEST_REQUEST {
        return None;
    }
    let [start, room] = Buffer::of(call).piece(0);
    let first_bytes = user(start);
    if !HeadMatcher::could_start(first_bytes) {
        return None;
    }
    let head = entry(HEAD.get_ptr_mut(0))?;
    head.matcher = HeadMatcher::new(first_bytes);

    let (task, fd) = (Task::current(), call.arg::<0>() as u32);
    let (mode, channel) = (*HTTP_MODE.get(0)?, task.channel(fd));
    let socket = Socket(task.sock(fd));
    if !channel.is_socket() || !(socket.is_unix() || matches!(socket.protocol(), TCP | MPTCP)) {
        return None;
    }
    if !call.is_native() || !hold::is_allowed() {
        return None;
    }
    Some(Request {
        head,
        socket,
        channel,
        mode,
        start,
        length: room.min(call.result),
    })
}

#[inline(always)]
pub fn read_completed(call: &Syscall) -> Option<()> {
    let Request {
        head,
        socket,
        channel,
        mode,
        start,
        length,
    } = request_in(call)?;
    if mode == mode::OFF {
        return None;
    }
    head.flow = Flow {
        client: socket.remote(),
        server: socket.local(),
    };
    let case = &mut head.case;
    if socket.is_unix() {
        case.examine_unix(socket, mode)?;
    } else {
        case.examine(socket, &head.flow, mode)?;
    }
    if case.obstacle != 0 && QUIET.get_ptr(case.topic).is_some() {
        return None;
    }

    let is_mcp = head.looks_like_mcp(start, length, call.result);
    let case = &head.case;
    let is_ignored = QUIET
        .get_ptr(quiet_key(case.listener, head.matcher.route))
        .is_some();
    // On a governed listener the relay tells which POSTs are MCP, which it does better.
    if !(case.is_steered && head.matcher.is_post() || is_mcp && !is_ignored) {
        return None;
    }
    if case.obstacle == action::UNIX_SOCKET && head.matcher.may_be_upload() {
        return None;
    }
    let (chosen, topic) = match case.obstacle {
        0 => (hold::choose(), quiet_key(channel.inode(), topic::UNHELD)),
        obstacle => (obstacle, case.topic),
    };
    // Unless the server is stopped, only a request that looks like a call is worth a miss.
    if chosen != action::STOPPED && !(is_mcp && head.matcher.is_post()) {
        return None;
    }
    if chosen != action::STOPPED && chosen != action::RUNNING {
        QUIET.insert(topic, 1, BPF_NOEXIST.into()).ok()?;
    }
    report(call, &head.flow.server, channel, traffic::HTTP, chosen)
}

/// A call to a server outside the scope is seen only here. It is reported once for each process
/// and port.
#[inline(always)]
pub fn write_completed(call: &Syscall) -> Option<()> {
    let request = request_in(call)?;
    if request.socket.is_unix() {
        return docker::request_written(request.start, request.length);
    }
    let head = request.head;
    head.flow.server = request.socket.remote();
    let port = head.flow.server.port;
    let is_declared = PORTS.get_ptr(port).is_some();
    let topic = quiet_key(
        current_pid().into(),
        u64::from(port) << 32 | topic::OUTBOUND,
    );
    if !head.matcher.is_post()
        || request.mode == mode::OFF
        || !is_declared && request.mode != mode::DISCOVER
        || !request.socket.is_in_own_namespace()
        || listener_at(&head.flow.server).is_some()
        || QUIET.get_ptr(topic).is_some()
        || QUIET
            .get_ptr(quiet_key(request.channel.inode(), topic::CROSSED))
            .is_some()
    {
        return None;
    }
    let is_mcp = head.looks_like_mcp(request.start, request.length, call.result);
    if !(is_declared || is_mcp && !head.matcher.may_be_upload()) {
        return None;
    }
    QUIET.insert(topic, 1, BPF_NOEXIST.into()).ok()?;
    let server = &head.flow.server;
    report(
        call,
        server,
        request.channel,
        traffic::OUTBOUND,
        action::WRITTEN,
    )
}

/// The event carries the server's address in place of the bytes, which hold credentials.
#[inline(always)]
fn report(
    call: &Syscall,
    server: &Endpoint,
    channel: ChannelId,
    kind: u8,
    chosen: u8,
) -> Option<()> {
    let event = &mut Scratch::get()?.event;
    event.window_length = size_of::<Endpoint>() as u64;
    // SAFETY: the window is aligned as the words before it, and larger than an endpoint.
    unsafe { event.window.as_mut_ptr().cast::<Endpoint>().write(*server) };
    hold::describe(&mut event.hold, call, channel, kind);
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
        if real_client(flow).is_some() {
            return None;
        }
        let Some(listener) = listener_at(&flow.server) else {
            let port = u64::from(flow.server.port);
            let topic = quiet_key(flow.server.namespace.into(), port << 32);
            *self = Self::obstructed(action::UNTRACKED, topic);
            return Some(());
        };
        let is_near = socket.is_in_own_namespace();
        let is_published = !is_near && PUBLISHED.get(0) == Some(&1);
        let steering = steering_of(listener, flow.server.port);
        let is_steered = steering == steering::ON;
        if steering > steering::ON || !(is_steered || is_published || mode == mode::DISCOVER) {
            return None;
        }
        // Nobody can open a new connection past the steering, so those holds are few. A container's
        // server is there for all of this host's users, whichever account it runs under.
        let may_hold = is_steered
            || is_published
            || entry(DIALERS.get_ptr_mut(flow))
                .is_some_and(|dialer| !is_near || dialer.uid == 0 || dialer.uid == current_uid());
        let obstacle = if may_hold { 0 } else { action::STRANGER };
        *self = Self {
            listener: listener.id,
            is_steered,
            obstacle,
            topic: quiet_key(listener.id, topic::STRANGERS),
        };
        Some(())
    }

    /// The same for a Unix socket. A pair may be some program's standard input.
    #[inline(always)]
    fn examine_unix(&mut self, socket: Socket, mode: u32) -> Option<()> {
        if mode != mode::DISCOVER || !socket.has_name() {
            return None;
        }
        let topic = quiet_key(Task::current().process_start(), topic::UNIX_SOCKET);
        *self = Self::obstructed(action::UNIX_SOCKET, topic);
        Some(())
    }

    #[inline(always)]
    fn obstructed(obstacle: u8, topic: u64) -> Self {
        Self {
            listener: 0,
            is_steered: false,
            obstacle,
            topic,
        }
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
        self.length = size;
        repeat(&mut &mut *self);
        self.matcher.looks_like_mcp(total > size.into())
    }
}

impl LoopBody for &mut Head {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let byte = self.bytes[index as usize & (HEAD_WINDOW - 1)];
        index >= self.length || self.matcher.feed(byte)
    }
}
