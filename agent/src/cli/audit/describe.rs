//! A record's fields as the table and the CSV export show them.

use mcpfence_core::identity::ServerName;
use mcpfence_core::record::{CallRecord, Event, Treatment, Verdict};

use crate::cli::output::{self, counted, counts, prefixed};

/// What the record says beyond its user, server, tool and verdict.
pub(crate) fn detail(event: &Event) -> String {
    match event {
        Event::Call(call) => call_detail(call),
        Event::Outcome(outcome) => format!("of call {}", outcome.call),
        Event::Refusal(refusal) => format!("{}: {}", refusal.rule, refusal.reason),
        Event::SessionStart(start) => {
            let how = match (start.resumed, start.adopted) {
                (true, _) => ", resumed",
                (_, true) => ", adopted while running",
                _ => "",
            };
            let program = start.client_program.as_ref().map(ServerName::as_str);
            let client = program
                .or(start.command.as_deref())
                .unwrap_or("an unknown client");
            format!("{} from {client}{how}", start.transport.as_str())
        }
        Event::SessionEnd(end) => {
            let calls = counted(end.calls, "call");
            let lasted = output::duration(end.duration_us);
            format!("{calls}, {} denied, in {lasted}", end.denied)
        }
        Event::Miss(miss) => {
            let killed = if miss.killed {
                "; the server was killed"
            } else {
                ""
            };
            format!("{}: {}{killed}", miss.reason.as_str(), miss.detail)
        }
        Event::Hosted(hosted) => {
            let from = prefixed(" from ", hosted.command.as_ref());
            let doubt = if hosted.shared {
                "; the host serves more than MCP"
            } else {
                ""
            };
            match &hosted.reason {
                Some(reason) => format!("TLS{from}: {reason}"),
                None => format!("TLS{from}, not inspected{doubt}"),
            }
        }
        Event::Finding(found) => {
            let would_be = prefixed(", if enforced ", found.would_be.map(Treatment::as_str));
            let what = [counts(&found.secrets), found.evidence.join("; ")].concat();
            format!(
                "{}, {}{would_be}: {what}",
                found.finding.as_str(),
                found.action.as_str()
            )
        }
        Event::Effect(effect) => match effect.call {
            Some(call) => format!("of call {call}: {}", effect.summary()),
            None => format!("between calls: {}", effect.summary()),
        },
        Event::Approval(approval) => {
            let state = approval.state;
            let by = prefixed(" by ", approval.by.as_ref());
            let note = prefixed(": ", approval.note.as_ref());
            let until = approval.granted_until.map(output::local_time);
            let grant = prefixed(" for any arguments until ", until);
            format!("{} {state}{grant}{by}{note}", approval.approval)
        }
        Event::ToolChanged(change) if change.pinned => "denied until it is accepted".to_owned(),
        Event::ToolChanged(_) => "its definition changed".to_owned(),
        Event::ToolsAccepted(accepted) => format!("by {}", accepted.by),
        Event::Policy(policy) => match &policy.error {
            Some(error) => format!("not loaded: {}", error.lines().next().unwrap_or("")),
            None if policy.files.is_empty() => "no files".to_owned(),
            None => format!(
                "loaded {}{}{}",
                policy.files.join(", "),
                prefixed(" with bundle ", policy.bundle),
                prefixed(" by ", policy.by.as_ref())
            ),
        },
        Event::Start(start) => format!("version {}, scope {}", start.version, start.scope),
        Event::Stop(stop) => stop.reason.clone(),
        Event::Gap(gap) => {
            let since = prefixed(" since ", gap.since.map(output::local_time));
            let resumed = counted(gap.sessions_resumed, "session");
            format!(
                "not governing{since} ({}); {resumed} resumed, {} closed",
                gap.reason, gap.sessions_closed
            )
        }
        Event::Off(switch) | Event::On(switch) => {
            format!("by {}{}", switch.by, prefixed(": ", switch.reason.as_ref()))
        }
        Event::Prune(prune) => format!(
            "{} removed for {}",
            counted(prune.removed, "record"),
            prune.reason
        ),
        Event::Recovery(found) => {
            let torn = counted(found.torn_bytes, "torn byte");
            let missing = counted(found.missing, "record");
            format!("{}: {torn} removed, {missing} missing", found.file)
        }
        Event::StateLoss(loss) => format!("{}: {}", loss.file, loss.reason),
        Event::Loss(loss) => {
            let records = counted(loss.records, "record");
            let since = output::local_time(loss.since);
            format!("{records} not written since {since}: {}", loss.reason)
        }
    }
}

fn call_detail(call: &CallRecord) -> String {
    let strictest = call.observed.iter().rev().max_by_key(|seen| seen.verdict);
    match strictest.filter(|seen| seen.verdict > call.verdict && call.verdict == Verdict::Allow) {
        Some(seen) => format!("would {}: {}", seen.verdict.as_str(), seen.rule),
        None => {
            let approval = call.approval.as_ref().map(|id| format!("(approval {id})"));
            let parts: Vec<&str> = call
                .rule
                .iter()
                .chain(&approval)
                .map(String::as_str)
                .collect();
            parts.join(" ")
        }
    }
}
