//! What /proc says about one process or thread.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;

use mcpfence_ebpf::types::ChannelId;
use mcpfence_link::process::{Account, Invocation, ProcessKey};
use procfs_core::{FromRead, process};
use rustix::fs::{Dir, OFlags};

/// More than any real chain of wrappers.
const MAX_ANCESTORS: usize = 16;
const MAX_COMMAND_LINE: u64 = 64 << 10;
const MAX_ENVIRONMENT: u64 = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub id: ProcessKey,
    pub name: String,
    pub parent: u32,
    state: char,
    flags: u32,
}

impl Stat {
    pub fn of(pid: u32) -> io::Result<Self> {
        Self::parse(pid, &read(pid, "stat")?).ok_or_else(unreadable)
    }

    /// Fails if the process has ended, even if another has its pid.
    pub fn again(id: ProcessKey) -> io::Result<Self> {
        let stat = Self::of(id.pid)?;
        if stat.id != id {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        Ok(stat)
    }

    /// False when in doubt, as when we are out of descriptors.
    pub(crate) fn has_ended(id: ProcessKey) -> bool {
        match Self::of(id.pid) {
            Ok(stat) => stat.id != id,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    fn parse(pid: u32, text: &str) -> Option<Self> {
        let stat = process::Stat::from_read(text.as_bytes()).ok()?;
        Some(Self {
            id: ProcessKey {
                pid,
                start: stat.starttime,
            },
            name: stat.comm,
            parent: stat.ppid.unsigned_abs(),
            state: stat.state,
            flags: stat.flags,
        })
    }

    /// By a signal or by a tracer.
    pub fn is_stopped(&self) -> bool {
        matches!(self.state, 'T' | 't')
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    /// Whether it is a thread that io_uring has made, and that runs none of the process's code.
    pub(crate) fn is_io_worker(&self) -> bool {
        const PF_IO_WORKER: u32 = 0x10;
        self.flags & PF_IO_WORKER != 0
    }

    /// From the parent upwards.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        let mut next = self.parent;
        let parents = std::iter::from_fn(move || {
            let parent = Self::of(next).ok()?;
            next = parent.parent;
            Some(parent)
        });
        parents.take(MAX_ANCESTORS)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub uid: u32,
    /// The primary group first.
    pub gids: Vec<u32>,
    /// Its effective user or group is not its real one.
    pub is_setid: bool,
    pub tracer: u32,
    pub has_seccomp: bool,
    pub capabilities: u64,
    pub ignored_signals: u64,
    /// Sent to its whole process.
    pub waiting_signals: u64,
    /// The user and group that count for files.
    pub for_files: Account,
    /// Its id in each PID namespace, from ours inwards.
    pub pids: Vec<i32>,
}

impl Status {
    pub fn of(tid: u32) -> io::Result<Self> {
        Self::parse(&read(tid, "status")?).ok_or_else(unreadable)
    }

    /// procfs-core takes three times as long over all sixty lines as the kernel does to write them,
    /// and a call with a path waits for that.
    fn parse(text: &str) -> Option<Self> {
        let [uid, effective_uid, _, file_uid] = numbers(text, "Uid:")?.try_into().ok()?;
        let [gid, effective_gid, _, file_gid] = numbers(text, "Gid:")?.try_into().ok()?;
        let pids = match numbers(text, "NSpid:")? {
            pids if pids.is_empty() => numbers(text, "Pid:")?,
            pids => pids,
        };
        Some(Self {
            uid,
            gids: [vec![gid], numbers(text, "Groups:")?].concat(),
            is_setid: uid != effective_uid || gid != effective_gid,
            tracer: *numbers(text, "TracerPid:")?.first()?,
            has_seccomp: words(text, "Seccomp:").any(|mode| mode != "0"),
            capabilities: bits(text, "CapEff:")?,
            ignored_signals: bits(text, "SigIgn:")?,
            waiting_signals: bits(text, "ShdPnd:")?,
            for_files: Account {
                uid: file_uid,
                gid: file_gid,
            },
            pids,
        })
    }
}

/// What a descriptor is open on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Channel(ChannelId),
    Epoll,
    Other,
}

impl Target {
    pub fn of(pid: u32, fd: RawFd) -> Self {
        let link = fs::read_link(format!("/proc/{pid}/fd/{fd}"));
        link.map_or(Self::Other, |link| Self::parse(&link.to_string_lossy()))
    }

    pub fn channel(self) -> Option<ChannelId> {
        match self {
            Self::Channel(channel) => Some(channel),
            _ => None,
        }
    }

    fn parse(link: &str) -> Self {
        let parts = link
            .strip_suffix(']')
            .and_then(|link| link.split_once(":["));
        match parts.map(|(kind, name)| (kind, name, name.parse())) {
            Some(("pipe", _, Ok(inode))) => Self::Channel(ChannelId::pipe(inode)),
            Some(("socket", _, Ok(inode))) => Self::Channel(ChannelId::socket(inode)),
            Some(("anon_inode", "eventpoll", _)) => Self::Epoll,
            _ => Self::Other,
        }
    }
}

/// Whether a socket is of the Unix family, as opposed to one that reaches other hosts.
pub fn is_unix_socket(pid: u32, fd: RawFd) -> bool {
    let path = format!("/proc/{pid}/fd/{fd}");
    let mut name = [0; 32];
    rustix::fs::getxattr(path, "system.sockprotoname", &mut name).is_ok()
        && name.starts_with(b"UNIX")
}

/// Every open descriptor, in order.
pub fn descriptors(pid: u32) -> io::Result<Vec<(RawFd, Target)>> {
    let folder = File::open(format!("/proc/{pid}/fd"))?;
    let mut found = Vec::new();
    for entry in Dir::read_from(&folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if let Ok(fd) = name.to_string_lossy().parse() {
            let link = rustix::fs::readlinkat(&folder, name, Vec::new()).unwrap_or_default();
            found.push((fd, Target::parse(&link.to_string_lossy())));
        }
    }
    Ok(found)
}

/// A descriptor's access mode and flags, with `CLOEXEC`.
pub fn descriptor_flags(pid: u32, fd: RawFd) -> io::Result<OFlags> {
    let text = read(pid, &format!("fdinfo/{fd}"))?;
    let octal = words(&text, "flags:").next().ok_or_else(unreadable)?;
    let bits = u32::from_str_radix(octal, 8).map_err(|_| unreadable())?;
    Ok(OFlags::from_bits_retain(bits))
}

/// A path to one of our open files, which other processes of root's can use too while we live.
pub fn path_through(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), fd.as_raw_fd()).into()
}

/// A number from the description of one of our own descriptors; zero if it has none.
pub fn own_counter(fd: BorrowedFd<'_>, name: &str) -> u64 {
    let text = read(std::process::id(), &format!("fdinfo/{}", fd.as_raw_fd())).unwrap_or_default();
    let number = words(&text, name).next().and_then(|word| word.parse().ok());
    number.unwrap_or(0)
}

/// One descriptor that an epoll instance watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpollEntry {
    pub epoll: RawFd,
    pub fd: RawFd,
    pub events: u32,
    pub data: u64,
    pub inode: u64,
}

pub fn epoll_entries(pid: u32, epoll: RawFd) -> io::Result<Vec<EpollEntry>> {
    let text = read(pid, &format!("fdinfo/{epoll}"))?;
    let entries = text.lines().map(|line| parse_epoll_entry(epoll, line));
    Ok(entries.flatten().collect())
}

fn parse_epoll_entry(epoll: RawFd, line: &str) -> Option<EpollEntry> {
    let field = |name, radix| {
        let value = line.split_once(name)?.1.split_ascii_whitespace().next()?;
        u64::from_str_radix(value, radix).ok()
    };
    Some(EpollEntry {
        epoll,
        fd: field("tfd:", 10)? as RawFd,
        events: field("events:", 16)? as u32,
        data: field("data:", 16)?,
        inode: field("ino:", 16)?,
    })
}

/// The inode of our PID namespace, unless that is the host's.
pub(crate) fn nested_pid_namespace() -> Option<u32> {
    const HOST_S: u64 = 0xefff_fffc;
    let inode = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    u32::try_from(inode).ok().filter(|_| inode != HOST_S)
}

/// Whether it is in our own namespace of this kind, such as `pid`.
pub(crate) fn shares_namespace(pid: u32, kind: &str) -> bool {
    let name = format!("ns/{kind}");
    link(pid, &name).ok() == link(std::process::id(), &name).ok()
}

/// `None` on a kernel that does not list them.
pub(crate) fn children(pid: u32) -> Option<Vec<u32>> {
    static ARE_LISTED: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*ARE_LISTED {
        return None;
    }
    let mut children = Vec::new();
    for tid in threads(pid).unwrap_or_default() {
        let listed = read(pid, &format!("task/{tid}/children")).unwrap_or_default();
        children.extend(listed.split_whitespace().flat_map(str::parse::<u32>));
    }
    Some(children)
}

/// The lines of its `maps`.
pub(crate) fn mappings(pid: u32) -> io::Result<String> {
    read(pid, "maps")
}

pub(crate) fn boot_id() -> String {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    text.trim().to_owned()
}

pub fn threads(pid: u32) -> io::Result<Vec<u32>> {
    numbered(&format!("/proc/{pid}/task"))
}

/// Whether one of its threads runs, or waits for a processor or a disk.
pub fn is_busy(process: ProcessKey) -> bool {
    let threads = Stat::again(process).and_then(|_| threads(process.pid));
    let mut states = threads.into_iter().flatten().flat_map(Stat::of);
    states.any(|thread| matches!(thread.state, 'R' | 'D'))
}

pub fn has_thread(pid: u32, tid: u32) -> bool {
    fs::exists(format!("/proc/{pid}/task/{tid}")).unwrap_or(false)
}

/// Every process in our PID namespace, and in those below it.
pub fn processes() -> io::Result<Vec<u32>> {
    numbered("/proc")
}

/// The cgroup v2 path, from the root of the hierarchy.
pub fn cgroup(pid: u32) -> io::Result<String> {
    let text = read(pid, "cgroup")?;
    let path = text.lines().find_map(|line| line.strip_prefix("0::"));
    path.map(str::to_owned).ok_or_else(unreadable)
}

/// The text of its `mountinfo`. A user can make that as long as they like.
pub(crate) fn mounts(pid: u32) -> io::Result<String> {
    const MAX_BYTES: u64 = 4 << 20;
    let mut bytes = Vec::new();
    let mut file = File::open(format!("/proc/{pid}/mountinfo"))?.take(MAX_BYTES);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Entries such as `NAME=value`, as they were at `exec` unless the process wrote over them.
pub fn environment(pid: u32) -> io::Result<Vec<String>> {
    read_list(pid, "environ", MAX_ENVIRONMENT)
}

fn read_list(pid: u32, name: &str, max_bytes: u64) -> io::Result<Vec<String>> {
    let mut bytes = Vec::with_capacity(4096);
    let file = File::open(format!("/proc/{pid}/{name}"))?;
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(zero_terminated(&bytes))
}

pub fn zero_terminated(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    text.split_terminator('\0').map(str::to_owned).collect()
}

/// As it is now. What cannot be read is left empty.
pub(crate) fn invocation(pid: u32) -> Invocation {
    Invocation {
        program: link(pid, "exe").unwrap_or_default().display().to_string(),
        command_line: read_list(pid, "cmdline", MAX_COMMAND_LINE).unwrap_or_default(),
        directory: link(pid, "cwd").unwrap_or_default().display().to_string(),
    }
}

/// Where `exe` or `cwd` leads, as the process sees it.
pub fn link(pid: u32, name: &str) -> io::Result<PathBuf> {
    follow(format!("/proc/{pid}/{name}").as_ref())
}

pub(crate) fn follow(link: &Path) -> io::Result<PathBuf> {
    let target = fs::read_link(link)?;
    let text = target.to_string_lossy();
    Ok(text.strip_suffix(" (deleted)").unwrap_or(&text).into())
}

/// The soft and the hard limit on open descriptors.
pub fn descriptor_limits(pid: u32) -> io::Result<(u64, u64)> {
    let text = read(pid, "limits")?;
    let mut limits = words(&text, "Max open files").filter_map(|word| word.parse().ok());
    limits.next().zip(limits.next()).ok_or_else(unreadable)
}

fn numbered(folder: &str) -> io::Result<Vec<u32>> {
    let names = fs::read_dir(folder)?.flatten().map(|file| file.file_name());
    Ok(names
        .filter_map(|name| name.to_str()?.parse().ok())
        .collect())
}

/// The words after `name` on the line that starts with it.
fn words<'a>(text: &'a str, name: &str) -> std::str::SplitAsciiWhitespace<'a> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name));
    rest.unwrap_or_default().split_ascii_whitespace()
}

fn numbers<T: FromStr>(text: &str, name: &str) -> Option<Vec<T>> {
    words(text, name).map(|word| word.parse().ok()).collect()
}

fn bits(text: &str, name: &str) -> Option<u64> {
    u64::from_str_radix(words(text, name).next()?, 16).ok()
}

fn read(pid: u32, name: &str) -> io::Result<String> {
    // These files claim to be empty, so `fs::read` would feel its way with many small reads.
    let mut bytes = Vec::with_capacity(4096);
    let file = File::open(format!("/proc/{pid}/{name}"))?;
    file.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn unreadable() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "unexpected text in /proc")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_other_fields() {
        let text = "7 (a) T 1 (b) S 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 555";
        let stat = Stat::parse(7, &format!("{text}{}", " 0".repeat(30))).unwrap();
        assert_eq!(stat.name, "a) T 1 (b");
        assert_eq!((stat.parent, stat.id.start), (42, 555));
        assert!(!stat.is_stopped());
    }

    #[test]
    fn a_name_that_is_not_text_hides_nothing() {
        let thread = std::thread::spawn(|| {
            rustix::thread::set_name(c"\xff\nUid:\t7 )").unwrap();
            let tid = nix::unistd::gettid().as_raw().unsigned_abs();
            (Stat::of(tid).unwrap(), Status::of(tid).unwrap())
        });
        let (stat, status) = thread.join().unwrap();
        assert_eq!(stat.parent, std::os::unix::process::parent_id());
        assert_eq!(status.uid, nix::unistd::getuid().as_raw());
    }

    #[test]
    fn each_field_of_a_status_comes_from_its_own_line_and_column() {
        let text = "Name:\tUid: 9\nPid:\t40\nPPid:\t41\nTracerPid:\t42\nUid:\t1\t2\t3\t4\n\
                    Gid:\t5\t5\t7\t8\nGroups:\t10 11 \nNSpid:\t40\t1\nSigPnd:\t01\nShdPnd:\t20000\n\
                    SigIgn:\t1000\nCapPrm:\tff\nCapEff:\t1f\nSeccomp:\t2\nSeccomp_filters:\t0\n";
        let expected = Status {
            uid: 1,
            gids: vec![5, 10, 11],
            is_setid: true,
            tracer: 42,
            has_seccomp: true,
            capabilities: 0x1f,
            ignored_signals: 0x1000,
            waiting_signals: 0x20000,
            for_files: Account { uid: 4, gid: 8 },
            pids: vec![40, 1],
        };
        assert_eq!(Status::parse(text), Some(expected));
        // Kernels without PID namespaces or seccomp leave those lines out.
        let plain = Status::parse(&text.replace("NSpid", "X").replace("Seccomp:", "X")).unwrap();
        assert_eq!((plain.pids, plain.has_seccomp), (vec![40], false));
        assert_eq!(Status::parse(&text.replace("\nUid", "\nX")), None);
    }

    #[test]
    fn an_epoll_entry_keeps_its_flags_and_data() {
        let line = "tfd:       17 events: 80002019 data: ffffffffffffff11  pos:0 ino:1f sdev:e";
        let entry = parse_epoll_entry(3, line).unwrap();
        assert_eq!((entry.fd, entry.events), (17, 0x8000_2019));
        assert_eq!((entry.data, entry.inode), (0xffff_ffff_ffff_ff11, 31));
    }
}
