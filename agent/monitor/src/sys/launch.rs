//! Starts a governed command, or another copy of ourselves.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{self, Gid, User};

use super::cgroup::Cgroup;
use super::procfs::Status;

/// Makes `command` start inside `cgroup`, as `user` if one is given, and die with this thread.
pub fn confine(command: &mut Command, cgroup: &Cgroup, user: Option<&User>) -> io::Result<()> {
    let mut entrance = cgroup.entrance()?;
    let mut identity: Option<(_, _, Vec<Gid>)> = None;
    if let Some(user) = user {
        let groups = unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
        identity = Some((user.uid, user.gid, groups));
        command.env("HOME", &user.dir).env("SHELL", &user.shell);
        command.env("USER", &user.name).env("LOGNAME", &user.name);
    }
    let prepare = move || {
        entrance.write_all(b"0")?;
        if let Some((uid, gid, groups)) = &identity {
            unistd::setgroups(groups)?;
            unistd::setgid(*gid)?;
            unistd::setuid(*uid)?;
        }
        // Last, because a change of user clears it.
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

/// Has `command` ignore those of our signals that we ignore now, as under nohup. Call it before
/// catching them, since `exec` resets a caught signal to its default.
pub fn keep_ignored_signals(command: &mut Command) -> io::Result<()> {
    let mask = Status::of(std::process::id())?.ignored_signals;
    let ignore = move || {
        for number in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM] {
            if mask & (1 << (number as i32 - 1)) != 0 {
                // SAFETY: no handler is installed.
                unsafe { signal(number, SigHandler::SigIgn) }?;
            }
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(ignore) };
    Ok(())
}

/// Keeps from `command` the descriptors that we were started with.
pub(crate) fn close_other_descriptors(command: &mut Command) {
    const CLOSE_RANGE_CLOEXEC: libc::c_uint = 4;
    // SAFETY: the closure makes one system call, which takes only numbers.
    unsafe {
        command.pre_exec(|| {
            let result = libc::syscall(libc::SYS_close_range, 3, u32::MAX, CLOSE_RANGE_CLOEXEC);
            Ok(nix::errno::Errno::result(result).map(drop)?)
        })
    };
}

/// The path by which another process can start this very program, even once its file is replaced.
pub(crate) fn own_program() -> String {
    format!("/proc/{}/exe", std::process::id())
}

/// Starts a helper, and returns the socket that is its standard input.
pub(crate) fn companion(mut command: Command) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    command.stdin(OwnedFd::from(theirs));
    // A group of its own keeps the terminal's signals from it.
    command.stdout(Stdio::null()).process_group(0);
    Ok((command.current_dir("/").spawn()?, ours))
}

/// As [`become_companion`], and closes what we were started with. To do that before `exec` would
/// take a fork, which stalls every thread of the monitor while its memory is mapped anew.
pub fn become_reader() -> io::Result<UnixStream> {
    // SAFETY: a reader calls this first of all, when nothing owns a descriptor above 2.
    nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })?;
    become_companion(c"mcpfence-reader")
}

/// In a companion: takes a name that `ps` shows in place of `exe`, and returns the socket.
pub fn become_companion(name: &std::ffi::CStr) -> io::Result<UnixStream> {
    nix::sys::prctl::set_name(name)?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGTTOU]).thread_block()?;
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket.into())
}
