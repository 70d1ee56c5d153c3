//! `mcpfence policy explain`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use mcpfence_core::policy::{Example, Explanation, FileTrace, Policy, Simulator};
use mcpfence_core::record::{CallRecord, Event, Record, Treatment, Verdict};

use super::example::{self, CallArgs};
use super::{load, replay};
use crate::audit::Query;
use crate::cli::output::{self, Cell, JsonArg, SourceArgs, Table, Tone, local_time, print_line};
use crate::control::{Client, Records};
use crate::judge;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mcpfence policy explain --policy draft write_file '{\"path\": \"/etc/hosts\"}'
  mcpfence policy explain --record 1042

Limits start empty. Exits 1 unless the call would be allowed.")]
pub(crate) struct Args {
    /// A policy file or directory [default: the daemon's or that of --state-dir, or else the installed one]
    #[arg(long, value_name = "POLICY")]
    policy: Option<PathBuf>,
    /// Explain the call with this number (`seq`) in the audit trail
    #[arg(long, value_name = "SEQ", conflicts_with = "call")]
    record: Option<u64>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    json: JsonArg,
    #[command(flatten)]
    call: CallArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let policy = chosen_policy(&args)?;
    let mut simulator = Simulator::new(&policy);
    let (example, explanation, recorded) = match args.record {
        Some(seq) => {
            let (example, call) = recorded_call(&args.source, seq)?;
            let explanation = simulator.replay(&example, &mut judge::resolve_here);
            (example, explanation, Some(call))
        }
        None => {
            let example = args.call.example()?;
            let explanation = simulator.judge_with(&example, &mut judge::resolve_here);
            (example, explanation, None)
        }
    };
    if args.json.json {
        output::print_json(&explanation)?;
    } else {
        print_call(&example)?;
        print_reasoning(&example, &explanation)?;
        print_verdict(&explanation, recorded.as_ref().map(|call| (call, &policy)))?;
    }
    let allowed = explanation.verdict == Verdict::Allow && explanation.lacks.is_empty();
    Ok(output::exit_code(!allowed))
}

fn chosen_policy(args: &Args) -> anyhow::Result<Policy> {
    if let Some(path) = &args.policy {
        return load::valid(path);
    }
    let state_dir = args.source.state_dir.as_deref();
    if let Some(saved) = state_dir.and_then(judge::saved_policy) {
        return Ok(saved);
    }
    let daemon = Client::new(&args.source.socket.socket);
    if state_dir.is_none()
        && let Ok(status) = daemon.status()
    {
        let local = match status.judge.policy.path {
            Some(path) => load::valid(Path::new(&path))?,
            None => Policy::default(),
        };
        if status.judge.bundle.is_none() {
            return Ok(local);
        }
        let bundle = daemon
            .bundle()
            .context("cannot read the policy bundle; give a --policy")?;
        let sources = bundle.map(|it| it.sources()).unwrap_or_default();
        let bundled = mcpfence_core::policy::load_in(judge::BUNDLE_REALM, &sources).policy;
        return Ok(bundled
            .context("the daemon's policy bundle does not load")?
            .joined(&local));
    }
    load::valid(Path::new(load::INSTALLED))
}

fn recorded_call(source: &SourceArgs, seq: u64) -> anyhow::Result<(Example, CallRecord)> {
    let query = Query {
        after: seq.checked_sub(1),
        ..Query::default()
    };
    let mut records = source.trail().records(&query)?;
    let record = loop {
        let Some(batch) = records.next_batch()? else {
            break None;
        };
        if let Some(line) = Records::lines(&batch).next() {
            break Some(Record::parse(line)?);
        }
    };
    let record = record.filter(|record| record.seq == seq).with_context(|| {
        format!("there is no record {seq} that you may read; `mcpfence audit` shows their numbers")
    })?;
    match record.event {
        Event::Call(call) => Ok((Example::from_record(&call, record.time), call)),
        Event::Outcome(outcome) => bail!("record {seq} is the outcome of call {}", outcome.call),
        _ => bail!("record {seq} is not a call"),
    }
}

fn print_call(example: &Example) -> io::Result<()> {
    let server = example.server.as_ref();
    let server = server.map_or("an unknown server", |name| name.as_str());
    let user = example.caller.user.as_deref().unwrap_or("an unknown user");
    let kind = example.kind.as_str();
    let time = local_time(example.time);
    print_line(&format!(
        "The {kind} {} on {server}, called by {user} at {time}",
        example.name
    ))
}

/// Each file's rules with their lines, then the values that they read.
pub(crate) fn print_reasoning(example: &Example, explanation: &Explanation) -> io::Result<()> {
    for file in explanation.files.iter().filter(|file| file.applies) {
        print_line("")?;
        print_file(file)?;
    }
    if explanation.files.is_empty() {
        print_line("There is no policy, so every call is allowed.")?;
    }
    let others = explanation.files.iter().filter(|file| !file.applies);
    let others: Vec<&str> = others.map(|file| file.name.as_str()).collect();
    if !others.is_empty() {
        print_line("")?;
        print_line(&format!(
            "Ruled out by `match` or `unless`: {}",
            others.join(", ")
        ))?;
    }
    let mut values = Table::default();
    for (path, json) in &explanation.values {
        values.row([format!("  {path}"), json.clone()]);
    }
    for (variable, value) in [
        ("${home}", &example.caller.home),
        ("${project}", &example.project),
    ] {
        let steps = explanation.files.iter().flat_map(|file| &file.steps);
        let mut conditions = steps.flat_map(|step| &step.conditions);
        if conditions.any(|read| read.condition.contains(variable)) {
            let value = value.as_deref().unwrap_or("unknown");
            values.row([&format!("  {variable}"), value]);
        }
    }
    for (literal, real) in &explanation.resolved {
        let mut read = explanation.values.values();
        let note = match real {
            Some(real) if real != literal => &format!("leads to {real}"),
            Some(_) if read.any(|json| json.contains(literal)) => continue,
            Some(_) => "is one reading",
            None => "could not be resolved",
        };
        values.row([&format!("  {literal}"), note]);
    }
    if !values.is_empty() {
        print_line("")?;
        print_line("Values read:")?;
    }
    values.print()
}

fn print_file(file: &FileTrace) -> io::Result<()> {
    let line = file.line.map(|line| format!(":{line}")).unwrap_or_default();
    let mode = if file.enforced { "" } else { " (observe mode)" };
    let verdict = file.verdict.as_str();
    let mut heading = Table::default().whole(&[0]);
    heading.row([
        Cell::new(format!("{}{line}", file.path), Tone::Strong),
        Cell::new(format!("{verdict}{mode}"), Tone::of_verdict(verdict)),
    ]);
    heading.print()?;

    let mut steps = Table::default();
    for step in &file.steps {
        let pointer = step
            .rule
            .split_once('#')
            .map_or(&*step.rule, |(_, pointer)| pointer);
        let tone = if step.outcome == "fired" {
            Tone::Bad
        } else {
            Tone::Plain
        };
        steps.row([
            format!("  line {}", step.line).into(),
            Cell::new(&step.outcome, tone),
            pointer.into(),
        ]);
        for condition in &step.conditions {
            let tone = if condition.truth == "unknown" {
                Tone::Warning
            } else {
                Tone::Faint
            };
            steps.row([
                Cell::new(format!("  line {}", condition.line), Tone::Faint),
                Cell::new(format!("  {}", condition.truth), tone),
                Cell::new(format!("  {}", condition.condition), Tone::Faint),
            ]);
            if let Some(why) = &condition.why {
                steps.row(["", "", &format!("  because {why}")]);
            }
        }
    }
    steps.print()
}

fn ruling(verdict: Verdict, rule: Option<&str>) -> Cell {
    let verdict = verdict.as_str();
    let by = output::prefixed(", by ", rule);
    Cell::new(format!("{verdict}{by}"), Tone::of_verdict(verdict))
}

fn print_verdict(
    explanation: &Explanation,
    recorded: Option<(&CallRecord, &Policy)>,
) -> io::Result<()> {
    let mut table = Table::default();
    if !explanation.lacks.is_empty() {
        let lacks = explanation.lacks.join(", ");
        let unknown = format!("unknown: the record did not keep {lacks}");
        table.row(["Verdict:".into(), Cell::new(unknown, Tone::Warning)]);
        table.row(["", replay::KEEP_VALUES]);
    } else {
        let verdict = ruling(explanation.verdict, explanation.rule.as_deref());
        table.row(["Verdict:".into(), verdict]);
        let (would, rule) = example::as_enforced(explanation);
        if would != explanation.verdict {
            table.row(["If enforced:".into(), ruling(would, rule)]);
        }
        if explanation.resolved_now {
            table.row(["", "Links were followed as they are now."]);
        }
        if let Some(result) = &explanation.result {
            let remedy = &result.remedy;
            let would_be =
                output::prefixed(", if enforced ", remedy.would_be.map(Treatment::as_str));
            let by = output::prefixed(", by ", remedy.rule.as_ref());
            let secrets = output::counts(&result.secrets);
            table.row([
                "Result:",
                &format!("{}{would_be}{by}: {secrets}", remedy.action.as_str()),
            ]);
        }
        if let Some(message) = &explanation.message {
            table.row(["The model reads:", message]);
        }
    }
    if let Some((call, policy)) = recorded {
        let verdict = ruling(call.verdict, call.rule.as_deref());
        table.row(["Recorded:".into(), verdict]);
        if call.policy.as_deref() != policy.hash() {
            table.row(["", "Another policy was in force then."]);
        } else if call.verdict != explanation.verdict {
            let why = "Limits and earlier calls are not counted here; `policy replay` counts them.";
            table.row(["", why]);
        }
    }
    print_line("")?;
    table.print()
}
