use proptest::prelude::*;

use super::*;

/// Each body follows the two lines of [`HEAD`].
#[track_caller]
fn check(severity: &str, cases: &[(&str, &str)]) {
    for (body, expected) in cases {
        let found = findings("p.yaml", format!("{HEAD}{body}"));
        let is_one = found.lines().count() == 1 && found.contains(&format!(": {severity}: "));
        assert!(is_one && found.contains(expected), "{body}\n{found}");
    }
}

#[track_caller]
fn check_conditions(severity: &str, cases: &[(&str, &str)]) {
    for (condition, expected) in cases {
        check(
            severity,
            &[(
                &format!("tools: {{t: {{deny_if: [{{conditions: [{{{condition}}}]}}]}}}}"),
                expected,
            )],
        );
    }
}

#[test]
fn a_mistake_has_a_place_and_a_suggestion() {
    let loaded = load(&[source(
        "p.yaml",
        format!("{HEAD}tools:\n  t:\n    deny-if: []\n"),
    )]);
    assert!(loaded.policy.is_none());
    assert_eq!(
        loaded.diagnostics[0].to_string(),
        "p.yaml:5:5: error: unknown key `deny-if`; did you mean `deny_if`?"
    );
    assert_eq!(
        loaded.diagnostics[0].excerpt.as_deref(),
        Some("    deny-if: []")
    );
    assert_eq!(
        findings(
            "p.json",
            "{\n\t\"version\": \"1\",\n\t\"default\": \"Denied\"\n}"
        ),
        "p.json:3:13: error: unknown value `Denied`; use one of: allow, deny"
    );
}

#[test]
fn a_repeated_key_is_an_error_in_both_syntaxes() {
    check(
        "error",
        &[(
            "tools:\n  a: {}\n  a: {}",
            "5:3: error: duplicate key `a`, first used on line 4",
        )],
    );
    assert!(
        findings(
            "p.json",
            r#"{"version":"1","default":"deny","d\u0065fault":"allow"}"#
        )
        .contains("duplicate key `default`")
    );
}

#[test]
fn the_head_is_required() {
    assert!(findings("p.yaml", "version: 1").contains("`default` is missing"));
    assert!(findings("p.yaml", "default: deny").contains("`version` is missing"));
    assert!(findings("p.yaml", "version: 2\ndefault: deny").contains("unknown version `2`"));
    assert!(findings("p.yaml", "# nothing\n").contains("the file is empty"));
}

#[test]
fn values_that_could_be_misread_are_errors() {
    let limit = |fields: &str| format!("all_tools: {{limits: [{{counter: n, {fields}}}]}}");
    let exception = |fields: &str| {
        format!("hide: [a]\nexceptions: [{{match: {{user: [a]}}, reason: r, {fields}}}]")
    };
    check(
        "error",
        &[
            ("hide: a, b", "expected a list"),
            ("hide: [*_all]", "in quotes"),
            ("hide: ['[']", "not a valid glob"),
            ("pin: maybe", "expected true or false"),
            ("unless:", "would turn the file off"),
            (
                "hide: [a]\nexceptions: [{match: , waive: [/hide], expires: 2030-01-01T00:00:00Z, reason: r}]",
                "for everyone",
            ),
            (
                "tools:\n  t:\n  action: deny",
                "5:11: error: expected keys with values",
            ),
            ("tools:\n  t:\n    action:deny", "a space follows each `:`"),
            ("---\nhide: [a]", "a second YAML document"),
            ("hide: [!secret]", "tags are not supported"),
            ("all_tools: {rules: []}", "belong under a key of `tools`"),
            (
                "all_tools: {deny_if: [{name: a, conditions: []}, {name: a, conditions: []}]}",
                "two rules have the id",
            ),
            (&limit("max: 010, window: day"), "`010` is not an amount"),
            (&limit("max: -1, window: day"), "not an amount"),
            (&limit("max: 1e30, window: day"), "not an amount"),
            (&limit("max: 1, window: 0"), "`0` is not a window"),
            (&limit("max: 1, window: month"), "at most 366 days"),
            (&limit("max: 1, window: 1M"), "not a window"),
            (&limit("max: 1, window: 1500ms"), "not a window"),
            ("all_tools: {rate_limit: 5}", "a rate such as 5/hour"),
            (
                &limit("max: 1, window: day, scope: user"),
                "use one of: grant, session, host, fleet",
            ),
            (
                &limit("max: 1, window: day, increment_from: tool.name"),
                "under `args.`",
            ),
            (
                &exception("waive: [/hide/a], expires: 2030-01-01T09:00"),
                "a time with a zone",
            ),
            (
                &exception("waive: [/hide/b], expires: 2030-01-01T00:00:00Z"),
                "did you mean `/hide/a`?",
            ),
            (
                &exception("waive: ['other#/hide/a'], expires: 2030-01-01T00:00:00Z"),
                "its own file",
            ),
        ],
    );
    check_conditions(
        "error",
        &[
            ("path: amount, op: exists", "did you mean `args.amount`?"),
            ("path: tool.class, op: exists", "is not a path"),
            (
                "path: agent.called, op: exists",
                "did you mean `agent.called[]`?",
            ),
            ("path: 'args.a[0]', op: exists", "args.a[].b"),
            (
                "path: args.a, op: equals, value: 1",
                "unknown value `equals`",
            ),
            ("path: args.a, op: eq", "`value` is missing"),
            ("path: args.a, op: eq, value: [a]", "use `in`"),
            ("path: args.a, op: in, value: a", "needs a list"),
            (
                "path: args.a, op: lt, value: 1_000",
                "needs a decimal number",
            ),
            ("path: args.a, op: regex, value: '(?!x)'", "look-around"),
            (r#"path: args.a, op: regex, value: "\brm\b""#, "backspace"),
            (
                "path: args.a, op: path_under, value: ['.ssh']",
                "start with /, ${home} or ${project}",
            ),
            (
                "path: args.a, op: path_under, value: ['${USER}/x']",
                "no path can be under",
            ),
            (
                "path: args.a, op: host_in, value: ['https://docs.rs/serde']",
                "with no path",
            ),
            ("path: args.**.a, op: exists", "is not a path"),
            ("path: args.a, op: eq, value: 1, except: 2", "take `except`"),
        ],
    );
}

#[test]
fn a_rule_that_can_never_match_is_a_warning() {
    check(
        "warning",
        &[
            ("match: {server: [github]}", "can never match a server"),
            ("match: {cgroup: [user.slice]}", "can never match a cgroup"),
            ("match: {user: []}", "an empty list"),
            (
                "match: {server: ['npm:@a/b', 'npm:@a/b@1.2']}",
                "no version",
            ),
            (
                "match: {server: ['oci:host:5000/a', 'oci:a:latest']}",
                "no version",
            ),
            ("match: {group: [1001]}", "the group's name"),
            ("tools: {all_tools: {action: deny}}", "the name of one tool"),
            (
                "all_tools: {require: [{conditions: [{path: 'agent.called[]', op: contains, value: test}]}]}",
                "has called nothing",
            ),
            ("hide: [mcp__fs__move_file]", "write `move_file`"),
            ("hide: ['t.*']", "write `t*`"),
            (
                "match: {server: ['url:https://MCP.example.org:443/mcp']}",
                "write `url:mcp.example.org`",
            ),
            ("hide: ['a, b']", "can hardly match"),
            (
                "hide: [t]\ntools: {t: {action: require_approval}}",
                "`t` is hidden",
            ),
            ("all_tools: {require: [{conditions: []}]}", "can never deny"),
            (
                "all_tools: {rate_limit: {max: 0, window: 1}}",
                "admits no call",
            ),
            (
                "resources: {deny_if: [{conditions: [{path: args.url, op: exists}]}]}",
                "only `args.uri`",
            ),
        ],
    );
    check_conditions(
        "warning",
        &[
            ("path: args.a, op: in, value: []", "the list is empty"),
            (
                "path: tool.risk, op: in, value: [read, critical]",
                "not a risk class",
            ),
            ("path: tool.risk, op: gt, value: 1", "no risk class fits"),
            ("path: tool.name, op: eq, value: u", "for another tool"),
            ("path: tool.id, op: eq, value: t", "<server>/<tool>"),
            (
                "path: args.a, op: gt, value: 5}, {path: args.a, op: lte, value: 5",
                "contradicts",
            ),
            (
                "path: args.a, op: eq, value: x}, {path: args.a, op: eq, value: y",
                "contradicts",
            ),
        ],
    );
    assert!(
        findings("p.yaml", "version: 1\ndefault: deny\ntools: {'*': {}}").contains("lists no tool")
    );
}

#[test]
fn denying_every_server_by_default_is_a_warning_in_a_directory() {
    let policy = policy_of(&[fixture("policylayer/capped-write.json")]);
    assert_eq!(policy.warnings(at(0), false), []);
    assert!(
        policy.warnings(at(0), true)[0]
            .to_string()
            .contains("json:3:14: warning: `default: deny` with no `match`")
    );
}

#[test]
fn plain_spellings_mean_what_the_exact_ones_do() {
    for (rate, seconds) in [
        ("5/hour", 3600),
        ("5 / Hour", 3600),
        ("5 per minute", 60),
        ("5/s", 1),
        ("5/15m", 900),
        ("5/week", 604_800),
        ("{max: 5, window: 1h}", 3600),
        ("{max: 5, window: 2 days}", 172_800),
        ("{max: 5, window: 90}", 90),
    ] {
        let policy = policy(&format!("tools: {{t: {{rate_limit: {rate}}}}}"));
        let (limit, _) = policy.files()[0].limits().next().unwrap();
        assert_eq!(
            (limit.max.to_string().as_str(), limit.window),
            ("5", seconds),
            "{rate}"
        );
    }
    let typed = policy(
        "pin: yes
hide: secret
tools:
  a: {action: Deny}
  b: {action: require-approval}
  c: {require: [{conditions: [{path: args.x, op: PATH_UNDER, value: ~/app}]}]}
exceptions: [{match: {user: dev}, waive: /tools/a/action, expires: 2023-11-15, reason: r}]",
    );
    assert_eq!(verdict(&typed, "secret", "{}"), Deny);
    assert_eq!(verdict(&typed, "b", "{}"), Pending);
    assert_eq!(verdict(&typed, "c", r#"{"x":"/home/dev/app/a"}"#), Allow);
    for (time, expected) in [
        ("2023-11-14T23:59:59Z", Allow),
        ("2023-11-15T00:00:00Z", Deny),
    ] {
        let example = Example {
            time: time.parse().unwrap(),
            ..call("a", "{}")
        };
        assert_eq!(judge(&typed, &example).verdict, expected);
    }
}

#[test]
fn one_bad_file_spoils_the_set() {
    assert!(
        load(&[source("a.yaml", HEAD), source("b.yaml", "version: 1")])
            .policy
            .is_none()
    );
    let twins = load(&[source("a.yaml", HEAD), source("a.yml", HEAD)]);
    assert!(twins.policy.is_none() && twins.diagnostics[0].message.contains("a.yaml"));
}

#[test]
fn nesting_and_aliases_are_bounded() {
    for path in ["p.json", "p.yaml"] {
        assert!(findings(path, "[".repeat(100_000)).contains("error"));
    }
    assert!(findings("p.yaml", "- ".repeat(100_000)).contains("nested more than 64 deep"));
    let mut bomb = format!("a0: &a0 [{}]\n", "x".repeat(50_000));
    for level in 1..30 {
        bomb += &format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1);
    }
    assert!(findings("p.yaml", bomb).contains("aliases make the file too large"));
}

#[test]
fn the_schema_follows_the_types() {
    let schema = schema();
    assert_eq!(schema["additionalProperties"], false);
    assert_eq!(schema["required"], serde_json::json!(["version"]));
    assert_eq!(
        schema["definitions"]["Op"]["enum"]
            .as_array()
            .unwrap()
            .len(),
        13
    );
    assert!(!schema.to_string().contains("\"null\""));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_a_policy_or_a_printable_error(
        name in prop::sample::select(&["examples/50-payments.yaml", "examples/20-github.yaml", "policylayer/capped-write.json"][..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6_usize, "[\\[\\]{}:,\"'&*!#\\\\/\t\n é\u{a0}0e.-]{0,3}"), 1..4),
    ) {
        let mut file = fixture(name);
        for (index, length, text) in edits {
            let start = index.index(file.bytes.len());
            file.bytes.splice(start..(start + length).min(file.bytes.len()), text.bytes());
        }
        let loaded = load(&[file]);
        prop_assert_eq!(loaded.policy.is_none(), loaded.diagnostics.iter().any(Diagnostic::is_error));
        prop_assert!(loaded.diagnostics.iter().all(|found| !found.to_string().contains(char::is_control)));
    }
}
