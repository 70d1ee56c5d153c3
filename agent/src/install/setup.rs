//! The steps of `install` and `uninstall`. The Debian package has its own, in systemd/deb.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mcpfence_monitor::GATE_USER;
use nix::unistd::{Group, Uid, User};

use super::files;
use super::manual::{self, Page};
use super::tool::run;
use crate::daemon::switch;
use crate::paths::{BINARY, CONFIG_DIR, POLICY_DIR, SERVICE, STATE_DIR};

const CONFIG: &str = "/etc/mcpfence/config.toml";
const RUNTIME_DIR: &str = "/run/mcpfence";
const SHARE: &str = "/usr/local/share";
const UNIT: &str = "/usr/local/lib/systemd/system/mcpfence.service";
const PACKAGED_BINARY: &str = "/usr/bin/mcpfence";
const PACKAGED_UNIT: &str = "/usr/lib/systemd/system/mcpfence.service";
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

    for group in [GROUP, GATE_USER] {
        run("groupadd", &["--system", "--force", group])?;
    }
    if User::from_name(GATE_USER)?.is_none() {
        let account = [
            "--system",
            "--gid",
            GATE_USER,
            "--home-dir=/nonexistent",
            "--shell=/usr/sbin/nologin",
            GATE_USER,
        ];
        run("useradd", &account)?;
    }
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
            "mcpfence is installed from a package: remove it with `apt remove mcpfence` or `dnf remove mcpfence`"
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
    if User::from_name(GATE_USER)?.is_some() {
        // The copier may still run under it.
        run("userdel", &["--force", GATE_USER])?;
    }
    // Whether userdel takes the account's group along depends on login.defs.
    for group in [GROUP, GATE_USER] {
        if Group::from_name(group)?.is_some() {
            run("groupdel", &[group])?;
        }
    }
    files::remove(Path::new(BINARY))
}

/// Stops and disables the service, and takes back the trust in it. Open sessions go on, ungoverned.
pub fn retire_service() -> Result<()> {
    ensure_root_and_systemd()?;
    // Unlike a bare stop, this saves the sessions of a daemon that has crashed, and is recorded.
    if Path::new(STATE_DIR).exists() {
        switch::off(Path::new(STATE_DIR), Some("uninstalled".to_owned()))?;
    }
    run("systemctl", &["stop", SERVICE])?;
    run("systemctl", &["--quiet", "disable", SERVICE])?;
    crate::trust::remove()?;
    // The next installation starts switched on.
    files::remove(&Path::new(STATE_DIR).join(switch::MARKER))?;
    match fs::remove_dir_all(RUNTIME_DIR) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

fn ensure_root_and_systemd() -> Result<()> {
    ensure!(Uid::effective().is_root(), "this needs root: use sudo");
    ensure!(
        Path::new("/run/systemd/system").is_dir(),
        "systemd is not running on this host; `mcpfence run -- COMMAND` works without it"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    /// The names that the parser offers in place of a wrong one.
    fn accepted_in(section: &str) -> Vec<String> {
        let error = Config::parse(format!("{section}\nwrong = 1").as_bytes()).unwrap_err();
        let error = error.to_string();
        let names: Vec<_> = error
            .split('`')
            .skip(3)
            .step_by(2)
            .map(Into::into)
            .collect();
        assert!(!names.is_empty(), "{error}");
        names
    }

    #[test]
    fn the_shipped_config_shows_the_real_defaults() {
        let uncommented = CONFIG_TEXT
            .lines()
            .map(|line| match line.strip_prefix('#') {
                Some(setting) if setting.starts_with(char::is_alphabetic) => setting,
                _ => line,
            });
        let uncommented = uncommented.collect::<Vec<_>>().join("\n");

        for text in [CONFIG_TEXT, &uncommented] {
            assert_eq!(Config::parse(text.as_bytes()).unwrap(), Config::default());
        }
    }

    #[test]
    fn the_shipped_config_mentions_every_setting() {
        for section in accepted_in("") {
            let heading = format!("\n[{section}]");
            let (_, rest) = CONFIG_TEXT.split_once(&heading).expect(&heading);
            let text = rest.split("\n[").next().unwrap();
            for name in accepted_in(&heading) {
                assert!(text.contains(&format!("{name} = ")), "[{section}] {name}");
            }
        }
    }
}
