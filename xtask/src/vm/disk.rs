//! The guest's disk, made anew for each run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::dist::{copy, reset_modes};
use crate::shell::{self, apt_install, root, which};

/// Lays the kernel's modules, tests/vm/etc and the payload over `system`.
pub fn make(work: &Path, system: &Path, kernel: &Path, payload: &Path) -> Result<PathBuf> {
    apt_install(&["e2fsprogs", "fakeroot"])?;
    let tree = work.join("tree");
    shell::run(Command::new("cp").arg("-a").arg(system).arg(&tree))?;
    for (source, target) in [
        (kernel.join("lib/modules").as_path(), "usr/lib/modules"),
        (&root().join("tests/vm/etc"), "etc"),
        (payload, "opt/checks"),
    ] {
        copy(source, &tree.join(target))?;
        reset_modes(&tree.join(target))?;
    }
    fs::write(tree.join("etc/machine-id"), "")?;

    let disk = work.join("disk.img");
    // Under fakeroot every file appears to be root's.
    let mut mkfs = Command::new("fakeroot");
    mkfs.arg(which("mkfs.ext4").context("mkfs.ext4 is not installed")?);
    mkfs.args(["-q", "-E", "lazy_itable_init=0", "-d"])
        .arg(&tree);
    shell::output(mkfs.arg(&disk).arg("4G"))?;
    Ok(disk)
}
