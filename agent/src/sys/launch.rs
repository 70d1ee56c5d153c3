//! Starts a governed command, another copy of ourselves, or a thread.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, Gid, User};

use super::cgroup::Cgroup;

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

/// Starts a thread whose panic ends the process. Sessions recover from a crash, but would wait
/// for ever on a daemon that lives on without this thread.
pub fn vital_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let builder = std::thread::Builder::new().name(name.to_owned());
    builder.spawn(|| abort_on_panic(work))
}

pub fn abort_on_panic<T>(work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
}

/// The path by which another process can start this very program, even once its file is replaced.
pub fn own_program() -> String {
    format!("/proc/{}/exe", std::process::id())
}

/// Starts a helper that outlives us, and returns the socket that is its standard input.
pub fn companion(mut command: Command) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    command.stdin(std::os::fd::OwnedFd::from(theirs));
    // A group of its own keeps the terminal's signals from it.
    command.stdout(Stdio::null()).process_group(0);
    Ok((command.current_dir("/").spawn()?, ours))
}

/// In a companion: takes a name that `ps` shows in place of `exe`, and returns the socket.
pub fn become_companion(name: &std::ffi::CStr) -> io::Result<UnixStream> {
    use std::os::fd::AsFd;
    nix::sys::prctl::set_name(name)?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGTTOU]).thread_block()?;
    let socket = io::stdin().as_fd().try_clone_to_owned()?;
    unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket.into())
}
