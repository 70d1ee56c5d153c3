//! The Debian package. Its maintainer scripts are in systemd/deb.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{CONFIG, Contents, DESCRIPTION, OLDEST_SYSTEMD, SUMMARY, copy, reset_modes};
use crate::shell::{self, root};

/// Writes the package into `out` and returns its path.
pub fn pack(contents: &Contents, version: &str, out: &Path) -> Result<PathBuf> {
    let stage = contents.installed_tree()?;
    // Debian's own places.
    for (dir, from, to) in [
        ("usr/share/zsh", "site-functions", "vendor-completions"),
        ("usr/share/doc/mcpfence", "LICENSE", "copyright"),
    ] {
        let dir = stage.path().join(dir);
        fs::rename(dir.join(from), dir.join(to))?;
    }

    let control = control(contents, version, stage.path())?;
    let metadata = stage.path().join("DEBIAN");
    copy(&root().join("systemd/deb"), &metadata)?;
    fs::write(metadata.join("control"), control)?;
    fs::write(metadata.join("conffiles"), format!("/{CONFIG}\n"))?;
    reset_modes(&metadata)?;

    let deb = out.join(format!("mcpfence_{version}_{}.deb", contents.arch.debian()));
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]);
    shell::output(dpkg.arg(stage.path()).arg(&deb))?;
    Ok(deb)
}

fn control(contents: &Contents, version: &str, stage: &Path) -> Result<String> {
    let usage = shell::output(Command::new("du").arg("-sk").arg(stage))?;
    let kib = usage.split('\t').next().unwrap_or_default();
    let glibc = contents.glibc()?;
    let arch = contents.arch.debian();
    let description = DESCRIPTION.replace('\n', "\n ");
    Ok(format!(
        "Package: mcpfence
Version: {version}
Architecture: {arch}
Maintainer: The mcpfence project
Installed-Size: {kib}
Depends: libc6 (>= 2.{glibc}), libgcc-s1, passwd, systemd (>= {OLDEST_SYSTEMD})
Section: admin
Priority: optional
Description: {SUMMARY}
 {description}
"
    ))
}
