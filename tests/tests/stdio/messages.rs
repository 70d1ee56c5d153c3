//! Ids, lists and notifications that middlemen get wrong.

use mcpfence_tests::*;

use crate::rig::*;

fn result(id: &str, result: &str) -> String {
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n")
}

fn call_with_raw_id(id: &str, tool: &str) -> String {
    line(&call("ID", tool, json!({}))).replace("\"ID\"", id)
}

#[test]
fn hiding_one_tool_leaves_the_others_and_unknown_fields_unchanged() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        deliver(
            &mut session,
            &server,
            line(&request(1, "tools/list", json!({}))),
        );
        let kept = [
            r#"{"x-new":[1.50,1e400,9007199254740993],"name":"a", "title":"\u00e9\/"}"#,
            r#"{"name":"b","inputSchema":{"z":null,"a":{"name":"hidden"}}}"#,
        ];
        let list = |tools: &[&str]| {
            result(
                "1",
                &format!(
                    r#"{{"x-before":1,"tools":[{}],"x-after":{{}}}}"#,
                    tools.join(",")
                ),
            )
        };
        let whole = list(&[kept[0], r#"{"name":"hidden"}"#, kept[1]]);
        session.server_writes(&whole);
        let expected = if case.daemon.is_some() {
            list(&kept)
        } else {
            whole
        };
        assert_same(&session.output.line().unwrap(), expected.as_bytes());
    });
}

#[test]
fn an_integer_past_2_to_the_53_keeps_its_digits() {
    const BIG: u64 = 9_007_199_254_740_993;
    with_and_without(|case| {
        let server = case.sandbox.fixture();
        let mut session = case.connect(&server);
        let request = call(BIG, "allowed", json!({"amount": BIG}));
        session.exchange(&request).allowed();
        assert_eq!(server.received_text(), line(&request));
        case.assert_judged(session.exchange(&forbidden(BIG)));
        for record in case
            .daemon
            .iter()
            .flat_map(|daemon| daemon.trail().wait_for("call", 2))
        {
            assert_eq!(record["id"], BIG);
        }
    });
}

#[test]
fn ids_are_echoed_as_written() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture());
        let uuid = r#""7d444840-9dc0-11d1-b245-5ffdce74fad2""#;
        for id in ["0", r#""0""#, "-1", uuid, r#""""#, r#""\u0041""#, "1.0"] {
            for tool in ["allowed", "forbidden"] {
                session.write(call_with_raw_id(id, tool));
                let reply = String::from_utf8(session.output.line().unwrap()).unwrap();
                assert!(
                    reply.contains(&format!(r#""id":{id},"result""#)),
                    "{id}: {reply}"
                );
            }
        }
    });
}

#[test]
fn the_ids_1_and_string_1_are_kept_apart() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        deliver(
            &mut session,
            &server,
            line(&allowed(1)) + &line(&allowed("1")),
        );
        relay(&mut session, result(r#""1""#, r#"{"isError":true}"#));
        relay(&mut session, result("1", "{}"));
        case.assert_outcomes(&["ok", "tool_error"]);
    });
}

#[test]
fn one_id_reused_by_overlapping_calls_gets_two_verdicts() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture());
        session.exchange(&allowed(1)).allowed();
        session.send(&call(1, "allowed", json!({"reply_never": true})));
        case.assert_judged(session.exchange(&forbidden(1)));
        session.exchange(&allowed(1)).allowed();
        if let Some(daemon) = case.daemon {
            let allow = "allowed allow";
            let verdicts = [allow, allow, "forbidden deny", allow];
            assert_eq!(daemon.trail().verdicts(), verdicts);
        }
    });
}

#[test]
fn a_server_request_with_the_id_of_an_open_call_is_not_its_reply() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        deliver(&mut session, &server, line(&allowed(1)));
        relay(&mut session, line(&request(1, "roots/list", json!({}))));
        deliver(&mut session, &server, result("1", r#"{"roots":[]}"#));
        relay(&mut session, result("1", r#"{"isError":true}"#));
        case.assert_outcomes(&["tool_error"]);
    });
}

#[test]
fn progress_is_delivered_while_the_call_is_open() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        deliver(
            &mut session,
            &server,
            line(&request(1, "tools/list", json!({}))),
        );
        deliver(&mut session, &server, line(&allowed(2)));
        for progress in 0..3 {
            let params = json!({"progressToken": 2, "progress": progress});
            let message =
                json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
            relay(&mut session, line(&message));
            deliver(&mut session, &server, line(&message));
        }
        relay(&mut session, result("2", "{}"));
        case.assert_outcomes(&["ok"]);
    });
}

#[test]
fn cancelling_id_0_passes_and_a_late_reply_is_harmless() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 0}});
        deliver(&mut session, &server, line(&allowed(0)) + &line(&cancel));
        relay(&mut session, result("0", "{}"));
        deliver(&mut session, &server, line(&allowed(1)));
        relay(&mut session, result("1", "{}"));
        case.assert_outcomes(&["cancelled", "ok"]);
    });
}

#[test]
fn page_three_is_reached_when_all_of_page_two_is_hidden() {
    with_and_without(|case| {
        let server = case.sandbox.fixture();
        let tool = |name| json!({"name": name});
        server.set_pages(&[
            &[tool("a")],
            &[tool("hidden-1"), tool("hidden-2")],
            &[tool("b")],
        ]);
        let mut session = case.connect(&server).initialize();
        let (mut params, mut pages) = (json!({}), Vec::new());
        loop {
            let page = session.request("tools/list", params);
            pages.push(page.tool_names().join(" "));
            match page.0["result"].get("nextCursor") {
                Some(cursor) => params = json!({"cursor": cursor}),
                None => break,
            }
        }
        let second = if case.daemon.is_some() {
            ""
        } else {
            "hidden-1 hidden-2"
        };
        assert_eq!(pages, ["a", second, "b"]);
    });
}

#[test]
fn a_token_in_arguments_is_in_neither_the_trail_nor_the_log() {
    let policy = r#"
version: "1"
default: allow
all_tools:
  deny_if: [{ conditions: [{ path: args.text, op: contains, value: nothing }] }]
"#;
    let rig = Rig::with(|daemon| daemon.policy(policy).env("MCPFENCE_LOG", "trace"));
    let token = format!("ghp_{}", "a1B2c3".repeat(6));
    let harmless = "3f786850e387550fdab836ed7e6dc881de23001b 7d444840-9dc0-11d1-b245-5ffdce74fad2";
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server);
    session
        .call("allowed", json!({"text": format!("{token} {harmless}")}))
        .allowed();
    session.finish();
    assert!(server.received_text().contains(&token));
    rig.daemon.trail().wait_for("session_end", 1);
    assert!(rig.daemon.trail().text().contains(harmless));
    assert!(!(rig.daemon.trail().text() + &rig.daemon.log()).contains(&token));
}
