//! A program on the hook's tracepoint that returns at once, and so looks at no process.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::libc;

const PROG_LOAD: i32 = 5;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const PROG_TYPE_RAW_TRACEPOINT: u64 = 17;
/// `r0 = 0` and `exit`.
static INSTRUCTIONS: [u64; 2] = [0xb7, 0x95];

/// It is attached until this drops.
pub fn attach() -> io::Result<OwnedFd> {
    let kind_and_length = PROG_TYPE_RAW_TRACEPOINT | (INSTRUCTIONS.len() as u64) << 32;
    let program = bpf(
        PROG_LOAD,
        &[
            kind_and_length,
            INSTRUCTIONS.as_ptr() as u64,
            c"GPL".as_ptr() as u64,
        ],
    )?;
    bpf(
        RAW_TRACEPOINT_OPEN,
        &[c"sys_exit".as_ptr() as u64, program.as_raw_fd() as u64],
    )
}

/// `attributes` are the start of a `union bpf_attr`, whose rest the kernel takes for zero.
fn bpf(command: i32, attributes: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads the attributes, and the static data that they point to.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command,
            attributes.as_ptr(),
            size_of_val(attributes),
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: both commands give a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
