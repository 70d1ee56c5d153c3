//! The kernel programs. Each checks the scope before it looks at more than a system call's number.

#![no_std]
#![no_main]
// Kernel memory and BPF helpers are reached only through unsafe code.
#![allow(unsafe_code)]

mod context;
mod docker;
mod effects;
mod exec;
mod glance;
mod hold;
mod hosted;
mod http;
mod kernel;
mod maps;
mod network;
mod packet;
mod path;
mod pid_namespace;
mod repeat;
mod socket;
mod stdio;
mod syscall;
mod tree;
mod watch;
mod window;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};

use crate::glance::Typed;
use crate::kernel::{Task, member};
use crate::maps::{in_scope, setup};
use crate::syscall::Syscall;

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn on_exec(context: RawTracePointContext) -> i32 {
    if in_scope() {
        exec::executed(context.arg(2));
        watch::executed(&context);
        effects::executed();
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_fork")]
pub fn on_fork(context: RawTracePointContext) -> i32 {
    if in_scope() {
        let child = Task::at(context.arg(1));
        exec::forked(child);
        watch::forked(child);
        tree::forked(child);
    }
    0
}

#[raw_tracepoint(tracepoint = "sched_process_exit")]
pub fn on_exit(_: RawTracePointContext) -> i32 {
    if in_scope() && Task::current().is_last_thread() {
        exec::exited();
        watch::exited();
        tree::exited();
    }
    0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn on_syscall_exit(context: BtfTracePointContext) -> i32 {
    let result: i64 = context.arg(1);
    if !glance::matters(Typed(context.arg(0)), result) {
        return 0;
    }
    // Read again as a plain number, which the verifier lets us add to and pass on.
    let call = Syscall::new(member(context.as_ptr() as u64, 0), result as u64);
    if effects::call_returned(&call) || result < 0 {
        return 0;
    }
    if call.is_read() {
        stdio::read_completed(&call);
        http::discover::read_completed(&call);
    } else if call.is_write() {
        stdio::write_completed(&call);
        http::discover::write_completed(&call);
    } else if call.number == setup!(syscalls.pipe2) || call.number == setup!(syscalls.pipe) {
        watch::pipe_made(&call);
    }
    0
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// The kernel offers its tracing helpers only to programs under a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 7] = *b"GPL v2\0";
