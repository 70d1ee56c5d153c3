//! `mcpfence status`.

use std::process::ExitCode;

use mcpfence_core::histogram::Histogram;
use mcpfence_core::text::clipped;

use super::output::{self, Cell, JsonArg, SocketArg, Table, Tone, counted};
use crate::audit::Health;
use crate::control::{Client, Status};
use crate::judge::PolicyStatus;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let status = Client::new(&args.socket.socket).status()?;
    if args.json.json {
        output::print_json(&status)?;
    } else {
        table(&status).print()?;
    }
    Ok(output::exit_code(!status.problems.is_empty()))
}

fn table(status: &Status) -> Table {
    let Status { judge, capture, .. } = status;
    let mut table = Table::default();
    let mut row =
        |name: &str, value: String| table.row([Cell::new(name, Tone::Strong), value.into()]);

    let up = output::age(status.started);
    row(
        "Daemon",
        format!("version {}, pid {}, up {up}", status.version, status.pid),
    );
    row("Scope", capture.scope.clone());
    row("Policy", policy(&judge.policy));
    row(
        "Sessions",
        format!(
            "{} open, {} since the start",
            judge.sessions, judge.sessions_total
        ),
    );
    if !capture.listeners.is_empty() {
        row("Listeners", capture.listeners.join(", "));
    }
    let calls = judge
        .calls
        .iter()
        .map(|(verdict, count)| (verdict.as_str(), *count));
    row("Calls", breakdown(calls) + &timing(&judge.latency));
    if judge.would_stop > 0 {
        row(
            "Observed",
            format!(
                "{} would have been stopped",
                counted(judge.would_stop, "call")
            ),
        );
    }
    if judge.approvals_pending > 0 {
        row("Approvals", format!("{} waiting", judge.approvals_pending));
    }
    row(
        "Refusals",
        breakdown(
            judge
                .refusals
                .iter()
                .map(|(rule, count)| (rule.as_str(), *count)),
        ),
    );
    row(
        "Misses",
        breakdown(
            judge
                .misses
                .iter()
                .map(|(reason, count)| (reason.as_str(), *count)),
        ),
    );
    row(
        "Holds",
        capture.holds.to_string() + &timing(&capture.hold_time),
    );
    row("Audit", audit(&status.audit));
    if let Some(fleet) = &judge.fleet {
        let state = if fleet.error.is_some() { "down" } else { "up" };
        row(
            "Fleet store",
            format!("{state}, {}", counted(fleet.failures, "failed request")),
        );
    }

    for problem in &status.problems {
        for (index, line) in problem.lines().enumerate() {
            let name = if index == 0 { "Problem" } else { "" };
            table.row([Cell::new(name, Tone::Bad), line.into()]);
        }
    }
    table
}

fn policy(policy: &PolicyStatus) -> String {
    let Some(hash) = &policy.hash else {
        return "none, so every call is allowed and recorded".to_owned();
    };
    let enforced = policy.files.iter().filter(|file| file.enforced).count() as u64;
    let files = match policy.files.len() as u64 - enforced {
        0 => format!("{} enforced", counted(enforced, "file")),
        observed if enforced == 0 => {
            format!("{} observed, none enforced", counted(observed, "file"))
        }
        observed => format!(
            "{} enforced, {observed} observed",
            counted(enforced, "file")
        ),
    };
    let path = policy.path.as_deref().unwrap_or("-");
    let age = output::age(policy.loaded);
    format!(
        "{files}, from {path} ({}, loaded {age} ago)",
        clipped(hash, 12)
    )
}

/// As `12 (9 allow, 3 deny)`.
fn breakdown<'a>(counts: impl Iterator<Item = (&'a str, u64)>) -> String {
    let counts: Vec<_> = counts.filter(|(_, count)| *count > 0).collect();
    let parts: Vec<_> = counts
        .iter()
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    match counts.iter().map(|(_, count)| count).sum::<u64>() {
        0 => "0".to_owned(),
        total => format!("{total} ({})", parts.join(", ")),
    }
}

fn timing(times: &Histogram) -> String {
    let within = |percent| times.percentile_us(percent).map(output::duration);
    match (within(50), within(99)) {
        (Some(half), Some(most)) if half == most => format!(", 99% within {most}"),
        (Some(half), Some(most)) => format!(", half within {half} and 99% within {most}"),
        (Some(half), None) => format!(", half within {half}"),
        _ => String::new(),
    }
}

fn audit(health: &Health) -> String {
    let free = |bytes| format!(", {} free on the disk", output::bytes(bytes));
    format!(
        "{} written, {} of {} used{}",
        counted(health.head.seq, "record"),
        output::bytes(health.bytes),
        output::bytes(health.max_bytes),
        health.disk_free_bytes.map(free).unwrap_or_default()
    )
}
