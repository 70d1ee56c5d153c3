//! Map keys, map values, events and globals.

/// How much of a read the kernel looks at, and sends along with its event.
pub const WINDOW: usize = 1024;

/// How many pieces of a `readv` or `recvmsg` fill the window. musl's stdio uses two.
pub const WINDOW_PIECES: usize = 4;

/// An anonymous pipe or a socket, by inode. Zero is none.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ChannelId(pub u64);

impl ChannelId {
    pub const NONE: Self = Self(0);

    pub const fn pipe(inode: u64) -> Self {
        Self(inode << 1)
    }

    pub const fn socket(inode: u64) -> Self {
        Self(inode << 1 | 1)
    }

    pub const fn inode(self) -> u64 {
        self.0 >> 1
    }

    pub const fn is_socket(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Who made a pipe. All zero if that happened outside the scope or before we started.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Maker {
    pub pid: u32,
    pub read_fd: u32,
    pub write_fd: u32,
    /// The pipe is some program's standard output, so its maker is not the one who writes to it.
    pub is_output: u32,
}

/// A process whose standard input and output are both channels, so it could be a server.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Watched {
    pub input: ChannelId,
    pub output: ChannelId,
    pub input_maker: Maker,
    pub output_maker: Maker,
    /// The thread that was held last. While its hold is open, every read of the input is held.
    pub holder: u32,
    /// Reads of the input so far, up to 255.
    pub reads: u8,
    /// The last read did not end a line.
    pub mid_line: u8,
    /// Found by a scan of /proc, so it may be in the middle of a session.
    pub scanned: u8,
    /// One more than the input's dismissal when we last said why it cannot be held.
    pub reported: u8,
    /// Bytes read from the input so far.
    pub consumed: u32,
    /// It has read what no client sends, such as prose.
    pub fed_other: u32,
}

/// A process that was taken for a bystander. Its writes are reported, in case it answers in MCP.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Doubt {
    /// The daemon has seen its input up to here. What it writes later could be an echo.
    pub consumed: u32,
    pub reports_left: u32,
}

/// The room for a command line. With the rest, a table's entry still fits in one page.
pub const COMMAND_LINE_BYTES: usize = 3072;
/// A directory is given up once its names take this much.
pub const DIRECTORY_BYTES: usize = 512;
pub const FILE_NAME_BYTES: usize = 256;

/// What a process had at its `exec`, before it could change its title or its directory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Exec {
    pub process_start: u64,
    /// Of the whole command line, which may be more than was kept.
    pub command_line_length: u32,
    /// Meaningless unless `has_directory`.
    pub directory_length: u32,
    pub has_directory: u32,
    pub is_exempt: u32,
    /// Each word ends in a zero.
    pub command_line: [u8; COMMAND_LINE_BYTES],
    /// The names from the innermost outwards, each ending in a zero.
    pub directory: [u8; DIRECTORY_BYTES + FILE_NAME_BYTES],
}

/// Enough for `containers/`, an id and a verb.
pub const DOCKER_PATH_BYTES: usize = 96;

/// The last POSTs that a watched process has sent to Docker's API. Each is the start of a path,
/// after the API's version.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DockerRequests {
    pub process_start: u64,
    /// It starts with `containers/`.
    pub container: [u8; DOCKER_PATH_BYTES],
    /// It starts with `exec/`.
    pub exec: [u8; DOCKER_PATH_BYTES],
}

/// A key of the `EXEMPT` table: a path or a process's short name, padded with zeros.
pub type ExemptKey = [u8; 256];

/// What the hook did about a read.
pub mod action {
    /// The process was sent SIGSTOP before it could run on the bytes.
    pub const STOPPED: u8 = 1;
    /// It runs on: a shell would have taken a stop for Ctrl-Z.
    pub const RUNNING: u8 = 2;
    pub const TRACED: u8 = 3;
    pub const PRIVILEGED: u8 = 4;
    pub const OVER_LIMIT: u8 = 5;
    /// An HTTP request from another user or host, who must not be able to stop a process.
    pub const STRANGER: u8 = 6;
    /// Only versions that steered their own network namespace alone have chosen this.
    pub const OTHER_NAMESPACE: u8 = 7;
    /// An HTTP request to a listener that we cannot steer.
    pub const UNTRACKED: u8 = 8;
    /// A write, which is only reported.
    pub const WRITTEN: u8 = 9;
    /// An HTTP request on a Unix socket, which cannot be steered.
    pub const UNIX_SOCKET: u8 = 10;
}

/// The values of the `DISMISSED` table.
pub mod dismissal {
    pub const NONE: u8 = 0;
    pub const FOR_GOOD: u8 = 1;
    /// It has carried JSON-RPC that may or may not be MCP. Other methods are not held again.
    pub const UNTIL_MCP: u8 = 2;
    /// The same, and its reader was taken for a bystander.
    pub const BYSTANDER: u8 = 3;
}

/// What the bytes looked like.
pub mod traffic {
    pub const STDIO: u8 = 1;
    pub const HTTP: u8 = 2;
    /// What a process under a [`super::Doubt`] wrote to its output.
    pub const ANSWER: u8 = 3;
    /// An HTTP request to a server that is not in the scope.
    pub const OUTBOUND: u8 = 4;
    /// A ClientHello that is held back. The daemon makes this event itself, to have it queued with
    /// the process's other holds. Its first argument is the key in `OPENINGS`.
    pub const HELLO: u8 = 5;
    /// A socket listens on a named port in another network namespace.
    pub const LISTENING: u8 = 6;
}

/// One completed read, with all that it takes to run it again.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// When the process started, in nanoseconds since boot.
    pub process_start: u64,
    pub channel: ChannelId,
    pub syscall: u64,
    pub args: [u64; 3],
    /// What the read returned.
    pub length: u64,
    pub pc: u64,
    pub sp: u64,
    pub pid: u32,
    pub tid: u32,
    pub uid: u32,
    pub action: u8,
    pub traffic: u8,
    /// The thread ran on with the bytes of an earlier hold.
    pub escaped: u8,
    /// The bytes continue a line of which the process already has the start.
    pub mid_line: u8,
}

impl Hold {
    pub const fn fd(&self) -> i32 {
        self.args[0] as i32
    }
}

/// Every hold is followed by one of these, so each SIGSTOP reaches a daemon that will undo it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Event {
    pub hold: Hold,
    pub window_length: u64,
    pub window: [u8; WINDOW],
}

impl Event {
    /// The first bytes that were read.
    pub fn bytes(&self) -> &[u8] {
        let bytes = self.window.get(..self.window_length as usize);
        bytes.unwrap_or(&self.window)
    }
}

/// Indexes of the `LOSSES` array.
pub mod loss {
    /// A read that should have been held was not: the event buffer or the table of holds was full.
    pub const HOLD: u32 = 0;
    /// A process could not be watched: the table was full.
    pub const WATCH: u32 = 1;
    /// A connection could not be checked for a known host, or its report found no room.
    pub const CONTACT: u32 = 2;
    /// A server's child could not be followed: the table was full.
    pub const MEMBER: u32 = 3;
    pub const KINDS: u32 = 4;
}

/// The global that the daemon sets before it loads the programs.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// Nonzero for the whole host; otherwise the scope is the cgroup in `SCOPE`.
    pub whole_host: u32,
    pub own_pid: u32,
    /// The inode of the daemon's PID namespace, outside which nothing is in scope. Zero for the host's.
    pub pid_namespace: u32,
    pub holds_per_second: u32,
    pub nanos_per_tick: u32,
    pub path_uses: crate::tree::PathUses,
    pub call_kinds: CallKinds,
    pub syscalls: Syscalls,
    pub registers: Registers,
    pub offsets: Offsets,
    pub network: crate::http::Network,
}

impl Setup {
    /// Nothing is in scope under this value.
    pub const UNSET: Self = {
        #[allow(unsafe_code)]
        // SAFETY: every field is an integer.
        unsafe {
            core::mem::zeroed()
        }
    };
}

/// What the hook makes of a system call.
pub mod call_kind {
    pub const IGNORED: u8 = 0;
    /// It makes a pipe, or uses a path.
    pub const OTHER: u8 = 1;
    pub const READ: u8 = 2;
    pub const WRITE: u8 = 4;
    /// Added to those two if the second argument is not the bytes themselves.
    pub const SCATTERED: u8 = 8;
}

/// One of [`call_kind`] for each system call's number.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct CallKinds(pub [u8; crate::tree::SYSCALLS]);

impl Default for CallKinds {
    fn default() -> Self {
        Self([call_kind::IGNORED; _])
    }
}

/// This architecture's syscall numbers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Syscalls {
    pub read: u32,
    pub readv: u32,
    pub preadv2: u32,
    pub recvfrom: u32,
    pub recvmsg: u32,
    pub write: u32,
    pub writev: u32,
    pub sendto: u32,
    pub sendmsg: u32,
    pub pipe: u32,
    pub pipe2: u32,
}

/// Where this architecture keeps things in `pt_regs`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub syscall: u32,
    pub args: [u32; 4],
    pub pc: u32,
    pub sp: u32,
    /// A task is 64-bit if the word at `mode`, masked with `mode_mask`, is `mode_native`.
    pub mode: u32,
    pub mode_mask: u32,
    pub mode_native: u32,
}

/// Offsets of kernel struct members, from BTF. Each is named for its struct and member.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    pub task_comm: u32,
    pub task_cred: u32,
    pub task_files: u32,
    pub task_fs: u32,
    pub task_group_leader: u32,
    pub task_mm: u32,
    pub task_parent: u32,
    pub task_ptrace: u32,
    pub task_real_parent: u32,
    pub task_signal: u32,
    pub task_start_boottime: u32,
    pub task_tgid: u32,
    pub task_thread_pid: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub pid_namespace_inode: u32,
    pub cred_euid: u32,
    pub mm_exe_file: u32,
    pub mm_arg_start: u32,
    pub mm_arg_end: u32,
    pub binprm_filename: u32,
    pub fs_pwd: u32,
    pub fs_root: u32,
    pub path_dentry: u32,
    pub path_mnt: u32,
    pub dentry_name: u32,
    pub dentry_parent: u32,
    pub vfsmount_root: u32,
    pub mount_mnt: u32,
    pub mount_mountpoint: u32,
    pub mount_parent: u32,
    pub signal_live: u32,
    pub signal_pids: u32,
    pub signal_tty: u32,
    pub tty_foreground: u32,
    pub files_fdt: u32,
    pub fdtable_fd: u32,
    pub fdtable_max_fds: u32,
    pub file_inode: u32,
    pub file_path: u32,
    pub file_private: u32,
    pub socket_sk: u32,
    pub sock_family: u32,
    pub inode_ino: u32,
    pub inode_mode: u32,
    pub inode_sb: u32,
    pub sb_magic: u32,
}
