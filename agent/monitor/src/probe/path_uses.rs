//! The system calls that are evidence, and where each has its paths.

use mcpfence_ebpf::tree::{PathUse, PathUses, act};

/// The libc crate does not name these on every target.
const SYS_RENAMEAT: i64 = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};
const SYS_TRUNCATE: i64 = if cfg!(target_arch = "x86_64") { 76 } else { 45 };

const EVERYWHERE: &[(i64, &[PathUse])] = &[
    (libc::SYS_openat, &[at(act::OPEN, 1)]),
    (libc::SYS_openat2, &[at(act::OPEN_HOW, 1)]),
    (libc::SYS_mkdirat, &[at(act::WRITE, 1)]),
    (libc::SYS_mknodat, &[at(act::WRITE, 1)]),
    (libc::SYS_fchmodat, &[at(act::WRITE, 1)]),
    (libc::SYS_symlinkat, &[at(act::WRITE, 2)]),
    // A hard link lets a file be read under another name.
    (libc::SYS_linkat, &[at(act::READ, 1), at(act::WRITE, 3)]),
    (SYS_TRUNCATE, &[plain(act::WRITE, 0)]),
    (libc::SYS_unlinkat, &[at(act::REMOVE, 1)]),
    (SYS_RENAMEAT, &[at(act::REMOVE, 1), at(act::WRITE, 3)]),
    (
        libc::SYS_renameat2,
        &[at(act::REMOVE, 1), at(act::WRITE, 3)],
    ),
    (libc::SYS_execve, &[plain(act::RUN, 0)]),
    (libc::SYS_execveat, &[at(act::RUN, 1)]),
    (libc::SYS_connect, &[plain(act::CONNECT_UNIX, 1)]),
];

/// The older forms of some of those.
#[cfg(target_arch = "x86_64")]
const HERE: &[(i64, &[PathUse])] = &[
    (libc::SYS_open, &[plain(act::OPEN, 0)]),
    (libc::SYS_creat, &[plain(act::CREATE, 0)]),
    (libc::SYS_mkdir, &[plain(act::WRITE, 0)]),
    (libc::SYS_mknod, &[plain(act::WRITE, 0)]),
    (libc::SYS_chmod, &[plain(act::WRITE, 0)]),
    (libc::SYS_symlink, &[plain(act::WRITE, 1)]),
    (libc::SYS_link, &[plain(act::READ, 0), plain(act::WRITE, 1)]),
    (libc::SYS_unlink, &[plain(act::REMOVE, 0)]),
    (libc::SYS_rmdir, &[plain(act::REMOVE, 0)]),
    (
        libc::SYS_rename,
        &[plain(act::REMOVE, 0), plain(act::WRITE, 1)],
    ),
];
#[cfg(target_arch = "aarch64")]
const HERE: &[(i64, &[PathUse])] = &[];

pub(super) fn table() -> PathUses {
    let mut table = PathUses::default();
    for &(number, uses) in EVERYWHERE.iter().chain(HERE) {
        table.0[number as usize][..uses.len()].copy_from_slice(uses);
    }
    table
}

const fn plain(act: u8, position: u8) -> PathUse {
    PathUse {
        act,
        position,
        has_folder: 0,
        unused: 0,
    }
}

const fn at(act: u8, position: u8) -> PathUse {
    PathUse {
        has_folder: 1,
        ..plain(act, position)
    }
}
