//! Running other programs, as ourselves or as root.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// The root of the workspace.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Where cargo puts what it builds.
pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The cargo that started us, in the root of the workspace.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // Build scripts watch these, so inheriting ours would make cargo rebuild their crates.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// Runs a command on our terminal. Any status but 0 is an error.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot start `{}`", describe(command)))?;
    ensure!(status.success(), "`{}` failed: {status}", describe(command));
    Ok(())
}

/// Runs a command and returns what it printed, trimmed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start `{}`", describe(command)))?;
    let status = output.status;
    ensure!(status.success(), "`{}` failed: {status}", describe(command));
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    words.join(" ")
}

/// Finds a program on PATH.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path)
        .chain(["/usr/sbin".into(), "/sbin".into()])
        .map(|dir| dir.join(program))
        .find(|file| file.is_file())
}

/// Our effective user id.
pub fn uid() -> u32 {
    fs::metadata("/proc/self").map_or(u32::MAX, |process| process.uid())
}

/// A command that runs as root, through sudo unless we are root already.
/// sudo drops the environment, so pass variables as `as_root("env").arg("NAME=value")`.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if uid() == 0 {
        return Command::new(program);
    }
    let mut command = Command::new("sudo");
    command.arg("--").arg(program);
    command
}

/// Installs those of the Debian packages that are missing. It fails sooner than remove another.
pub fn apt_install(packages: &[&str]) -> Result<()> {
    ensure!(
        which("dpkg-query").is_some(),
        "this task installs Debian packages and needs Debian or Ubuntu: {}",
        packages.join(" ")
    );
    // Tasks may run side by side, and `apt-get update` does not wait for another.
    let lock = fs::File::open("/etc/apt")?;
    lock.lock()?;
    let missing: Vec<_> = packages.iter().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let apt_get = || {
        let mut command = as_root("env");
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        command.args(["-o", "DPkg::Lock::Timeout=600", "-o", "Acquire::Retries=3"]);
        command.stdout(Stdio::null());
        command
    };
    let names: Vec<_> = missing.iter().map(|name| **name).collect();
    step(&format!("Installing {}", names.join(", ")));
    // One unreachable source fails the update, yet the others may have all that we need.
    if let Err(error) = run(apt_get().arg("update")) {
        eprintln!("xtask: {error:#}");
    }
    run(apt_get()
        .args(["install", "-y", "--no-install-recommends", "--no-remove"])
        .args(&names))
    .with_context(|| {
        format!(
            "cannot install {} (no package is ever removed to make way)",
            names.join(", ")
        )
    })
}

fn is_installed(package: &str) -> bool {
    Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}", package])
        .output()
        .is_ok_and(|output| output.stdout.starts_with(b"installed"))
}

/// Announces the next piece of work.
pub fn step(what: &str) {
    eprintln!("==> {what}");
}
