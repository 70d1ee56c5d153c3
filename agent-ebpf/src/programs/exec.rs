//! Keeps each process's command line and directory as they were at its `exec`.

// A value of this size does not fit on the stack, so it is passed by reference.
#![expect(clippy::needless_borrows_for_generic_args)]

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray};
use mcpfence_ebpf::types::{COMMAND_LINE_BYTES, Exec, ExemptKey};

use crate::kernel::{Task, current_pid, member};
use crate::maps::{entry, setup};
use crate::path;
use crate::window::opaque;

/// By process id. Without an entry, the daemon goes by /proc.
#[map]
static EXECS: HashMap<u32, Exec> = HashMap::with_max_entries(32768, BPF_F_NO_PREALLOC);

/// The programs that the configuration exempts from holds.
#[map]
static EXEMPT: HashMap<ExemptKey, u8> = HashMap::with_max_entries(1024, BPF_F_NO_PREALLOC);

/// Too large for a program's stack.
#[repr(C)]
struct Draft {
    exec: Exec,
    key: ExemptKey,
}

#[map]
static DRAFT: PerCpuArray<Draft> = PerCpuArray::with_max_entries(1, 0);

/// `program` is the kernel's `struct linux_binprm *`.
#[inline(always)]
pub fn executed(program: u64) {
    let Some(draft) = entry(DRAFT.get_ptr_mut(0)) else {
        return;
    };
    let task = Task::current();
    let start: u64 = member(task.memory(), setup!(offsets.mm_arg_start));
    let end: u64 = member(task.memory(), setup!(offsets.mm_arg_end));
    let length = end.wrapping_sub(start);
    let size = opaque(length).min(COMMAND_LINE_BYTES as u64) as u32;
    let target = draft.exec.command_line.as_mut_ptr().cast();
    // SAFETY: the size is at most that of the array.
    let failed = unsafe { generated::bpf_probe_read_user(target, size, start as *const c_void) };
    draft.exec.process_start = task.process_start();
    draft.exec.command_line_length = length as u32;
    draft.exec.is_exempt = draft.is_exempt(task, program, start, end).into();
    let exec = &mut draft.exec;
    let top = path::walk(
        path::directory(task),
        task,
        &mut exec.directory,
        &mut exec.directory_length,
    );
    exec.has_directory = top.is_some().into();
    if failed != 0 || EXECS.insert(current_pid(), &draft.exec, 0).is_err() {
        exited();
    }
}

#[inline(always)]
pub fn forked(child: Task) {
    let pid = child.pid();
    if pid == current_pid() {
        return;
    }
    if let Some(parent) = entry(EXECS.get_ptr_mut(current_pid()))
        && EXECS.insert(pid, &*parent, 0).is_ok()
        && let Some(copy) = entry(EXECS.get_ptr_mut(pid))
    {
        copy.process_start = child.process_start();
    }
}

#[inline(always)]
pub fn exited() {
    let _ = EXECS.remove(current_pid());
}

#[inline(always)]
pub fn is_exempt() -> bool {
    entry(EXECS.get_ptr_mut(current_pid())).is_some_and(|exec| {
        exec.is_exempt != 0 && exec.process_start == Task::current().process_start()
    })
}

impl Draft {
    /// By its short name, by the path that was executed, or by a script's path as its first
    /// argument. The command line lies from `start` to `end`.
    #[inline(always)]
    fn is_exempt(&mut self, task: Task, program: u64, start: u64, end: u64) -> bool {
        self.read_kernel_text(task.name_address());
        if self.is_listed() {
            return true;
        }
        self.read_kernel_text(member(program, setup!(offsets.binprm_filename)));
        if self.is_listed() {
            return true;
        }
        let argument = start + self.read_user_text(start);
        self.read_user_text(argument);
        argument < end && self.key[0] == b'/' && self.is_listed()
    }

    #[inline(always)]
    fn is_listed(&self) -> bool {
        EXEMPT.get_ptr(&self.key).is_some()
    }

    #[inline(always)]
    fn read_kernel_text(&mut self, address: u64) {
        let (key, size) = self.cleared_key();
        // SAFETY: the size is that of the key.
        unsafe { generated::bpf_probe_read_kernel_str(key, size, address as *const c_void) };
    }

    /// Returns the length with the closing zero.
    #[inline(always)]
    fn read_user_text(&mut self, address: u64) -> u64 {
        let (key, size) = self.cleared_key();
        // SAFETY: the size is that of the key.
        unsafe { generated::bpf_probe_read_user_str(key, size, address as *const c_void) as u64 }
    }

    #[inline(always)]
    fn cleared_key(&mut self) -> (*mut c_void, u32) {
        let key = self.key.as_mut_ptr().cast();
        let size = size_of::<ExemptKey>() as u32;
        // SAFETY: the size is that of the key. A read that fails zeroes its target, far faster
        // than a loop here would.
        unsafe { generated::bpf_probe_read_kernel(key, size, core::ptr::null()) };
        (key, size)
    }
}
