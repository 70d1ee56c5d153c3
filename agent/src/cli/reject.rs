//! `mcpfence reject`.

use std::process::ExitCode;

pub(crate) use super::approve::DecisionArgs as Args;
use crate::control::Client;
use crate::judge::ApprovalStage;

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.send_to_fleet(ApprovalStage::Rejected)? {
        return Ok(ExitCode::SUCCESS);
    }
    let approval = Client::new(&args.socket.socket).reject(&args.id, args.note.as_deref())?;
    args.report(&approval, "Rejected.")
}
