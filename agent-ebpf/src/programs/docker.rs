//! Notes which container a client of Docker attaches to. Only its requests show that.

use core::ffi::c_void;

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use mcpfence_ebpf::matcher::word;
use mcpfence_ebpf::types::{DOCKER_PATH_BYTES, DockerRequests};

use crate::kernel::{Task, current_pid, user};
use crate::maps::{WATCHED, entry};

/// The length of `POST /v1.41/`.
const PATH_START: u64 = 12;

/// A cache, by process id: an entry is needed only until the process's first hold.
#[map]
static DOCKER_REQUESTS: LruHashMap<u32, DockerRequests> = LruHashMap::with_max_entries(1024, 0);

static NO_REQUESTS: DockerRequests = DockerRequests {
    process_start: 0,
    container: [0; _],
    exec: [0; _],
};

/// The current process has written `length` bytes of an HTTP request, from `start`, to a Unix socket.
#[inline(always)]
pub fn request_written(start: u64, length: u64) -> Option<()> {
    let is_whole = length >= PATH_START + DOCKER_PATH_BYTES as u64;
    if !is_whole || user::<u64>(start) != const { word("POST /v1") } {
        return None;
    }
    let path: u64 = user(start + PATH_START);
    let is_exec = path << 24 == const { word("exec/") << 24 };
    if !is_exec && path != const { word("containe") } {
        return None;
    }
    let pid = current_pid();
    WATCHED.get_ptr(pid)?;
    let process_start = Task::current().process_start();
    let known = entry(DOCKER_REQUESTS.get_ptr_mut(pid));
    if known.is_none_or(|requests| requests.process_start != process_start) {
        #[expect(
            clippy::needless_borrows_for_generic_args,
            reason = "a copy would fill the stack"
        )]
        DOCKER_REQUESTS.insert(pid, &NO_REQUESTS, 0).ok()?;
    }
    let requests = entry(DOCKER_REQUESTS.get_ptr_mut(pid))?;
    requests.process_start = process_start;
    let target = if is_exec {
        &mut requests.exec
    } else {
        &mut requests.container
    };
    let source = (start + PATH_START) as *const c_void;
    // SAFETY: the size is that of the array.
    unsafe {
        generated::bpf_probe_read_user(target.as_mut_ptr().cast(), DOCKER_PATH_BYTES as u32, source)
    };
    Some(())
}
