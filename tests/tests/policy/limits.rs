use mcpfence_tests::*;

use crate::ALLOW;

#[test]
fn no_spelling_of_an_amount_slips_past_a_cap() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox
        .daemon()
        .policy(&format!(
            "{ALLOW}tools:
  capped: {{deny_if: [{{conditions: [{{path: args.amount, op: gt, value: 100}}]}}]}}
  summed: {{limits: [{{counter: usd, max: 100, window: day, increment_from: args.amount}}]}}"
        ))
        .start();
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    let mut send = |tool: &str, arguments: &str| {
        session.write(line(&call(1, tool, json!("ARGUMENTS"))).replace("\"ARGUMENTS\"", arguments));
        session.receive()
    };

    let amounts = [
        "null",
        "\"101\"",
        "\"1e3\"",
        "\"0x65\"",
        "\" 5\"",
        "\"[500]\"",
        "[5]",
        "true",
        "1e400",
        "100.00000000000000000000000000000001",
    ];
    let shapes = ["{}", r#"{"Amount":500}"#, r#"{"amount":1,"AMOUNT":500}"#].map(String::from);
    for arguments in amounts
        .map(|amount| format!("{{\"amount\":{amount}}}"))
        .iter()
        .chain(&shapes)
    {
        send("capped", arguments).denied();
        send("summed", arguments).denied();
    }
    assert_eq!(server.calls_of("capped") + server.calls_of("summed"), 0);

    send("summed", r#"{"amount":"99.90"}"#).allowed();
    for negative in [r#"{"amount":-50}"#, r#"{"amount":"-50"}"#] {
        send("summed", negative).denied();
    }
    send("summed", r#"{"amount":0.11}"#).denied();
    send("summed", r#"{"amount":0.1}"#).allowed();
}

#[test]
fn under_64_sessions_each_limit_admits_exactly_its_max() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon().policy(&format!(
        "{ALLOW}tools:
  per_host: {{limits: [{{counter: a, max: 100, window: hour, scope: host}}]}}
  per_grant: {{limits: [{{counter: b, max: 50, window: hour}}]}}
  per_session: {{rate_limit: {{max: 3, window: hour}}}}
  summed:
    # A rule on a path sends each call to a thread of its own, so that charges really race.
    require: [{{conditions: [{{path: args.path, op: path_under, value: [/]}}]}}]
    limits: [{{counter: c, max: 10, window: hour, scope: host, increment_from: args.n}}, {{counter: d, max: 60, window: hour}}]"
    )).start();
    let server = sandbox.fixture();
    let tools = ["per_host", "per_grant", "per_session", "summed"];
    let all_open = std::sync::Barrier::new(64);
    let clients = [USER_A, USER_B].map(|user| sandbox.user(user).client());
    let passed = parallel(64, |number| {
        let mut session = clients[number % 2]
            .connect(&server, Channel::Pipes)
            .initialize();
        all_open.wait();
        tools.map(|tool| {
            (0..5)
                .filter(|_| {
                    session
                        .call(tool, json!({"n": 0.1, "path": "/"}))
                        .is_allowed()
                })
                .count()
        })
    });

    let totals = [0, 1, 2, 3].map(|tool| passed.iter().map(|counts| counts[tool]).sum::<usize>());
    assert_eq!(totals, [100, 2 * 50, 64 * 3, 100]);
    assert_eq!(tools.map(|tool| server.calls_of(tool)), totals);
}

fn five_an_hour(mode: &str) -> String {
    format!("{ALLOW}mode: {mode}\nall_tools: {{limits: [{{counter: n, max: 5, window: hour}}]}}")
}

#[test]
fn counts_outlive_a_reload_a_restart_and_a_crash() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(&five_an_hour("enforce")).start();
    let server = sandbox.fixture();
    let once = || sandbox.user(USER_A).connect(&server).call("t", json!({}));

    once().allowed();
    daemon.write_policy(
        "policy.yaml",
        &five_an_hour("enforce").replace("hour", "day"),
    );
    daemon.cli(&["policy", "reload"]).success();
    once().allowed();
    daemon.restart();
    once().allowed();
    daemon.kill();
    daemon.start();
    once().allowed();
    once().allowed();
    assert!(once().denied().text().contains("5 calls per day"));
    let limit = &json_lines(daemon.get("/v1/limits").as_bytes())[0];
    assert_eq!(
        (&limit["used"], &limit["user"]),
        (&json!("5"), &json!(USER_A.name))
    );
}

#[test]
fn an_observing_file_records_on_counters_of_its_own() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(&format!("{}\nhide: [hidden]", five_an_hour("observe")))
        .start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    assert_eq!(session.tools(), ["allowed", "forbidden", "hidden"]);
    for _ in 0..7 {
        session.call("t", json!({})).allowed();
    }
    let would: Vec<_> = daemon
        .trail()
        .records("call")
        .iter()
        .map(|record| record["would"] == "deny")
        .collect();
    assert_eq!(would, [false, false, false, false, false, true, true]);

    daemon.write_policy("policy.yaml", &five_an_hour("enforce"));
    daemon.cli(&["policy", "reload"]).success();
    assert_eq!(
        (0..7)
            .filter(|_| session.call("t", json!({})).is_allowed())
            .count(),
        5
    );
}

#[test]
fn room_comes_back_as_the_window_slides() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(&format!(
            "{ALLOW}all_tools: {{rate_limit: {{max: 1, window: 1}}}}"
        ))
        .start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    wait_until("a denial", || {
        session
            .call("t", json!({}))
            .text()
            .ends_with("Retry in 1 second.")
    });
    wait_until("room", || session.call("t", json!({})).is_allowed());
    assert_eq!(daemon.trail().verdicts().last().unwrap(), "t allow");
}

#[test]
fn a_retry_that_the_server_asked_for_is_not_charged_again() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox
        .daemon()
        .policy(&format!(
            "{ALLOW}all_tools: {{rate_limit: {{max: 1, window: hour}}}}"
        ))
        .start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let asks = json!({"reply_with": {"resultType": "input_required", "requestState": "s"}});
    let retry = |id, tool, arguments: &Value| {
        let mut request = modern(call(id, tool, arguments.clone()));
        request["params"]["requestState"] = json!("s");
        request
    };

    session
        .exchange(&modern(call(1, "t", asks.clone())))
        .allowed();
    session
        .exchange(&retry(2, "t", &json!({"other": 1})))
        .denied();
    session.exchange(&retry(3, "t", &asks)).allowed();

    session.exchange(&modern(call(4, "u", json!({})))).allowed();
    session.exchange(&retry(5, "u", &json!({}))).denied();
}
