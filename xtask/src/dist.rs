//! `cargo xtask dist`: the .deb and the tarball.

pub mod build;
pub mod deb;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{self, root, step};
use build::{Arch, Build};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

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
    println!("{}", contents.tarball(&out)?.display());
    Ok(())
}

/// What both kinds of package hold.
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
