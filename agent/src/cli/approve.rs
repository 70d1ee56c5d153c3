//! `mcpfence approve`, and what `reject` shares with it.

use std::num::NonZeroU32;
use std::process::ExitCode;

use super::approvals;
use super::fleet::FleetArgs;
use super::output::{self, JsonArg, SocketArg, print_line};
use super::signing_key::KeyArg;
use crate::control::Client;
use crate::judge::{ApprovalStage, ApprovalView};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    decision: DecisionArgs,
    /// Allow this tool on this instance with any arguments, for a span such as 1h
    #[arg(long = "for", value_name = "SPAN", value_parser = seconds, conflicts_with = "fleet")]
    grant_seconds: Option<NonZeroU32>,
}

#[derive(clap::Args)]
pub(crate) struct DecisionArgs {
    /// The id from the denial or from `mcpfence approvals`, or the start of it; with --fleet, all of it
    pub id: String,
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    key: KeyArg,
    #[command(flatten)]
    pub socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let decision = &args.decision;
    if decision.send_to_fleet(ApprovalStage::Approved)? {
        return Ok(ExitCode::SUCCESS);
    }
    let client = Client::new(&decision.socket.socket);
    let note = decision.note.as_deref();
    let approval = match args.grant_seconds {
        Some(seconds) => client.approve_for(&decision.id, note, seconds)?,
        None => client.approve(&decision.id, note)?,
    };
    let left = approvals::time_left(&approval);
    let outcome = if approval.any_arguments {
        format!(
            "Granted. The same user may call this tool on this instance with any arguments for {left}. `mcpfence reject {}` revokes that.",
            approval.id
        )
    } else {
        format!("Approved. The same user may repeat exactly this call once, within {left}.")
    };
    decision.report(&approval, &outcome)
}

fn seconds(text: &str) -> Result<NonZeroU32, &'static str> {
    const HELP: &str = "give a span of a second or more, such as 15m, 1h or 2d";
    let span = humantime::parse_duration(text).map_err(|_| HELP)?;
    let seconds = u32::try_from(span.as_secs()).map_err(|_| "that is too long")?;
    NonZeroU32::new(seconds).ok_or(HELP)
}

impl DecisionArgs {
    /// Returns false without --fleet.
    pub fn send_to_fleet(&self, state: ApprovalStage) -> anyhow::Result<bool> {
        let Some(desk) = self.fleet.desk()? else {
            return Ok(false);
        };
        let mut waiting = desk.find(&self.id)?;
        // Before the password is asked for, so that there is time to think again.
        if !self.json.json {
            output::print_lines(approvals::describe_waiting(&waiting))?;
        }
        let key = self.key.open()?;
        desk.decide(&waiting, state, self.note.as_deref(), |text| {
            key.sign(text, "mcpfence decision")
        })?;
        if self.json.json {
            waiting.request.view.state = state;
            output::print_json(&waiting)?;
        } else {
            print_line("")?;
            print_line(&format!(
                "{} has the call as {}.",
                waiting.request.host,
                state.as_str()
            ))?;
        }
        Ok(true)
    }

    pub fn report(&self, approval: &ApprovalView, outcome: &str) -> anyhow::Result<ExitCode> {
        if self.json.json {
            output::print_json(approval)?;
        } else {
            output::print_lines(approvals::describe(approval))?;
            print_line("")?;
            print_line(outcome)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
