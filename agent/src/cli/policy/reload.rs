//! `mcpfence policy reload`.

use std::process::ExitCode;

use super::{check, load};
use crate::cli::output::{self, JsonArg, SocketArg, print_line};
use crate::control::Client;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let policy = Client::new(&args.socket.socket).reload()?;
    if args.json.json {
        output::print_json(&policy)?;
        return Ok(ExitCode::SUCCESS);
    }
    output::print_lines(policy.warnings.iter().flat_map(load::render))?;
    let modes = check::modes(policy.files.iter().map(|file| file.enforced));
    let hash = output::prefixed(" policy ", policy.hash);
    print_line(&format!("Loaded{hash}: {modes}."))?;
    Ok(ExitCode::SUCCESS)
}
