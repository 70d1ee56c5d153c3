use proptest::prelude::*;

use super::super::number::Number;
use super::*;

/// Whether `require` lets the call by, and whether `deny_if` does.
pub(super) fn passes(condition: &str, example: &Example) -> [bool; 2] {
    ["require", "deny_if"].map(|kind| {
        let policy = policy(&format!(
            "all_tools: {{{kind}: [{{conditions: [{condition}]}}]}}"
        ));
        judge(&policy, example).verdict == Allow
    })
}

pub(super) fn truth_of(condition: &str, example: &Example) -> &'static str {
    match passes(condition, example) {
        [true, false] => "true",
        [false, true] => "false",
        [false, false] => "unknown",
        [true, true] => "skipped",
    }
}

/// Tries `args.x` with each JSON value.
#[track_caller]
pub(super) fn check(test: &str, cases: &[(&str, &[&str])]) {
    for (expected, values) in cases {
        for value in *values {
            let example = call("t", &format!("{{\"x\":{value}}}"));
            let found = truth_of(&format!("{{path: args.x, {test}}}"), &example);
            assert_eq!(found, *expected, "{value} {test}");
        }
    }
}

#[test]
fn equality_is_unknown_across_types() {
    check(
        "op: eq, value: 5",
        &[
            ("true", &["5", "5.0", "0.5e1"]),
            ("false", &["6", "-5"]),
            ("unknown", &["\"5\"", "null", "true", "[5]", "{}"]),
        ],
    );
    check(
        "op: neq, value: main",
        &[
            ("true", &["\"dev\"", "\"Main\""]),
            ("false", &["\"main\"", r#""m\u0061in""#]),
            ("unknown", &["1", "null", "[\"main\"]"]),
        ],
    );
    check(
        "op: eq, value: false",
        &[
            ("true", &["false"]),
            ("false", &["true"]),
            ("unknown", &["0", "\"false\""]),
        ],
    );
    check(
        "op: in, value: [a, 1]",
        &[
            ("true", &["\"a\"", "1"]),
            ("false", &["\"b\"", "2"]),
            ("unknown", &["\"1\"", "true"]),
        ],
    );
    check(
        "op: not_in, value: [a, b]",
        &[
            ("true", &["\"c\""]),
            ("false", &["\"b\""]),
            ("unknown", &["3"]),
        ],
    );
}

#[test]
fn numbers_keep_every_digit() {
    let barely_over = format!("500.{}1", "0".repeat(400));
    check(
        "op: lte, value: 500",
        &[
            (
                "true",
                &["500", "5e2", "\"499.99\"", "-1e999", "1e-999", "-0"],
            ),
            (
                "false",
                &[
                    "500.01",
                    &barely_over,
                    "\"500.000000000000000000001\"",
                    "1e999",
                ],
            ),
            (
                "unknown",
                &[
                    "\"1e2\"",
                    "\" 5\"",
                    "\"+5\"",
                    "\"0x10\"",
                    "\"010\"",
                    "\"1,000\"",
                    "\"\"",
                    "\"NaN\"",
                    "\"٥\"",
                    "NaN",
                    "1e99999999999",
                    "true",
                    "[1]",
                ],
            ),
        ],
    );
    check(
        "op: eq, value: 9007199254740993",
        &[
            ("true", &["9007199254740993"]),
            ("false", &["9007199254740992"]),
        ],
    );
    check(
        "op: gt, value: 0",
        &[("true", &["1e-50"]), ("false", &["0.0", "-1e-50"])],
    );
    check(
        "op: gte, value: '1.50'",
        &[("true", &["1.5"]), ("false", &["1.49"])],
    );
    check(
        "op: lt, value: -1",
        &[("true", &["-2"]), ("false", &["-1", "0"])],
    );
}

#[test]
fn text_is_searched() {
    check(
        "op: regex, value: '^feat/'",
        &[
            ("true", &["\"feat/x\""]),
            ("false", &[r#""x\nfeat/""#, r#""\ud83d""#]),
            ("unknown", &["1"]),
        ],
    );
    check(
        "op: contains, value: prod",
        &[
            ("true", &["\"to-prod-1\"", r#"["a","prod"]"#]),
            ("false", &["\"dev\"", r#"["production"]"#, "[]"]),
            ("unknown", &["1", "[[\"prod\"]]", "{}"]),
        ],
    );
}

#[test]
fn exists_is_never_unknown() {
    check(
        "op: exists, value: true",
        &[
            ("true", &["0", "false", "\"\"", "[]"]),
            ("false", &["null"]),
        ],
    );
    assert_eq!(
        truth_of("{path: args.a.b, op: exists}", &call("t", r#"{"a":5}"#)),
        "false"
    );
    assert_eq!(
        truth_of("{path: args.a, op: exists, value: false}", &call("t", "{}")),
        "true"
    );
}

#[test]
fn false_and_unknown_is_false() {
    let both = "{path: args.missing, op: eq, value: 1}, {path: args.x, op: eq, value: 1}";
    assert_eq!(truth_of(both, &call("t", r#"{"x":2}"#)), "false");
    assert_eq!(truth_of(both, &call("t", r#"{"x":1}"#)), "unknown");
}

#[test]
fn require_needs_every_value_and_deny_if_any() {
    let small = r#"{path: [args.a, "args.list[].n"], op: lt, value: 10}"#;
    let try_with = |args| passes(small, &call("t", args));
    assert_eq!(try_with(r#"{"a":1,"list":[{"n":2},{}]}"#), [true, false]);
    assert_eq!(
        try_with(r#"{"a":1,"list":[{"n":2},{"n":99}]}"#),
        [false, false]
    );
    assert_eq!(try_with(r#"{"list":[{"n":99}]}"#), [false, true]);
    assert_eq!(try_with(r#"{"list":[]}"#), [false, false]);
    assert_eq!(try_with(r#"{"a":1,"list":{"n":1}}"#), [false, false]);
    let too_many = format!("{{\"list\":[{}{{\"n\":99}}]}}", "{\"n\":1},".repeat(10_000));
    assert_eq!(try_with(&too_many), [false, false]);
}

#[test]
fn optional_skips_only_what_is_absent() {
    let condition = "{path: args.a.b, op: eq, value: 1, optional: true}";
    for (args, expected) in [
        ("{}", "skipped"),
        (r#"{"a":null}"#, "skipped"),
        (r#"{"a":{}}"#, "skipped"),
        (r#"{"a":7}"#, "unknown"),
        (r#"{"a":{"b":2}}"#, "false"),
    ] {
        assert_eq!(truth_of(condition, &call("t", args)), expected, "{args}");
    }
}

#[test]
fn the_value_under_a_name_in_another_case_is_judged_too() {
    let optional = "{path: args.to.kind, op: eq, value: x, optional: true}";
    let needed = "{path: args.to.kind, op: eq, value: x}";
    for (args, if_optional, if_needed) in [
        (r#"{"TO":{}}"#, [true, true], [false, false]),
        (r#"{"TO":{"kind":"y"}}"#, [false, true], [false, false]),
        (r#"{"to":{"\u212aind":"x"}}"#, [true, false], [false, false]),
        (
            r#"{"to":{"kind":"x","Kind":null}}"#,
            [true, false],
            [false, false],
        ),
        (
            r#"{"to":{"kind":"y","Kind":"x"}}"#,
            [false, false],
            [false, false],
        ),
        (
            r#"{"to":{"kind":"x","Kind":"x"}}"#,
            [true, false],
            [true, false],
        ),
    ] {
        assert_eq!(passes(optional, &call("t", args)), if_optional, "{args}");
        assert_eq!(passes(needed, &call("t", args)), if_needed, "{args}");
    }
    for args in [r#"{"Force":1}"#, r#"{"force":1,"Force":null}"#] {
        assert_eq!(
            passes("{path: args.force, op: exists}", &call("t", args)),
            [false; 2]
        );
    }
    let capped =
        policy("all_tools: {limits: [{counter: n, max: 10, window: day, increment_from: args.n}]}");
    for args in [r#"{"n":1,"N":99}"#, r#"{"N":1}"#] {
        assert_eq!(verdict(&capped, "t", args), Deny, "{args}");
    }

    let both = "{path: [args.filename, args.fileName], op: eq, value: a}";
    assert_eq!(truth_of(both, &call("t", r#"{"fileName":"a"}"#)), "true");
}

#[test]
fn a_string_that_python_would_parse_is_judged_both_ways() {
    let disguised = call("t", r#"{"x":" [\"\\u002eenv\"]"}"#);
    for test in [
        r"op: regex, value: '^\.env$'",
        "op: eq, value: .env",
        "op: contains, value: .env",
    ] {
        assert!(
            !passes(&format!("{{path: args.x, {test}}}"), &disguised)[1],
            "{test}"
        );
    }
    assert_eq!(
        truth_of("{path: args.x, op: neq, value: .env}", &disguised),
        "unknown"
    );
    assert_eq!(
        truth_of(
            "{path: 'args.x[]', op: eq, value: a, optional: true}",
            &disguised
        ),
        "unknown"
    );
    assert!(
        !passes(
            "{path: args.x, op: contains, value: safe}",
            &call("t", r#"{"x":"[\"unsafe\"]"}"#)
        )[0]
    );
    assert!(
        !passes(
            "{path: args.x.force, op: exists}",
            &call("t", r#"{"x":"{\"force\":1}"}"#)
        )[1]
    );
    assert!(
        !passes(
            "{path: args.x, op: neq, value: main}",
            &call("t", r#"{"x":"null"}"#)
        )[0]
    );

    let harmless = call("t", r#"{"x":"{\"name\":\"app\"}"}"#);
    assert_eq!(
        truth_of("{path: args.x, op: contains, value: secret}", &harmless),
        "false"
    );
}

#[test]
fn two_stars_select_every_string() {
    let anywhere = "{path: args.**, op: eq, value: key, optional: true}";
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(70), "]".repeat(70));
    for (args, expected) in [
        (r#"{"a":1,"b":[null,{}]}"#, [true, true]),
        (r#"{"key":"other","n":5}"#, [false, true]),
        (r#"{"a":"other","b":[{"c":["key"]}]}"#, [false, false]),
        (r#"{"a":"[\"key\"]"}"#, [false, false]),
        (&deep, [false, false]),
    ] {
        assert_eq!(passes(anywhere, &call("t", args)), expected, "{args}");
    }
    let below = "{path: args.a.**, op: eq, value: key}";
    assert_eq!(
        truth_of(below, &call("t", r#"{"a":"key","b":"x"}"#)),
        "true"
    );
}

#[test]
fn except_takes_out_values_one_by_one() {
    for test in [
        r"op: regex, value: '/\.env', except: 'example$'",
        "op: path_under, value: '/**/.env*', except: '/**/*.example'",
    ] {
        let condition = format!("{{path: 'args.x[]', {test}}}");
        let only = call("t", r#"{"x":["/.env.example"]}"#);
        assert_eq!(truth_of(&condition, &only), "false");
        assert!(!passes(&condition, &call("t", r#"{"x":["/.env.example","/.env"]}"#))[1]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn decimals_are_ordered_as_fractions_are(a: i32, b: i32, a_places in 0..9_u32, b_places in 0..9_u32) {
        let number = |digits, places| Number::parse(&format!("{digits}e-{places}")).unwrap();
        let billionths = |digits, places| i128::from(digits) * 10_i128.pow(9 - places);
        let order = number(a, a_places).cmp(&number(b, b_places));
        prop_assert_eq!(order, billionths(a, a_places).cmp(&billionths(b, b_places)));
        let amount = number(a, a_places).amount().map(Amount::billionths);
        prop_assert_eq!(amount, billionths(a, a_places).try_into().ok());
    }
}
