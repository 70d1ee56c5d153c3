//! Gives up root and all that a relay does not need, before any traffic is read.

mod files;
mod system_calls;

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use mcpfence_link::process::Account;
use nix::sys::prctl;
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets};

const MAX_READER_BYTES: u64 = 512 << 20;

/// Call this while the process has one thread.
pub(crate) fn become_user(account: Account, groups: &[u32]) -> Result<()> {
    // A session takes four descriptors.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;

    // This takes CAP_SETPCAP. Without it, `no_new_privs` keeps the set from ever counting.
    for capability in CapabilitySet::all().iter() {
        let _ = rustix::thread::remove_capability_from_bounding_set(capability);
    }
    let uid = Uid::from_raw(account.uid);
    let gid = Gid::from_raw(account.gid);
    let groups: Vec<_> = groups.iter().copied().map(Gid::from_raw).collect();
    setgroups(&groups)
        .and_then(|()| setresgid(gid, gid, gid))
        .and_then(|()| setresuid(uid, uid, uid))
        .with_context(|| format!("cannot become uid {uid}"))?;
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none)?;
    prctl::set_dumpable(false)?;
    Ok(())
}

/// For a process that reads a user's files, which must cost the host no more than that process.
pub(crate) fn bound_memory() -> Result<()> {
    std::fs::write("/proc/self/oom_score_adj", "1000")?;
    let limit = Rlimit {
        current: Some(MAX_READER_BYTES),
        maximum: Some(MAX_READER_BYTES),
    };
    Ok(setrlimit(Resource::Data, limit)?)
}

/// Binds this thread, and those that it starts. It may write only in `state_dir`.
pub(crate) fn confine(state_dir: Option<BorrowedFd<'_>>) -> Result<()> {
    prctl::set_no_new_privs()?;
    files::restrict(state_dir).context("cannot set up Landlock")?;
    confine_system_calls()
}

/// For a process that must be able to read whatever its user can.
pub(crate) fn confine_system_calls() -> Result<()> {
    prctl::set_no_new_privs()?;
    system_calls::restrict().context("cannot install the seccomp filter")
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::fd::AsFd;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_confined_thread_keeps_to_its_directory_and_reaches_no_process() {
        let state = tempfile::tempdir().unwrap();
        let other = tempfile::NamedTempFile::new().unwrap();
        let dir = File::open(state.path()).unwrap();
        let confined = || {
            confine(Some(dir.as_fd())).unwrap();
            fs::write(state.path().join("a"), "text").unwrap();
            fs::rename(state.path().join("a"), state.path().join("b")).unwrap();
            fs::read("/etc/passwd").unwrap();
            std::thread::spawn(|| ()).join().unwrap();

            assert!(Command::new("/bin/true").status().is_err());
            assert!(rustix::process::test_kill_process(rustix::process::getpid()).is_err());
            assert!(std::os::unix::fs::symlink("/etc", state.path().join("c")).is_err());
            assert!(std::net::TcpListener::bind("127.0.0.1:0").is_err());
            let netlink = socket2::Socket::new(libc::AF_NETLINK.into(), socket2::Type::DGRAM, None);
            assert!(netlink.is_err());
            [
                fs::read(other.path()).is_ok(),
                fs::write(other.path(), "").is_ok(),
            ]
        };
        let reached = std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
        assert_eq!(reached, [!files::has_landlock(); 2]);
    }
}
