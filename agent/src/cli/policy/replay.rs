//! `mcpfence policy replay`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jiff::Timestamp;
use mcpfence_core::policy::{Example, Explanation, Simulator};
use mcpfence_core::record::{CallRecord, Event, Record, Verdict};
use serde::Serialize;

use super::{example, load};
use crate::audit::Query;
use crate::cli::audit::time;
use crate::cli::hosts::{Hosts, HostsArgs};
use crate::cli::inventory;
use crate::cli::output::{self, Cell, JsonArg, Table, Tone, counted, print_line};
use crate::control::Records;
use crate::judge;

pub(crate) const KEEP_VALUES: &str = "A record keeps the values that a rule read, and short ones while nothing is enforced. Run the policy in observe mode for a while first.";

/// A model can make up any number of tool names. Calls past this many rows are only counted.
const MAX_ROWS: usize = 10_000;

#[derive(clap::Args)]
#[command(after_help = "\
Files in observe mode are replayed as if they were enforced.
Exits 1 if a verdict would change, or a call could not be judged.")]
pub(crate) struct Args {
    /// The candidate: a policy file or directory
    #[arg(value_name = "POLICY", required_unless_present = "policy")]
    candidate: Option<PathBuf>,
    /// The same as POLICY, as the other commands spell it
    #[arg(long, hide = true, conflicts_with = "candidate")]
    policy: Option<PathBuf>,
    /// Only calls since this time, such as 2h, 7d or 2026-01-31
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only calls before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only this user's calls
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    hosts: HostsArgs,
    #[command(flatten)]
    json: JsonArg,
}

/// What the calls of one row have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Change {
    /// Absent if the calls could not be judged.
    verdict: Option<Verdict>,
    recorded: Verdict,
    server: Option<String>,
    tool: String,
    rule: Option<String>,
    /// What a rule needs and the records did not keep.
    lacks: Vec<String>,
}

#[derive(Default, Serialize)]
struct Calls {
    calls: u64,
    users: BTreeSet<String>,
    /// The first of them, for `policy explain --record`.
    seq: u64,
    /// The position of that call's trail.
    #[serde(skip)]
    trail: usize,
    /// Only in a replay of many hosts.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    hosts: BTreeSet<String>,
}

/// Where a call was recorded.
struct Place {
    trail: usize,
    seq: u64,
    host: Option<String>,
}

#[derive(Default, Serialize)]
struct Totals {
    calls: u64,
    unchanged: u64,
    denied: u64,
    pending: u64,
    allowed: u64,
    unjudged: u64,
    /// The calls whose paths were followed on this host as it is now.
    resolved_now: u64,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum JsonLine<'a> {
    Changed(ChangeRow<'a>),
    Unjudged(ChangeRow<'a>),
    Totals(&'a Totals),
}

#[derive(Serialize)]
struct ChangeRow<'a> {
    #[serde(flatten)]
    change: &'a Change,
    #[serde(flatten)]
    calls: &'a Calls,
}

#[derive(Default)]
struct ReplayReport {
    changes: BTreeMap<Change, Calls>,
    totals: Totals,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let path = args.candidate.or(args.policy).unwrap_or_default();
    let (policy, mut warnings) = load::with_warnings(&path)?;
    let query = Query {
        since: args.since,
        until: args.until,
        user: args.user,
        kind: Some("call,finding".into()),
        ..Query::default()
    };
    let mut simulator = Simulator::new(&policy);
    let mut report = ReplayReport::default();
    let hosts = args.hosts.find()?;
    let mut records = hosts.trail().records(&query)?;
    while let Some(batch) = records.next_batch()? {
        let trail = records.trail();
        if hosts.are_many() {
            simulator.switch_host(trail);
        }
        for line in Records::lines(&batch) {
            match Record::parse(line) {
                Ok(Record {
                    seq,
                    time,
                    host,
                    event: Event::Call(call),
                    ..
                }) => {
                    let example = Example::from_record(&call, time);
                    let explanation = simulator.replay(&example, &mut judge::resolve_here);
                    let host = Some(host).filter(|_| hosts.are_many());
                    report.add(Place { trail, seq, host }, call, &explanation);
                }
                Ok(Record {
                    event: Event::Finding(found),
                    ..
                }) => simulator.note_finding(&found),
                _ => report.add_unreadable(),
            }
        }
    }
    // A copy of a trail may come with no inventory.
    warnings.extend(inventory::compare(hosts.each(), &policy).unwrap_or_default());
    for found in warnings {
        eprintln!("{found}");
    }
    if args.json.json {
        report.print_json()?;
    } else {
        report.print(&path, &hosts)?;
    }
    Ok(output::exit_code(
        report.totals.unchanged < report.totals.calls,
    ))
}

impl ReplayReport {
    fn add(&mut self, place: Place, call: CallRecord, explanation: &Explanation) {
        let (verdict, rule) = example::as_enforced(explanation);
        let verdict = if explanation.lacks.is_empty() {
            Some(verdict)
        } else {
            None
        };
        let unchanged = verdict == Some(call.verdict);
        self.totals.calls += 1;
        self.totals.resolved_now += u64::from(explanation.resolved_now);
        let total = match verdict {
            _ if unchanged => &mut self.totals.unchanged,
            Some(Verdict::Deny) => &mut self.totals.denied,
            Some(Verdict::Pending) => &mut self.totals.pending,
            Some(Verdict::Allow) => &mut self.totals.allowed,
            None => &mut self.totals.unjudged,
        };
        *total += 1;
        if unchanged {
            return;
        }
        let change = Change {
            verdict,
            recorded: call.verdict,
            server: call.party.server,
            tool: call.tool,
            rule: verdict.and(rule).map(str::to_owned),
            lacks: explanation.lacks.clone(),
        };
        if self.changes.len() < MAX_ROWS || self.changes.contains_key(&change) {
            let calls = self.changes.entry(change).or_insert_with(|| Calls {
                seq: place.seq,
                trail: place.trail,
                ..Calls::default()
            });
            calls.calls += 1;
            calls.hosts.extend(place.host);
            calls.users.extend(call.party.user);
        }
    }

    fn add_unreadable(&mut self) {
        self.totals.calls += 1;
        self.totals.unjudged += 1;
    }

    /// The strictest verdicts first, and within each the most frequent.
    fn rows(&self) -> Vec<ChangeRow<'_>> {
        let mut rows: Vec<ChangeRow<'_>> = self
            .changes
            .iter()
            .map(|(change, calls)| ChangeRow { change, calls })
            .collect();
        rows.sort_by_key(|row| Reverse((row.change.verdict, row.calls.calls)));
        rows
    }

    fn print_json(&self) -> anyhow::Result<()> {
        let rows = self.rows().into_iter().map(|row| match row.change.verdict {
            Some(_) => JsonLine::Changed(row),
            None => JsonLine::Unjudged(row),
        });
        output::print_json_lines(rows.chain([JsonLine::Totals(&self.totals)]))
    }

    fn print(&self, policy: &Path, hosts: &Hosts) -> std::io::Result<()> {
        if self.totals.calls == 0 {
            return print_line("There are no recorded calls to replay.");
        }
        let rows = self.rows();
        if !rows.is_empty() {
            table(&rows, hosts.are_many()).print()?;
            print_line("")?;
        }
        let totals = &self.totals;
        let calls = counted(totals.calls, "call");
        let mut line = format!("{calls}: {} unchanged", totals.unchanged);
        for (count, what) in [
            (totals.denied, "newly denied"),
            (totals.pending, "newly in need of approval"),
            (totals.allowed, "newly allowed"),
        ] {
            if count > 0 {
                line += &format!(", {count} {what}");
            }
        }
        print_line(&format!("{line}, {} could not be judged.", totals.unjudged))?;
        if totals.resolved_now > 0 {
            let calls = counted(totals.resolved_now, "call");
            let place = if hosts.are_many() {
                " on this machine"
            } else {
                ""
            };
            print_line(&format!(
                "For {calls}, links were followed as they are now{place}."
            ))?;
        }
        if rows.len() == MAX_ROWS {
            print_line(&format!(
                "The table stops at {MAX_ROWS} rows. Narrow it with --since or --user."
            ))?;
        }
        if rows.iter().any(|row| row.change.verdict.is_none()) {
            print_line(KEEP_VALUES)?;
        }
        if let Some(row) = rows.first() {
            print_line(&format!(
                "To see why: mcpfence policy explain --policy {}{} --record {}",
                policy.display(),
                hosts.each()[row.calls.trail].as_flag(),
                row.calls.seq
            ))?;
        }
        Ok(())
    }
}

fn table(rows: &[ChangeRow<'_>], shows_hosts: bool) -> Table {
    let mut header = vec![
        "CALLS", "WAS", "WOULD BE", "SERVER", "TOOL", "USERS", "SEQ", "RULE",
    ];
    // A record's number says nothing without its host.
    if shows_hosts {
        header[6] = "HOSTS";
    }
    let mut table = Table::new(&header).right(if shows_hosts { &[0] } else { &[0, 6] });
    for ChangeRow { change, calls } in rows {
        let verdict = change.verdict.map_or("unknown", Verdict::as_str);
        table.row([
            calls.calls.to_string().into(),
            change.recorded.as_str().into(),
            Cell::new(verdict, Tone::of_verdict(verdict)),
            Cell::optional(change.server.as_ref()),
            change.tool.as_str().into(),
            Cell::list(&calls.users),
            if shows_hosts {
                Cell::list(&calls.hosts)
            } else {
                calls.seq.to_string().into()
            },
            match change.verdict {
                Some(_) => Cell::optional(change.rule.as_ref()),
                None => Cell::new(
                    format!("not kept: {}", change.lacks.join(", ")),
                    Tone::Faint,
                ),
            },
        ]);
    }
    table
}
