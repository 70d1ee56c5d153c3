//! Loads and attaches an `sk_lookup` program. aya cannot load a program anew over tables that exist.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_insn, bpf_prog_type};
use nix::errno::Errno;

/// The start of `union bpf_attr`, as `BPF_PROG_LOAD` reads it.
#[repr(C)]
#[derive(Default)]
struct LoadAttributes {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    /// The verifier's log, the kernel's version and the flags.
    unused: [u32; 6],
    name: [u8; 16],
    device: u32,
    attach_type: u32,
}

/// The program stays attached as long as the returned link is open.
pub fn attach(instructions: &[bpf_insn], namespace: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let attach_type = bpf_attach_type::BPF_SK_LOOKUP as u32;
    let load = LoadAttributes {
        program_type: bpf_prog_type::BPF_PROG_TYPE_SK_LOOKUP as u32,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: c"GPL v2".as_ptr() as u64,
        name: *b"on_lookup\0\0\0\0\0\0\0",
        attach_type,
        ..LoadAttributes::default()
    };
    let program = open(bpf_cmd::BPF_PROG_LOAD, &load)?;
    let link = [
        program.as_raw_fd(),
        namespace.as_raw_fd(),
        attach_type as i32,
        0,
    ];
    open(bpf_cmd::BPF_LINK_CREATE, &link)
}

fn open<T>(command: bpf_cmd, attributes: &T) -> io::Result<OwnedFd> {
    let pointer = std::ptr::from_ref(attributes);
    // SAFETY: for both commands the kernel only reads the attributes, and what they point to.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, command as u32, pointer, size_of::<T>()) };
    let fd = Errno::result(fd)? as RawFd;
    // SAFETY: the kernel has just opened it for us.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
