use proptest::prelude::*;

use super::*;

fn spend(simulator: &mut Simulator<'_>, amount: &str, seconds: i64) -> Explanation {
    let example = call("pay", &format!("{{\"amount\":{amount}}}"));
    simulator.judge(&Example {
        time: at(seconds),
        ..example
    })
}

fn budget(max: &str) -> Policy {
    policy(&format!(
        "all_tools: {{limits: [{{counter: usd, max: {max}, window: minute, increment_from: args.amount}}]}}"
    ))
}

/// `y` for each call that passes, `n` for the others.
fn pattern(policy: &Policy, examples: impl IntoIterator<Item = Example>) -> String {
    let mut simulator = Simulator::new(policy);
    let verdicts = examples
        .into_iter()
        .map(|example| simulator.judge(&example).verdict);
    verdicts
        .map(|verdict| if verdict == Allow { 'y' } else { 'n' })
        .collect()
}

fn calls(tools: &str) -> impl Iterator<Item = Example> {
    tools.split(' ').map(|tool| call(tool, "{}"))
}

#[test]
fn a_window_slides_and_the_denial_says_when() {
    let policy = budget("10");
    let mut simulator = Simulator::new(&policy);
    assert_eq!(spend(&mut simulator, "4", 0).verdict, Allow);
    assert_eq!(spend(&mut simulator, "6", 30).verdict, Allow);
    assert_eq!(
        spend(&mut simulator, "5", 50).message.unwrap(),
        "Denied by mcpfence policy: This would pass the limit of 10 in args.amount per minute. \
         Rule: p#/all_tools/limits/usd. Retry in 40 seconds."
    );
    assert_eq!(spend(&mut simulator, "4", 59).verdict, Deny);
    assert_eq!(spend(&mut simulator, "4", 60).verdict, Allow);
    assert!(
        spend(&mut simulator, "11", 999)
            .message
            .unwrap()
            .contains("Do not retry")
    );
}

#[test]
fn sums_are_exact_and_never_rounded_down() {
    let policy = budget("0.3");
    let mut simulator = Simulator::new(&policy);
    let verdicts =
        ["0.1", "\"0.2\"", "0", "1e-400"].map(|amount| spend(&mut simulator, amount, 0).verdict);
    assert_eq!(verdicts, [Allow, Allow, Allow, Deny]);
}

#[test]
fn an_amount_that_cannot_be_counted_is_denied() {
    let policy = budget("100");
    for amount in [
        "null",
        "-1",
        "\"-0.01\"",
        "-1e-400",
        "\"ten\"",
        "\"1e1\"",
        "true",
        "[1]",
        "{}",
        "1e400",
        "\"101\"",
    ] {
        assert_eq!(
            spend(&mut Simulator::new(&policy), amount, 0).verdict,
            Deny,
            "{amount}"
        );
    }
    assert_eq!(verdict(&policy, "pay", "{}"), Deny);
    assert_eq!(
        verdict(&policy, "pay", r#"{"amount":1,"Amount":999}"#),
        Deny
    );
}

#[test]
fn a_list_of_amounts_is_summed() {
    let policy = policy(
        "all_tools: {limits: [{counter: n, max: 5, window: 60, increment_from: 'args.items[].n'}]}",
    );
    assert_eq!(
        verdict(&policy, "t", r#"{"items":[{"n":2},{"n":3}]}"#),
        Allow
    );
    for items in [
        r#"[{"n":3},{"n":3}]"#,
        r#"[{"n":9},{"n":-8}]"#,
        r#"[{"n":1},{}]"#,
        "[]",
    ] {
        assert_eq!(
            verdict(&policy, "t", &format!("{{\"items\":{items}}}")),
            Deny,
            "{items}"
        );
    }
}

#[test]
fn a_denied_call_charges_no_counter() {
    let policy = policy(
        "tools: {a: {limits: [{counter: own, max: 1, window: 60}]}}\n\
         all_tools: {limits: [{counter: all, max: 3, window: 60}]}",
    );
    assert_eq!(pattern(&policy, calls("a a a b b b")), "ynnyyn");
}

#[test]
fn tools_share_a_named_counter_and_a_call_adds_to_it_once() {
    let policy = policy(
        "tools: {a: {limits: [{counter: n, max: 2, window: 60}]}}\n\
         all_tools: {limits: [{counter: n, max: 4, window: 60}]}",
    );
    assert_eq!(pattern(&policy, calls("a a a b b b")), "yynyyn");
    assert_eq!(pattern(&policy, calls("b b a")), "yyn");
}

#[test]
fn one_counter_can_have_two_windows() {
    let policy = policy(
        "all_tools: {limits: [{counter: n, max: 2, window: minute}, {counter: n, max: 3, window: hour}]}",
    );
    let times = [0, 1, 2, 100, 101, 3600].map(|seconds| Example {
        time: at(seconds),
        ..call("t", "{}")
    });
    assert_eq!(pattern(&policy, times), "yynyny");
}

#[test]
fn each_scope_counts_what_it_says() {
    let first = call("t", "{}");
    let mut other_user = first.clone();
    other_user.caller.uid = Some(1001);
    let examples = [
        first.clone(),
        first.clone(),
        Example {
            session: "2".into(),
            ..first.clone()
        },
        Example {
            session: "3".into(),
            server: Some(ServerName::new("py:other")),
            ..first
        },
        Example {
            session: "4".into(),
            ..other_user
        },
    ];
    for (scope, expected) in [
        ("session", "ynyyy"),
        ("grant", "ynnyy"),
        ("host", "ynnnn"),
        ("fleet", "ynnnn"),
    ] {
        let policy = policy(&format!(
            "all_tools: {{limits: [{{counter: n, max: 1, window: 60, scope: {scope}}}]}}"
        ));
        assert_eq!(pattern(&policy, examples.clone()), expected, "{scope}");
    }
}

#[test]
fn a_rate_limit_counts_each_tool_apart() {
    let policy = policy("tools: {'get_*': {rate_limit: {max: 1, window: 60}}}");
    assert_eq!(
        pattern(&policy, calls("get_a get_b get_a put put")),
        "yynyy"
    );
}

#[test]
fn a_flood_takes_bounded_memory_and_a_new_window_keeps_the_count() {
    let mut counters = Counters::default();
    for millis in (0..120_000).step_by(3) {
        let now = at(0) + jiff::SignedDuration::from_millis(millis);
        counters.add(&Owner::Host, "n", &[60], Amount::ONE, now);
    }
    counters.add(&Owner::Host, "n", &[3600], Amount::ONE, at(120));
    let (_, _, windows) = counters.iter().next().unwrap();
    let window = serde_json::to_value(&windows[0]).unwrap();
    assert!(window["entries"].as_array().unwrap().len() < 600);
    let used: u32 = window["used"].as_str().unwrap().parse().unwrap();
    assert!((20_001..20_050).contains(&used), "{used}");

    counters.sweep(at(120 + 3600));
    assert_eq!(counters.iter().count(), 0);
}

#[test]
fn a_clock_that_is_set_back_neither_frees_nor_freezes_a_counter() {
    let policy = budget("1");
    let mut simulator = Simulator::new(&policy);
    let verdicts =
        [1_000_000, 0, 59, 60].map(|seconds| spend(&mut simulator, "1", seconds).verdict);
    assert_eq!(verdicts, [Allow, Deny, Deny, Allow]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_span_admits_more_than_max_and_little_is_refused_needlessly(
        max in 1..900_u32,
        steps in prop::collection::vec((0..400_i64, 0..5_u32), 1..700),
    ) {
        let policy = budget(&max.to_string());
        let mut simulator = Simulator::new(&policy);
        let (mut now, mut admitted) = (0, Vec::<(i64, u32)>::new());
        for (pause, amount) in steps {
            now += pause;
            let within = |span| admitted.iter().filter(|(time, _)| now - time < span).map(|(_, amount)| amount).sum::<u32>();
            let time = at(0) + jiff::SignedDuration::from_millis(now);
            let example = Example { time, ..call("pay", &format!("{{\"amount\":{amount}}}")) };
            if simulator.judge(&example).verdict == Allow {
                prop_assert!(within(60_000) + amount <= max);
                admitted.push((now, amount));
            } else {
                prop_assert!(within(60_000 + 60_000 / 512 + 1) + amount > max);
            }
        }
    }
}

#[test]
fn made_up_servers_get_a_bounded_number_of_counters() {
    let policy = policy("all_tools: {limits: [{counter: n, max: 1, window: 60}]}");
    let on = |number: i64| Example {
        server: Some(ServerName::new(&number.to_string())),
        time: at(if number < 17_000 { 0 } else { 60 }),
        ..call("t", "{}")
    };
    let verdicts = pattern(&policy, (0..20_500).map(on));
    assert_eq!(
        (verdicts.find('n'), verdicts.ends_with('y')),
        (Some(16_384), true)
    );
}
