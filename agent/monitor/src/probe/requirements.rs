//! What must hold before the kernel programs can work, each with its fix.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rustix::thread::CapabilitySet;

use crate::sys::cgroup;
use crate::sys::procfs::Status;

pub struct Requirement {
    pub name: &'static str,
    /// What it means when the check passes.
    pub met: &'static str,
    pub check: fn() -> Result<()>,
}

pub const REQUIREMENTS: [Requirement; 6] = [
    requirement("pid namespace", "/proc shows our own", check_pid_namespace),
    requirement("privileges", "may load eBPF and ptrace", privileges),
    requirement("btf", "the kernel describes its types", btf),
    requirement("cgroup v2", "mounted", || cgroup::mount().map(drop)),
    requirement("lockdown", "eBPF may read kernel memory", lockdown),
    requirement("yama", "root may ptrace", yama),
];

pub fn check_requirements() -> Result<()> {
    REQUIREMENTS.iter().try_for_each(|needed| (needed.check)())
}

const fn requirement(
    name: &'static str,
    met: &'static str,
    check: fn() -> Result<()>,
) -> Requirement {
    Requirement { name, met, check }
}

fn privileges() -> Result<()> {
    let status = Status::of(std::process::id())?;
    let held = CapabilitySet::from_bits_retain(status.capabilities);
    let mut needed = CapabilitySet::SYS_PTRACE | CapabilitySet::KILL | CapabilitySet::DAC_OVERRIDE;
    // For the gate's user, and its state directory.
    needed |= CapabilitySet::SETUID | CapabilitySet::SETGID | CapabilitySet::CHOWN;
    // CAP_SYS_ADMIN includes both of these.
    if !held.contains(CapabilitySet::SYS_ADMIN) {
        needed |= CapabilitySet::BPF | CapabilitySet::PERFMON;
    }
    let missing = needed.difference(held).iter_names();
    let missing: Vec<_> = missing.map(|(name, _)| format!("CAP_{name}")).collect();
    match (missing.join(", "), status.uid) {
        (names, _) if names.is_empty() => Ok(()),
        (names, 0) => bail!("we are root but lack {names}: grant that to the unit or container"),
        (names, _) => bail!("this needs root, for {names}: run it with sudo"),
    }
}

/// With another namespace's /proc, our own pid would name some other process.
pub fn check_pid_namespace() -> Result<()> {
    let in_proc = fs::read_link("/proc/self").unwrap_or_default();
    ensure!(
        in_proc == Path::new(&std::process::id().to_string()),
        "/proc is of another PID namespace than ours: mount one of our own, as \
         `unshare --mount-proc` does"
    );
    Ok(())
}

fn btf() -> Result<()> {
    let path = super::btf::PATH;
    ensure!(
        fs::metadata(path).is_ok_and(|file| file.is_file()),
        "the kernel has no BTF at {path}: use one built with CONFIG_DEBUG_INFO_BTF=y"
    );
    Ok(())
}

fn lockdown() -> Result<()> {
    ensure!(
        !setting("/sys/kernel/security/lockdown").contains("[confidentiality]"),
        "lockdown=confidentiality forbids eBPF to read kernel memory: boot with lockdown=integrity"
    );
    Ok(())
}

fn yama() -> Result<()> {
    ensure!(
        setting("/proc/sys/kernel/yama/ptrace_scope").trim() != "3",
        "kernel.yama.ptrace_scope=3 forbids ptrace even to root: set it to 2 and reboot"
    );
    Ok(())
}

/// Empty if the kernel has no such setting.
fn setting(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}
