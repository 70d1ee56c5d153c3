//! The steps of `install` and `uninstall`. The Debian package has its own, in systemd/deb.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Group, Uid};

use super::files;
use super::manual::{self, Page};

pub const BINARY: &str = "/usr/local/bin/mcpfence";
pub const CONFIG_DIR: &str = "/etc/mcpfence";
pub const POLICY_DIR: &str = "/etc/mcpfence/policy.d";
pub const STATE_DIR: &str = "/var/lib/mcpfence";
const CONFIG: &str = "/etc/mcpfence/config.toml";
const SHARE: &str = "/usr/local/share";
const UNIT: &str = "/usr/local/lib/systemd/system/mcpfence.service";
const PACKAGED_BINARY: &str = "/usr/bin/mcpfence";
const PACKAGED_UNIT: &str = "/usr/lib/systemd/system/mcpfence.service";
pub const SERVICE: &str = "mcpfence.service";
const GROUP: &str = "mcpfence";

const UNIT_TEXT: &str = include_str!("../../../systemd/mcpfence.service");
const CONFIG_TEXT: &str = include_str!("../../../systemd/config.toml");

/// Installs the running binary as the service, or upgrades to it. Existing settings are kept.
pub fn install(pages: &[Page]) -> Result<()> {
    ensure_root_and_systemd()?;
    ensure!(
        !Path::new(PACKAGED_UNIT).exists(),
        "mcpfence is installed from a package: upgrade it with the package manager"
    );
    for trusted in [BINARY, UNIT, CONFIG] {
        files::ensure_only_root_can_replace(Path::new(trusted))?;
    }

    run("groupadd", &["--system", "--force", GROUP])?;
    // Unlike our path, this is sure to be the program that the administrator started.
    let ourselves = File::open("/proc/self/exe").context("cannot read the running binary")?;
    files::place(Path::new(BINARY), ourselves, 0o755)?;
    let unit = UNIT_TEXT.replace(PACKAGED_BINARY, BINARY);
    files::place(Path::new(UNIT), unit.as_bytes(), 0o644)?;
    files::create_dir(Path::new(POLICY_DIR))?;
    if !Path::new(CONFIG).exists() {
        // It may come to hold a fleet store's password or a webhook's secret.
        files::place(Path::new(CONFIG), CONFIG_TEXT.as_bytes(), 0o600)?;
    }
    manual::write(pages, Path::new(SHARE))?;

    run("systemctl", &["--quiet", "enable", SERVICE])?;
    run("systemctl", &["restart", SERVICE]).context(
        "mcpfence is installed but did not start; `journalctl -u mcpfence` and \
         `mcpfence doctor` say why",
    )
}

/// Removes what `install` made, except the state directory and any settings that were changed.
pub fn uninstall(pages: &[Page]) -> Result<()> {
    ensure_root_and_systemd()?;
    if Path::new(UNIT).exists() {
        retire_service()?;
    } else {
        ensure!(
            !Path::new(PACKAGED_UNIT).exists(),
            "mcpfence is installed from a package: remove it with `apt remove mcpfence`"
        );
        // With the binary still there, an earlier run was interrupted.
        ensure!(Path::new(BINARY).exists(), "mcpfence is not installed");
    }

    files::remove(Path::new(UNIT))?;
    run("systemctl", &["daemon-reload"])?;
    for page in pages {
        files::remove(&Path::new(SHARE).join(&page.path))?;
    }
    if fs::read_to_string(CONFIG).is_ok_and(|text| text == CONFIG_TEXT) {
        files::remove(Path::new(CONFIG))?;
    }
    for dir in [POLICY_DIR, CONFIG_DIR] {
        // This fails, as it should, where the directory holds the administrator's files.
        let _ = fs::remove_dir(dir);
    }
    if Group::from_name(GROUP)?.is_some() {
        run("groupdel", &[GROUP])?;
    }
    files::remove(Path::new(BINARY))
}

/// Stops and disables the service. Open sessions go on, ungoverned.
pub fn retire_service() -> Result<()> {
    ensure_root_and_systemd()?;
    run("systemctl", &["stop", SERVICE])?;
    run("systemctl", &["--quiet", "disable", SERVICE])
}

fn ensure_root_and_systemd() -> Result<()> {
    ensure!(Uid::effective().is_root(), "this needs root: use sudo");
    ensure!(
        Path::new("/run/systemd/system").is_dir(),
        "systemd is not running on this host; `mcpfence run -- COMMAND` works without it"
    );
    Ok(())
}

fn run(program: &str, args: &[&str]) -> Result<()> {
    let line = format!("{program} {}", args.join(" "));
    let status = Command::new(program)
        .args(args)
        // `su` without a dash keeps the user's PATH, which lacks sbin.
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .status()
        .with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}
