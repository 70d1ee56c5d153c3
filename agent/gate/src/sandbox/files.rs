//! Which files the gate may open, on a kernel with Landlock.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    path_beneath_rules,
};

const VERSION: ABI = ABI::V3;

/// What name services, time zones and TLS need. Homes, /tmp and other processes are not here.
const READABLE: [&str; 14] = [
    "/etc",
    "/usr",
    "/lib",
    "/lib64",
    "/opt",
    "/nix",
    "/run",
    "/var/lib",
    "/var/db",
    "/sys",
    "/proc/self",
    "/proc/sys",
    "/dev/null",
    "/dev/urandom",
];

pub(super) fn restrict(state_dir: Option<BorrowedFd<'_>>) -> Result<(), RulesetError> {
    let mut readable: Vec<PathBuf> = READABLE.map(Into::into).into();
    // It may be a link to anywhere, as under WSL.
    readable.push("/etc/resolv.conf".into());
    for name in ["SSL_CERT_FILE", "SSL_CERT_DIR"] {
        readable.extend(
            std::env::var_os(name)
                .iter()
                .flat_map(std::env::split_paths),
        );
    }
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let mut rules = Ruleset::default()
        .handle_access(AccessFs::from_all(VERSION))?
        .create()?
        .add_rules(path_beneath_rules(readable, read))?;
    if let Some(dir) = state_dir {
        let write = AccessFs::WriteFile
            | AccessFs::Truncate
            | AccessFs::MakeReg
            | AccessFs::MakeDir
            | AccessFs::RemoveFile;
        rules = rules.add_rule(PathBeneath::new(dir, read | write))?;
    }
    rules.restrict_self().map(drop)
}

#[cfg(test)]
pub(super) fn has_landlock() -> bool {
    use landlock::{CompatLevel, Compatible};
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    required
        .handle_access(AccessFs::ReadFile)
        .and_then(Ruleset::create)
        .is_ok()
}
