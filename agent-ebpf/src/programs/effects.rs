//! Reports the files, programs and addresses that a watched tree uses.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, PerCpuArray, RingBuf};
use mcpfence_ebpf::http::Endpoint;
use mcpfence_ebpf::matcher::word;
use mcpfence_ebpf::tree::{EffectHead, NAMES_BYTES, PathUse, SYSCALLS, TEXT_BYTES, act};

use crate::hold::now;
use crate::kernel::{Task, current_pid, member, user};
use crate::maps::{entry, setup};
use crate::path::{self, Top};
use crate::syscall::Syscall;
use crate::tree::membership;
use crate::window::opaque;

const AT_FDCWD: i32 = -100;
const AF_UNIX: u16 = 1;
/// `O_WRONLY`, `O_RDWR`, `O_CREAT` and `O_TRUNC`.
const WRITING_FLAGS: u64 = 0o1103;
const O_PATH: u64 = 0o10000000;
const S_IFMT: u16 = 0o170000;
const S_IFDIR: u16 = 0o040000;
const S_IFIFO: u16 = 0o010000;

/// Nobody is woken for these: the daemon comes for them.
#[map]
static EFFECTS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// By tree: how many effects found no room.
#[map]
static EFFECTS_LOST: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1024, 0);

#[repr(C)]
struct Draft {
    head: EffectHead,
    names: [u8; NAMES_BYTES],
    /// The text starts where the names end.
    room: [u8; TEXT_BYTES],
}

/// One for `exec`, and one for the return of a system call.
#[map]
static EFFECT_DRAFTS: PerCpuArray<Draft> = PerCpuArray::with_max_entries(2, 0);

#[repr(C)]
struct Connection {
    head: EffectHead,
    to: Endpoint,
}

/// `EPERM`, `EACCES`, and the `EXDEV` with which Landlock refuses a move.
#[inline(always)]
pub fn is_refusal(result: i64) -> bool {
    matches!(result, -1 | -13 | -18)
}

/// Returns whether the call is of a kind that is evidence.
#[inline(always)]
pub fn call_returned(call: &Syscall) -> bool {
    // Linux 6.1 does not carry a comparison over to a copy of the value, so a mask bounds it.
    let number = opaque(call.number.into()) % SYSCALLS as u64;
    if call.number as usize >= SYSCALLS || setup!(path_uses.0[number as usize][0].act) == act::NONE
    {
        return false;
    }
    if let Some(tree) = watched_tree().filter(|_| call.is_native()) {
        for index in 0..2 {
            report_path(call.registers, call.result, tree, number, index);
        }
    }
    true
}

/// The verifier checks an exported function once, whoever calls it. Inlined, this one's loop would
/// be checked again for each way to it, which is too much for Linux 6.12.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_path(registers: u64, result: u64, tree: u64, number: u64, index: u64) -> u32 {
    let used = setup!(path_uses.0[number as usize % SYSCALLS][index as usize % 2]);
    let call = Syscall::new(registers, result);
    u32::from(used.act != act::NONE && report_use(&call, tree, &used).is_some())
}

#[inline(always)]
pub fn executed() {
    if let Some(tree) = watched_tree() {
        report_program(tree);
    }
}

/// Exported, as [`report_path`] is.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_program(tree: u64) -> u32 {
    let Some(draft) = Draft::begin(0, tree, act::RUN) else {
        return 0;
    };
    let program = member(Task::current().memory(), setup!(offsets.mm_exe_file));
    draft.name(path::of_file(program));
    draft.send(0);
    1
}

#[inline(always)]
pub fn connecting(tree: u64, to: Endpoint, is_refused: bool) {
    let head = EffectHead {
        time: now(),
        tree,
        act: act::CONNECT,
        is_refused: is_refused.into(),
        ..EffectHead::default()
    };
    let connection = Connection { head, to };
    output(
        tree,
        (&raw const connection).cast(),
        size_of::<Connection>(),
    );
}

#[inline(always)]
fn watched_tree() -> Option<u64> {
    Some(
        membership(current_pid())
            .filter(|it| it.is_watched != 0)?
            .tree,
    )
}

#[inline(always)]
fn report_use(call: &Syscall, tree: u64, used: &PathUse) -> Option<()> {
    let is_refused = (call.result as i64) < 0;
    let flags = match used.act {
        act::OPEN => call.arg_at(used.position + 1),
        act::OPEN_HOW => user(call.arg_at(used.position + 1)),
        _ => WRITING_FLAGS,
    };
    let is_open = used.act >= act::OPEN;
    // A program that did start is reported by its real path.
    if flags & O_PATH != 0 || used.act == act::RUN && !is_refused {
        return None;
    }
    let done = match used.act {
        _ if is_open && flags & WRITING_FLAGS == 0 => act::READ,
        _ if is_open => act::WRITE,
        other => other,
    };
    let draft = Draft::begin(1, tree, done)?;
    draft.head.is_refused = is_refused.into();
    let task = Task::current();
    let mut text = call.arg_at(used.position);
    let mut place = 0;
    if used.act == act::CONNECT_UNIX {
        text = unix_name(text)?;
    } else if is_open && !is_refused {
        // The file that was opened is the truth, whatever the path says by now.
        let file = task.file(call.result as u32);
        let kind = member::<u16>(
            member(file, setup!(offsets.file_inode)),
            setup!(offsets.inode_mode),
        ) & S_IFMT;
        if kind == S_IFIFO {
            return None;
        }
        draft.head.is_folder = (kind == S_IFDIR).into();
        place = path::of_file(file);
        text = 0;
    } else if user::<u8>(text) != b'/' {
        let folder = call.arg_at(used.position.wrapping_sub(1)) as i32;
        place = if used.has_folder == 0 || folder == AT_FDCWD {
            path::directory(task)
        } else {
            path::of_file(task.file(folder as u32))
        };
    }
    if place != 0 {
        let top = draft.name(place);
        if text == 0 && done == act::READ && top.is_some_and(|top| is_system_s(&top)) {
            return None;
        }
    }
    draft.send(text);
    Some(())
}

/// Where the name is in a `struct sockaddr_un`. An abstract one starts after a zero.
#[inline(always)]
fn unix_name(address: u64) -> Option<u64> {
    if user::<u16>(address) != AF_UNIX {
        return None;
    }
    Some(address + 2 + u64::from(user::<u8>(address + 2) == 0))
}

/// Libraries and the kernel's own files, which every program reads.
#[inline(always)]
fn is_system_s(top: &Top) -> bool {
    let first: u64 = member(top.first, 0);
    if starts_with(first, "usr\0") {
        let second: u64 = member(top.second, 0);
        return starts_with(second, "lib\0")
            || starts_with(second, "lib64\0")
            || starts_with(second, "share\0");
    }
    starts_with(first, "proc\0") || starts_with(first, "sys\0") || starts_with(first, "lib\0")
}

#[inline(always)]
const fn starts_with(name: u64, start: &str) -> bool {
    name & ((1 << (8 * start.len())) - 1) == word(start)
}

impl Draft {
    #[inline(always)]
    fn begin(index: u32, tree: u64, act: u8) -> Option<&'static mut Self> {
        let draft = entry(EFFECT_DRAFTS.get_ptr_mut(index))?;
        draft.head = EffectHead {
            tree,
            act,
            ..EffectHead::default()
        };
        Some(draft)
    }

    #[inline(always)]
    fn name(&mut self, place: u64) -> Option<Top> {
        let top = path::walk(
            place,
            Task::current(),
            &mut self.names,
            &mut self.head.names_length,
        );
        self.head.is_whole = top.is_some().into();
        top
    }

    /// `text` is the address of a path in the process, or zero.
    #[inline(always)]
    fn send(&mut self, text: u64) {
        self.head.time = now();
        let names = (opaque(self.head.names_length.into()) as usize).min(NAMES_BYTES);
        let start = core::ptr::from_mut(self).cast::<u8>();
        let mut length = size_of::<EffectHead>() + names;
        if text != 0 {
            // SAFETY: the draft has room for a longest text after the longest names.
            let written = unsafe {
                let target = start.add(length).cast();
                generated::bpf_probe_read_user_str(target, TEXT_BYTES as u32, text as *const c_void)
            };
            length += (opaque(written.max(0) as u64) as usize).min(TEXT_BYTES);
        }
        output(self.head.tree, start, length);
    }
}

#[inline(always)]
fn output(tree: u64, bytes: *const u8, length: usize) {
    let ring = (&raw const EFFECTS).cast_mut().cast();
    let flags = BPF_RB_NO_WAKEUP.into();
    // SAFETY: the verifier checks that the bytes lie in one object.
    if unsafe { generated::bpf_ringbuf_output(ring, bytes.cast_mut().cast(), length as u64, flags) }
        == 0
    {
        return;
    }
    match entry(EFFECTS_LOST.get_ptr_mut(tree)) {
        Some(lost) => *lost += 1,
        None => _ = EFFECTS_LOST.insert(tree, 1, 0),
    }
}
