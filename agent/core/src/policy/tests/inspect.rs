//! `inspect`, and the blocks for a server's requests.

use super::*;
use crate::judge::CallKind;
use crate::record::{CallRecord, Treatment};
use crate::secret::tests::github_token;

fn with_token(tool: &str) -> Example {
    Example {
        result: Some(github_token()),
        ..call(tool, &format!(r#"{{"a":["x {}"]}}"#, github_token()))
    }
}

#[test]
fn a_secret_in_the_arguments_is_denied_unless_the_tool_or_the_user_is_excepted() {
    let keys = "inspect: {arguments: deny, except: ['vault_*']}\n";
    let denied = judge(&policy(keys), &with_token("post"));
    assert_eq!(
        denied.reason.unwrap(),
        "The arguments hold a secret (github-token)."
    );
    assert_eq!(
        judge(&policy(keys), &with_token("vault_put")).verdict,
        Allow
    );
    let waived = "exceptions: [{match: {user: [dev]}, waive: [/inspect/arguments], expires: 2099-01-01, reason: a}]";
    assert_eq!(
        judge(&policy(&format!("{keys}{waived}")), &with_token("post")).verdict,
        Allow
    );
    let observed = judge(
        &policy(&format!("{keys}mode: observe")),
        &with_token("post"),
    );
    assert_eq!((observed.verdict, observed.would), (Allow, Some(Deny)));
}

#[test]
fn a_placeholder_may_be_searched_for_and_not_written() {
    let args = r#"{"text":"KEY=MCPFENCE-REDACTED-jwt"}"#;
    let redacting = policy("inspect: {results: redact}");
    assert_eq!(verdict(&redacting, "write_file", args), Deny);
    assert_eq!(verdict(&redacting, "search_files", args), Allow);
    assert_eq!(
        verdict(&policy("inspect: {results: record}"), "write_file", args),
        Allow
    );
}

#[test]
fn the_strictest_enforced_file_decides_and_a_file_s_patterns_are_its_own() {
    let policy = policy_of(&[
        source(
            "a.yaml",
            format!(
                "{HEAD}mode: observe\ninspect: {{results: deny, patterns: {{t: 'ACME-[0-9]{{4}}'}}}}"
            ),
        ),
        source("b.yaml", format!("{HEAD}inspect: {{results: redact}}")),
    ]);
    let mut example = with_token("read");
    let remedy = judge(&policy, &example).result.unwrap().remedy;
    assert_eq!(
        (remedy.action, remedy.would_be),
        (Treatment::Redacted, Some(Treatment::Denied))
    );
    assert_eq!(remedy.rule.unwrap(), "b#/inspect/results");
    example.result = Some("ACME-1234".into());
    assert_eq!(
        judge(&policy, &example).result.unwrap().remedy.action,
        Treatment::Recorded
    );
}

#[test]
fn a_rule_can_ask_what_the_agent_was_shown() {
    let policy = policy(
        "tools: {fetch: {deny_if: [{conditions: [{path: 'agent.secrets[]', op: exists, value: true}]}]}}",
    );
    let mut example = call("fetch", "{}");
    assert_eq!(judge(&policy, &example).verdict, Allow);
    example.secrets.push("jwt".into());
    assert_eq!(judge(&policy, &example).verdict, Deny);
}

#[test]
fn a_server_s_request_has_its_own_block_and_no_other() {
    let policy = policy(
        "all_tools: {action: deny}\nsampling: {require: [{conditions: [{path: args.maxTokens, op: lte, value: 9}]}]}",
    );
    for (kind, args, expected) in [
        (CallKind::Sampling, r#"{"maxTokens":9}"#, Allow),
        (CallKind::Sampling, r#"{"maxTokens":10}"#, Deny),
        (CallKind::Roots, "{}", Allow),
    ] {
        assert_eq!(
            judge(
                &policy,
                &Example {
                    kind,
                    ..call("a", args)
                }
            )
            .verdict,
            expected
        );
    }
}

#[test]
fn a_pattern_that_would_do_harm_or_nothing_is_named() {
    for (keys, problem) in [
        ("results: redact, patterns: {a: '.*'}", "fewer than 8"),
        (
            "results: redact, patterns: {a: '^ACME-[0-9]{8}$'}",
            "never fit",
        ),
        ("results: redact, patterns: {a: 'ACME-('}", "invalid regex"),
        (
            "results: redact, patterns: {'a b': 'ACME-[0-9]{8}'}",
            "placeholder",
        ),
        ("definitions: hide, except: [a]", "no effect"),
        ("arguments: redact", "deny"),
    ] {
        let found = findings("p.yaml", format!("{HEAD}inspect: {{{keys}}}"));
        assert!(
            found.contains("p.yaml:3:") && found.contains(problem),
            "{found}"
        );
    }
}

#[test]
fn a_replay_knows_of_a_secret_by_the_rule_that_fired() {
    let policy = policy("inspect: {arguments: deny}");
    for (rule, expected) in [(None, Allow), (Some("old#/inspect/arguments".into()), Deny)] {
        let record = CallRecord {
            method: "tools/call".into(),
            rule,
            ..CallRecord::default()
        };
        assert_eq!(
            judge(&policy, &Example::from_record(&record, at(0))).verdict,
            expected
        );
    }
}
