//! The first look at a system call, which every program on the host pays for.
//!
//! It rules out nearly all calls with as few helpers as it can. The hook is typed by BTF, so it may
//! read registers and the task in place, where `kernel::member` needs a call for each read.

use aya_ebpf::helpers::generated;
use mcpfence_ebpf::http::HeadMatcher;
use mcpfence_ebpf::tree::SYSCALLS;
use mcpfence_ebpf::types::call_kind;

use crate::http::discover::SHORTEST_REQUEST;
use crate::kernel::{current_pid, member, user};
use crate::maps::{DOUBTS, WATCHED, entry, in_scope, setup};
use crate::window::opaque;
use crate::{effects, pid_namespace};

/// A pointer whose type the verifier knows.
#[derive(Clone, Copy)]
pub struct Typed(pub *const u8);

impl Typed {
    #[inline(always)]
    fn current_task() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(
            unsafe { generated::bpf_get_current_task_btf() }
                .cast_const()
                .cast(),
        )
    }

    /// `offset` must be a constant to the verifier.
    #[inline(always)]
    fn field<T>(self, offset: u32) -> T {
        // SAFETY: the verifier checks that a member lies there, and a bad address reads as zero.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }
}

/// Whether the call is in the scope, and worth a closer look.
#[inline(always)]
pub fn matters(registers: Typed, result: i64) -> bool {
    let number: u32 = registers.field(setup!(registers.syscall));
    if number as usize >= SYSCALLS {
        return false;
    }
    // Linux 6.1 does not carry a comparison over to a copy of the value, so a mask bounds it.
    let kind = setup!(call_kinds.0[opaque(number.into()) as usize % SYSCALLS]);
    if kind == call_kind::IGNORED {
        return false;
    }
    if kind == call_kind::OTHER {
        return (result >= 0 || effects::is_refusal(result)) && in_scope();
    }
    if result <= 0 || !in_scope() {
        return false;
    }
    if result as u64 >= SHORTEST_REQUEST {
        let is_scattered = kind & call_kind::SCATTERED != 0;
        if is_scattered
            || HeadMatcher::could_start(user(registers.field(setup!(registers.args[1]))))
        {
            return true;
        }
    }
    let task = Typed::current_task();
    let pid = if pid_namespace::is_nested() {
        current_pid()
    } else {
        task.field(setup!(offsets.task_tgid))
    };
    if kind & call_kind::WRITE != 0 {
        return DOUBTS.get_ptr(pid).is_some();
    }
    let Some(watched) = entry(WATCHED.get_ptr_mut(pid)) else {
        return false;
    };
    inode_number(task, registers.field(setup!(registers.args[0]))) == watched.input.inode()
}

#[inline(always)]
fn inode_number(task: Typed, fd: u32) -> u64 {
    let files = Typed(task.field(setup!(offsets.task_files)));
    let table = Typed(files.field(setup!(offsets.files_fdt)));
    // The call succeeded, so the descriptor lies in the table, which never shrinks.
    let slots: u64 = table.field(setup!(offsets.fdtable_fd));
    let inode = member(
        member(slots + 8 * u64::from(fd), 0),
        setup!(offsets.file_inode),
    );
    member(inode, setup!(offsets.inode_ino))
}
