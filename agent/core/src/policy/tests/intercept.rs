use proptest::prelude::*;
use serde_json::json;

use super::*;

const SHOP: &str = r#"
version: "1"
hide: [export]
tools:
  order:
    rules:
      - name: small orders
        conditions: [{path: args.total, op: lte, value: 60}]
        on_deny: Too large
      - name: budget
        conditions: [{path: state.order.spent, op: lt, value: 100}]
        state: {counter: spent, window: day, increment_from: args.total}
  ship:
    rules:
      - name: weight
        conditions: [{path: state.ship.load, op: lte, value: 10}]
        state: {counter: load, window: hour, increment: 4}
  close:
    rules: [{name: never, action: deny, on_deny: Shops stay open}]
  "*":
    rules: [{name: pace, rate_limit: 5/minute}]
"#;

#[test]
fn rules_become_requirements_denials_and_host_limits() {
    let policy = policy_of(&[source("shop.yaml", SHOP)]);
    let mut simulator = Simulator::new(&policy);
    let mut uid = 0;
    for (tool, args, rule) in [
        ("export", "{}", "shop#/hide/export"),
        ("close", "{}", "shop#/tools/close/action"),
        (
            "order",
            r#"{"total":61}"#,
            "shop#/tools/order/require/small orders",
        ),
        ("order", r#"{"total":60}"#, ""),
        (
            "order",
            r#"{"total":40}"#,
            "shop#/tools/order/limits/order.spent",
        ),
        ("order", r#"{"total":39.99}"#, ""),
        ("ship", "{}", ""),
        ("ship", "{}", ""),
        ("ship", "{}", "shop#/tools/ship/limits/ship.load"),
        ("unlisted", "{}", ""),
        (
            "another",
            "{}",
            "shop#/all_tools/limits/_global._rate_minute",
        ),
    ] {
        let mut example = call(tool, args);
        uid += 1;
        example.caller.uid = Some(uid);
        assert_eq!(
            simulator.judge(&example).rule.unwrap_or_default(),
            rule,
            "{tool} {args}"
        );
    }
}

#[test]
fn an_empty_list_of_rules_lists_a_tool_and_the_wildcard_does_not() {
    let policy = policy_of(&[source(
        "p.yaml",
        "version: 1\ndefault: deny\ntools: {a: {rules: []}, '*': {rules: []}}",
    )]);
    assert_eq!(
        [verdict(&policy, "a", "{}"), verdict(&policy, "b", "{}")],
        [Allow, Deny]
    );
}

#[test]
fn what_cannot_be_converted_is_an_error() {
    for (rule, message) in [
        (
            "conditions: [{path: state.other.n, op: lte, value: 1}]",
            "cannot be converted",
        ),
        (
            "conditions: [{path: state.t.n, op: gt, value: 1}], state: {counter: n, window: day}",
            "cannot be converted",
        ),
        (
            "conditions: [{path: args.a, op: exists}], state: {counter: n, window: day}",
            "cannot be converted",
        ),
        (
            "action: deny, conditions: [{path: args.a, op: exists}]",
            "takes no conditions",
        ),
        ("rate_limit: 5/fortnight", "is not a window"),
        ("rate_limit: five", "is not a rate"),
        ("action: evaluate", "has no conditions"),
        ("action: escalate", "unknown value `escalate`"),
        ("idempotency: true", "unknown key `idempotency`"),
    ] {
        let found = findings(
            "p.yaml",
            format!("version: 1\ntools:\n  t:\n    rules: [{{name: r, {rule}}}]"),
        );
        assert!(
            found.starts_with("p.yaml:4:") && found.contains("error") && found.contains(message),
            "{found}"
        );
    }
}

fn intercept(rules: &str) -> Policy {
    policy_of(&[source(
        "p.yaml",
        format!("version: 1\ntools: {{t: {{rules: [{rules}]}}}}"),
    )])
}

fn holds(op: &str, value: serde_json::Value, argument: serde_json::Value) -> bool {
    let rule = json!({"conditions": [{"path": "args.x", "op": op, "value": value}]});
    verdict(
        &intercept(&rule.to_string()),
        "t",
        &json!({"x": argument}).to_string(),
    ) == Allow
}

/// Each row is what Go's `regexp` answers.
#[test]
fn a_regex_means_what_it_does_in_go() {
    for (pattern, fits, does_not) in [
        (r"^[^;&&|]+$", "ls", "ls; date"),
        (r"^\w+$", "a_1", "é"),
        (r"^\d$", "5", "٥"),
        (r"^[^\s]$", "\u{a0}", " "),
        (r"^[\W]$", "é", "a"),
        (r"\brm\b", "érm", "arm"),
        (r"^[\w-.]+$", "a-.", "a/"),
        (r"^[a[]b]$", "[b]", "b"),
        (r"^[]a~~]$", "~", "b"),
        (r"^[+--]$", ",", "."),
        (r"^[[:alpha:]-]$", "-", "é"),
        (r"^{x}a{,2}b{2}$", "{x}a{,2}bb", "{x}aabb"),
        (r"^\Q.*\E\<\101\x42$", ".*<AB", "a<AB"),
        (r"^\p{^Greek}\pL$", "aé", "σé"),
    ] {
        assert!(
            holds("regex", json!(pattern), json!(fits)),
            "{pattern} {fits}"
        );
        assert!(
            !holds("regex", json!(pattern), json!(does_not)),
            "{pattern} {does_not}"
        );
    }
}

#[test]
fn values_of_different_types_are_compared_as_intercept_does() {
    for (op, value, argument, expected) in [
        ("eq", json!(5), json!("5"), true),
        ("eq", json!("5"), json!(5.0), true),
        ("eq", json!(5), json!("5.0"), false),
        ("in", json!([true]), json!("true"), true),
        ("contains", json!(5), json!(["5"]), true),
        ("neq", json!(5), json!("5"), false),
        ("not_in", json!(["main"]), json!(5), true),
        ("lte", json!(10), json!("5"), false),
    ] {
        assert_eq!(
            holds(op, value.clone(), argument.clone()),
            expected,
            "{argument} {op} {value}"
        );
    }
}

#[test]
fn approvals_and_the_other_forms_in_use_are_converted() {
    let large = "conditions: [{path: args.n, op: gt, value: 5}]";
    for (rules, args, expected) in [
        ("{name: r, action: require_approval}", "{}", Pending),
        (
            &format!("{{action: require_approval, {large}}}"),
            r#"{"n":6}"#,
            Pending,
        ),
        (
            &format!("{{action: require_approval, {large}}}"),
            r#"{"n":5}"#,
            Allow,
        ),
        ("{action: require_approval}, {action: deny}", "{}", Deny),
        (
            "{action: deny, state: {counter: n, window: day}}",
            "{}",
            Deny,
        ),
        ("{action: allow}", "{}", Allow),
        (
            "{action: allow, rate_limit: {max: 0, window: 60}}",
            "{}",
            Deny,
        ),
    ] {
        assert_eq!(verdict(&intercept(rules), "t", args), expected, "{rules}");
    }
    let only_hide = "version: 1\nhide: [a]\ntools: {}";
    assert!(findings("p.yaml", only_hide).contains("warning: the key `default` is missing"));
    let policy = policy_of(&[source("p.yaml", only_hide)]);
    assert_eq!(
        [verdict(&policy, "a", "{}"), verdict(&policy, "b", "{}")],
        [Deny, Allow]
    );
}

#[test]
fn a_file_with_no_match_gets_a_warning() {
    let warnings = |text: &str| policy_of(&[source("p.yaml", text)]).warnings(at(0), false);
    assert!(warnings(SHOP)[0].message.contains("here it governs all"));
    assert_eq!(warnings(&format!("match: {{server: ['npm:a']}}{SHOP}")), []);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_regex_loads_or_is_called_invalid(pattern in r"[\\\[\]{}^:,QEpx07wé&-]{1,8}") {
        let rule = json!({"conditions": [{"path": "args.x", "op": "regex", "value": pattern}]});
        let found = findings("p.yaml", format!("version: 1\ntools: {{t: {{rules: [{rule}]}}}}"));
        prop_assert!(found.is_empty() || found.contains("invalid regex"), "{}", found);
    }
}
