//! Reads kernel structures by the offsets that the daemon found in BTF.

use aya_ebpf::helpers::{
    bpf_get_current_pid_tgid, bpf_get_current_task, bpf_get_current_uid_gid, bpf_probe_read_kernel,
    bpf_probe_read_user,
};
use mcpfence_ebpf::SHELLS;
use mcpfence_ebpf::matcher::word;
use mcpfence_ebpf::types::ChannelId;

use crate::maps::setup;
use crate::pid_namespace;

const S_IFMT: u16 = 0o170000;
const S_IFIFO: u16 = 0o010000;
const S_IFSOCK: u16 = 0o140000;
const S_ISUID: u16 = 0o004000;
const PIPEFS_MAGIC: u64 = 0x5049_5045;
const AF_UNIX: u16 = 1;
const PIDTYPE_PGID: u32 = 2;
const PIDTYPE_SID: u32 = 3;

/// The member at `offset` of a kernel struct, or zero if it cannot be read.
#[inline(always)]
pub fn member<T: Default>(base: u64, offset: u32) -> T {
    // SAFETY: the helper checks the address, and `T` is always made of integers.
    unsafe { bpf_probe_read_kernel((base + u64::from(offset)) as *const T) }.unwrap_or_default()
}

/// A value in the current process, or zero if it cannot be read.
#[inline(always)]
pub fn user<T: Default>(address: u64) -> T {
    // SAFETY: the helper checks the address, and `T` is always made of integers.
    unsafe { bpf_probe_read_user(address as *const T) }.unwrap_or_default()
}

#[inline(always)]
pub fn current_pid() -> u32 {
    if pid_namespace::is_nested() {
        return Task::current().pid();
    }
    (bpf_get_current_pid_tgid() >> 32) as u32
}

#[inline(always)]
pub fn current_tid() -> u32 {
    if pid_namespace::is_nested() {
        return Task::current().nested_id();
    }
    bpf_get_current_pid_tgid() as u32
}

#[inline(always)]
pub fn current_uid() -> u32 {
    bpf_get_current_uid_gid() as u32
}

/// A `struct task_struct *`.
#[derive(Clone, Copy)]
pub struct Task(u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn at(address: u64) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        if pid_namespace::is_nested() {
            return self.leader().nested_id();
        }
        member(self.0, setup!(offsets.task_tgid))
    }

    #[inline(always)]
    fn nested_id(self) -> u32 {
        nested_id_of(self.0) as u32
    }

    #[inline(always)]
    pub fn process_start(self) -> u64 {
        member(self.leader().0, setup!(offsets.task_start_boottime))
    }

    /// The `struct mm_struct *`.
    #[inline(always)]
    pub fn memory(self) -> u64 {
        member(self.0, setup!(offsets.task_mm))
    }

    /// The `struct fs_struct *`.
    #[inline(always)]
    pub fn file_system(self) -> u64 {
        member(self.0, setup!(offsets.task_fs))
    }

    /// Where its short name is.
    #[inline(always)]
    pub fn name_address(self) -> u64 {
        self.0 + u64::from(setup!(offsets.task_comm))
    }

    /// The short name of its process: a thread may have one of its own.
    #[inline(always)]
    pub fn process_name(self) -> [u8; 16] {
        member(self.leader().name_address(), 0)
    }

    /// Whether every thread of the process has begun to exit.
    #[inline(always)]
    pub fn is_last_thread(self) -> bool {
        member::<u32>(self.signal(), setup!(offsets.signal_live)) == 0
    }

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        self.has_other_tracer() || self.leader().has_other_tracer()
    }

    /// The daemon lets threads go one by one, and the first may read before the last is free.
    #[inline(always)]
    fn has_other_tracer(self) -> bool {
        let tracer = Self(member(self.0, setup!(offsets.task_parent)));
        member::<u32>(self.0, setup!(offsets.task_ptrace)) != 0 && tracer.pid() != setup!(own_pid)
    }

    /// sudo makes its user ids equal, so the program's file counts too.
    #[inline(always)]
    pub fn is_setuid(self, uid: u32) -> bool {
        let credentials = member(self.0, setup!(offsets.task_cred));
        let program = member(self.memory(), setup!(offsets.mm_exe_file));
        let inode = member(program, setup!(offsets.file_inode));
        member::<u32>(credentials, setup!(offsets.cred_euid)) != uid
            || member::<u16>(inode, setup!(offsets.inode_mode)) & S_ISUID != 0
    }

    /// Whether the parent runs this process as a job, and would take a stop for Ctrl-Z.
    #[inline(always)]
    pub fn is_shell_job(self) -> bool {
        let parent = Self(member(self.0, setup!(offsets.task_real_parent)));
        let group = self.id(PIDTYPE_PGID);
        if group == parent.id(PIDTYPE_PGID) || self.id(PIDTYPE_SID) != parent.id(PIDTYPE_SID) {
            return false;
        }
        let terminal = member(self.signal(), setup!(offsets.signal_tty));
        member::<u64>(terminal, setup!(offsets.tty_foreground)) == group || parent.is_shell()
    }

    /// The `struct file *` behind a descriptor, or zero.
    #[inline(always)]
    pub fn file(self, fd: u32) -> u64 {
        let files = member(self.0, setup!(offsets.task_files));
        let table = member(files, setup!(offsets.files_fdt));
        if fd >= member(table, setup!(offsets.fdtable_max_fds)) {
            return 0;
        }
        let slots: u64 = member(table, setup!(offsets.fdtable_fd));
        member(slots + 8 * u64::from(fd), 0)
    }

    #[inline(always)]
    pub fn channel(self, fd: u32) -> ChannelId {
        let inode = member(self.file(fd), setup!(offsets.file_inode));
        let number = || member(inode, setup!(offsets.inode_ino));
        let is_anonymous = || {
            let filesystem = member(inode, setup!(offsets.inode_sb));
            member::<u64>(filesystem, setup!(offsets.sb_magic)) == PIPEFS_MAGIC
        };
        match member::<u16>(inode, setup!(offsets.inode_mode)) & S_IFMT {
            S_IFSOCK => ChannelId::socket(number()),
            S_IFIFO if is_anonymous() => ChannelId::pipe(number()),
            _ => ChannelId::NONE,
        }
    }

    /// The `struct sock *` behind a descriptor that is known to be a socket.
    #[inline(always)]
    pub fn sock(self, fd: u32) -> u64 {
        let socket = member(self.file(fd), setup!(offsets.file_private));
        member(socket, setup!(offsets.socket_sk))
    }

    /// As [`Self::channel`], but never a socket that another host could write to.
    #[inline(always)]
    pub fn local_channel(self, fd: u32) -> ChannelId {
        let channel = self.channel(fd);
        let family = || member::<u16>(self.sock(fd), setup!(offsets.sock_family));
        if channel.is_socket() && family() != AF_UNIX {
            return ChannelId::NONE;
        }
        channel
    }

    #[inline(always)]
    fn is_shell(self) -> bool {
        // The kernel pads a name with zeros.
        let name: u64 = member(self.0, setup!(offsets.task_comm));
        SHELL_NAMES.into_iter().any(|shell| shell == name)
    }

    #[inline(always)]
    fn leader(self) -> Self {
        Self(member(self.0, setup!(offsets.task_group_leader)))
    }

    #[inline(always)]
    fn signal(self) -> u64 {
        member(self.0, setup!(offsets.task_signal))
    }

    /// The `struct pid *` of the process group or the session.
    #[inline(always)]
    fn id(self, kind: u32) -> u64 {
        member(self.signal(), setup!(offsets.signal_pids) + 8 * kind)
    }
}

/// One copy serves all callers, which keeps their stacks within the verifier's limit.
#[inline(never)]
fn nested_id_of(task: u64) -> u64 {
    pid_namespace::number(member(task, setup!(offsets.task_thread_pid))).into()
}

const SHELL_NAMES: [u64; SHELLS.len()] = {
    let (mut names, mut index) = ([0; SHELLS.len()], 0);
    while index < SHELLS.len() {
        names[index] = word(SHELLS[index]);
        index += 1;
    }
    names
};
