//! Works out what the kernel programs must be told about this kernel.

use anyhow::{Context, Result};
use mcpfence_ebpf::http::Network;
use mcpfence_ebpf::tree::{PathUses, act};
use mcpfence_ebpf::types::{CallKinds, Offsets, Registers, Setup, Syscalls, call_kind};

use super::btf::Btf;
use super::path_uses;
use crate::sys::arch::{self, KERNEL_REGISTERS, Saved};
use crate::sys::cgroup::Scope;
use crate::sys::{network, procfs};

pub fn for_this_kernel(scope: &Scope, holds_per_second: u32) -> Result<Setup> {
    let btf = Btf::of_kernel()?;
    let path_uses = path_uses::table();
    Ok(Setup {
        whole_host: (*scope == Scope::Host).into(),
        own_pid: std::process::id(),
        pid_namespace: procfs::nested_pid_namespace().unwrap_or(0),
        holds_per_second,
        nanos_per_tick: (1_000_000_000 / rustix::param::clock_ticks_per_second()) as u32,
        call_kinds: call_kinds(&path_uses),
        path_uses,
        syscalls: Syscalls {
            read: libc::SYS_read as u32,
            readv: libc::SYS_readv as u32,
            preadv2: libc::SYS_preadv2 as u32,
            recvfrom: libc::SYS_recvfrom as u32,
            recvmsg: libc::SYS_recvmsg as u32,
            write: libc::SYS_write as u32,
            writev: libc::SYS_writev as u32,
            sendto: libc::SYS_sendto as u32,
            sendmsg: libc::SYS_sendmsg as u32,
            pipe: arch::SYS_PIPE as u32,
            pipe2: libc::SYS_pipe2 as u32,
        },
        registers: registers(&btf)?,
        offsets: offsets(&btf)?,
        network: network(&btf)?,
    })
}

fn call_kinds(path_uses: &PathUses) -> CallKinds {
    use call_kind::{IGNORED, OTHER, READ, SCATTERED, WRITE};
    let mut kinds = path_uses.0.map(|[first, _]| {
        if first.act == act::NONE {
            IGNORED
        } else {
            OTHER
        }
    });
    for (number, kind) in [
        (libc::SYS_read, READ),
        (libc::SYS_recvfrom, READ),
        (libc::SYS_readv, READ | SCATTERED),
        (libc::SYS_preadv2, READ | SCATTERED),
        (libc::SYS_recvmsg, READ | SCATTERED),
        (libc::SYS_write, WRITE),
        (libc::SYS_sendto, WRITE),
        (libc::SYS_writev, WRITE | SCATTERED),
        (libc::SYS_sendmsg, WRITE | SCATTERED),
        (arch::SYS_PIPE, OTHER),
        (libc::SYS_pipe2, OTHER),
    ] {
        kinds[number as usize] = kind;
    }
    CallKinds(kinds)
}

fn registers(btf: &Btf) -> Result<Registers> {
    let at = |(member, index): Saved| anyhow::Ok(btf.offset("pt_regs", member)? + 8 * index);
    let [first, second, third, fourth] = KERNEL_REGISTERS.args.map(at);
    Ok(Registers {
        syscall: at(KERNEL_REGISTERS.syscall)?,
        args: [first?, second?, third?, fourth?],
        pc: at(KERNEL_REGISTERS.pc)?,
        sp: at(KERNEL_REGISTERS.sp)?,
        mode: at(KERNEL_REGISTERS.mode)?,
        mode_mask: KERNEL_REGISTERS.mode_mask,
        mode_native: KERNEL_REGISTERS.mode_native,
    })
}

fn offsets(btf: &Btf) -> Result<Offsets> {
    let task = |member| btf.offset("task_struct", member);
    Ok(Offsets {
        task_comm: task("comm")?,
        task_cred: task("cred")?,
        task_files: task("files")?,
        task_fs: task("fs")?,
        task_group_leader: task("group_leader")?,
        task_mm: task("mm")?,
        task_parent: task("parent")?,
        task_ptrace: task("ptrace")?,
        task_real_parent: task("real_parent")?,
        task_signal: task("signal")?,
        task_start_boottime: task("start_boottime")?,
        task_tgid: task("tgid")?,
        task_thread_pid: task("thread_pid")?,
        pid_level: btf.offset("pid", "level")?,
        pid_numbers: btf.offset("pid", "numbers")?,
        pid_namespace_inode: btf.offset("pid_namespace", "ns.inum")?,
        cred_euid: btf.offset("cred", "euid")?,
        mm_exe_file: btf.offset("mm_struct", "exe_file")?,
        mm_arg_start: btf.offset("mm_struct", "arg_start")?,
        mm_arg_end: btf.offset("mm_struct", "arg_end")?,
        binprm_filename: btf.offset("linux_binprm", "filename")?,
        fs_pwd: btf.offset("fs_struct", "pwd")?,
        fs_root: btf.offset("fs_struct", "root")?,
        path_dentry: btf.offset("path", "dentry")?,
        path_mnt: btf.offset("path", "mnt")?,
        dentry_name: btf.offset("dentry", "d_name")? + btf.offset("qstr", "name")?,
        dentry_parent: btf.offset("dentry", "d_parent")?,
        vfsmount_root: btf.offset("vfsmount", "mnt_root")?,
        mount_mnt: btf.offset("mount", "mnt")?,
        mount_mountpoint: btf.offset("mount", "mnt_mountpoint")?,
        mount_parent: btf.offset("mount", "mnt_parent")?,
        signal_live: btf.offset("signal_struct", "live")?,
        signal_pids: btf.offset("signal_struct", "pids")?,
        signal_tty: btf.offset("signal_struct", "tty")?,
        tty_foreground: btf.offset("tty_struct", "ctrl.pgrp")?,
        files_fdt: btf.offset("files_struct", "fdt")?,
        fdtable_fd: btf.offset("fdtable", "fd")?,
        fdtable_max_fds: btf.offset("fdtable", "max_fds")?,
        file_inode: btf.offset("file", "f_inode")?,
        file_path: btf.offset("file", "f_path")?,
        file_private: btf.offset("file", "private_data")?,
        socket_sk: btf.offset("socket", "sk")?,
        sock_family: btf.offset("sock_common", "skc_family")?,
        inode_ino: btf.offset("inode", "i_ino")?,
        inode_mode: btf.offset("inode", "i_mode")?,
        inode_sb: btf.offset("inode", "i_sb")?,
        sb_magic: btf.offset("super_block", "s_magic")?,
    })
}

/// What the programs must be told about this kernel's sockets.
fn network(btf: &Btf) -> Result<Network> {
    let common = |member| btf.offset("sock_common", member);
    Ok(Network {
        own_namespace: network::own().context("cannot identify our network namespace")?,
        socket_inode_number: btf.offset("socket_alloc", "vfs_inode.i_ino")?,
        net_cookie: btf.offset("net", "net_cookie")?,
        sock_net: common("skc_net")?,
        sock_protocol: btf.offset("sock", "sk_protocol")?,
        sock_socket: btf.offset("sock", "sk_socket")?,
        sock_uid: btf.offset("sock", "sk_uid")?,
        sock_device: common("skc_bound_dev_if")?,
        sock_reuse: common("skc_reuse")?,
        local_v4: common("skc_rcv_saddr")?,
        // A kernel without IPv6 has no socket for which these are read.
        local_v6: common("skc_v6_rcv_saddr").unwrap_or(0),
        remote_v6: common("skc_v6_daddr").unwrap_or(0),
        // Not `skc_num`, which is cleared before a listener's end is reported.
        local_port: btf.offset("inet_sock", "inet_sport")?,
        remote_v4: common("skc_daddr")?,
        remote_port: common("skc_dport")?,
        first_unacknowledged: btf.offset("tcp_sock", "snd_una")?,
        next_expected: btf.offset("tcp_sock", "rcv_nxt")?,
        // A kernel may have Unix sockets in a module. HTTP on them then goes unreported.
        unix_address: btf.offset("unix_sock", "addr").unwrap_or(0),
    })
}
