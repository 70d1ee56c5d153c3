//! Looking at and signalling the processes that a test started.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub use nix::sys::signal::Signal;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

#[track_caller]
pub fn signal(pid: u32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}

/// Sends SIGSTOP, and waits until it has taken effect.
#[track_caller]
pub fn stop(pid: u32) {
    signal(pid, Signal::SIGSTOP);
    crate::wait_until(&format!("process {pid} to stop"), || is_held(pid));
}

/// A field of /proc/PID/status, if the process exists.
pub fn status_field(pid: u32, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let mut lines = status.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// A numeric field, such as `Threads`, or `VmRSS` in KiB.
#[track_caller]
pub fn status_number(pid: u32, name: &str) -> u64 {
    let value = status_field(pid, name).expect("the process is gone");
    value.trim_end_matches(" kB").parse().unwrap()
}

pub fn is_alive(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// A live child of any of the parent's threads.
pub fn child_named(parent: u32, name: &str) -> Option<u32> {
    let mut children = String::new();
    for thread in fs::read_dir(format!("/proc/{parent}/task")).ok()?.flatten() {
        children += &fs::read_to_string(thread.path().join("children")).unwrap_or_default();
    }
    let mut pids = children.split_whitespace().flat_map(str::parse);
    pids.find(|&pid| is_alive(pid) && status_field(pid, "Name").as_deref() == Some(name))
}

/// Stopped by a signal, or attached to by a tracer.
pub fn is_held(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| state.starts_with(['T', 't']))
        || status_field(pid, "TracerPid").is_some_and(|tracer| tracer != "0")
}

pub fn descriptor_count(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// What a descriptor refers to, as in `pipe:[1234]`.
pub fn descriptor_target(pid: u32, fd: i32) -> String {
    let target = fs::read_link(format!("/proc/{pid}/fd/{fd}")).unwrap();
    target.display().to_string()
}

/// Our own copy of another process's descriptor.
#[track_caller]
pub fn copy_descriptor(pid: u32, fd: i32) -> OwnedFd {
    let pid = Pid::from_raw(pid as i32).unwrap();
    let process = pidfd_open(pid, PidfdFlags::empty()).unwrap();
    pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).unwrap()
}

/// A line for each of this test's latest processes.
pub(crate) fn listing() -> String {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let mut pids = crate::isolation::GROUNDS.cgroup.pids();
    pids.retain(|pid| namespace(&pid.to_string()) == namespace("thread-self"));
    pids.sort_unstable();
    let describe = |&pid: &u32| {
        let fields = ["Name", "State", "PPid", "TracerPid"];
        let fields =
            fields.map(|name| format!("{name} {}", status_field(pid, name).unwrap_or_default()));
        let waits_in = fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
        format!("{pid}: {}, in {waits_in}\n", fields.join(", "))
    };
    pids.iter().rev().take(20).map(describe).collect()
}

/// The exit code, or 128 and the number of the fatal signal.
pub fn shell_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}
