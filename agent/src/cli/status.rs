//! `mcpfence status`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use mcpfence_core::histogram::Histogram;
use mcpfence_core::identity::MissReason;
use mcpfence_core::judge::RefusalRule;
use mcpfence_core::record::{Concern, Verdict};
use mcpfence_core::text::clipped;

use super::output::{self, Cell, JsonArg, SocketArg, Table, Tone, counted};
use crate::audit::Health;
use crate::control::{Client, Status};
use crate::judge::{BundleStatus, PolicyStatus};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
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
    let up = output::age(status.started);
    let daemon = format!("version {}, pid {}, up {up}", status.version, status.pid);
    let open = judge.sessions;
    let sessions = format!("{open} open, {} since the start", judge.sessions_total);
    let mut rows = vec![
        ("Daemon", daemon),
        ("Scope", capture.scope.clone()),
        ("Policy", policy(&judge.policy)),
        ("Sessions", sessions),
    ];
    if let Some(bundle) = &judge.bundle {
        rows.insert(3, ("Bundle", self::bundle(bundle)));
    }
    if !capture.listeners.is_empty() {
        rows.push(("Listeners", capture.listeners.join(", ")));
    }
    if judge.hosted_uninspected > 0 {
        let servers = counted(judge.hosted_uninspected, "server");
        let hosted = format!("{servers} seen and not inspected, which `mcpfence servers` lists");
        rows.push(("Hosted", hosted));
    }
    let calls = breakdown(&judge.calls, Verdict::as_str);
    rows.push(("Calls", calls + &timing(&judge.latency)));
    if judge.would_stop > 0 {
        let calls = counted(judge.would_stop, "call");
        rows.push(("Observed", format!("{calls} would have been stopped")));
    }
    if !judge.findings.is_empty() {
        rows.push(("Findings", breakdown(&judge.findings, Concern::as_str)));
    }
    if judge.approvals_pending > 0 {
        rows.push(("Approvals", format!("{} waiting", judge.approvals_pending)));
    }
    let holds = capture.holds.to_string() + &timing(&capture.hold_time);
    rows.extend([
        ("Refusals", breakdown(&judge.refusals, RefusalRule::as_str)),
        ("Misses", breakdown(&judge.misses, MissReason::as_str)),
        ("Holds", holds),
        ("Audit", audit(&status.audit)),
    ]);
    if let Some(fleet) = &judge.fleet {
        let state = if fleet.error.is_some() { "down" } else { "up" };
        let failures = counted(fleet.failures, "failed request");
        rows.push(("Fleet store", format!("{state}, {failures}")));
    }

    if let Some(export) = &status.export {
        let lag = counted(export.lag_records, "record");
        rows.push(("Export", format!("{lag} behind")));
    }

    let mut table = Table::default();
    for (name, value) in rows {
        table.row([Cell::new(name, Tone::Strong), value.into()]);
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

fn bundle(bundle: &BundleStatus) -> String {
    let in_force = match bundle.serial.zip(bundle.expires) {
        Some((serial, expires)) => {
            format!("serial {serial}, until {}", output::local_time(expires))
        }
        None => "none".to_owned(),
    };
    match bundle.polled {
        Some(time) => format!("{in_force}, polled {} ago", output::age(time)),
        None => in_force,
    }
}

/// As `12 (9 allow, 3 deny)`.
fn breakdown<K: Copy>(counts: &BTreeMap<K, u64>, name: fn(K) -> &'static str) -> String {
    let parts: Vec<_> = counts
        .iter()
        .filter(|(_, count)| **count > 0)
        .map(|(key, count)| format!("{count} {}", name(*key)))
        .collect();
    match counts.values().sum::<u64>() {
        0 => "0".to_owned(),
        total => format!("{total} ({})", parts.join(", ")),
    }
}

fn timing(times: &Histogram) -> String {
    let half = times.percentile_us(50).map(output::duration);
    let most = times.percentile_us(99).map(output::duration);
    match (half, most) {
        (Some(half), Some(most)) if half == most => format!(", 99% within {most}"),
        (Some(half), Some(most)) => format!(", half within {half} and 99% within {most}"),
        (Some(half), None) => format!(", half within {half}"),
        _ => String::new(),
    }
}

fn audit(health: &Health) -> String {
    let free = match health.disk_free_bytes {
        Some(bytes) => format!(", {} free on the disk", output::bytes(bytes)),
        None => String::new(),
    };
    format!(
        "{} written, {} of {} used{free}",
        counted(health.head.seq, "record"),
        output::bytes(health.bytes),
        output::bytes(health.max_bytes),
    )
}
