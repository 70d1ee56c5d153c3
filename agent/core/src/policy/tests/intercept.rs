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
