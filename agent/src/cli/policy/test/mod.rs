//! `mcpfence policy test`.

mod cases;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use mcpfence_core::policy::{self, At, Example, Explanation, Policy, Simulator, Source};
use mcpfence_core::record::Verdict;
use serde::Serialize;

use self::cases::{ResultFate, Suite, WrittenCase};
use super::{example, explain, load};
use crate::cli::output::{self, Cell, JsonArg, Table, Tone, print_line};

#[derive(clap::Args)]
#[command(after_help = "\
A test file is YAML or JSON:
  policy: ../policy.d             # relative to this file
  defaults: {server: \"py:mcp-server-git\", user: ci, project: /src/app}
  tests:
    - {tool: git_status, args: {repo_path: /src/app}, expect: allow}
    - {tool: git_reset, expect: deny, rule: \"#/default\"}

Exits 1 if a test fails.")]
pub(crate) struct Args {
    /// Files of example calls with their expected verdicts
    #[arg(value_name = "TESTS", required = true)]
    files: Vec<PathBuf>,
    /// Test this policy file or directory, not the one that each file names
    #[arg(long, value_name = "POLICY")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    json: JsonArg,
}

#[derive(Serialize)]
struct TestResult {
    file: String,
    line: u32,
    name: String,
    passed: bool,
    expected: Verdict,
    expected_rule: Option<String>,
    verdict: Verdict,
    rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected_result: Option<ResultFate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<ResultFate>,
    /// The call that went wrong, counted from 1, in a test that makes several.
    call: Option<u32>,
    #[serde(skip)]
    example: Example,
    #[serde(skip)]
    explanation: Explanation,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut outcomes = Vec::new();
    for file in &args.files {
        let suite = read_suite(file)?;
        let policy = args.policy.clone().or_else(|| named_policy(file, &suite));
        let policy = policy.with_context(|| {
            format!(
                "{} names no policy; add `policy: PATH` to it, or give --policy",
                file.display()
            )
        })?;
        outcomes.extend(run_suite(file, &suite, &policy)?);
    }
    if args.json.json {
        output::print_json_lines(&outcomes)?;
    } else {
        report(&outcomes)?;
    }
    Ok(output::exit_code(outcomes.iter().any(|it| !it.passed)))
}

/// Whether every test passes. Each file is for the folder, or for the file in it that it names.
pub(super) fn run_within(files: &[PathBuf], folder: &Path) -> anyhow::Result<bool> {
    let mut outcomes = Vec::new();
    for file in files {
        let suite = read_suite(file)?;
        let policy = named_policy(file, &suite).unwrap_or_else(|| folder.to_owned());
        outcomes.extend(run_suite(file, &suite, &policy)?);
        let holder = if policy.is_dir() {
            policy.clone()
        } else {
            policy.with_file_name(".")
        };
        ensure!(
            holder.canonicalize()? == folder.canonicalize()?,
            "{} tests {}, which is not in {}",
            file.display(),
            policy.display(),
            folder.display()
        );
    }
    report(&outcomes)?;
    Ok(outcomes.iter().all(|it| it.passed))
}

fn read_suite(file: &Path) -> anyhow::Result<Suite> {
    let path = file.display().to_string();
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {path}"))?;
    let suite: Suite = policy::parse(&Source {
        path: path.clone(),
        bytes,
    })
    .map_err(|found| {
        let shown = load::render(&found).join("\n");
        anyhow!("{path} is not a file of tests; `mcpfence policy test --help` shows one\n{shown}")
    })?;
    ensure!(!suite.tests.is_empty(), "{path} has no tests");
    Ok(suite)
}

fn named_policy(file: &Path, suite: &Suite) -> Option<PathBuf> {
    Some(file.with_file_name("").join(suite.policy.as_ref()?))
}

fn run_suite(file: &Path, suite: &Suite, policy: &Path) -> anyhow::Result<Vec<TestResult>> {
    let path = file.display().to_string();
    let policy = load::valid(policy)?;
    let mut outcomes = Vec::new();
    for case in &suite.tests {
        let outcome = run_case(&policy, &path, case, &suite.defaults);
        outcomes.push(outcome.with_context(|| format!("{path}:{}", case.line))?);
    }
    Ok(outcomes)
}

/// Each test starts with empty counters. The calls before its last must all be allowed.
fn run_case(
    policy: &Policy,
    file: &str,
    case: &At<WrittenCase>,
    defaults: &WrittenCase,
) -> anyhow::Result<TestResult> {
    let test = case.value.with(defaults)?;
    let mut simulator = Simulator::new(policy);
    let mut call = 1;
    let mut explanation = simulator.judge(&test.example);
    while call <= test.after && example::as_enforced(&explanation).0 == Verdict::Allow {
        call += 1;
        explanation = simulator.judge(&test.example);
    }
    let is_last = call > test.after;
    let (verdict, rule) = example::as_enforced(&explanation);
    let rule_fits = match &test.rule {
        Some(end) => rule.is_some_and(|rule| rule.ends_with(end)),
        None => true,
    };
    let result = test.expect_result.map(|_| ResultFate::of(&explanation));
    Ok(TestResult {
        file: file.to_owned(),
        line: case.line,
        name: test.name,
        passed: is_last && verdict == test.expect && rule_fits && result == test.expect_result,
        expected_result: test.expect_result,
        result,
        expected: if is_last { test.expect } else { Verdict::Allow },
        expected_rule: test.rule.filter(|_| is_last),
        verdict,
        rule: rule.map(str::to_owned),
        call: if test.after > 0 { Some(call) } else { None },
        example: test.example,
        explanation,
    })
}

fn report(outcomes: &[TestResult]) -> anyhow::Result<()> {
    let mut table = Table::default();
    for outcome in outcomes {
        let mark = if outcome.passed {
            Cell::new("ok", Tone::Good)
        } else {
            Cell::new("FAILED", Tone::Bad)
        };
        table.row([mark, outcome.name.as_str().into()]);
    }
    table.print()?;
    let failed: Vec<&TestResult> = outcomes.iter().filter(|outcome| !outcome.passed).collect();
    for outcome in &failed {
        let call = outcome
            .call
            .map(|call| format!("call {call}: "))
            .unwrap_or_default();
        print_line("")?;
        print_line(&format!(
            "{}:{}: {}: {call}expected {}{}{}, got {}{}{}",
            outcome.file,
            outcome.line,
            outcome.name,
            outcome.expected.as_str(),
            output::prefixed(" by ", outcome.expected_rule.as_ref()),
            output::prefixed(
                " with its result ",
                outcome.expected_result.map(ResultFate::as_str)
            ),
            outcome.verdict.as_str(),
            output::prefixed(" by ", outcome.rule.as_ref()),
            output::prefixed(" with its result ", outcome.result.map(ResultFate::as_str)),
        ))?;
        explain::print_reasoning(&outcome.example, &outcome.explanation)?;
    }
    print_line("")?;
    let passed = outcomes.len() - failed.len();
    print_line(&format!("{passed} passed, {} failed", failed.len()))?;
    Ok(())
}
