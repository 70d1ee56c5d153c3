//! `mcpfence policy reload`.

use std::process::ExitCode;

use super::{check, load};
use crate::cli::output::{self, JsonArg, SocketArg, print_line};
use crate::control::Client;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let policy = Client::new(&args.socket.socket).reload()?;
    if args.json.json {
        output::print_json(&policy)?;
        return Ok(ExitCode::SUCCESS);
    }
    for line in policy.warnings.iter().flat_map(load::render) {
        print_line(&line)?;
    }
    let modes = check::modes(policy.files.iter().map(|file| file.enforced));
    let hash = policy.hash.map(|hash| format!(" policy {hash}"));
    print_line(&format!("Loaded{}: {modes}.", hash.unwrap_or_default()))?;
    Ok(ExitCode::SUCCESS)
}
