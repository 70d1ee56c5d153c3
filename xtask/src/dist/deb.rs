//! The Debian package. Its maintainer scripts are in systemd/deb.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Contents, copy, reset_modes};
use crate::shell::{self, root};

const CONFIG: &str = "etc/mcpfence/config.toml";

/// Writes the package into `out` and returns its path.
pub fn pack(contents: &Contents, version: &str, out: &Path) -> Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    let at = |path: &str| stage.path().join(path);
    let systemd = root().join("systemd");

    copy(&contents.binary, &at("usr/bin/mcpfence"))?;
    copy(contents.share.path(), &at("usr/share"))?;
    let unit = at("usr/lib/systemd/system/mcpfence.service");
    copy(&systemd.join("mcpfence.service"), &unit)?;
    copy(&systemd.join("config.toml"), &at(CONFIG))?;
    fs::create_dir(at("etc/mcpfence/policy.d"))?;

    // Debian's own places and forms.
    for (dir, from, to) in [
        ("usr/share/zsh", "site-functions", "vendor-completions"),
        ("usr/share/doc/mcpfence", "LICENSE", "copyright"),
    ] {
        fs::rename(at(dir).join(from), at(dir).join(to))?;
    }
    shell::run(Command::new("gzip").arg("-9nr").arg(at("usr/share/man")))?;

    let control = control(contents, version, stage.path())?;
    copy(&systemd.join("deb"), &at("DEBIAN"))?;
    fs::write(at("DEBIAN/control"), control)?;
    fs::write(at("DEBIAN/conffiles"), format!("/{CONFIG}\n"))?;
    reset_modes(stage.path())?;
    // It may come to hold a fleet store's password or a webhook's secret.
    fs::set_permissions(at(CONFIG), Permissions::from_mode(0o600))?;

    let deb = out.join(format!("mcpfence_{version}_{}.deb", contents.arch.debian()));
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", "-Zgzip", "-z6", "--build"]);
    shell::output(dpkg.arg(stage.path()).arg(&deb))?;
    Ok(deb)
}

fn control(contents: &Contents, version: &str, stage: &Path) -> Result<String> {
    let usage = shell::output(Command::new("du").arg("-sk").arg(stage))?;
    let kib = usage.split('\t').next().unwrap_or_default();
    let glibc = newest_glibc(&fs::read(&contents.binary)?).context("the binary needs no glibc")?;
    let arch = contents.arch.debian();
    Ok(format!(
        "Package: mcpfence
Version: {version}
Architecture: {arch}
Maintainer: The mcpfence project
Installed-Size: {kib}
Depends: libc6 (>= 2.{glibc}), libgcc-s1, passwd, systemd (>= 249)
Section: admin
Priority: optional
Description: policy and audit for MCP tool calls
 Finds the Model Context Protocol servers on a host with eBPF, judges each tool
 call against a policy and keeps an audit trail, with no change to any client
 or server. A fresh installation only observes.
"
    ))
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
