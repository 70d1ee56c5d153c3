//! `mcpfence reject`.

use std::process::ExitCode;

pub(crate) use super::approve::DecisionArgs as Args;
use crate::control::Client;

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let approval = Client::new(&args.socket.socket).reject(&args.id, args.note.as_deref())?;
    args.report(&approval, "Rejected.")
}
