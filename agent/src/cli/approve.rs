//! `mcpfence approve`, and what `reject` shares with it.

use std::process::ExitCode;

use super::approvals;
use super::output::{self, JsonArg, SocketArg, print_line};
use crate::control::Client;
use crate::judge::ApprovalView;

#[derive(clap::Args)]
pub struct Args {
    /// The id from the denial, or from `mcpfence approvals`
    pub id: String,
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    #[command(flatten)]
    pub socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let approval = Client::new(&args.socket.socket).approve(&args.id, args.note.as_deref())?;
    let left = approvals::time_left(&approval);
    args.report(
        &approval,
        &format!("Approved. The same user may repeat exactly this call once, within {left}."),
    )
}

impl Args {
    pub fn report(&self, approval: &ApprovalView, outcome: &str) -> anyhow::Result<ExitCode> {
        if self.json.json {
            output::print_json(approval)?;
        } else {
            approvals::print_whole(approval)?;
            print_line("")?;
            print_line(outcome)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
