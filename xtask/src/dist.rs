//! `cargo xtask dist`: the .deb, the .rpm and the tarball.

pub mod build;
pub mod deb;
pub mod rpm;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, root, step};
use build::{Arch, Build};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const CONFIG: &str = "etc/mcpfence/config.toml";
/// The unit's `PrivateIPC=` came with this version.
const OLDEST_SYSTEMD: u32 = 248;
const SUMMARY: &str = "policy and audit for MCP tool calls";
const DESCRIPTION: &str = "\
Finds the Model Context Protocol servers on a host with eBPF, judges each tool
call against a policy and keeps an audit trail, with no change to any client
or server. A fresh installation only observes.";

#[derive(clap::Args)]
pub struct Args {
    /// The architecture to build for
    #[arg(long, value_enum, default_value_t = Arch::HOST)]
    arch: Arch,
}

pub fn run(args: Args) -> Result<()> {
    let binary = Build::release(args.arch).package("mcpfence", &[])?;
    let contents = Contents::new(binary, args.arch)?;
    let out = shell::target_dir().join("dist");
    fs::create_dir_all(&out)?;
    step("Packing");
    println!("{}", deb::pack(&contents, VERSION, &out)?.display());
    println!("{}", rpm::pack(&contents, VERSION, &out)?.display());
    println!("{}", contents.tarball(&out)?.display());
    Ok(())
}

/// What every kind of package holds.
pub struct Contents {
    binary: PathBuf,
    arch: Arch,
    /// Man pages, completions and the manual, laid out like /usr/share.
    share: tempfile::TempDir,
}

impl Contents {
    pub fn new(binary: PathBuf, arch: Arch) -> Result<Self> {
        let share = tempfile::tempdir()?;
        let runnable = match arch == Arch::HOST {
            true => binary.clone(),
            false => Build::dev(Arch::HOST).package("mcpfence", &[])?,
        };
        shell::run(Command::new(runnable).arg("manual").arg(share.path()))?;
        for source in ["README.md", "LICENSE", "docs", "policies"] {
            let target = share.path().join("doc/mcpfence").join(source);
            copy(&root().join(source), &target)?;
        }
        Ok(Self {
            binary,
            arch,
            share,
        })
    }

    /// The files of the .deb and the .rpm, where they are installed.
    fn installed_tree(&self) -> Result<tempfile::TempDir> {
        let stage = tempfile::tempdir()?;
        let tree = stage.path();
        let systemd = root().join("systemd");
        copy(&self.binary, &tree.join("usr/bin/mcpfence"))?;
        copy(self.share.path(), &tree.join("usr/share"))?;
        let unit = tree.join("usr/lib/systemd/system/mcpfence.service");
        copy(&systemd.join("mcpfence.service"), &unit)?;
        copy(&systemd.join("config.toml"), &tree.join(CONFIG))?;
        fs::create_dir(tree.join("etc/mcpfence/policy.d"))?;
        shell::run(
            Command::new("gzip")
                .arg("-9nr")
                .arg(tree.join("usr/share/man")),
        )?;
        reset_modes(tree)?;
        // It may come to hold a fleet store's password or a webhook's secret.
        fs::set_permissions(tree.join(CONFIG), Permissions::from_mode(0o600))?;
        Ok(stage)
    }

    /// The minor number of the oldest glibc that runs the binary.
    fn glibc(&self) -> Result<u32> {
        newest_glibc(&fs::read(&self.binary)?).context("the binary needs no glibc")
    }

    /// The binary in it installs itself. The unit and the config are there to be read first.
    pub fn tarball(&self, out: &Path) -> Result<PathBuf> {
        let name = format!("mcpfence-{VERSION}-{}-linux", self.arch.machine());
        let stage = tempfile::tempdir()?;
        let top = stage.path().join(&name);
        copy(&self.binary, &top.join("mcpfence"))?;
        copy(self.share.path(), &top.join("share"))?;
        for file in ["systemd/mcpfence.service", "systemd/config.toml"] {
            copy(&root().join(file), &top.join(file))?;
        }
        reset_modes(&top)?;

        let tarball = out.join(format!("{name}.tar.gz"));
        let mut tar = Command::new("tar");
        tar.args(["--sort=name", "--owner=root:0", "--group=root:0", "-czf"]);
        shell::run(tar.arg(&tarball).arg("-C").arg(stage.path()).arg(name))?;
        Ok(tarball)
    }
}

/// Copies a file or a tree to `target`, creating its parents.
pub fn copy(source: &Path, target: &Path) -> Result<()> {
    if let Some(parent) = target.parent() {
        fs::create_dir_all(parent)?;
    }
    shell::run(Command::new("cp").arg("-RT").arg(source).arg(target))
}

/// Takes the builder's umask out of a tree.
pub fn reset_modes(tree: &Path) -> Result<()> {
    shell::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree))
}

/// The minor number of the newest glibc symbol version that a binary names.
fn newest_glibc(binary: &[u8]) -> Option<u32> {
    let strings = binary.split(|byte| *byte == 0);
    strings
        .filter_map(|string| str::from_utf8(string.strip_prefix(b"GLIBC_2.")?).ok())
        .filter_map(|rest| rest.split('.').next()?.parse().ok())
        .max()
}

#[cfg(test)]
mod tests {
    #[test]
    fn glibc_versions_compare_as_numbers() {
        let binary = b"\x7fELF\0GLIBC_2.2.5\0GLIBC_2.34\0GLIBC_2.9\0GLIBC_PRIVATE\0";
        assert_eq!(super::newest_glibc(binary), Some(34));
    }
}
