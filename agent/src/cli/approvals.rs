//! `mcpfence approvals`.

use std::process::ExitCode;

use anyhow::ensure;
use jiff::Timestamp;
use mcpfence_core::identity::Instance;
use mcpfence_core::json::{Json, Kind};
use mcpfence_core::text::clipped;

use super::fleet::FleetArgs;
use super::output::{
    self, Cell, JsonArg, SocketArg, Table, Tone, prefixed, print_line, print_lines,
};
use crate::control::Client;
use crate::judge::{ApprovalStage, ApprovalView, ApproverDesk, WaitingRequest};

/// Longer arguments are cut in the table, with a note that says so.
const MAX_TABLE_BYTES: usize = 1000;

const MAX_INSTANCE_BYTES: usize = 60;

/// Deeper values stay on one line.
const MAX_INDENT: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show in full the request whose id starts with this
    id: Option<String>,
    /// Include requests that were decided and have not expired
    #[arg(long, conflicts_with = "fleet")]
    all: bool,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(desk) = args.fleet.desk()? {
        list_fleet(&desk, &args)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut approvals = Client::new(&args.socket.socket).approvals()?;
    if let Some(id) = &args.id {
        approvals.retain(|approval| approval.id.starts_with(id));
        ensure!(
            !approvals.is_empty(),
            "there is no request {id} that you may see; it may have expired or been used"
        );
    } else if !args.all {
        approvals
            .retain(|approval| approval.state == ApprovalStage::Pending || approval.any_arguments);
    }
    if args.json.json {
        output::print_json_lines(&approvals)?;
    } else if args.id.is_some() {
        print_lines(approvals.iter().flat_map(describe))?;
    } else if approvals.is_empty() {
        print_line("No call is waiting for approval.")?;
    } else {
        table(&approvals).print()?;
        print_line("")?;
        print_line(
            "Decide with `mcpfence approve ID` or `mcpfence reject ID`. `mcpfence approvals ID` shows one in full.",
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

fn list_fleet(desk: &ApproverDesk, args: &Args) -> anyhow::Result<()> {
    let (mut waiting, changed) = desk.waiting()?;
    if changed > 0 {
        let entries = output::counted(changed as u64, "request");
        eprintln!("mcpfence: left out {entries} that someone has changed in the store");
    }
    if let Some(id) = &args.id {
        waiting.retain(|it| it.fleet_id.starts_with(id));
        ensure!(
            !waiting.is_empty(),
            "no request {id} is waiting; it may have been decided"
        );
    }
    if args.json.json {
        return output::print_json_lines(&waiting);
    }
    if args.id.is_some() {
        return Ok(print_lines(waiting.iter().flat_map(describe_waiting))?);
    }
    if waiting.is_empty() {
        return Ok(print_line("No call is waiting for approval.")?);
    }
    let header = [
        "ID",
        "HOST",
        "EXPIRES",
        "USER",
        "SERVER",
        "TOOL",
        "ARGUMENTS",
    ];
    let mut table = Table::new(&header).whole(&[0]);
    for WaitingRequest { fleet_id, request } in &waiting {
        let view = &request.view;
        table.row([
            fleet_id.into(),
            request.host.as_str().into(),
            format!("in {}", time_left(view)).into(),
            Cell::optional(view.user.as_ref()),
            view.server.as_str().into(),
            view.tool.as_str().into(),
            start_of_arguments(view).into(),
        ]);
    }
    table.print()?;
    print_line("")?;
    Ok(print_line(
        "Decide with `mcpfence approve --fleet ID` or `mcpfence reject --fleet ID`. `mcpfence approvals --fleet ID` shows one in full.",
    )?)
}

/// As [`describe`], for a request in the fleet store.
pub(crate) fn describe_waiting(waiting: &WaitingRequest) -> Vec<String> {
    let request = &waiting.request;
    let mut lines = facts([("host", Some(&request.host))]);
    lines.extend(describe(&ApprovalView {
        id: waiting.fleet_id.clone(),
        ..request.view.clone()
    }));
    if request.is_masked {
        lines.push("Parts are masked, and could hold anything. The host itself shows them.".into());
    }
    lines
}

fn start_of_arguments(approval: &ApprovalView) -> String {
    if approval.any_arguments {
        return "any".to_owned();
    }
    let mut arguments = clipped(&approval.arguments, MAX_TABLE_BYTES).to_owned();
    if let cut @ 1.. = approval.arguments.len() - arguments.len() {
        arguments += &format!("… [{} more]", output::bytes(cut as u64));
    }
    arguments
}

fn table(approvals: &[ApprovalView]) -> Table {
    let mut table = Table::new(&[
        "ID",
        "STATE",
        "EXPIRES",
        "USER",
        "SERVER",
        "TOOL",
        "INSTANCE",
        "ARGUMENTS",
    ]);
    for approval in approvals {
        let tone = match approval.state {
            ApprovalStage::Pending => Tone::Warning,
            ApprovalStage::Approved => Tone::Good,
            ApprovalStage::Rejected => Tone::Bad,
        };
        table.row([
            approval.id.as_str().into(),
            Cell::new(approval.state.as_str(), tone),
            format!("in {}", time_left(approval)).into(),
            Cell::optional(approval.user.as_ref()),
            approval.server.as_str().into(),
            approval.tool.as_str().into(),
            Cell::optional(approval.instance.as_deref().map(in_brief)),
            start_of_arguments(approval).into(),
        ]);
    }
    table
}

/// Its id and the start of its arguments.
fn in_brief(instance: &Instance) -> String {
    let whole = format!("{} {}", instance.id, instance.arguments.join(" "));
    match clipped(&whole, MAX_INSTANCE_BYTES) {
        start if start.len() < whole.len() => format!("{start}…"),
        all => all.trim_end().to_owned(),
    }
}

pub(crate) fn time_left(approval: &ApprovalView) -> String {
    let seconds = approval.expires.duration_since(Timestamp::now()).as_secs();
    match u64::try_from(seconds) {
        Ok(seconds @ 1..) => output::duration(seconds.saturating_mul(1_000_000)),
        _ => "0s".to_owned(),
    }
}

/// All that an approver needs, with nothing cut. The lines are not yet safe to print.
pub(crate) fn describe(approval: &ApprovalView) -> Vec<String> {
    let by = prefixed(" by ", approval.by.as_ref());
    let scope = if approval.any_arguments {
        " for any arguments"
    } else {
        ""
    };
    let state = format!(
        "{}{scope}{by}, expires in {}",
        approval.state.as_str(),
        time_left(approval)
    );
    let mut approvers = "root".to_owned();
    if !approval.approvers.is_empty() && !approval.approvers.iter().any(Vec::is_empty) {
        let groups: Vec<_> = approval
            .approvers
            .iter()
            .map(|it| it.join(" or "))
            .collect();
        approvers += &format!(", or another user in {}", groups.join(" and in "));
    }
    let instance = approval.instance.clone().unwrap_or_default();
    let mut lines = facts([
        ("id", Some(approval.id.as_str())),
        ("state", Some(&state)),
        ("note", approval.note.as_deref()),
        ("user", Some(approval.user.as_deref().unwrap_or("unknown"))),
        (
            "client",
            approval.client_program.as_ref().map(|name| name.as_str()),
        ),
        ("server", Some(approval.server.as_str())),
        ("instance", Some(&instance.id)),
        ("run with", Some(&instance.arguments.join(" "))),
        ("directory", Some(&instance.directory)),
        ("variables", Some(&instance.variables.join(" "))),
        (approval.kind.as_str(), Some(&approval.tool)),
        ("rule", Some(&approval.rule)),
        ("reason", Some(&approval.reason)),
        ("approvers", Some(&approvers)),
    ]);
    lines.push("arguments".to_owned());
    match Json::parse_lenient(approval.arguments.as_bytes()) {
        Ok(arguments) => indent(arguments, String::new(), 1, &mut lines),
        Err(_) => lines.push(format!("  {}", approval.arguments)),
    }
    lines
}

/// Names beside their values, without those that have none.
pub(crate) fn facts<'a>(
    facts: impl IntoIterator<Item = (&'a str, Option<impl AsRef<str>>)>,
) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in facts {
        if let Some(value) = value.filter(|it| !it.as_ref().is_empty()) {
            lines.push(format!("{name:11}{}", value.as_ref()));
        }
    }
    lines
}

/// One line for each value, as it was written: a parsed tree would round large numbers.
fn indent(value: Json<'_>, label: String, depth: usize, lines: &mut Vec<String>) {
    let margin = "  ".repeat(depth);
    let members: Vec<(String, Json<'_>)> = match value.kind() {
        _ if depth > MAX_INDENT => Vec::new(),
        Kind::Object => value
            .entries()
            .map(|(key, member)| (format!("{}: ", serde_json::Value::from(key)), member))
            .collect(),
        _ => value.items().map(|item| (String::new(), item)).collect(),
    };
    if members.is_empty() {
        return lines.push(format!("{margin}{label}{value}"));
    }
    let (open, close) = if value.kind() == Kind::Object {
        ('{', '}')
    } else {
        ('[', ']')
    };
    lines.push(format!("{margin}{label}{open}"));
    for (index, (label, member)) in members.into_iter().enumerate() {
        if index > 0
            && let Some(previous) = lines.last_mut()
        {
            previous.push(',');
        }
        indent(member, label, depth + 1, lines);
    }
    lines.push(format!("{margin}{close}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indented_arguments_keep_every_digit_and_every_value() {
        let deep = format!("{}1{}", "[".repeat(40), "]".repeat(40));
        let text = format!(r#"{{"n":9007199254740993,"to":["a",{{}}],"deep":{deep}}}"#);
        let mut lines = Vec::new();
        indent(
            Json::parse(text.as_bytes()).unwrap(),
            String::new(),
            0,
            &mut lines,
        );
        assert_eq!(
            lines[..3],
            ["{", r#"  "n": 9007199254740993,"#, r#"  "to": ["#]
        );
        assert_eq!(lines.concat().replace(' ', ""), text);
    }
}
