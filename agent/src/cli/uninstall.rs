//! `mcpfence uninstall`.

use std::path::Path;
use std::process::ExitCode;

use crate::install::{self, CONFIG_DIR, STATE_DIR};

#[derive(clap::Args)]
#[command(after_long_help = "\
This undoes `trust install`, and is recorded in the trail as `off`. It keeps /var/lib/mcpfence, \
the policy files, and config.toml if you changed it. Open sessions go on ungoverned.

Remove a package with its package manager instead. That also keeps /etc/mcpfence, the group and \
the account; `apt purge` keeps only /var/lib/mcpfence and the policy files.")]
pub struct Args {
    /// Stop and disable the service, and leave its files to the package manager
    #[arg(long, hide = true)]
    service_only: bool,
}

pub fn run(args: Args, command: clap::Command) -> anyhow::Result<ExitCode> {
    if args.service_only {
        install::retire_service()?;
        return Ok(ExitCode::SUCCESS);
    }
    install::uninstall(&install::manual::pages(command)?)?;

    println!("Removed mcpfence. Open sessions keep working, ungoverned, until they end.");
    for (what, dir) in [
        ("the audit trail", STATE_DIR),
        ("your settings", CONFIG_DIR),
    ] {
        if Path::new(dir).exists() {
            println!("Kept {what} in {dir}.");
        }
    }
    Ok(ExitCode::SUCCESS)
}
