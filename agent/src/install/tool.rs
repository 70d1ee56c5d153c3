//! Runs the system's own programs.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// `su` without a dash keeps the user's PATH, which lacks sbin.
pub(crate) const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

pub(crate) fn run(program: &str, args: &[&str]) -> Result<()> {
    let line = [&[program], args].concat().join(" ");
    let status = Command::new(program)
        .args(args)
        .env("PATH", SYSTEM_PATH)
        .status()
        .with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}
