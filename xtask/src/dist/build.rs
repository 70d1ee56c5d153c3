//! Optimised and cross builds, kept in the shared cache so that a new checkout reuses dependencies.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::setup;
use crate::shell::{self, root, step};

const OUR_PACKAGES: [&str; 8] = [
    "mcpfence",
    "mcpfence-bench",
    "mcpfence-core",
    "mcpfence-ebpf",
    "mcpfence-gate",
    "mcpfence-link",
    "mcpfence-monitor",
    "mcpfence-vm",
];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };

    /// Debian's name.
    pub fn debian(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The name that uname, Rust and QEMU use.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }
}

pub struct Build {
    pub arch: Arch,
    pub optimised: bool,
}

impl Build {
    pub fn release(arch: Arch) -> Self {
        let optimised = true;
        Self { arch, optimised }
    }

    pub fn dev(arch: Arch) -> Self {
        let optimised = false;
        Self { arch, optimised }
    }

    /// Builds the binary of a workspace package and returns a copy of it in this checkout's target.
    pub fn package(&self, name: &str, features: &[&str]) -> Result<PathBuf> {
        step(&format!("Building {name} for {}", self.arch.debian()));
        let (profile, folder) = match self.optimised {
            true => ("release", "release"),
            false => ("dev", "debug"),
        };
        let target = match self.optimised || self.arch != Arch::HOST {
            true => setup::cache_dir()?.join("build"),
            false => shell::target_dir(),
        };
        let lock = File::create(setup::cache_dir()?.join("build.lock"))?;
        lock.lock()?;

        let cargo = |verb: &str| {
            let mut cargo = shell::cargo();
            cargo.args([verb, "--locked", "--profile", profile, "--target-dir"]);
            cargo.arg(&target);
            if self.arch != Arch::HOST {
                cargo.args(["--target", &self.arch.triple()]);
            }
            cargo
        };
        let built = match self.arch == Arch::HOST {
            true => target.join(folder),
            false => target.join(self.arch.triple()).join(folder),
        };
        if target != shell::target_dir() {
            forget_other_checkouts(&built, cargo("clean"))?;
        }

        let mut build = cargo("build");
        if target == shell::target_dir() {
            // As `cargo xtask test` builds, so that dependencies have the same features.
            build.args(["--workspace", "--bin", name]);
        } else {
            build.args(["--package", name]);
        }
        for feature in features {
            build.args(["--features", &format!("{name}/{feature}")]);
        }
        if self.arch != Arch::HOST {
            self.cross(&mut build)?;
        }
        shell::run(&mut build)?;

        let variant = [&[self.arch.debian(), profile], features]
            .concat()
            .join("-");
        let copy = shell::target_dir().join("built").join(variant).join(name);
        super::copy(&built.join(name), &copy)?;
        Ok(copy)
    }

    fn cross(&self, build: &mut Command) -> Result<()> {
        let gcc = format!("{}-linux-gnu-gcc", self.arch.machine());
        shell::apt_install(&[
            &format!("gcc-{}-linux-gnu", self.arch.machine().replace('_', "-")),
            &format!("libc6-dev-{}-cross", self.arch.debian()),
        ])?;
        let triple = self.arch.triple();
        build.args(["--config", &format!("target.{triple}.linker='{gcc}'")]);

        let sysroot = shell::output(Command::new("rustc").args(["--print", "sysroot"]))?;
        let rustlib = Path::new(&sysroot).join("lib/rustlib");
        if !rustlib.join(&triple).exists() {
            ensure!(
                rustlib.join("src/rust").exists(),
                "Rust has no standard library for {triple}: run `rustup target add {triple}`"
            );
            build.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1");
        }
        Ok(())
    }
}

/// Cargo goes by file times, so it could take another checkout's newer output for ours.
fn forget_other_checkouts(built: &Path, mut clean: Command) -> Result<()> {
    let stamp = built.join(".checkout");
    let ours = root().as_os_str().as_encoded_bytes();
    if fs::read(&stamp).is_ok_and(|last| last != ours) {
        shell::run(clean.args(OUR_PACKAGES.iter().flat_map(|name| ["--package", name])))?;
    }
    fs::create_dir_all(built)?;
    Ok(fs::write(stamp, ours)?)
}
